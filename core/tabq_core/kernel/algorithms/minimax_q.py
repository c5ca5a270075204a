"""Minimax-Q (Littman, 1994): a value for each pair of actions, and the maximin policy of each state's matrix game.

`q` holds each action's worst value over the opponent's actions.
"""

import numpy as np

from tabq_core.kernel.algorithm import UpdateRule
from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.state import (
    ALL_ACTIONS,
    FIRST_EXTRA_COLUMN,
    NEXT_STATE_SCRATCH_ROW,
    STATE_SCRATCH_ROW,
    Flags,
    Floats,
    KernelState,
    Q,
    Record,
)

POLICY, FIRST_JOINT_COLUMN = FIRST_EXTRA_COLUMN, FIRST_EXTRA_COLUMN + 1
# The simplex tableau is in two scratch rows. The first has a column of coefficients for each opponent action, and
# these two columns. The second has a cost and a variable for each opponent action.
_BOUNDS, _BASIS = range(2)
_TOLERANCE = 1e-12
_MAX_PIVOTS = 10_000  # Bland's rule terminates in exact arithmetic; this bounds the time under rounding


@jit_no_inline
def _solve_matrix_game(cells: Floats, row: int, mask: Flags, target_row: int) -> None:
    """Writes the maximin policy of `row` under `mask` to `target_row`, by the simplex method with Bland's rule.

    With payoffs scaled to [1, 2], it maximizes the sum of the opponent's weights such that no action earns more than
    1. The dual solution is proportional to the policy. Variables below `width` are the slacks of the own actions.
    """
    end, width = cells.shape[1], cells.shape[2]
    tableau, border, low, high = cells[STATE_SCRATCH_ROW], cells[NEXT_STATE_SCRATCH_ROW], np.inf, -np.inf
    for column in range(FIRST_JOINT_COLUMN, end):
        for action in range(width):
            if mask[action]:
                low, high = min(low, cells[row, column, action] / 2), max(high, cells[row, column, action] / 2)
    is_constant = width == 1 or low == high
    if not is_constant:
        for column in range(FIRST_JOINT_COLUMN, end):
            border[column, 0], border[column, 1] = -1.0, width + column
            for action in range(width):
                tableau[column, action] = (
                    1 + (cells[row, column, action] / 2 - low) / (high - low) if mask[action] else 0
                )
        _run_simplex(tableau, border)
    _read_policy(border, mask, is_constant, cells[target_row, POLICY])


@jit_inline.kernel_only
def _read_policy(border: Floats, mask: Flags, is_constant: bool, policy: Floats) -> None:
    end, width, total = len(border), len(policy), 0.0
    for action in range(width):
        policy[action] = mask[action] if is_constant else 0.0
    for column in range(FIRST_JOINT_COLUMN, FIRST_JOINT_COLUMN if is_constant else end):
        if border[column, 1] < width:
            policy[int(border[column, 1])] = max(border[column, 0], 0.0)
    for action in range(width):
        total += policy[action]
    for action in range(width):
        policy[action] /= total


@jit_inline.kernel_only
def _find_pivot(tableau: Floats, border: Floats) -> tuple[int, int]:
    """Returns the entering column and the leaving constraint. The latter is -1 at the optimum."""
    entering, leaving, variable, ratio = 0, -1, np.inf, np.inf
    for column in range(FIRST_JOINT_COLUMN, len(tableau)):
        if border[column, 0] < -_TOLERANCE and border[column, 1] < variable:
            entering, variable = column, border[column, 1]
    for index in range(tableau.shape[1] if entering else 0):
        if tableau[entering, index] > _TOLERANCE:
            candidate = max(tableau[_BOUNDS, index], 0.0) / tableau[entering, index]
            if candidate < ratio or (candidate == ratio and tableau[_BASIS, index] < tableau[_BASIS, leaving]):
                leaving, ratio = index, candidate
    return entering, leaving


@jit_inline.kernel_only
def _run_simplex(tableau: Floats, border: Floats) -> None:
    end, width = tableau.shape
    for index in range(width):
        tableau[_BOUNDS, index], tableau[_BASIS, index] = 1.0, index
    for _ in range(_MAX_PIVOTS):
        entering, leaving = _find_pivot(tableau, border)
        if leaving < 0:
            break
        pivot, cost = tableau[entering, leaving], border[entering, 0]
        for column in range(end):
            if column == _BOUNDS or (column >= FIRST_JOINT_COLUMN and column != entering):
                factor = tableau[column, leaving] / pivot
                for index in range(width):
                    tableau[column, index] -= factor * tableau[entering, index]
                tableau[column, leaving] = factor
                border[column, 0] -= factor * cost
        for index in range(width):
            tableau[entering, index] /= -pivot
        tableau[entering, leaving], border[entering, 0] = 1 / pivot, -cost / pivot
        border[entering, 1], tableau[_BASIS, leaving] = tableau[_BASIS, leaving], border[entering, 1]


@jit_no_inline.kernel_only
def _compute_game_value(cells: Floats, row: int, policy_row: int) -> float:
    worst = np.inf
    for column in range(FIRST_JOINT_COLUMN, cells.shape[1]):
        total = 0.0
        for action in range(cells.shape[2]):
            total += cells[policy_row, POLICY, action] * cells[row, column, action]
        worst = min(worst, total)
    return worst


@jit_inline.kernel_only
def _compute_continuation(table: KernelState, transition: Record, column: int, row: int, mask: int) -> float:
    policy_row = row
    if mask != ALL_ACTIONS:  # the stored policy may be for another mask
        policy_row = STATE_SCRATCH_ROW
        _solve_matrix_game(table.cells, row, table.masks[mask], policy_row)
    return _compute_game_value(table.cells, row, policy_row)


@jit_inline.kernel_only
def _select_column(transition: Record, visits: float) -> int:
    return FIRST_JOINT_COLUMN + int(transition.opponent_action)


@jit_inline.kernel_only
def _update_policy(table: KernelState, transition: Record, row: int, mask: int) -> None:
    cells, worst = table.cells, np.inf
    for column in range(FIRST_JOINT_COLUMN, cells.shape[1]):
        worst = min(worst, cells[row, column, transition.action])
    cells[row, Q, transition.action] = worst
    _solve_matrix_game(cells, row, table.masks[mask], row)


UPDATE_RULE = UpdateRule(_compute_continuation, _select_column, _update_policy)
