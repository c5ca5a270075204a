"""Minimax-Q against solved matrix games."""

import numpy as np
import pytest
from pytest import approx

import tabq


def learn_matrix(matrix, create=tabq.Learner):
    rows, columns = np.shape(matrix)
    agent = create(rows, algorithm="minimax_q", opponent_actions=columns, alpha=1, gamma=1, epsilon=0)
    agent.learn(
        [
            {"state": "A", "action": own, "opponent_action": other, "reward": float(reward), "terminated": True}
            for (own, other), reward in np.ndenumerate(matrix)
        ]
    )
    return agent


def get_value(agent, **fields):
    return agent.step("B", 0, 0, "A", opponent_action=0, **fields).continuation


def test_the_policy_and_the_value_are_those_of_the_equilibrium(new_agent):
    agent = learn_matrix([[3, -1], [-2, 1]], new_agent)
    assert agent.probabilities("A") == approx([3 / 7, 4 / 7])
    assert agent.q("A") == [-1, -2]
    assert get_value(agent) == approx(1 / 7)
    assert get_value(agent, next_mask=[0, 1]) == -2


def test_random_games_have_no_duality_gap():
    """Each value is what a policy guarantees, so the two add up to 0 only if both policies are optimal."""
    rng = np.random.default_rng(0)
    for index in range(300):
        shape = rng.integers(1, 33 if index % 30 == 0 else 7, 2)
        matrix = rng.integers(-1, 2, shape) if index % 2 else rng.normal(size=shape)
        agent, opponent = learn_matrix(matrix), learn_matrix(-matrix.T)
        assert get_value(agent) == approx((agent.probabilities("A") @ matrix).min())
        assert get_value(agent) + get_value(opponent) == approx(0, abs=1e-9)


def test_set_values_apply_to_every_opponent_action():
    agent = tabq.Learner(2, algorithm="minimax_q")
    agent.set_q({"A": [5, 7]})
    assert get_value(agent) == 7


def test_too_many_actions_are_refused():
    with pytest.raises(tabq.InvalidRequest, match=r"opponent_actions: must be at most 32 for minimax_q \(got 33\)"):
        tabq.Learner(2, algorithm="minimax_q", opponent_actions=33)
