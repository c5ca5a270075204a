"""What the default schedules reach in 500,000 steps: the greedy policy's exact expected return."""

import gymnasium as gym

import tabq
from benchmarks.harness import BenchmarkContext, print_table
from tests.support.scoring import THRESHOLDS, Scorer


def run_suite(bench: BenchmarkContext) -> None:
    rows = []
    for task, threshold in THRESHOLDS.items():
        env, returns = gym.make(task), []
        for seed in range(10):
            tabq.train(agent := tabq.Learner(env.action_space.n), env, 500_000, seed=seed, progress=False)
            returns.append(Scorer(env).score_agent(agent))
        rows.append([task, threshold, sum(each >= threshold for each in returns), min(returns), max(returns)])
    print_table("Seeds 0 to 9", ["Task", "Threshold", "Seeds that reach it", "Worst", "Best"], rows)
