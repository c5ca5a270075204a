"""The fast path of the compiled loop and of batches: one-step, epsilon-greedy Q-learning without masks.

It gives the same bits as `choose_action` and `update`, to which it leaves ties and very large numbers. Each row's best
action is cached. Indices are unsigned, since numba would otherwise test each for a negative value.
"""

from typing import Any

import numpy as np

from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.history import count_step, monitor_value, raise_value_bound
from tabq_core.kernel.policies import AGENT_POLICY, get_epsilon
from tabq_core.kernel.schedules import CONSTANT, STEP, evaluate_schedule, evaluate_schedule_at
from tabq_core.kernel.state import CHANGED, STORED, VISITS, Features, Floats, KernelState, Q, Record, RowIndices

PLAIN = Features()  # one-step Q-learning with an epsilon-greedy policy
# A row's first best action plus 1, or 0 if that is not known; and an upper bound on the values of its other actions.
BEST_ACTION = np.dtype([("action", "i8"), ("runner_up", "f8")])
MAX_MAGNITUDE = 1e280  # adding less than this to a finite number cannot overflow
_BOUND_STEPS, _BOUND_MARGIN = 256, 1e-9
unsigned: Any = np.uint64


@jit_inline.kernel_only
def bound_epsilon(table: KernelState, turn: Record, row: int, uniform: float) -> float:
    """Returns a number on the same side of `uniform` as epsilon. A schedule is monotonic, so a bound mostly will do."""
    schedule, steps = table.rule[0].epsilon, table.counters[0].steps
    if turn.epsilon == AGENT_POLICY and schedule.kind != CONSTANT and schedule.per == STEP:
        if steps >= turn.bounds_until:
            turn.bounds_until = steps + _BOUND_STEPS
            first = evaluate_schedule_at(schedule, float(steps))
            last = evaluate_schedule_at(schedule, float(turn.bounds_until))
            turn.epsilon_low, turn.epsilon_high = min(first, last) - _BOUND_MARGIN, max(first, last) + _BOUND_MARGIN
        if (uniform < turn.epsilon_low) | (uniform >= turn.epsilon_high):
            return float(turn.epsilon_low)
    return get_epsilon(table, row, turn.epsilon)


@jit_no_inline.kernel_only
def _scan_row(q: Floats, entry: Record) -> None:
    first, best, runner_up = 0, -np.inf, -np.inf
    for action in range(len(q)):
        runner_up = max(runner_up, min(best, q[action]))
        first, best = action if q[action] > best else first, max(best, q[action])
    entry.action, entry.runner_up = first + 1, runner_up


@jit_inline.kernel_only
def find_best_action(table: KernelState, cache: Any, row: int) -> Any:
    """Returns the row's first best action, and caches it. It is the only one if its value exceeds `runner_up`."""
    if not cache[row].action:
        _scan_row(table.cells[row, Q], cache[row])
    return unsigned(cache[row].action - 1)


@jit_inline.kernel_only
def _compute_change(
    table: KernelState,
    cache: Any,
    row: int,
    action: int,
    reward: float,
    next_row: int,
    terminated: bool,
    discount: float,
) -> tuple[float, float]:
    """Returns the TD error, and that times the step size."""
    continuation = 0.0 if terminated else table.cells[next_row, Q, find_best_action(table, cache, next_row)]
    error, rule = reward + discount * continuation - table.cells[row, Q, action], table.rule[0]
    if (rule.alpha.kind == CONSTANT) & (rule.beta.kind == CONSTANT) & (rule.alpha.start == rule.beta.start):
        return error, rule.alpha.start * error  # without a branch on the sign, which is unpredictable
    schedule = rule.beta if error < 0 else rule.alpha
    return error, evaluate_schedule(schedule, table.cells[row, VISITS, action], table.counters[0]) * error


@jit_inline.kernel_only
def _add_change(table: KernelState, row: int, action: int, change: float) -> None:
    if not table.cells[row, VISITS, action]:
        table.counters[0].pairs_tried += 1
    table.cells[row, Q, action] += change
    table.cells[row, VISITS, action] += 1
    table.seen[row] += 1


@jit_inline.kernel_only
def stage_plain_counterfactuals(
    table: KernelState, cache: Any, states: RowIndices, row: int, taken: int, entries: Any, discount: float
) -> bool:
    """Leaves the change of each action but `taken` in `table.weights`. Returns False if a number is too large."""
    is_small, max_reward = True, 0.0
    for index in range(len(table.weights)):
        if index != taken:
            entry, action = entries[unsigned(index)], unsigned(index)
            next_row = unsigned(states[unsigned(entry.observation), 0])
            change = _compute_change(table, cache, row, action, entry.reward, next_row, entry.terminated, discount)[1]
            table.weights[action], max_reward = change, max(max_reward, abs(entry.reward))
            is_small &= abs(change) < MAX_MAGNITUDE
            raise_value_bound(table.counters[0], entry.reward, discount)
    return is_small and max_reward < MAX_MAGNITUDE


@jit_inline.kernel_only
def update_plain(
    table: KernelState, cache: Any, transition: Record, row: int, next_row: int, discount: float, has_staged: bool
) -> bool:
    """Does what `update` does. If a number is too large, changes nothing and returns False."""
    action, reward, counters = unsigned(transition.action), transition.reward, table.counters[0]
    error, change = _compute_change(table, cache, row, action, reward, next_row, transition.terminated, discount)
    if not abs(change) + abs(reward) < MAX_MAGNITUDE:
        return False
    is_new, old_best, entry = table.seen[row] < 0.5, find_best_action(table, cache, row), cache[row]
    _add_change(table, row, action, change)
    for other in range(len(table.weights) if has_staged else 0):
        if other != transition.action:
            _add_change(table, row, unsigned(other), table.weights[other])
    if table.flags[row] & (STORED | CHANGED) != STORED | CHANGED:
        counters.states += not table.flags[row] & STORED
        table.flags[row] |= STORED | CHANGED
    value, policy_changed = table.cells[row, Q, action], False
    entry.runner_up = max(entry.runner_up, -np.inf if action == old_best else value)
    if has_staged or table.cells[row, Q, old_best] <= entry.runner_up:
        _scan_row(table.cells[row, Q], entry)
        policy_changed = unsigned(entry.action - 1) != old_best
    monitor_value(counters, reward, discount, value)
    count_step(table, transition, row, error, policy_changed, is_new)
    return True
