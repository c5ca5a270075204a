"""Runs benchmark suites: `./run bench [suite ...]`. Timings require an otherwise idle machine."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import BenchmarkContext

SUITES = [
    "train",
    "games",
    "game_kinds",
    "calls",
    "decisions",
    "columns",
    "shapes",
    "sizes",
    "commands",
    "load",
    "defaults",
    "control",
    "tiled_steps",
    "returns",
    "rates",
    "planning",
    "few_steps",
    "dqn",
    "logs",
    "sharing",
    "memory",
    "faults",
    "soak",
]


def main(names: list[str]) -> None:
    names = SUITES if names == ["all"] else names or ["train"]
    if set(names) - set(SUITES):
        sys.exit(f"The suites are: all, {', '.join(SUITES)}")
    for name in names:
        with tempfile.TemporaryDirectory(prefix="tabq-") as directory, BenchmarkContext(Path(directory)) as bench:
            if name == names[0]:
                redis = bench.store.client.info()["redis_version"]
                print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Redis {redis}, appendfsync always")
            importlib.import_module(f"benchmarks.{name}").run_suite(bench)


if __name__ == "__main__":
    main(sys.argv[1:])
