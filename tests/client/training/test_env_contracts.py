"""Episode limits, copies, masks and end-of-game flags, across the kinds of environment."""

import doctest
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward
from pettingzoo.utils import parallel_to_aec
from pytest import approx

import tabq
from tabq.envs import RepeatedGame, Tabular
from tests.client.training.test_pettingzoo import StaggeredPlayersEnv
from tests.support.games import DILEMMA, assign_players, make_bandit_payoffs

pytest_plugins = ["tests.support.game_fixtures"]


class ConstantRewardEnv(gym.Env):
    """Pays `reward` at each step, and terminates after `length` steps, if that is given."""

    observation_space, action_space, reward = spaces.Discrete(1), spaces.Discrete(1), 1

    def __init__(self, length=None):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, self.reward, self.step_count == self.length, False, {}


gym.register("ConstantReward-v0", ConstantRewardEnv, max_episode_steps=50)


class TurnBasedSource(StaggeredPlayersEnv):
    metadata, render_mode = {}, None

    def observation_space(self, agent):
        return spaces.Discrete(9999)

    def reset(self, seed=None, options=None):
        return super().reset()[0], {name: {} for name in self.agents}

    def step(self, actions):
        observations, _, terminated, *_ = super().step(actions)
        return (
            observations,
            dict.fromkeys(actions, 1),
            terminated,
            dict.fromkeys(actions, False),
            {n: {} for n in actions},
        )


@pytest.mark.parametrize(
    ("make_env", "expected"),
    [
        (lambda: TimeLimit(ConstantRewardEnv(), 2000), 2000),
        (lambda: TimeLimit(ConstantRewardEnv(), 45_000), 45_000),
        (lambda: ConstantRewardEnv(2000), 2000),
        (lambda: SyncVectorEnv([lambda: TimeLimit(ConstantRewardEnv(), 2000)] * 2), 2000),
        (lambda: gym.make_vec("ConstantReward-v0", 2, max_episode_steps=1000), 1000),
        (lambda: parallel_to_aec(TurnBasedSource(a=(0, 2000), b=(0, 2000))), 2000),
    ],
)
def test_evaluate_and_sweep_play_whole_episodes(make_env, expected):
    env = make_env()
    run = tabq.evaluate(tabq.Learner(**tabq.settings_for(env)), env, 1)
    assert (run.mean_return, run.cut_at) == (expected, None)
    [record] = tabq.sweep(make_env, {}, 1, 5, eval_episodes=1).runs
    assert (record["mean_return"], record.get("cut_at")) == (expected, None)


@pytest.mark.parametrize("make_env", [ConstantRewardEnv, partial(RepeatedGame, make_bandit_payoffs(1), 0)])
def test_a_default_cut_is_reported(make_env):
    run = tabq.evaluate(tabq.Learner(1), make_env(), 2)
    assert (run.returns, run.cut_at, run.stopped) == ([1000, 1000], 1000, False)
    assert tabq.evaluate(tabq.Learner(1), make_env(), 2, max_steps=5).cut_at is None
    assert tabq.sweep(make_env, {}, 1, 5, eval_episodes=1).runs[0]["cut_at"] == 1000
    assert tabq.train(tabq.Learner(1), make_env(), 5, eval_every=5, eval_episodes=1).evaluations[0]["cut_at"] == 1000


def test_max_steps_gives_each_turn_based_player_its_pending_reward():
    env = parallel_to_aec(TurnBasedSource(a=(0, 9), b=(0, 9)))
    assert [tabq.evaluate("random", env, 1, max_steps=limit).returns for limit in (4, 5)] == [[2, 2], [2, 2]]


def test_runs_in_a_vector_environment_share_no_seed():
    def score(learner, env, run):
        return {f"seed {index}": seed for index, seed in enumerate(env.np_random_seed)}

    runs = tabq.sweep(partial(gym.make_vec, "ConstantReward-v0", 4), {}, 3, 8, score=score, eval_episodes=1).runs
    assert len({run[f"seed {index}"] for run in runs for index in range(4)}) == 12


