"""SARSA (Rummery and Niranjan, 1994): the continuation is the value of the next action taken."""

from tabq_core.kernel.algorithm import UpdateRule
from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.state import KernelState, Q, Record


@jit_inline.kernel_only
def _compute_continuation(table: KernelState, transition: Record, column: int, row: int, mask: int) -> float:
    return float(table.cells[row, Q, transition.next_action])


UPDATE_RULE = UpdateRule(_compute_continuation)
