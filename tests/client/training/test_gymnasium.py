"""`train` and `evaluate` in single and vector environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pytest import approx

import tabq
from tests.support.reference import get_learned_rows, run_reference_loop
from tests.support.scoring import THRESHOLDS, Scorer


class Corridor(gym.Env):
    """Counts 0, 1, 2, ... under any action, and the reward is the action. `show` makes the observation."""

    def __init__(self, length=3, show=int, space=None, actions=None, truncates=False):
        self.length, self.show, self.truncates = length, show, truncates
        self.observation_space, self.action_space = space or spaces.Discrete(9), actions or spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return self.show(0), {}

    def step(self, action):
        assert action in self.action_space
        self.at += 1
        over = self.at == self.length
        return self.show(self.at), float(action), over and not self.truncates, over and self.truncates, {}


class Recorder(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def reset(self, **options):
        self.state, info = self.env.reset(**options)
        return self.state, info

    def step(self, action):
        result = after, reward, terminated, truncated, info = self.env.step(action)
        ends = {"terminated": terminated, "truncated": truncated, "next_mask": list(info.get("action_mask", ()))}
        self.log.append({"state": self.state, "action": action, "reward": reward, "next_state": after, **ends})
        self.state = after
        return result


@pytest.mark.parametrize(("task", "actions"), [("Taxi-v4", 6), ("Blackjack-v1", 2)])
def test_the_stored_table_equals_a_reference_loop_and_a_seed_repeats(new_agent, task, actions):
    first, second, env = new_agent(actions), new_agent(actions), Recorder(gym.make(task))
    run = tabq.train(first, env, steps=10_000, seed=3)
    assert get_learned_rows(first) == run_reference_loop(env.log, actions, first.info().settings["alpha"])
    assert tabq.train(second, gym.make(task), steps=10_000, seed=3).returns == run.returns
    assert second.table() == first.table()
    assert (first.info().steps, first.info().episodes) == (10_000, len(run.episodes))


@pytest.mark.parametrize("task", THRESHOLDS)
def test_the_defaults_learn(new_agent, task):
    env = gym.make(task)
    agent = new_agent(env.action_space.n)
    tabq.train(agent, env, steps=500_000 if "8x8" in task else 200_000, seed=0)
    assert Scorer(env).score_agent(agent) >= THRESHOLDS[task]
    if task == "Taxi-v4":
        taxi = env.unwrapped
        assert all(taxi.action_mask(state)[action] for state, action in agent.policy().items())
        assert tabq.evaluate(agent, env, episodes=300, seed=0).mean_return == approx(7.93, abs=0.5)


@pytest.mark.parametrize("make", [tabq.envs.GridWorld, tabq.envs.Execution])
def test_the_small_tasks_are_learned_exactly(new_agent, make):
    env, averaging = make(), {"kind": "power", "start": 1, "end": 0, "exponent": 0.9, "per": "visit"}
    agent = new_agent(env.actions, gamma=0.9, epsilon=1, alpha=averaging if env.task.masked else 1)
    tabq.train(agent, env, steps=300_000 if env.task.masked else 100_000, seed=0)
    exact = tabq.solve(env, gamma=0.9)
    assert agent.table().keys() == exact.keys()
    for row in agent.rows():
        assert exact[row.state][env.actions.index(row.best)] == approx(max(exact[row.state]))
        for q, true, visits in zip(row.q, exact[row.state], row.visits):
            if true > -np.inf:  # a target's standard deviation is at most 1.7, so this is three standard errors
                assert q == approx(true, abs=5.1 / visits**0.5 if env.task.masked else 1e-9)


def test_solve_against_paper_arithmetic():
    assert tabq.solve(tabq.envs.GridWorld(), gamma=1)[0, 0] == [2, 3, 1, 2]
    execution = tabq.solve(tabq.envs.Execution(), gamma=1)
    assert execution[0, 2] == [-np.inf, -np.inf, -3]
    assert execution[1, 1] == approx([-0.1 - 1, 0.8 * 0.5 + 0.2 * (-0.5 - 0.1 - 1), -1])
    assert max(tabq.solve(gym.make("CliffWalking-v1"), gamma=0.9)[36]) == approx(-(1 - 0.9**13) / 0.1)


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_transition_crosses_an_episode_in_any_autoreset_mode(new_agent, mode, truncates):
    def make(mode):
        return SyncVectorEnv([lambda n=n: Corridor(n, truncates=truncates) for n in (3, 4)], autoreset_mode=mode)

    env = make(mode)
    make(next(other for other in AutoresetMode if other != mode))  # which may rewrite the class's metadata
    agent = new_agent(1, alpha=1, gamma=1, remember=True)
    agent.set_q({0: [0], 1: [0], 2: [0], 3: [7], 4: [7]}, visits=0)
    run = tabq.train(agent, env, episodes=20, seed=0)
    assert {episode["length"] for episode in run.episodes} == {3, 4}
    assert agent.info().steps == run.steps
    assert [row.state for row in agent.rows() if not any(row.visits)] == [4]
    assert agent.q(3) == [7 if truncates else 0]  # a truncated step bootstraps from the true last observation
    assert [episode["length"] for episode in tabq.evaluate(agent, env, 4).episodes] == [3, 4, 3, 4]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_in_a_vector_environment(new_agent, mode):
    env, agent = gym.make_vec("Taxi-v4", 3, "sync", {"autoreset_mode": mode}), new_agent(6)
    tabq.train(agent, env, steps=4000, seed=0)
    for row in agent.rows():
        assert row.mask == [bool(flag) for flag in env.envs[0].unwrapped.action_mask(row.state)]
        assert not any(visits and not feasible for visits, feasible in zip(row.visits, row.mask))


def modify_in_place(at, array=np.zeros(2, int)):  # noqa: B008
    array[:] = at
    return array


class Tensor:
    """Hashed by its identity and changed in place, as PyTorch's may be."""

    def move_to(self, at):
        self.at = at
        return self

    def tolist(self):
        return [self.at, 0]


