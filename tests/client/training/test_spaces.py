"""`settings_for`, `tabq train`, and the spaces and wrappers that environments have."""

import json
import multiprocessing
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics
from gymnasium.wrappers.vector import DictInfoToList
from pettingzoo.classic.tictactoe.tictactoe import env as tic_tac_toe
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import tabq
from tests.support.harness import build_clean_environment


class GuessEnv(gym.Env):
    """Shows `show(x)` for an x from 0 to 1, and ends. By default it pays for saying whether x is above a half."""

    def __init__(self, space, show, actions=None, pay=lambda x, action: float(action == (x > 0.5))):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(2)
        self.show, self.pay = show, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random()
        return self.show(self.x), {}

    def step(self, action):
        assert action in self.action_space
        return self.show(self.x), self.pay(self.x, action), True, False, {}


def box(limit, size=1, dtype=np.float64):
    return spaces.Box(-limit, limit, (size,), dtype)


def train_learner(env, steps=1500, **given):
    learner = tabq.Learner(**tabq.settings_for(env, **given))
    tabq.train(learner, env, steps, seed=0)
    return learner, tabq.evaluate(learner, env, 200, seed=1).mean_return


OBSERVATIONS = {
    "no limits": (box(np.inf), lambda x: np.array([1e6 + x])),
    "limits far too wide": (box(np.finfo(float).max), lambda x: np.array([x * 1e-6])),
    "limits too narrow": (box(0.001), lambda x: np.array([x])),
    "a number": (spaces.Box(0, 1, ()), np.float32),
    "a matrix": (spaces.Box(0, 1, (2, 2)), lambda x: np.array([[0, 1], [x, 0.5]])),
    "many whole numbers": (box(10**6, dtype=int), lambda x: np.array([int(x * 10**5)])),
    "a tuple": (spaces.Tuple([spaces.MultiBinary(2), spaces.Text(4), box(9)]), lambda x: ([0, 1], "gold", [x])),
    "a dict": (
        spaces.Dict(kind=spaces.Discrete(2), price=box(99), at=box(np.inf, 2)),
        lambda x: {"kind": int(x * 100) % 2, "price": np.array([x]), "at": np.array([3, -x])},
    ),
    "a dict with a mask": (
        spaces.Dict(observation=box(9), action_mask=spaces.MultiBinary(2)),
        lambda x: {"observation": np.array([x]), "action_mask": np.array([x < 0.9, True])},
    ),
    "nested dicts": (
        spaces.Dict(shop=spaces.Dict(open=spaces.Discrete(2), load=box(9))),
        lambda x: {"shop": {"open": 1, "load": [x]}},
    ),
}


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_the_environment_is_all_that_is_needed(kind):
    assert train_learner(GuessEnv(*OBSERVATIONS[kind]))[1] > 0.93


def test_a_dicts_observations_can_be_sent_raw():
    space, show = OBSERVATIONS["a dict"]
    learner, _ = train_learner(GuessEnv(space, show))
    assert learner.info().settings["bins"].keys() == {"price", "at"}
    assert [learner.act(show(x), greedy=True).action for x in (0.2, 0.8)] == [0, 1]


@pytest.mark.parametrize(
    ("space", "actions", "best"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1], -1),
        (spaces.MultiDiscrete([2, 3]), 6, [1, 2]),
        (spaces.MultiBinary(2), 4, [1, 0]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=5)]), 4, (0, 6)),
        (spaces.Box(-0.4, 0.4), [-0.4, -0.2, 0, 0.2, 0.4], 0.2),
        (spaces.Box(0, 2, (), int), [0, 1, 2], 2),
    ],
)
def test_other_action_spaces(space, actions, best):
    env = GuessEnv(spaces.Discrete(1), int, space, lambda x, action: float(np.allclose(action, best)))
    assert tabq.settings_for(env) == {"actions": actions}
    assert train_learner(env, 200)[1] == 1


def test_actions_without_limits_must_be_given():
    env = GuessEnv(box(1), lambda x: [x], box(np.inf), lambda x, action: float(action.item() == 70))
    with pytest.raises(tabq.InvalidRequest, match="no limits, so give the values"):
        tabq.settings_for(env)
    assert train_learner(env, 300, actions=[5, 70])[1] == 1


def test_settings_repeat_and_the_callers_environment_is_not_played():
    env = RecordEpisodeStatistics(gym.make("CartPole-v1"))
    env.reset(seed=5)
    state = env.unwrapped.state.copy()
    assert tabq.settings_for(env) == tabq.settings_for(gym.make("CartPole-v1"))
    assert (env.episode_count, list(env.unwrapped.state)) == (0, list(state))


def test_an_environment_that_cannot_be_copied_and_a_vector_of_them():
    env = GuessEnv(*OBSERVATIONS["no limits"])
    env.pipe, simulator = multiprocessing.Pipe()
    assert train_learner(env)[1] > 0.93
    env.pipe.send("still open")
    assert simulator.recv() == "still open"
    assert train_learner(gym.vector.SyncVectorEnv([lambda: GuessEnv(*OBSERVATIONS["a dict"])] * 3))[1] > 0.93


