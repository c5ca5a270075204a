"""Masks reach every target and choice, and every view of a table agrees with its policy."""

import io
import json
import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tabq
from tests.support import input_paths
from tests.support.reference import get_learned_rows, make_transition

make = input_paths.make

DEADLINE = [
    make_transition("early", "wait", 0, "deadline", mask=[1, 1]),
    make_transition("deadline", "cross", -5, mask=[0, 1]),
]


def test_without_next_mask_the_next_states_last_mask_counts(make):
    for agent, give in input_paths.iterate_input_paths(make, ["wait", "cross"], alpha=1, gamma=1, remember=True):
        give(agent, DEADLINE)
        planned = agent.pull()
        give(agent, DEADLINE)
        assert agent.q("early")[0] == -5
        for each in (planned, agent):
            each.plan()
            assert each.q("early")[0] == -5


def test_it_counts_for_the_next_action_too(make):
    agent = make(["wait", "cross"], epsilon=1)
    agent.learn(DEADLINE)
    assert {agent.step(**DEADLINE[0]).next_action for _ in range(20)} == {"cross"}


def test_it_counts_in_a_log(client, name, tmp_path):
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, DEADLINE)))
    client.fit(name, path, actions=["wait", "cross"], gamma=1, tried_only=False)
    assert client.agent(name).q("early")[0] == -5


def export_csv(agent, **options):
    agent.export(file := io.BytesIO(), "csv", **options)
    return pd.read_csv(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(("masks", "tried_only"), [(True, False), (False, True), (True, True)])
def test_arrays_and_csv_agree_with_the_policy_and_go_back_in(make, masks, tried_only):
    agent = make(6, tried_only=tried_only)
    tabq.train(agent, gym.make("Taxi-v4"), 1500, seed=0, masks=masks)
    policy, table, shown, raw = agent.policy(), agent.table(), agent.to_numpy(500), agent.to_numpy(500, masked=False)
    frame = export_csv(agent).set_index("state")
    assert {state: shown[state].argmax() for state in policy} == policy == frame["best"].to_dict()
    assert frame.filter(like="q_").idxmax(axis=1).to_dict() == {state: f"q_{best}" for state, best in policy.items()}
    assert {state: raw[state].tolist() for state in table} == table
    assert any(raw[state].argmax() != policy[state] for state in policy)
    assert np.array_equal(export_csv(agent, masked=False).filter(like="q_"), raw[frame.index])

    for values in (shown, export_csv(agent)):
        fresh = make(6, tried_only=tried_only)
        fresh.set_q(values)
        assert np.array_equal(fresh.to_numpy(500), shown)
        assert all(fresh.q(state)[policy[state]] == max(fresh.q(state)) for state in list(policy)[:10])
    agent.set_q(shown)
    assert np.array_equal(agent.to_numpy(500, masked=False), raw)
    (fresh := make(6)).set_q(raw)
    assert np.array_equal(fresh.to_numpy(), raw)


def test_the_export_command_leaves_gaps_unless_raw(new_agent, service):
    agent = new_agent(alpha=1)
    agent.step("A", 1, -5, terminated=True, mask=[0, 1])
    for options, line in [([], '"A","",-5.0,0,1,1'), (["--raw"], '"A",0.0,-5.0,0,1,1')]:
        assert (
            input_paths.run_command(service, "export", agent.id, "--format", "csv", *options).output.split()[1] == line
        )


@pytest.mark.parametrize(
    "values",
    [
        pd.DataFrame([[1, 2], [3, 4]]),
        pd.DataFrame({"right": [4, 2], "left": [3, 1]}, index=[1, 0]),
        pd.DataFrame({"state": [1, 0], "q_right": [4, 2], "q_left": [3, 1]}),
        np.array([[1, 2], [3, 4]], "f4"),
        [[1, 2], [3, 4]],
        {0: np.array([1, 2]), np.int64(1): (3, 4)},
    ],
    ids=lambda values: type(values).__name__,
)
def test_set_q_takes_a_row_for_each_state(make, values):
    agent = make(["left", "right"])
    agent.set_q(values)
    assert agent.table() == {0: [1, 2], 1: [3, 4]}


@pytest.mark.parametrize(
    ("bad", "words"),
    [({"late": [1]}, "each of the 2 actions"), ({"late": [1, math.inf]}, "finite"), ({None: [1, 2]}, "not a state")],
)
def test_set_q_checks_every_row_before_it_sets_one(make, bad, words):
    agent = make()
    with pytest.raises(tabq.InvalidRequest, match=rf"rows\[10000\].*{words}"):
        agent.set_q(dict.fromkeys(range(10_000), (1, 2)) | bad)
    assert agent.info().states == 0


class Gate(gym.Env):
    """Counts up to `length`. Action 0 is never feasible, and the others take turns."""

    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(3)

    def __init__(self, length=3):
        self.length = length

    def action_masks(self):
        return np.arange(3) == 1 + self.at % 2

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return 0, {}

    def step(self, action):
        assert action == 1 + self.at % 2
        self.at += 1
        return self.at, -1.0, self.at == self.length, False, {}


class GateWithInfo(Gate):
    action_masks = None

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": Gate.action_masks(self)}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": Gate.action_masks(self)}


def test_an_action_masks_method_is_used_beneath_wrappers(make):
    agent, env = make(3, alpha=1, gamma=1), gym.wrappers.TimeLimit(gym.wrappers.RecordEpisodeStatistics(Gate()), 9)
    tabq.train(agent, env, episodes=3)
    assert get_learned_rows(agent) == {0: [0, -3, 0], 1: [0, 0, -2], 2: [0, -1, 0]}
    assert tabq.evaluate(agent, env, 2).returns == [-3, -3]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [Gate, GateWithInfo])
def test_no_copy_in_a_vector_environment_gets_an_infeasible_action(mode, kind):
    def copies(*lengths):
        return SyncVectorEnv([lambda n=n: gym.wrappers.TimeLimit(kind(n), 9) for n in lengths], autoreset_mode=mode)

    learner = tabq.Learner(3, alpha=1, gamma=1)
    tabq.train(learner, copies(3, 3), 40)
    assert get_learned_rows(learner) == {0: [0, -3, 0], 1: [0, 0, -2], 2: [0, -1, 0]}
    assert sorted(tabq.evaluate(learner, copies(1, 7), 4).returns) == [-7, -7, -1, -1]
