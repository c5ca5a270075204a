"""Each `tabq` command from start to exit, on a small and a large table."""

import signal
import subprocess
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from benchmarks.harness import BenchmarkContext, print_table, time_interleaved
from benchmarks.inputs import generate_all_pairs, write_log
from tests.support.harness import BIN, Service, build_clean_environment

SIZES = (1000, 100_000)


def _build_table_commands(bench: BenchmarkContext, states: int) -> dict[str, Callable[[], Any]]:
    log, export, table = (bench.directory / f"{states}{suffix}" for suffix in (".csv", ".jsonl", "-table.csv"))
    write_log(log, generate_all_pairs(states, 1))
    command_lines = {
        "fit": ["fit", "a", log, "--set", "actions=6"],
        "agents": ["agents"],
        "show": ["show", "a"],
        "plan": ["plan", "a"],
        "export": ["export", "a", export],
        "export, as CSV": ["export", "a", table],
        "import": ["import", "a-imported", export],
        "fork": ["fork", "a", "a-forked"],
        "train, 10,000 steps": ["train", "a", "--env", "Taxi-v4", "--steps", 10_000],
        "evaluate, 100 episodes": ["evaluate", "a", "--env", "Taxi-v4"],
        "import --replace, of the CSV": ["import", "a-table", table, "--replace"],
        "delete --prefix": ["delete", "--prefix", "a"],
    }
    return _bind_commands(bench, command_lines)


def _bind_commands(bench: BenchmarkContext, command_lines: dict[str, list[Any]]) -> dict[str, Callable[[], Any]]:
    environment = build_clean_environment(TABQ_URL=bench.service.url)
    return {
        name: partial(
            subprocess.run, [BIN / "tabq", *map(str, arguments)], env=environment, capture_output=True, check=True
        )
        for name, arguments in command_lines.items()
    }


def run_suite(bench: BenchmarkContext) -> None:
    timings = [time_interleaved(_build_table_commands(bench, states), 3) for states in SIZES]
    rows = [[f"`tabq {name}`", *(median(size[name]) for size in timings)] for name in timings[0]]
    print_table("Seconds: median of 3", ["Command", *(f"{states:,} states" for states in SIZES)], rows)

    other_commands = _bind_commands(
        bench,
        {
            "`tabq --help`": ["--help"],
            "`tabq train`, MountainCar, 20,000 steps": [
                *("train", "car", "--env", "MountainCar-v0", "--steps", 20_000, "--replace")
            ],
        },
    )
    other_commands["`tabq-server`, until it is healthy"] = lambda: _start_and_kill_service(bench)
    print_table(
        "Seconds: median of 3",
        ["Command", "Seconds"],
        [[name, median(each)] for name, each in time_interleaved(other_commands, 3).items()],
    )


def _start_and_kill_service(bench: BenchmarkContext) -> None:
    Service(bench.directory / "another", bench.store.url).start().stop(signal.SIGKILL)
