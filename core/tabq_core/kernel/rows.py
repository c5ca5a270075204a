"""Reads and marks rows: a state's values, its eligible actions and its best action."""

import numpy as np

from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.state import (
    ALL_ACTIONS,
    CHANGED,
    MASKED,
    PRESET,
    STATE_SCRATCH_ROW,
    STORED,
    TRIED_SCRATCH_ROW,
    VISITS,
    Flags,
    Floats,
    KernelState,
    Q,
    RowIndices,
)


@jit_inline
def get_best_value(values: Floats, mask: Flags) -> float:
    """Returns the largest of `values` that `mask` allows."""
    best = -np.inf
    for action in range(len(values)):
        best = max(best, values[action] if mask[action] else -np.inf)
    return best


@jit_inline
def get_best_action(values: Floats, mask: Flags) -> int:
    """Returns the first best action that `mask` allows."""
    best, first = -np.inf, 0
    for action in range(len(values)):
        value = values[action] if mask[action] else -np.inf
        first, best = action if value > best else first, max(best, value)
    return first


@jit_inline.kernel_only
def get_last_mask(table: KernelState, rows: RowIndices) -> int:
    """Returns the mask last reported for a state or, with tilings, for the first of its tiles that has one."""
    for tiling in range(table.features.tilings):
        if table.flags[rows[tiling]] & MASKED:
            return int(rows[tiling])
    return ALL_ACTIONS


@jit_inline.kernel_only
def resolve_mask(table: KernelState, rows: RowIndices, mask: Flags | bytes) -> int:
    """Returns the index of a request's `mask` or, if that is empty, of the state's last mask."""
    if not len(mask):
        return get_last_mask(table, rows)
    copy_mask(mask, table.masks[STATE_SCRATCH_ROW])
    return STATE_SCRATCH_ROW


@jit_inline.kernel_only
def get_candidate_mask(table: KernelState, row: int, mask: int) -> int:
    """Returns the mask of the actions that a greedy choice or a target may use. A plan implies `tried_only`."""
    if not (table.features.tried_only or table.counters[0].plans) or table.flags[row] & PRESET:
        return mask
    any_tried = False
    for action in range(table.masks.shape[1]):
        tried = table.masks[mask, action] > 0 and table.cells[row, VISITS, action] > 0
        table.masks[TRIED_SCRATCH_ROW, action] = tried
        any_tried |= tried
    return TRIED_SCRATCH_ROW if any_tried else mask


@jit_inline.kernel_only
def get_greedy_action(table: KernelState, row: int, mask: int) -> int:
    """Returns the row's best action. `mask` is the row's own or, with tilings, that of the first tile."""
    return get_best_action(table.cells[row, Q], table.masks[get_candidate_mask(table, row, mask)])


@jit_inline.kernel_only
def resolve_row(table: KernelState, rows: RowIndices, scratch_row: int) -> int:
    """Returns the state's row or, with tilings, `scratch_row` filled with the mean of its tiles."""
    if table.features.tilings == 1:
        return int(rows[0])
    _average_tiles(table.cells, table.seen, rows, table.features.tilings, scratch_row)
    table.flags[scratch_row] = 0
    for tiling in range(table.features.tilings):
        table.flags[scratch_row] |= table.flags[rows[tiling]]
    return scratch_row


@jit_no_inline
def _average_tiles(cells: Floats, seen: Floats, rows: RowIndices, tilings: int, scratch_row: int) -> None:
    for column in range(cells.shape[1]):
        for action in range(cells.shape[2]):
            total = 0.0
            for tiling in range(tilings):
                total += cells[rows[tiling], column, action]
            cells[scratch_row, column, action] = total / tilings
    total = 0.0
    for tiling in range(tilings):
        total += seen[rows[tiling]]
    seen[scratch_row] = total / tilings


@jit_inline
def copy_mask(source: Flags | bytes, target: Flags) -> None:
    """Copies `source` into `target`."""
    for action in range(len(target)):
        target[action] = source[action]


@jit_inline.kernel_only
def mark_changed(table: KernelState, row: int) -> None:
    """Flags `row` as stored and changed, and counts it if it is new."""
    table.counters[0].states += not table.flags[row] & STORED
    table.flags[row] |= STORED | CHANGED


@jit_inline.kernel_only
def store_mask(table: KernelState, rows: RowIndices, mask: int) -> None:
    """Stores `mask` as the last reported mask of each of `rows`."""
    for row in rows:
        copy_mask(table.masks[mask], table.masks[row])
        table.flags[row] |= MASKED
        mark_changed(table, row)
