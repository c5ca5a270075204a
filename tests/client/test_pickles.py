"""Pickles of an earlier release load, and new pickles name no module that may move."""

import copy
import pickle
import subprocess
import sys

import pytest

import tabq
from tests.support.harness import ROOT

PICKLES = ROOT / "tests/data/pickles-a7f38f7"
# With alpha and gamma 0.5, each learner learned (first, 1, 4, second). Each actor observed
# (second, 0, 8, terminated) and then (first, 1, 4, second) with the next mask [1, 0].
KINDS = pytest.mark.parametrize(
    ("kind", "settings", "first", "second"), [("plain", {}, "A", "B"), ("bins", {"bins": [{"width": 1}]}, 0.5, 1.5)]
)


def load_pickle(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["client", "agent-bins", "unsent-bins"])
def test_an_old_pickle_loads_before_tabq_is_imported(name):
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__.lower())"
    output = subprocess.check_output([sys.executable, "-c", code], input=(PICKLES / f"{name}.pickle").read_bytes())
    assert output.decode().strip() == name.partition("-")[0]


@KINDS
def test_an_old_learner_continues_learning(kind, settings, first, second):
    learner = load_pickle(f"learner-{kind}")
    assert learner.q(first) == [0, 2]
    assert learner.step(second, 0, 1, first).new_q == 1


@KINDS
def test_an_old_agent_and_client_keep_their_address(kind, settings, first, second):
    client, agent = load_pickle("client"), load_pickle(f"agent-{kind}")
    assert (type(client), type(agent)) == (tabq.Client, tabq.Agent)
    assert (agent.address, agent.actions) == (f"{client.url}/v1/agents/pickled-{kind}", [0, 1])


@KINDS
def test_old_unsent_transitions_are_learned_once(new_agent, kind, settings, first, second):
    agent, unsent = new_agent(alpha=0.5, gamma=0.5, **settings), load_pickle(f"unsent-{kind}")
    assert [record["reward"] for record in unsent] == [8, 4]
    for same in (pickle.loads(pickle.dumps(unsent)), unsent):
        agent.learn(same)
        assert (agent.q(first), agent.q(second), agent.info().steps) == ([0, 3], [4, 0], 2)


def test_new_pickles_name_only_the_package(client, new_agent):
    agent, unsent = new_agent(), load_pickle("unsent-bins")
    pickled = pickle.dumps([client, agent, unsent])
    assert b"tabq." not in pickled
    assert b"tabq_core" not in pickled
    new_client, new_agent, new_unsent = pickle.loads(pickled)
    assert new_client.agent(agent.id).info() == new_agent.info() == copy.copy(agent).info()
    assert new_unsent == unsent
