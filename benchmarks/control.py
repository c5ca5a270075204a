"""The speed of tile coding and traces: training against MushroomRL's SARSA(lambda), and one `step` over HTTP."""

from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
from mushroom_rl.algorithms.value import SARSALambdaContinuous
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.features.tiles import Tiles
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils import spaces
from mushroom_rl.utils.parameters import Parameter

import tabq
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, time_interleaved

STEPS, CALLS, ROUNDS = 5000, 300, 3
# MushroomRL's tiles need limits, and it is faster with fewer tiles, so these are the observed ranges.
LIMITS = {
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "CartPole-v1": ([-2.4, -3, -0.21, -3], [2.4, 3, 0.21, 3]),
    "Acrobot-v1": ([-1, -1, -1, -1, -7, -13], [1, 1, 1, 1, 7, 13]),
}


def train_with_mushroom_rl(task: str, settings: dict[str, Any]) -> None:
    """Uses tabq's tiling count and tile width. Direct calls are faster than its `Core` loop."""
    env, (low, high), actions = gym.make(task), map(np.array, LIMITS[task]), settings["actions"]
    counts = [round(span / bin["width"]) + 1 for span, bin in zip(high - low, settings["bins"])]
    features = Features(tilings=Tiles.generate(settings["tilings"], counts, low, high))
    agent = SARSALambdaContinuous(
        MDPInfo(spaces.Box(low, high), spaces.Discrete(actions), 0.99, np.inf),
        EpsGreedy(Parameter(0.1)),
        LinearApproximator,
        Parameter(0.1 / settings["tilings"]),
        settings["trace"],
        features,
        {"input_shape": (features.size,), "output_shape": (actions,), "n_actions": actions},
    )
    state, _ = env.reset(seed=0)
    for _ in range(STEPS):
        action = agent.draw_action(state)
        next_state, reward, terminated, truncated, _ = env.step(int(action[0]))
        agent.fit([(state, action, reward, next_state, terminated, terminated or truncated)])
        state = next_state
        if terminated or truncated:
            agent.episode_start()
            state, _ = env.reset()


def _measure_training(bench: BenchmarkContext) -> None:
    def train_with_tabq(task: str, settings: dict[str, Any]) -> None:
        tabq.train(bench.create_agent(**settings), gym.make(task), STEPS, seed=0, progress=False)

    rows = []
    for task in LIMITS:
        settings = tabq.settings_for(gym.make(task))
        peer_timings, tabq_timings = time_interleaved(
            {loop: partial(loop, task, settings) for loop in (train_with_mushroom_rl, train_with_tabq)}, ROUNDS
        ).values()
        rows.append(
            [
                task,
                STEPS / median(peer_timings),
                STEPS / median(tabq_timings),
                compute_median_ratio(peer_timings, tabq_timings),
            ]
        )
    title = f"Steps per second with tiles and traces: median of {ROUNDS} runs of {STEPS:,} steps, each from scratch"
    print_table(title, ["Task", "MushroomRL", "The service", "Service / MushroomRL"], rows)


def _measure_single_steps(bench: BenchmarkContext) -> None:
    def send_steps(agent: tabq.Agent, states: list[Any]) -> None:
        action = 0
        for state, next_state in pairwise(states):
            action = agent.step(state, action, -1, next_state, greedy=True).next_action  # greedy, so no trace is cut

    rows = []
    for task in LIMITS:
        env = gym.make(task)
        settings, observations = tabq.settings_for(env), [env.reset(seed=0)[0]]
        for action in np.random.default_rng(0).integers(settings["actions"], size=CALLS).tolist():
            next_state, _, terminated, truncated, _ = env.step(action)
            observations.append(env.reset()[0] if terminated or truncated else next_state)
        workloads = {
            "plain": partial(send_steps, bench.create_agent(settings["actions"], "plain"), list(range(CALLS + 1))),
            "tiled": partial(send_steps, bench.create_agent(name="tiled", **settings), observations),
        }
        plain, tiled = time_interleaved(workloads, 2 * ROUNDS + 1).values()
        rows.append(
            [task, 1000 * median(plain) / CALLS, 1000 * median(tiled) / CALLS, compute_median_ratio(tiled, plain)]
        )
    print_table("Milliseconds for one `step` over HTTP", ["Task", "Plain", "Tiles and traces", "Ratio"], rows)


def run_suite(bench: BenchmarkContext) -> None:
    _measure_training(bench)
    _measure_single_steps(bench)
