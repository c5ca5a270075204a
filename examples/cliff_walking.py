"""Sutton and Barto's example 6.6: Q-learning walks the edge and falls off as it explores; SARSA keeps away."""

from statistics import fmean

import gymnasium
import pandas as pd
from common import open_client, print_table

import tabq

PREFIX = "example-cliff:"
ALGORITHMS = "q_learning", "sarsa", "expected_sarsa"


def run_trial(client, algorithm, seed):
    env = gymnasium.make("CliffWalking-v1")
    agent = client.create_agent(f"{PREFIX}{algorithm}:{seed}", 4, algorithm=algorithm, alpha=0.5, epsilon=0.1, gamma=1)
    returns = tabq.train(agent, env, episodes=500, seed=seed, progress=False).returns
    return {
        "algorithm": algorithm,
        "online, episodes 101 to 500": fmean(returns[100:]),
        "greedy return": tabq.evaluate(agent, env, episodes=1, seed=seed, progress=False).mean_return,
    }


def run_experiment(seeds=20):
    with open_client(PREFIX) as client:
        trials = [run_trial(client, algorithm, seed) for algorithm in ALGORITHMS for seed in range(seeds)]
    # The median, since a greedy walk on SARSA's noisy values sometimes enters a cycle.
    return (
        pd.DataFrame(trials)
        .groupby("algorithm")
        .agg({"online, episodes 101 to 500": "mean", "greedy return": "median"})
    )


if __name__ == "__main__":
    print_table(run_experiment())
