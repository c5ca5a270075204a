"""What a release stored must open in every later one. The files in tests/data never change; add new ones."""

import json
import random

import pytest
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.harness import ROOT
from tests.support.reference import Plain, get_learned_rows, make_transition

DATA = ROOT / "tests/data"


@pytest.fixture(params=["redis", "fork", "export", "load"])
def open_fixture(request, client, store, name):
    """Opens one of the samples under a new id."""

    def open_(kind, format=1):
        export = DATA / f"format-{format}-{kind}.jsonl"
        if request.param in ("export", "load"):
            return tabq.load(export) if request.param == "load" else client.import_agent(name, export)
        for part, value in json.loads(export.with_suffix(".redis.json").read_text()).items():
            key = f"tabq:{{{name}}}:{part}"
            if isinstance(value, str):
                store.client.set(key, bytes.fromhex(value))
            else:
                store.client.hset(key, mapping={field: bytes.fromhex(packed) for field, packed in value.items()})
        return client.agent(name).fork(name + "-fork") if request.param == "fork" else client.agent(name)

    return open_


def test_a_planning_agent(open_fixture):
    """With alpha and gamma 0.5, it learned the first two transitions below, was given a row, and planned."""
    agent = open_fixture("planning")
    # "é", wait, 1, [1, 0.5], next_mask [0, 1], duration 2;  [1, 0.5], go, 8, terminated
    assert {row.state: (row.q, row.visits, row.mask) for row in agent.rows() if not isinstance(row.state, dict)} == {
        "é": ([3, 0], [1, 0], None),
        (1, 0.5): ([0, 8], [0, 1], [False, True]),
    }
    assert agent.q({"b": 2**63, "a": None}) == [0.1, -2]
    assert [(point["steps"], point["mean_return"]) for point in agent.history()] == [(1, None), (2, 9)]
    agent.step([1, 0.5], "go", 0, terminated=True)
    agent.plan()
    assert (agent.q("é"), agent.info().total_reward) == ([2, 0], 9)


def test_a_double_q_agent_with_bins(open_fixture):
    """With alpha 1, it learned rewards of 4 and then -2 for action 0 in the bin of 0.7."""
    agent = open_fixture("double")
    assert agent.table() == {2: [1, 0]}
    assert [agent.step(0.1, 0, 0, 0.6, next_mask=[1, 0]).continuation for _ in range(2)] == approx([-2, 4])


def test_an_agent_with_rows_long_enough_to_be_compressed(open_fixture):
    """With alpha 0.5, it learned A, action 69, reward 3, B, where only action 69 was not feasible."""
    assert {row.state: (row.q, row.visits, row.mask) for row in open_fixture("wide").rows()} == {
        "A": ([0] * 69 + [1.5], [0] * 69 + [1], None),
        "B": ([0] * 70, [0] * 70, [True] * 69 + [False]),
    }


def make_transitions(count, seed):
    rng = random.Random(seed)
    return [
        {
            "state": rng.randrange(4),
            "action": rng.randrange(2),
            "reward": rng.uniform(-1, 1),
            "next_state": rng.randrange(4),
            "terminated": rng.random() < 0.1,
            "next_mask": [1, rng.random() < 0.7],
            "duration": rng.choice([1, 2.5]),
        }
        for _ in range(count)
    ]


