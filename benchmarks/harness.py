"""Shared benchmark utilities: a service on a durable Redis, interleaved timing, and result tables."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import tabq
from tests.support.harness import Redis, Service

Timings = dict[Any, list[float]]


class BenchmarkContext(ExitStack):
    """A running Redis, service and client, with their files in `directory`."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.store = self.enter_context(Redis(directory / "redis"))
        self.service = self.enter_context(Service(directory / "service", self.store.url))
        self.client = tabq.Client(self.service.url)

    def create_agent(self, actions: Any, name: str = "bench", **settings: Any) -> tabq.Agent:
        return self.client.create_agent(name, actions, replace=True, **settings)


def measure_seconds(workload: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    workload()
    return time.perf_counter() - start_time


def read_cpu_seconds(pids: list[int]) -> float:
    """Returns the total user and system CPU time of `pids`. Requires Linux's /proc."""
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def time_interleaved(workloads: Mapping[Any, Callable[[], Any]], rounds: int) -> Timings:
    """Returns each workload's seconds per round, after one warm-up round. Interleaving spreads noise evenly."""
    timings: Timings = {name: [] for name in workloads}
    for _ in range(rounds + 1):
        for name, workload in workloads.items():
            timings[name].append(measure_seconds(workload))
    return {name: timings[1:] for name, timings in timings.items()}


def compute_median_ratio(numerators: list[float], denominators: list[float]) -> float:
    """Returns the median of the per-round ratios."""
    return median(numerator / denominator for numerator, denominator in zip(numerators, denominators))


def print_table(title: str, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """Prints `rows` as a Markdown table."""
    cells = [header, *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for first, *rest in cells:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|", flush=True)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
