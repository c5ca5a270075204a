"""Lets the sender's thread run beside a loop that would starve it of the GIL.

CPython takes the GIL from a thread only if that has not released it for 5 ms. An environment that calls NumPy releases
it at every step, too briefly for the sender to acquire it, and each release costs a system call to wake the sender.
"""

import time

_INTERVAL_SECONDS, _RELEASE_SECONDS = 0.005, 1e-5
# Packing and sending a batch acquires the GIL dozens of times, and the loop would wait for that work in any case.
_MAX_BATCH_SECONDS, _MAX_BATCH_FRACTION = 0.004, 0.1
_MIN_STEPS = 128  # between two readings of the clock


class GilHandoff:
    """Schedules one actor's handoffs by its step count, so that a step does not read the clock."""

    _released_at = _batch_released_at = 0.0  # by any actor, so that many actors cost no more than one

    def __init__(self) -> None:
        self._step_count, self._checked_at = 0, time.perf_counter()

    def release_if_due(self, step_count: int, has_batch: bool) -> int:
        """Release the GIL, unless an actor just has.

        Args:
            step_count: The actor's steps so far.
            has_batch: Whether the sender has just been given a batch.

        Returns:
            The `step_count` at which to call this again.
        """
        now = time.perf_counter()
        steps_per_second = (step_count - self._step_count) / max(now - self._checked_at, 1e-6)
        if has_batch:
            time.sleep(min(_MAX_BATCH_SECONDS, _MAX_BATCH_FRACTION * abs(now - GilHandoff._batch_released_at)))
            now = GilHandoff._released_at = GilHandoff._batch_released_at = time.perf_counter()
        elif now - GilHandoff._released_at > _INTERVAL_SECONDS / 2:
            time.sleep(_RELEASE_SECONDS)
            now = GilHandoff._released_at = time.perf_counter()
        self._step_count, self._checked_at = step_count, now
        return step_count + max(_MIN_STEPS, int(steps_per_second * _INTERVAL_SECONDS))
