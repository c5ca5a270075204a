"""`dyna_q` and automatic bins: what they choose, and what they learn."""

import random

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import tabq
from tabq_core.planning.dyna.forest import fit_forest, predict_means
from tabq_core.tables.learning import create_rng_state


def create_dyna(actions=2, **settings):
    return tabq.Learner(actions, algorithm="dyna_q", **settings)


def generate_drift(count, describe=lambda position, rng: position, sign=1):
    """A point moves left or right by about 0.1, and costs its distance from 0. `describe` makes the state."""
    rng, log = random.Random(0), []
    position = 0.5
    state = describe(position, rng)
    for _ in range(count):
        action = rng.randrange(2)
        position = min(1.0, max(-1.0, position + sign * (0.2 * action - 0.1) + rng.gauss(0, 0.01)))
        next_state = describe(position, rng)
        log.append({"state": state, "action": action, "reward": -abs(position), "next_state": next_state})
        state = next_state
    return log


def get_greedy_actions(learner, *states):
    return [learner.act(state, greedy=True).action for state in states]


def test_a_tree_recovers_a_linear_function_on_both_sides_of_a_jump():
    features = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    outputs = (2 * features[:, 0] - features[:, 1] + 5 * (features[:, 0] > 0.3))[:, None]
    forest = fit_forest(features, outputs, np.zeros(2000, int), 2, 1, create_rng_state(0))
    means, leaves = predict_means(forest, np.array([0, 0, 1]), np.array([[-0.5, 0.5], [0.8, 0.0], [0.0, 0.0]]))
    assert means[:2, 0] == approx([-1.5, 6.6], abs=0.01)
    assert leaves[2] == -1


def test_discrete_states_get_the_exact_solution_of_their_model():
    learner = create_dyna(gamma=0.5)
    episode = [
        {"state": "A", "action": 0, "reward": 1, "next_state": "B"},
        {"state": "B", "action": 1, "reward": 8, "terminated": True},
    ]
    learner.learn(episode * 50)
    assert (learner.q("A")[0], learner.q("B")[1], learner.info().planned_at) == (5, 8, 100)
    assert learner.info().fitted_bins is None


def test_planned_tile_values_approach_the_exact_ones():
    rng, learner = random.Random(0), create_dyna(gamma=0.5)
    states = [rng.random() for _ in range(1001)]
    learner.learn({"state": states[:-1], "action": [0, 1] * 500, "reward": [1, 3] * 500, "next_state": states[1:]})
    assert learner.q(0.5) == approx([4, 6], abs=0.15)


@pytest.mark.parametrize(
    ("describe", "expected_bins"),
    [
        (lambda position, rng: [position * 1e6 + 3e7], [{"width": 160_000}]),
        (lambda position, rng: [7.5, position, rng.random()], [{"ignore": True}, {"width": 0.16}, {"ignore": True}]),
        (
            lambda position, rng: {"x": position, "side": "100%" if position > 0 else "low", "on": True},
            {"x": {"width": 0.16}},
        ),
        (lambda position, rng: {"pose": [[position], [0]]}, {"pose": [{"width": 0.16}, None]}),
    ],
)
def test_bins_follow_the_fields_and_the_policy_is_right(describe, expected_bins):
    learner, rng = create_dyna(gamma=0.9), random.Random(1)
    learner.learn(generate_drift(1000, describe))
    assert learner.info().fitted_bins == expected_bins
    assert get_greedy_actions(learner, *(describe(position, rng) for position in (-0.7, -0.3, 0.3, 0.7))) == [
        1,
        1,
        0,
        0,
    ]


def test_an_unpredictable_field_that_matters_is_kept():
    rng, learner = random.Random(0), create_dyna(gamma=0)
    states = [[rng.random(), rng.random()] for _ in range(3001)]
    actions = [rng.randrange(2) for _ in range(3000)]
    rewards = [int(rng.random() < (state[0] if action else 0.5)) for state, action in zip(states, actions)]
    learner.learn({"state": states[:-1], "action": actions, "reward": rewards, "next_state": states[1:]})
    assert [next(iter(each)) for each in learner.info().fitted_bins] == ["width", "ignore"]
    assert get_greedy_actions(learner, [0.1, 0.5], [0.9, 0.5]) == [0, 1]


