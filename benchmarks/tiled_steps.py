"""`Learner.step` with 16 tilings, against a step on integer states. No observation is used twice."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np

import tabq
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved

STEPS, ROUNDS = 3000, 15
TASKS = ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"]
FORMS = ["An array", "An object", "An object with a text field"]


def _sample_observations(env: Any) -> list[Any]:
    observations = [env.reset(seed=0)[0]]
    for action in np.random.default_rng(0).integers(env.action_space.n, size=STEPS * (ROUNDS + 1)).tolist():
        observation, _, terminated, truncated, _ = env.step(action)
        observations.append(env.reset()[0] if terminated or truncated else observation)
    return observations


def _take_steps(learner: tabq.Learner, transitions: Iterator[tuple[Any, Any]]) -> None:
    action = 0
    for state, next_state in islice(transitions, STEPS):
        action = learner.step(state, action, -1, next_state).next_action


def _measure_task(task: str) -> list[Any]:
    env = gym.make(task)
    bins, arrays, names = tabq.settings_for(env)["bins"], _sample_observations(env), "abcdef"
    objects = [dict(zip(names, each.tolist())) for each in arrays]
    by_field = {"bins": dict(zip(names, bins)), "tilings": 16}
    cases = [
        ({}, [index % 500 for index in range(len(arrays))]),
        ({"bins": bins, "tilings": 16}, arrays),
        (by_field, objects),
        (by_field, [each | {"shift": "ABC"[index // 100 % 3]} for index, each in enumerate(objects)]),
    ]
    workloads = {
        index: partial(_take_steps, tabq.Learner(env.action_space.n, **settings), pairwise(states))
        for index, (settings, states) in enumerate(cases)
    }
    plain, *tiled = time_interleaved(workloads, ROUNDS).values()
    return [task, len(bins), 1e6 * median(plain) / STEPS, *(compute_median_ratio(each, plain) for each in tiled)]


def run_suite(bench: BenchmarkContext) -> None:
    header = ["Task", "Dimensions", "Plain step, µs", *FORMS]
    print_table("`Learner.step` with 16 tilings, as a multiple of a plain step", header, map(_measure_task, TASKS))
