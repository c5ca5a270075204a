"""The result of `train` and `evaluate`."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from statistics import fmean
from typing import Any

Record = dict[str, Any]
Callback = Callable[[Record], object]


class Episodes(Sequence[Record]):
    """A sequence of records with `agent`, `episode`, `step`, `return` and `length`, stored as columns."""

    def __init__(self) -> None:
        self.columns: dict[str, Any] = {
            "agent": [],
            "episode": array("q"),
            "step": array("q"),
            "return": array("d"),
            "length": array("q"),
        }

    def append(self, *values: Any) -> None:
        """Appends one record, given as `values` in column order."""
        for column, value in zip(self.columns.values(), values):
            column.append(value)

    def extend(self, *columns: Any) -> None:
        """Appends several records, given as one iterable for each column."""
        for column, values in zip(self.columns.values(), columns):
            column.extend(values)

    def extend_arrays(self, names: list[Any], *arrays: Any) -> None:
        """Like `extend`, for NumPy arrays whose types are those of the numeric columns."""
        self.columns["agent"] += names
        for column, values in zip(list(self.columns.values())[1:], arrays):
            column.frombytes(values.tobytes())

    def __len__(self) -> int:
        return len(self.columns["length"])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return {name: column[index] for name, column in self.columns.items()}

    def __iter__(self) -> Iterator[Record]:
        return (dict(zip(self.columns, values)) for values in zip(*self.columns.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __add__(self, other: Sequence[Record]) -> list[Record]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Record]) -> list[Record]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 10 else f"<{len(self):,} episodes, the last {self[-1]}>"


@dataclass
class Run:
    """The result of `train` or `evaluate`. With several players, `run["player_1"]` selects one player's episodes.

    Attributes:
        steps: The number of environment steps.
        episodes: A record for each player in each finished episode.
        stopped: Whether the callback stopped the run.
        converged_at: The step at which `until_stable` stopped the run, or None.
        evaluations: With `eval_every`, the `step` and `mean_return` of each evaluation, and its `cut_at` if any.
        best: With `keep_best`, the best `Learner`; for several, a dictionary of them by player.
        cut_at: The step limit that `evaluate` imposed because an episode did not end, or None.
    """

    steps: int = 0
    episodes: Episodes = field(default_factory=Episodes, repr=False)
    stopped: bool = False
    converged_at: int | None = None
    evaluations: list[Record] = field(default_factory=list, repr=False)
    best: Any = field(default=None, repr=False)
    cut_at: int | None = None

    @property
    def returns(self) -> list[float]:
        """The undiscounted return of each record."""
        return list(self.episodes.columns["return"])

    @property
    def mean_return(self) -> float:
        """The mean of `returns`, or NaN if no episode finished."""
        return fmean(self.episodes.columns["return"]) if self.episodes else float("nan")

    @property
    def players(self) -> dict[Any, Run]:
        """A run for each player, with only that player's episodes."""
        return {player: self[player] for player in dict.fromkeys(self.episodes.columns["agent"])}

    def __getitem__(self, player: Any) -> Run:
        is_selected = [name == player for name in self.episodes.columns["agent"]]
        if not any(is_selected):
            raise KeyError(player)
        run = Run(self.steps, stopped=self.stopped, converged_at=self.converged_at, cut_at=self.cut_at)
        run.episodes.extend(*(compress(column, is_selected) for column in self.episodes.columns.values()))
        return run
