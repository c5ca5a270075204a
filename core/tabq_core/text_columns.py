"""Columns of byte strings that are split, compared and joined without a Python object for each string."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.compiler import create_example_array, jit_entry_point

Offsets = NDArray[np.int64]

EXAMPLE_BYTES, EXAMPLE_OFFSETS = create_example_array(np.uint8), create_example_array(np.int64)
EXAMPLE_COLUMN = b"", EXAMPLE_OFFSETS, EXAMPLE_OFFSETS
_HASH_SEED = hash(b"seed")  # differs between runs, so no input can be prepared to collide
_CRC32_TABLE = np.array([crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])
_MAX_DIGITS = 15  # such an integer is exact as a double
_SEPARATOR = b"\xff"  # which is in no UTF-8 text


@dataclass(frozen=True, slots=True)
class TextColumn:
    """String `i` is `text[starts[i]:ends[i]]`. The offsets must be contiguous arrays: compiled code checks nothing."""

    text: bytes
    starts: Offsets
    ends: Offsets

    @staticmethod
    def from_list(strings: Sequence[bytes]) -> TextColumn:
        """Returns the column of `strings`."""
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        ends = lengths.cumsum()
        return TextColumn(b"".join(strings), ends - lengths, ends)

    @staticmethod
    def from_lines(text: bytes) -> TextColumn:
        """Returns the parts of `text` before, between and after its line feeds."""
        line_feeds = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        return TextColumn(text, np.append(0, line_feeds + 1), np.append(line_feeds, len(text)))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: slice | NDArray[Any]) -> TextColumn:
        return TextColumn(self.text, *map(np.ascontiguousarray, (self.starts[selection], self.ends[selection])))

    @property
    def is_present(self) -> NDArray[np.bool_]:
        """Whether each string is non-empty."""
        return self.ends > self.starts

    def to_list(self) -> list[bytes]:
        """Returns the strings. Raises `ValueError` if one contains the byte 0xff."""
        strings = join_columns([(_SEPARATOR, self)]).split(_SEPARATOR)[1:]
        if len(strings) != len(self):
            raise ValueError("a string is not UTF-8")
        return strings

    def scatter(self, where: NDArray[np.bool_]) -> TextColumn:
        """Returns a column that has these strings at the true positions of `where`, and empty strings elsewhere."""
        starts, ends = np.zeros((2, len(where)), np.int64)
        starts[where], ends[where] = self.starts, self.ends
        return TextColumn(self.text, starts, ends)

    def replace_empty(self, string: bytes) -> TextColumn:
        """Returns a column with `string` in place of each empty string."""
        is_present, text = self.is_present, self.text + string
        starts, ends = np.where(is_present, self.starts, len(self.text)), np.where(is_present, self.ends, len(text))
        return TextColumn(text, starts, ends)

    def equals(self, string: bytes) -> NDArray[np.bool_]:
        """Returns whether each string is `string`."""
        is_equal: NDArray[np.bool_] = self.ends - self.starts == len(string)
        for offset, byte in enumerate(string):
            is_equal[is_equal] = np.frombuffer(self.text, np.uint8)[self.starts[is_equal] + offset] == byte
        return is_equal

    def factorize(self) -> tuple[TextColumn, Offsets]:
        """Returns the distinct strings in the order of first occurrence, and each string's index among them."""
        index = StringIndex()
        codes = index.add_strings(self)
        return index.to_column(), codes

    def compute_crc32(self) -> Offsets:
        """Returns `zlib.crc32` of each string."""
        checksums = np.empty(len(self), np.int64)
        _compute_crc32(self.text, self.starts, self.ends, checksums)
        return checksums

    def map_distinct(self, convert: Callable[[bytes], bytes]) -> TextColumn:
        """Returns the column of `convert(string)`, which is called once for each distinct string."""
        distinct, codes = self.factorize()
        return TextColumn.from_list(list(map(convert, distinct.to_list())))[codes]

    def parse_integers(self) -> Offsets:
        """Returns each string's value if it is a natural number of up to 15 digits with no leading zero, else -1."""
        values = np.empty(len(self), np.int64)
        _parse_integers(self.text, self.starts, self.ends, values)
        return values


class StringIndex:
    """Numbers strings from 0 in the order of first occurrence. It is a hash table with linear probing."""

    def __init__(self) -> None:
        self._count, self._text = 0, np.empty(0, np.uint8)
        self._offsets = np.zeros(1, np.int64)  # string `i` is from `_offsets[i]` to `_offsets[i + 1]` in `_text`
        self._slots = np.zeros(1, np.int32)  # 1 + a string's number, or 0 if the slot is free

    def add_strings(self, column: TextColumn) -> Offsets:
        """Returns the number of each string of `column`, and adds those that are new."""
        if (size := self._offsets[self._count] + (column.ends - column.starts).sum()) > len(self._text):
            self._text = np.concatenate([self._text, np.empty(size, np.uint8)])
        if (count := self._count + len(column)) >= len(self._offsets):
            known, self._count = self.to_column(), 0
            self._offsets = np.zeros(1 << count.bit_length(), np.int64)
            self._slots = np.zeros(2 * len(self._offsets), np.int32)
            self._insert_strings(known)
        return self._insert_strings(column)

    def to_column(self) -> TextColumn:
        """Returns the strings, in the order of their numbers."""
        offsets = self._offsets[: self._count + 1]
        return TextColumn(self._text[: offsets[-1]].tobytes(), offsets[:-1], offsets[1:])

    def _insert_strings(self, column: TextColumn) -> Offsets:
        codes = np.empty(len(column), np.int64)
        index_state = _HASH_SEED, self._slots, self._text, self._offsets, self._count
        self._count = _insert_strings(column.text, column.starts, column.ends, *index_state, codes)
        return codes


