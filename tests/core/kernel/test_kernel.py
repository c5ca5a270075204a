"""The compiled rules and policies, called directly, against paper arithmetic."""

import math
import random

import numpy as np
import pytest
from pytest import approx

import tabq
from tabq_core.kernel import numerics, policies, rows
from tabq_core.kernel.algorithms import double_q, wolf_phc
from tests.support.reference import make_transition


def create_floats(*values):
    return np.array(values, float)


def create_flags(*values):
    return np.array(values, np.uint8)


def compute_probabilities(policy, *arguments):
    weights = np.full(len(arguments[-1]), np.nan)
    return (weights / policy(*arguments, weights)).tolist()


def test_the_discounted_target():
    learner = tabq.Learner(1, gamma=0.25, initial_q=3)
    assert learner.step("A", 0, 0.5, "B").target == 0.5 + 0.75


def test_the_best_is_the_first_among_the_feasible():
    q, mask = create_floats(9, -2, -1, -1), create_flags(0, 1, 1, 1)
    assert (rows.get_best_value(q, mask), rows.get_best_action(q, mask)) == (-1, 2)


def test_greedy_choice_shares_ties():
    assert compute_probabilities(policies.fill_greedy_weights, create_floats(9, 1, 2, 2), create_flags(0, 1, 1, 1)) == [
        0,
        0,
        0.5,
        0.5,
    ]


def test_softmax_weighs_by_the_exponential():
    q = create_floats(1e308, 1000, 1000 + 2 * math.log(3))
    assert compute_probabilities(policies.fill_softmax_weights, q, 2.0, create_flags(0, 1, 1)) == approx(
        [0, 0.25, 0.75]
    )


@pytest.mark.parametrize(("confidence", "expected"), [(0.6, [1, 0, 0]), (0.7, [0, 1, 0])])
def test_ucb_adds_its_doubt(confidence, expected):
    """With ln(seen) 4, the scores are 1 + c / 2 and 2c, which meet at c = 2/3."""
    q, visits = create_floats(1, 0, -9), create_floats(16, 1, 0)
    assert (
        compute_probabilities(policies.fill_ucb_weights, q, visits, math.exp(4), confidence, create_flags(1, 1, 0))
        == expected
    )
    assert compute_probabilities(
        policies.fill_ucb_weights, q, visits, math.exp(4), confidence, create_flags(1, 1, 1)
    ) == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize(("visits", "expected"), [(2, [0, 1]), (4, [0.5, 0.5]), (5, [1, 0]), (0, [0, 1])])
def test_steering_adds_a_bonus_that_fades(visits, expected):
    assert (
        compute_probabilities(
            policies.fill_steered_weights,
            create_floats(1, 0),
            create_floats(1, visits),
            create_floats(0, 4),
            False,
            create_flags(1, 1),
        )
        == expected
    )


def test_a_mixed_policy_is_played_among_the_feasible():
    assert compute_probabilities(
        policies.fill_mixed_weights, create_floats(0.5, 0.125, 0.375), create_floats(0, 0, 0), create_flags(0, 1, 1)
    ) == [0, 0.25, 0.75]
    assert compute_probabilities(
        policies.fill_mixed_weights, create_floats(1, 0, 0), create_floats(0, 2, 1), create_flags(0, 1, 1)
    ) == [
        0,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("average", "after"), [((0, 0.5, 0.5), [0.625, 0.375, 0]), ((1, 0, 0), [0.75, 0.25, 0])], ids=["winning", "losing"]
)
def test_wolf_climbs_slowly_while_it_wins(average, after):
    """Each other action gives half of 0.25, or of 0.5, and no more than it has."""
    policy, mean = create_floats(0.5, 0.5, 0), create_floats(*average)
    wolf_phc._climb_policy(create_floats(1, 0, 0), policy, mean, create_flags(1, 1, 1), 2.0, 0.25, 0.5)
    assert (policy.tolist(), mean.tolist()) == (after, ((create_floats(0.5, 0.5, 0) + average) / 2).tolist())


def test_double_qs_twins_alternate():
    learner = tabq.Learner(1, algorithm="double_q", alpha=1)
    twins = []
    for reward in 1, 2, 3:
        learner.step(0, 0, reward, terminated=True)
        twins.append(learner._own.arrays.cells[learner._own.find(0)[0], [double_q.FIRST, double_q.SECOND], 0].tolist())
    assert twins == [[1, 0], [1, 2], [3, 2]]


def test_a_pick_never_falls_on_a_weight_of_zero():
    assert [numerics.pick_weighted_index(create_floats(0, 1, 0, 2, 0), share) for share in (0.0, 0.99, 1.0, 3.0)] == [
        1,
        1,
        3,
        3,
    ]


def test_a_dot_product_is_rounded_once():
    source, scratch = random.Random(0), np.zeros(numerics.MAX_PARTIALS)
    cases = [
        [1e100, 1, -1e100],
        [1, 2**-53, 2**-200],
        [1, 2**-53, -(2**-200)],
        [2.0**n for n in range(-1070, 1020, 54)],
    ]
    cases += [[source.choice([-1, 1]) * 2.0 ** source.randrange(-60, 60) for _ in range(9)] for _ in range(500)]
    for terms in cases:
        assert numerics.compute_exact_dot(create_floats(*terms), np.ones(len(terms)), scratch) == math.fsum(terms)


# These rules read a whole table, which Python cannot pass to them, so a learner does.


@pytest.mark.parametrize(
    ("algorithm", "continuation"), [("q_learning", 4), ("wolf_phc", 4), ("sarsa", 2), ("expected_sarsa", 3.5)]
)
def test_what_the_next_state_is_worth(algorithm, continuation):
    learner = tabq.Learner(3, algorithm=algorithm, alpha=0.5, gamma=0.5, epsilon=0.5)
    learner.set_q({"A": [1, 0, 0], "B": [2, 4, 8]})
    result = learner.step("A", 0, 3, "B", next_mask=[1, 1, 0], next_action=0, duration=2)
    assert (result.continuation, result.new_q) == (continuation, 1 + (3 + continuation / 4 - 1) / 2)


@pytest.mark.parametrize(("algorithm", "first"), [("sarsa", 0.25), ("q_learning", 0)])
def test_a_trace_shares_an_error_and_watkins_cuts_it_at_an_exploratory_action(algorithm, first):
    """The last error is 8. Each step back takes a quarter, and alpha a half."""
    learner = tabq.Learner(2, algorithm=algorithm, alpha=0.5, gamma=0.5, trace=0.5)
    learner.set_q({"B": [0, 2]})
    reward = -1 if algorithm == "q_learning" else 0  # so that the first error is 0 too
    learner.learn(
        [
            make_transition("A", 0, reward, "B", next_action=0),
            make_transition("B", 0, 0, "C", next_action=0),
            make_transition("C", 0, 8),
        ]
    )
    assert [learner.q(state)[0] for state in "ABC"] == [first, 1, 4]
