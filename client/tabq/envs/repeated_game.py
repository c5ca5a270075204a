"""A repeated matrix game for any number of players."""

import math
from typing import Any

import numpy as np

from tabq.envs.interfaces import ParallelInterface, create_integer_space
from tabq.envs.table_env import State, validate_indices
from tabq_core.errors import create_field_error
from tabq_core.kernel.env_tables import REPEATED, EnvFeatures


class RepeatedGame(ParallelInterface):
    """A repeated matrix game that never terminates, with PettingZoo's parallel API. It starts in a uniform state.

    Args:
        payoffs: The rewards, indexed as `payoffs[a0, a1, ..., player]`.
        memory: The number of past joint actions that each player observes, oldest first, as one flat tuple. With
            memory 0 the observation is 0.

    Raises:
        InvalidRequest: If `payoffs` has the wrong shape or is not finite, or `memory` is out of range.
    """

    metadata = {"name": "repeated_game", "render_modes": []}  # noqa: RUF012
    is_endless = True

    def __init__(self, payoffs: Any, memory: int = 1) -> None:
        try:
            self.payoffs = np.array(payoffs, float)
        except TypeError, ValueError:
            self.payoffs = np.empty(0)
        *action_counts, players = self.payoffs.shape or (0,)
        if not (self.payoffs.size and 0 < players == len(action_counts) and np.isfinite(self.payoffs).all()):
            raise create_field_error(
                "payoffs",
                "must be finite numbers, with an axis for each player's actions and a last one for the "
                f"players, as in payoffs[a0, a1, player] (got the shape {self.payoffs.shape})",
            )
        joint_actions = math.prod(action_counts)
        if not (
            isinstance(memory, int | np.integer) and 0 <= memory < 62 and joint_actions ** (int(memory) + 1) < 2**62
        ):
            raise create_field_error(
                "memory", f"must be an integer >= 0 that gives fewer than 2^62 states (got {memory})"
            )
        self.memory = int(memory)
        rewards = self.payoffs.reshape(-1, players).copy()
        super().__init__(EnvFeatures(REPEATED, players), joint_actions**self.memory, action_counts, rewards=rewards)

    def encode_state(self, state: Any, field: str) -> State:
        """See `TableEnv.encode_state`."""
        counts, index = self.action_counts * self.memory, 0
        for action, count in zip(validate_indices(state if counts else [], counts, field), counts):
            index = index * count + action
        return (index,)

    def decode_state(self, state: State) -> Any:
        """Returns the joint actions that `state` encodes."""
        actions, index = [], state[0]
        for count in reversed(self.action_counts * self.memory):
            index, action = divmod(index, count)
            actions.append(action)
        return tuple(reversed(actions)) or 0

    def create_observation_space(self) -> Any:
        """See `TableEnv.create_observation_space`."""
        highs = [count - 1 for count in self.action_counts * self.memory] or [0]
        return create_integer_space([0] * len(highs), highs, self.memory > 0)
