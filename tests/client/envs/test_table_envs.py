"""`RepeatedGame` and `Tabular`, as ordinary environments."""

import pickle
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pytest import approx

import tabq
from tabq.envs import RepeatedGame, Tabular
from tests.support.games import DILEMMA, assign_players


@pytest.mark.parametrize("memory", [0, 1, 2])
def test_a_repeated_game_keeps_to_pettingzoos_api(memory):
    payoffs = np.arange(72).reshape(2, 3, 4, 3)
    parallel_api_test(RepeatedGame(payoffs, memory), num_cycles=30)
    parallel_seed_test(lambda: RepeatedGame(payoffs, memory), num_cycles=30)


def test_the_state_is_the_last_joint_actions_oldest_first():
    game = RepeatedGame(np.arange(12).reshape(2, 3, 2), memory=2)
    assert game.reset(options={"state": (0, 1, 1, 2)})[0] == assign_players((0, 1, 1, 2), (0, 1, 1, 2))
    seen, rewards, terminated, truncated, _ = game.step(assign_players(1, 0))
    assert (seen["player_1"], rewards) == ((1, 2, 1, 0), assign_players(6, 7))
    assert terminated == truncated == assign_players(False, False)
    assert game.state() in game.observation_space("player_0")
    assert pickle.loads(pickle.dumps(game)).step(assign_players(0, 2))[0]["player_0"] == (1, 0, 0, 2)
    assert game.state() == (1, 2, 1, 0)
    assert RepeatedGame(DILEMMA, memory=0).reset()[0] == assign_players(0, 0)


def test_a_game_starts_anywhere():
    game = RepeatedGame(DILEMMA)
    starts = Counter(game.reset(seed=seed)[0]["player_0"] for seed in range(2000))
    assert starts == {state: approx(500, abs=70) for state in [(0, 0), (0, 1), (1, 0), (1, 1)]}


@pytest.mark.parametrize("payoffs", [[[3, 0], [5, 1]], [[[1, 2], [3]]], [[np.nan]], [], 5, "text", np.ones((2, 2, 3))])
def test_payoffs_of_a_wrong_form_are_refused(payoffs):
    with pytest.raises(tabq.InvalidRequest, match="payoffs"):
        RepeatedGame(payoffs)


@pytest.mark.parametrize("memory", [-1, 1.5, 40, 10**9])
def test_an_impossible_memory_is_refused(memory):
    with pytest.raises(tabq.InvalidRequest, match="memory"):
        RepeatedGame(DILEMMA, memory)


@pytest.mark.parametrize(
    "actions",
    [assign_players(0), assign_players(0, 2), assign_players(-1, 0), assign_players(0, "1"), assign_players(0, [0, 1])],
)
def test_a_wrong_action_leaves_the_game_as_it_was(actions):
    game = RepeatedGame(DILEMMA)
    with pytest.raises(tabq.InvalidRequest, match="reset"):
        game.step(assign_players(0, 0))
    game.reset(options={"state": [1, 0]})
    with pytest.raises(tabq.InvalidRequest, match="actions"):
        game.step(actions)
    assert game.state() == (1, 0)


@pytest.mark.filterwarnings("ignore:.*render modes")
@pytest.mark.parametrize("task", ["Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"])
def test_tabular_keeps_to_gymnasiums_api(task):
    check_env(Tabular(gym.make(task)), skip_render_check=True)


def test_tabular_taxi_moves_as_taxi_does():
    real, table = gym.make("Taxi-v4"), Tabular(gym.make("Taxi-v4"))
    real.action_space.seed(0)
    for seed in range(5):
        real.reset()
        real.unwrapped.s, _ = table.reset(seed=seed)
        assert real.unwrapped.initial_state_distrib[real.unwrapped.s] > 0
        ended = False
        while not ended:
            action = real.action_space.sample()
            (*expected, info), (*got, table_info) = real.step(action), table.step(action)
            assert got == expected
            assert list(table_info["action_mask"]) == list(info["action_mask"])
            ended = any(expected[2:])


def test_tabular_draws_outcomes_by_their_probabilities():
    lake = gym.make("FrozenLake-v1", success_rate=0.6)
    table, reached = Tabular(lake), Counter()
    table.reset(seed=0)
    for _ in range(3000):
        reached[table.step(1)[0]] += 1 / 3000  # down from the corner, or a slip left or right
        table.reset()
    assert reached == approx({4: 0.6, 0: 0.2, 1: 0.2}, abs=0.03)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (gym.make("CartPole-v1"), "a table `P`"),
        (gym.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
    ],
)
def test_tabular_refuses_what_the_table_does_not_show(env, cause):
    with pytest.raises(tabq.InvalidRequest, match=cause):
        Tabular(env)


@pytest.mark.parametrize("outcomes", [[], [(0.5, 1, 0, False)], [(1, 16, 0, False)], [(1, 1, np.nan, False)]])
def test_tabular_refuses_an_unsound_table(outcomes):
    lake = gym.make("FrozenLake-v1")
    lake.unwrapped.P[3][1] = outcomes
    with pytest.raises(tabq.InvalidRequest, match="add up to 1"):
        Tabular(lake)