@pytest.mark.parametrize("bins", [[{"width": 0.2}], [{"low": -1, "high": 1, "count": 10}]])
@pytest.mark.parametrize("tilings", [1, 6])
def test_given_bins_are_planned_in(bins, tilings):
    learner = create_dyna(bins=bins, tilings=tilings, gamma=0.9)
    learner.learn(generate_drift(1000))
    assert get_greedy_actions(learner, -0.7, 0.7) == [1, 0]
    assert sum(sum(row.visits) for row in learner.rows()) == 1000 * tilings


@pytest.mark.parametrize("objective", ["discounted", "average_reward"])
@pytest.mark.parametrize("describe", [lambda rng: "s", lambda rng: rng.random()])
def test_durations_and_masks_count(objective, describe):
    """Action 0 pays 3 in 6 units of time, and action 1 pays 1 in 1. Action 2 pays more, but is no longer feasible."""
    rng, learner = random.Random(0), create_dyna(3, objective=objective)
    states, actions = [describe(rng) for _ in range(601)], [rng.randrange(2) for _ in range(600)]
    columns = {"reward": [3 - 2 * each for each in actions], "duration": [6 - 5 * each for each in actions]}
    learner.learn(
        columns | {"state": states[:-1], "action": actions, "next_state": states[1:], "mask": [[1, 1, 0]] * 600}
    )
    assert get_greedy_actions(learner, describe(rng)) == [1]


def test_with_only_costs_the_greedy_policy_avoids_what_was_never_tried():
    learner = create_dyna(3, gamma=0.9)
    learner.learn(generate_drift(1000))
    assert 2 not in get_greedy_actions(learner, *np.linspace(-1, 1, 41))


@pytest.mark.parametrize("describe", [lambda position, rng: position, lambda position, rng: str(round(position * 10))])
def test_a_change_of_dynamics_is_reported_and_followed(describe):
    learner = create_dyna(gamma=0.9)
    learner.learn(generate_drift(2000, describe))
    assert learner.info().advice == []
    learner.learn(generate_drift(600, describe, sign=-1))
    [advice] = learner.info().advice
    assert advice["code"] == "dynamics_changed"
    assert int(advice["detail"].split("step ")[1].split(", ")[0].replace(",", "")) == approx(2000, abs=100)
    assert get_greedy_actions(learner, describe(0.5, None)) == [1]


def test_mountain_car_is_solved_in_4000_steps():
    learner, env = create_dyna(3), gym.make("MountainCar-v0")
    tabq.train(learner, env, 4000, seed=0)
    assert tabq.evaluate(learner, env, 20, seed=0).mean_return > -115


def test_automatic_bins_are_refitted_as_if_they_had_been_given():
    log, automatic = generate_drift(800), tabq.Learner(2, bins="auto")
    for transition in log:
        automatic.step(**transition)
    settings = automatic.info().settings
    given = tabq.Learner(
        2, bins=settings["fitted_bins"], **{name: settings[name] for name in ("tilings", "alpha", "trace")}
    )
    given.learn(log)
    assert dict(automatic.table()) == dict(given.table())


def test_values_that_overflow_leave_the_agent_working():
    learner = create_dyna(1)
    for index in range(101):
        learner.step("A", 0, 1e307 * (-1) ** (index == 0) / 10, "A")
    assert np.isfinite(learner.q("A")).all() and learner.info().steps == 101


def test_many_dimensions_get_advice():
    states, learner = np.random.default_rng(0).normal(size=(201, 12)).cumsum(axis=0), create_dyna(1)
    learner.learn({"state": states[:-1], "action": [0] * 200, "reward": states[1:, 0], "next_state": states[1:]})
    assert "many_dimensions" in [each["code"] for each in learner.info().advice]


def test_the_model_error_is_not_diluted_by_outcomes_that_never_occur():
    rng, learner = np.random.default_rng(0), create_dyna(1)
    learner.learn(
        {"state": rng.random((600, 4)), "action": [0] * 600, "reward": rng.random(600), "terminated": [True] * 600}
    )
    assert learner.info().model_error > 0.8
