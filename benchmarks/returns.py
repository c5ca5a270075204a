"""The returns that `settings_for` reaches with no tuning. It is deterministic, and takes about ten minutes."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np

import tabq
from benchmarks.harness import BenchmarkContext, print_table

STEPS, EPISODES = 200_000, 50
TUNING_TASKS = ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"]
HELD_OUT_TASKS = ["Pendulum-v1", "MountainCarContinuous-v0"]


def remove_bounds(env: Any) -> Any:
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return env


def measure_task(name: str, env: Any, seeds: int) -> list[Any]:
    settings, returns = tabq.settings_for(env), []
    for seed in range(seeds):
        learner = tabq.Learner(**settings)
        tabq.train(learner, env, STEPS, seed=seed, progress=False)
        returns.append(tabq.evaluate(learner, env, EPISODES, seed=1000 + seed, progress=False).mean_return)
    random_return = tabq.evaluate("random", env, EPISODES, seed=0, progress=False).mean_return
    threshold = env.spec.reward_threshold
    return [name, seeds, random_return, min(returns), median(returns), max(returns), threshold or "none"]


def iter_result_rows() -> Iterator[list[Any]]:
    for task in TUNING_TASKS:
        yield measure_task(task, gym.make(task), 10)
    for task in HELD_OUT_TASKS:
        yield measure_task(f"{task}, not tuned on", gym.make(task), 3)
    for task in TUNING_TASKS:
        yield measure_task(f"{task} with infinite limits", remove_bounds(gym.make(task)), 3)


def run_suite(bench: BenchmarkContext) -> None:
    title = f"Mean return of {EPISODES} greedy episodes after {STEPS:,} steps"
    print_table(title, ["Task", "Seeds", "Random play", "Worst", "Median", "Best", "Threshold"], iter_result_rows())
