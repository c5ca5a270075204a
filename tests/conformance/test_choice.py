"""Choosing actions."""

import math
from collections import Counter

import pytest
from pytest import approx


@pytest.fixture
def draws(client):
    def draw(agent, count=2000, **request):
        return client.calls({"agent": agent, "act": {"state": 0, "seed": seed, **request}} for seed in range(count))

    return draw


narrow_and_wide = pytest.mark.parametrize("extra", [0, 100])  # wide rows are searched by NumPy


@narrow_and_wide
def test_ties_are_broken_evenly(new_agent, draws, extra):
    results = draws(new_agent(4 + extra, initial_q=[1, 0, 1, 0] + [0] * extra), greedy=True, epsilon=1)
    assert Counter(result.action for result in results) == approx({0: 1000, 2: 1000}, abs=120)
    assert {(result.explored, result.probability) for result in results} == {(False, 0.5)}


@narrow_and_wide
def test_a_mask_limits_greedy_choice_and_exploration(new_agent, draws, extra):
    agent, mask = new_agent(4 + extra, initial_q=[9, 1, 9, 2] + [2] * extra), [0, 1, 0, 1] + [0] * extra
    assert {result.action for result in draws(agent, 50, mask=mask, greedy=True)} == {3}
    results = draws(agent, mask=mask, epsilon=0.5)
    assert {(result.action, result.probability) for result in results} == {(1, 0.25), (3, 0.75)}
    assert sum(result.action == 1 for result in results) == approx(500, abs=100)


def test_one_seed_on_every_step_still_explores_half_the_time(new_agent, client):
    step = {"state": 0, "action": 0, "reward": 0, "next_state": 0, "seed": 7}
    runs = []
    for agent in (new_agent(epsilon=0.5), new_agent(epsilon=0.5)):
        runs.append([result.explored for result in client.calls([{"agent": agent, "step": step}] * 2000)])
        assert sum(runs[-1]) == approx(1000, abs=120)
    assert runs[0] != runs[1]


def test_a_seeded_draw_repeats_until_the_agent_steps(new_agent):
    agent = new_agent(1000, epsilon=1)
    assert len({agent.act(0, seed=3).action for _ in range(10)}) == 1
    assert agent.step(1, 0, 0, 0, seed=3).next_action == agent.act(0, seed=3).action


def test_softmax_follows_its_formula(new_agent, draws):
    results = draws(new_agent(3, policy="softmax", temperature=2, initial_q=[0, 2, 50]), mask=[1, 1, 0])
    low = 1 / (1 + math.e)
    assert {result.action: result.probability for result in results} == approx({0: low, 1: 1 - low})
    assert sum(result.explored for result in results) == approx(2000 * low, abs=100)


@pytest.mark.parametrize(
    ("temperature", "expected_probability"), [(0, 1), (5e-324, 1), (1, 1), (1e308, 1 / (1 + math.exp(-1)))]
)
def test_softmax_never_overflows(new_agent, draws, temperature, expected_probability):
    results = draws(new_agent(policy="softmax", temperature=temperature, initial_q=[5e307, -5e307]), 50)
    assert max(result.probability for result in results) == approx(expected_probability)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"kind": "linear", "over": 2, "per": "step"}, [1, 0.6, 0.2, 0.2]),
        ({"kind": "exponential", "factor": 0.5, "per": "episode"}, [1, 1, 0.5, 0.5]),
        ({"kind": "power", "exponent": 1, "per": "visit"}, [1, 1 / 2, 1 / 2, 1 / 3]),
    ],
)
def test_schedules_count_finished_units(new_agent, schedule, expected):
    agent = new_agent(epsilon={"start": 1, "end": 0.2, **schedule})
    seen = [agent.act("A").epsilon]
    for state, truncated in [("A", False), ("B", True), ("A", False)]:
        agent.step(state, 0, 0, "A", truncated=truncated)
        seen.append(agent.act("A").epsilon)
    assert seen == approx(expected)


def test_acting_writes_nothing(new_agent, client, store):
    agent = new_agent()
    changes = store.client.info("persistence")["rdb_changes_since_last_save"]
    assert len(client.calls({"agent": agent, "act": {"state": state}} for state in range(10_000))) == 10_000
    agent.act("alone")
    assert store.client.info("persistence")["rdb_changes_since_last_save"] == changes


def test_steering_tries_the_untried_unless_epsilon_is_zero(new_agent, draws):
    agent = new_agent(3, remember=True)
    agent.step(0, 0, 5, terminated=True)
    assert {result.action for result in draws(agent, 200) if not result.explored} == {1, 2}
    assert {result.action for result in draws(agent, 20, epsilon=0)} == {0}
    agent.configure(steer=False)
    assert {result.action for result in draws(agent, 200) if not result.explored} == {0}
