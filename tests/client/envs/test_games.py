"""`MarkovGame`, `FunctionalEnv` and `RandomMatching`, as ordinary environments."""

import copy
import pickle
from collections import Counter

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pytest import approx

import tabq
from tabq.envs import FunctionalEnv, MarkovGame, RandomMatching, RepeatedGame
from tests.client.training.test_games import GAMES
from tests.support.games import assign_players

BANDIT = {"transitions": [[0, 1], [1, 1]], "rewards": [[[0], [5]], [[0], [0]]]}


def start_at_zero(rng, params):
    return 0


@pytest.mark.parametrize("name", GAMES)
def test_a_game_keeps_to_pettingzoos_api_and_can_be_copied(name):
    parallel_api_test(game := GAMES[name](), num_cycles=30)
    parallel_seed_test(GAMES[name], num_cycles=30)
    game.reset(seed=0)
    copies = pickle.loads(pickle.dumps(game)), copy.deepcopy(game)
    first, *others = [each.step(dict.fromkeys(each.agents, 1)) for each in (game, *copies)]
    assert others == [first, first]
    assert first[0]["player_0"] in game.observation_space("player_0")


@pytest.mark.filterwarnings("ignore:.*render modes")
def test_one_player_keeps_to_gymnasiums_api():
    def draw_reward(state, actions, rng, params):
        return state + actions[0], rng.normal(), state > 3

    check_env(MarkovGame(**BANDIT, terminal=[False, True]), skip_render_check=True)
    check_env(FunctionalEnv(start_at_zero, draw_reward, [2]), skip_render_check=True)


def test_transitions_follow_their_probabilities():
    game = MarkovGame([[[0.25, 0, 0.75]], [[0, 1, 0]], [[0, 0, 0]]], np.ones((3, 1, 1)), [1, 0, 0], terminal=[2])
    lengths = tabq.evaluate("random", game, 4000, seed=0).returns
    assert np.mean(lengths) == approx(4 / 3, abs=0.03)


@pytest.mark.parametrize(
    "argument",
    [
        {"transitions": [[0, 2], [1, 1]]},
        {"transitions": [[0, 0.5], [1, 1]]},
        {"transitions": np.full((2, 2, 2), 0.4)},
        {"transitions": [0, 1]},
        {"rewards": [[0, 5], [0, 0]]},
        {"rewards": np.full((2, 2, 1), np.inf)},
        {"initial_distribution": [0.5, 0.6]},
        {"terminal": [7]},
        {"terminal": [True, True]},
        {"active": [1, 1]},
        {"observations": [[0.5], [1]]},
        {"max_steps": 0},
    ],
    ids=str,
)
def test_an_invalid_array_is_named(argument):
    with pytest.raises(tabq.InvalidRequest, match=f"^{next(iter(argument))}: must"):
        MarkovGame(**BANDIT | argument)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda state, actions, rng, params: (Counter(), 0, False), "cannot be compiled by numba"),
        (lambda state, actions, rng, params: (0.5, (0, 0), False), "must return a state that is an integer or"),
        (lambda state, actions, rng, params: ((0, 0), (0, 0), False), "must return a state that is an integer, as"),
        (lambda state, actions, rng, params: (0, "win", False), "must return rewards"),
        (lambda state, actions, rng, params: (0, (0, 0)), "must return .next_state, rewards, terminated"),
        (lambda state, actions, rng, params: (0, np.zeros(3), False), "must return 2 finite reward"),
        (lambda state, actions, rng, params: (0, [1 / state, 0.0], False), "raised ZeroDivisionError"),
    ],
)
def test_an_invalid_function_is_named(step, cause):
    with pytest.raises(tabq.InvalidRequest, match=f"step: the function '<lambda>' {cause}"):
        tabq.evaluate("random", FunctionalEnv(start_at_zero, step, [2, 2]), 1, max_steps=1)


def test_a_changed_constant_is_compiled_again():
    def make_env(reward):
        return FunctionalEnv(start_at_zero, lambda state, actions, rng, params: (0, reward, True), [1])

    assert [tabq.evaluate("random", make_env(reward), 1).returns for reward in (1, 2)] == [[1], [2]]


def test_pairs_are_uniform_and_nobody_meets_itself():
    population = RandomMatching(RepeatedGame(np.stack(np.indices((4, 4))[::-1], axis=-1), 0), 4)
    population.reset(seed=0)
    opponents = Counter(population.step(assign_players(0, 1, 2, 3))[1]["player_0"] for _ in range(1500))
    assert opponents == {other: approx(500, abs=60) for other in (1, 2, 3)}


def test_a_matched_player_sees_its_own_action_first():
    population = RandomMatching(RepeatedGame(np.zeros((2, 2, 2))), 2)
    for seed in range(8):
        population.reset(seed=seed)
        assert population.step(assign_players(0, 1))[0] == assign_players((0, 1), (1, 0))
    with pytest.raises(tabq.InvalidRequest, match=r"player_count: must be a multiple of 2 \(got 5\)"):
        RandomMatching(population.game, 5)