@pytest.mark.parametrize(
    ("show", "space", "second"),
    [
        (modify_in_place, spaces.MultiDiscrete([9, 9]), (1, 1)),
        (Tensor().move_to, None, (1, 0)),
        (lambda at, tensor=Tensor(): (7, tensor.move_to(at)), None, (7, (1, 0))),  # noqa: B008
        (lambda at: np.array([at & 1, at >> 1], "i1"), spaces.MultiBinary(2), (1, 0)),
        (lambda at: np.full((2, 2), at), spaces.Box(0, 9, (2, 2), int), ((1, 1), (1, 1))),
        (lambda at: (np.int64(at), np.array([0, at])), spaces.Tuple([spaces.Discrete(9)] * 2), (1, (0, 1))),
        (lambda at: {"x": at, "y": 0}, spaces.Dict(x=spaces.Discrete(9), y=spaces.Discrete(9)), {"x": 1, "y": 0}),
        (lambda at: {"observation": at, "action_mask": [1]}, spaces.Dict(action_mask=spaces.Box(0, 1)), 1),
        (lambda at: {"x": at, "action_mask": np.ones(1)}, None, {"x": 1}),
    ],
)
def test_kinds_of_observation(new_agent, show, space, second):
    agent = new_agent(1)
    tabq.train(agent, Corridor(show=show, space=space), episodes=2)
    assert [row.visits for row in agent.rows()] == [[2]] * 3
    assert second in agent.table()


@pytest.mark.parametrize("labels", [[-1, 0, 1], 3, ["down", "stay", "up"]])
def test_actions_that_do_not_start_at_zero(new_agent, labels):
    agent = new_agent(labels, alpha=1, epsilon=1)
    tabq.train(agent, Corridor(1, actions=spaces.Discrete(3, start=-1)), episodes=60, seed=0)
    assert agent.q(0) == [-1, 0, 1]


def test_bins_give_http_callers_the_trained_rows(new_agent):
    agent = new_agent(bins=[{"low": -limit, "high": limit, "count": 4} for limit in (2.4, 2, 0.2, 2)])
    env = Recorder(gym.make("CartPole-v1"))
    tabq.train(agent, env, steps=500, seed=0)
    reference_agent = new_agent(**agent.info().settings)
    reference_agent.learn(env.log)
    assert reference_agent.table() == agent.table()
    assert agent.to_numpy().shape == (4, 4, 4, 4, 2)


class LegacyEnv(Corridor):
    def step(self, action):
        return 0, 0, False, {}


class LegacyGymEnv(Corridor):
    def reset(self):
        return 0


@pytest.mark.parametrize(
    ("env", "actions", "words"),
    [
        (gym.make("CartPole-v1"), 2, "bins=.*limits"),
        (gym.make("Pendulum-v1"), 2, "bins"),
        (Corridor(actions=spaces.Box(0, 1, (2,))), 2, "must be Discrete"),
        (gym.make("Taxi-v4"), 4, "the environment has"),
        (LegacyEnv(), 1, "terminated, truncated"),
        (LegacyGymEnv(), 1, "old Gym API"),
    ],
)
def test_an_environment_that_does_not_fit_is_explained(new_agent, env, actions, words):
    agent = new_agent(actions)
    with pytest.raises(tabq.InvalidRequest, match=words):
        tabq.train(agent, env, steps=10, seed=0)
    assert agent.info().steps == 0


def test_evaluation_is_bounded_and_writes_nothing(new_agent):
    agent = new_agent(4, initial_q=[1, 0, 0, 0])
    assert tabq.evaluate(agent, gym.make("CliffWalking-v1"), 2, max_steps=30).returns == [-30, -30]
    assert tabq.evaluate(agent, gym.make("CliffWalking-v1"), 1).returns == [-1000]
    assert (agent.info().steps, agent.info().states) == (0, 0)


def test_a_callback_sees_each_episode_and_may_stop_the_run(new_agent, capsys):
    agent = new_agent(1)
    run = tabq.train(agent, Corridor(), steps=999, callback=lambda episode: episode["episode"] == 1, progress=True)
    assert run.episodes[1:] == [{"agent": agent.id, "episode": 1, "step": 6, "return": 0, "length": 3}]
    assert (run.stopped, agent.info().steps) == (True, 6)
    assert "training" in capsys.readouterr().err
