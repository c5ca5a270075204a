"""Sutton and Barto's access-control task (example 10.2), and the exact reward rate of any policy in it."""

import random
from math import comb

import numpy as np

SERVERS, PAYMENTS, RELEASE_PROBABILITY = 10, (1, 2, 4, 8), 0.06


def simulate_decisions(actor, steps, seed, duration=1):
    """A state is the number of free servers and what the next customer would pay. Action 1 accepts."""
    rng, free = random.Random(seed), SERVERS
    for step in range(steps):
        payment = rng.choice(PAYMENTS)
        decision = actor.decide((free, payment), mask=[True, free > 0], time=step * duration)
        decision.reward(payment * decision.action)
        free -= decision.action
        free += sum(rng.random() < RELEASE_PROBABILITY for _ in range(SERVERS - free))


def _build_release_matrix():
    """Returns the one-step transition probabilities between counts of free servers."""
    probabilities = np.zeros((SERVERS + 1, SERVERS + 1))
    for free in range(SERVERS + 1):
        busy = SERVERS - free
        probabilities[free, free:] = [
            comb(busy, n) * RELEASE_PROBABILITY**n * (1 - RELEASE_PROBABILITY) ** (busy - n) for n in range(busy + 1)
        ]
    return probabilities


def compute_exact_rate(policy):
    accepts = np.array([[free and policy.get((free, each), 0) for each in PAYMENTS] for free in range(SERVERS + 1)])
    accept_probability, release_matrix = accepts.mean(axis=1, keepdims=True), _build_release_matrix()
    chain = (1 - accept_probability) * release_matrix + accept_probability * np.roll(release_matrix, 1, axis=0)
    return float(np.linalg.matrix_power(chain, 4096)[SERVERS] @ (accepts * PAYMENTS).mean(axis=1))


def compute_optimal_rate():
    """Returns the optimal reward rate, by relative value iteration."""
    values, release_matrix = np.zeros(SERVERS + 1), _build_release_matrix()
    for _ in range(2000):
        reject_values = release_matrix @ (values - values[0])
        accept_values = np.append(-np.inf, reject_values[:-1])
        values = np.mean([np.maximum(reject_values, accept_values + payment) for payment in PAYMENTS], axis=0)
    return float(values[0])
