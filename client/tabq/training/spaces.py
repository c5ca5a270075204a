"""Maps an environment's spaces to an agent's states and actions. Spaces are duck-typed, so Gymnasium is optional."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any, TypeGuard

from tabq_core import limits
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.schema.encoding import iterate_leaves
from tabq_core.schema.spec import Spec

if TYPE_CHECKING:
    from tabq_core.tables.table import StateRowIndices, Table

MASK_KEY = "action_mask"
_BOX_ACTIONS = 5


def unwrap_turn_based(env: Any) -> Any:
    """Removes PettingZoo's turn-based-to-parallel wrapper, which steps players that have no feasible action."""
    return env.aec_env if type(env).__name__ == "turn_based_aec_to_parallel_wrapper" else env


def get_spaces(env: Any, player: Any = None) -> tuple[Any, Any]:
    """Returns the observation space and the action space of `player` in `env`; None for an undeclared one."""
    if player in getattr(env, "possible_agents", ()) and hasattr(env, "action_counts"):
        return None, list(range(env.action_counts[env.possible_agents.index(player)]))
    prefix = "single_" if hasattr(env, "num_envs") else ""
    found = [getattr(env, prefix + name, None) for name in ("observation_space", "action_space")]
    observations, actions = [space(player) if callable(space) else space for space in found]
    return observations, getattr(env, "actions", None) if actions is None else actions


def enumerate_actions(space: Any) -> list[Any]:
    """Returns every action of `space`, in index order.

    Raises:
        InvalidRequest: If the actions cannot be enumerated, or exceed the limit.
    """
    import numpy as np

    kind = type(space).__name__
    if isinstance(space, list):
        return space
    if hasattr(space, "n") and not getattr(space, "shape", None):
        start = int(getattr(space, "start", 0))
        return list(range(start, start + int(space.n)))
    if kind in ("MultiDiscrete", "MultiBinary"):
        counts = getattr(space, "nvec", np.full(space.shape, 2))
        starts = getattr(space, "start", np.zeros_like(counts))
        parts = [range(start, start + count) for start, count in zip(starts.flat, counts.flat)]
        return [np.array(each, space.dtype).reshape(space.shape) for each in _iter_combinations(parts, space)]
    if kind == "Tuple":
        return list(_iter_combinations(list(map(enumerate_actions, space.spaces)), space))
    if is_scalar_box(space):  # evenly spaced values; from -1 to 1 if the Box is unbounded
        low, high = (space.low.item(), space.high.item()) if space.is_bounded() else (-1, 1)
        is_enumerable = space.dtype.kind != "f" and high - low < 4 * _BOX_ACTIONS
        values = np.linspace(low, high, high - low + 1 if is_enumerable else _BOX_ACTIONS)
        return [action for value in values if (action := np.full(space.shape, value, space.dtype)) in space]
    raise _build_not_discrete_error(space)


def make_mask_converter(space: Any) -> Callable[[Any], Any] | None:
    """Returns a function from a mask by dimension to a mask of combinations, or None if `space` has one dimension.

    A mask by dimension is a sequence of one mask for each dimension, or their concatenation. An array with an axis
    for each dimension is a mask of combinations, as is a flat mask whose length is not that of a concatenation.
    """
    import numpy as np

    kind = type(space).__name__
    if kind == "Tuple":
        sizes = [len(enumerate_actions(part)) for part in space.spaces]
    elif kind in ("MultiDiscrete", "MultiBinary"):
        sizes = getattr(space, "nvec", np.full(space.shape, 2)).ravel().tolist()
    else:
        return None

    def convert_mask(mask: Any) -> Any:
        if isinstance(mask, np.ndarray) and list(mask.shape) == sizes:
            return mask.ravel()
        flags = np.hstack(list(mask)) if isinstance(mask, list | tuple | np.ndarray) and len(mask) else ()
        if len(flags) != sum(sizes):
            return mask
        return reduce(np.multiply.outer, np.split(np.asarray(flags), np.cumsum(sizes)[:-1])).ravel()

    return convert_mask


def _build_not_discrete_error(space: Any) -> InvalidRequest:
    remedy = (
        "give the agent the values to choose among as its actions, such as actions=[-2, 0, 2]; "
        "`tabq.settings_for(env)` gives those, and bins"
        if is_scalar_box(space)
        else "wrap the environment to number its actions"
    )
    return InvalidRequest(
        f"the action space must be Discrete, or a small MultiDiscrete or Tuple, not {space}; {remedy}"
    )


def _iter_combinations(parts: list[Any], space: Any) -> Iterator[tuple[Any, ...]]:
    if (count := math.prod(map(len, parts))) > limits.MAX_ACTIONS:
        raise InvalidRequest(
            f"{space} has {count:,} actions, over the limit of {limits.MAX_ACTIONS:,}; wrap it to have fewer"
        )
    return product(*parts)


