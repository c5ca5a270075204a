"""Stored experience: one table by every route, forks that learn again, and nothing lost or doubled."""

import io
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pandas as pd
import pytest

import tabq
from tests.core.planning.test_dyna import generate_drift
from tests.support import input_paths
from tests.support.harness import Service, wait_until
from tests.support.input_paths import export_to_bytes, get_input_paths, run_command

make = input_paths.make
LOG = generate_drift(450)


def get_rows(agent):
    return {row.state: (row.q, row.visits) for row in agent.rows()}


@pytest.mark.parametrize(
    ("settings", "log"),
    [
        ({"algorithm": "dyna_q"}, LOG),
        (
            {"algorithm": "dyna_q", "objective": "average_reward"},
            generate_drift(350, lambda position, rng: str(round(position * 5))),
        ),
        ({"bins": "auto"}, LOG),
    ],
)
def test_every_route_leaves_the_same_table_and_experience(new_agent, settings, log):
    expected = tabq.Learner(2, **settings)
    for transition in log:
        expected.step(**transition)
    for name, teach in get_input_paths(new_agent()).items():
        teach(agent := new_agent(**settings), log)
        assert get_rows(agent) == get_rows(expected), name
        assert agent.experience() | {"stream": None} == expected.experience() | {"stream": None}, name


def test_training_through_the_service_equals_a_learners(new_agent):
    agents = new_agent(algorithm="dyna_q"), tabq.Learner(2, algorithm="dyna_q")
    for agent in agents:
        tabq.train(agent, gym.make("CartPole-v1"), 650, seed=0)
    assert get_rows(agents[0]) == get_rows(agents[1])


def test_the_oldest_are_evicted_and_the_rest_come_back_as_sent(make):
    agent = make(["a", "b"], experience_capacity=3)
    extra = {"mask": [1, 1], "next_mask": [0, 1], "duration": 2.5, "truncated": True}
    agent.learn([{"state": index, "action": "a", "reward": index, "next_state": index + 1} for index in range(5)])
    agent.step({"x": 0.1}, "b", -1, [1, "two"], **extra)
    agent.step("end", "a", 7, terminated=True)
    columns = agent.experience()
    assert (columns["state"], columns["action"], columns["reward"]) == (
        [4, {"x": 0.1}, "end"],
        ["a", "b", "a"],
        [4, -1, 7],
    )
    assert (columns["next_state"], columns["terminated"]) == ([5, [1, "two"], None], [False, False, True])
    assert {name: columns[name][1] for name in extra} == extra
    copies = (
        tabq.load(io.BytesIO(export_to_bytes(agent))),
        pickle.loads(pickle.dumps(agent)),
        agent.fork(agent.id + "2"),
    )
    assert [copy.experience() for copy in copies] == [columns] * 3
    assert (agent.info().experience, make(["a", "b"]).learn(columns).applied) == (3, 3)


def test_experience_is_paged_and_a_retry_stores_nothing_twice(new_agent, http, post):
    agent = new_agent(experience_capacity=4)
    for index in (0, 1, 1, 2, 3, 4):
        post(agent, "step", {"state": index, "action": 0, "reward": 0, "terminated": True}, key=f"key-{index}")
    first = http("GET", f"/v1/agents/{agent.id}/experience?limit=3").json()
    last = http("GET", f"/v1/agents/{agent.id}/experience?cursor={first['cursor']}").json()
    assert (first["columns"]["state"], last["columns"]["state"], last["cursor"]) == ([1, 2, 3], [4], None)


def test_a_fork_learns_the_experience_again_under_other_settings(make):
    agent, bins = make(bins=[{"width": 1}], experience_capacity=1000), [{"width": 0.1}]
    agent.learn(LOG)
    for changes in ({"bins": bins, "tilings": 4}, {"algorithm": "double_q", "objective": "average_reward"}):
        expected = tabq.Learner(2, **{"bins": [{"width": 1}]} | changes)
        expected.learn(LOG)
        assert get_rows(agent.fork(agent.id + "2", replace=True, **changes)) == get_rows(expected)
    planned = agent.fork(agent.id + "3", algorithm="dyna_q", bins="auto")
    assert (planned.info().planned_at, planned.act(0.7, greedy=True).action) == (450, 0)
    with pytest.raises(tabq.InvalidRequest, match="next_action"):
        agent.fork(agent.id + "4", algorithm="sarsa")
    with pytest.raises(tabq.Conflict, match="fixed at creation"):
        make().fork(agent.id + "5", bins=bins)


