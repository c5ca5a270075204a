"""Values derived from an agent's settings, and the validation that depends on them."""

from functools import cached_property
from hashlib import sha256
from typing import Any

from tabq_core import limits
from tabq_core.errors import create_field_error, truncate_repr
from tabq_core.schema.algorithms import ALGORITHMS
from tabq_core.schema.encoding import Binning, EncodedState, Encoder, encode_exact
from tabq_core.schema.labels import expand_labels
from tabq_core.schema.settings import Label, Settings
from tabq_core.schema.states import encode_state_key
from tabq_core.schema.validation import unbox_scalar

FIRST_PLAN_STEPS = 100

Mask = bytes | None  # one 0 or 1 per action; None when all are feasible


class Spec:
    """An agent's settings, with derived values such as `width`, the number of actions."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.width = settings.actions if isinstance(settings.actions, int) else len(settings.actions)
        self.is_dyna, self.has_auto_bins = settings.algorithm == "dyna_q", settings.bins == "auto"
        self.bins = settings.fitted_bins if isinstance(settings.bins, str) else settings.bins  # those in use
        self.tilings = settings.fitted_tilings if self.has_auto_bins else settings.tilings
        self.keeps_experience = settings.experience_capacity > 0
        self.rebuilds = self.is_dyna or self.has_auto_bins  # its table is rebuilt from its experience
        self.has_fixed_shape = self.has_auto_bins or (self.is_dyna and self.tilings > 1)
        self.frozen, self.traced = settings.frozen, settings.trace > 0
        algorithm = ALGORITHMS[settings.algorithm]
        self.on_policy = algorithm.on_policy
        self.extra_fields = {  # the valid labels of each transition field that the algorithm declares
            name: expand_labels(getattr(settings, field.labels_setting))
            for name, field in algorithm.transition_fields.items()
        }
        self.values_per_row = self.width * max(map(len, self.extra_fields.values()), default=1)
        self.average_reward = settings.objective == "average_reward"

    @property
    def max_trace_length(self) -> int:
        """The maximum number of entries in a trace."""
        cells = min(limits.MAX_TRACE_CELLS, limits.MAX_Q_VALUES // 4 // self.width)
        return max(2, min(limits.MAX_TRACE_STEPS, cells // self.tilings))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.settings,)

    # These can be large, and a listing needs none of them.

    @cached_property
    def actions(self) -> list[Label]:
        """The label of each action."""
        return self.settings.action_labels

    @cached_property
    def indices(self) -> dict[Label, int]:
        """The index of each action label."""
        return {label: index for index, label in enumerate(self.actions)}

    @cached_property
    def initial_q(self) -> list[float]:
        """The initial value of each action."""
        start = self.settings.initial_q
        return start if isinstance(start, list) else [start] * self.width

    @cached_property
    def encode(self) -> Encoder:
        """The function from an observation to its row keys."""
        return self._encode_with_raw_state if self.keeps_experience else self.encode_bins

    @cached_property
    def encode_bins(self) -> Encoder:
        """The same as `encode`, without the raw state."""
        return self.binning or encode_exact

    @cached_property
    def binning(self) -> Binning | None:
        """The encoder of the bins in use, if there are any."""
        return Binning(self.bins, self.tilings) if self.bins else None

    def _encode_with_raw_state(self, observation: Any, field: str) -> EncodedState:
        raw = encode_state_key(observation, field)
        return (
            EncodedState(*self.encode_bins(observation, field)[:2], raw)
            if self.bins
            else EncodedState((raw,), False, raw)
        )

    @cached_property
    def batch_spec(self) -> Spec:
        """The spec under which batches are validated and sent. For an agent that keeps experience, they are raw."""
        if not self.keeps_experience:
            return self
        changes = {"bins": None, "fitted_bins": None, "tilings": 1, "experience_capacity": 0}
        spec = Spec(self.settings.model_copy(update=changes))
        spec.counterfactual_conflict = self.counterfactual_conflict
        return spec

    @cached_property
    def counterfactual_conflict(self) -> str:
        """The setting that rules out counterfactuals, or an empty string."""
        conflicts = {
            f"the algorithm {self.settings.algorithm}": "counterfactuals"
            not in ALGORITHMS[self.settings.algorithm].supports,
            "stored experience or automatic bins": self.keeps_experience,
            "`remember`": self.settings.remember,
            "the objective average_reward": self.average_reward,
        }
        return next(filter(conflicts.get, conflicts), "")

    def is_plan_due(self, counters: Any) -> bool:
        """Returns whether an agent with these counters should rebuild its table now."""
        return self.rebuilds and not self.frozen and counters["steps"] >= (counters["plan_due_at"] or FIRST_PLAN_STEPS)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the settings that determine keys and indices."""
        inputs = self.actions, self.settings.model_dump()["bins"], self.tilings, *self.extra_fields.items()
        return sha256(repr(inputs).encode()).hexdigest()[:16]

    def index(self, action: Any, field: str = "action") -> int:
        """Returns the index of `action`, or raises `InvalidRequest`, naming `field`."""
        try:
            return self.indices[action]
        except KeyError, TypeError:
            value = unbox_scalar(action)
            if isinstance(value, int | float | str) and value in self.indices:
                return self.indices[value]
        shown = ", ".join(map(repr, self.actions[:20])) + (", ..." if self.width > 20 else "")
        raise create_field_error(field, f"{truncate_repr(action)} is not one of this agent's actions: [{shown}]")

    def mask(self, value: Any, field: str = "mask", may_be_all_zero: bool = False) -> Mask:
        """Returns `value` as one byte per action, or None if it is absent. Raises `InvalidRequest` if it is invalid."""
        if type(value) is not list:
            value = value.tolist() if hasattr(value, "tolist") else value
            if type(value) is not list:
                value = list(value) if isinstance(value, tuple) else [] if value is None or value == {} else [value]
        if not value:
            return None
        try:
            flags = bytes(value)
        except TypeError, ValueError:  # such as 1.0, or NumPy's booleans
            flags = bytes([_convert_flag(item) for item in value[: self.width + 1]])
        if len(flags) != self.width or flags.translate(None, b"\0\1"):
            raise create_field_error(
                field, f"send one boolean or 0/1 for each of the {self.width} actions (got {truncate_repr(value)})"
            )
        if 1 not in flags and not may_be_all_zero:
            raise create_field_error(field, "no action is feasible; if the task ended there, send `terminated`")
        return flags


def _convert_flag(item: Any) -> int:
    value = item.tolist() if hasattr(item, "tolist") else item
    return int(value) if value in (0, 1) else 2
