"""A Gymnasium environment that samples another's transition table."""

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from tabq.envs.exact_solver import check_table_is_complete
from tabq.envs.interfaces import SingleAgentInterface
from tabq_core.errors import InvalidRequest
from tabq_core.kernel.env_tables import STOCHASTIC, EnvFeatures


def _get_time_limit(wrapper: Any) -> int:
    """A TimeLimit publishes its limit only in `spec`, and only if the environment that it wraps has one."""
    clone = copy.copy(wrapper)
    clone.env = SimpleNamespace(spec=EnvSpec("Tabular"))
    return int(clone.spec.max_episode_steps)


class Tabular(SingleAgentInterface):
    """A table-driven copy of a task such as Taxi, with its start distribution, time limit and action masks.

    Args:
        env: An environment with a transition table `P` and an `initial_state_distrib`.

    Raises:
        InvalidRequest: If the table is missing or invalid, or a wrapper or option of `env` changes the transitions.
    """

    def __init__(self, env: Any) -> None:
        task = getattr(env, "unwrapped", env)
        if not (hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
            raise InvalidRequest(
                f"Tabular: `env` must have a table `P` and an `initial_state_distrib` (got {type(task).__name__})"
            )
        layers = check_table_is_complete(env, "Tabular")
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.spec = getattr(env, "spec", None)
        limits = [_get_time_limit(layer) for layer in layers if isinstance(layer, wrappers.TimeLimit)]
        self.time_limit = min(limits, default=None)
        self.P, self.initial_state_distrib = task.P, np.array(task.initial_state_distrib, float)
        states, self.width = int(task.observation_space.n), int(task.action_space.n)
        tables = self._build_tables(task, states)
        super().__init__(EnvFeatures(STOCHASTIC, 1), states, [self.width], starts=self.initial_state_distrib, **tables)

    def _build_tables(self, task: Any, states: int) -> dict[str, Any]:
        try:
            outcome_lists = [self.P[state][action] for state in range(states) for action in range(self.width)]
            probabilities, next_states, rewards, terminates = np.array(
                [each for outcomes in outcome_lists for each in outcomes], float
            ).T.copy()
            first_outcome = np.cumsum([0, *map(len, outcome_lists)])
            totals = [*np.add.reduceat(probabilities, first_outcome[:-1]), self.initial_state_distrib.sum()]
            is_valid = (
                all(outcome_lists)
                and np.allclose(totals, 1)
                and probabilities.min() >= 0
                and np.isfinite(rewards).all()
            )
        except LookupError, TypeError, ValueError:
            is_valid = False
        if not (
            is_valid and self.initial_state_distrib.shape == (states,) and np.isin(next_states, range(states)).all()
        ):
            raise InvalidRequest(
                "Tabular: P[state][action] must list (probability, next state, reward, terminated) for every state and "
                "action, and these probabilities, like `initial_state_distrib`, must add up to 1"
            )
        tables = {
            "rewards": rewards.reshape(-1, 1),
            "first_outcome": first_outcome,
            "probabilities": probabilities,
            "next_states": next_states.astype(np.int64),
            "terminates": (terminates != 0).astype(np.uint8),
        }
        if callable(getattr(task, "action_mask", None)):
            masks = np.array([task.action_mask(state) for state in range(states)], bool).reshape(states, self.width)
            tables["masks"] = (masks | ~masks.any(axis=1, keepdims=True)).astype(np.uint8)
        return tables
