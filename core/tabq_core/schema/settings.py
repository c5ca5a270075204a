"""An agent's settings: each one's type, default and meaning."""

import json
import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    TypeAdapter,
    create_model,
    field_validator,
)

from tabq_core import limits
from tabq_core.errors import Conflict, InvalidRequest, create_field_error, truncate_repr
from tabq_core.schema.algorithms import ALGORITHMS, Feature, get_supporting_algorithms
from tabq_core.schema.bins import Bins, BinsSetting, Edges
from tabq_core.schema.encoding import Binning
from tabq_core.schema.labels import Label as Label
from tabq_core.schema.labels import Labels, expand_labels, validate_label
from tabq_core.schema.schedules import Linear, Power, Schedule, check_fraction
from tabq_core.schema.validation import STRICT, validate

AGENT_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}"
FIXED_SETTINGS: tuple[str, ...] = ("actions", "initial_q", "bins", "tilings", "algorithm", "objective", "remember")
FIXED_SETTINGS += ("experience_capacity",)
FIXED_SETTINGS += tuple(name for algorithm in ALGORITHMS.values() for name in algorithm.fixed_settings)
FITTED_SETTINGS = ("fitted_bins", "fitted_tilings")
_RELEARNED_SETTINGS = ("bins", "tilings", "algorithm", "objective", "experience_capacity")  # a fork may change these
PLAN_SETTINGS = ("gamma", "tried_only", "caution")

STEERED_EPSILON = 0.1
AUTO_TILINGS, AUTO_TRACE = 16, 0.7
# It falls more slowly than the default, since a tile's value shifts as its neighbours learn.
AUTO_ALPHA = {"kind": "power", "start": 1.0, "end": 0.01, "exponent": 0.3, "per": "visit"}
_DEFAULT_EXPERIENCE, _MIN_EXPERIENCE = 100_000, 1000
_NONE: dict[str, Any] = {"beta": None, "default_action": None, "default_reward": None, "labels": {}, "scores": {}}

_is_id = re.compile(AGENT_ID_PATTERN).fullmatch

PolicyName = Literal["epsilon_greedy", "softmax", "ucb"]


def check_id(agent_id: Any, field: str = "id") -> str:
    """Returns `agent_id`, or raises `InvalidRequest`, naming `field`, if it does not match `AGENT_ID_PATTERN`."""
    if isinstance(agent_id, str) and _is_id(agent_id):
        return agent_id
    raise create_field_error(
        field,
        f"an agent's id is 1 to 128 letters, digits and _ . : - and starts with a letter or digit "
        f"(got {truncate_repr(agent_id)})",
    )


def _validate_tag(value: Any) -> Label:
    return json.dumps(value) if value is None or type(value) is bool else validate_label(value)


_Name = Annotated[str, Field(min_length=1, max_length=64)]
_Tag = Annotated[Label, PlainValidator(_validate_tag, json_schema_input_type=Label)]


