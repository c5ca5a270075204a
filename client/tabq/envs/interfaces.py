"""The Gymnasium and PettingZoo interfaces of a `TableEnv`."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from tabq.envs.table_env import TableEnv

try:
    from gymnasium import Env
except ImportError:  # Gymnasium and PettingZoo are optional
    Env = object  # type: ignore[assignment, misc]
try:
    from pettingzoo import ParallelEnv
except ImportError:
    ParallelEnv = object


class SingleAgentInterface(TableEnv, Env):
    """Gymnasium's API."""

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        """The space of the observations."""
        return self.create_observation_space()

    @cached_property
    def action_space(self) -> Any:  # type: ignore[override]
        """The space of the actions."""
        from gymnasium.spaces import Discrete

        return Discrete(self.action_counts[0])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode, in `options["state"]` if that is given, and returns the observation and info."""
        super().reset(seed=seed)
        [(_, _, observation, _, is_active, _)] = self._begin_episode(seed, options)
        return self.get_observation(observation), self._build_info(observation, is_active)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Applies `action`, and returns the observation, reward, terminated, truncated and info.

        Raises:
            InvalidRequest: If `action` is out of range, or no episode is in progress.
        """
        actions = [action if self.env_arrays.participants["active"][0] else 0]
        [(reward, _, observation, _, is_active, terminated)], truncated = self._apply_actions(actions, "action")
        return (
            self.get_observation(observation),
            reward,
            terminated,
            truncated,
            self._build_info(observation, is_active),
        )


class ParallelInterface(TableEnv, ParallelEnv):  # type: ignore[misc]
    """PettingZoo's parallel API. With turns, `info["active"]` says whether a player's next action counts."""

    metadata = {"name": "tabq_game", "render_modes": []}  # noqa: RUF012
    render_mode = None

    @cached_property
    def possible_agents(self) -> list[str]:
        """The names of all players."""
        return [f"player_{index}" for index in range(len(self.action_counts))]

    @property
    def agents(self) -> list[str]:
        """The names of the players whose game is in progress."""
        if not self.env_arrays.episode["running_matches"][0]:
            return []
        terminated = self.env_arrays.participants["terminated"].tolist()
        return [name for name, has_left in zip(self.possible_agents, terminated) if not has_left]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        """Starts a game, in `options["state"]` if that is given, and returns the observations and infos."""
        observations, infos = {}, {}
        for name, (_, _, index, _, is_active, _) in zip(self.possible_agents, self._begin_episode(seed, options)):
            observations[name], infos[name] = self.get_observation(index), self._build_info(index, is_active)
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Applies `actions`, and returns the observations, rewards, terminations, truncations and infos by player.

        Raises:
            InvalidRequest: If a moving player's action is missing or out of range, or no game is in progress.
        """
        before = list(zip(self.possible_agents, self.env_arrays.participants.tolist()))
        listed = [actions.get(name) if is_active and not has_left else 0 for name, (*_, is_active, has_left) in before]
        after, truncated = self._apply_actions(listed, "actions")
        observations, rewards, terminations, infos = {}, {}, {}, {}
        for (name, (*_, has_left)), (reward, _, index, _, is_active, terminated) in zip(before, after):
            if not has_left:
                observations[name], rewards[name], terminations[name] = self.get_observation(index), reward, terminated
                infos[name] = self._build_info(index, is_active)
        return observations, rewards, terminations, dict.fromkeys(rewards, truncated), infos

    def observation_space(self, agent: str) -> Any:
        """Returns the observation space of the player `agent`."""
        return self._spaces[agent][0]

    def action_space(self, agent: str) -> Any:
        """Returns the action space of the player `agent`."""
        return self._spaces[agent][1]

    @cached_property
    def _spaces(self) -> dict[str, tuple[Any, Any]]:
        from gymnasium.spaces import Discrete

        space = self.create_observation_space()
        return {name: (space, Discrete(count)) for name, count in zip(self.possible_agents, self.action_counts)}


def add_interface(env: TableEnv) -> None:
    """Makes `env` a Gymnasium environment if it has one player, and otherwise a PettingZoo one."""
    interface = SingleAgentInterface if len(env.action_counts) == 1 else ParallelInterface
    if not isinstance(env, interface):
        env.__class__ = _combine_classes(type(env), interface)  # type: ignore[arg-type]


@cache
def _combine_classes(base: type, interface: type) -> Any:
    def reduce(self: Any) -> tuple[Any, ...]:
        return _create_instance, (base, interface), self.__getstate__()

    return type(base.__name__, (base, interface), {"__reduce__": reduce, "__doc__": base.__doc__})


def _create_instance(base: type, interface: type) -> Any:
    return object.__new__(_combine_classes(base, interface))


def create_integer_space(lows: list[int], highs: list[int], is_tuple: bool) -> Any:
    """Returns the space of a tuple of integers within these bounds or, unless `is_tuple`, of the first integer."""
    from gymnasium.spaces import Discrete, Tuple

    parts = [Discrete(high - low + 1, start=low) for low, high in zip(lows, highs)]
    return Tuple(parts) if is_tuple else parts[0]
