"""A real Redis Cluster, and replicas."""

import random
import signal
import time
from contextlib import ExitStack

import pytest
import requests
from pytest import approx
from redis.crc import key_slot

import tabq
from tests.core.planning.test_dyna import generate_drift
from tests.support.chaos import run_writers
from tests.support.harness import (
    Redis,
    Service,
    create_self_signed_certificate,
    find_free_port,
    get_startup_error,
    wait_until,
)
from tests.support.reference import generate_random_walk
from tests.support.replies import STEP

AGENTS = ["b", "c", "a"]  # one on each shard


def run_cluster_command(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three primaries, the first of them with a replica."""
    directory = tmp_path_factory.mktemp("cluster")
    options = ["--cluster-enabled", "yes", "--cluster-node-timeout", 1500, "--repl-diskless-sync-delay", 0]
    options += ["--cluster-preferred-endpoint-type", "unknown-endpoint"]  # as behind a proxy: "MOVED 7629 :6380"
    buses = [find_free_port() for _ in range(4)]
    with ExitStack() as stack:
        nodes = [stack.enter_context(Redis(directory / str(bus), *options, "--cluster-port", bus)) for bus in buses]
        for index, node in enumerate(nodes):
            node.id = run_cluster_command(node, "MYID")
            run_cluster_command(node, "MEET", "127.0.0.1", nodes[0].port, buses[0])
            if index < 3:
                run_cluster_command(node, "ADDSLOTSRANGE", index * 5462, min(16_383, index * 5462 + 5461))
        wait_until(lambda: run_cluster_command(nodes[3], "REPLICATE", nodes[0].id))
        wait_until(lambda: all(b"cluster_state:ok" in run_cluster_command(node, "INFO") for node in nodes))
        wait_until(lambda: all(run_cluster_command(node, "REPLICAS", nodes[0].id) for node in nodes))
        wait_until(lambda: nodes[3].client.info()["master_link_status"] == "up")
        yield nodes, stack.enter_context(Service(directory, f"redis+cluster://127.0.0.1:{nodes[1].port}"))


def test_every_feature_runs_with_agents_spread_over_the_shards(cluster, tmp_path):
    nodes, service = cluster
    client = tabq.Client(service.url)
    agents = [client.create_agent(f"x:{n}", 4, remember=True, gamma=1, tried_only=True) for n in range(12)]
    assert all(node.client.keys("*x:*") for node in nodes[:3])
    assert {result.steps for result in client.calls({"agent": a, "step": STEP} for a in agents)} == {1}
    agent = agents[0]
    agent.learn(generate_random_walk(random.Random(0), 10, name=str))
    agent.configure(gamma=0.9)
    tabq.train(agent, tabq.envs.GridWorld(), steps=2000, seed=0, plan_every=500)
    agent.set_q({"set": [1, 2, 3, 4]})
    agent.export(tmp_path / "x")
    for copy in [client.import_agent("x:imported", tmp_path / "x"), *(agent.fork(f"x:fork{n}") for n in range(3))]:
        assert (copy.table(), copy.history()) == (agent.table(), agent.history())
    assert max(agent.q((0, 0))) == approx(max(tabq.solve(tabq.envs.GridWorld(), 0.9)[0, 0]))
    assert len(client.delete_agents("x:")) == 16
    assert not any(node.client.keys("*x:*") for node in nodes[:3])


def test_plans_from_experience_and_pending_decisions_work_on_every_shard(cluster):
    client, log = tabq.Client(cluster[1].url), generate_drift(250)
    expected = tabq.Learner(2, algorithm="dyna_q")
    for agent in [expected, *(client.create_agent(f"dyna:{n}", 2, algorithm="dyna_q") for n in range(4))]:
        agent.learn(log)
        agent.decide(0.5, action=0, decision_id="first")
        agent.decide(0.4, action=1)
        agent.reward("first", -0.4)
        assert (agent.table(), agent.experience()) == (expected.table(), expected.experience())
        assert (agent.info().planned_at, agent.info().steps, agent.info().pending_decisions) == (200, 251, 1)


def test_moving_a_slot_and_killing_a_primary_under_load(cluster):
    nodes, service = cluster
    with run_writers([service.url], AGENTS) as transitions:

        def wait_for_progress():
            count = transitions()
            time.sleep(0.3)
            wait_until(lambda: transitions() > count + 3000)

        wait_for_progress()
        slot, source, target = key_slot(b"c"), nodes[1], nodes[2]
        run_cluster_command(target, "SETSLOT", slot, "IMPORTING", source.id)
        run_cluster_command(source, "SETSLOT", slot, "MIGRATING", target.id)
        while keys := run_cluster_command(source, "GETKEYSINSLOT", slot, 1):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
            time.sleep(0.1)
        for node in (target, source, nodes[0]):
            run_cluster_command(node, "SETSLOT", slot, "NODE", target.id)
        wait_for_progress()
        assert nodes[0].client.keys("tabq:{b}:rows")
        nodes[0].stop()
        wait_until(lambda: nodes[3].client.info()["role"] == "master")
        wait_for_progress()
    assert target.client.keys("tabq:{c}:rows")


def test_a_write_is_acknowledged_only_once_a_replica_has_it(tmp_path):
    with (
        Redis(tmp_path / "primary", "--repl-diskless-sync-delay", 0) as primary,
        Redis(tmp_path / "replica", "--replicaof", "127.0.0.1", primary.port) as replica,
        Service(tmp_path, primary.url, workers=1) as service,
    ):
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        tabq.Client(service.url).create_agent("a", 2).configure(alpha=1)

        def step():
            return requests.post(service.url + "/v1/agents/a/step", json=STEP, headers={"Idempotency-Key": "k"}).json()

        replica.process.send_signal(signal.SIGSTOP)
        assert [step()["code"], step()["code"]] == ["no_replica"] * 2  # the second is a replay
        replica.process.send_signal(signal.SIGCONT)
        assert (step()["replayed"], step()["steps"]) == (True, 1)
        assert replica.client.hlen("tabq:{a}:rows") == 1


def test_a_cluster_takes_tls_a_password_and_url_options(tmp_path):
    (key, certificate), port = create_self_signed_certificate(tmp_path), find_free_port()
    options = [
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        find_free_port(),
        "--tls-cluster",
        "yes",
        "--tls-port",
        port,
    ]
    options += ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    with Redis(tmp_path / "redis", *options, "--tls-auth-clients", "no") as node:
        run_cluster_command(node, "ADDSLOTSRANGE", 0, 16_383)
        node.client.execute_command("ACL", "SETUSER", "tabq", "on", ">right", "~tabq:*", "+@all", "-command")
        url = f"rediss+cluster://tabq:right@127.0.0.1:{port}?ssl_ca_certs={certificate}&decode_responses=True"
        assert "password" in get_startup_error("--redis-url", url.replace(":right", ":wrong"))
        assert "redis+cluster://" in get_startup_error("--redis-url", node.url)
        with Service(tmp_path, url, workers=1) as service:
            assert tabq.Client(service.url).create_agent("a", 2).step(**STEP).steps == 1
