"""Faults, against real processes. `./run bench faults` runs those under load for longer."""

import pytest
import requests

import tabq
from tests.support.chaos import run_failovers, run_faults, run_full_disks, run_long_outages
from tests.support.harness import Redis, Service, SmallDisk, wait_until
from tests.support.replies import STEP, assert_problem


def test_nothing_is_lost_or_doubled_and_no_caller_sees_an_error(tmp_path):
    partitions, transitions = run_faults(tmp_path, 8, 10_000)
    assert len(partitions) == 8
    assert transitions >= 10_000


def test_a_planned_failover_goes_unnoticed_and_health_is_true(tmp_path):
    assert run_failovers(tmp_path, 3) > 4500


@pytest.mark.skipif(not SmallDisk.is_supported(), reason="needs Linux's user namespaces")
def test_a_disk_that_fills_is_named_and_costs_nothing_once_it_clears(tmp_path):
    assert run_full_disks(tmp_path, 1) > 3000


def test_an_outage_longer_than_the_clients_timeout_doubles_nothing(tmp_path):
    assert run_long_outages(tmp_path, 2) == 602


@pytest.fixture
def own(tmp_path):
    with Redis(tmp_path / "redis") as store, Service(tmp_path, store.url, workers=1) as service:
        client = tabq.Client(service.url, retry_seconds=0)
        client.create_agent("a", 2, alpha=1).set_q({state: [state, 0] for state in range(3000)})
        yield store, service, client


def test_while_redis_is_down_or_loading_callers_are_told_so(own):
    store, service, client = own

    def step():
        return requests.post(service.url + "/v1/agents/a/step", json=STEP, timeout=3)

    store.client.mset({f"filler{n}": "x" * 100 for n in range(300)})
    store.client.bgrewriteaof()
    wait_until(lambda: store.client.info()["aof_rewrites"] and not store.client.info()["aof_rewrite_in_progress"])
    store.stop()
    assert_problem(response := step(), 503, "Redis is down")
    assert response.headers["Retry-After"] == "1"
    assert_problem(requests.get(service.url + "/healthz"), 503)
    store.command += ["--key-load-delay", "5000", "--loading-process-events-interval-bytes", "1024"]
    store.is_up = lambda: step().json().get("code") == "redis_loading"
    store.start()
    wait_until(lambda: step().status_code == 200)
    assert client.agent("a").info().steps == 1


def test_a_full_redis_says_so_and_still_serves_reads_and_deletes(own, tmp_path):
    store, _, client = own
    agent = client.agent("a")
    store.client.config_set("maxmemory", 1)
    for write in (lambda: agent.step(**STEP), lambda: client.create_agent("b", 2), lambda: agent.fork("b")):
        with pytest.raises(tabq.Unavailable, match="Redis is full"):
            write()
    agent.export(tmp_path / "rescued.jsonl")
    assert (agent.q(7), len(agent.table()), agent.history(), len(client.agents())) == ([7, 0], 3000, [], 1)
    assert client.delete_agents("a") == ["a"]
    assert store.client.dbsize() == 0
