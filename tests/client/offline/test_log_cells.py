"""Parsing a single cell of a log."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabq import InvalidRequest
from tabq.offline.logs.cells import NULL, ColumnParser, read_flag, read_mask, read_number, read_value
from tabq.offline.logs.numbers import NumberFormat
from tabq_core.schema.states import encode_state_key

POINT, COMMA, UNKNOWN = NumberFormat("."), NumberFormat(","), NumberFormat(None)


def read_state_key(cell, number_format=POINT):
    return encode_state_key(read_value(cell, number_format))


@pytest.mark.parametrize(
    "cell",
    [
        "(1, 2)",
        "[1 2]",
        "[1. 2.]",
        "(np.int64(1), np.int64(2))",
        "[1,2]",
        " [ 1  2] ",
        "[1.e+00 2.e+00]",
        "(True, 2.0)",
        "(np.True_, np.float32(2.0))",
        "array([1, 2], dtype=int8)",
        "tensor([1., 2.], device='cuda:0')",
        "c(1, 2)",
        b"[1.0,2]",
    ],
)
def test_every_representation_of_a_pair_has_the_same_key(cell):
    assert read_state_key(cell) == encode_state_key((1, 2))


@pytest.mark.parametrize(
    ("cell", "state"),
    [
        ("3.0", 3),
        ("1e+05", 100_000),
        ("\u22123", -3),
        ("(3,)", 3),
        ("TRUE", 1),
        ("18446744073709551615", 2**64 - 1),
        ("[[1 2]\n [3 4]]", [[1, 2], [3, 4]]),
        ("{'y': (1, None), 'x': np.str_('é\\n')}", {"x": "é\n", "y": [1, None]}),
        ("['a' 'b, c']", ["a", "b, c"]),
        ("('...', 1)", ["...", 1]),
        (b'"1"', "1"),
    ],
)
def test_values(cell, state):
    assert read_state_key(cell) == encode_state_key(state)


@pytest.mark.parametrize(
    "cell",
    ["007", "12e45", "1_000", "100 200", "1,2,3", "18446744073709551616", "٣", "X...O....", "none", "Room(3)", "T"],
)
def test_text_stays_text(cell):
    assert read_value(cell, POINT) == cell


@pytest.mark.parametrize("cell", ["[0 1 2 ... 7 8 9]", "(1, 2, ...)", "[1, 2, 3...", "...", "[1 … 9]", b'"[0 ... 9]"'])
def test_an_elided_array_is_rejected(cell):
    with pytest.raises(InvalidRequest, match="shortened"):
        read_value(cell, POINT)


@pytest.mark.parametrize(
    "cell",
    ["[1, 2", "[1] 2", "[1,5 2,5]", "(1,5, 2,5)", "(5)", "1,2", "[007]", "[nan]", "{1, 2}", "S(x=1)", "[" * 5000],
    ids=lambda cell: cell[:20],
)
def test_an_ambiguous_state_is_rejected_with_a_hint(cell):
    with pytest.raises(InvalidRequest, match="--text"):
        read_value(cell, POINT)


def test_a_long_unclosed_string_is_one_token():
    with pytest.raises(InvalidRequest, match=r"""unexpected '"\\\\"""):
        read_value('["' + '\\"' * 50_000, POINT)


def test_no_code_is_evaluated(tmp_path):
    with pytest.raises(InvalidRequest):
        read_value(f"[open({str(tmp_path / 'made')!r}, 'w')]", POINT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cell", "number_format", "number"),
    [
        ("1.234", POINT, 1.234),
        ("1,234", COMMA, 1.234),
        ("1,234", NumberFormat(".", is_explicit=True), 1234),
        ("1.234", NumberFormat(",", is_explicit=True), 1234),
        ("1,234.5", POINT, 1234.5),
        ("-1.234,5", UNKNOWN, -1234.5),
        ("1\xa0234,5", COMMA, 1234.5),
        ("0,125", UNKNOWN, 0.125),
        ("5,0E-01", COMMA, 0.5),
        ("+.5", POINT, 0.5),
        ("0.12345678901234566", POINT, 0.12345678901234566),
        ("np.float64(-0.5)", POINT, -0.5),
        ("tensor([2.])", POINT, 2),
        (b"[0.5]", POINT, 0.5),
        (b'"0.5"', POINT, 0.5),
    ],
)
def test_numbers(cell, number_format, number):
    assert read_number(cell, number_format) == number


