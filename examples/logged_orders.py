"""A policy from a noisy log of order executions: the Q-values' estimate, the report, and the exact gain."""

import random
from functools import cache

import pandas as pd
from common import open_client, print_table

PREFIX = "example-orders:"
PERIODS, LOTS, MAX_SALE = 10, 6, 3
IMPACT = [1.0, 1.6, 0.7, 1.8, 1.4, 0.6, 1.5, 0.8, 1.2, 1.0]  # by period: liquidity varies


def compute_cost(period, held, sold):
    """Returns the expected cost. Lots that remain at the deadline are sold at a penalty."""
    left = held - sold
    return IMPACT[period] * sold**2 + (2.02 if period == PERIODS - 1 else 0.02) * left**2


def get_behavior_probabilities(period, held):
    """Returns each sale's probability: a constant rate, or a uniform choice with probability 0.1."""
    feasible = range(min(held, MAX_SALE) + 1)
    steady = min(round(held / (PERIODS - period)), MAX_SALE)
    return {sold: 0.1 / len(feasible) + 0.9 * (sold == steady) for sold in feasible}


def generate_log(orders, seed):
    rng, rows = random.Random(seed), []
    for order in range(orders):
        period, held = 0, LOTS
        while held and period < PERIODS:
            probabilities = get_behavior_probabilities(period, held)
            [sold] = rng.choices(list(probabilities), list(probabilities.values()))
            rows.append((order, period, held, sold, rng.gauss(-compute_cost(period, held, sold), 0.5 * held)))
            period, held = period + 1, held - sold
    return pd.DataFrame(rows, columns=["order", "period", "held", "sold", "pnl"])


def compute_true_value(greedy):
    """Returns the exact value of following `greedy` in its states, and the behavior policy elsewhere."""

    @cache
    def compute_value(period, held):
        if not held or period == PERIODS:
            return 0.0
        probabilities = (
            {greedy[period, held]: 1} if (period, held) in greedy else get_behavior_probabilities(period, held)
        )
        return sum(
            p * (compute_value(period + 1, held - sold) - compute_cost(period, held, sold))
            for sold, p in probabilities.items()
        )

    return compute_value(0, LOTS)


def run_experiment(sizes=(200, 1000, 10_000), seed=0):
    """Gains over the old policy, for each order."""
    columns = {"state": ["period", "held"], "action": "sold", "reward": "pnl", "episode": "order"}
    rows = {}
    with open_client(PREFIX) as client:
        for orders in sizes:
            log = generate_log(orders, seed)
            for name, caution in (("plain", 0), ("cautious", 2)):
                result = client.fit(f"{PREFIX}{orders}:{name}", log, **columns, gamma=1, caution=caution)
                report, first = result.report, result.agent.act((0, LOTS))
                rows[orders, name] = {
                    "its values say": first.q[first.action] - report.logged_value,
                    "report": report.gain,
                    "low": report.low,
                    "high": report.high,
                    "verdict": report.verdict,
                    "truth": compute_true_value(result.agent.policy()) - compute_true_value({}),
                }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["orders", "plan"])


if __name__ == "__main__":
    print_table(run_experiment())
