"""Advice is given when a run goes wrong, and only then."""

import json
import random
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo.classic.tictactoe.tictactoe import env as tic_tac_toe

import tabq


def get_advice_codes(agent):
    return [each["code"] for each in agent.info().advice]


def visit_states(agent, states, **fields):
    columns = {"state": states, "next_state": states, "action": [0] * len(states), "reward": [1] * len(states)}
    agent.learn(columns | {name: [value] * len(states) for name, value in fields.items()})


def test_states_that_stop_repeating_late_in_a_run_are_noticed_and_then_cleared(new_agent):
    agent, familiar = new_agent(gamma=0.9), [n % 20 for n in range(100_000)]
    visit_states(agent, familiar)
    assert get_advice_codes(agent) == []
    visit_states(agent, list(range(20, 2020)))
    assert get_advice_codes(agent) == get_advice_codes(agent.pull()) == ["states_never_repeat"]
    visit_states(agent, familiar[:200])
    assert get_advice_codes(agent) == []


def test_tiles_that_are_too_fine_never_repeat_either():
    learner, rng = tabq.Learner(1, bins=[{"width": 1e-7}], tilings=4), random.Random(0)
    visit_states(learner, [rng.random() for _ in range(1000)])
    assert get_advice_codes(learner) == ["states_never_repeat"]


def test_narrow_tiles_and_clipping_name_the_field():
    source = random.Random(0)
    narrow = tabq.Learner(1, bins={"heat": [{"width": 0.015}] * 2}, tilings=16)
    visit_states(narrow, [{"heat": [source.random(), source.random()]} for _ in range(4000)])
    assert get_advice_codes(narrow) == ["narrow_tiles"]
    clipped = tabq.Learner(1, bins={"heat": {"low": 0, "high": 1, "count": 2}})
    visit_states(clipped, [{"heat": 5}] * 300)
    assert all("state['heat']" in each.info().advice[0]["detail"] for each in (narrow, clipped))


def test_narrow_tiles_come_with_the_range_of_each_field(new_agent):
    source, bins = random.Random(0), {"heat": {"width": 0.01}, "load": {"width": 1}}
    states = [{"heat": source.uniform(10, 20), "load": source.uniform(0, 4)} for _ in range(4000)]
    for agent in (new_agent(1, bins=bins, tilings=16), tabq.Learner(1, bins=bins, tilings=16)):
        visit_states(agent, states)
        [advice] = agent.info().advice
        assert "these: state['heat'] ranges from about 10 to 20, over" in advice["detail"]


def test_clipping_names_only_the_field_at_fault(new_agent):
    bins = {name: {"low": 0, "high": 1, "count": 2} for name in ("heat", "load", "speed")}
    for agent in (new_agent(1, bins=bins), tabq.Learner(1, bins=bins)):
        visit_states(agent, [{"heat": 0.5, "load": 7, "speed": 0.5}] * 300)
        assert "(most recently state['load'], whose limits are 0 and 1)" in agent.info().advice[0]["detail"]


@pytest.mark.parametrize(("highest", "expected"), [(10, []), (20, ["clipped"])])
def test_values_beyond_the_limits_of_their_bins(new_agent, highest, expected):
    agent = new_agent(bins=[{"low": 0, "high": 9, "count": 3}])
    visit_states(agent, [n % (highest + 1) for n in range(1000)])
    assert get_advice_codes(agent) == expected


@pytest.mark.parametrize(
    ("settings", "fields", "expected"),
    [
        ({}, {}, ["never_ends"]),
        ({"gamma": 0.9}, {"duration": 60}, ["never_ends"]),
        ({"gamma": 0.9}, {}, []),
        ({"labels": {"discount": "task"}}, {}, []),
        ({"objective": "average_reward"}, {"duration": 60}, []),
        ({}, {"truncated": True}, []),
    ],
)
def test_a_task_that_never_ends(settings, fields, expected):
    learner = tabq.Learner(1, **settings)
    visit_states(learner, [0] * 5000, **fields)
    assert get_advice_codes(learner) == expected


def test_the_warning_points_at_the_callers_line(new_agent):
    clipping = {"actions": 3, "bins": [{"low": 5, "high": 6, "count": 2}] * 2}
    for agent in new_agent(**clipping), tabq.Learner(**clipping):
        with pytest.warns(tabq.Advice) as caught:
            tabq.train(agent, gym.make("MountainCar-v0"), 300)
            with agent.actor() as actor:
                actor.observe([0, 0], 0, 1, [0, 0])
        assert [(each.message.code, each.filename) for each in caught] == [("clipped", __file__)] * 2


def test_the_commands_print_advice_and_the_reward_rate(command, new_agent, name):
    agent = new_agent(objective="average_reward")
    visit_states(agent, list(range(1000)))
    shown = command("show", agent.id).stdout
    assert "Advice (states_never_repeat)" in shown
    assert f"Reward rate: {agent.info().reward_rate:.4g}" in shown
    assert "advice: states_never_repeat" in command("agents", "--prefix", name).stdout
    trained = command("train", name, "--env", "MountainCar-v0", *["--bin", "5,6,2"] * 2, "--steps", 1000, "--json")
    assert [each["code"] for each in json.loads(trained.stdout)["advice"]] == ["clipped"]
    assert "Advice" not in trained.stderr


PRICES = np.array([[[p * (p <= q), q * (q <= p)] for q in range(1, 16)] for p in range(1, 16)])
GRIDS_AND_CARDS = ["Taxi-v4", "CliffWalking-v1", "FrozenLake8x8-v1", "Blackjack-v1"]
CONTROL = ["MountainCar-v0", "CartPole-v1", "Acrobot-v1", "Pendulum-v1"]
HEALTHY = {
    **{task: partial(gym.make, task) for task in GRIDS_AND_CARDS + CONTROL},
    "execution": tabq.envs.Execution,
    "tic-tac-toe": tic_tac_toe,
    "prisoner's dilemma": lambda: tabq.envs.RepeatedGame([[[3, 3], [0, 5]], [[5, 0], [1, 1]]]),
    "prices": lambda: tabq.envs.RepeatedGame(PRICES),
}


@pytest.mark.parametrize("task", HEALTHY)
def test_a_healthy_run_gets_none_early_or_late(task):
    env = HEALTHY[task]()
    settings = tabq.settings_for(env) | ({"gamma": 0.95} if isinstance(env, tabq.envs.RepeatedGame) else {})
    names = getattr(env, "possible_agents", None)
    players = {name: tabq.Learner(**settings) for name in names} if names else tabq.Learner(**settings)
    with warnings.catch_warnings(action="error", category=tabq.Advice):
        for steps in 200, 200, 600, 4200:
            assert tabq.train(players, env, steps, seed=0).steps == steps
