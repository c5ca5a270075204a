"""WoLF-PHC (Bowling and Veloso, 2002): Q-learning, and a mixed policy that climbs toward the best action.

It climbs slowly while it does better than its own average policy would, and fast while it does not.
"""

from tabq_core.kernel.algorithm import UpdateRule
from tabq_core.kernel.algorithms.q_learning import compute_continuation
from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.rows import get_best_action
from tabq_core.kernel.schedules import evaluate_schedule
from tabq_core.kernel.state import FIRST_EXTRA_COLUMN, Flags, Floats, KernelState, Q, Record

POLICY, AVERAGE = FIRST_EXTRA_COLUMN, FIRST_EXTRA_COLUMN + 1


@jit_no_inline
def _climb_policy(
    q: Floats, policy: Floats, average: Floats, mask: Flags, seen: float, slow: float, fast: float
) -> None:
    advantage, others = 0.0, -1
    for action in range(len(q)):
        average[action] += (policy[action] - average[action]) / seen
        if mask[action]:
            advantage += (policy[action] - average[action]) * q[action]
            others += 1
    delta, best = slow if advantage > 0 else fast, get_best_action(q, mask)
    for action in range(len(q)):
        if action != best:
            moved = min(policy[action], delta / others) if mask[action] else policy[action]
            policy[action] -= moved
            policy[best] += moved


@jit_inline.kernel_only
def _update_policy(table: KernelState, transition: Record, row: int, mask: int) -> None:
    rule, counters, cells, seen = table.rule[0], table.counters[0], table.cells[row], table.seen[row]
    slow, fast = (
        evaluate_schedule(rule.delta_win, seen - 1, counters),
        evaluate_schedule(rule.delta_lose, seen - 1, counters),
    )
    _climb_policy(cells[Q], cells[POLICY], cells[AVERAGE], table.masks[mask], seen, slow, fast)


UPDATE_RULE = UpdateRule(compute_continuation, after_update=_update_policy)
