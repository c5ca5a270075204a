"""Double Q-learning (van Hasselt, 2010): one estimate selects the next action, and the other values it."""

from tabq_core.kernel.algorithm import UpdateRule
from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.rows import get_best_action
from tabq_core.kernel.state import FIRST_EXTRA_COLUMN, KernelState, Q, Record

FIRST, SECOND = FIRST_EXTRA_COLUMN, FIRST_EXTRA_COLUMN + 1


@jit_inline.kernel_only
def _select_column(transition: Record, visits: float) -> int:
    return SECOND if int(visits) % 2 else FIRST


@jit_inline.kernel_only
def _compute_continuation(table: KernelState, transition: Record, column: int, row: int, mask: int) -> float:
    twin = FIRST if column == SECOND else SECOND
    return float(table.cells[row, twin, get_best_action(table.cells[row, column], table.masks[mask])])


@jit_inline.kernel_only
def _average_twins(table: KernelState, transition: Record, row: int, mask: int) -> None:
    cells, action = table.cells[row], transition.action
    cells[Q, action] = cells[FIRST, action] / 2 + cells[SECOND, action] / 2


UPDATE_RULE = UpdateRule(_compute_continuation, _select_column, _average_twins)
