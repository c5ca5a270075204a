"""The `sweep` function."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from tabq.agents.base import BaseAgent
from tabq.client import Client
from tabq.sweeps.results import Sweep, build_record
from tabq.sweeps.setup_digest import Setup
from tabq.sweeps.storage import SweepStorage
from tabq.sweeps.trial_runner import RESERVED_FIELDS, Score, TrialResult, TrialRunner, open_env
from tabq.sweeps.trials import Trial, TrialPlanner, expand_env_grid
from tabq.sweeps.workers import run_trials
from tabq.training.api import train
from tabq.training.players import Player, Pool, check_member
from tabq.utils.progress import show_progress
from tabq_core.errors import Error, InvalidRequest

_TRAIN_OPTIONS = inspect.signature(train).parameters.keys() - {"agent", "env", "seed"}


def sweep(
    make_env: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]],
    seeds: int | Iterable[int] = 10,
    steps: int | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    env_grid: Mapping[str, Iterable[Any]] | None = None,
    players: Mapping[Any, Player] | None = None,
    score: Score | None = None,
    evaluate: bool = True,
    n_jobs: int | None = None,
    client: Client | None = None,
    name: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Sweep:
    """Trains and evaluates new learners for each combination of the values in `grid`, and each seed.

    Args:
        make_env: A function that returns a new environment.
        grid: For each varied setting, the values to try. A key such as "player_1.gamma" applies to one player.
        seeds: The number of seeds, from 0 up, or the seeds themselves.
        steps: The number of training steps in each run.
        settings: The settings that all learners share. `settings_for` supplies the others. A key may name one
            player, and a value may be a function of a NumPy `Generator`, which is seeded for each seed and player.
        env_grid: For each varied keyword argument of `make_env`, the values to try.
        players: Fixed rivals by name: functions, "random", pools, or agents, of which frozen copies play.
        score: A function `(players, env, run)` that returns a dictionary of numbers, or of lists of numbers, to add
            to a run's record.
        evaluate: Whether each run ends with an evaluation, which gives its `mean_return`.
        n_jobs: The number of concurrent runs; -1 uses all cores.
        client: If given, each finished run is stored, and runs that are stored already are not repeated.
        name: The prefix of each run's id. It is required with `client`.
        progress: Whether to show a progress bar. By default, only on a terminal.
        **options: Keyword arguments of `train`.

    Returns:
        A record for each run. A run that fails has an `error`, and does not stop the others.

    Raises:
        InvalidRequest: If an argument or a setting is invalid.
        Conflict: If a stored run has other settings or another setup.
        Error: If every run fails.

    Example:
        >>> import tabq
        >>> result = tabq.sweep(tabq.envs.GridWorld, {"alpha": [0.5, 1.0]}, seeds=2, steps=10_000)
        >>> [(row["alpha"], row["runs"], row["mean"]) for row in result.summary()]
        [(0.5, 2, 3.0), (1.0, 2, 3.0)]
    """
    if not callable(make_env):
        raise InvalidRequest("make_env: each run needs its own environment, so pass a function that makes one")
    if n_jobs == 0:
        raise InvalidRequest("n_jobs: must be >= 1, or -1 for all cores (got 0)")
    if client and not name:
        raise InvalidRequest("name: is required with `client`, as the prefix of each run's id")
    if unknown := sorted(options.keys() - _TRAIN_OPTIONS):
        raise InvalidRequest(f"{unknown[0]}: no such option. Give `seeds`, and what all learners share as `settings`")
    train_options = {option: value for option, value in (options | {"steps": steps}).items() if value is not None}
    rivals = {player: _freeze_rival(rival) for player, rival in (players or {}).items()}
    runner = TrialRunner(make_env, train_options, score, client is not None, rivals, evaluate)
    shared = ({"remember": True} if "plan_every" in train_options else {}) | dict(settings or {})
    planned, setups = _plan_sweep(runner, TrialPlanner(name or "sweep", grid, seeds, shared, rivals), env_grid or {})
    trials = {trial.id: trial for trial in planned}

    storage = SweepStorage(client, name, setups) if client and name else None
    results = {result.id: result for result in storage.iter_stored_results(planned)} if storage else {}
    missing = [trial for trial in planned if trial.id not in results]
    with (
        show_progress("sweeping", len(trials), progress) as report,
        closing(run_trials(runner, missing, n_jobs)) as new_results,
    ):
        for result in new_results:
            results[result.id] = storage.store_result(trials[result.id], result) if storage else result
            if report:
                report(len(results))
    _report_failures([results[id] for id in trials])
    return Sweep(
        [*(env_grid or {}), *grid],
        [build_record(trial, results[id]) for id, trial in trials.items()],
        storage.unstored if storage else {},
    )


def _freeze_rival(rival: Any) -> Any:
    if isinstance(rival, Pool):
        return Pool(map(_freeze_rival, rival.members))
    if isinstance(check_member(rival, "players"), BaseAgent):
        rival = rival.pull()
        rival.configure(frozen=True)
    return rival


def _plan_sweep(runner: TrialRunner, planner: TrialPlanner, env_grid: Any) -> tuple[list[Trial], dict[str, Setup]]:
    """Returns the trials and, if they are to be stored, each one's setup by its id."""
    trials: list[Trial] = []
    setups: dict[str, Setup] = {}
    for variant in expand_env_grid(env_grid):
        if taken := variant.varied.keys() & {*planner.grid, *RESERVED_FIELDS, "experiment", "setup", "player"}:
            raise InvalidRequest(
                f"env_grid: {taken.pop()!r} is also the name of a varied setting or of a record's field"
            )
        try:
            if variant.arguments:
                inspect.signature(runner.make_env).bind(**variant.arguments)
        except TypeError as error:
            raise InvalidRequest(f"env_grid: does not fit the parameters of `make_env` ({error})") from None
        bound = runner.bind_env_arguments(variant.arguments)
        setup = Setup(bound) if runner.returns_learners else None
        with open_env(bound.make_env) as env:
            trials += (planned := planner.plan_trials(env, variant, setup.label if setup else ""))
        setups |= {trial.id: setup for trial in planned if setup}
    return trials, setups


def _report_failures(results: list[TrialResult]) -> None:
    if unstored := [result for result in results if result.error and result.scores]:
        message = f"{len(unstored):,} of {len(results):,} runs were not stored; their learners are in `unstored`"
        warnings.warn(f"{message}. The first was {unstored[0].id}: {unstored[0].error}", RuntimeWarning, stacklevel=3)
    if not (failed := [result for result in results if not result.scores]):
        return
    first = failed[0]
    message = f"{len(failed):,} of {len(results):,} runs failed. The first was {first.id}: {first.error}"
    if len(failed) < len(results):
        warnings.warn(f"{message}\n{first.traceback}", RuntimeWarning, stacklevel=3)
        return
    if first.invalid_request:  # most likely an invalid option
        raise InvalidRequest(first.invalid_request)
    error = Error(message, "sweep_failed")
    error.add_note(first.traceback)
    raise error
