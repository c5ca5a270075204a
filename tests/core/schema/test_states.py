"""Which states are the same, and which are not."""

import json
import tracemalloc
from dataclasses import dataclass
from datetime import date
from enum import Enum

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabq
from tabq_core.schema.states import encode_state_key
from tests.support.replies import assert_problem

scalars = st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False)
scalars |= st.text(max_size=5) | st.text('[]{}",.e1\\', max_size=40) | st.integers(-2, 2)
values = st.recursive(scalars | st.none(), lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner))
states = values.filter(lambda value: value is not None)


class Side(Enum):
    BUY = "buy"


@dataclass(frozen=True)
class Order:
    x: float
    side: Side


def create_nested_state(levels, inner=1):
    return [create_nested_state(levels - 1, inner), 0] if levels else inner


@pytest.mark.parametrize(
    "spellings",
    [
        [1, 1.0, True, [1], [1.0], (True,), np.int8(1), np.float32(1), np.array([1]), np.array(1), np.True_],
        [0, -0.0, False],
        ["A", ["A"], np.str_("A")],
        [[1, 2], [1.0, 2.0], (True, 2), np.array([1, 2]), (np.int64(1), np.float64(2)), range(1, 3)],
        [{"a": 1, "b": [2]}, {"b": np.array([2.0]), "a": True}],
        [[0.10000000149011612, 1], np.array([0.1, 1], np.float32)],
        [10**16, 1e16],
        [["2027-01-02", 1], [date(2027, 1, 2), 1], [np.datetime64("2027-01-02"), 1.0]],
        [{"x": 1, "side": "buy"}, Order(1, Side.BUY), Order(1.0, Side.BUY)],
    ],
)
def test_representations_of_one_state(new_agent, spellings):
    agent = new_agent()
    agent.learn({"state": state, "action": 0, "reward": 1, "terminated": True} for state in spellings)
    with agent.actor() as actor:
        for state in spellings:
            actor.observe(state, 0, 1, terminated=True)
    assert [row.visits for row in agent.rows()] == [[2 * len(spellings), 0]]
    assert all(state in agent.table() for state in spellings)


def test_different_states_get_different_rows(new_agent):
    different = [[[1], [2]], [[1, 2]], [1, 2], [[1]], "1", 1, "", [], {}, "[]", [None], {"1": 1}, 0.5, 1e300]
    different += [
        2**53,
        2**53 + 1,
        2**64 - 1,
        -(2**63),
        "é",
        "e\u0301",
        "a\nb",
        "\0",
        "{x}",
        create_nested_state(16),
        [[0] * 9] * 99,
    ]
    agent = new_agent(alpha=1)
    agent.learn({"state": state, "action": 0, "reward": n, "terminated": True} for n, state in enumerate(different))
    table = agent.table()
    assert [table[state][0] for state in different] == list(range(len(different)))
    assert {((1,), (2,)), (1, 2), (), 2**53 + 1} < set(table)


@pytest.mark.parametrize(
    ("state", "word"),
    [
        (2**64, "64 bits"),
        ([0, -(2**63) - 1], "64 bits"),
        ("x" * 16_383, "16 KiB"),
        (create_nested_state(17), "16 levels"),
        (create_nested_state(17, "text"), "16 levels"),
        (create_nested_state(16, {"a": 1}), "16 levels"),
    ],
    ids=range(6),
)
def test_states_past_the_limits(new_agent, post, state, word):
    assert_problem(post(new_agent(), "act", {"state": state}), 422, "state", word)


@pytest.mark.parametrize(
    "state",
    [
        [1, float("nan")],
        np.array([np.inf, 0]),
        {1: 2},
        {3},
        b"x",
        "\ud800",
        1j,
        None,
        np.longdouble(1) / 3,
        Order(np.nan, 0),
    ],
)
def test_what_json_cannot_hold_is_refused(new_agent, state):
    agent = new_agent()
    with pytest.raises(tabq.InvalidRequest):
        agent.act(state)
    with agent.actor() as actor, pytest.raises(tabq.InvalidRequest, match="state"):
        actor.act(state)


@settings(max_examples=400)
@given(states)
def test_a_key_is_json_for_an_equal_state_with_the_same_key(state):
    key = encode_state_key(state)
    boxed = type(state) is list and len(state) == 1 and isinstance(state[0], int | float | str)
    assert json.loads(key) == (state[0] if boxed else state)
    assert encode_state_key(json.loads(key)) == key
    assert b"\n" not in key


@settings(max_examples=400)
@given(states)
def test_fast_and_slow_encodings_agree(state):
    assert encode_state_key([state, 1]) == encode_state_key([state, 1.0])  # the fraction forces the slow path


def test_a_short_key_takes_little_memory():
    tracemalloc.start()
    keys = [encode_state_key((index, "a")) for index in range(1000)]
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes / len(keys) < 200
