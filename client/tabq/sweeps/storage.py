"""Stores a sweep's runs on the service, as one agent for each player of each run."""

import time
from collections.abc import Iterator, Mapping

from tabq.agents.learner import Learner
from tabq.client import Client
from tabq.data.results import AgentInfo
from tabq.sweeps.setup_digest import Setup
from tabq.sweeps.trial_runner import TrialResult
from tabq.sweeps.trials import Trial
from tabq_core.errors import Conflict, Error, Unavailable
from tabq_core.schema.settings import Settings, describe_differences

_COMPARED_SETTINGS = Settings.model_fields.keys() - {"frozen", "labels", "scores"}


class SweepStorage:
    """The agents whose ids begin with `name:`. `setups` has the setup of each trial, by its id.

    Attributes:
        unstored: The learners that could not be stored, by agent id.
    """

    def __init__(self, client: Client, name: str, setups: Mapping[str, Setup]) -> None:
        self._setups, self._retry_at = setups, 0.0
        self.unstored: dict[str, Learner] = {}
        self._client, self._prefix = client, f"{name}:"
        self._agents = {info.id: info for info in client.agents(self._prefix)}

    def iter_stored_results(self, trials: list[Trial]) -> Iterator[TrialResult]:
        """Yields the result of each of `trials` whose players are all stored.

        Raises:
            Conflict: If a stored agent has other settings or another setup.
        """
        for trial in trials:
            found = {
                player: info for player in trial.settings if (info := self._agents.get(trial.get_agent_id(player)))
            }
            for player, info in found.items():
                self._check_same_setup(info, trial.settings[player], self._setups[trial.id])
            scores = {player: info.settings["scores"] for player, info in found.items()}
            if len(found) == len(trial.settings) and all("run_steps" in each for each in scores.values()):
                yield TrialResult(trial.id, scores)

    def store_result(self, trial: Trial, result: TrialResult) -> TrialResult:
        """Stores the learners of `result`. If that fails, they go to `unstored`, and `result` keeps its scores."""
        learners = {trial.get_agent_id(player): learner for player, learner in result.learners.items()}
        started_at = time.monotonic()
        try:
            for player, learner in result.learners.items():
                learner.configure(scores=result.scores[player])
            if learners and started_at < self._retry_at:
                raise Error("the service was unavailable", "unavailable")
            # Missing agents go last, so a run never appears complete with players of two attempts.
            for id in sorted(learners, key=lambda id: id not in self._agents):
                self._client.push(id, learners[id], replace=id in self._agents)
        except Error as error:
            if isinstance(error, Unavailable):  # limits the retries of a long outage to a tenth of the time
                self._retry_at = started_at + 10 * (time.monotonic() - started_at)
            self.unstored |= learners
            result.error = f"not stored: {error}"
        result.learners = {}
        return result

    def _check_same_setup(self, info: AgentInfo, expected: Settings, setup: Setup) -> None:
        if (label := info.settings["labels"].get("setup") if info.settings else None) != setup.label:
            cause = setup.describe_difference(label)
        elif not (cause := describe_differences(Settings(**info.settings), expected, _COMPARED_SETTINGS)):
            return
        raise Conflict(
            f"agent {info.id!r} is not this sweep's run ({cause}). Choose another name, or delete the old runs with "
            f"`tabq delete --prefix {self._prefix}`",
            "other_experiment",
        )
