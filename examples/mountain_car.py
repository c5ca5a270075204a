"""MountainCar's position and speed are continuous. `settings_for` gives tile coding and traces that suit them."""

import gymnasium
import pandas as pd
from common import open_client, print_table

import tabq

PREFIX = "example-mountain-car:"
PLAIN_BINS = [{"low": -1.2, "high": 0.6, "count": 20}, {"low": -0.07, "high": 0.07, "count": 20}]


def train_and_evaluate(client, name, settings, seed, steps):
    env = gymnasium.make("MountainCar-v0")
    agent = client.create_agent(f"{PREFIX}{name}:{seed}", **settings)
    tabq.train(agent, env, steps=steps, seed=seed)
    return tabq.evaluate(agent, env, episodes=20, seed=seed).mean_return


def run_experiment(seeds=3, steps=100_000):
    """An episode is cut off at -200, and Gymnasium counts -110 as solved."""
    settings_by_name = {
        "bins": {"actions": 3, "bins": PLAIN_BINS},
        "settings_for": tabq.settings_for(gymnasium.make("MountainCar-v0")),
    }
    with open_client(PREFIX) as client:
        returns = {
            name: [train_and_evaluate(client, name, settings, seed, steps) for seed in range(seeds)]
            for name, settings in settings_by_name.items()
        }
    return pd.DataFrame(returns).rename_axis("seed")


if __name__ == "__main__":
    print_table(run_experiment())
