"""Stored format 2: an agent's keys, and the bytes of its settings, counters, rows, curve and notes."""

import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import lz4.frame
import numpy as np
from cachetools import LRUCache, cached
from pydantic import ValidationError

from tabq_core.errors import Conflict
from tabq_core.formats import format_1
from tabq_core.formats.sections import get_persistent_sections
from tabq_core.kernel.history import FIELDS
from tabq_core.kernel.state import COUNTERS, MASKED, PRESET, STORED, VISITS, Floats, RowIndices
from tabq_core.kernel.traces import ROWS
from tabq_core.schema.settings import Settings
from tabq_core.schema.spec import Spec
from tabq_core.tables.streams import Trace
from tabq_core.tables.table import COUNTER_NAMES, Table

FORMAT = b"2"
DIRECTORY = b"tabq:agents"  # a sorted set of "<id> <incarnation>"
POINT_BYTES = 8 * len(FIELDS)
assert sys.byteorder == "little", "the stored format is little-endian, and rows are copied as they lie in memory"


class Keys:
    """An agent's Redis keys. One hash tag keeps them on one shard."""

    def __init__(self, agent_id: str) -> None:
        self._prefix = prefix = b"tabq:{%b}:" % agent_id.encode()
        self.agent, self.undo, self.stage = prefix + b"agent", prefix + b"undo", prefix + b"stage"
        self.rows, self.seeds, self.format_1_history = prefix + b"rows", prefix + b"seeds", prefix + b"history"
        # KEYS[1] to KEYS[6] of the scripts that read or write a whole agent.
        names = b"agent", b"receipts:0", b"receipts:1", b"curve", b"notes:newer", b"notes:older"
        self.common = tuple(prefix + name for name in names)
        self.for_commit = *self.common, self.undo, self.rows

    def get_section(self, name: str) -> bytes:
        """Return the key of the hash that stores the section `name`."""
        return self._prefix + name.encode()

    def get_sections(self, stage_owner: bytes | None = None) -> list[bytes]:
        """Return the key of each persistent section, or the keys that the import `stage_owner` fills first."""
        prefix = self._prefix if stage_owner is None else b"%b:%b:" % (self.stage, stage_owner)
        return [prefix + section.name.encode() for section in get_persistent_sections()]


get_keys = lru_cache(4096)(Keys)


def create_newer_format_error(agent_id: str, what: str) -> Conflict:
    """Return the error for an agent stored with `what`, which this release cannot read."""
    return Conflict(f"agent {agent_id!r} is stored with {what}, which needs a newer tabq", "newer_format")


def pack_settings(settings: Settings) -> bytes:
    """Return `settings` as stored."""
    return settings.model_dump_json().encode()


def unpack_settings(agent_id: str, packed: bytes) -> Spec:
    """Return the `Spec` of stored settings. Raises `Conflict` if they need a newer release."""
    try:
        return _parse_spec(packed)
    except ValidationError as error:
        raise create_newer_format_error(agent_id, f"the setting `{error.errors()[0]['loc'][0]}`") from None


@cached(LRUCache(100_000, lambda spec: 20 + spec.width + 200 * len(spec.bins or ())), key=lambda packed: packed)
def _parse_spec(packed: bytes) -> Spec:
    """Agents with the same settings share one."""
    return Spec(Settings.model_validate_json(packed))


def pack_counters(counters: dict[str, Any]) -> bytes:
    """Return `counters` as stored, which is their layout in memory."""
    return np.array(tuple(counters.get(name, 0) for name in COUNTER_NAMES), COUNTERS).tobytes()


def unpack_counters(agent_id: str, packed: bytes) -> dict[str, Any]:
    """Return stored counters by name, padded with zeros. Raises `Conflict` if they need a newer release."""
    if len(packed) > COUNTERS.itemsize:  # a commit from here would drop it
        raise create_newer_format_error(agent_id, "a new counter")
    return dict(zip(COUNTER_NAMES, np.frombuffer(packed.ljust(COUNTERS.itemsize, b"\0"), COUNTERS).item()))


def unpack_points(packed: bytes) -> Floats:
    """Return stored curve points as an array of shape [point, field]."""
    return np.frombuffer(packed).reshape(-1, len(FIELDS))


