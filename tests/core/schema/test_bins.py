"""Bins of every kind, tile coding, and raw observations."""

import random
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest

import tabq

TENS = {"low": 0, "high": 100, "count": 10}
SHOP = {"price": {"edges": [3, 6, 10]}, "load": {"width": 0.1}}


def get_stored_states(observation, **settings):
    learner = tabq.Learner(1, **settings)
    learner.step(observation, 0, 1, terminated=True)
    return [row.state for row in learner.rows()]


@pytest.mark.parametrize(
    ("bin", "indices"),
    [
        (TENS, {-5: 0, 0: 0, 9.999: 0, 10: 1, 99.9: 9, 100: 9, 1e300: 9}),
        ({"low": -1.2, "high": 0.6, "count": 9}, {-1.0: 1, -0.6: 3, -1e-300: 5, 0: 6, 0.4: 8}),
        ({"edges": [3, 6, 10]}, {-1e300: 0, 2.999: 0, 3: 1, 7.31: 2, 10: 3, 1e300: 3}),
        ({"edges": [0]}, {-1e-9: 0, -0.0: 1, 5: 1}),
        ({"width": 0.1}, {-0.11: -2, -0.1: -1, 0: 0, 0.29: 2, 0.3: 3, 0.7: 7, 1e9: 10**10}),
    ],
)
def test_a_value_on_an_edge_goes_up(bin, indices):
    assert {value: get_stored_states(value, bins=[bin])[0] for value in indices} == indices


@pytest.mark.parametrize("width", ["0.1", "0.07", "0.003", "2.5"])
def test_widths_agree_with_decimal_arithmetic_at_every_edge(width):
    learner = tabq.Learner(1, alpha=1, bins=[{"width": float(width)}])
    learner.learn(
        [{"state": float(n * Decimal(width)), "action": 0, "reward": n, "terminated": True} for n in range(-300, 300)]
    )
    assert dict(learner.table()) == {n: [n] for n in range(-300, 300)}


@dataclass
class Order:
    price: float
    load: float


def test_what_has_no_bin_stays_as_it_is():
    state = {"class": "gold", "price": 7.31, "load": np.float32(0.25), "queue": 2}
    assert get_stored_states(state, bins=SHOP) == [{"class": "gold", "price": 2, "load": 2, "queue": 2}]
    assert get_stored_states(Order(1, 1), bins=SHOP) == [{"price": 0, "load": 10}]
    assert get_stored_states(["gold", 55, 0.5], bins=[None, TENS, None]) == [("gold", 5, 0.5)]


def test_a_field_may_have_a_list_of_bins_and_the_callers_state_is_not_changed():
    state = {"at": [25, 7, 0.5], "door": "open"}
    assert get_stored_states(state, bins={"at": [TENS, None, {"width": 0.2}]}) == [{"at": (2, 7, 2), "door": "open"}]
    assert state == {"at": [25, 7, 0.5], "door": "open"}


@pytest.mark.parametrize(
    ("bins", "state", "words"),
    [
        ([TENS, TENS], {"stock": 550, "load": 0.25}, "bins by field"),
        (SHOP, {"prize": 7, "load": 0.25}, "the field 'price'"),
        (SHOP, [7, 0.25], "send an object"),
        (SHOP, {"price": "7", "load": 0.25}, r"state\['price'\]: must be a finite number"),
        (SHOP, {"price": 7, "load": 1e300}, "on the scale of its bins"),
        ({"at": [TENS, TENS]}, {"at": [1]}, r"state\['at'\].*send 2 value"),
        ({"at": [TENS, TENS]}, {"at": [1, None]}, r"state\['at'\]\[1\]"),
        ([TENS], [1, 2], "send 1 value"),
    ],
)
def test_a_state_that_does_not_fit_the_bins_is_refused(new_agent, bins, state, words):
    for agent in new_agent(bins=bins), tabq.Learner(2, bins=bins):
        with pytest.raises(tabq.InvalidRequest, match=words):
            agent.step(state, 0, 1, terminated=True)
        assert agent.info().steps == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"bins": [{"edges": [2, 1]}]}, "must rise"),
        ({"bins": {"load": {"width": 0}}}, r"bins\.load\.width"),
        ({"bins": [{"low": -3e38, "high": 3e38, "count": 4}]}, "really reach"),
        ({"tilings": 4}, "needs `bins`"),
    ],
)
def test_bins_that_make_no_sense_are_refused(settings, words):
    with pytest.raises(tabq.InvalidRequest, match=words):
        tabq.Learner(2, **settings)


@pytest.mark.parametrize("bin", [{"width": 10}, TENS, {"edges": list(range(10, 100, 10))}])
def test_a_neighbour_gets_the_share_of_tiles_that_it_has_in_common(new_agent, bin):
    """Four tilings of bins 10 wide lie 2.5 apart."""
    agent = new_agent(1, alpha=0.5, bins=[bin], tilings=4)
    assert agent.step(41, 0, 16, terminated=True).new_q == 8
    shares = {31: 0, 33: 2, 36: 4, 39: 6, 40: 8, 42.4: 8, 42.5: 6, 46: 4, 49: 2, 50: 0}
    assert {value: agent.q(value)[0] for value in shares} == shares


def test_each_dimension_has_its_own_offsets():
    """The first moves by a quarter in each tiling, and the second by three quarters."""
    tiles = get_stored_states([0.8, 0.3], bins=[{"width": 1}] * 2, tilings=4)
    assert sorted(tiles) == [(0, (0, 0)), (1, (1, 1)), (2, (1, 0)), (3, (1, 0))]


@pytest.mark.parametrize("tilings", [1, 8])
def test_the_table_and_the_policy_answer_for_a_raw_observation(new_agent, tilings):
    agent, rng = new_agent(["a", "b", "c"], bins=SHOP, tilings=tilings, initial_q=[1, 2, 3]), random.Random(0)
    states = [{"class": "gold", "price": rng.uniform(0, 12), "load": rng.random()} for _ in range(30)]
    agent.learn(
        [
            {"state": state, "action": rng.choice("abc"), "reward": rng.uniform(0, 9), "terminated": True}
            for state in states
        ]
    )
    table, policy = agent.table(), agent.policy()
    for state in states:
        assert table[state] == agent.q(state)
        assert policy[state] == "abc"[np.argmax(table[state])]
    assert all(table[key] == row for key, row in table.items())


def test_the_indices_of_an_unvisited_bin_do_not_find_another_row():
    learner = tabq.Learner(1, alpha=1, bins=[TENS])
    learner.step(5, 0, 1, terminated=True)
    learner.step(55, 0, 2, terminated=True)
    table = learner.table()
    assert (table[0], table[5], table[tabq.mark_bin_indices(5)], table[55]) == ([1], [1], [2], [2])
    assert tabq.mark_bin_indices(3) not in table


def test_a_table_of_tiles_is_a_snapshot_and_its_policy_obeys_the_last_mask():
    learner = tabq.Learner(2, alpha=1, bins=[{"width": 1}], tilings=4)
    learner.step(0.5, 1, -4, terminated=True, mask=[0, 1])
    table, policy = learner.table(), learner.policy()
    learner.step(0.5, 1, 9, terminated=True)
    assert (table[0.5], table[0.25], policy[0.5]) == ([0, -4], [0, -3], 1)
    assert 7.5 not in table
