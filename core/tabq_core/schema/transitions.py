"""The transition as callers send it, its validated record, and the validator that raises every error about one."""

import sys
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import Field, TypeAdapter, WithJsonSchema, with_config

from tabq_core import limits
from tabq_core.errors import Error, create_field_error, truncate_repr
from tabq_core.schema.algorithms import ALGORITHMS
from tabq_core.schema.spec import Mask, Spec
from tabq_core.schema.states import to_plain_value
from tabq_core.schema.validation import STRICT, unbox_scalar

# pydantic checks only which fields there are. Their values are for `validate_transition`.
State = Annotated[Any, WithJsonSchema({"type": ["number", "string", "boolean", "array", "object"]})]
Action = Annotated[Any, WithJsonSchema({"type": ["number", "string"]})]
MaskJson = Annotated[Any, WithJsonSchema({"type": "array", "items": {"enum": [0, 1, False, True]}})]
_Flag = Annotated[Any, WithJsonSchema({"type": ["boolean", "null"]})]
_COUNTERFACTUAL_FIELDS = {
    "action": {"type": ["number", "string"], "description": "A feasible action that was not taken."},
    "reward": {"type": "number", "description": "What it would have earned."},
    "next_state": {"type": ["number", "string", "boolean", "array", "object"], "description": "Where it would lead."},
    "terminated": {"type": ["boolean", "null"], "description": "It would have ended the task."},
}
_COUNTERFACTUAL_SCHEMA = {"type": "object", "properties": _COUNTERFACTUAL_FIELDS, "required": ["action", "reward"]}
_Counterfactuals = Annotated[Any, WithJsonSchema({"type": ["array", "null"], "items": _COUNTERFACTUAL_SCHEMA})]


@with_config(STRICT)
class _CommonFields(TypedDict):
    state: State
    """Where the action was taken. An agent with bins takes the raw observation."""
    action: Action
    """One of the agent's actions, whoever chose it."""
    reward: Annotated[Any, WithJsonSchema({"type": "number"})]
    """What the action earned."""
    next_state: NotRequired[State]
    """Where it led. May be left out only when `terminated`."""
    terminated: NotRequired[_Flag]
    """The task ended, so nothing follows."""
    truncated: NotRequired[_Flag]
    """A time limit ended the episode. The update still bootstraps."""
    mask: NotRequired[MaskJson]
    """Which actions were feasible in `state`. By default, the last mask reported there."""
    next_mask: NotRequired[MaskJson]
    """Which actions are feasible in `next_state`. By default, the last mask reported there."""
    duration: NotRequired[Annotated[Any, WithJsonSchema({"type": ["number", "null"], "minimum": 0})]]
    """How long it took; by default, 1. The discount is gamma**duration. Only `average_reward` allows 0."""
    weight: NotRequired[Annotated[Any, WithJsonSchema({"type": ["number", "null"], "exclusiveMinimum": 0})]]
    """With `remember`: how much it counts in a plan; by default, 1. The update itself ignores it."""
    next_action: NotRequired[Action]
    """For `sarsa`: the action taken in `next_state`. `step` chooses it if it is absent."""
    stream: NotRequired[Annotated[Any, WithJsonSchema({"type": ["string", "integer", "null"]})]]
    """With `trace`: a short name for the trajectory, so that interleaved callers never credit each other."""
    counterfactuals: NotRequired[_Counterfactuals]
    """What other actions would have given. Without `next_state` and `terminated`, one leads where `action` did. All
    targets use the values from before the step, and `steps` counts the real transition alone."""


EXTRA_FIELDS = {
    name: NotRequired[Annotated[Action, Field(description=field.description)]]
    for algorithm in ALGORITHMS.values()
    for name, field in algorithm.transition_fields.items()
}
_ExtraFields = TypedDict("_ExtraFields", EXTRA_FIELDS)  # type: ignore[misc]


@with_config(STRICT)
class Transition(_CommonFields, _ExtraFields):
    """One step of experience."""


TRANSITION = TypeAdapter(Transition)
FIELDS = tuple(Transition.__annotations__)
NO_ACTION = -1


class Counterfactual[S](NamedTuple):
    """The valid outcome of an action that was not taken."""

    action: int
    reward: float
    next_state: S | None  # None if it would have terminated


class ValidatedTransition[S](NamedTuple):
    """A valid transition, with actions as indices and states of type `S`."""

    state: S
    action: int
    reward: float
    next_state: S | None  # None if it terminated
    ends: bool
    mask: Mask
    next_mask: Mask
    duration: float
    weight: float
    next_action: int
    stream: str
    extras: tuple[int, ...] = ()  # a label index for each of `spec.extra_fields`
    counterfactuals: tuple[Counterfactual[S], ...] = ()


