"""Small games, and a way to make `train` step an environment that it would compile."""

import json

import gymnasium as gym
import numpy as np
from pettingzoo.utils import BaseParallelWrapper

import tabq
from tests.support import input_paths

DILEMMA = [[[3, 3], [0, 5]], [[5, 0], [1, 1]]]  # 0 cooperates


def make_zero_sum_payoffs(matrix):
    return np.stack([matrix, np.negative(matrix)], axis=-1)


def make_bandit_payoffs(*rewards):
    return [[reward] for reward in rewards]


def force_stepped_loop(env):
    return gym.Wrapper(env) if isinstance(env, gym.Env) else BaseParallelWrapper(env)


def assign_players(*players):
    return {f"player_{index}": player for index, player in enumerate(players)}


def get_export_contents(agent):
    """Returns an agent's export without timestamps, and without the traces that the service keeps until their TTL."""
    header, lines = input_paths.get_contents(agent, times=False)
    return header | {"streams": 0}, [line for line in lines if "stream" not in json.loads(line)]


def make_random_game(is_stochastic, **options):
    """Returns a game of two players with three actions each, and six states of which the last is terminal."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(6), (6, 3, 3)) if is_stochastic else rng.integers(6, size=(6, 3, 3))
    return tabq.envs.MarkovGame(transitions, rng.normal(size=(6, 3, 3, 2)), terminal=[5], **options)


def _clip_position(position, limit):
    return max(-limit, min(limit, position))


def _reset_walk(rng, params):
    return rng.integers(-1, 2), 0


def _step_walk(state, actions, rng, params):
    position = _clip_position(state[0] + actions[0] - actions[1], params[0])
    return (position, state[1] + 1), (position + rng.random(), -position), rng.random() < params[1]


def _observe_walk(state, player, params):
    return state[0] * (1 - 2 * player), state[1] % 2


def _is_walkers_turn(state, player, params):
    return state[1] % 2 == player


def make_walk(has_turns=False):
    """Returns a game in which two players push a position in opposite directions."""
    options = {"observe": _observe_walk, "active": _is_walkers_turn} if has_turns else {}
    return tabq.envs.FunctionalEnv(_reset_walk, _step_walk, [3, 3], (9, 0.1), **options)
