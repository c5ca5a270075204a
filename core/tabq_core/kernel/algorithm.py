"""The compiled functions that define an algorithm. `schema.algorithms` declares everything else about it."""

from collections.abc import Callable
from typing import NamedTuple

from tabq_core.kernel.compiler import jit_inline
from tabq_core.kernel.state import KernelState, Q, Record


@jit_inline.kernel_only
def _select_q_column(transition: Record, visits: float) -> int:
    return Q


@jit_inline.kernel_only
def _do_nothing(table: KernelState, transition: Record, row: int, mask: int) -> None:
    pass


class UpdateRule(NamedTuple):
    """What an algorithm's module exports as `UPDATE_RULE`. A mask is an index into `table.masks`.

    Attributes:
        compute_continuation: `(table, transition, column, next_row, next_mask)`; returns the next state's value.
        select_column: `(transition, visits)`; returns the column to update.
        after_update: `(table, transition, row, mask)`; runs after the value and the visit count have changed.
    """

    compute_continuation: Callable[[KernelState, Record, int, int, int], float]
    select_column: Callable[[Record, float], int] = _select_q_column
    after_update: Callable[[KernelState, Record, int, int], None] = _do_nothing
