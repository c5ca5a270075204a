"""The TD update, which single steps, batches, the actor and the compiled loop all call. It is deterministic.

`update` learns from a real step. A step's counterfactuals come first and only stage their changes, which the real
transition then applies. So all of the step's targets use the values from before it.
"""

import math
from typing import NamedTuple

from tabq_core.kernel import average_reward, traces
from tabq_core.kernel.algorithms import compute_continuation, run_after_update, select_column
from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.history import count_step, monitor_trace, monitor_value, raise_value_bound
from tabq_core.kernel.rows import (
    copy_mask,
    get_best_value,
    get_candidate_mask,
    get_greedy_action,
    get_last_mask,
    mark_changed,
    resolve_row,
    store_mask,
)
from tabq_core.kernel.state import (
    NEXT_STATE_SCRATCH_ROW,
    STATE_SCRATCH_ROW,
    TRIED_SCRATCH_ROW,
    VISITS,
    Flags,
    Floats,
    KernelState,
    Q,
    Record,
    RowIndices,
)

ARITHMETIC = ("old_q", "continuation", "target", "td_error", "new_q")
_STAGED_CHANGES, _STAGED_ACTIONS = range(2)  # columns of TRIED_SCRATCH_ROW, whose cells have no other use
_SAFE_TO_ADD = 1e290  # less than half the gap below the largest double, so adding it overflows no finite value


class TdUpdate(NamedTuple):
    """An update that is computed but not yet applied."""

    row: int  # the state's row or, with tilings, a scratch row with the mean of its tiles
    column: int
    mask: int
    next_mask: int
    visits: float
    discount: float
    rate_estimate: average_reward.RateEstimate
    old_q: float
    continuation: float
    target: float
    td_error: float
    change: float  # the step size times `td_error`


@jit_inline.kernel_only
def resolve_masks(
    table: KernelState, transition: Record, rows: RowIndices, next_rows: RowIndices, masks: Flags
) -> tuple[int, int]:
    """Returns the masks of the state and the next state. Each defaults to the last one reported for its state."""
    mask, next_mask = get_last_mask(table, rows), get_last_mask(table, next_rows)
    if transition.mask >= 0:
        copy_mask(masks[transition.mask], table.masks[STATE_SCRATCH_ROW])
        mask, next_mask = STATE_SCRATCH_ROW, STATE_SCRATCH_ROW if next_rows[0] == rows[0] else next_mask
    if transition.next_mask >= 0:
        copy_mask(masks[transition.next_mask], table.masks[NEXT_STATE_SCRATCH_ROW])
        next_mask = NEXT_STATE_SCRATCH_ROW
    return mask, next_mask


