"""Delayed rewards: `decide` against `step`, ticks against single calls, and the cost of many pending decisions."""

import json
import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.calls import post_bodies
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved
from benchmarks.inputs import generate_trajectory
from tabq_core import limits

ROUNDS, CALLS = 15, 100


def run_suite(bench: BenchmarkContext) -> None:
    log, client = generate_trajectory(CALLS, 500), bench.client
    decisions = [{"state": each["next_state"], "previous_reward": each["reward"]} for each in log]
    names = "step", "decide", "raw_step", "raw_decide", "full", "streams"
    agents = {name: bench.create_agent(6, name) for name in names}
    tick_agents = [bench.create_agent(6, f"tick:{index}") for index in range(CALLS)]
    for agent in *agents.values(), *tick_agents:
        agent.decide(0)
    pending = [{"agent": "full", "decide": {"state": 0, "stream": "unrewarded"}}] * (limits.MAX_PENDING_DECISIONS - 1)
    client.calls(pending)
    assert agents["full"].info().pending_decisions == limits.MAX_PENDING_DECISIONS
    streams = [{"agent": "streams", "decide": each | {"stream": index}} for index, each in enumerate(decisions)]
    client.calls({"agent": "streams", "decide": {"state": 0, "stream": index}} for index in range(CALLS))
    tick = [{"agent": agent, "decide": each} for agent, each in zip(tick_agents, decisions)]
    post = partial(post_bodies, HTTPConnection("127.0.0.1", bench.service.port))

    workloads = {
        "step": lambda: [agents["step"].step(**each) for each in log],
        "decide": lambda: [agents["decide"].decide(**each) for each in decisions],
        "full": lambda: [agents["full"].decide(**each) for each in decisions],
        "raw_step": partial(post, "/v1/agents/raw_step/step", [json.dumps(each).encode() for each in log]),
        "raw_decide": partial(post, "/v1/agents/raw_decide/decide", [json.dumps(each).encode() for each in decisions]),
        "streams": partial(client.calls, streams),
        "singles": lambda: [agent.decide(**each) for agent, each in zip(tick_agents, decisions)],
        "tick": partial(client.calls, tick),
    }
    pids = [bench.store.client.info()["process_id"], *bench.service.list_worker_pids()]
    cpu_timings: dict[str, list[float]] = {name: [] for name in workloads}
    timings = time_interleaved(
        {name: partial(_record_cpu_seconds, each, pids, cpu_timings[name]) for name, each in workloads.items()}, ROUNDS
    )
    assert {agents[name].info().steps for name in names} | {tick_agents[0].info().steps * CALLS // 2} == {
        CALLS * (ROUNDS + 1)
    }
    comparisons = [
        ("`agent.decide` with `previous_reward`", "decide", "`agent.step`", "step"),
        ("The same over raw HTTP", "raw_decide", "`step` over raw HTTP", "raw_step"),
        ("`agent.decide` with 100,000 pending", "full", "with 1 pending", "decide"),
        ("100 single calls to one agent", "decide", "a tick of 100 streams", "streams"),
        ("Single calls to 100 agents", "singles", "a tick of 100 agents", "tick"),
    ]
    print_table(
        "Delayed rewards",
        ["Call", "µs per decision", "Compared with", "Ratio of times", "Ratio of CPU times"],
        [
            (
                label,
                1e6 * median(timings[name]) / CALLS,
                other,
                *(compute_median_ratio(each[name], each[baseline]) for each in (timings, cpu_timings)),
            )
            for label, name, other, baseline in comparisons
        ],
    )


def _record_cpu_seconds(workload: Callable[[], Any], pids: list[int], results: list[float]) -> None:
    """Appends the CPU time of this process and of `pids`. `schedstat` has nanoseconds, where `stat` has ticks."""

    def read_seconds() -> float:
        nanoseconds = sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids)
        return time.process_time() + nanoseconds / 1e9

    start = read_seconds()
    workload()
    results.append(read_seconds() - start)
