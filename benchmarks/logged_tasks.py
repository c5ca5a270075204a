"""Tasks with exact solutions, their behavior policies, and sampled logs."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, factorial

import numpy as np
import pandas as pd

Outcomes = list[tuple[float, int | None, float]]  # probability, next state (None if terminated), mean reward


@dataclass
class Task:
    """A policy is an array of probabilities, by state and action. The last next state stands for termination."""

    probability: np.ndarray  # by state, action and next state
    reward: np.ndarray  # likewise
    noise: np.ndarray  # by state and action: the standard deviation of the reward
    start_states: list[int]
    gamma: float
    max_steps: int

    @classmethod
    def from_outcomes(cls, shape: tuple[int, int], get_outcomes: Callable[[int, int], Outcomes], noise, *rest) -> Task:
        probability, expected_reward = np.zeros((2, *shape, shape[0] + 1))
        for state, action in np.ndindex(shape):
            for weight, next_state, reward in get_outcomes(state, action):
                probability[state, action, -1 if next_state is None else next_state] += weight
                expected_reward[state, action, -1 if next_state is None else next_state] += weight * reward
        return cls(
            probability, expected_reward / np.where(probability, probability, 1), np.broadcast_to(noise, shape), *rest
        )

    @property
    def feasible(self) -> np.ndarray:
        return self.probability.any(axis=2)

    def evaluate_policy(self, policy: np.ndarray) -> np.ndarray:
        transition_matrix = np.einsum("sa,sat->st", policy, self.probability)[:, :-1]
        expected_reward = np.einsum("sa,sat,sat->s", policy, self.probability, self.reward)
        return np.linalg.solve(np.eye(len(expected_reward)) - self.gamma * transition_matrix, expected_reward)

    def compute_optimal_actions(self) -> np.ndarray:
        """An optimal action for each state."""
        values = np.zeros(len(self.probability) + 1)
        for _ in range(200):
            q = np.where(self.feasible, (self.probability * (self.reward + self.gamma * values)).sum(axis=2), -np.inf)
            values[:-1] = q.max(axis=1)
        return q.argmax(axis=1)

    def make_epsilon_policy(self, actions, epsilon: float) -> np.ndarray:
        """The policy that takes these actions, and a random feasible one with probability epsilon."""
        uniform_policy = self.feasible / self.feasible.sum(axis=1, keepdims=True)
        return epsilon * uniform_policy + (1 - epsilon) * np.eye(uniform_policy.shape[1])[actions]

    def sample_log(self, policy: np.ndarray, episodes: int, seed) -> pd.DataFrame:
        rng, steps = np.random.default_rng(seed), []
        episode, state = np.arange(episodes), rng.choice(self.start_states, episodes)

        def sample_indices(probabilities):
            return (probabilities.cumsum(axis=1) > rng.random((len(probabilities), 1))).argmax(axis=1)

        for step in range(self.max_steps):
            action = sample_indices(policy[state])
            next_state = sample_indices(self.probability[state, action])
            reward = rng.normal(self.reward[state, action, next_state], self.noise[state, action])
            terminated = next_state == len(self.probability)
            steps.append(
                (
                    episode,
                    state,
                    action,
                    reward,
                    next_state,
                    terminated,
                    np.full(len(terminated), step == self.max_steps - 1),
                )
            )
            episode, state = episode[~terminated], next_state[~terminated]
        names = ["episode", "state", "action", "reward", "next_state", "terminated", "truncated"]
        frame = pd.DataFrame(dict(zip(names, map(np.concatenate, zip(*steps)))))
        return frame.sort_values("episode", kind="stable", ignore_index=True)


def make_execution_task(noisy: bool, good: bool) -> tuple[Task, np.ndarray]:
    """Sell 6 lots in 10 periods, up to 3 at a time. Liquidity varies, and the price moves under what is held."""
    period, held = np.divmod(np.arange(60), 6)
    held += 1
    impact = [1.0, 1.6, 0.7, 1.8, 1.4, 0.6, 1.5, 0.8, 1.2, 1.0]

    def get_outcomes(state: int, lots: int) -> Outcomes:
        current_period, remaining = period[state], held[state] - lots
        if remaining < 0:
            return []
        cost = impact[current_period] * lots**2 + 0.02 * remaining**2
        if current_period == 9 or not remaining:
            return [(1, None, -cost - 2 * remaining**2)]
        return [(1, (current_period + 1) * 6 + remaining - 1, -cost)]

    task = Task.from_outcomes((60, 4), get_outcomes, (1.0 if noisy else 0.2) * held[:, None], [5], 1.0, 10)
    steady = np.clip(np.round(held / (10 - period)), 0, 3).astype(int)
    return task, task.make_epsilon_policy(steady, 0.1) if good else task.make_epsilon_policy(np.minimum(held, 2), 0.3)


def make_inventory_task(noisy: bool, good: bool) -> tuple[Task, np.ndarray]:
    """Order up to 5 units a day for a shelf of 15, under Poisson demand. It never ends, and is logged for 20 days."""
    demands = np.array([exp(-3) * 3**units / factorial(units) for units in range(12)])

    def get_outcomes(stock: int, order: int) -> Outcomes:
        shelf, cost = min(stock + order, 15), order + 2 * (order > 0)
        return [
            (probability, max(shelf - demand, 0), 3 * min(shelf, demand) - cost - 0.2 * shelf)
            for demand, probability in enumerate(demands / demands.sum())
        ]

    task = Task.from_outcomes((16, 6), get_outcomes, 10.0 if noisy else 1.0, [0, 4, 8], 0.9, 20)
    return task, task.make_epsilon_policy(np.clip((6 if good else 2) - np.arange(16), 0, 5), 0.1 if good else 0.3)


def make_slippery_grid_task(noisy: bool, good: bool) -> tuple[Task, np.ndarray]:
    """Cross a 6 by 6 grid with pits. A move slips to either side with probability 0.1. An episode is cut after 40."""
    terminal_rewards = {35: 10.0, 9: -10.0, 19: -10.0, 22: -10.0, 32: -10.0}

    def get_outcome(cell: int, direction: int, probability: float):
        down, right = [(-1, 0), (0, 1), (1, 0), (0, -1)][direction % 4]
        next_cell = min(max(cell // 6 + down, 0), 5) * 6 + min(max(cell % 6 + right, 0), 5)
        return (
            probability,
            None if next_cell in terminal_rewards else next_cell,
            terminal_rewards.get(next_cell, 0) - 0.2,
        )

    def get_outcomes(cell: int, action: int) -> Outcomes:
        return [get_outcome(cell, action, 0.8), get_outcome(cell, action + 1, 0.1), get_outcome(cell, action - 1, 0.1)]

    task = Task.from_outcomes((36, 4), get_outcomes, 2.0 if noisy else 0.2, [0], 0.95, 40)
    return task, task.make_epsilon_policy(task.compute_optimal_actions(), 0.2) if good else task.make_epsilon_policy(
        np.where(np.arange(36) < 30, 2, 1), 0.6
    )


def make_random_task(noisy: bool, good: bool, seed: int = 0) -> tuple[Task, np.ndarray]:
    """40 states and 4 actions. Each action leads to one of 3 random states, or terminates with probability 0.1."""
    rng = np.random.default_rng(seed)

    def get_outcomes(state: int, action: int) -> Outcomes:
        reward, probabilities = rng.normal(), 0.9 * rng.dirichlet([1, 1, 1])
        return [(0.1, None, reward), *((probability, rng.integers(40), reward) for probability in probabilities)]

    task = Task.from_outcomes(
        (40, 4), get_outcomes, (4.0 if noisy else 0.5) * rng.uniform(0.2, 1.8, (40, 4)), [0, 1, 2], 0.95, 100
    )
    return task, task.make_epsilon_policy(task.compute_optimal_actions(), 0.2) if good else task.make_epsilon_policy(
        rng.integers(4, size=40), 0.3
    )


TASK_FACTORIES = [make_execution_task, make_inventory_task, make_slippery_grid_task, make_random_task]


def compute_true_gain(task: Task, behavior_policy: np.ndarray, agent, log: pd.DataFrame) -> float:
    """Returns the greedy policy's exact gain from the initial states. Unvisited states follow `behavior_policy`."""
    policy = behavior_policy.copy()
    for row in agent.rows():
        if any(row.visits):
            q = np.where(row.visits, row.q, -np.inf)
            policy[row.state] = (q == q.max()) / np.sum(q == q.max())
    initial_states = log.drop_duplicates("episode").state.to_numpy()
    return float((task.evaluate_policy(policy) - task.evaluate_policy(behavior_policy))[initial_states].mean())
