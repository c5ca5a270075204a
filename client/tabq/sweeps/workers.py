"""Distributes trials over joblib's workers."""

from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from tabq.sweeps.trial_runner import TrialResult, TrialRunner
from tabq.sweeps.trials import Trial

_TRIALS_PER_WORKER = 4  # per batch, with a backend that cannot stream results


def run_trials(runner: TrialRunner, trials: list[Trial], n_jobs: int | None) -> Generator[TrialResult]:
    """Runs `trials` in `n_jobs` workers, and yields each result when it is complete.

    A worker that crashes breaks the whole pool. The oldest pending trial then runs alone, to test if it is the cause.
    """
    pending, is_isolated = {trial.id: trial for trial in trials}, False
    while pending:
        selected = list(pending.values())[: 1 if is_isolated else None]
        try:
            for result in _run_in_parallel(runner, selected, n_jobs):
                del pending[result.id]
                yield result
        except BrokenExecutor:
            if is_isolated:
                del pending[selected[0].id]
                yield TrialResult(selected[0].id, error="its process died: it crashed or ran out of memory")
            is_isolated = not is_isolated
        else:
            is_isolated = False


def _run_in_parallel(runner: TrialRunner, trials: list[Trial], n_jobs: int | None) -> Iterator[TrialResult]:
    can_stream = get_active_backend()[0].supports_return_generator
    size = len(trials) if can_stream else _TRIALS_PER_WORKER * effective_n_jobs(n_jobs)
    parallel = Parallel(n_jobs, return_as="generator_unordered" if can_stream else "list")
    for first in range(0, len(trials), size):
        yield from parallel(delayed(runner.run_trial)(trial) for trial in trials[first : first + size])
