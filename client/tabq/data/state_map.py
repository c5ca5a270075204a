"""A mapping from states."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import orjson

from tabq.data.binned_states import BinIndices, mark_bin_indices
from tabq_core.errors import InvalidRequest
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key, make_hashable

RowReply = dict[str, Any]


class StateMap[V](Mapping[Any, V]):
    """Any spelling of a state finds it: a list, a tuple or a NumPy array. Its keys hold arrays as tuples.

    With bins its keys are marked bin indices, and any other value is a raw observation.
    """

    def __init__(
        self, items: Iterable[tuple[Any, V]], spec: Spec | None = None, evaluate_tiles: Callable[[Any], V] | None = None
    ) -> None:
        self._values = {encode_state_key(state): value for state, value in items}
        self._spec = spec if spec and spec.bins else None
        self._evaluate_tiles = evaluate_tiles if spec and spec.tilings > 1 else None

    def __getitem__(self, state: Any) -> V:
        try:
            key = encode_state_key(state)
            if not self._spec or isinstance(state, BinIndices):
                return self._values[key]
            return (
                self._evaluate_tiles(state)
                if self._evaluate_tiles
                else self._values[self._spec.encode(state, "state").keys[0]]
            )
        except KeyError, InvalidRequest:
            raise KeyError(state) from None

    def __iter__(self) -> Iterator[Any]:
        convert = mark_bin_indices if self._spec else make_hashable
        return (convert(orjson.loads(key)) for key in self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(zip(self, self._values.values())))


def build_table_map(rows: Iterable[RowReply], spec: Spec) -> StateMap[list[float]]:
    """Return each state's Q-values, from `rows` of an agent with `spec`."""
    return _build_map("q", rows, spec)


def build_policy_map(rows: Iterable[RowReply], spec: Spec) -> StateMap[Any]:
    """Return each state's greedy action, from `rows` of an agent with `spec`."""
    return _build_map("best", rows, spec)


def _build_map(field: str, rows: Iterable[RowReply], spec: Spec) -> StateMap[Any]:
    if spec.tilings == 1:
        return StateMap(((row["state"], row[field]) for row in rows), spec)
    # Imported here because the kernel is slow to load, and only tiles need it.
    from tabq_core.kernel import entry_points
    from tabq_core.tables.rows import put_rows
    from tabq_core.tables.table import Table

    tiles, table = {encode_state_key(row["state"]): row for row in rows}, Table(spec)
    put_rows(table, tiles)

    def evaluate_tiles(observation: Any) -> Any:
        encoded = spec.encode(observation, "state")
        if tiles.keys().isdisjoint(encoded.keys):
            raise KeyError
        state = table.peek(encoded)
        return table.q(state) if field == "q" else spec.actions[entry_points.find_best_action(table.arrays, state)]

    return StateMap(((row["state"], row[field]) for row in tiles.values()), spec, evaluate_tiles)
