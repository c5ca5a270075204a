"""How time and memory grow with the table."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import tabq
from benchmarks.harness import BenchmarkContext, compute_median_ratio, measure_seconds, print_table, time_interleaved
from benchmarks.inputs import generate_all_pairs, generate_trajectory, learn_in_batches, write_log


def run_suite(bench: BenchmarkContext) -> None:
    _measure_large_table(bench)
    _measure_scaling(bench)
    _measure_large_log(bench)


def _measure_large_table(bench: BenchmarkContext) -> None:
    agents = {
        states: learn_in_batches(bench.create_agent(6, f"size:{states}"), generate_all_pairs(states, 1))
        for states in (1000, 10**6)
    }
    # A worker soon has all of the small table's rows cached, and reads nearly each of the large one's from Redis.
    logs = {states: iter(generate_trajectory(8000, states)) for states in agents}

    def send_steps(states: int) -> None:
        for _ in range(200):
            agents[states].step(**next(logs[states]))

    timings = time_interleaved({states: partial(send_steps, states) for states in agents}, 20)
    memory = bench.store.client.memory_usage("tabq:{size:1000000}:rows", samples=0)
    rows = [
        ["A step, against one in a table of a thousand states", compute_median_ratio(timings[10**6], timings[1000])],
        ["Bytes of Redis memory per state", memory / 10**6],
        ["Seconds until an actor's first action", measure_seconds(lambda: agents[10**6].actor().act(5))],
    ]
    print_table("A million integer states, 6 actions", ["Measure", "Result"], rows)
    bench.client.delete_agents("size:")


def _learn_with_dict(transitions: list[tuple[Any, ...]]) -> None:
    """A linear-time baseline, which shows the cost of CPU cache misses as the table grows."""
    table: dict[int, list[float]] = defaultdict(lambda: [0.0] * 6)
    for state, action, reward, next_state in transitions:
        row = table[state]
        row[action] += 0.1 * (reward + 0.99 * max(table[next_state]) - row[action])


def _build_table_workloads(bench: BenchmarkContext, states: int) -> dict[str, Callable[[], Any]]:
    client, log, export = bench.client, bench.directory / f"{states}.csv", bench.directory / f"{states}.jsonl"
    agent = learn_in_batches(bench.create_agent(6, f"size:{states}", remember=True), generate_all_pairs(states, 6))
    write_log(log, generate_all_pairs(states, 6))
    agent.export(export)
    learner, transitions = agent.pull(), [tuple(each.values()) for each in generate_all_pairs(states, 6)]
    return {
        "a bare dictionary loop": partial(_learn_with_dict, transitions),
        "table paging": agent.table,
        "export": lambda: agent.export(export),
        "import": lambda: client.import_agent("copy", export).delete(),
        "fork": lambda: agent.fork("copy").delete(),
        "fit": lambda: client.fit("copy", log, progress=False).agent.delete(),
        "plan": agent.plan,
        "plan, in a learner": learner.plan,
        "pull": agent.pull,
        "push": lambda: client.push("copy", learner).delete(),
    }


def _repeat_ten_times(workload: Callable[[], Any]) -> None:
    for _ in range(10):
        workload()


def _measure_scaling(bench: BenchmarkContext) -> None:
    """A round is ten small runs and one large run, so each size includes its own GC and Redis rewrite time."""
    small, large = (_build_table_workloads(bench, states) for states in (10_000, 100_000))
    rows = []
    for name in small:
        timings = time_interleaved({"small": partial(_repeat_ten_times, small[name]), "large": large[name]}, 5)
        each = [total / 10 for total in timings["small"]]
        rows.append([name, median(each), median(timings["large"]), compute_median_ratio(timings["large"], each)])
    print_table(
        "Seconds, with 6 remembered outcomes a state", ["Work", "10,000 states", "100,000 states", "Ratio"], rows
    )
    bench.client.delete_agents("size:")


def _measure_large_log(bench: BenchmarkContext) -> None:
    path = bench.directory / "million.csv"
    log = [each | {"next_state": (each["state"] + each["action"]) % 500} for each in generate_trajectory(10**6, 500)]
    write_log(path, log)

    def learn_log() -> tabq.Agent:
        return learn_in_batches(bench.create_agent(6, remember=True, tried_only=True), iter(log))

    timings = time_interleaved(
        {"learn": learn_log, "fit": lambda: bench.client.fit("copy", path, progress=False).agent.delete()}, 3
    )
    rates = [10**6 / median(timings[name]) for name in ("fit", "learn")]
    header = ["`fit`, with its plan", "`agent.learn`", "Ratio"]
    print_table(
        "Rows per second, for a million rows",
        header,
        [[*rates, compute_median_ratio(timings["learn"], timings["fit"])]],
    )