class CommonSettings(BaseModel):
    """`actions`, `initial_q`, `bins`, `tilings`, `algorithm`, `objective` and `remember` are fixed at creation."""

    model_config = STRICT

    actions: Labels
    """A count, which declares 0 to count - 1, or a list of labels."""
    alpha: Schedule = Power(kind="power", start=1, end=0.01, exponent=0.5, per="visit")
    """The step size, in (0, 1]."""
    epsilon: Schedule = Power(kind="power", start=1, end=0.05, exponent=0.2, per="visit")
    """The probability of a uniformly random feasible action."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""
    initial_q: Annotated[
        Annotated[float, Tag("<number>")] | Annotated[list[float], Field(max_length=limits.MAX_ACTIONS), Tag("<list>")],
        Discriminator(lambda value: "<list>" if type(value) is list else "<number>"),
    ] = 0.0
    """The value of every untried pair, or one value per action."""
    frozen: bool = False
    """Learn nothing, and act greedily unless a request gives `epsilon`."""
    bins: BinsSetting | None = None
    """How observations become states: a list with a bin or null for each dimension, or an object of bins by field.
    A field that holds an array may have a list of bins. With "auto", the default for `dyna_q`, the agent chooses
    them from its experience; "none" keeps every state exact."""
    tilings: int = Field(1, ge=1, le=limits.MAX_TILINGS)
    """Offset copies of the bins (tile coding). A state's value is the mean over its tiles."""
    algorithm: Literal[*ALGORITHMS] = "q_learning"  # type: ignore[valid-type]
    """What the next state is taken to be worth. `wolf_phc` also learns a mixed policy, and plays it."""
    trace: float = Field(0.0, ge=0, le=1)
    """Lambda: how far back along a stream each TD error reaches. For `q_learning` and `sarsa`."""
    objective: Literal["discounted", "average_reward"] = "discounted"
    """`average_reward` seeks the most reward per unit of time, for tasks that never end, and ignores `gamma`."""
    beta: Schedule | None = None
    """The step size for negative TD errors (hysteretic learning), in [0, 1]. By default, `alpha`."""
    policy: PolicyName = "epsilon_greedy"
    """How actions are chosen. `softmax` and `ucb` do not use `epsilon`."""
    temperature: Schedule = 1.0
    """For `softmax`. At 0 the policy is greedy."""
    confidence: float = Field(math.sqrt(2), ge=0)
    """For `ucb`, which takes the largest q + confidence * sqrt(ln(the state's visits) / the pair's visits)."""
    remember: bool = False
    """Keep a count and a reward sum for each outcome, for `plan`."""
    tried_only: bool = False
    """Leave untried actions out of greedy choices and targets, where a feasible one was tried or set."""
    steer: bool = True
    """With `remember` and without `tried_only`: while `epsilon` is above 0, the choices that are not random
    lean toward pairs that were seldom tried. Such an agent's `epsilon` is 0.1 by default."""
    caution: float = Field(0.0, ge=0, le=100)
    """The standard errors that a plan takes off each pair's value."""
    experience_capacity: int = Field(0, ge=0, le=limits.MAX_EXPERIENCE)
    """How many raw transitions the agent keeps; the oldest are evicted. 100,000 by default for `dyna_q` and for
    automatic bins. It is fixed at creation."""
    default_action: _Tag | None = None
    """What a frozen or greedy agent takes in a state of which it has no experience, if that action is feasible."""
    reward_timeout: float = Field(limits.WEEK_SECONDS, gt=0)
    """The seconds for which a decision waits for its reward. A week by default."""
    default_reward: float | None = None
    """The reward of a decision after `reward_timeout`. Without one, the decision is dropped and counted."""
    fitted_bins: Bins | None = None
    """With automatic bins: those in use. The agent sets this."""
    fitted_tilings: int = Field(1, ge=1, le=limits.MAX_TILINGS)
    """With automatic bins: the tilings in use. The agent sets this."""
    labels: dict[_Name, _Tag] = Field(default_factory=dict, max_length=limits.MAX_LABELS)
    """Short texts or numbers that describe the agent, such as its experiment and seed."""
    scores: dict[_Name, float] = Field(default_factory=dict, max_length=limits.MAX_SCORES)
    """Results to show beside it, such as an evaluation's mean return."""

    @classmethod
    def schedules(cls) -> list[str]:
        """Returns the names of the settings that accept a schedule."""
        return [name for name, field in cls.model_fields.items() if _accepts_schedule(field.annotation)]

    @property
    def action_labels(self) -> list[Label]:
        """The label of each action."""
        return expand_labels(self.actions)

    @property
    def steers(self) -> bool:
        """Whether plans guide exploration."""
        return self.steer and (self.remember or self.algorithm == "dyna_q") and not self.tried_only

    _check_fraction = field_validator("alpha", "epsilon", "beta")(check_fraction)

    @field_validator("alpha")
    @classmethod
    def _check_positive(cls, value: Any) -> Any:
        if getattr(value, "start", value) == 0 or (isinstance(value, Linear) and value.end == 0):
            raise ValueError("must be more than 0; to stop learning, set `frozen`")
        return value

    @field_validator("initial_q")
    @classmethod
    def _unbox_initial_q(cls, value: Any) -> Any:
        return value[0] if type(value) is list and len(value) == 1 else value


