"""Measures the gain of `fit`, and the accuracy of its report, on tasks with exact solutions."""

import os
from functools import partial
from itertools import product
from statistics import median

import pandas as pd

from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved
from benchmarks.logged_tasks import TASK_FACTORIES, compute_true_gain, make_inventory_task

# By episodes: how many logs of each task. TABQ_BENCH_SCALE multiplies them.
LOG_COUNTS = {200: 10, 1000: 5, 10_000: 2}


def run_suite(bench: BenchmarkContext) -> None:
    _measure_accuracy(bench)
    _measure_speed(bench)


def _measure_accuracy(bench: BenchmarkContext) -> None:
    scale = int(os.environ.get("TABQ_BENCH_SCALE", "1"))
    trials = pd.DataFrame(
        _run_trial(bench, make_task, noisy, good, episodes, seed)
        for make_task, noisy, good, episodes in product(TASK_FACTORIES, (False, True), (False, True), LOG_COUNTS)
        for seed in range(LOG_COUNTS[episodes] * scale)
    )
    groups = [("All", trials)]
    for column, label in (
        ("episodes", "{:,} episodes"),
        ("family", "{}"),
        ("noise", "{} noise"),
        ("logger", "{} policy"),
    ):
        groups += [(label.format(name), group) for name, group in trials.groupby(column)]
    header = [
        "Logs",
        "Count",
        "Truly better",
        "With caution 0",
        "Gain kept",
        "Interval holds",
        "Says better",
        "Wrongly",
    ]
    print_table(
        "Fitted policies against the truth", header, [[name, *_summarize_trials(group)] for name, group in groups]
    )
    print("\nGain kept: the true gain over that with caution 0, at 10,000 episodes, on tasks where the latter gains.")


def _measure_speed(bench: BenchmarkContext) -> None:
    task, behavior_policy = make_inventory_task(noisy=True, good=True)

    def fit_log(path) -> None:
        bench.client.fit("logs", path, gamma=task.gamma, progress=False).agent.delete()

    paths = {rows: bench.directory / f"{rows}.csv" for rows in (10**5, 10**6)}
    for rows, path in paths.items():
        task.sample_log(behavior_policy, rows // task.max_steps, 0).to_csv(path, index=False)
    small, large = time_interleaved({rows: partial(fit_log, path) for rows, path in paths.items()}, 2).values()
    results = [median(small), median(large), compute_median_ratio(large, small)]
    print_table("Seconds to fit a CSV, report included", ["100,000 rows", "1,000,000 rows", "Ratio"], [results])


def _run_trial(bench: BenchmarkContext, make_task, noisy: bool, good: bool, episodes: int, seed: int) -> dict:
    task, behavior_policy = make_task(noisy, good)
    log = task.sample_log(behavior_policy, episodes, [seed, episodes, noisy, good])
    result = bench.client.fit("logs", log, gamma=task.gamma, actions=behavior_policy.shape[1], progress=False)
    gain = compute_true_gain(task, behavior_policy, result.agent, log)
    result.agent.configure(caution=0)
    result.agent.plan()
    plain = compute_true_gain(task, behavior_policy, result.agent, log)
    result.agent.delete()
    return {
        "family": make_task.__name__.removeprefix("make_").removesuffix("_task").replace("_", " ").capitalize(),
        "noise": "High" if noisy else "Low",
        "logger": "Good" if good else "Poor",
        "episodes": episodes,
        "gain": gain,
        "plain": plain,
        "holds": result.report.low <= gain <= result.report.high,
        "says_better": result.report.verdict == "better",
    }


def _summarize_trials(trials: pd.DataFrame) -> list:
    large = trials[(trials.episodes == 10_000) & (trials.plain > 0)]
    fractions = [
        (trials.gain > 0).mean(),
        (trials.plain > 0).mean(),
        large.gain.sum() / large.plain.sum() if len(large) else None,
        trials.holds.mean(),
        trials.says_better.mean(),
        (trials.says_better & (trials.gain <= 0)).mean(),
    ]
    return [len(trials), *("" if fraction is None else f"{fraction:.1%}" for fraction in fractions)]
