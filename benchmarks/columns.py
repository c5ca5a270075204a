"""Batches as columns, from Python, over raw HTTP and from JavaScript."""

import json
import shutil
import subprocess
from functools import partial
from http.client import HTTPConnection
from statistics import median
from typing import Any

import numpy as np
import requests

import tabq
from benchmarks import plain
from benchmarks.calls import post_bodies, start_baseline_server
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved
from benchmarks.inputs import generate_trajectory
from tests.support.harness import ROOT, build_clean_environment

ROUNDS, STEPS, TRANSITIONS, SIZES = 15, 200, 400_000, (10_000, 100_000)
JAVASCRIPT_ROUNDS, JAVASCRIPT_STEPS = 5, {"fast": 2_000_000, "step": 2000}


def run_suite(bench: BenchmarkContext) -> None:
    _compare_with_baseline(bench)
    if shutil.which("node"):
        _measure_javascript(bench)
    else:
        print("\nNode.js is not installed, so the JavaScript loops were not run.")


def _compare_with_baseline(bench: BenchmarkContext) -> None:
    """JSON encoding is not timed. The validation and packing in `agent.learn` are."""
    plain_url = f"http://127.0.0.1:{start_baseline_server(bench, '-k', 'gthread', '--threads', '8')}"
    log, connection = generate_trajectory(TRANSITIONS, 500), HTTPConnection("127.0.0.1", bench.service.port)
    columns = {field: np.array([each[field] for each in log]) for field in log[0]}
    workloads = {"plain": partial(plain.send_steps, requests.Session(), plain_url, log[:STEPS])}
    del log
    agent = bench.create_agent(6)
    for size in SIZES:
        batches = [
            {field: columns[field][offset : offset + size] for field in columns}
            for offset in range(0, TRANSITIONS, size)
        ]
        bodies = [
            json.dumps({"columns": batch}, default=np.ndarray.tolist, separators=",:").encode() for batch in batches
        ]
        workloads[f"`agent.learn` of arrays, batches of {size:,}"] = partial(_learn_batches, agent, batches)
        workloads[f"JSON columns over raw HTTP, batches of {size:,}"] = partial(
            post_bodies, connection, f"/v1/agents/{agent.id}/transitions", bodies
        )
    timings = time_interleaved(workloads, ROUNDS)
    baseline = [seconds / STEPS for seconds in timings.pop("plain")]
    each = {label: [seconds / TRANSITIONS for seconds in rounds] for label, rounds in sorted(timings.items())}
    print_table(
        f"One caller, 500 states: median of {ROUNDS} rounds",
        ["Path", "Steps/s", "The plain design's", "Ratio"],
        [
            [label, 1 / median(step_seconds), 1 / median(baseline), compute_median_ratio(baseline, step_seconds)]
            for label, step_seconds in each.items()
        ],
    )


def _learn_batches(agent: tabq.Agent, batches: list[dict[str, Any]]) -> None:
    for batch in batches:
        agent.learn(batch)


def _measure_javascript(bench: BenchmarkContext) -> None:
    """The program times its own loop, which excludes the startup of Node.js."""
    each: dict[str, list[float]] = {loop: [] for loop in JAVASCRIPT_STEPS}
    for _ in range(JAVASCRIPT_ROUNDS):
        for loop, steps in JAVASCRIPT_STEPS.items():
            bench.client.delete_agents("grid:")
            command = ["node", str(ROOT / "examples" / "languages" / "fast.mjs"), str(steps), loop]
            output = subprocess.check_output(command, env=build_clean_environment(TABQ_URL=bench.service.url))
            each[loop].append(float(output.split()[-2]) / steps)
    print_table(
        f"fast.mjs, a grid of 500 states, with the simulator's own time: median of {JAVASCRIPT_ROUNDS} rounds",
        ["The fast loop's steps/s", "The `step` loop's", "Ratio"],
        [[1 / median(each["fast"]), 1 / median(each["step"]), compute_median_ratio(each["step"], each["fast"])]],
    )
