"""Two firms take turns to set prices, and learn to earn more than the competitive profit.

The game follows Klein, "Autonomous Algorithmic Collusion: Q-learning under Sequential Pricing" (2021). The reference
is the plain loop below, which implements the same update without tabq.

    python examples/sequential_pricing.py [runs]
"""

import sys

import numba
import numpy as np

import tabq

ALPHA, GAMMA, PERIODS = 0.3, 0.95, 500_000
FINAL_EPSILON = 1e-6
PRICES = np.linspace(0, 1, 7)
PROFITS = (PRICES * (1 - PRICES))[:, None] * (1 + np.sign(PRICES - PRICES[:, None])) / 2  # [own price, rival's price]


def reset(rng, profits):
    return 0, rng.integers(0, len(profits))


def step(state, actions, rng, profits):
    """A state is the firm that moves, and its rival's price."""
    mover, rival_price = state
    price = actions[mover]
    own, rival = profits[price, rival_price], profits[rival_price, price]
    return (1 - mover, price), (rival, own) if mover else (own, rival), False


def is_mover(state, player, profits):
    return state[0] == player


def make_market():
    return tabq.envs.FunctionalEnv(reset, step, [len(PRICES)] * 2, PROFITS, active=is_mover)


def get_settings(periods):
    factor = FINAL_EPSILON ** (2 / periods)  # a firm moves in every second period
    epsilon = {"kind": "exponential", "start": 1, "end": 0, "factor": factor, "per": "step"}
    return {"alpha": ALPHA, "gamma": GAMMA, "epsilon": epsilon}


@numba.njit
def run_plain_loop(periods, seed):
    """Returns q[firm, rival's price, price], and the final state."""
    np.random.seed(seed)
    q, prices = np.zeros((2, len(PRICES), len(PRICES))), np.random.randint(0, len(PRICES), 2)
    seen, epsilon, factor = prices[::-1].copy(), 1.0, FINAL_EPSILON ** (1 / periods)
    for period in range(periods):
        firm = period % 2
        own, rival = prices[firm], prices[1 - firm]
        if period > 1:
            target = PROFITS[own, seen[firm]] + GAMMA * PROFITS[own, rival] + GAMMA**2 * q[firm, rival].max()
            q[firm, seen[firm], own] += ALPHA * (target - q[firm, seen[firm], own])
        prices[firm] = np.random.randint(len(PRICES)) if np.random.random() < epsilon else q[firm, rival].argmax()
        seen[firm], epsilon = rival, epsilon * factor
    return q, (periods % 2, prices[1 - periods % 2])


def compute_cycle_profit(firms, market, state):
    return np.mean(list(tabq.rollout(firms, market, state=state).cycle_rewards.values()))


def score_run(firms, market, run):
    """Returns the mean profit in the limit cycle, of these firms and of a new run of the plain loop."""
    q, state = run_plain_loop(run.steps, firms["player_0"].info().settings["labels"]["seed"])
    plain_profit = compute_cycle_profit(lambda seen, mask: q[seen].argmax(), market, state)
    return {"tabq": compute_cycle_profit(firms, market, market.state()), "plain loop": plain_profit}


def run_experiment(runs=200, periods=PERIODS):
    sweep = tabq.sweep(make_market, {}, runs, periods, settings=get_settings(periods), score=score_run, evaluate=False)
    return {name: sweep.summary(name)[0] for name in ("tabq", "plain loop")}


if __name__ == "__main__":
    for name, profit in run_experiment(*map(int, sys.argv[1:])).items():
        print(f"{name}: profit per firm {profit['mean']:.4f} ({profit['low']:.4f} to {profit['high']:.4f})")
    print(f"Shared monopoly profit: {PROFITS.diagonal().max():.4f}")
