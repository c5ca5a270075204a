"""Replies as typed objects. Attributes carry the JSON names; the OpenAPI document describes each."""

from dataclasses import InitVar, dataclass
from functools import cached_property
from typing import Any

import orjson

from tabq.data.binned_states import mark_bin_indices
from tabq_core.schema.states import make_hashable


def build_result[T](kind: type[T], reply: dict[str, Any]) -> T:
    """Return the dataclass `kind` built from `reply`, ignoring fields that a newer service may add."""
    return kind(*map(reply.get, kind.__match_args__))  # type: ignore[attr-defined]


class Advice(UserWarning):
    """What an agent's own counts suggest is wrong. `code` is stable, for programs."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


@dataclass(slots=True)
class AgentInfo:
    """An agent's settings, counters and advice."""

    id: str
    settings: dict[str, Any]
    steps: int
    episodes: int
    states: int
    total_reward: float
    pairs_tried: int
    reward_rate: float | None
    advice: list[dict[str, str]]
    experience: int
    fitted_bins: Any
    planned_at: int | None
    model_error: float | None
    pending_decisions: int
    expired_decisions: int
    error: dict[str, Any] | None = None  # in a listing, for an agent that needs a newer tabq; the rest is then None


@dataclass(slots=True)
class ActResult:
    """A chosen action, its probability, and the state's Q-values and visit counts."""

    action: Any
    q: list[float]
    explored: bool
    probability: float
    epsilon: float
    visits: list[int]
    known: bool


@dataclass(slots=True)
class DecideResult(ActResult):
    """A chosen action, the `decision_id` for its reward, and the fields of `RewardResult`."""

    decision_id: str
    applied: int
    steps: int
    stored: bool
    replayed: bool


@dataclass(slots=True)
class RewardResult:
    """The number of decisions that a call learned, and the agent's `steps`. `stored` is False if it is frozen."""

    applied: int
    steps: int
    stored: bool
    replayed: bool


@dataclass(slots=True)
class Update:
    """The arithmetic of one update: `new_q = old_q + alpha * td_error`, where `td_error = target - old_q`."""

    old_q: float
    continuation: float
    target: float
    td_error: float
    new_q: float


@dataclass(slots=True)
class StepResult(Update):
    """An update, the updated row `q`, and the choice of `next_action`, which is None after an episode ends."""

    q: list[float]
    next_action: Any
    next_q: list[float] | None
    explored: bool
    probability: float | None
    epsilon: float | None
    steps: int
    learned: bool
    replayed: bool
    known: bool | None


@dataclass(slots=True)
class Row:
    """One state's Q-values, visit counts, last reported mask and greedy action."""

    state: Any
    q: list[float]
    visits: list[int]
    mask: list[bool] | None
    best: Any
    binned: InitVar[bool | None] = None  # whether `state` holds bin indices

    def __post_init__(self, binned: bool | None) -> None:
        self.state = mark_bin_indices(self.state) if binned else make_hashable(self.state)


class LearnResult:
    """The replies to the requests that carried a batch. They are parsed on first use."""

    def __init__(self, texts: list[bytes]) -> None:
        self._texts = texts

    @cached_property
    def _replies(self) -> list[dict[str, Any]]:
        return list(map(orjson.loads, self._texts))

    @property
    def applied(self) -> int:
        """The number of transitions learned."""
        return sum(reply["applied"] for reply in self._replies)

    @property
    def steps(self) -> int:
        """The agent's step count after the batch."""
        return int(self._replies[-1]["steps"])

    @property
    def replayed(self) -> bool:
        """Whether any request was a retry that had already been stored."""
        return any(reply["replayed"] for reply in self._replies)

    @cached_property
    def rows(self) -> list[Row]:
        """The updated rows, as they were committed."""
        rows = (build_result(Row, row) for reply in self._replies for row in reply["rows"])
        return list({row.state: row for row in rows}.values())

    @cached_property
    def updates(self) -> list[Update] | None:
        """Each update's arithmetic; None without `explain`, or if a request was replayed."""
        if not all("updates" in reply for reply in self._replies):
            return None
        return [build_result(Update, update) for reply in self._replies for update in reply["updates"]]

    def __repr__(self) -> str:
        return f"LearnResult(applied={self.applied}, steps={self.steps}, replayed={self.replayed})"


@dataclass(slots=True)
class PlanResult:
    """The number of value iteration sweeps, the largest change in the last, and the number of states solved."""

    sweeps: int
    residual: float
    states: int