def _accepts_schedule(annotation: Any) -> bool:
    return annotation is Linear or any(map(_accepts_schedule, get_args(annotation)))


if TYPE_CHECKING:
    Settings = CommonSettings
else:
    _MODELS = dict.fromkeys(algorithm.settings for algorithm in ALGORITHMS.values() if algorithm.settings)
    Settings = create_model("Settings", __base__=(*_MODELS, CommonSettings), __doc__=CommonSettings.__doc__)
SETTINGS = TypeAdapter(Settings)


def create_settings(payload: Any) -> Settings:
    """Validates the JSON object `payload`, and applies defaults. Raises `InvalidRequest` if it is invalid."""
    settings = validate(SETTINGS, payload)
    if defaults := ALGORITHMS[settings.algorithm].defaults:
        settings = validate(SETTINGS, {**defaults, **settings.model_dump(include=settings.model_fields_set)})
    count = len(settings.action_labels)
    if defaults := _get_experience_defaults(settings, count):
        settings = validate(SETTINGS, {**defaults, **settings.model_dump(include=settings.model_fields_set)})
    if settings.default_action is not None and settings.default_action not in settings.action_labels:
        raise create_field_error("default_action", f"must be one of the actions (got {settings.default_action!r})")
    if isinstance(settings.initial_q, list) and len(settings.initial_q) != count:
        raise create_field_error(
            "initial_q", f"send one number, or one for each of the {count} actions (got {len(settings.initial_q)})"
        )
    _check_combination(settings)
    _check_experience(settings)
    if settings.steers and "epsilon" not in settings.model_fields_set:
        settings.epsilon = STEERED_EPSILON
    return settings


