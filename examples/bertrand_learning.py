"""Firms that learn only from the price they charged end near the monopoly price. With counterfactuals they compete.

This is the asynchronous and synchronous learning of Asker, Fershtman and Pakes, "Artificial Intelligence, Algorithm
Design, and Pricing" (2022). The reference medians are second-hand: they were not checked against the paper.

    python examples/bertrand_learning.py [runs]
"""

import sys

import numpy as np

import tabq

COST, ALPHA, PERIODS = 2, 0.1, 10_000
PRICES = np.linspace(0.1, 10, 100)
PROFITS = (PRICES - COST)[:, None] * (1 + np.sign(PRICES - PRICES[:, None])) / 2  # [own price, rival's price]
SETTINGS = {"alpha": ALPHA, "gamma": 0, "epsilon": 0, "initial_q": lambda rng: rng.uniform(10, 20, len(PRICES))}
REFERENCE_PRICES = {"asynchronous": 8.34, "synchronous": 2.13}


def make_market():
    return tabq.envs.RepeatedGame(np.stack([PROFITS, PROFITS.T], axis=-1), memory=0)


def score_run(firms, market, run):
    return {"price": min(PRICES[firm.policy()[0]] for firm in firms.values())}


def run_experiment(runs=100):
    """Returns the median final price under each kind of learning."""
    medians = {}
    for name in REFERENCE_PRICES:
        options = {"settings": SETTINGS, "score": score_run, "evaluate": False, "counterfactual": name == "synchronous"}
        medians[name] = np.median([run["price"] for run in tabq.sweep(make_market, {}, runs, PERIODS, **options).runs])
    return medians


if __name__ == "__main__":
    for name, price in run_experiment(*map(int, sys.argv[1:])).items():
        print(f"{name}: median price {price:.2f}. Reference: {REFERENCE_PRICES[name]}")
