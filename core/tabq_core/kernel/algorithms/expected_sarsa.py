"""Expected SARSA (van Seijen et al., 2009): the continuation is the mean value under the agent's policy."""

from tabq_core.kernel.algorithm import UpdateRule
from tabq_core.kernel.compiler import jit_no_inline
from tabq_core.kernel.numerics import compute_exact_dot
from tabq_core.kernel.policies import AGENT_POLICY, compute_action_probabilities
from tabq_core.kernel.state import KernelState, Q, Record


@jit_no_inline.kernel_only
def _compute_continuation(table: KernelState, transition: Record, column: int, row: int, mask: int) -> float:
    compute_action_probabilities(table, row, mask, AGENT_POLICY)
    return compute_exact_dot(table.weights, table.cells[row, Q], table.partials)


UPDATE_RULE = UpdateRule(_compute_continuation)
