"""The cost of time under the average-reward objective.

The rate is a ratio of measured means, so no TD error feeds back into it and no duration can destabilize it. The
measurement includes exploration. If the greedy policy earns more, all values drift up; a term proportional to that
drift closes the gap, as in relative value iteration (Abounadi, Bertsekas and Borkar, 2001).
"""

import math
from typing import NamedTuple

from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.state import Record

_MIN_WINDOW_STEPS, _WINDOW_GROWTH = 10_000, 0.1  # the means cover that many steps, plus that fraction of all steps
_MIN_HORIZON_STEPS = 30.0  # a drift of 1 adds 1 / horizon to the cost of a mean step
_VALUE_WINDOW_HORIZONS = 3
_ORDINARY_SPREAD = 2  # RMS duration over mean duration; exponential durations have 1.41
_OPTIMISTIC_STEPS_PER_PAIR = 35


class RateEstimate(NamedTuple):
    """The running means from which the reward rate is estimated."""

    mean_reward: float
    mean_duration: float
    rms_duration: float
    max_duration: float  # decays as the means do
    mean_value: float  # of recent continuations
    reference_value: float  # mean_value after the first steps; drift is measured from it


@jit_inline
def get_horizon(mean_duration: float, max_duration: float) -> float:
    """Returns the horizon in steps. A transition is charged at most half of the drift, to prevent overshoot."""
    return max(_MIN_HORIZON_STEPS, 2 * (max_duration / mean_duration)) if mean_duration else _MIN_HORIZON_STEPS


@jit_inline
def estimate_rate(counters: Record, reward: float, duration: float, continuation: float) -> RateEstimate:
    """Returns the estimate that includes this transition, without storing it."""
    count = counters.monitored_steps + 1
    weight = 1 / min(count, _MIN_WINDOW_STEPS + _WINDOW_GROWTH * count)
    mean_duration = counters.mean_duration + weight * (duration - counters.mean_duration)
    max_duration = max(duration, counters.max_duration * (1 - weight))
    value_window = min(count, _VALUE_WINDOW_HORIZONS * get_horizon(mean_duration, max_duration))
    mean_value = counters.mean_value + (continuation - counters.mean_value) / value_window
    return RateEstimate(
        counters.mean_reward + weight * (reward - counters.mean_reward),
        mean_duration,
        math.hypot(counters.rms_duration * math.sqrt(1 - weight), duration * math.sqrt(weight)),
        max_duration,
        mean_value,
        mean_value if count <= _MIN_HORIZON_STEPS else counters.reference_value,
    )


@jit_inline
def compute_time_cost(estimate: RateEstimate, counters: Record, duration: float, tilings: int) -> float:
    """Returns rate * duration.

    While pairs are new and no values were set, the rate is at least 0. Costs then lower the values of tried pairs, so
    that untried ones are explored, as they are under discounting.
    """
    # A mean of the first few rewards would cancel them, and a start state may never be visited again.
    if not estimate.mean_duration or counters.monitored_steps < _MIN_HORIZON_STEPS:
        return 0.0
    drift = estimate.mean_value - estimate.reference_value
    step_cost = estimate.mean_reward + drift / get_horizon(estimate.mean_duration, estimate.max_duration)
    if not counters.edits and counters.steps * tilings < _OPTIMISTIC_STEPS_PER_PAIR * counters.pairs_tried:
        step_cost = max(step_cost, 0.0)
    return step_cost * (duration / estimate.mean_duration)


@jit_inline
def damp_step_size(step_size: float, visits: float, counters: Record) -> float:
    """Averages over more samples where rare long durations make targets noisy, up to all of the pair's visits."""
    if counters.rms_duration <= _ORDINARY_SPREAD * counters.mean_duration:
        return step_size
    damped: float = step_size * (_ORDINARY_SPREAD * counters.mean_duration / counters.rms_duration)
    return max(damped, min(step_size, 1 / (visits + 1)))


@jit_inline
def get_measured_rate(estimate: RateEstimate) -> float:
    """Returns the mean reward per unit of time, or 0 if no time has passed."""
    return estimate.mean_reward / estimate.mean_duration if estimate.mean_duration else 0.0


@jit_inline
def store_estimate(counters: Record, estimate: RateEstimate) -> None:
    """Writes `estimate` to `counters`."""
    counters.mean_reward, counters.mean_duration = estimate.mean_reward, estimate.mean_duration
    counters.mean_value, counters.reference_value = estimate.mean_value, estimate.reference_value
    counters.rms_duration, counters.max_duration = estimate.rms_duration, estimate.max_duration
    counters.reward_rate = get_measured_rate(estimate)
