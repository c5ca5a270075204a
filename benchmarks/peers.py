"""Q-learning in process. Each function takes `steps` steps with alpha 0.1, epsilon 0.1 and gamma 0.99."""

import random
from collections import defaultdict
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from mushroom_rl.algorithms.value import QLearning
from mushroom_rl.core import MDPInfo
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils import spaces
from mushroom_rl.utils.parameters import Parameter
from open_spiel.python import rl_tools
from open_spiel.python.algorithms.tabular_qlearner import QLearner
from open_spiel.python.rl_environment import StepType, TimeStep

ALPHA, EPSILON, GAMMA = 0.1, 0.1, 0.99


def step_environment(env: Any, steps: int, masks: bool) -> None:
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist():
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def _get_feasible_actions(info: dict[str, Any], all_actions: list[int], masks: bool) -> list[int]:
    return info["action_mask"].nonzero()[0].tolist() if masks else all_actions


def train_with_dict(env: Any, steps: int, masks: bool) -> None:
    all_actions, rng = list(range(env.action_space.n)), random.Random(0)
    table: dict[Any, list[float]] = defaultdict(lambda: [0.0] * len(all_actions))
    state, info = env.reset(seed=0)
    feasible_actions = _get_feasible_actions(info, all_actions, masks)
    for _ in range(steps):
        q = table[state]
        action = rng.choice(feasible_actions) if rng.random() < EPSILON else max(feasible_actions, key=q.__getitem__)
        state, reward, terminated, truncated, info = env.step(action)
        feasible_actions = _get_feasible_actions(info, all_actions, masks)
        next_value = 0.0 if terminated else max(map(table[state].__getitem__, feasible_actions))
        q[action] += ALPHA * (reward + GAMMA * next_value - q[action])
        if terminated or truncated:
            state, info = env.reset()
            feasible_actions = _get_feasible_actions(info, all_actions, masks)


def train_with_mushroom_rl(env: Any, steps: int, masks: bool) -> None:
    """MushroomRL has no masks and needs integer states. Direct calls are faster than its `Core` loop."""
    space, state_indices = env.observation_space, {}
    size = int(space.n if isinstance(space, Discrete) else np.prod([part.n for part in space]))
    task = MDPInfo(spaces.Discrete(size), spaces.Discrete(int(env.action_space.n)), GAMMA, np.inf)
    agent = QLearning(task, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA))

    def encode_state(observation: Any) -> Any:
        return np.array([state_indices.setdefault(observation, len(state_indices))])

    state = encode_state(env.reset(seed=0)[0])
    for _ in range(steps):
        action = agent.draw_action(state)
        observation, reward, terminated, truncated, _ = env.step(int(action[0]))
        next_state = encode_state(observation)
        agent.fit([(state, action, reward, next_state, terminated, terminated or truncated)])
        state = encode_state(env.reset()[0]) if terminated or truncated else next_state


def train_with_open_spiel(env: Any, steps: int, masks: bool) -> None:
    all_actions = list(range(env.action_space.n))
    agent = QLearner(0, len(all_actions), ALPHA, rl_tools.ConstantSchedule(EPSILON), GAMMA)

    def send_time_step(state: Any, info: dict[str, Any], reward: float, kind: StepType) -> Any:
        observations = {
            "info_state": [state],
            "legal_actions": [_get_feasible_actions(info, all_actions, masks)],
            "current_player": 0,
        }
        return agent.step(TimeStep(observations, [reward], [GAMMA], kind))

    choice = send_time_step(*env.reset(seed=0), 0, StepType.FIRST)
    for _ in range(steps):
        state, reward, terminated, truncated, info = env.step(int(choice.action))
        choice = send_time_step(state, info, reward, StepType.LAST if terminated or truncated else StepType.MID)
        if terminated or truncated:
            choice = send_time_step(*env.reset(), 0, StepType.FIRST)
