"""Reading an export many lines at a time gives what reading each line gives: the same table, or the same error."""

import json
import random
import re
from dataclasses import replace

import orjson
import pytest

import tabq
from tabq_core.formats import export
from tabq_core.formats.line_reader import LineReader
from tabq_core.formats.sections import OUTCOMES, ROWS, SECTIONS
from tabq_core.formats.state_keys import KeyChecker
from tabq_core.tables.rows import rows_to_json
from tabq_core.tables.table import ROW_ARRAYS
from tabq_core.text_columns import TextColumn

STATES = [0, 7, -3, 2**63, 0.5, "", 'a "b", {c}\\', "é\n", [1, [2, "]"]], {"x": {"action": 1}, "y": None}]
SETTINGS = {
    "remember": {"remember": True, "tried_only": True},
    "double_q": {"algorithm": "double_q"},
    "wolf_phc": {"algorithm": "wolf_phc"},
    "minimax_q": {"algorithm": "minimax_q", "opponent_actions": 2},
    "tiles": {"bins": [{"low": 0, "high": 1, "count": 3}] * 2, "tilings": 2},
    "bins": {"bins": [{"low": 0, "high": 1, "count": 3}] * 2, "remember": True},
}
REPLACEMENTS = [
    *rb'0 -0 -0.0 1 -1 01 1.0 1e2 1. .5 +1 1e999 1e-999 NaN null true false "1" "last" [] {} [1] [[1]] 1,1'.split(),
    *rb'9007199254740992 9007199254740993 18446744073709551617 "\u0061" "\ud800" [ ] { } , " \ :'.split(),
    *[b"", b" ", b"\r", b"\n", b"\0", b'"\xff"', b"1" * 400, b"[" * 17 + b"1" + b"]" * 17, b'"%b"' % (b"a" * 2**14)],
]
TOKEN = re.compile(rb'"(?:\\.|[^"\\])*"|[-+.\w]+|.', re.DOTALL)


def create_learner(kind):
    rng, learner = random.Random(0), tabq.Learner(["a", 2.5, "c,"], **SETTINGS[kind])
    states = [[0.1, 0.2], [0.9, 0.5], [0.4, 0.99]] if "bins" in SETTINGS[kind] else STATES
    for index, state in enumerate(states):
        fields = {"opponent_action": index % 2} if kind == "minimax_q" else {}
        fields |= [{}, {"mask": [1, 0, 1]}, {"next_mask": [1, 1, 0]}, {"terminated": True}][index % 4]
        learner.step(state, "a", rng.choice([rng.random(), -1e-7, 3e22, 2]), rng.choice(states), **fields)
    if SETTINGS[kind].get("remember"):
        learner.plan()
    if kind != "minimax_q":
        learner.set_q({"preset" if states is STATES else (0.1, 0.9): [1, None, 3]}, binned=False)
    return learner


def export_learner(learner):
    return b"".join(export.export_table(learner._own))


def import_or_get_error(text):
    try:
        table = export.import_table([text])
    except tabq.Error as error:
        return error.code, error.detail
    return table.keys, table.outcomes, [getattr(table.arrays, name)[: len(table.keys)].tobytes() for name in ROW_ARRAYS]


def replace_sections(patch, **changes):
    for section in ROWS, OUTCOMES:
        patch.setitem(SECTIONS, section.name, replace(section, **changes))


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_export_is_read_in_bulk_and_written_back_unchanged(kind, line_end, monkeypatch):
    text = export_learner(create_learner(kind))
    replace_sections(monkeypatch, from_json=None)
    assert b"".join(export.export_table(export.import_table([text.replace(b"\n", line_end)]))) == text


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_row_line_is_the_row_of_a_reply(kind):
    learner = create_learner(kind)
    expected = list(map(orjson.dumps, rows_to_json(learner._own, learner._own.get_stored_rows())))
    assert export_learner(learner).splitlines()[1 : 1 + len(expected)] == expected


@pytest.mark.parametrize("kind", SETTINGS)
def test_an_edited_export_reads_as_it_does_line_by_line(kind, monkeypatch):
    rng, (header, body) = random.Random(0), export_learner(create_learner(kind)).split(b"\n", 1)
    texts = []
    for _ in range(250):
        tokens = TOKEN.findall(body)
        index, other = rng.randrange(len(tokens) - 1), rng.randrange(len(tokens))
        edits = [rng.choice(REPLACEMENTS), tokens[index + 1]], [tokens[other], tokens[index + 1]], None
        tokens[index : index + 2] = rng.choices(edits, [4, 1, 1])[0] or [tokens[index + 1], tokens[index]]
        texts.append(header + b"\n" + b"".join(tokens))
    results = list(map(import_or_get_error, texts))
    replace_sections(monkeypatch, read_lines=None)
    assert results == list(map(import_or_get_error, texts))
    assert {len(result) for result in results} == {2, 3}  # some are refused, and some accepted


@pytest.mark.parametrize("field", ["q", "visits", "action", "next_state", "duration", "count", "reward_sum"])
def test_each_spelling_of_a_number_reads_as_it_does_line_by_line(field, monkeypatch):
    header, body = export_learner(create_learner("remember")).split(b"\n", 1)
    match = re.search(rb'"%b":\[?([^,]*)' % field.encode(), body)
    texts = [header + b"\n" + body[: match.start(1)] + text + body[match.end(1) :] for text in REPLACEMENTS]
    results = list(map(import_or_get_error, texts))
    replace_sections(monkeypatch, read_lines=None)
    assert results == list(map(import_or_get_error, texts))


@pytest.mark.parametrize("state", [b"[0,[3,0]]", b"[1,[3]]", b"[1,[3,3,3]]", b"[2,[0,0]]"])
def test_a_tile_made_of_parts_of_valid_tiles_may_be_invalid(state):
    checker = KeyChecker(create_learner("tiles")._spec)
    checker.check_keys(TextColumn.from_list([b"[0,[0,0]]", b"[1,[3,3]]", b"[1,[0,0]]", b"[1,[3,0]]"]))
    with pytest.raises((tabq.InvalidRequest, ValueError)):
        checker.check_keys(TextColumn.from_list([state]))


def test_outcome_lines_hold_each_kind_of_count_and_duration():
    learner = tabq.Learner(1, remember=True)
    for state, weight, duration in (1, 2, 1), (2, 0.25, 1), (3, 2.0**53, 1), (4, 1, 2), (4, 3, 1e-5):
        learner.step(state, 0, 1, 0, weight=weight, duration=duration)
    text = export_learner(learner)
    outcomes = [json.loads(line) for line in text.splitlines()[-5:-1]]
    assert [repr(outcome["count"]) for outcome in outcomes] == ["2", "0.25", "9007199254740992.0", "4"]
    assert [outcome.get("duration") for outcome in outcomes] == [1, 1, 1, None]
    assert outcomes[3]["durations"] == [[2, 1], [1e-5, 3]]
    assert export.import_table([text]).outcomes == learner._own.outcomes


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_line_numbers_do_not_depend_on_the_chunks(size):
    text = b"a\r\n\r\nb\rc\n \nd"
    lines = LineReader(text[start : start + size] for start in range(0, len(text), size))
    assert list(lines) == [(1, b"a\r\n"), (3, b"b\r"), (4, b"c\n"), (6, b"d")]
