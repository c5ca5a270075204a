"""Replacing eligibility traces: each stream's recent pairs, oldest first, which share in every TD error."""

from tabq_core.kernel.average_reward import damp_step_size
from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.rows import get_greedy_action, mark_changed
from tabq_core.kernel.schedules import evaluate_schedule
from tabq_core.kernel.state import Floats, KernelState, Q, Record, RowIndices

# An entry's fields; its rows follow from ROWS on. Entry 0 is the head, with the LENGTH and the state expected next.
ACTION, WEIGHT, PAIR_VISITS, ROWS = range(4)
LENGTH = 0
REPLACED = -1  # instead of a row that a later entry has, with the same action
MIN_WEIGHT = 0.01


@jit_inline.kernel_only
def get_step_size(table: KernelState, td_error: float, visits: float) -> float:
    """Returns `alpha`, or `beta` if `td_error` is negative, for a pair with `visits`."""
    rule, counters = table.rule[0], table.counters[0]
    size = (
        evaluate_schedule(rule.beta, visits, counters)
        if td_error < 0
        else evaluate_schedule(rule.alpha, visits, counters)
    )
    return damp_step_size(size, visits, counters) if table.features.average_reward else size


@jit_inline
def continues_trace(trace: Floats, rows: RowIndices) -> bool:
    """Returns whether `rows` are the state at which `trace` stopped."""
    same = True
    for tiling in range(len(rows)):
        same &= trace[0, ROWS + tiling] == rows[tiling]
    return same


@jit_inline
def _may_change_order(q: Floats, action: int, change: float) -> bool:
    """Whether the value reaches another action's. Unlike a search for the best action, this loop vectorizes."""
    low, high, count = min(q[action], q[action] + change), max(q[action], q[action] + change), 0
    if low == high:
        return False
    for other in range(len(q)):
        count += (low <= q[other]) & (q[other] <= high)
    return count > 1


@jit_inline.kernel_only
def _add_to_value(table: KernelState, row: int, action: int, change: float) -> bool:
    """Adds `change` to a value. Returns whether that changed the row's greedy action."""
    q, before = table.cells[row, Q], get_greedy_action(table, row, row)
    q[action] += change
    return bool(q[action] >= q[before]) and get_greedy_action(table, row, row) != before


@jit_no_inline.kernel_only
def apply_credit(table: KernelState, trace: Floats, rows: RowIndices, action: int, td_error: float) -> bool:
    """Applies `td_error` to the earlier pairs. Returns whether an untiled state's greedy action changed."""
    changed = False
    for index in range(1, int(trace[0, LENGTH]) + 1):
        entry = trace[index]
        earlier, change = (
            int(entry[ACTION]),
            get_step_size(table, td_error, entry[PAIR_VISITS]) * td_error * entry[WEIGHT],
        )
        for tiling in range(len(rows)):
            row = int(entry[ROWS + tiling])
            if row == rows[tiling] and earlier == action:
                entry[ROWS + tiling] = REPLACED
            elif row != REPLACED:
                if len(rows) == 1 and not changed and _may_change_order(table.cells[row, Q], earlier, change):
                    changed = _add_to_value(table, row, earlier, change)
                else:
                    table.cells[row, Q, earlier] += change
                mark_changed(table, row)
    return changed


@jit_no_inline
def append_pair(
    trace: Floats, rows: RowIndices, next_rows: RowIndices, transition: Record, visits: float, decay: float
) -> None:
    """Appends the pair, and drops the entries that have decayed, were replaced or exceed the capacity."""
    length, kept = int(trace[0, LENGTH]), 0
    for index in range(2 if length == len(trace) - 1 else 1, length + 1):
        trace[index, WEIGHT] *= decay
        alive = False
        for tiling in range(len(rows)):
            alive |= trace[index, ROWS + tiling] != REPLACED
        if alive and trace[index, WEIGHT] >= MIN_WEIGHT:
            kept += 1
            for field in range(trace.shape[1]):
                trace[kept, field] = trace[index, field]
    newest = trace[kept + 1]
    newest[ACTION], newest[WEIGHT], newest[PAIR_VISITS] = transition.action, decay, visits
    for tiling in range(len(rows)):
        newest[ROWS + tiling], trace[0, ROWS + tiling] = rows[tiling], next_rows[tiling]
    trace[0, LENGTH] = 0 if transition.ends else kept + (decay >= MIN_WEIGHT)
