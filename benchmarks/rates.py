"""The fraction of the optimal reward rate that `objective: "average_reward"` reaches with no other setting."""

import importlib
import sys
from statistics import median

import tabq
from benchmarks.harness import BenchmarkContext, print_table
from tests.support import access_control
from tests.support.harness import ROOT

SEEDS, DECISIONS = 10, 50_000


def run_suite(bench: BenchmarkContext) -> None:
    sys.path.append(str(ROOT / "examples"))
    queue = importlib.import_module("admission_queue")

    def measure_queue(seed: int, per_hour: int) -> float:
        learner = tabq.Learner(["reject", "admit"], objective="average_reward")
        hours = DECISIONS / sum(queue.ARRIVAL_RATES.values())
        return queue.train_and_score(learner, hours, seed, per_hour) / queue.compute_optimal_rate()

    def measure_access_control(seed: int, per_hour: int) -> float:
        learner = tabq.Learner(2, objective="average_reward")
        with learner.actor(seed=seed) as actor:
            access_control.simulate_decisions(actor, DECISIONS, seed, per_hour)
        return access_control.compute_exact_rate(learner.policy()) / access_control.compute_optimal_rate()

    rows = []
    for task, measure_task in {"The queue": measure_queue, "Access control": measure_access_control}.items():
        for unit, per_hour in queue.UNITS.items():
            fractions = [measure_task(seed, per_hour) for seed in range(SEEDS)]
            rows.append([f"{task}, in {unit}", min(fractions), median(fractions), max(fractions)])
    title = f"The greedy policy's exact rate over the optimal one, after about {DECISIONS:,} decisions; {SEEDS} seeds"
    print_table(title, ["Task", "Worst", "Median", "Best"], rows)
