"""A stream's trace with keys instead of row indices, so that it can be stored and exported."""

from typing import NamedTuple

import numpy as np

from tabq_core.errors import InvalidRequest
from tabq_core.kernel.state import Floats
from tabq_core.kernel.traces import ACTION, LENGTH, REPLACED, ROWS, WEIGHT
from tabq_core.tables.table import Table


class Trace(NamedTuple):
    """A trace that is independent of any table."""

    keys: list[bytes]
    entries: Floats  # as the kernel has them, with indices into `keys` for rows


def get_trace(table: Table, name: str) -> Trace | None:
    """Returns the trace of stream `name`, or None if its episode has ended."""
    trace = table.arrays.traces[table.streams[name]]
    if not (length := int(trace[0, LENGTH])):
        return None
    entries = trace[: length + 1].copy()
    rows, indices = np.unique(np.append(entries[:, ROWS:], REPLACED), return_inverse=True)
    entries[:, ROWS:] = indices[:-1].reshape(len(entries), -1) + REPLACED
    return Trace([table.keys[row] for row in rows[1:].astype(int).tolist()], entries)


def put_trace(table: Table, name: str, trace: Trace | None) -> None:
    """Replaces the trace of stream `name`."""
    rows = np.array([*table.get_rows(trace.keys), REPLACED]) if trace else None
    [stream_index] = table.get_stream_indices([name])
    target = table.arrays.traces[stream_index]
    target[0, LENGTH] = 0
    if trace and rows is not None:
        target[: len(trace.entries)] = trace.entries
        target[: len(trace.entries), ROWS:] = rows[trace.entries[:, ROWS:].astype(int)]


def validate_trace(table: Table, keys: list[bytes], payload: list[list[float]]) -> Trace:
    """Returns an imported trace with every index checked, or raises `InvalidRequest`."""
    max_length, fields = table.layout.trace_shape
    if 1 < len(payload) <= max_length and set(map(len, payload)) == {fields} and payload[0][LENGTH] == len(payload) - 1:
        entries = np.array(payload, float)
        ranges = [
            (entries[:, ROWS:], REPLACED, len(keys) - 1),
            (entries[1:, ACTION], 0, table.spec.width - 1),
            (entries[1:, WEIGHT], 0, 1),
            (entries[1:, :ROWS], 0, 2**53),
        ]
        if all(low <= values.min() and values.max() <= high for values, low, high in ranges):
            return Trace(keys, entries)
    raise InvalidRequest("the stream's trace does not fit this agent", "bad_export")
