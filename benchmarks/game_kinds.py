"""Each kind of game against a plain numba loop written for it: `python -m benchmarks.game_kinds`."""

import time
import warnings
from functools import partial
from statistics import median
from typing import Any

import numba
import numpy as np

import tabq
from benchmarks.harness import BenchmarkContext
from examples import algorithmic_pricing as pricing
from examples import bertrand_learning as bertrand
from examples import sequential_pricing as sequential

ALPHA, GAMMA, EPSILON, ROUNDS = 0.1, 0.9, 0.1, 5
SETTINGS = {"alpha": ALPHA, "gamma": GAMMA, "epsilon": EPSILON}


@numba.njit
def run_markov_loop(transitions: Any, rewards: Any, steps: int) -> Any:
    q, state = np.zeros((2, *transitions.shape[:2])), 0
    actions = np.zeros(2, np.int64)
    for _ in range(steps):
        for player in range(2):
            explores = np.random.random() < EPSILON
            actions[player] = np.random.randint(q.shape[2]) if explores else q[player, state].argmax()
        next_state = transitions[state, actions[0], actions[1]]
        for player in range(2):
            target = rewards[state, actions[0], actions[1], player] + GAMMA * q[player, next_state].max()
            q[player, state, actions[player]] += ALPHA * (target - q[player, state, actions[player]])
        state = next_state
    return q


@numba.njit
def run_population_loop(payoffs: Any, player_count: int, steps: int) -> Any:
    q, order, actions = (
        np.zeros((player_count, len(payoffs))),
        np.arange(player_count),
        np.zeros(player_count, np.int64),
    )
    for _ in range(steps):
        np.random.shuffle(order)
        for player in range(player_count):
            actions[player] = np.random.randint(len(payoffs)) if np.random.random() < EPSILON else q[player].argmax()
        for index in range(player_count):
            player, action = order[index], actions[order[index]]
            target = payoffs[action, actions[order[index ^ 1]]] + GAMMA * q[player].max()
            q[player, action] += ALPHA * (target - q[player, action])
    return q


@numba.njit
def run_counterfactual_loop(payoffs: Any, steps: int) -> Any:
    q = np.random.uniform(10, 20, (2, len(payoffs)))
    for _ in range(steps):
        actions = q[0].argmax(), q[1].argmax()
        for player in range(2):
            for action in range(len(payoffs)):
                q[player, action] += ALPHA * (payoffs[action, actions[1 - player]] - q[player, action])
    return q


def train_learners(game: Any, settings: dict[str, Any], steps: int, **options: Any) -> None:
    players = {name: tabq.Learner(game.action_counts[0], **settings) for name in game.possible_agents}
    tabq.train(players, game, steps, seed=0, progress=False, **options)


def create_workloads() -> dict[str, tuple[int, int, Any, Any]]:
    """Returns each kind's steps, its movers per step, and the functions that run tabq and the plain loop."""
    rng, payoffs = np.random.default_rng(0), pricing.PROFITS
    transitions, rewards = rng.integers(100, size=(100, 10, 10)), rng.normal(size=(100, 10, 10, 2))
    repeated_next_states = np.tile(np.arange(225).reshape(15, 15), (225, 1, 1))
    repeated_rewards = np.tile(pricing.make_market().payoffs, (225, 1, 1, 1))
    one_round = tabq.envs.RepeatedGame(pricing.make_market().payoffs, 0)
    markov_games = {
        "RepeatedGame, 15 actions": (pricing.make_market(), repeated_next_states, repeated_rewards),
        "MarkovGame, 100 states": (tabq.envs.MarkovGame(transitions, rewards), transitions, rewards),
    }
    workloads = {
        name: (1_000_000, 2, partial(train_learners, game, SETTINGS), partial(run_markov_loop, *arrays))
        for name, (game, *arrays) in markov_games.items()
    }
    workloads["FunctionalEnv with turns"] = (
        1_000_000,
        1,
        partial(train_learners, sequential.make_market(), sequential.get_settings(1_000_000)),
        partial(sequential.run_plain_loop, seed=0),
    )
    for count in 2, 100:
        train = partial(train_learners, tabq.envs.RandomMatching(one_round, count), SETTINGS)
        workloads[f"RandomMatching of {count}"] = (
            4_000_000 // count,
            count,
            train,
            partial(run_population_loop, payoffs, count),
        )
    settings = bertrand.SETTINGS | {"initial_q": rng.uniform(10, 20, 100)}
    train = partial(train_learners, bertrand.make_market(), settings, counterfactual=True)
    return workloads | {
        "Counterfactuals, 100 actions": (50_000, 2, train, partial(run_counterfactual_loop, bertrand.PROFITS))
    }


def measure_cpu_seconds(function: Any, steps: int) -> float:
    start_time = time.process_time()
    function(steps)
    return time.process_time() - start_time


def run_suite(bench: BenchmarkContext) -> None:
    warnings.simplefilter("ignore", tabq.Advice)
    print(f"CPU nanoseconds per learner and move: median of {ROUNDS} interleaved rounds")
    print("| Game | tabq | Plain numba | tabq's relative speed |\n|---|---|---|---|")
    for name, (steps, movers, *functions) in create_workloads().items():
        rounds = [[measure_cpu_seconds(function, steps) for function in functions] for _ in range(ROUNDS + 1)][1:]
        ours, plain = (1e9 * median(seconds) / steps / movers for seconds in zip(*rounds))
        print(f"| {name} | {ours:.0f} | {plain:.0f} | {plain / ours:.2f} |", flush=True)
