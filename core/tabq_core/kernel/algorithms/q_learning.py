"""Q-learning (Watkins, 1989)."""

from tabq_core.kernel.algorithm import UpdateRule
from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.rows import get_best_value
from tabq_core.kernel.state import KernelState, Q, Record


@jit_inline.kernel_only
def compute_continuation(table: KernelState, transition: Record, column: int, row: int, mask: int) -> float:
    """Returns the largest value in `row` that `mask` allows."""
    return get_best_value(table.cells[row, Q], table.masks[mask])


UPDATE_RULE = UpdateRule(compute_continuation)