@jit_inline.kernel_only
def compute_td_error(
    table: KernelState, transition: Record, rows: RowIndices, next_rows: RowIndices, masks: Flags
) -> TdUpdate:
    """Computes a transition's TD error (Sutton and Barto, 2018, chapter 6). Writes only to scratch rows.

    Args:
        table: The agent.
        transition: A record of `TRANSITION_DTYPE`.
        rows: The state's row in each tiling, shape `[tilings]`.
        next_rows: The same for the next state.
        masks: The masks that `transition` indexes, shape `[masks, actions]`.

    Returns:
        The update. It refers to scratch rows, so apply it before computing another.
    """
    features, counters, action = table.features, table.counters[0], int(transition.action)
    reward, duration = transition.reward, transition.duration
    mask, next_mask = resolve_masks(table, transition, rows, next_rows, masks)
    row = resolve_row(table, rows, STATE_SCRATCH_ROW)
    visits = table.cells[row, VISITS, action]
    column = select_column(features.algorithm, (transition, visits))
    continuation = 0.0
    if not transition.terminated:
        next_row = resolve_row(table, next_rows, NEXT_STATE_SCRATCH_ROW)
        allowed = get_candidate_mask(table, next_row, next_mask)
        continuation = compute_continuation(features.algorithm, (table, transition, column, next_row, allowed))
    estimate = average_reward.RateEstimate(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if features.average_reward:
        estimate = average_reward.estimate_rate(counters, reward, duration, continuation)
        time_cost = average_reward.compute_time_cost(estimate, counters, duration, features.tilings)
        discount, target = 1.0, reward - time_cost + continuation
    else:
        discount = table.rule[0].gamma if duration == 1.0 else table.rule[0].gamma ** duration
        target = reward + discount * continuation
    old_q = table.cells[row, column, action]
    error = target - old_q
    change = traces.get_step_size(table, error, visits) * error
    return TdUpdate(
        row, column, mask, next_mask, visits, discount, estimate, old_q, continuation, target, error, change
    )


@jit_inline.kernel_only
def is_finite_update(table: KernelState, transition: Record, td: TdUpdate) -> bool:
    """Returns whether all values and counters stay finite if `td` is applied and recorded."""
    features, counters, reward = table.features, table.counters[0], transition.reward
    finite = math.isfinite(td.old_q + td.change) & math.isfinite(counters.total_duration + transition.duration)
    if features.average_reward:
        finite &= math.isfinite(average_reward.get_measured_rate(td.rate_estimate))
        finite &= math.isfinite(td.rate_estimate.mean_value)
    finite &= math.isfinite(counters.total_reward + reward) & math.isfinite(counters.episode_reward + reward)
    # These are added to numbers that are not loaded here: other rows' values, and the outcome's reward sum.
    finite &= not (features.traced or features.tilings > 1) or abs(td.td_error) <= _SAFE_TO_ADD
    finite &= abs(transition.weight * reward) <= _SAFE_TO_ADD or not table.rule[0].remember
    return finite


@jit_inline.kernel_only
def _add_change(table: KernelState, rows: RowIndices, column: int, action: int, change: float) -> None:
    """Adds `change` and one visit to the pair in each of `rows`."""
    for tiling in range(table.features.tilings):
        row = rows[tiling]
        table.counters[0].pairs_tried += not table.cells[row, VISITS, action]
        table.cells[row, column, action] += change
        table.cells[row, VISITS, action] += 1
        table.seen[row] += 1
        mark_changed(table, row)


@jit_inline.kernel_only
def apply_td_update(table: KernelState, transition: Record, rows: RowIndices, td: TdUpdate) -> None:
    """Applies `td` and the step's staged counterfactuals, then runs the algorithm's `after_update`."""
    _add_change(table, rows, td.column, int(transition.action), td.change)
    for index in range(transition.counterfactual_count):
        staged = table.cells[TRIED_SCRATCH_ROW]
        _add_change(table, rows, Q, int(staged[_STAGED_ACTIONS, index]), staged[_STAGED_CHANGES, index])
    run_after_update(
        table.features.algorithm, (table, transition, resolve_row(table, rows, STATE_SCRATCH_ROW), td.mask)
    )


@jit_inline.kernel_only
def _stage_counterfactual(table: KernelState, transition: Record, td: TdUpdate) -> None:
    """Keeps the change of a counterfactual for the step's real transition."""
    staged, index = table.cells[TRIED_SCRATCH_ROW], transition.counterfactual_count
    staged[_STAGED_CHANGES, index], staged[_STAGED_ACTIONS, index] = td.change, transition.action
    if not table.rule[0].frozen:
        raise_value_bound(table.counters[0], transition.reward, td.discount)


@jit_inline.kernel_only
def record_step(table: KernelState, transition: Record, td: TdUpdate, policy_changed: bool, is_new: bool) -> None:
    """Counts a real step in the counters and the learning curve. `is_new` is true on a state's first visit."""
    monitor_value(table.counters[0], transition.reward, td.discount, td.old_q + td.change)
    count_step(table, transition, td.row, td.td_error, policy_changed, is_new)


@jit_inline.kernel_only
def _update_trace(
    table: KernelState, transition: Record, rows: RowIndices, next_rows: RowIndices, td: TdUpdate, trace: Floats
) -> bool:
    """Credits the earlier pairs and appends this one. Returns whether a greedy action changed."""
    was_open = trace[0, traces.LENGTH] > 0
    # Watkins's cut: an exploratory action gives no information about the greedy path before it.
    explored = not table.features.on_policy and td.old_q < get_best_value(
        table.cells[td.row, Q], table.masks[get_candidate_mask(table, td.row, td.mask)]
    )
    if explored or not traces.continues_trace(trace, rows):
        trace[0, traces.LENGTH] = 0
    changed = traces.apply_credit(table, trace, rows, int(transition.action), td.td_error)
    traces.append_pair(trace, rows, next_rows, transition, td.visits, td.discount * table.rule[0].trace)
    monitor_trace(table.counters[0], int(trace[0, traces.LENGTH] > 0) - int(was_open))
    return changed


@jit_inline.kernel_only
def update(
    table: KernelState, transition: Record, rows: RowIndices, next_rows: RowIndices, masks: Flags, stream: int
) -> bool:
    """Learns from a real step on trace `stream`. If a number would overflow, changes nothing and returns False."""
    td = compute_td_error(table, transition, rows, next_rows, masks)
    if not is_finite_update(table, transition, td):
        return False
    if transition.is_counterfactual:
        _stage_counterfactual(table, transition, td)
        return True
    output = table.arithmetic
    output[0], output[1], output[2], output[3] = td.old_q, td.continuation, td.target, td.td_error
    if table.rule[0].frozen:
        output[4] = td.old_q
        return True
    output[4] = td.old_q + td.change
    if table.features.average_reward:  # before the trace, whose step sizes depend on it
        average_reward.store_estimate(table.counters[0], td.rate_estimate)
    if transition.mask >= 0:
        store_mask(table, rows, td.mask)
    if transition.next_mask >= 0:
        store_mask(table, next_rows, td.next_mask)
    is_new, old_best, changed = table.seen[td.row] < 0.5, get_greedy_action(table, td.row, rows[0]), False
    if table.features.traced:
        changed = _update_trace(table, transition, rows, next_rows, td, table.traces[stream])
    apply_td_update(table, transition, rows, td)
    record_step(table, transition, td, changed or get_greedy_action(table, td.row, rows[0]) != old_best, is_new)
    return True