@pytest.mark.parametrize("step_count", [1, 150])
@pytest.mark.parametrize("state", [[0.5, 0.5], "text", {"x": 0.5}, float("nan"), [0.5] * 1000, 1e300])
def test_a_bad_state_is_refused_and_changes_nothing(make, step_count, state):
    agent = make(algorithm="dyna_q")
    agent.learn(LOG[:step_count])
    before = get_rows(agent), agent.experience()
    with pytest.raises(tabq.InvalidRequest, match="next_state"):
        agent.step(0.5, 0, 1, state)
    with pytest.raises(tabq.InvalidRequest, match=r"transitions\[1\]\.state"):
        agent.learn([LOG[0], LOG[1] | {"state": state}])
    assert (get_rows(agent), agent.experience()) == before


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"algorithm": "double_q", "bins": "auto"}, "needs the algorithm"),
        ({"algorithm": "dyna_q", "experience_capacity": 10}, "experience_capacity"),
        ({"algorithm": "dyna_q", "bins": [{"edges": [1]}], "tilings": 2}, "edges"),
        ({"fitted_bins": [{"width": 1}]}, "fitted_bins"),
        ({"default_action": 5}, "default_action"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, named):
    with pytest.raises(tabq.InvalidRequest, match=named):
        tabq.Learner(2, **settings)


def test_set_values_are_refused_where_a_plan_would_erase_them(make):
    with pytest.raises(tabq.Conflict, match="rebuilt from experience"):
        make(algorithm="dyna_q").set_q({"A": [1, 2]})


def test_an_unknown_state_gets_the_default_action_if_it_is_feasible(make):
    agent = make(["wait", "buy", "sell"], default_action="sell", initial_q=[0, 1, 0], alpha=1)
    assert agent.step("A", "wait", 5, "B").known is False
    choices = [agent.act("A", greedy=True), agent.act("B", greedy=True), agent.act("B", [1, 1, 0], greedy=True)]
    assert [(each.known, each.action) for each in choices] == [(True, "wait"), (False, "sell"), (False, "buy")]
    agent.configure(frozen=True)
    assert agent.probabilities("B") == [0, 0, 1]


def test_several_writers_on_two_replicas_lose_nothing(new_agent, store, service, tmp_path):
    agent = new_agent(algorithm="dyna_q")
    with Service(tmp_path, store.url, workers=1) as other, ThreadPoolExecutor(3) as pool:
        writers = [tabq.Client(url).agent(agent.id) for url in (service.url, other.url, other.url)]
        list(pool.map(lambda index: [writers[index].step(**each) for each in LOG[index::3]], range(3)))
    agent.step(**LOG[0])  # which runs a plan that is still due
    assert sorted(agent.experience()["reward"]) == sorted(each["reward"] for each in [*LOG, LOG[0]])
    expected = tabq.Learner(2, algorithm="dyna_q")
    expected.learn(agent.experience())
    assert get_rows(agent) == get_rows(expected)


def test_a_plan_that_is_killed_is_still_due(store, name, tmp_path):
    log, lease_key = generate_drift(3500), f"tabq:{{{name}}}:plan_lease"
    with Service(tmp_path, store.url, workers=1) as service, ThreadPoolExecutor(1) as pool:
        agent, [worker] = tabq.Client(service.url).create_agent(name, 2, algorithm="dyna_q"), service.list_worker_pids()
        learning = pool.submit(agent.learn, log[:-1])
        wait_until(lambda: store.client.exists(lease_key))
        os.kill(worker, signal.SIGKILL)
        assert learning.result().replayed
        assert agent.info().planned_at is None
        store.client.delete(lease_key)  # as its expiry would
        agent.step(**log[-1])
        expected = tabq.Learner(2, algorithm="dyna_q")
        expected.learn(log)
        assert get_rows(agent) == get_rows(expected)


def test_fit_sweep_and_the_command_take_it(client, service, name):
    fitted = client.fit(name, pd.DataFrame(LOG), algorithm="dyna_q", gamma=0.9)
    assert [fitted.agent.act(state, greedy=True).action for state in (-0.3, 0.7)] == [1, 0]
    sweep = tabq.sweep(
        lambda: gym.make("CartPole-v1"), {"algorithm": ["dyna_q"]}, steps=600, seeds=1, n_jobs=1, progress=False
    )
    assert sweep.runs[0]["mean_return"] > 100
    result = run_command(service, "train", name + "2", "--env", "CartPole-v1", "--algorithm", "dyna_q", "--steps", 200)
    assert (result.exit_code, client.agent(name + "2").info().planned_at) == (0, 200)
