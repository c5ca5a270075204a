"""Two learners share one payoff and cannot see each other. The best cell, 11, lies between two of -30.

A hysteretic learner uses a smaller step size for negative errors, so its partner's exploration lowers its values less.
"""

import pandas as pd
from common import open_client, print_table

PREFIX = "example-climbing:"
PAYOFFS = [[11, -30, 0], [-30, 7, 6], [0, 0, 5]]
BETAS = {"independent": 0.1, "hysteretic": 0.01}
ROUNDS = 2000
EPSILON = {"kind": "linear", "start": 1, "end": 0, "over": ROUNDS, "per": "step"}


def compute_final_payoff(client, learner, seed):
    first, second = (
        client.create_agent(f"{PREFIX}{learner}:{seed}:{player}", 3, alpha=0.1, beta=BETAS[learner], epsilon=EPSILON)
        for player in ("row", "column")
    )
    # With one seed and no names, the two would draw the same random numbers.
    with first.actor(seed, name="row") as row_actor, second.actor(seed, name="column") as column_actor:
        for _ in range(ROUNDS):
            row, column = row_actor.act("play"), column_actor.act("play")
            row_actor.observe("play", row, PAYOFFS[row][column], terminated=True)
            column_actor.observe("play", column, PAYOFFS[row][column], terminated=True)
        return PAYOFFS[row_actor.act("play", greedy=True)][column_actor.act("play", greedy=True)]


def run_experiment(seeds=100):
    """How many runs end on each payoff."""
    with open_client(PREFIX) as client:
        results = [(learner, compute_final_payoff(client, learner, seed)) for learner in BETAS for seed in range(seeds)]
    runs = pd.DataFrame(results, columns=["learner", "final payoff"])
    return pd.crosstab(runs["learner"], runs["final payoff"])


if __name__ == "__main__":
    print_table(run_experiment())
