"""Where an agent's values start decides whether it needs to explore. The grid world's best return is +3."""

from statistics import fmean

import pandas as pd
from common import open_client, print_table

import tabq

PREFIX = "example-exploration:"
GOAL_REWARD = 10
INITIAL_VALUES = {"optimistic": 10, "pessimistic": -20}
EPSILONS = {
    "0": 0,
    "0.1": 0.1,
    "decaying": {"kind": "linear", "start": 1, "end": 0, "over": 800, "per": "episode"},
}


def run_trial(client, start, epsilon, seed):
    env = tabq.envs.GridWorld()
    agent = client.create_agent(
        f"{PREFIX}{start}:{epsilon}:{seed}",
        env.actions,
        alpha=0.5,
        gamma=0.9,
        initial_q=INITIAL_VALUES[start],
        epsilon=EPSILONS[epsilon],
    )
    run = tabq.train(agent, env, episodes=1000, seed=seed, progress=False)
    return {
        "start": start,
        "epsilon": epsilon,
        "found the goal": any(episode["return"] == GOAL_REWARD - episode["length"] for episode in run.episodes),
        "last 200 episodes": fmean(run.returns[-200:]),
        "greedy return": tabq.evaluate(agent, env, episodes=1, seed=seed, progress=False).mean_return,
    }


def run_experiment(seeds=10):
    with open_client(PREFIX) as client:
        trials = [
            run_trial(client, start, each, seed)
            for each in EPSILONS
            for start in INITIAL_VALUES
            for seed in range(seeds)
        ]
    return pd.DataFrame(trials).groupby(["epsilon", "start"]).mean()


if __name__ == "__main__":
    print_table(run_experiment())
