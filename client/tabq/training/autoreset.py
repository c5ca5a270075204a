"""Protects the final observation under `SameStep` autoreset, where `reset` may overwrite the array that holds it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tabq_core.errors import create_field_error

_PROBE_STEPS = 1000


class _CopyFinalStep(gymnasium.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
            info = {key: deepcopy(value) if key == "action_mask" else value for key, value in info.items()}
        return observation, reward, terminated, truncated, info


@contextmanager
def protect_final_observations(vector_env: Any) -> Iterator[None]:
    """Makes sub-environments in this process copy their final observation, until the block ends.

    Raises:
        InvalidRequest: If the sub-environments run in other processes, and `reset` overwrites an observation.
    """
    if isinstance(vector_env, gymnasium.vector.AsyncVectorEnv):
        with closing(vector_env.env_fns[0]()) as env:
            _check_reset_preserves_observation(env)
    envs = vector_env.envs if isinstance(vector_env, gymnasium.vector.SyncVectorEnv) else []
    originals, envs[:] = envs[:], map(_CopyFinalStep, envs[:])
    try:
        yield
    finally:
        envs[:] = originals


def _check_reset_preserves_observation(env: Any) -> None:
    observation, info = env.reset(seed=0)
    initial, is_discrete = deepcopy(observation), isinstance(env.action_space, gymnasium.spaces.Discrete)
    env.action_space.seed(0)
    for _ in range(_PROBE_STEPS):
        mask = info.get("action_mask") if is_discrete else None
        action = env.action_space.sample(None if mask is None else np.asarray(mask, np.int8))
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated or not data_equivalence(observation, initial, exact=True):
            break
    expected = deepcopy(observation)
    env.reset(seed=0)
    if not data_equivalence(observation, expected, exact=True):
        raise create_field_error(
            "autoreset_mode",
            "`reset` overwrites the observation that `step` returned, so SameStep loses the final "
            "observation. Return a copy from `step`, or use NextStep",
        )
