"""When an agent rebuilds its table from its experience. Only its step count decides, so a run repeats."""

from typing import NamedTuple

from tabq_core.schema.spec import FIRST_PLAN_STEPS, Spec

_MIN_INTERVAL, _MAX_INTERVAL, _GROWTH = 200, 5000, 0.2
_EXACT_INTERVAL, _EXACT_GROWTH, _CHECK_GROWTH = 100, 0.005, 0.025


class Period(NamedTuple):
    """The steps from one fit of the bins to the next."""

    start: int
    end: int


def find_period(spec: Spec, steps: int) -> Period:
    """Return the period that holds `steps`.

    `dyna_q` fits again after a fifth more steps. Any other agent must learn all of its experience again to change its
    bins, and so does that whenever its steps double.
    """
    start, end = 0, FIRST_PLAN_STEPS
    longest = min(_MAX_INTERVAL, spec.settings.experience_capacity // 5)
    while end <= steps:
        interval = min(max(_MIN_INTERVAL, int(_GROWTH * end) // 100 * 100), longest) if spec.is_dyna else end
        start, end = end, end + (end if end == FIRST_PLAN_STEPS else interval)
        if spec.is_dyna and interval == longest and end <= steps:
            start += (steps - start) // interval * interval
            end = start + interval
    return Period(start, end)


def get_checkpoints(period: Period, is_exact: bool) -> range:
    """Return the steps in `period` at which `dyna_q` looks at its experience.

    An exact model is cheap to solve, and is solved at each. A fitted one is planned from again only if the latest
    transitions contradict it.
    """
    interval, growth = (_EXACT_INTERVAL, _EXACT_GROWTH) if is_exact else (_MIN_INTERVAL, _CHECK_GROWTH)
    return range(period.start, period.end, max(interval, int(growth * period.start)))
