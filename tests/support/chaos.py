"""Runs concurrent writers under injected faults. Each table must then equal the acknowledged transitions."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice

import pytest
import requests

import tabq
from tests.support.harness import Redis, Service, SmallDisk, wait_until
from tests.support.proxy import Proxy
from tests.support.reference import generate_random_walk, get_learned_rows, run_reference_loop

ALPHA = 0.01  # small, so that a lost or duplicated transition shows in the values long afterwards


class Writer:
    """Writes a disjoint set of states, so that its part of a shared table is deterministic."""

    def __init__(self, client, agent_id, kind, index):
        self.client, self.kind, self.index = client, kind, index
        self.agent = client.create_agent(agent_id, 3, alpha=ALPHA)
        self.batch_size = {"step": 1, "calls": 5, "learn": 300, "actor": 300, "decide": 3}[kind]
        self.batch_count = 0

    def generate_batches(self):
        rng = random.Random(self.index)
        while True:
            yield generate_random_walk(rng, self.batch_size, 40, name=lambda state: 1000 * self.index + state)

    def run(self, stop_event):
        with self.agent.actor() if self.kind == "actor" else ExitStack() as actor:
            for batch in self.generate_batches():
                if self.kind == "learn":
                    self.agent.learn(batch)
                elif self.kind == "decide":
                    self.send_decisions(batch)
                elif self.kind == "calls":
                    results = self.client.calls({"agent": self.agent, "step": each} for each in batch)
                    assert all(isinstance(result, tabq.StepResult) for result in results), results
                else:
                    for each in batch:
                        (actor.observe if self.kind == "actor" else self.agent.step)(**each)
                self.batch_count += 1
                if stop_event.wait(0.01):
                    return

    def send_decisions(self, batch):
        """Makes each transition an episode of one decision, and then completes them in order."""
        streams = [f"{self.index}:{offset}" for offset in range(len(batch))]
        decisions = [
            self.agent.decide(each["state"], action=each["action"], stream=stream)
            for each, stream in zip(batch, streams)
        ]
        for each, stream, decision in zip(batch, streams, decisions):
            self.agent.end_episode(None if each.get("terminated") else each["next_state"], stream=stream)
            assert self.agent.reward(decision.decision_id, each["reward"]).applied == 1

    def verify_table(self):
        def iter_acknowledged():
            return (each for batch in islice(self.generate_batches(), self.batch_count) for each in batch)

        own_rows = [row for row in self.agent.rows() if row.state // 1000 == self.index]
        visits = {(row.state, action): n for row in own_rows for action, n in enumerate(row.visits) if n}
        assert visits == Counter((each["state"], each["action"]) for each in iter_acknowledged())
        assert run_reference_loop(iter_acknowledged(), 3, ALPHA).items() <= get_learned_rows(self.agent).items()


@contextmanager
def run_writers(urls, agent_ids):
    """Yields a function that counts the transitions so far. Any error that a caller sees is raised at the end."""
    specs = [(agent_id, kind) for agent_id in agent_ids for kind in ("step", "calls", "learn", "actor", "decide")]
    writers = [Writer(tabq.Client(urls[n % len(urls)]), *job, n) for n, job in enumerate(specs)]
    stop_event = threading.Event()
    with ThreadPoolExecutor(len(writers)) as pool:
        futures = [pool.submit(writer.run, stop_event) for writer in writers]
        try:
            yield lambda: sum(writer.batch_count * writer.batch_size for writer in writers)
        finally:
            stop_event.set()
    for writer, future in zip(writers, futures):
        future.result()
        writer.verify_table()
        assert (writer.agent.info().pending_decisions, writer.agent.info().expired_decisions) == (0, 0)


class FaultInjector:
    """Starts a Redis and two services, each behind a proxy, on `stack`. Each public method injects one fault."""

    def __init__(self, stack, directory):
        self.store = stack.enter_context(Redis(directory / "redis"))
        self.redis_proxy = stack.enter_context(Proxy(self.store.port))
        url = f"redis://127.0.0.1:{self.redis_proxy.port}"
        self.services = [stack.enter_context(Service(directory / f"service{n}", url)) for n in range(2)]
        self.service_proxies = [stack.enter_context(Proxy(service.port)) for service in self.services]
        self.rng = random.Random(0)

    def kill_redis(self):
        self.store.stop()
        self.store.start()

    def kill_worker(self):
        os.kill(self.rng.choice(self.rng.choice(self.services).list_worker_pids()), signal.SIGKILL)

    def drop_client_reply(self):
        self.rng.choice(self.service_proxies).drop_reply_to(b"POST")

    def suspend_workers_during_contention(self):
        pids = self.rng.choice(self.services).list_worker_pids()
        deadline = time.monotonic() + 2
        while not self.store.client.hexists("tabq:{a}:agent", "line") and time.monotonic() < deadline:
            pass
        for signal_number in (signal.SIGSTOP, signal.SIGCONT):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
            time.sleep(0.8 * (signal_number == signal.SIGSTOP))

    def drop_redis_reply(self):
        self.redis_proxy.drop_reply_to(b":undo")

    def kill_service(self):
        (service := self.rng.choice(self.services)).stop(signal.SIGKILL)
        service.start()

    def flush_scripts(self):
        self.store.client.script_flush()

    def restart_replicas(self):
        for service in self.services:
            service.stop(signal.SIGTERM)
            service.start()


def run_faults(directory, min_faults, min_transitions):
    """Injects each kind of fault in rotation. Returns the fault counts by name, and the number of transitions."""
    faults = [method for name, method in vars(FaultInjector).items() if not name.startswith("_")]
    with ExitStack() as stack:
        injector, fault_counts = FaultInjector(stack, directory), Counter()
        first, second = injector.service_proxies
        with run_writers([first.url, second.url, second.url], ["a", "b"]) as count_transitions:
            for inject_fault in islice(cycle(faults), 5 * min_faults):
                if fault_counts.total() >= min_faults and count_transitions() >= min_transitions:
                    break
                time.sleep(0.4)
                inject_fault(injector)
                fault_counts[inject_fault.__name__] += 1
        assert injector.redis_proxy.dropped_count and first.dropped_count + second.dropped_count
        assert not any("Traceback" in service.log.read_text() for service in injector.services)
        return fault_counts, count_transitions()


def _wait_for_progress(count_transitions):
    count = count_transitions()
    wait_until(lambda: count_transitions() > count + 1500)


def _get_health(service):
    reply = requests.get(service.url + "/healthz", timeout=10).json()
    return reply.get("code") or reply["status"]


def run_failovers(directory, repetitions):
    """Runs planned failovers behind one address, while writers are queued. Returns the number of transitions."""
    with ExitStack() as stack:
        primary, replica = (
            stack.enter_context(Redis(directory / name, "--repl-diskless-sync-delay", 0)) for name in "ab"
        )
        replica.client.replicaof("127.0.0.1", primary.port)
        redis_proxy = stack.enter_context(Proxy(primary.port))
        url = f"redis://127.0.0.1:{redis_proxy.port}"
        services = [stack.enter_context(Service(directory / f"service{n}", url, workers=1)) for n in range(2)]

        def fail_over(old, new):
            wait_until(lambda: old.client.info().get("slave0", {}).get("state") == "online")
            wait_until(lambda: any(old.client.hexists("tabq:{a}:agent", "line") for _ in range(100)))
            old.client.execute_command("FAILOVER")
            wait_until(lambda: old.client.info().get("master_link_status") == "up")
            assert [_get_health(service) for service in services] == ["redis_replica"] * 2
            redis_proxy.target_port = new.port  # the connections that are open stay with the old one

        with run_writers([service.url for service in services], ["a", "a"]) as count_transitions:
            for _ in range(repetitions):
                fail_over(primary, replica)
                primary, replica = replica, primary
                _wait_for_progress(count_transitions)
                assert [_get_health(service) for service in services] == ["ok"] * 2
        assert not any("Traceback" in service.log.read_text() for service in services)
        return count_transitions()


def run_full_disks(directory, repetitions):
    """The private Redis's disk fills under load, and clears. Returns the number of transitions."""
    service = Service(directory, workers=1)
    with SmallDisk(service.data_dir, "128m") as disk:
        service.command = [*disk.prefix, *service.command]
        with service, run_writers([service.url], ["a"]) as count_transitions:

            def send_step():
                body = {"state": "x" * 10_000, "action": 0, "reward": 0, "terminated": True}
                return requests.post(service.url + "/v1/agents/other/step", json=body, timeout=20).json()

            tabq.Client(service.url).create_agent("other", 2)
            for _ in range(repetitions):
                _wait_for_progress(count_transitions)
                with disk.fill():
                    wait_until(lambda: send_step().get("code") == "disk_full")
                    assert _get_health(service) == "disk_full"
            _wait_for_progress(count_transitions)
        assert "Traceback" not in service.log.read_text()
        return count_transitions()


