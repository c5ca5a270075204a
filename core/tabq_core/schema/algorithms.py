"""The registry of algorithms. Validation, storage, exports and the kernel's dispatch all derive from it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, model_validator

from tabq_core.errors import create_field_error
from tabq_core.schema.labels import Labels, expand_labels
from tabq_core.schema.schedules import FractionSchedule, Power
from tabq_core.schema.validation import STRICT

Feature = Literal["trace", "tilings", "remember", "counterfactuals"]
MAX_MINIMAX_ACTIONS = 32  # for each player, since every update solves a linear program


class TransitionField(NamedTuple):
    """A required field of a transition, whose value is a label. The kernel receives the label's index."""

    labels_setting: str  # the name of a fixed setting of type `Labels`
    description: str


class Algorithm(NamedTuple):
    """A registry entry.

    Attributes:
        module: The module that defines `UPDATE_RULE`. It is imported only when the kernel is.
        supports: The optional features that the algorithm may be combined with.
        on_policy: Whether an update needs the next action.
        settings: A model of the algorithm's own settings. Numbers, flags and schedules reach the kernel as
            `table.rule[0].<name>`, and `Labels` as their count.
        fixed_settings: The names of those settings that cannot change after creation.
        defaults: Other defaults for common settings.
        columns: What a row stores besides `q` and `visits`, in order from `FIRST_EXTRA_COLUMN`. Each function takes
            a row's `q` and the settings, and returns the initial values of one column, or a list of columns.
        policy_column: The column that holds a mixed policy to play, if any.
        transition_fields: Extra fields of a transition. They reach the kernel as `transition.<name>`.
    """

    module: str
    supports: tuple[Feature, ...] = ()
    on_policy: bool = False
    settings: type[BaseModel] | None = None
    fixed_settings: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}
    columns: Mapping[str, Callable[[Any, Any], Any]] = {}
    policy_column: str = ""
    transition_fields: Mapping[str, TransitionField] = {}


class _WolfSettings(BaseModel):
    model_config = STRICT

    delta_win: FractionSchedule = Power(kind="power", start=0.3, end=0, exponent=0.9, per="visit")
    """For `wolf_phc`: the probability that a step moves to the best action while the policy is winning."""
    delta_lose: FractionSchedule = Power(kind="power", start=0.6, end=0, exponent=0.9, per="visit")
    """For `wolf_phc`: the same while it is losing."""


class _MinimaxSettings(BaseModel):
    model_config = STRICT

    opponent_actions: Labels = 1
    """For `minimax_q`: the opponent's actions, as a count or a list of labels. By default, the agent's own."""

    @model_validator(mode="after")
    def _check_action_counts(self: Any) -> Any:
        if self.algorithm == "minimax_q":
            if "opponent_actions" not in self.model_fields_set:
                self.opponent_actions = self.actions
            for name in "actions", "opponent_actions":
                if (count := len(expand_labels(getattr(self, name)))) > MAX_MINIMAX_ACTIONS:
                    raise create_field_error(name, f"must be at most {MAX_MINIMAX_ACTIONS} for minimax_q (got {count})")
        return self


def _create_greedy_policy(q: Any, settings: Any) -> Any:
    is_best = q == q.max()
    return is_best / is_best.sum()


def _create_uniform_policy(q: Sequence[float], settings: Any) -> list[float]:
    return [1 / len(q)] * len(q)


ALGORITHMS = {
    "q_learning": Algorithm(
        "tabq_core.kernel.algorithms.q_learning", ("trace", "tilings", "remember", "counterfactuals")
    ),
    "double_q": Algorithm("tabq_core.kernel.algorithms.double_q", columns={"twins": lambda q, settings: [q, q]}),
    "expected_sarsa": Algorithm("tabq_core.kernel.algorithms.expected_sarsa", ("tilings", "counterfactuals")),
    "sarsa": Algorithm("tabq_core.kernel.algorithms.sarsa", ("trace", "tilings"), on_policy=True),
    "dyna_q": Algorithm(
        "tabq_core.kernel.algorithms.q_learning",
        ("tilings",),
        # Between plans, real steps only nudge the planned values.
        defaults={"bins": "auto", "alpha": {"kind": "power", "start": 0.1, "end": 0, "exponent": 1, "per": "visit"}},
    ),
    "wolf_phc": Algorithm(
        "tabq_core.kernel.algorithms.wolf_phc",
        settings=_WolfSettings,
        columns=dict.fromkeys(("policy", "average_policy"), _create_uniform_policy),
        policy_column="policy",
    ),
    "minimax_q": Algorithm(
        "tabq_core.kernel.algorithms.minimax_q",
        settings=_MinimaxSettings,
        fixed_settings=("opponent_actions",),
        columns={
            "policy": _create_greedy_policy,
            "joint_q": lambda q, settings: [q] * len(expand_labels(settings.opponent_actions)),
        },
        policy_column="policy",
        transition_fields={
            "opponent_action": TransitionField(
                "opponent_actions", "For `minimax_q`: the action that the opponent took."
            )
        },
    ),
}


def register_algorithm(name: str, algorithm: Algorithm) -> None:
    """Adds an entry from outside this module.

    Raises:
        RuntimeError: The settings model, which derives from the registry, is already built.
    """
    if "tabq_core.schema.settings" in sys.modules:
        raise RuntimeError(f"algorithm {name!r}: must be registered before tabq is imported")
    ALGORITHMS[name] = algorithm


def get_supporting_algorithms(feature: Feature) -> list[str]:
    """Returns the names of the algorithms that support `feature`."""
    return [name for name, algorithm in ALGORITHMS.items() if feature in algorithm.supports]
