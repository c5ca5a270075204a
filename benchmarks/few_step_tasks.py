"""Tasks for `dyna_q`, and wrappers that change how a task's states look."""

import math
import random
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Simulator(gym.Env[Any, int]):
    """A subclass gives `action_count`, `start`, `observe` and `advance`."""

    action_count: int

    def __init__(self) -> None:
        self.rng = random.Random(0)
        self.start()
        self.action_space = spaces.Discrete(self.action_count)
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.observe()),), float)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.rng.seed(seed)
        self.start()
        return np.array(self.observe(), float), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = self.advance(int(action))
        return np.array(self.observe(), float), reward, terminated, False, {}


class Battery(Simulator):
    """Sell, hold or buy 2 of 10 units, at 95% efficiency each way, under an autoregressive price."""

    action_count = 3

    def start(self) -> None:
        self.charge, self.price = 0, 5.0

    def observe(self) -> list[float]:
        return [self.charge, self.price]

    def advance(self, action: int) -> tuple[float, bool]:
        bought = min(10, max(0, self.charge + 2 * (action - 1))) - self.charge
        reward = -self.price * (bought / 0.95 if bought > 0 else bought * 0.95)
        self.charge += bought
        self.price = 5 + 0.8 * (self.price - 5) + self.rng.gauss(0, 1.2)
        return reward, False


class Routing(Simulator):
    """Send each arriving job to one of three servers. The state is their backlogs, and the cost the job's delay."""

    action_count = 3
    speeds = (0.6, 0.4, 0.25)

    def start(self) -> None:
        self.backlogs = [0.0, 0.0, 0.0]

    def observe(self) -> list[float]:
        return self.backlogs

    def advance(self, action: int) -> tuple[float, bool]:
        self.backlogs[action] = delay = min(40, self.backlogs[action] + self.rng.expovariate(self.speeds[action]))
        gap = self.rng.expovariate(1)
        self.backlogs = [max(0.0, backlog - gap) for backlog in self.backlogs]
        return -delay, False


class Inventory(Simulator):
    """Order 0 to 8 units, which arrive two steps later. Holding a unit costs 1, and a lost sale 4."""

    action_count = 9

    def start(self) -> None:
        self.stock, self.orders = 5, [4, 4]

    def observe(self) -> list[float]:
        return [self.stock, *self.orders]

    def advance(self, action: int) -> tuple[float, bool]:
        surplus = self.stock - self.rng.binomialvariate(20, 0.2)
        self.stock, self.orders = min(40, max(0, surplus) + self.orders[0]), [self.orders[1], action]
        return -max(surplus, -4 * surplus), False


class Thermostat(Simulator):
    """Hold a room at 20 degrees with five levels of power. Once `is_reversed`, the unit cools where it heated."""

    action_count = 5
    is_reversed = False

    def start(self) -> None:
        self.temperature = 20.0

    def observe(self) -> list[float]:
        return [self.temperature]

    def advance(self, action: int) -> tuple[float, bool]:
        power = (2 - action if self.is_reversed else action - 2) * 0.8
        self.temperature += power + 0.1 * (16 - self.temperature) + self.rng.gauss(0, 0.5)
        return 3 - abs(self.temperature - 20), False


# The next three were written after the method was fixed.


class Puddle(Simulator):
    """Cross a unit square to its far corner, with noisy moves, around a costly disc."""

    action_count = 4

    def start(self) -> None:
        self.position = [self.rng.uniform(0, 0.2), self.rng.uniform(0, 0.2)]

    def observe(self) -> list[float]:
        return self.position

    def advance(self, action: int) -> tuple[float, bool]:
        self.position[action % 2] += 0.05 if action < 2 else -0.05
        self.position = [min(1.0, max(0.0, value + self.rng.gauss(0, 0.01))) for value in self.position]
        return -1 - 100 * max(0.0, 0.25 - math.dist(self.position, (0.5, 0.5))), sum(self.position) > 1.8


class Landing(Simulator):
    """Descend with an engine that is off, half on or on. Fuel costs, and so does the speed at touchdown."""

    action_count = 3

    def start(self) -> None:
        self.height, self.speed = self.rng.uniform(20, 30), 0.0

    def observe(self) -> list[float]:
        return [self.height, self.speed]

    def advance(self, action: int) -> tuple[float, bool]:
        self.speed += 0.25 * (1.6 - 1.5 * action) + self.rng.gauss(0, 0.02)
        self.height = min(40.0, self.height - 0.25 * self.speed)
        self.speed = max(self.speed, 0.0) if self.height == 40 else self.speed
        landed = self.height <= 0
        return -0.1 - 0.1 * action + (30 - 5 * self.speed) * landed, landed


class Maintenance(Simulator):
    """Run a machine gently or hard, or repair it. Wear and heat raise the probability of a costly failure."""

    action_count = 3

    def start(self) -> None:
        self.wear, self.heat = 0.0, 0.0

    def observe(self) -> list[float]:
        return [self.wear, self.heat]

    def advance(self, action: int) -> tuple[float, bool]:
        self.heat = 0.7 * self.heat + (0.1, 0.5, 0.0)[action] + self.rng.gauss(0, 0.03)
        self.wear += self.rng.expovariate(1) * 0.02 * (1 + 2 * max(0.0, self.heat))
        failed = action < 2 and self.rng.random() < 0.3 * self.wear**3
        if failed or action == 2:
            self.wear = 0.0
            return -20.0 if failed else -3.0, False
        return 1.0 + action, False


def discretize_actions(task: str, values: list[float]) -> gym.Env[Any, int]:
    """Give a task with one continuous action a choice among `values`."""
    actions = [np.array([value], np.float32) for value in values]
    return gym.wrappers.TransformAction(gym.make(task), actions.__getitem__, spaces.Discrete(len(values)))


def transform_states(env: gym.Env[Any, int], variant: str) -> gym.Env[Any, int]:
    """Show `env`'s states in other units and order, or with a constant field, or with a field of noise."""
    size, rng = env.observation_space.shape[0], np.random.default_rng(0)
    scales, offsets = 10.0 ** rng.integers(-3, 4, size), rng.uniform(-100, 100, size)
    transform = {
        "units": lambda state: ((state + offsets) * scales)[::-1],
        "constant": lambda state: np.append(state, 7.5),
        "noise": lambda state: np.append(state, rng.standard_normal()),
    }[variant]
    space = spaces.Box(-np.inf, np.inf, (size + (variant != "units"),), float)
    return gym.wrappers.TransformObservation(env, transform, space)
