"""The counters and the learning curve. Each point sums only its own steps, so an outlier affects one point."""

from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.policies import AGENT_POLICY, get_epsilon
from tabq_core.kernel.schedules import VISIT
from tabq_core.kernel.state import Floats, KernelState, Record

POINT_BITS = 8
POINTS = 2**POINT_BITS  # each covers 2**history_shift steps
# Sums, and then two values as they stood at the point's last step.
FIELDS = ("episodes", "returns", "reward", "duration", "abs_td_error", "policy_changes", "time", "epsilon")
EPISODES, RETURNS, REWARD, DURATION, ABS_TD_ERROR, POLICY_CHANGES, TIME, EPSILON = range(len(FIELDS))
_SAMPLE_BITS = 4  # epsilon is computed 16 times a point
_RECENT_STEPS = 500
_MAX_VALUE_BOUND = 1e300  # counters are exported as JSON, so they stay finite
_NEGLIGIBLE = 1e-200  # a decaying counter stops here, above the slow denormal numbers


@jit_inline.kernel_only
def count_step(table: KernelState, transition: Record, row: int, td_error: float, changed: bool, is_new: bool) -> None:
    """Adds a step to the counters and to the current point of the learning curve."""
    counters = table.counters[0]
    shift = counters.history_shift
    point = table.points[counters.steps >> shift]
    counters.steps += 1
    counters.total_reward += transition.reward
    counters.total_duration += transition.duration
    counters.episode_reward += transition.reward
    point[REWARD] += transition.reward
    point[DURATION] += transition.duration
    point[ABS_TD_ERROR] += abs(td_error)
    if changed:
        counters.changed_at = counters.steps
        point[POLICY_CHANGES] += 1
    if transition.ends:
        counters.episodes += 1
        point[EPISODES] += 1
        point[RETURNS] += counters.episode_reward
        counters.episode_reward = 0.0
    counters.novelty = _update_recent_fraction(counters.novelty, is_new, counters.steps)
    counters.clipping = _update_recent_fraction(counters.clipping, transition.clipped > 0, counters.steps)
    if transition.clipped > 0:
        counters.clipped_dimension = transition.clipped

    if counters.steps & ((1 << max(0, shift - _SAMPLE_BITS)) - 1) == 0:
        epsilon = get_epsilon(table, row, AGENT_POLICY)
        if table.rule[0].epsilon.per == VISIT:  # it differs by state, so average it
            epsilon = counters.epsilon + (epsilon - counters.epsilon) / min(counters.steps, 2**_SAMPLE_BITS)
        counters.epsilon = epsilon
    point[TIME], point[EPSILON] = counters.time, counters.epsilon
    if counters.steps >> shift == POINTS:
        _merge_pairs(table.points)
        counters.history_shift += 1


@jit_inline
def monitor_value(counters: Record, reward: float, discount: float, value: float) -> None:
    """Tracks the bound that rewards put on values, and how large values are, for the advice `diverging`."""
    counters.monitored_steps += 1
    raise_value_bound(counters, reward, discount)
    counters.value_peak = max(abs(value), counters.value_peak * (1 - 1 / _RECENT_STEPS), _NEGLIGIBLE)


@jit_inline
def raise_value_bound(counters: Record, reward: float, discount: float) -> None:
    """Makes `value_bound` cover the values that `reward` can account for."""
    if discount == 1.0:
        counters.value_bound = min(counters.value_bound + abs(reward), _MAX_VALUE_BOUND)
    elif abs(reward) > counters.value_bound * (1 - discount):
        counters.value_bound = min(abs(reward) / (1 - discount), _MAX_VALUE_BOUND)


@jit_inline
def monitor_trace(counters: Record, change: int) -> None:
    """`change` is 1 if a stream's trace began, and -1 if it ended. An evicted trace begins again without ending."""
    counters.open_traces = max(0, counters.open_traces + change)
    if change or abs(counters.trace_growth) > _NEGLIGIBLE:
        counters.trace_growth += (change - counters.trace_growth) / _RECENT_STEPS


@jit_inline
def _update_recent_fraction(fraction: float, happened: bool, steps: int) -> float:
    if not happened and fraction < 1e-9:  # it would decay to denormal numbers, which are slow
        return 0.0
    return fraction + (happened - fraction) / min(steps, _RECENT_STEPS)


@jit_no_inline
def _merge_pairs(points: Floats) -> None:
    for index in range(POINTS):
        for field in range(points.shape[1]):
            if index >= POINTS // 2:
                points[index, field] = 0.0
            else:
                points[index, field] = points[2 * index + 1, field] + (
                    points[2 * index, field] if field < TIME else 0.0
                )
