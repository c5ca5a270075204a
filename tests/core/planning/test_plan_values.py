"""Planned values: precision, caution and unknown next states. No service is needed."""

import math
import random
from types import SimpleNamespace

import pytest
from pytest import approx

import tabq
from tabq_core.planning.plans import make_plan
from tabq_core.planning.tallies import PackedPage
from tabq_core.planning.value_iteration import build_model, guide, value_iteration


def seen(state, action, rewards, after=None, weight=1.0):
    """One outcome, with the rewards that it paid."""
    mean = sum(rewards) / len(rewards)
    spread = sum((reward - mean) ** 2 for reward in rewards)
    return state, action, after, None, 1.0, weight * len(rewards), weight * sum(rewards), weight * spread


def index_by_pair(model, values):
    return {(model.states[s], int(a)): value for s, a, value in zip(model.pair_state, model.pair_action, values)}


def planned(outcomes, gamma=0.5, caution=0.0):
    model = build_model(outcomes, gamma, [0.0, 0.0], {}, tried_only=True, caution=caution)
    return index_by_pair(model, value_iteration(model, math.inf).q)


CORRIDOR = [seen(cell, 0, [-1, -1], cell + 1 if cell < 29 else None) for cell in range(30)]
CORRIDOR_VALUE = -(1 - 0.99**30) / 0.01


@pytest.mark.parametrize("caution", [0, 2])
@pytest.mark.parametrize("huge", [seen(0, 1, [-1e13]), seen("far", 0, [1e18], "far"), seen(5, 1, [-1e13, -3e13])])
def test_no_value_depends_on_the_size_of_an_unrelated_pair(huge, caution):
    assert planned([*CORRIDOR, huge], 0.99, caution)[0, 0] == approx(CORRIDOR_VALUE, rel=1e-12)


def test_solve_beside_a_huge_penalty():
    table = {cell: {0: [(1, cell + 1, -1, cell == 29)], 1: [(1, cell, -1e13, True)]} for cell in range(30)}
    assert tabq.solve(SimpleNamespace(P=table))[0][0] == approx(CORRIDOR_VALUE, rel=1e-12)


def test_the_steering_bonus_ignores_a_huge_value():
    def bonus(outcomes):
        model = build_model(outcomes, 0.99, [0.0, 0.0], {}, tried_only=True)
        return index_by_pair(model, guide(model, value_iteration(model, math.inf).q))[29, 0]

    expected = 0.02 * -CORRIDOR_VALUE / math.sqrt(2) * 2
    assert [bonus(CORRIDOR), bonus([*CORRIDOR, seen("pit", 0, [-1e13])])] == approx([expected] * 2)


def test_a_value_that_fades_to_zero_settles():
    q = planned([seen("A", 0, [0], "A"), seen("A", 1, [1], "B"), seen("B", 0, [-9])], 0.99)
    assert q["A", 0] == approx(0, abs=1e-20)


@pytest.mark.parametrize("seed", range(20))
def test_rewards_of_every_size_satisfy_bellmans_equation(seed):
    draw = random.Random(seed)
    transitions = {
        (state, action): (draw.choice([0, 1, -1]) * 10.0 ** draw.randint(-6, 12), draw.randrange(14))
        for state in range(12)
        for action in range(2)
    }
    q = planned([seen(*pair, [reward], after) for pair, (reward, after) in transitions.items()], 0.99)
    for pair, (reward, after) in transitions.items():
        if after < 12:
            future = 0.99 * max(q[after, 0], q[after, 1])
            assert q[pair] == approx(reward + future, rel=0, abs=1e-12 * (abs(reward) + abs(future)) + 1e-25)


def test_caution_takes_standard_errors_off():
    q = planned([seen("A", 0, [0, 2, 0, 2]), seen("A", 1, [2]), seen("start", 0, [0], "A")], caution=2)
    error = math.sqrt(4 / 3)  # of one sample, from the only pair that was repeated
    assert (q["A", 0], q["A", 1]) == approx((1 - 2 * error / 2, 2 - 2 * error))
    assert q["start", 0] == approx(-2 * error + q["A", 0] / 2)


def test_randomness_in_the_next_state_is_noise_too():
    q = planned([seen("A", 0, [0], "B"), seen("A", 0, [0]), seen("B", 0, [4])], caution=1)
    assert q["B", 0] == approx(4 - math.sqrt(2))  # A's targets are 2 and 0


def test_without_noise_caution_changes_nothing():
    outcomes = [*CORRIDOR, seen(3, 1, [0.1], 0), seen(4, 1, [0.25] * 7, "unlogged")]
    assert planned(outcomes, 0.9, caution=2) == planned(outcomes, 0.9)


def test_probabilities_are_not_samples():
    assert planned([seen("A", 0, [10], "A", 0.01), seen("A", 0, [0], None, 0.99)], 0, 2) == {("A", 0): approx(0.1)}


@pytest.mark.parametrize(
    ("gamma", "known", "value"),
    [
        (0.5, [seen("A", 0, [-1], "B"), seen("B", 0, [-4])], -1 - 4 / 2),
        (0.5, [seen("A", 0, [-1], "A"), seen("B", 0, [-0.1])], -1 - 2 / 2),
        (0.5, [seen("A", 0, [-6])], -1 - 6 / 2),
        (0.5, [seen("A", 0, [-6]), seen("B", 0, [-1]), seen("B", 1, [-1e13])], -1 - 6 / 2),
        (0.5, [seen("A", 0, [6])], -1),  # nor more than its initial value
        (1, [seen("B", 0, [-4])], -1 - 4),
        (1, [seen("A", 0, [-1], "A")], -1),  # nothing is known
    ],
)
def test_an_unknown_future_is_worth_no_more_than_the_known_ones(gamma, known, value):
    assert planned([*known, seen("A", 1, [-1], "unlogged")], gamma)["A", 1] == approx(value)


def test_an_outcome_that_a_scan_gives_twice_counts_once():
    learner = tabq.Learner(1, remember=True, gamma=0.5)
    # These two words have the same CRC-32, which is the first key by which outcomes are grouped.
    transitions = [("plumless", 1, 1), ("buckeroo", 3, 1), ("B", 2, 1), ("B", 6, 2)]
    learner.learn(
        [{"state": "A", "action": 0, "reward": r, "next_state": to, "duration": d} for to, r, d in transitions]
    )
    learner.learn([{"state": "B", "action": 0, "reward": 16, "terminated": True}])
    table = learner._table()
    for name, tally in table.outcomes.items():
        plan = make_plan(table, [PackedPage(table.outcomes), PackedPage({}), PackedPage({name: tally})], 60)
        assert dict(zip(plan.states, plan.q)) == {b'"A"': (1 + 3 + 2 + 6 + 8 + 4) / 4, b'"B"': 16}
