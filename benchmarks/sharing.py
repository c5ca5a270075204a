"""Total steps until Taxi's 7.5, for one actor process and for four that share a table."""

import multiprocessing
from statistics import median
from typing import Any

import gymnasium as gym

import tabq
from benchmarks.harness import BenchmarkContext, print_table
from tests.support.scoring import THRESHOLDS, Scorer

TASK, MAX_STEPS, SEEDS = "Taxi-v4", 400_000, range(7)


def _run_actor(agent: tabq.Agent, seed: int, steps: int, start: Any) -> None:
    env = gym.make(TASK)
    start.wait()
    tabq.train(agent, env, steps, seed=seed, progress=False)


def _reaches_threshold(bench: BenchmarkContext, actor_count: int, seed: int, steps: int) -> bool:
    agent, context = bench.create_agent(6), multiprocessing.get_context("fork")
    start = context.Barrier(actor_count)
    processes = [
        context.Process(target=_run_actor, args=(agent, 10 * seed + n, steps // actor_count, start))
        for n in range(actor_count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return Scorer(gym.make(TASK)).score_agent(agent) >= THRESHOLDS[TASK]


def _count_required_steps(bench: BenchmarkContext, actor_count: int, seed: int) -> int:
    """Retrains with 10% more steps per attempt, because polling the table would slow the actors."""
    steps = 20_000
    while steps < MAX_STEPS and not _reaches_threshold(bench, actor_count, seed, steps):
        steps = steps * 11 // 1000 * 100
    return steps


def run_suite(bench: BenchmarkContext) -> None:
    one, four = (median(_count_required_steps(bench, actor_count, seed) for seed in SEEDS) for actor_count in (1, 4))
    title = f"Total steps to reach 7.5 on Taxi, with the defaults: median of {len(SEEDS)} seeds"
    print_table(title, ["One actor", "Four actors", "Ratio"], [[one, four, four / one]])