class EzPickleEnv(ConstantRewardEnv, EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        self.length, self.owner = 1, self


def test_eval_every_copies_attributes_set_after_construction():
    env = EzPickleEnv()
    env.reward = 100
    assert tabq.train(tabq.Learner(1), TimeLimit(env, 5), 2, eval_every=2).evaluations[0]["mean_return"] == 100


class ReusedArrayEnv(gym.Env):
    """Goes from 0 to 1 to 2, where it is truncated. Each step pays 1."""

    observation_space, action_space = spaces.MultiDiscrete([3]), spaces.Discrete(1)

    def __init__(self, copies=False):
        self.position, self.copies = np.zeros(1, int), copies

    def reset(self, *, seed=None, options=None):
        self.position[:] = 0
        return self.position, {}

    def step(self, action):
        self.position += 1
        return self.position.copy() if self.copies else self.position, 1, False, self.position[0] == 2, {}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_reused_observation_array_in_each_autoreset_mode(mode):
    learner, env = tabq.Learner(1, alpha=1, gamma=0.9), SyncVectorEnv([ReusedArrayEnv], autoreset_mode=mode)
    tabq.train(learner, env, 200)
    assert learner.q([0]) + learner.q([1]) == approx([1.9, 1])
    assert type(env.envs[0]) is ReusedArrayEnv


@pytest.mark.parametrize("copies", [False, True])
def test_same_step_in_subprocesses_is_refused_only_if_it_loses_the_observation(copies):
    learner = tabq.Learner(1, alpha=1, gamma=0.9)
    env = AsyncVectorEnv([partial(ReusedArrayEnv, copies)], context="fork", autoreset_mode=AutoresetMode.SAME_STEP)
    try:
        if copies:
            tabq.train(learner, env, 20)
        else:
            with pytest.raises(tabq.InvalidRequest, match="SameStep"):
                tabq.train(learner, env, 20)
    finally:
        env.close()
    assert learner.q([0]) == approx([1.9 if copies else 0])


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.MultiDiscrete([2, 2]), [1, 0, 1, 1], {(0, 0), (0, 1)}),
        (spaces.MultiDiscrete([2, 2]), np.array([[1, 0], [1, 1]]), {(0, 0), (1, 0), (1, 1)}),
        (spaces.MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1], bool), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 3]), (np.array([0, 1]), np.array([1, 0, 1])), {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 3]), [1, 0, 0, 0, 0, 1], {(0, 0), (1, 2)}),
        (spaces.MultiBinary(3), [1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), [1, 0, 0, 1, 0], {(0, 1)}),
    ],
)
def test_masks_of_an_action_space_with_several_dimensions(space, mask, expected):
    played = set()

    class MaskedEnv(ConstantRewardEnv):
        action_space = space

        def action_masks(self):
            return mask

        def step(self, action):
            played.add(tuple(action))
            return super().step(action)

    tabq.train(tabq.Learner(**tabq.settings_for(MaskedEnv(), epsilon=1)), MaskedEnv(3), 100, seed=0)
    assert played == expected


class KeepsAgents(StaggeredPlayersEnv):
    def step(self, actions):
        result = super().step(actions)
        self.agents = self.possible_agents[:]
        return result


class SetsNoFlags(StaggeredPlayersEnv):
    def step(self, actions):
        return *super().step(actions)[:2], {}, {}, {}


def test_a_parallel_game_ends_when_every_player_is_terminated():
    run = tabq.train(tabq.Learner(2), KeepsAgents(a=(0, 3), b=(0, 3)), 9)
    assert [(each["episode"], each["length"]) for each in run["a"].episodes] == [(0, 3), (1, 3), (2, 3)]


@pytest.mark.parametrize("env", [SetsNoFlags(a=(0, 3), b=(0, 3)), KeepsAgents(a=(0, 1), b=(0, 3))])
def test_agents_that_contradict_the_flags_are_refused(env):
    with pytest.raises(tabq.InvalidRequest, match=r"agents: .*'[ab]'"):
        tabq.train(tabq.Learner(2), env, 9)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (RepeatedGame(DILEMMA), "depend on the other players"),
        (TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
        (gym.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (ConstantRewardEnv(), "table `P`"),
        (type("BadTable", (), {"P": [[[(0.5, 0, 1, True)]]]})(), "add up to 1"),
        (type("Matrix", (), {"P": np.ones((1, 1, 1))})(), "must list"),
    ],
)
def test_solve_names_what_it_cannot_solve(env, cause):
    with pytest.raises(tabq.InvalidRequest, match=cause):
        tabq.solve(env)


@pytest.mark.parametrize("function", [tabq.train, tabq.evaluate, tabq.sweep, tabq.solve])
def test_docstring_example(function):
    [example] = doctest.DocTestFinder().find(function)
    result = doctest.DocTestRunner().run(example)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_solve_and_tabular_read_a_table_of_lists():
    env = ConstantRewardEnv()
    env.P, env.initial_state_distrib = [[[(0.5, 0, 1, False), (0.5, 0, 3, True)]]], [1]
    assert tabq.solve(RecordEpisodeStatistics(env), gamma=1)[0] == approx([4])
    assert Tabular(TimeLimit(TimeLimit(env, 7), 9)).time_limit == 7


def test_a_repeated_game_gets_no_advice_to_drop_its_discount(new_player, wrap_env):
    player = new_player(2, gamma=0.99, labels={"author": "me"})
    with warnings.catch_warnings(action="error", category=tabq.Advice):
        tabq.train(player, wrap_env(RepeatedGame(DILEMMA)), 6000, seed=0)
    assert (player.info().advice, player.info().settings["labels"]) == ([], {"author": "me", "discount": "task"})


@pytest.mark.parametrize("in_pool", [False, True])
def test_a_player_that_is_unfrozen_during_the_run_learns_from_then_on(new_player, wrap_env, in_pool):
    first, second = new_player(2), new_player(2, frozen=True)

    def unfreeze(record):
        second.configure(frozen=False)

    players = assign_players(first, tabq.Pool([second]) if in_pool else second)
    tabq.train(players, wrap_env(RepeatedGame(DILEMMA)), 100, every=40, callback=unfreeze)
    assert (first.info().steps, second.info().steps) == (100, 60)


def test_a_player_that_another_client_unfreezes_learns(service, new_agent, wrap_env):
    first, second = new_agent(2), new_agent(2, frozen=True)
    other_handle = tabq.Client(service.url).agent(second.id)

    def unfreeze_and_poll(record):
        other_handle.configure(frozen=False)
        return other_handle.info().steps > 0

    run = tabq.train(
        assign_players(first, second), wrap_env(RepeatedGame(DILEMMA)), 100_000, every=10, callback=unfreeze_and_poll
    )
    assert run.stopped
