"""Delayed rewards over HTTP: retries, replicas, the read token and the metrics."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import tabq
from tests.support.harness import Service


@pytest.fixture(scope="module")
def replica(store, tmp_path_factory):
    options = "--token", "write-token", "--read-token", "read-token"
    with Service(tmp_path_factory.mktemp("replica"), store.url, *options, workers=1) as server:
        yield server


def test_a_retry_with_the_same_key_returns_the_first_reply(new_agent, post):
    agent = new_agent(100)
    agent.decide("A")
    for route, body in ("decide", {"state": "B", "previous_reward": 1}), ("end_episode", {"previous_reward": 2}):
        first, second = (post(agent, route, body, key=route).json() for _ in range(2))
        assert (first["replayed"], second) == (False, first | {"replayed": True})
    assert (agent.info().steps, agent.info().total_reward) == (2, 3)


@pytest.mark.parametrize("settings", [{"trace": 0.5}, {"remember": True}], ids=str)
def test_replicas_take_concurrent_rewards_once_each(new_agent, replica, settings):
    agent = new_agent(1, alpha=1, gamma=0, **settings)
    agents = [agent, tabq.Client(replica.url, token="write-token").agent(agent.id)]
    ids = [agents[state % 2].decide(state).decision_id for state in range(60)]
    agent.end_episode()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: agents[n % 2].reward(ids[n // 2], n // 2), reversed(range(120))))
    assert (sum(each.applied for each in results), sum(each.replayed for each in results)) == (60, 60)
    assert dict(agent.table()) == {state: [state] for state in range(60)}


def test_the_read_token_cannot_end_an_episode_with_an_empty_body(new_agent, replica):
    agent = new_agent()
    agent.reward(agent.decide("A").decision_id, 1)
    body, headers = {"calls": [{"agent": agent.id, "end_episode": {}}]}, {"Authorization": "Bearer read-token"}
    assert requests.post(replica.url + "/v1/calls", json=body, headers=headers).status_code == 403
    assert agent.info().steps == 0


def test_the_metrics_count_the_decisions_of_all_agents(new_agent, http):
    def read_pending_count():
        return float(re.search(r"^tabq_pending_decisions (.*)", http("GET", "/metrics").text, re.M)[1])

    before = read_pending_count()
    for agent in new_agent(), new_agent():
        agent.decide("A")
    assert read_pending_count() == before + 2


def test_an_export_during_calls_holds_exactly_the_pending_decisions(client, new_agent):
    agent = new_agent(1)
    calls = [{"agent": agent, "decide": {"state": n, "stream": n % 50, "previous_reward": 0}} for n in range(500)]
    client.calls(calls * 21)  # so that tombstones are being evicted
    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(lambda: [client.calls(calls[:100]) for _ in range(30)])
        copy = agent.pull()
        writes.result()
    assert copy.info().pending_decisions == 50
    assert sum(copy.end_episode(stream=n, previous_reward=1).applied for n in range(50)) == 50
