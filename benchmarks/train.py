"""`tabq.train` with a learner, and through gunicorn and a durable Redis, against other in-process learners."""

from functools import partial
from statistics import median
from typing import Any

import gymnasium as gym

import tabq
from benchmarks import peers
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved

STEPS, ROUNDS = 30_000, 7
SETTINGS = {"alpha": peers.ALPHA, "epsilon": peers.EPSILON, "gamma": peers.GAMMA}
TASKS = [("Taxi-v4", False), ("Taxi-v4", True), ("FrozenLake8x8-v1", False), ("Blackjack-v1", False)]


def run_suite(bench: BenchmarkContext) -> None:
    def train_with_tabq(env: Any, steps: int, masks: bool) -> None:
        agent = bench.create_agent(env.action_space.n, **SETTINGS)
        tabq.train(agent, env, steps, seed=0, masks=masks, progress=False)

    def train_with_learner(env: Any, steps: int, masks: bool) -> None:
        tabq.train(tabq.Learner(env.action_space.n, **SETTINGS), env, steps, seed=0, masks=masks, progress=False)

    loops = [
        peers.step_environment,
        peers.train_with_dict,
        peers.train_with_mushroom_rl,
        peers.train_with_open_spiel,
        train_with_learner,
        train_with_tabq,
    ]
    rows = []
    for task, masks in TASKS:
        supported_loops = [loop for loop in loops if not (masks and loop is peers.train_with_mushroom_rl)]
        timings = time_interleaved(
            {loop: partial(loop, gym.make(task), STEPS, masks) for loop in supported_loops}, ROUNDS
        )
        rates = [STEPS / median(timings[loop]) if loop in supported_loops else "no masks" for loop in loops]
        libraries = [
            timings[loop]
            for loop in (peers.train_with_mushroom_rl, peers.train_with_open_spiel)
            if loop in supported_loops
        ]
        speedup = min(compute_median_ratio(library, timings[train_with_tabq]) for library in libraries)
        relative_speed = compute_median_ratio(timings[peers.step_environment], timings[train_with_learner])
        rows.append([task + " with masks" * masks, *rates, relative_speed, speedup])
    header = [
        "Task",
        "Environment alone",
        "Dictionary loop",
        "MushroomRL",
        "OpenSpiel",
        "A learner",
        "The service",
        "Learner / environment",
        "Service / faster library",
    ]
    print_table(f"Steps per second: median of {ROUNDS} runs of {STEPS:,} steps", header, rows)
