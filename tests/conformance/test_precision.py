"""Numerical precision at bin edges, with one extreme value, and with many distinct durations."""

import json
import random

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.reference import get_learned_rows, make_transition

make = input_paths.make


def test_a_value_on_an_edge_goes_up_by_every_input_path(make):
    for agent, give in input_paths.iterate_input_paths(make, alpha=1, bins=[{"low": 0, "high": 100, "count": 100}]):
        give(agent, [make_transition(state, 0, state) for state in (29, 57, 58)])
        assert get_learned_rows(agent) == {29: [29, 0], 57: [57, 0], 58: [58, 0]}
        assert agent.q(29) == agent.q(29.99) == agent.table()[29.0] == [29, 0]
        assert agent.q(np.nextafter(29, 0)) == [0, 0]


@pytest.mark.parametrize(
    ("bin", "edges"),
    [
        ({"low": 0, "high": 100, "count": 100}, range(100)),
        ({"low": 0, "high": 1, "count": 100}, [n / 100 for n in range(100)]),
        ({"low": -2.4, "high": 2.4, "count": 48}, [n / 10 for n in range(-24, 24)]),
        ({"low": 1e6, "high": 1e6 + 7, "count": 70}, [(10**7 + n) / 10 for n in range(70)]),
        ({"width": 0.1}, [n / 10 for n in range(100)]),
        ({"edges": [0.1, 0.3, 29]}, [-1, 0.1, 0.3, 29]),
    ],
)
def test_each_edge_begins_its_own_bin(bin, edges):
    learner = tabq.Learner(1, alpha=1, bins=[bin])
    learner.learn([make_transition(edge, 0, at) for at, edge in enumerate(edges)])
    assert get_learned_rows(learner) == {at: [at] for at in range(len(edges))}
    assert [learner.q(np.nextafter(edge, -np.inf)) for edge in edges[1:]] == [[at] for at in range(len(edges) - 1)]


@pytest.mark.parametrize("ends", [False, True])
def test_one_huge_reward_affects_only_its_own_point_of_history(make, ends):
    log = [make_transition(0, 0, -1e18)] + [make_transition(1, 0, 1, None if ends else 1)] * 599
    for agent, give in input_paths.iterate_input_paths(make, alpha=1, gamma=0):
        give(agent, log[:5])
        agent.learn(log[5:])
        first, *later = agent.pull().history()
        assert first["mean_reward"] == approx(-1e18 / first["steps"])
        assert {(point["mean_reward"], point["mean_return"], point["mean_abs_td_error"]) for point in later} == {
            (1, 1 if ends else None, 0)
        }


class Cliff(gym.Env):
    """Pays -1e18 once, and then 1 for ever."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)
    P = {0: {0: [(1.0, 1, -1e18, False)]}, 1: {0: [(1.0, 1, 1.0, False)]}}  # noqa: RUF012
    initial_state_distrib = np.array([1.0, 0.0])

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        _, self.state, reward, _ = self.P[self.state][0][0]
        return self.state, reward, False, False, {}


@pytest.mark.parametrize("wrap", [lambda env: env, tabq.envs.Tabular], ids=["stepped", "compiled"])
def test_one_huge_reward_affects_only_its_own_record_of_a_run(wrap):
    records = []
    tabq.train(tabq.Learner(1), wrap(Cliff()), 30, every=10, callback=records.append)
    assert [record["mean_reward"] for record in records] == [-1e17, 1, 1]


def test_a_huge_penalty_leaves_a_plan_exact(make):
    agent = make(remember=True, tried_only=True)
    agent.learn(
        [make_transition(cell, 0, -1, cell + 1 if cell < 29 else None) for cell in range(30)]
        + [make_transition(0, 1, -1e13)]
    )
    agent.plan()
    assert agent.q(0) == approx([-(1 - 0.99**30) / 0.01, -1e13], rel=1e-12)


@pytest.mark.filterwarnings("ignore::tabq.Advice")
@pytest.mark.parametrize(
    "draw",
    [
        lambda source: source.uniform(0.01, 300),
        lambda source: source.expovariate(0.2),
        lambda source: (now := source.uniform(0, 1e4)) + 0.1 - now,
    ],
    ids=["even", "exponential", "rounded"],
)
def test_random_durations_are_one_outcome_and_plan_correctly_under_any_gamma(make, draw):
    source = random.Random(0)
    durations = [draw(source) for _ in range(5000)]
    agent = make(1, remember=True, gamma=0.9)
    agent.learn([make_transition("A", 0, 1, "A", duration=duration) for duration in durations[:4000]])
    input_paths.by_actor(agent, [make_transition("A", 0, 1, "A", duration=duration) for duration in durations[4000:]])
    head, _, outcome, _ = input_paths.export_to_bytes(agent).splitlines()
    assert (json.loads(head)["outcomes"], json.loads(outcome)["count"]) == (1, 5000)
    assert len(outcome) < 3000
    for gamma in (0.9, 0.1, 0.5, 0.999):
        agent.configure(gamma=gamma)
        agent.plan()
        assert agent.q("A") == approx([1 / (1 - np.mean(gamma ** np.array(durations)))], rel=1e-10)


def test_a_few_durations_plan_exactly_under_any_gamma(make):
    agent = make(1, remember=True, gamma=0.9)
    agent.learn(
        [make_transition("A", 0, 0, "B", duration=duration) for duration in (1, 2, 2, 3)]
        + [make_transition("B", 0, 32)]
    )
    agent.configure(gamma=0.5)
    agent.plan()
    assert agent.q("A") == approx([(16 + 8 + 8 + 4) / 4], rel=1e-14)


@pytest.mark.parametrize("huge", [{"reward": 1e308}, {"reward": -1e300, "weight": 1e9}])
def test_a_reward_too_large_to_remember_is_refused_at_once_and_alone(make, huge):
    for agent, give in input_paths.iterate_input_paths(make, alpha=0.5, remember=True):
        give(agent, [make_transition("A", 0, 1), make_transition("A", 1, 1e290)])
        with pytest.raises(tabq.InvalidRequest, match="scale rewards down"):
            give(agent, [make_transition("B", 0, 0) | huge])
        give(agent, [make_transition("A", 0, 3)])
        agent.plan()
        assert (agent.table(), agent.info().steps) == ({"A": [2, 1e290]}, 3)
