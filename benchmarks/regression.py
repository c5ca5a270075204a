"""A paired run of this checkout against another: `python -m benchmarks.regression OTHER_CHECKOUT`.

Each checkout needs its own `.venv`, and runs its own service. Timings require an otherwise idle machine. A checkout
whose kernel is not in numba's cache compiles it first, which adds to the run time but not to the timings.
"""

import argparse
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

from benchmarks.harness import compute_median_ratio, print_table
from tests.support.harness import ROOT, build_clean_environment

MIN_ROUNDS = 4  # these run even after the deadline


class Worker(subprocess.Popen):
    """`regression_worker.py` under the interpreter of `checkout`. It stops its service when its input closes."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        # -I keeps PYTHONPATH and the script's directory off sys.path, so `tabq` is the checkout's own.
        command = [checkout / ".venv/bin/python", "-I", Path(__file__).with_name("regression_worker.py")]
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=build_clean_environment()
        )

    def read_line(self) -> str:
        if not (line := self.stdout.readline()):
            raise SystemExit(f"The worker for {self.checkout} exited with status {self.wait()}")
        return line.strip()

    def time_workload(self, name: str) -> float:
        print(name, file=self.stdin, flush=True)
        return float(self.read_line())


def time_pairs(workers: list[Worker], duration_seconds: float) -> dict[str, list[list[float]]]:
    """Returns, by workload, each worker's seconds per round. The worker that runs first alternates."""
    deadline, round_count = time.monotonic() + duration_seconds, 0
    names, _ = (worker.read_line().split("\t") for worker in workers)
    for name in names:
        for worker in workers:
            worker.time_workload(name)  # warm-up
    timings = {name: [[], []] for name in names}
    while round_count < MIN_ROUNDS or time.monotonic() < deadline:
        for name in names:
            for index in (1, 0) if round_count % 2 else (0, 1):
                timings[name][index].append(workers[index].time_workload(name))
        round_count += 1
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("--seconds", type=float, default=72, help="no round starts after this time (default: 72)")
    arguments = parser.parse_args()
    checkouts = [ROOT, arguments.other_checkout.resolve()]
    for checkout in checkouts:
        if not (checkout / ".venv/bin/python").exists():
            parser.error(f"{checkout}: must contain .venv/bin/python")
    with ExitStack() as stack:
        timings = time_pairs([stack.enter_context(Worker(checkout)) for checkout in checkouts], arguments.seconds)
    rows = []
    for name, (current, other) in timings.items():
        low, _, high = quantiles(seconds / other_seconds for seconds, other_seconds in zip(current, other))
        ratio = compute_median_ratio(current, other)
        rows.append([name, 1000 * median(current), 1000 * median(other), f"{ratio:.3f}", f"{low:.2f} to {high:.2f}"])
    title = f"Against {checkouts[1]}: median of {len(current)} rounds. A ratio above 1 means this checkout is slower"
    print_table(title, ["Workload", "This, ms", "Other, ms", "Ratio", "Quartiles"], rows)


if __name__ == "__main__":
    main()
