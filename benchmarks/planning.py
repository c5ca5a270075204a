"""Environment steps until the greedy policy reaches a threshold: plain Q-learning against `plan_every=100`."""

from collections.abc import Iterator
from contextlib import closing
from statistics import geometric_mean, median
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import tabq
from benchmarks.harness import BenchmarkContext, print_table
from tests.support.scoring import THRESHOLDS, Scorer

SEEDS, CHECK_INTERVAL, MAX_STEPS = range(10), 100, 200_000
UNTUNED = {
    "Taxi in the rain": ("Taxi-v4", {"is_rainy": True}),
    "Slippery cliff": ("CliffWalkingSlippery-v1", {}),
    "Firm 8x8 lake": ("FrozenLake8x8-v1", {"is_slippery": False}),
    "Random 7x7 lake": ("FrozenLake-v1", {"desc": generate_random_map(7, 0.9, seed=7)}),
}


def count_steps_to_threshold(threshold: float, scorer: Scorer, tables: Iterator[Any]) -> int:
    for steps, q in zip(range(CHECK_INTERVAL, MAX_STEPS, CHECK_INTERVAL), tables):
        if scorer.score_q_table(q) >= threshold:
            return steps
    return MAX_STEPS


def iter_q_tables(agent: tabq.Learner, env: Any, seed: int, use_planning: bool) -> Iterator[Any]:
    """Trains as `train` does without masks, and yields the Q-table every CHECK_INTERVAL steps."""
    states = range(env.observation_space.n)
    with agent.actor(seed) as actor:
        state, _ = env.reset(seed=seed)
        while True:
            for _ in range(CHECK_INTERVAL):
                action = actor.act(state)
                next_state, reward, terminated, truncated, _ = env.step(action)
                actor.observe(state, action, reward, next_state, terminated, truncated)
                state = env.reset()[0] if terminated or truncated else next_state
            if use_planning:
                agent.plan()
            yield np.array([actor.q(each) for each in states])


def _measure_task(name: str, env: Any, threshold: float) -> list[Any]:
    scorer = Scorer(env)

    def compute_median_steps(**settings: Any) -> int:
        step_counts = []
        for seed in SEEDS:
            agent = tabq.Learner(env.action_space.n, **settings)
            with closing(iter_q_tables(agent, env, seed, "remember" in settings)) as tables:
                step_counts.append(count_steps_to_threshold(threshold, scorer, tables))
        return round(median(step_counts))

    plain, alpha = min((compute_median_steps(alpha=alpha, epsilon=0.1), alpha) for alpha in (0.1, 0.5, 1))
    planned = compute_median_steps(remember=True)
    return [name, float(threshold), f"{plain:,} (alpha {alpha})", planned, plain / planned]


def _compute_threshold(env: Any) -> float:
    """95% of the way from a random policy's return to that of the optimal values."""
    scorer, exact = Scorer(env), tabq.solve(env)
    best = scorer.score_q_table(np.array([exact[state] for state in range(scorer.shape[0])]))
    return best - 0.05 * (best - scorer.score_q_table(np.zeros(scorer.shape)))


def run_suite(bench: BenchmarkContext) -> None:
    untuned = {name: gym.make(task, **options) for name, (task, options) in UNTUNED.items()}
    groups = {
        "Tuned on": [(task, gym.make(task), threshold) for task, threshold in THRESHOLDS.items()],
        "Not tuned on": [(name, env, _compute_threshold(env)) for name, env in untuned.items()],
    }
    for title, tasks in groups.items():
        rows = [_measure_task(*task) for task in tasks]
        rows.append(["Geometric mean", "", "", "", geometric_mean(row[-1] for row in rows)])
        header = ["Task", "Return", "Plain Q-learning", "Planning", "Ratio"]
        print_table(f"{title}: steps to reach the return, median of 10 seeds", header, rows)