def validate_transition[S](
    spec: Spec,
    find: Callable[[Any, str], S],
    state: Any,
    action: Any,
    reward: Any,
    next_state: Any = None,
    terminated: Any = False,
    truncated: Any = False,
    mask: Any = None,
    next_mask: Any = None,
    duration: Any = None,
    weight: Any = None,
    next_action: Any = None,
    stream: Any = None,
    counterfactuals: Any = None,
    **extras: Any,
) -> ValidatedTransition[S]:
    """Validates a transition. The arguments after `find` are the fields of `Transition`.

    `spec` is the agent's. `find(state, field)` validates a state, and converts it to keys or rows.

    Returns:
        The validated record.

    Raises:
        InvalidRequest: A field is invalid. The error's `field` names it.
    """
    index, reward = spec.index(action), as_reward(reward)
    terminated = terminated is not False and as_flag(terminated, "terminated")
    truncated = truncated is not False and as_flag(truncated, "truncated")
    if mask is not None:
        check_feasible(spec, index, "action", mask := spec.mask(mask), "mask")
    if next_mask is not None:
        next_mask = spec.mask(next_mask, "next_mask", terminated)
    duration = 1.0 if duration is None else as_duration(spec, duration)
    weight = 1.0 if weight is None else as_weight(weight)
    next_index = NO_ACTION if terminated or next_action is None else as_next_action(spec, next_action)
    if next_index != NO_ACTION:
        check_feasible(spec, next_index, "next_action", next_mask, "next_mask")
    if next_state is None and not terminated:
        raise create_field_error("next_state", "required unless `terminated` is true")
    transition = ValidatedTransition(
        find(state, "state"),
        index,
        reward,
        None if terminated else find(next_state, "next_state"),
        terminated or truncated,
        mask,
        None if terminated else next_mask,
        duration,
        weight,
        next_index,
        "" if stream is None else as_stream(stream),
        _validate_extras(spec, extras) if extras or spec.extra_fields else (),
    )
    if counterfactuals is None:
        return transition
    return transition._replace(counterfactuals=_validate_counterfactuals(spec, find, transition, counterfactuals))


def check_supports_counterfactuals(spec: Spec, field: str = "counterfactuals") -> None:
    """Raises `InvalidRequest`, naming `field`, if the agent cannot learn from counterfactuals."""
    if spec.counterfactual_conflict:
        raise create_field_error(field, f"cannot be combined with {spec.counterfactual_conflict}")


def _validate_counterfactuals[S](
    spec: Spec, find: Callable[[Any, str], S], transition: ValidatedTransition[S], items: Any
) -> tuple[Counterfactual[S], ...]:
    items = items.tolist() if hasattr(items, "tolist") else items
    items = ([items] if items else []) if isinstance(items, Mapping) else items  # MATLAB and R unbox a list of one
    if not isinstance(items, list | tuple):
        raise create_field_error("counterfactuals", f"must be a list (got {truncate_repr(items)})")
    if items:
        check_supports_counterfactuals(spec)
    result: dict[int, Counterfactual[S]] = {}
    for index, item in enumerate(items):
        if not isinstance(item, Mapping) or item.keys() - _COUNTERFACTUAL_FIELDS.keys():
            expected = "action, reward, and optionally next_state and terminated"
            raise create_field_error(
                "counterfactuals", f"item {index} must be an object with {expected} (got {truncate_repr(item)})"
            )
        try:
            counterfactual = _validate_counterfactual(spec, find, transition, item)
            if counterfactual.action == transition.action or counterfactual.action in result:
                reason = f"must differ from the action taken and from the others (got {item['action']!r})"
                raise create_field_error("action", reason)
        except Error as error:
            raise create_field_error("counterfactuals", f"item {index}: {error.detail}", error.code) from None
        result[counterfactual.action] = counterfactual
    return tuple(result.values())


def _validate_counterfactual[S](
    spec: Spec, find: Callable[[Any, str], S], transition: ValidatedTransition[S], item: Mapping[str, Any]
) -> Counterfactual[S]:
    action, reward = spec.index(item.get("action")), as_reward(item.get("reward"))
    check_feasible(spec, action, "action", transition.mask, "mask")
    if as_flag(item.get("terminated"), "terminated"):
        return Counterfactual(action, reward, None)
    if item.get("next_state") is not None:
        return Counterfactual(action, reward, find(item["next_state"], "next_state"))
    if transition.next_state is None and item.get("terminated") is not None:
        raise create_field_error(
            "next_state", "required, since `terminated` is false and the real transition terminated"
        )
    return Counterfactual(action, reward, transition.next_state)