def _get_experience_defaults(settings: Settings, action_count: int) -> dict[str, Any]:
    is_dyna, is_auto = settings.algorithm == "dyna_q", settings.bins == "auto"
    defaults: dict[str, Any] = {"experience_capacity": _DEFAULT_EXPERIENCE} if is_dyna or is_auto else {}
    if is_auto:
        defaults["tilings"] = min(AUTO_TILINGS, limits.MAX_ACTIONS // action_count)
    if is_auto and not is_dyna:
        defaults |= {"alpha": AUTO_ALPHA, "trace": AUTO_TRACE * ("trace" in ALGORITHMS[settings.algorithm].supports)}
    return defaults


def _check_experience(settings: Settings) -> None:
    is_dyna, is_auto, capacity = settings.algorithm == "dyna_q", settings.bins == "auto", settings.experience_capacity
    if is_auto and (settings.remember or "tilings" not in ALGORITHMS[settings.algorithm].supports):
        supported = " or ".join(get_supporting_algorithms("tilings"))
        raise create_field_error("bins", f'"auto" needs the algorithm {supported}, without `remember`')
    if (is_dyna or is_auto) and capacity < _MIN_EXPERIENCE:
        reason = f"must be >= {_MIN_EXPERIENCE:,} for dyna_q and for automatic bins (got {capacity})"
        raise create_field_error("experience_capacity", reason)
    if capacity and ALGORITHMS[settings.algorithm].transition_fields:
        raise create_field_error("experience_capacity", f"must be 0 for {settings.algorithm} (got {capacity})")
    if (settings.fitted_bins and not is_auto) or settings.fitted_tilings not in (
        1,
        settings.fitted_bins and settings.tilings,
    ):
        raise create_field_error("fitted_bins", 'only an agent whose `bins` are "auto" sets this and `fitted_tilings`')
    dimensions = Binning(settings.bins, 1).dimensions if is_dyna and isinstance(settings.bins, list | dict) else []
    if settings.tilings > 1 and any(isinstance(each.bin, Edges) for each in dimensions):
        raise create_field_error("bins", "dyna_q with tilings needs bins of equal width, not `edges`")


def _check_combination(settings: Settings) -> None:
    is_tiled = settings.tilings > 1
    in_use: dict[Feature, Any] = {"remember": settings.remember, "trace": settings.trace, "tilings": is_tiled}
    for feature, is_used in in_use.items():
        if is_used and settings.algorithm not in (supported := get_supporting_algorithms(feature)):
            raise create_field_error(
                feature, f"needs the algorithm {' or '.join(supported)} (got {settings.algorithm})"
            )
    if settings.remember and (is_tiled or settings.objective != "discounted"):
        raise create_field_error("remember", "needs the discounted objective and one tiling")
    if is_tiled and settings.bins in (None, "none"):
        raise create_field_error("tilings", "needs `bins`")
    if settings.tilings * len(settings.action_labels) > limits.MAX_ACTIONS:
        raise create_field_error("tilings", f"times the actions, they must be at most {limits.MAX_ACTIONS:,}")


def update_settings(current: Settings, payload: Any) -> Settings:
    """Returns `current` with the changes in the JSON object `payload`.

    Raises:
        InvalidRequest: A value is invalid.
        Conflict: A fixed setting would change.
    """
    if type(payload) is not dict:
        raise InvalidRequest("body: must be a JSON object")
    # Null and empty mean absent, except where they are the setting's own way to say "none".
    unset = {name: payload[name] for name, none in _NONE.items() if name in payload and payload[name] == none}
    settings = create_settings(current.model_dump() | drop_empty_fields(payload) | unset)
    if fixed := describe_differences(current, settings, FIXED_SETTINGS + FITTED_SETTINGS):
        raise Conflict(f"{fixed}; that is fixed at creation, so create another agent", "fixed_setting")
    return settings


def create_relearning_settings(current: Settings, payload: Any) -> Settings | None:
    """Returns the settings of a fork that must learn its experience again, or None if a plain copy will do.

    A setting that had its old default takes the new one.

    Raises:
        InvalidRequest: A value is invalid.
        Conflict: A setting would change that no fork can.
    """
    changes = drop_empty_fields(payload) if type(payload) is dict else {}
    kept = current.model_dump(exclude=set(FITTED_SETTINGS))
    if not current.experience_capacity or all(
        changes.get(name, kept[name]) == kept[name] for name in _RELEARNED_SETTINGS
    ):
        return None
    identity = drop_empty_fields({name: kept[name] for name in ("actions", "algorithm", "bins", "experience_capacity")})
    old_defaults = create_settings(identity).model_dump()
    kept = identity | {name: value for name, value in kept.items() if value != old_defaults[name]}
    if isinstance(changes.get("bins"), str):
        kept.pop("tilings", None)
    settings = create_settings(kept | changes)
    if fixed := describe_differences(current, settings, set(FIXED_SETTINGS) - {*_RELEARNED_SETTINGS, "remember"}):
        raise Conflict(f"{fixed}; that is fixed at creation, so create another agent", "fixed_setting")
    return settings


def describe_differences(current: Settings, payload: Settings, fields: Any) -> str:
    """Returns a description of each of `fields` in which the two differ, or an empty string."""
    shown, other = current.model_dump(), payload.model_dump()
    if current.action_labels == payload.action_labels:  # a count, and the list that it declares
        other["actions"] = shown["actions"]
    return "; ".join(
        f"{name}: the agent has {truncate_repr(shown[name])}, not {truncate_repr(other[name])}"
        for name in Settings.model_fields
        if name in fields and shown[name] != other[name]
    )


def drop_empty_fields(payload: dict[str, Any]) -> dict[str, Any]:
    """Returns `payload` without its null and empty fields, which mean absent."""
    return {name: value for name, value in payload.items() if value not in (None, [], {})}
