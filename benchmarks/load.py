"""Many callers, many agents, and the CPU that a transition costs. Reads /proc, so it needs Linux."""

import resource
import socket
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from benchmarks.harness import BenchmarkContext, print_table, read_cpu_seconds
from benchmarks.inputs import generate_trajectory
from benchmarks.load_generator import Request, compute_request_rate, generate_load

LOG = generate_trajectory(10_000, 500)


def build_step_requests(agent_id: str, count: int = 200) -> list[Request]:
    return [(f"/v1/agents/{agent_id}/step", each) for each in LOG[:count]]


def build_batch_requests(agent_id: str) -> list[Request]:
    path = f"/v1/agents/{agent_id}/transitions"
    return [
        (path, {"transitions": LOG[offset : offset + 1000], "omit_rows": True}) for offset in range(0, len(LOG), 1000)
    ]


def run_suite(bench: BenchmarkContext) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for n in range(10_000):
        bench.client.create_agent(f"a{n}", 6)
    _measure_throughput(bench)
    _measure_contention(bench)
    _measure_cpu(bench)


def _measure_throughput(bench: BenchmarkContext) -> None:
    def measure_transition_rate(build_requests: Callable[[str], list[Request]], callers: int, shared: bool) -> float:
        requests = [build_requests("a0" if shared else f"a{n}") for n in range(callers)]
        return compute_request_rate(generate_load(1.5, bench.service.port, requests)) * (
            1 if build_requests is build_step_requests else 1000
        )

    cases = [
        (build_requests, n, shared)
        for n in (1, 8, 16, 64)
        for build_requests in (build_step_requests, build_batch_requests)
        for shared in (False, True)
    ]
    rounds = [[measure_transition_rate(*case) for case in cases] for _ in range(3)]
    rates = [median(each) for each in zip(*rounds)]
    header = ["Callers", "Steps, a table each", "Steps, one table", "Batches, a table each", "Batches, one table"]
    rows = [[cases[offset][1], *rates[offset : offset + 4]] for offset in range(0, len(cases), 4)]
    print_table("Transitions per second over raw HTTP, in batches of 1,000 or singly: median of 3", header, rows)


def _measure_contention(bench: BenchmarkContext) -> None:
    port = bench.service.port
    distributed_requests = [[build_step_requests(f"a{10 * n + k}", 1)[0] for k in range(10)] for n in range(1000)]
    cases = {
        "One stepper": generate_load(2, port, [build_step_requests("a0")]),
        "1,000 connections on 10,000 agents": generate_load(15, port, distributed_requests),
        "1,000 connections on one agent": generate_load(5, port, [build_step_requests("a0", 5)] * 1000),
        "One batch writer among 16 steppers": generate_load(
            5, port, [build_batch_requests("a0"), *[build_step_requests("a0")] * 16]
        )[:1],
    }
    with ExitStack() as stalled:
        for _ in range(100):
            connection = stalled.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(b"POST /v1/calls HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        cases["One stepper beside 100 stalled uploads"] = generate_load(2, port, [build_step_requests("a0")])
    rows = []
    for name, latencies in cases.items():
        latencies_ms = [1000 * each for caller in latencies for each in caller]
        rows.append([name, compute_request_rate(latencies), median(latencies_ms), max(latencies_ms)])
    print_table("Contention, with no error", ["Case", "Requests/s", "Median ms", "Slowest ms"], rows)


def _measure_cpu(bench: BenchmarkContext) -> None:
    tick = [("/v1/calls", {"calls": [{"agent": f"a{n}", "step": each} for n in range(100)]}) for each in LOG[:20]]
    groups, rows = [bench.service.list_worker_pids(), [bench.store.process.pid]], []
    for name, size, requests in [
        ("step", 1, build_step_requests("a0")),
        ("tick of 100", 100, tick),
        ("batch", 1000, build_batch_requests("a0")),
    ]:
        before = [read_cpu_seconds(pids) for pids in groups]
        transitions = size * len(generate_load(8, bench.service.port, [requests])[0])
        service, redis = ((read_cpu_seconds(pids) - start) / transitions for pids, start in zip(groups, before))
        rows.append([name, 1e6 * service, 1e6 * redis, 1 / redis, service / redis])
    header = ["Sent as", "Service, µs", "Redis, µs", "One Redis core carries, per s", "Service cores to fill it"]
    print_table("CPU per transition", header, rows)
