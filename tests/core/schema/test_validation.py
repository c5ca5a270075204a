"""Every input path accepts the same transitions, and rejects the others with the same message."""

import json

import gymnasium as gym
import numpy as np
import pytest

import tabq
from tests.support import input_paths
from tests.support.reference import get_learned_rows
from tests.support.replies import STEP

make = input_paths.make


@pytest.mark.parametrize(
    "spelling",
    [
        {"reward": [1.0]},
        {"action": [0], "reward": 1},
        {"action": 0.0, "reward": 1, "terminated": 0, "truncated": [False]},
        {"reward": 1, "duration": [1], "weight": 2, "stream": 3.0},
        {"reward": 1, "mask": [], "next_mask": [1.0, True], "duration": None, "terminated": None},
    ],
    ids=str,
)
def test_what_one_input_path_takes_every_input_path_takes(make, spelling):
    for agent, give in input_paths.iterate_input_paths(make, alpha=0.5):
        give(agent, [STEP | spelling])
        assert get_learned_rows(agent) == {"A": [0.5, 0]}


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"reward": [1, 2]}, "scalarise"),
        ({"reward": "1"}, "must be a finite number"),
        ({"reward": True}, "must be a finite number"),
        ({"action": 2}, "not one of this agent's actions"),
        ({"action": 0.5}, "not one of this agent's actions"),
        ({"action": 0, "mask": [0, 1]}, "forbids"),
        ({"next_state": None}, "required unless"),
        ({"terminated": "False"}, "must be a boolean"),
        ({"truncated": 2}, "must be a boolean"),
        ({"mask": [1, 1, 1]}, "for each of the 2 actions"),
        ({"next_mask": [0, 0]}, "no action is feasible"),
        ({"next_action": 7}, "not one of this agent's actions"),
        ({"duration": 0}, "greater than 0"),
        ({"weight": -1}, "greater than 0"),
        ({"stream": "x" * 65}, "up to 64 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_one_input_path_refuses_every_input_path_refuses(make, bad, words):
    agent = make()
    for give in input_paths.get_input_paths(agent).values():
        with pytest.raises(tabq.InvalidRequest, match=f"{next(iter(bad))}.*{words}"):
            give(agent, [STEP | bad])
    assert (agent.info().steps, agent.table()) == (0, {})


def test_the_pair_that_reset_returns_is_refused_with_a_hint(make, client):
    agent, pair = make(), gym.make("FrozenLake-v1").reset(seed=0)
    with agent.actor() as actor:
        calls = [agent.act, agent.q, agent.probabilities, actor.act, actor.decide]
        for field in ("state", "next_state"):
            for give in input_paths.get_input_paths(agent).values():
                if give not in (
                    input_paths.OVER_HTTP["json list"],
                    input_paths.OVER_HTTP["json columns"],
                ):  # JSON has no tuples
                    calls.append(lambda pair, field=field, give=give: give(agent, [STEP | {field: pair}]))
        for call in calls:
            with pytest.raises(tabq.InvalidRequest, match=r"state, info = env.reset\(\)"):
                call(pair)
    assert agent.info().states == 0
    assert agent.step(list(pair), 0, 1, terminated=True).learned


def test_numpy_seeds_and_counts_are_plain_ones(make):
    def played(whole):
        agent = make(4, epsilon=1)
        run = tabq.train(agent, tabq.envs.GridWorld(), whole(200), seed=whole(1), max_steps=whole(20))
        with agent.actor(whole(1), batch_size=whole(10)) as actor:
            actions = [actor.act(0) for _ in range(20)]
        evaluated = tabq.evaluate(agent, tabq.envs.GridWorld(), whole(3), seed=whole(1), greedy=False)
        assert agent.act(0, seed=whole(1)).action == agent.act(0, seed=1).action
        assert agent.step(0, 0, 0, 1, seed=whole(1)).learned
        return run.returns, actions, evaluated.returns, len(list(agent.rows(whole(2))))

    assert played(np.int64) == played(int)


@pytest.mark.parametrize("bad", [{"reward": np.nan}, {"reward": np.float32("inf")}, {"state": {3}}], ids=str)
def test_a_call_that_cannot_be_sent_fails_in_its_own_index(client, preset_agent, bad):
    calls = [{"agent": preset_agent, "step": STEP | extra} for extra in ({}, bad, {})]
    first, error, last = client.calls(calls)
    assert (first.steps, type(error), error.detail[:9], last.steps) == (1, tabq.InvalidRequest, "calls[1]:", 2)


def test_whole_numbers_in_an_export_may_be_written_as_floats(preset_agent, client, name, tmp_path):
    preset_agent.step(**STEP)
    lines = [json.loads(line, parse_int=float) for line in input_paths.export_to_bytes(preset_agent).splitlines()]
    assert type(lines[0]["counters"]["steps"]) is float
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert (
        input_paths.get_contents(client.import_agent(name, path))
        == input_paths.get_contents(tabq.load(path))
        == input_paths.get_contents(preset_agent)
    )

    lines[0]["counters"]["steps"] = 1.5
    path.write_text("\n".join(map(json.dumps, lines)))
    for opening in (tabq.load, lambda path: client.import_agent(name + "2", path)):
        with pytest.raises(tabq.InvalidRequest, match=r"counters\.steps"):
            opening(path)


def test_none_unsets_beta(make):
    agent = make(alpha=0.5, beta=0.125)
    assert agent.fork(agent.id + "-fork", beta=None).info().settings["beta"] is None
    with agent.actor() as actor:
        actor.observe("A", 0, -8, terminated=True)
        assert agent.configure(beta=None).settings["beta"] is None
        actor.observe("A", 1, -8, terminated=True)
        assert actor.q("A") == agent.q("A") == [-1, -4]


def test_null_unsets_beta_over_http_and_in_a_command(new_agent, http, service, client, name):
    agent = new_agent(beta=0.125)
    input_paths.run_command(service, "fork", agent.id, name, "--set", "beta=null")
    assert http("PATCH", f"/v1/agents/{agent.id}", {"beta": None}).json()["settings"]["beta"] is None
    assert client.agent(name).info().settings["beta"] is None
