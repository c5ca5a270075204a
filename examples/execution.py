"""Learned against exact values for selling before a deadline, and what a generous fill model does to them."""

import numpy as np
import pandas as pd
from common import open_client, print_table

import tabq

PREFIX = "example-execution:"
FILLS = {"true": 0.8, "generous": 1.0}


def learn_table(client, name, env, steps):
    # Every action needs a value, so epsilon is 1. The decaying step size averages over the random fills.
    alpha = {"kind": "power", "start": 1, "end": 0, "exponent": 0.8, "per": "visit"}
    agent = client.create_agent(PREFIX + name, env.actions, alpha=alpha, epsilon=1, gamma=1)
    tabq.train(agent, env, steps=steps, seed=0)
    return agent.table()


def run_experiment(steps=300_000):
    """One row for each action while one unit is held, from the deadline back to the start."""
    markets = {name: tabq.envs.Execution(fill=fill) for name, fill in FILLS.items()}
    tables = {}
    with open_client(PREFIX) as client:
        for name, env in markets.items():
            tables[name, "exact"] = tabq.solve(env, gamma=1)
            tables[name, "learned"] = learn_table(client, name, env, steps)
    rows = {
        (periods_left, action): {column: q[periods_left, 1][index] for column, q in tables.items()}
        for periods_left in range(6)
        for index, action in enumerate(markets["true"].actions)
    }
    table = pd.DataFrame(rows).T.rename_axis(["periods left", "action"])
    table = table[np.isfinite(table["true", "exact"])]  # an infeasible action has no value
    table["generous", "error"] = table["generous", "learned"] - table["true", "exact"]
    return table


if __name__ == "__main__":
    print_table(run_experiment())
