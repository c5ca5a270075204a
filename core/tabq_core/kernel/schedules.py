"""Evaluates schedules."""

from typing import Any

from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.state import Record
from tabq_core.schema.schedules import Schedule

CONSTANT, LINEAR, EXPONENTIAL, POWER = range(4)
STEP, EPISODE, VISIT = range(3)
_KINDS = {"linear": (LINEAR, "over"), "exponential": (EXPONENTIAL, "factor"), "power": (POWER, "exponent")}
_UNITS = {"step": STEP, "episode": EPISODE, "visit": VISIT}


def convert_schedule(schedule: Schedule) -> tuple[Any, ...]:
    """Returns `schedule` as the fields of `SCHEDULE`."""
    if isinstance(schedule, float):
        return CONSTANT, STEP, schedule, schedule, 0.0
    kind, shape = _KINDS[schedule.kind]
    return kind, _UNITS[schedule.per], schedule.start, schedule.end, getattr(schedule, shape)


@jit_inline
def evaluate_schedule(schedule: Record, visits: float, counters: Record) -> float:
    """Returns the schedule's value at `visits`, or at the step or episode count in `counters`."""
    if schedule.kind == CONSTANT:
        return float(schedule.start)
    # A float, since a power with an integer exponent differs from Python's in its last bits.
    n = visits if schedule.per == VISIT else float(counters.steps if schedule.per == STEP else counters.episodes)
    return evaluate_schedule_at(schedule, n)


@jit_inline
def evaluate_schedule_at(schedule: Record, n: float) -> float:
    """Returns the value at count `n` of a schedule that is not constant."""
    start: float = schedule.start
    end: float = schedule.end
    shape: float = schedule.shape
    if schedule.kind == LINEAR:
        return start + (end - start) * (n / shape) if n < shape else end
    value: float = start * shape**n if schedule.kind == EXPONENTIAL else start / (n + 1.0) ** shape
    return max(value, end)
