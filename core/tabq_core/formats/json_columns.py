"""Converts between JSON Lines and a column of JSON texts for each field, and between such columns and arrays.

The readers accept only the spelling that the writers produce, and raise `ValueError` for any other.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tabq_core.kernel.compiler import create_example_array, jit_entry_point, jit_inline
from tabq_core.kernel.state import Floats
from tabq_core.text_columns import EXAMPLE_COLUMN, Offsets, TextColumn, join_columns

_NUMBER_BYTES = b"0123456789+-.eE"
_NUMBER_BYTES_TO_ZERO = bytes.maketrans(_NUMBER_BYTES, b"0" * len(_NUMBER_BYTES))
_BRACKETS_TO_SPACES = bytes.maketrans(b"[]", b"  ")
_IS_STRUCTURAL = np.array([byte < ord(" ") or byte in b'",[]{}' for byte in range(256)])


def join_objects(columns: Mapping[str, TextColumn]) -> bytes:
    """Returns a line with an object for each index of `columns`. An empty text omits any field but the first."""
    return join_columns(list(zip(_get_prefixes(list(columns)), columns.values())), b"}\n", omit_empty=True)


def split_objects(lines: TextColumn, names: Sequence[str]) -> dict[str, TextColumn]:
    """Inverts `join_objects`. Each text has balanced brackets and quotes, but is not otherwise validated."""
    prefixes = TextColumn.from_list(_get_prefixes(names))
    starts, ends = np.zeros((2, len(names), len(lines)), np.int64)
    if not _split_objects(
        lines.text, lines.starts, lines.ends, prefixes.text, prefixes.starts, prefixes.ends, starts, ends
    ):
        raise ValueError(f"a line is not a compact object whose fields are in the order {names}")
    return {name: TextColumn(lines.text, starts[index], ends[index]) for index, name in enumerate(names)}


def format_array(values: NDArray[Any]) -> TextColumn:
    """Returns the JSON text of each item along the first axis of `values`."""
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    starts, ends = np.empty((2, len(values)), np.int64)
    _split_array(text, starts, ends)
    return TextColumn(text, starts, ends)


def parse_numbers(column: TextColumn, shape: tuple[int, ...] = ()) -> Floats:
    """Returns the finite numbers of `column`, each text of which is a number or nested arrays of that `shape`."""
    if not shape and ((integers := column.parse_integers()) >= 0).all():
        return integers.astype(float)
    return _parse_joined_numbers(join_columns([(b",", column)]), len(column), shape)


def parse_counts(column: TextColumn, width: int) -> Floats:
    """Returns the numbers of `column`, each text of which is an array of `width` integers from 0 to 2**53 - 1."""
    text = join_columns([(b",", column)])
    counts = _parse_joined_numbers(text, len(column), (width,))
    if text.translate(None, b"0123456789,[]") or (counts >= 2**53).any():
        raise ValueError("a count is not an integer from 0 to 2**53 - 1")
    return counts


def parse_flags(column: TextColumn, width: int) -> NDArray[np.bool_]:
    """Returns the booleans of `column`, each text of which is an array of `width` booleans."""
    text = join_columns([(b",", column)])
    initials = np.frombuffer(text.translate(None, b",[]rueals"), np.uint8).reshape(len(column), width)
    flags: NDArray[np.bool_] = initials == ord("t")
    if join_columns([(b",", format_array(flags))]) != text:
        raise ValueError(f"a text is not an array of {width} booleans")
    return flags


def _parse_joined_numbers(text: bytes, count: int, shape: tuple[int, ...]) -> Floats:
    """Checks the brackets separately, so that the numbers parse as one flat list. Each item follows a comma."""
    skeleton = b""
    for size in reversed(shape):
        skeleton = b"[%b]" % b",".join([skeleton] * size)
    if text.translate(None, _NUMBER_BYTES) != (b"," + skeleton) * count:
        raise ValueError(f"a text is not an array of numbers with the shape {shape}")
    if len(shape) > 1 and (b"0[" in (zeros := text.translate(_NUMBER_BYTES_TO_ZERO)) or b"]0" in zeros):
        raise ValueError("a number is outside its array")
    numbers = orjson.loads(b"[%b]" % text[1:].translate(_BRACKETS_TO_SPACES))
    return np.fromiter(numbers, float, len(numbers)).reshape(count, *shape)


def _get_prefixes(names: Sequence[str]) -> list[bytes]:
    return [b'%b"%b":' % (b"," if index else b"{", name.encode()) for index, name in enumerate(names)]


@jit_inline.kernel_only
def _find_value_end(text: bytes, start: int, limit: int) -> int:
    """Returns the offset after the JSON value at `start`, or -1 if it has a control character or reaches `limit`."""
    depth, in_string = 0, False
    for position in range(start, limit):
        byte = text[np.uint64(position)]
        if not _IS_STRUCTURAL[byte]:
            continue
        if byte < ord(" "):
            return -1
        if byte == ord('"'):
            before = position - 1
            while text[before] == ord("\\"):
                before -= 1
            in_string ^= (position - before) % 2 == 1
        elif not in_string:
            is_opening = byte == ord("[") or byte == ord("{")
            if depth == 0 and not (is_opening and position == start):
                return position
            depth += 1 if is_opening else 0 if byte == ord(",") else -1
            if depth == 0:
                return position + 1
    return -1


@jit_entry_point(*EXAMPLE_COLUMN)
def _split_array(text: bytes, starts: Offsets, ends: Offsets) -> None:
    end = 0
    for index in range(len(starts)):
        starts[index] = end + 1
        ends[index] = end = _find_value_end(text, end + 1, len(text))


@jit_entry_point(*EXAMPLE_COLUMN * 2, *[create_example_array(np.int64, 2)] * 2)
def _split_objects(
    text: bytes,
    line_starts: Offsets,
    line_ends: Offsets,
    prefixes: bytes,
    prefix_starts: Offsets,
    prefix_ends: Offsets,
    starts: Offsets,
    ends: Offsets,
) -> bool:
    """Fills `starts` and `ends`, of shape [field, line], and returns whether every line matches."""
    for line in range(len(line_starts)):
        position, limit = line_starts[line], line_ends[line]
        if position < limit and text[limit - 1] == ord("\r"):
            limit -= 1
        for field in range(len(prefix_starts)):
            first, length = prefix_starts[field], prefix_ends[field] - prefix_starts[field]
            difference = int(position + length >= limit)
            for offset in range(0 if difference else length):
                difference |= text[np.uint64(position + offset)] ^ prefixes[np.uint64(first + offset)]
            if not difference:
                starts[field, line] = position + length
                ends[field, line] = position = _find_value_end(text, position + length, limit)
                if position <= starts[field, line]:
                    return False
            elif field == 0:
                return False
        if position != limit - 1 or text[position] != ord("}"):
            return False
    return True