@pytest.mark.parametrize("given", [{"algorithm": "double_q"}, {"algorithm": "expected_sarsa"}, {"remember": True}])
def test_the_rest_is_chosen_to_go_with_what_is_given(given):
    learner, score = train_learner(GuessEnv(*OBSERVATIONS["no limits"]), **given)
    assert given.items() <= learner.info().settings.items()
    assert score > 0.9


def test_a_players_settings():
    game = tabq.envs.RepeatedGame(np.zeros((2, 3, 2)))
    assert [tabq.settings_for(game, player)["actions"] for player in (None, "player_1")] == [2, 3]
    with pytest.raises(tabq.InvalidRequest, match="no player 'nobody'"):
        tabq.settings_for(game, "nobody")


def test_a_list_of_bins_follows_a_dict_spaces_own_order():
    space = spaces.Dict([("stock", box(1000)), ("load", box(1))])
    learner = tabq.Learner(2, bins=[{"width": 100}, {"width": 0.1}])
    tabq.train(learner, GuessEnv(space, lambda x: {"load": [0.25], "stock": [550]}), 1)
    assert list(learner.table()) == [(5, 2)]


def test_floats_are_evaluated_by_their_values():
    cards = GuessEnv(box(1, 2, np.float32), lambda x: np.array([x > 0.5, 1], np.float32))
    assert tabq.settings_for(cards) == {"actions": 2}
    assert train_learner(cards, 200)[1] == 1
    sequence = GuessEnv(spaces.Sequence(box(1)), lambda x: (np.array([x]),))
    with pytest.raises(tabq.InvalidRequest, match="continuous"):
        tabq.train(tabq.Learner(2), sequence, 10)


def test_infos_as_a_list_teach_what_infos_as_a_dict_do():
    learners = tabq.Learner(6), tabq.Learner(6)
    for learner, wrap in zip(learners, (DictInfoToList, lambda env: env)):
        tabq.train(learner, wrap(gym.make_vec("Taxi-v4", 2, "sync")), 500, seed=0)
    assert list(learners[0].rows()) == list(learners[1].rows())


def test_a_turn_based_game_made_parallel_teaches_what_the_game_does():
    learners = tabq.Learner(9), tabq.Learner(9)
    for learner, env in zip(learners, (turn_based_aec_to_parallel(tic_tac_toe()), tic_tac_toe())):
        tabq.train(learner, env, 100, seed=0)
    assert list(learners[0].rows()) == list(learners[1].rows())


def test_a_vector_of_rewards_and_another_packages_task_name_their_fixes(command):
    with pytest.raises(tabq.InvalidRequest, match="scalarise"):
        tabq.train(tabq.Learner(2), GuessEnv(spaces.Discrete(1), int, pay=lambda x, action: np.array([1.0, 2.0])), 1)
    assert "minigrid:MiniGrid-Empty-5x5-v0" in command("train", "x", "--env", "MiniGrid-Empty-5x5-v0").stderr


def test_the_command_gives_a_new_agent_the_recipe_and_leaves_an_old_one_its_own(command, client, name):
    car = ["train", name, "--env", "MountainCar-v0", "--steps", 50]
    command(*car, "--set", "trace=0.5")
    command(*car, "--gamma", 0.9)
    agent = client.agent(name)
    expected = tabq.settings_for(gym.make("MountainCar-v0")) | {"trace": 0.5, "gamma": 0.9}
    assert expected.items() <= agent.info().settings.items()
    assert agent.info().steps == 100
    shown = json.loads(command("show", name, "--state", "[-0.5, 0.001]", "--json").stdout)
    assert shown["q"] == agent.q([-0.5, 0.001]) != [0, 0, 0]
    assert "never visited" in command("show", name, "--state", "[9, 9]").stdout


def test_the_command_labels_a_known_grid(command, client, name):
    command("train", name, "--env", "FrozenLake8x8-v1", "--steps", 1, "--set", 'labels={"by": "me"}')
    assert client.agent(name).info().settings["labels"] == {
        "by": "me",
        "columns": 8,
        "directions": "left,down,right,up",
    }


def test_light_commands_load_neither_numba_nor_numpy(service, new_agent):
    agent = new_agent(bins=[{"width": 1}], tilings=2)
    agent.step(0.5, 0, 1, terminated=True)
    commands = [["agents", "--prefix", agent.id], ["show", agent.id], ["show", agent.id, "--state", "0.5"]]
    script = f"""
import sys
from tabq.cli import main
for words in {commands}:
    main(words, standalone_mode=False)
sys.exit(" ".join(sys.modules.keys() & ["numba", "numpy"]) or 0)
"""
    environment = build_clean_environment(TABQ_URL=service.url)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