def is_scalar_box(space: Any) -> bool:
    """Returns whether `space` is a Box with a single element."""
    return hasattr(space, "low") and math.prod(space.shape) == 1


def check_bounded(space: Any) -> None:
    """Raises InvalidRequest if `space` is an unbounded Box of one element, whose scale is unknown."""
    if is_scalar_box(space) and not space.is_bounded():
        raise InvalidRequest(f"{space} has no limits, so give the values to choose among, such as actions=[-2, 0, 2]")


def map_env_actions(spec: Spec, space: Any) -> list[Any]:
    """Returns the element of the action space `space` for each action index of `spec`.

    Raises:
        InvalidRequest: If the agent's actions do not match the space.
    """
    if space is None:
        return spec.actions
    if is_scalar_box(space):
        if not isinstance(spec.settings.actions, list):
            raise _build_not_discrete_error(space)
        return _convert_to_box_values(spec.actions, space)
    actions = enumerate_actions(space)
    is_shuffled = type(actions[0]) in (int, str) and actions != spec.actions and set(actions) == set(spec.actions)
    if len(actions) != spec.width or is_shuffled:
        raise create_field_error(
            "actions", f"the agent has {truncate_repr(spec.actions)}, but the environment has {truncate_repr(actions)}"
        )
    return actions


def _convert_to_box_values(labels: list[Any], space: Any) -> list[Any]:
    import numpy as np

    values = [None if isinstance(label, str) else np.full(space.shape, label, space.dtype) for label in labels]
    for label, value in zip(labels, values):
        if value is None or value not in space or not math.isclose(value.item(), label, rel_tol=1e-3, abs_tol=1e-7):
            raise create_field_error("actions", f"{label!r} is not a value of the environment's {space}")
    return values


def make_state_finder(table: Table, space: Any) -> Callable[[Any], StateRowIndices]:
    """Returns a function from an observation of `space` to its rows in `table`.

    That function raises InvalidRequest for a fractional observation if the table has no bins.
    """
    bins, space = table.spec.bins, remove_mask_space(space)
    if isinstance(table.spec.settings.bins, list) and any(
        isinstance(getattr(part, "spaces", None), Mapping) for part in _iter_subspaces(space)
    ):
        return lambda observation: table.find(flatten_observation(space, observation))
    if (
        bins
        or table.spec.has_auto_bins
        or not any(getattr(getattr(part, "dtype", None), "kind", "") == "f" for part in _iter_subspaces(space))
    ):
        return table.find

    def find_integer_state(observation: Any) -> StateRowIndices:
        if _has_fraction(observation):
            raise InvalidRequest(
                f"the observations are continuous ({truncate_repr(observation)}), so states would never repeat. "
                "Create the "
                'agent with `algorithm="dyna_q"`, with `**tabq.settings_for(env)`, or with '
                'bins=[{"low": ..., "high": ..., "count": ...}, ...], '
                "one per dimension, with the limits that values really reach"
            )
        return table.find(observation)

    return find_integer_state


def _iter_subspaces(space: Any) -> Iterator[Any]:
    yield space
    inner = getattr(space, "spaces", None) or [getattr(space, "feature_space", None)]
    for part in get_subspaces(inner):
        if part is not None:
            yield from _iter_subspaces(part)


def get_subspaces(inner: Any) -> Any:
    """Returns the subspaces in `inner`, the `spaces` of a Dict or Tuple, except that of the action mask."""
    return [part for name, part in inner.items() if name != MASK_KEY] if isinstance(inner, Mapping) else inner


def remove_mask_space(space: Any) -> Any:
    """Returns the space of the observations that `remove_mask` returns."""
    parts = getattr(space, "spaces", None)
    return parts["observation"] if isinstance(parts, Mapping) and parts.keys() == {MASK_KEY, "observation"} else space


def flatten_observation(space: Any, observation: Any) -> list[Any]:
    """Returns the scalars of `observation` in the order of `space`, which a list of bins follows."""
    if not (parts := getattr(space, "spaces", None)):
        return list(iterate_leaves(observation)) if getattr(space, "shape", None) else [observation]
    if isinstance(parts, Mapping):
        observation = [observation[name] for name in parts if name != MASK_KEY]
    return [value for part, each in zip(get_subspaces(parts), observation) for value in flatten_observation(part, each)]


def _has_fraction(value: Any) -> bool:
    if getattr(getattr(value, "dtype", None), "kind", "") == "f":
        return bool((value % 1 != 0).any())
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_fraction, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, float) and not value.is_integer()


def has_mask(observation: Any) -> TypeGuard[dict[str, Any]]:
    """Returns whether `observation` is a dictionary that contains an action mask."""
    return isinstance(observation, dict) and MASK_KEY in observation


def remove_mask(observation: dict[str, Any]) -> Any:
    """Returns `observation` without its mask, or its field "observation" if no other field remains."""
    rest = {name: value for name, value in observation.items() if name != MASK_KEY}
    return rest["observation"] if rest.keys() == {"observation"} else rest
