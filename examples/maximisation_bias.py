"""Sutton and Barto's example 6.7: the best of ten noisy estimates looks good, though every one of them loses.

From A, right ends the episode with nothing. Left leads to B, where each action pays -0.1 on average.
"""

import random

import pandas as pd
from common import open_client, print_table

PREFIX = "example-bias:"
LEFT = 0
MASK_IN_A = [1, 1] + [0] * 8  # the mask: only left and right exist there


def run_episode(actor, rng):
    """Returns whether the first action was LEFT."""
    action = actor.act("A", MASK_IN_A)
    if action == LEFT:
        actor.observe("A", action, 0, "B")
        actor.observe("B", actor.act("B"), rng.gauss(-0.1, 1), terminated=True)
    else:
        actor.observe("A", action, 0, terminated=True)
    return action == LEFT


def run_trial(client, algorithm, seed):
    agent = client.create_agent(f"{PREFIX}{algorithm}:{seed}", 10, algorithm=algorithm, alpha=0.1, epsilon=0.1, gamma=1)
    rng = random.Random(seed)
    with agent.actor(seed) as actor:
        return pd.Series({episode: run_episode(actor, rng) for episode in range(1, 301)})


def run_experiment(seeds=500):
    """The fraction of runs that go left in each episode. The best that epsilon 0.1 allows is 0.05."""
    with open_client(PREFIX) as client:
        fractions = {
            algorithm: sum(run_trial(client, algorithm, seed) for seed in range(seeds)) / seeds
            for algorithm in ("q_learning", "double_q")
        }
    return pd.DataFrame(fractions).rename_axis("episode")


if __name__ == "__main__":
    print_table(run_experiment().loc[[1, 10, 20, 30, 50, 100, 200, 300]])
