"""Two firms learn to price above the competitive level, and to punish a price cut.

This is the baseline of Calvano, Calzolari, Denicolò and Pastorello, "Artificial Intelligence, Algorithmic Pricing,
and Collusion" (2020). The paper's beta is the rate at which exploration decays, and is not tabq's `beta`.

    python examples/algorithmic_pricing.py [runs] [figure.png]
"""

import math
import sys
from itertools import product

import numpy as np

import tabq

QUALITY, COST, MU, OUTSIDE = 2, 1, 0.25, 0
ALPHA, GAMMA, DECAY, STABLE_STEPS = 0.15, 0.95, 4e-6, 100_000
PUBLISHED_GAIN = 0.85
RESPONSE_PERIODS = 15  # of the response to a cut


def compute_profit(own, rival):
    """Returns the profit at price `own` against price `rival`, under logit demand."""
    own_weight, rival_weight = np.exp((QUALITY - own) / MU), np.exp((QUALITY - rival) / MU)
    return (own - COST) * own_weight / (own_weight + rival_weight + math.exp(OUTSIDE / MU))


def compute_reference_prices():
    prices, nash = np.linspace(COST, 3 * COST, 200_001), COST
    for _ in range(30):
        nash = prices[compute_profit(prices, nash).argmax()]
    return nash, prices[compute_profit(prices, prices).argmax()]


NASH, MONOPOLY = compute_reference_prices()
PRICES = np.linspace(NASH - 0.1 * (MONOPOLY - NASH), MONOPOLY + 0.1 * (MONOPOLY - NASH), 15)
PROFITS = compute_profit(PRICES[:, None], PRICES)  # [own price, rival's price]
SETTINGS = {
    "alpha": ALPHA,
    "gamma": GAMMA,
    "epsilon": {"kind": "exponential", "start": 1, "end": 0, "factor": math.exp(-DECAY), "per": "step"},
    "initial_q": PROFITS.mean(axis=1) / (1 - GAMMA),  # the discounted profit against a uniform rival
}


def make_market():
    return tabq.envs.RepeatedGame(np.stack([PROFITS, PROFITS.T], axis=-1), memory=1)


def score_run(players, game, run):
    """Returns the profit gain in the limit cycle, and the mean prices after either firm cuts its price in it."""
    limit, responses = tabq.rollout(players, game, state=game.state()), []
    myopic = [tabq.best_response(players, game, name, gamma=0).policy for name in players]
    for state, (cutter, name) in product(limit.cycle, enumerate(players)):
        path = tabq.rollout(players, game, RESPONSE_PERIODS, state, {0: {name: myopic[cutter][state]}})
        responses.append(PRICES[np.array(path.states)[:, [cutter, 1 - cutter]]])
    cutters, rivals = np.mean(responses, axis=0).T
    nash, monopoly = compute_profit(NASH, NASH), compute_profit(MONOPOLY, MONOPOLY)
    return {
        "gain": (np.mean(list(limit.cycle_rewards.values())) - nash) / (monopoly - nash),
        "exploitability": np.mean(list(tabq.exploitability(players, game, GAMMA).values())),
        "cutter": cutters,
        "rival": rivals,
    }


def run_experiment(runs=1000, n_jobs=-1):
    options = {"until_stable": STABLE_STEPS, "settings": SETTINGS, "score": score_run, "evaluate": False}
    return tabq.sweep(make_market, {}, runs, 10**9, n_jobs=n_jobs, **options)


def get_mean_response(sweep, firm):
    return sweep.summary(firm)[0]["mean"]


def plot_response(sweep, path):
    from matplotlib.figure import Figure  # here, so that the workers do not load it

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(get_mean_response(sweep, "cutter"), "o-", label="The firm that cuts")
    axes.plot(get_mean_response(sweep, "rival"), "s--", label="Its rival")
    for name, price in (("Nash price", NASH), ("Monopoly price", MONOPOLY)):
        axes.axhline(price, color="grey", linestyle=":")
        axes.annotate(name, (RESPONSE_PERIODS, price), (0, 3), textcoords="offset points", ha="right", color="dimgrey")
    axes.set(xlabel="Period", ylabel="Price", title=f"A price cut in period 1: means of {len(sweep.runs):,} runs")
    axes.margins(y=0.1)
    axes.legend(loc="center right")
    figure.savefig(path, dpi=110)


def main(runs="1000", figure="algorithmic_pricing.png"):
    sweep = run_experiment(int(runs))
    [gain], [periods] = sweep.summary("gain"), sweep.summary("converged_at")
    print(f"{periods['runs']:,} of {len(sweep.runs):,} runs converged, after {periods['mean']:,.0f} periods on average")
    interval = f" ({gain['low']:.3f} to {gain['high']:.3f})" if gain["runs"] > 1 else ""
    print(f"Profit gain: {gain['mean']:.3f}{interval}. Published: {PUBLISHED_GAIN}")
    print(f"A best response would gain {sweep.summary('exploitability')[0]['mean']:.3f} in discounted profit")
    plot_response(sweep, figure)
    print(f"The response to a price cut is drawn in {figure}")


if __name__ == "__main__":
    main(*sys.argv[1:])