def test_an_agent_with_a_long_history(open_fixture):
    """With alpha 0.25 and gamma 0.5, release 0.1.0 learned `make_transitions(1030, 0)`, and planned."""
    agent, plain, reference_learner = open_fixture("long"), Plain(2, 0.25, 0.5), tabq.Learner(2, alpha=0.25, gamma=0.5)

    def assert_equal_after(log):
        reference_learner.learn(log)
        for each in log:
            plain.learn(each)
        for field in ("steps", "episodes", "mean_return", "mean_reward"):
            assert [point[field] for point in agent.history()] == approx(
                [point[field] for point in reference_learner.history()]
            )
        assert {row.state: (row.visits, row.mask) for row in agent.rows()} == {
            row.state: (row.visits, row.mask) for row in reference_learner.rows()
        }

    assert_equal_after(make_transitions(1030, 0))
    assert get_learned_rows(agent) == {state: approx(q) for state, q in plain.planned(30).items()}
    plain.first.update(get_learned_rows(agent))
    input_paths.by_actor(agent, more := make_transitions(1100, 1))  # these steps merge the curve's points
    assert_equal_after(more)
    assert get_learned_rows(agent) == plain.values()
    agent.plan()
    assert get_learned_rows(agent) == {state: approx(q) for state, q in plain.planned(30).items()}


def test_format_2_with_outcomes(open_fixture):
    """With alpha and gamma 0.5 and caution 1, it learned the transitions below, and was given a row."""
    agent = open_fixture("planning", 2)
    # "é", wait, 1, B, mask [1, 1], duration 2, weight 3;  the same with duration 3, weight 1
    # B, go, -12 and then -4, terminated, mask [0, 1]
    assert {row.state: (row.q, row.visits, row.mask) for row in agent.rows()} == {
        "é": ([0.75, 0], [2, 0], [True, True]),
        "B": ([0, -5], [0, 2], [False, True]),
        (1, 0.5): ([0.1, -2], [0, 0], None),
    }
    info = agent.info()
    assert (info.settings["labels"], info.settings["caution"], info.total_reward) == ({"seed": 3}, 1, -14)
    assert [(point["duration"], point["mean_return"]) for point in agent.history()] == [
        (2, None),
        (5, None),
        (6, -10),
        (7, -4),
    ]
    assert b'"reward_spread":32.0' in input_paths.export_to_bytes(agent)
    agent.configure(caution=0)
    agent.plan()
    assert agent.q("é") == approx([1 - 8 * (3 / 4 + 1 / 8) / 4, 0])


def test_format_2_with_tiles_and_a_trace_in_progress(open_fixture):
    """SARSA with two tilings of width 1, and alpha, gamma and trace 0.5. Stream "a" went from 0 to 5, for 2."""
    agent = open_fixture("tiles", 2)
    assert (agent.q(0), agent.q(0.5)) == ([1, 0], [0.5, 0])
    agent.learn([make_transition(5, 0, 8, stream="a")])
    assert (agent.q(0), agent.q(5)) == ([2, 0], [4, 0])


def test_format_2_with_a_mixed_policy_and_a_reward_rate(open_fixture):
    """WoLF-PHC, 64 actions, alpha 0.5, deltas 63/128: A, action 63, reward 40, duration 2, B."""
    agent = open_fixture("wolf", 2)
    agent.configure(frozen=True)
    assert (agent.q("A")[62:], agent.info().reward_rate) == ([0, 20], 1)
    assert agent.probabilities("A") == [1 / 128] * 63 + [65 / 128]


def test_format_2_with_average_reward(open_fixture):
    """With alpha 0.5, it learned (A, 0, 4, B) of duration 2 and then (B, 1, 8, A). These values were stored."""
    agent = open_fixture("average", 2)
    assert agent.table() == {"A": [2, 0], "B": [0, 4.95]}
    assert (agent.info().settings["objective"], agent.info().total_reward) == ("average_reward", 12)
    assert agent.step("A", 1, 0, "B").continuation == 4.95


def test_format_2_with_sarsa_masks_and_an_open_trace(open_fixture):
    """With alpha, gamma and trace 0.5, stream "a" learned (A, 0, 2, B) with the masks [1, 0] and [0, 1]."""
    agent = open_fixture("sarsa", 2)
    assert {row.state: (row.q, row.mask) for row in agent.rows()} == {
        "A": ([1, 0], [True, False]),
        "B": ([0, 0], [False, True]),
    }
    agent.learn([make_transition("B", 1, 8, stream="a")])
    assert (agent.q("A"), agent.q("B")) == ([2, 0], [0, 4])
