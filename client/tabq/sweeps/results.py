"""The result of `sweep`, and its summary statistics."""

import math
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from statistics import fmean, stdev
from typing import Any

from tabq.agents.learner import Learner
from tabq.sweeps.scores import restore_lists
from tabq.sweeps.trial_runner import TrialResult
from tabq.sweeps.trials import Trial
from tabq.training.results import Record
from tabq.utils.statistics import compute_t_quantile
from tabq_core.errors import InvalidRequest, truncate_repr


@dataclass(repr=False)
class Sweep:
    """The results of a sweep.

    Attributes:
        varied: The names of the varied arguments of `make_env` and settings.
        runs: A record for each run, in the order of the grid and then of the seeds.
        unstored: The learners that could not be stored, by agent id.
    """

    varied: list[str]
    runs: list[Record]
    unstored: dict[str, Learner] = field(default_factory=dict)

    def summary(self, score: str = "mean_return") -> list[Record]:
        """Aggregates a score over the seeds.

        Args:
            score: The name of a numeric field of the records in `runs`.

        Returns:
            A record for each combination: the varied settings, the number of `runs` that have the score, its `mean`,
            and the bounds `low` and `high` of Student's 95% interval. For a score that is a list, those four are
            lists, with an entry for each index.

        Raises:
            InvalidRequest: If no run has a number named `score`.
        """
        if not any(isinstance(run.get(score), int | float | list) for run in self.runs) and score != "converged_at":
            raise InvalidRequest(f"score: no run has a number named {truncate_repr(score)}")
        return [
            varied | _compute_interval([run[score] for run in runs if run.get(score) is not None])
            for varied, runs in groupby(self.runs, lambda run: {name: run[name] for name in self.varied})
        ]

    def __repr__(self) -> str:
        return f"<tabq.Sweep of {len(self.runs):,} runs>"


def build_record(trial: Trial, result: TrialResult) -> Record:
    """Returns the entry of `Sweep.runs` for `trial` and its `result`."""
    scores = restore_lists(next(iter(result.scores.values()), {}))  # all but the return are the same for every player
    returns = {
        player: player_scores["mean_return"]
        for player, player_scores in result.scores.items()
        if "mean_return" in player_scores
    }
    steps, converged_at = (int(scores.pop(name, 0)) or None for name in ("run_steps", "converged_at"))
    record: Record = {"id": trial.id, **trial.varied, "seed": trial.seed, "steps": steps, "converged_at": converged_at}
    record |= dict(sorted(scores.items())) | {"mean_return": fmean(returns.values()) if returns else None}
    return record | ({} if None in trial.settings else {"returns": returns}) | {"error": result.error}


def _compute_interval(values: list[Any]) -> dict[str, Any]:
    if any(isinstance(value, list) for value in values):
        columns = zip_longest(*(value if isinstance(value, list) else [value] for value in values))
        intervals = [_compute_interval([item for item in column if item is not None]) for column in columns]
        return {name: [interval[name] for interval in intervals] for name in ("runs", "mean", "low", "high")}
    count = len(values)
    if count < 2:
        return {"runs": count, "mean": values[0] if values else None, "low": None, "high": None}
    mean, margin = fmean(values), compute_t_quantile(count - 1) * stdev(values) / math.sqrt(count)
    return {"runs": count, "mean": mean, "low": mean - margin, "high": mean + margin}
