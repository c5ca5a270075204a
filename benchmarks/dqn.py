"""Stable-Baselines3's DQN with RL Baselines3 Zoo's settings: steps and CPU time until it reaches each target."""

import time
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.harness import BenchmarkContext, print_table

CHECK_STEPS, SCREENING_EPISODES, EPISODES = 2500, 10, 100
NAMES = "learning_rate batch_size buffer_size learning_starts gamma target_update_interval train_freq gradient_steps"
# The target, the Zoo's budget of steps, the settings in NAMES, and the exploration's fraction and final epsilon.
ZOO = {
    "CartPole-v1": (475, 50_000, (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128), (0.16, 0.04)),
    "Acrobot-v1": (-100, 100_000, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1), (0.12, 0.1)),
    "MountainCar-v0": (-115, 120_000, (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8), (0.2, 0.07)),
}


class StopAtTarget(BaseCallback):
    """Evaluates the greedy policy, off the clock, and ends training once it reaches the target."""

    def __init__(self, task: str, target: float) -> None:
        super().__init__()
        self.env, self.target = gym.make(task), target
        self.evaluation_seconds, self.is_reached = 0.0, False

    def measure_return(self, episode_count: int) -> float:
        total = 0.0
        for seed in range(episode_count):
            state, done = self.env.reset(seed=1000 + seed)[0], False
            while not done:
                state, reward, terminated, truncated, _ = self.env.step(
                    self.model.predict(state, deterministic=True)[0].item()
                )
                total, done = total + reward, terminated or truncated
        return total / episode_count

    def _on_step(self) -> bool:
        if self.num_timesteps % CHECK_STEPS == 0:
            start = time.process_time()
            self.is_reached = all(self.measure_return(count) >= self.target for count in (SCREENING_EPISODES, EPISODES))
            self.evaluation_seconds += time.process_time() - start
        return not self.is_reached


def train_dqn(task: str, seed: int) -> tuple[int, float, bool]:
    """Return the steps and CPU seconds used, and whether the target was reached."""
    target, budget, values, (fraction, epsilon) = ZOO[task]
    settings: dict[str, Any] = dict(zip(NAMES.split(), values)) | {"policy_kwargs": {"net_arch": [256, 256]}}
    torch.set_num_threads(1)
    model = DQN("MlpPolicy", task, exploration_fraction=fraction, exploration_final_eps=epsilon, seed=seed, **settings)
    callback, start = StopAtTarget(task, target), time.process_time()
    model.learn(budget, callback)
    return model.num_timesteps, time.process_time() - start - callback.evaluation_seconds, callback.is_reached


def run_suite(bench: BenchmarkContext) -> None:
    rows = [[task, seed, *train_dqn(task, seed)] for seed in range(3) for task in ZOO]
    print_table(
        "DQN, until its greedy policy reaches the target", ["Task", "Seed", "Steps", "CPU seconds", "Reached"], rows
    )
