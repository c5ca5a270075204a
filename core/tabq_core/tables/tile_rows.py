"""A cache from an observation's tiles to their rows, since formatting a key costs five times as much as a lookup."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from tabq_core.schema.encoding import Tiles

_MAX_CACHED_TILES = 500_000

RowGetter = Callable[[Sequence[bytes]], list[int]]


class TileRowCache:
    """The rows of the tiles seen so far. It is valid until the table's rows are renumbered."""

    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], int] = {}  # by a key's template and indices
        self._last_call: tuple[Tiles | None, Sequence[int]] = None, ()

    def get_state_rows(self, tiles: Tiles, get_rows: RowGetter) -> Sequence[int]:
        """Returns the `StateRowIndices` of `tiles`. On a cache miss, it calls `get_rows` with their keys."""
        last_tiles, state_rows = self._last_call
        if tiles is not last_tiles:
            templates, indices, clipped = tiles
            rows: list[Any] = [*map(self._rows.get, zip(templates, *indices))]
            if not all(rows):  # no key has the row 0
                self._add_missing([*zip(templates, *indices)], rows, get_rows)
            rows.append(clipped)
            self._last_call = tiles, (state_rows := array("i", rows))
        return state_rows

    def _add_missing(self, tiles: list[tuple[Any, ...]], rows: list[Any], get_rows: RowGetter) -> None:
        missing = [tiling for tiling, row in enumerate(rows) if not row]
        for tiling, row in zip(missing, get_rows([tiles[tiling][0] % tiles[tiling][1:] for tiling in missing])):
            rows[tiling] = row
            if len(self._rows) < _MAX_CACHED_TILES:
                self._rows[tiles[tiling]] = row