def run_long_outages(directory, repetitions):
    """Stops Redis until each writer's retries time out, then recovers as documented. Returns the step count."""
    with (
        Redis(directory / "redis") as store,
        Proxy(store.port) as redis_proxy,
        Service(directory, f"redis://127.0.0.1:{redis_proxy.port}", workers=1) as service,
    ):
        client = tabq.Client(service.url, retry_seconds=0.3)
        writers = [Writer(client, "a", kind, index) for index, kind in enumerate(["actor", "step"])]
        logs = [writer.generate_batches() for writer in writers]
        agent, url = writers[0].agent, service.url + "/v1/agents/a/step"
        other = client.create_agent("other", 2)

        def stop_redis_after_commit():
            """Stops Redis after the write is committed, and before it is acknowledged."""
            other.step(0, 0, 0, 0)  # loads the script into Redis
            redis_proxy.drop_reply_to(b":undo", on_drop=store.stop)

        for outage in range(repetitions):
            with pytest.raises(tabq.Unavailable), agent.actor(flush_seconds=60) as actor:
                stop_redis_after_commit()
                for each in next(logs[0]):
                    actor.observe(**each)
            store.start()
            assert agent.info().steps == 301 * outage + 300
            agent.learn(actor.unsent)

            request = {"json": next(logs[1])[0], "headers": {"Idempotency-Key": str(outage)}}
            stop_redis_after_commit()
            assert requests.post(url, **request).json()["code"] == "redis_down"
            store.start()
            assert requests.post(url, **request).json()["replayed"]
        for writer in writers:
            writer.batch_count = repetitions
            writer.verify_table()
        return agent.info().steps