# A row is a byte of flags, its mask if it has one, and its columns as doubles. Zeros at the end are left out.
_MASK, _PRESET, _FORMAT_2 = 4, 8, 32
# A long row is mostly untried actions and small counts, so all but its flags are stored as one LZ4 frame.
_COMPRESSED, _COMPRESSION_THRESHOLD_BYTES = 16, 1000
# Redis keeps a small hash of values up to 64 bytes as a list, and searches it linearly.
_MIN_ROW_BYTES = 65
_MAX_SINGLE_ROWS = 4  # up to which copying each row is faster than copying all at once
_FLAG_BYTES = [bytes([flags]) for flags in range(256)]


def pack_rows(table: Table, rows: Sequence[int] | RowIndices) -> dict[bytes, bytes]:
    """Return the stored values of `rows`, by state key."""
    arrays, keys, packed = table.arrays, table.keys, {}
    if len(rows) <= _MAX_SINGLE_ROWS:
        bodies = [arrays.cells[row].tobytes().rstrip(b"\0") for row in rows]
    else:  # NumPy's byte strings drop their trailing zeros
        bodies = np.frombuffer(arrays.cells, f"S{table.layout.blank.nbytes}").take(rows).tolist()
    own_flags = arrays.flags.data
    for row, body in zip(rows, bodies):
        flags = _FORMAT_2 | _PRESET if own_flags[row] & PRESET else _FORMAT_2
        if own_flags[row] & MASKED:
            flags, body = flags | _MASK, arrays.masks[row].tobytes() + body
        if len(body) > _COMPRESSION_THRESHOLD_BYTES:
            flags, body = flags | _COMPRESSED, lz4.frame.compress(body)
        packed[keys[row]] = (_FLAG_BYTES[flags] + body).ljust(_MIN_ROW_BYTES, b"\0")
    return packed


def unpack_rows(table: Table, keys: Sequence[bytes], packed_rows: Iterable[bytes | None]) -> range:
    """Append rows for `keys`, which `table` must not have, and return their indices. None is an absent row."""
    rows = range(len(table.keys), len(table.keys) + len(keys))
    table.add_missing(keys)
    arrays, width, size = table.arrays, table.spec.width, table.layout.blank.nbytes
    cells, masks, own_flags = arrays.cells.data.cast("B"), arrays.masks.data.cast("B"), arrays.flags.data
    for row, packed in zip(rows, packed_rows):
        if not packed:
            continue
        flags = packed[0]
        body = lz4.frame.decompress(packed[1:]) if flags & _COMPRESSED else packed[1:]
        if not flags & _FORMAT_2:
            body = b"".join(format_1.migrate_row(flags, body, width))
        if flags & _MASK:
            masks[row * width : (row + 1) * width], body = body[:width], body[width:]
        cells[row * size : (row + 1) * size] = body[:size].ljust(size, b"\0")
        own_flags[row] = STORED | (MASKED if flags & _MASK else 0) | (PRESET if flags & _PRESET else 0)
    arrays.cells[rows.start : rows.stop, VISITS].sum(axis=1, out=arrays.seen[rows.start : rows.stop])
    return rows


def build_table(spec: Spec, counters: dict[str, Any], packed: dict[bytes, bytes]) -> tuple[Table, range]:
    """Return a table of the stored rows `packed`, and their indices."""
    table = Table(spec, counters)
    return table, unpack_rows(table, list(packed), packed.values())


def is_preset_or_masked(packed_row: bytes) -> bool:
    """Return whether a stored row has preset values or a mask, which planning must respect."""
    return bool(packed_row[0] & (_PRESET | _MASK))


# A note is short-lived: a stream's trace, or the number of an actor's last batch.
TRACE_NOTE, SENDER_NOTE = b"trace ", b"sender "


def pack_trace(trace: Trace | None) -> bytes:
    """Return `trace` as stored. The separators are safe: canonical JSON has no line feed or zero byte."""
    return b"\n".join(trace.keys) + b"\0" + trace.entries.tobytes() if trace else b""


def unpack_trace(spec: Spec, packed: bytes) -> Trace | None:
    """Return a stored trace, or None if `packed` is empty."""
    keys, _, entries = packed.partition(b"\0")
    return Trace(keys.split(b"\n"), np.frombuffer(entries).reshape(-1, ROWS + spec.tilings)) if packed else None