def _validate_extras(spec: Spec, extras: dict[str, Any]) -> tuple[int, ...]:
    indices = {field: as_label_index(spec, field, extras.get(field)) for field in extras | spec.extra_fields}
    return tuple(indices[field] for field in spec.extra_fields)


def as_label_index(spec: Spec, field: str, value: Any) -> int:
    """Validates an algorithm's transition field. Returns 0 if it is absent and the agent does not use it."""
    label, labels = unbox_scalar(value), spec.extra_fields.get(field)
    if labels is None and (label is not None or field not in EXTRA_FIELDS):
        raise create_field_error(field, f"unknown field for the algorithm {spec.settings.algorithm}", "unknown_field")
    if labels and label not in labels:
        raise create_field_error(field, f"must be one of {truncate_repr(labels)} (got {truncate_repr(value)})")
    return labels.index(label) if labels else 0


def as_number(value: Any, field: str) -> float:
    """Returns `value` as a finite float, or raises `InvalidRequest`, naming `field`."""
    number = unbox_scalar(value)
    if isinstance(number, int | float) and not isinstance(number, bool) and abs(number) <= sys.float_info.max:
        return float(number)
    is_vector = field == "reward" and isinstance(number, list | tuple)
    hint = "; scalarise a vector of rewards, such as by a weighted sum" if is_vector else ""
    raise create_field_error(field, f"must be a finite number (got {truncate_repr(value)}){hint}")


def as_reward(value: Any) -> float:
    """Returns `value` as a finite float, or raises `InvalidRequest`."""
    if (type(value) is int or type(value) is float) and -1e308 < value < 1e308:
        return float(value)
    return as_number(value, "reward")


def as_flag(value: Any, field: str) -> bool:
    """Returns `value` as a boolean (False if absent), or raises `InvalidRequest`, naming `field`."""
    if (flag := unbox_scalar(value)) is None or (isinstance(flag, int | float) and flag in (0, 1)):
        return bool(flag)
    raise create_field_error(field, f"must be a boolean (got {truncate_repr(value)})")


def as_duration(spec: Spec, value: Any) -> float:
    """Returns `value` as a duration (1 if absent; a time span in seconds), or raises `InvalidRequest`."""
    if isinstance(value, timedelta) or getattr(getattr(value, "dtype", None), "kind", "") == "m":
        value = to_plain_value(value)  # in seconds
    duration = 1.0 if unbox_scalar(value) is None else as_number(value, "duration")
    if duration > 0 or (duration == 0 and spec.average_reward):
        return duration
    raise create_field_error(
        "duration", f"must be greater than 0, or 0 with the objective average_reward (got {duration})"
    )


def as_weight(value: Any) -> float:
    """Returns `value` as a weight (1 if absent), or raises `InvalidRequest`."""
    weight = 1.0 if unbox_scalar(value) is None else as_number(value, "weight")
    if 0 < weight <= 2**53:
        return weight
    raise create_field_error("weight", f"must be greater than 0, and at most 2^53 (got {weight})")


def as_next_action(spec: Spec, value: Any) -> int:
    """Returns the action's index (`NO_ACTION` if absent), or raises `InvalidRequest`."""
    return NO_ACTION if unbox_scalar(value) is None else spec.index(value, "next_action")


def as_stream(value: Any) -> str:
    """Returns `value` as a stream name (empty if absent), or raises `InvalidRequest`."""
    name = unbox_scalar(value)
    if isinstance(name, int | float) and name % 1 == 0 and abs(name) < 2**64:
        return str(int(name))
    if name is None or (isinstance(name, str) and len(name) <= limits.MAX_STREAM_NAME_LENGTH and name.isprintable()):
        return name or ""
    raise create_field_error(
        "stream",
        f"must be a whole number, or text of up to {limits.MAX_STREAM_NAME_LENGTH} characters "
        f"(got {truncate_repr(value)})",
    )


def check_feasible(spec: Spec, action: int, field: str, mask: Mask, mask_field: str) -> None:
    """Raises `InvalidRequest`, naming `field` and `mask_field`, if `mask` forbids `action`."""
    if mask is not None and not mask[action]:
        raise create_field_error(
            field,
            f"`{mask_field}` forbids {spec.actions[action]!r}; report a feasible action, or correct the mask",
            "infeasible_action",
        )
