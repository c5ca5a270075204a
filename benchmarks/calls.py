"""Single steps, batches and ticks, against the plain design and an empty route; and every other small call."""

import json
import sys
from functools import partial
from http.client import HTTPConnection
from itertools import count, cycle, islice
from statistics import median
from typing import Any

import requests

from benchmarks import plain
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved
from benchmarks.inputs import generate_trajectory
from tests.support.harness import ROOT, Process, build_clean_environment, find_free_port

ROUNDS, STEPS, BATCHES, TICKS = 15, 200, 20, 10


def run_suite(bench: BenchmarkContext) -> None:
    _compare_with_baselines(bench)
    _measure_small_calls(bench)


def start_baseline_server(bench: BenchmarkContext, *options: str) -> int:
    port, directory = find_free_port(), bench.directory / "plain"
    environment = build_clean_environment(TABQ_REDIS_URL=bench.store.url, PYTHONPATH=str(ROOT))
    command = [sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{port}", "-w", "2", "--keep-alive", "75"]
    server = Process(directory, [*command, "--no-control-socket", *options, "benchmarks.plain:app"], environment)
    server.port = port
    bench.enter_context(server)
    return port


def post_bodies(connection: HTTPConnection, path: str, bodies: list[bytes]) -> None:
    for body in bodies:
        connection.request("POST", path, body)
        response = connection.getresponse()
        assert response.read() and response.status == 200


def _compare_with_baselines(bench: BenchmarkContext) -> None:
    plain_url = f"http://127.0.0.1:{start_baseline_server(bench, '-k', 'gthread', '--threads', '8')}"
    empty = HTTPConnection("127.0.0.1", start_baseline_server(bench, "-k", "gevent"))
    connection = HTTPConnection("127.0.0.1", bench.service.port)
    log, session = generate_trajectory(1000 * BATCHES, 500), requests.Session()
    batches = [log[offset : offset + 1000] for offset in range(0, len(log), 1000)]
    bodies = [json.dumps(each).encode() for each in log[:STEPS]]
    step_agent, learner, _ = (bench.create_agent(6, name) for name in ("stepper", "learner", "raw"))
    tick_agents = [bench.create_agent(6, f"tick:{n}") for n in range(100)]
    transitions = {agent.id: cycle(log[100 * n :]) for n, agent in enumerate(tick_agents)}

    def send_ticks() -> None:
        for _ in range(TICKS):
            bench.client.calls([{"agent": agent.id, "step": next(transitions[agent.id])} for agent in tick_agents])

    workloads = {
        "plain": (STEPS, partial(plain.send_steps, session, plain_url, log[:STEPS])),
        "step": (STEPS, lambda: [step_agent.step(**each) for each in log[:STEPS]]),
        "learn": (len(log), lambda: [learner.learn(batch) for batch in batches]),
        "empty": (STEPS, partial(post_bodies, empty, "/empty", bodies)),
        "raw": (STEPS, partial(post_bodies, connection, "/v1/agents/raw/step", bodies)),
        "singles": (100, lambda: [agent.step(**next(transitions[agent.id])) for agent in tick_agents]),
        "tick": (100 * TICKS, send_ticks),
    }
    timings = time_interleaved({name: workload for name, (_, workload) in workloads.items()}, ROUNDS)
    each = {name: [seconds / workloads[name][0] for seconds in timings[name]] for name in timings}
    comparisons = [
        ("`agent.step`", "step", "the plain design", "plain"),
        ("`agent.learn`, batches of 1,000", "learn", "the plain design", "plain"),
        ("`step` over raw HTTP", "raw", "an empty Flask route", "empty"),
        ("`client.calls`, a tick of 100 agents", "tick", "100 single calls", "singles"),
    ]
    print_table(
        f"One caller, 500 states: median of {ROUNDS} rounds",
        ["Path", "Steps/s", "Baseline", "Its steps/s", "Ratio"],
        [
            [
                label,
                1 / median(each[measured]),
                baseline,
                1 / median(each[reference]),
                compute_median_ratio(each[reference], each[measured]),
            ]
            for label, measured, baseline, reference in comparisons
        ],
    )


def _measure_small_calls(bench: BenchmarkContext) -> None:
    agent, client, path, ids = (
        bench.create_agent(6, remember=True),
        bench.client,
        bench.directory / "small.jsonl",
        count(),
    )
    log = generate_trajectory(300, 100)
    agent.learn(log)
    learner = agent.pull()
    connection = HTTPConnection("127.0.0.1", bench.service.port)

    def get_route(route: str) -> Any:
        connection.request("GET", route)
        return connection.getresponse().read()

    calls = {
        "`act`, `q`, `probabilities`": lambda: agent.act(3),
        "`step`, with `remember`": lambda: agent.step(**log[0]),
        "`learn`, 10 transitions": lambda: agent.learn(islice(log, 10)),
        "`set_q`, one row": lambda: agent.set_q({0: [0] * 6}),
        "`info`": agent.info,
        "`configure`": lambda: agent.configure(gamma=0.9),
        "`history`": agent.history,
        "`table`, `policy`, `to_numpy`": agent.table,
        "opening and closing an `actor`": lambda: agent.actor().close(),
        "`plan`": agent.plan,
        "`export`": lambda: agent.export(path),
        "`import_agent`": lambda: client.import_agent(f"copy:{next(ids)}", path),
        "`fork`": lambda: agent.fork(f"copy:{next(ids)}"),
        "`fork`, with `replace`": lambda: agent.fork("replaced", replace=True),
        "`pull`": agent.pull,
        "`push`, with `replace`": lambda: client.push("replaced", learner, replace=True),
        "`create_agent` and `delete`": lambda: client.create_agent("temporary", 6).delete(),
        "`agents`, 100 of them": lambda: client.agents("tick:"),
        "`GET /v1/curves`, 100 agents": partial(get_route, "/v1/curves?prefix=tick:"),
        **{f"`GET {route}`": partial(get_route, route) for route in ("/healthz", "/metrics", "/openapi.json", "/")},
    }
    rows = [[name, 1000 * median(timings)] for name, timings in time_interleaved(calls, 30).items()]
    print_table("Every other call, on a table of 100 states: median of 30", ["Call", "Milliseconds"], rows)
