"""Text columns agree with the same operations on lists of bytes."""

import random
from zlib import crc32

import pytest

from tabq_core.text_columns import StringIndex, TextColumn, join_columns

RNG = random.Random(0)
STRINGS = [bytes(RNG.choices(b"01\0\xc3", k=RNG.randrange(8))) for _ in range(3000)]


def test_an_index_keeps_its_numbers_as_it_grows():
    index, expected = StringIndex(), {}
    for start, end in (0, 0), (0, 1), (1, 10), (10, 1000), (0, 3000):
        codes = index.add_strings(TextColumn.from_list(STRINGS)[start:end])
        assert codes.tolist() == [expected.setdefault(string, len(expected)) for string in STRINGS[start:end]]
    assert index.to_column().to_list() == list(expected)


def test_checksums_are_those_of_zlib():
    assert TextColumn.from_list(STRINGS).compute_crc32().tolist() == list(map(crc32, STRINGS))


def test_only_canonical_natural_numbers_parse():
    column = TextColumn.from_lines(b"0\n10\n999999999999999\n1000000000000000\n\n01\n-1\n1.0\n1:")
    assert column.parse_integers().tolist() == [0, 10, 10**15 - 1, -1, -1, -1, -1, -1, -1]


@pytest.mark.parametrize(("omit_empty", "expected"), [(False, b"<a=x;<b=;"), (True, b"<a=x;<b;")])
def test_columns_join_into_records(omit_empty, expected):
    parts = [(b"<", TextColumn.from_list([b"a", b"b"])), (b"=", TextColumn.from_list([b"x", b""]))]
    assert join_columns(parts, b";", omit_empty) == expected
