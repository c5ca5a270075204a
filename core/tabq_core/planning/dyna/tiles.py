"""Tile values in a hash table that compiled code can grow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.state import Flags, Floats
from tabq_core.planning.dyna.compiler import jit_inline, jit_no_inline, jit_without_gil
from tabq_core.planning.dyna.forest import Integers

ORIGIN, SCALE, FIRST_CELL, LAST_CELL = range(4)
TILING, CONTEXT, FIRST_INDEX = range(3)
_MAX_TILES, _MAX_VALUES = 60_000, 600_000
_SLOT_BITS = 17
_MAX_CELL = 2.0**60


class Tiles(NamedTuple):
    """Row 0 stands for every tile for which there was no room, and never changes."""

    grid: Floats  # [quantity, field]: a value's cell is floor((value - origin) * scale), clipped
    tile_offsets: Integers  # [quantity, cell modulo tilings, tiling]: what a cell adds to cell // tilings
    multipliers: NDArray[np.uint64]  # for the hash of a tile's coordinates
    hashes: NDArray[np.uint64]  # [slot]
    slot_rows: NDArray[np.int32]  # [slot]; 0 if it is free
    row_count: Integers  # one number
    coordinates: Integers  # [row, tiling, context and then a tile index for each quantity]
    values: Floats  # [row, action]
    updates: NDArray[np.float32]  # [row, action]
    visits: Floats  # [row, action], by real transitions
    mask_ids: Integers  # [row]: the last real mask, or -1
    cells: Integers  # scratch space, as is the next: [quantity, quotient or remainder]
    state_hashes: NDArray[np.uint64]  # [tiling]


def create_tiles(grid: Floats, offsets: Integers, action_count: int) -> Tiles:
    """Create an empty table. `offsets[quantity, tiling]` is in cells; a tile is one cell wide for each tiling."""
    (quantity_count, tilings), capacity = offsets.shape, min(_MAX_TILES, _MAX_VALUES // action_count)
    return Tiles(
        grid,
        (np.arange(tilings)[:, None] + offsets[:, None, :]) // tilings,
        np.random.default_rng(0).integers(2**64, size=FIRST_INDEX + quantity_count, dtype=np.uint64) | np.uint64(1),
        np.zeros(2**_SLOT_BITS, np.uint64),
        np.zeros(2**_SLOT_BITS, np.int32),
        np.ones(1, np.int64),
        np.zeros((capacity, FIRST_INDEX + quantity_count), np.int64),
        np.zeros((capacity, action_count)),
        np.zeros((capacity, action_count), np.float32),
        np.zeros((capacity, action_count)),
        np.full(capacity, -1, np.int64),
        np.zeros((quantity_count, 2), np.int64),
        np.zeros(tilings, np.uint64),
    )


@jit_no_inline
def find_rows(tiles: Tiles, context: int, values: Floats, rows: Integers) -> None:
    """Fill `rows` with a state's row in each tiling, and add those that are new."""
    hashes, multipliers, tilings = tiles.state_hashes, tiles.multipliers, len(rows)
    for tiling in range(tilings):
        hashes[tiling] = np.uint64(tiling) * multipliers[TILING] + np.uint64(context) * multipliers[CONTEXT]
    for index in range(len(values)):
        grid, multiplier = tiles.grid[index], multipliers[FIRST_INDEX + index]
        position = (values[index] - grid[ORIGIN]) * grid[SCALE] + 1e-9  # a value on an edge goes up
        cell = np.int64(np.floor(min(max(position, grid[FIRST_CELL], -_MAX_CELL), grid[LAST_CELL], _MAX_CELL)))
        tiles.cells[index, 0], tiles.cells[index, 1] = quotient, remainder = cell // tilings, cell % tilings
        for tiling in range(tilings):
            hashes[tiling] += np.uint64(quotient + tiles.tile_offsets[index, remainder, tiling]) * multiplier
    for tiling in range(tilings):
        slot = np.int64(hashes[tiling] >> np.uint64(64 - _SLOT_BITS))
        while tiles.slot_rows[slot] and tiles.hashes[slot] != hashes[tiling]:
            slot = (slot + 1) % 2**_SLOT_BITS
        row = tiles.row_count[0]
        if not tiles.slot_rows[slot] and row < len(tiles.values):
            tiles.slot_rows[slot], tiles.hashes[slot], tiles.row_count[0] = row, hashes[tiling], row + 1
            tiles.coordinates[row, TILING], tiles.coordinates[row, CONTEXT] = tiling, context
            for index in range(len(values)):
                offset = tiles.tile_offsets[index, tiles.cells[index, 1], tiling]
                tiles.coordinates[row, FIRST_INDEX + index] = tiles.cells[index, 0] + offset
        rows[tiling] = tiles.slot_rows[slot]


@jit_inline
def find_best_action(tiles: Tiles, rows: Integers, mask: Flags, q: Floats) -> int:
    """Fill `q` with the mean of the rows' values, and return the first best action in `mask`, or -1 if it is empty."""
    best = -1
    for action in range(len(q)):
        total = 0.0
        for row in rows:
            total += tiles.values[row, action]
        q[action] = total / len(rows)
        if mask[action] and (best < 0 or q[action] > q[best]):
            best = action
    return best


@jit_without_gil
def count_visits(
    tiles: Tiles, contexts: Integers, values: Floats, actions: Integers, mask_ids: Integers, rows: Integers
) -> None:
    """Record each real state's action, unless that is -1, and its mask. The newest states get rows first."""
    for index in range(len(values) - 1, -1, -1):
        find_rows(tiles, contexts[index], values[index], rows)
        for row in rows:
            if actions[index] >= 0:
                tiles.visits[row, actions[index]] += 1
            if tiles.mask_ids[row] < 0:
                tiles.mask_ids[row] = mask_ids[index]