def join_columns(parts: Sequence[tuple[bytes, TextColumn]], suffix: bytes = b"", omit_empty: bool = False) -> bytes:
    """Returns the concatenation of one record for each index of the columns.

    Args:
        parts: Prefixes and columns of equal length. A record has each prefix, followed by that column's string.
        suffix: The end of each record.
        omit_empty: Whether to omit the prefix of an empty string.
    """
    count = len(parts[0][1])
    sizes = np.full(count, len(suffix))
    for prefix, column in parts:
        lengths = (column.ends - column.starts).reshape(count)
        sizes += lengths + (len(prefix) * (lengths > 0) if omit_empty else len(prefix))
    positions, output = sizes.cumsum() - sizes, np.empty(sizes.sum(), np.uint8)
    for prefix, column in parts:
        _copy_strings(column.text, column.starts, column.ends, prefix, omit_empty, output, positions)
    if suffix:
        _copy_strings(b"", sizes, sizes, suffix, False, output, positions)
    return output.tobytes()


# Unsigned indices spare numba's test for a negative index, which would prevent vectorization.
@jit_entry_point(*EXAMPLE_COLUMN, b"", False, EXAMPLE_BYTES, EXAMPLE_OFFSETS)
def _copy_strings(
    text: bytes, starts: Offsets, ends: Offsets, prefix: bytes, omit_empty: bool, output: Any, positions: Offsets
) -> None:
    for index in range(len(starts)):
        position, start, length = positions[index], starts[index], ends[index] - starts[index]
        if length or not omit_empty:
            for offset in range(len(prefix)):
                output[np.uint64(position + offset)] = prefix[np.uint64(offset)]
            position += len(prefix)
            for offset in range(length):
                output[np.uint64(position + offset)] = text[np.uint64(start + offset)]
            positions[index] = position + length


@jit_entry_point(*EXAMPLE_COLUMN, 0, create_example_array(np.int32), EXAMPLE_BYTES, EXAMPLE_OFFSETS, 0, EXAMPLE_OFFSETS)
def _insert_strings(
    text: bytes,
    starts: Offsets,
    ends: Offsets,
    seed: int,
    slots: Any,
    known_text: Any,
    known_offsets: Offsets,
    count: int,
    codes: Offsets,
) -> int:
    """Fills `codes` from the arrays of a `StringIndex` of `count` strings, and returns its new count."""
    for index in range(len(starts)):
        start, length, slot = starts[index], ends[index] - starts[index], seed
        for offset in range(length):
            slot = (slot ^ text[start + offset]) * 0x2545F4914F6CDD1D
            slot ^= slot >> 32
        slot &= len(slots) - 1
        while slots[slot]:
            known_start, offset = known_offsets[slots[slot] - 1], 0
            if known_offsets[slots[slot]] - known_start == length:
                while offset < length and text[start + offset] == known_text[known_start + offset]:
                    offset += 1
                if offset == length:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            for offset in range(length):
                known_text[known_offsets[count] + offset] = text[start + offset]
            count += 1
            slots[slot], known_offsets[count] = count, known_offsets[count - 1] + length
        codes[index] = slots[slot] - 1
    return count


@jit_entry_point(*EXAMPLE_COLUMN, EXAMPLE_OFFSETS)
def _compute_crc32(text: bytes, starts: Offsets, ends: Offsets, checksums: Offsets) -> None:
    for index in range(len(starts)):
        remainder = 0xFFFFFFFF
        for position in range(starts[index], ends[index]):
            remainder = _CRC32_TABLE[(remainder ^ text[position]) & 255] ^ remainder >> 8
        checksums[index] = remainder ^ 0xFFFFFFFF


@jit_entry_point(*EXAMPLE_COLUMN, EXAMPLE_OFFSETS)
def _parse_integers(text: bytes, starts: Offsets, ends: Offsets, values: Offsets) -> None:
    for index in range(len(starts)):
        start, end, value = starts[index], ends[index], -1
        if end - start == 1 or (1 < end - start <= _MAX_DIGITS and text[start] != ord("0")):
            value = 0
            for position in range(start, end):
                digit = text[position] - ord("0")
                if not 0 <= digit <= 9:
                    value = -1
                    break
                value = 10 * value + digit
        values[index] = value