@pytest.mark.parametrize(
    ("cell", "number_format"),
    [("1,234", POINT), ("1.234", COMMA), ("1,234", UNKNOWN), ("1.234", UNKNOWN), ("0,5", POINT)],
)
def test_an_ambiguous_decimal_separator_is_rejected(cell, number_format):
    with pytest.raises(InvalidRequest, match="--decimal"):
        read_number(cell, number_format)


@pytest.mark.parametrize("cell", ["", "NA", "inf", "1e999", "9" * 400, "(5)", "5%", "[1 2]", "1_0", b"NaN", b"{}"])
def test_a_non_finite_or_non_numeric_cell_is_rejected(cell):
    with pytest.raises(InvalidRequest):
        read_number(cell, POINT)


def test_flags():
    assert not any(map(read_flag, ["False", "FALSE", "0", "0.0", "F", "no", "", "[False]", b"null", b'"False"']))
    assert all(map(read_flag, ["True", " TRUE", "1", "1,0", "1.000000000000000000e+00", "T", "np.True_", b"1"]))
    for cell in ["2", "0.5", "maybe", "NA", "[True False]", "[None]"]:
        with pytest.raises(InvalidRequest, match="not a flag"):
            read_flag(cell)


@pytest.mark.parametrize("cell", ["[0 1 1]", "[False  True  True]", "011", "0,1,1", "F T T", "[[0 1 1]]", b"[0,1,1]"])
def test_masks(cell):
    assert read_mask(cell) == [0, 1, 1]


@pytest.mark.parametrize("cell", ["0,,1", "0,1,"])
def test_a_gap_in_a_mask_is_refused(cell):
    with pytest.raises(InvalidRequest):
        read_mask(cell)


scalars = st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()
values = st.recursive(
    scalars | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(scalars | st.lists(values, max_size=3))
def test_python_and_json_representations_round_trip(state):
    assert read_state_key(repr(state)) == read_state_key(json.dumps(state)) == encode_state_key(state)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=20), st.sampled_from([int, float, bool]))
def test_numpy_representations_round_trip(items, kind):
    state = np.array([items, items], kind)
    assert (
        read_state_key(str(state))
        == read_state_key(repr(state))
        == read_state_key(str(tuple(state[0:2])))
        == encode_state_key(state)
    )


TOKENS = [*"[](){},:.'\"\\ -e01\n", "np.int64(", "array(", "c(", "dtype=", "True", "None", "\\x", "\\u", "1e999", "²"]


@given(st.lists(st.sampled_from(TOKENS), max_size=12).map("".join))
def test_any_cell_is_read_or_refused(cell):
    for read_cell in (read_state_key, read_flag, read_mask, lambda cell: read_number(cell, UNKNOWN)):
        with suppress(InvalidRequest):
            read_cell(cell)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", NULL, "12"], [0, None, 12]),
        ([b"0", b"12"], [0, 12]),
        *(([other, "1"], None) for other in ("01", "-1", "1.0", "1,2", "1_0", " 1", "", "٣", "1" * 22, b"1")),
        ([NULL], None),
    ],
)
def test_only_plain_integers_are_parsed_together(cells, expected):
    assert ColumnParser(POINT, is_text=False).parse_integers(cells) == expected
    assert ColumnParser(POINT, is_text=True).parse_integers(cells) is None


def test_integers_parsed_together_conflict_with_a_leading_zero():
    parser = ColumnParser(POINT, is_text=False)
    assert parser.parse_integers(["7", "8"]) == [7, 8]
    with pytest.raises(InvalidRequest, match="'007' and the earlier '8'"):
        parser.parse("007")
    assert parser.parse_integers(["9"]) is None
