"""A stepped player of a game that has turns or counterfactuals."""

from typing import Any, override

from tabq.envs.table_env import TableEnv
from tabq.training.player_state import PlayerState
from tabq_core.errors import create_field_error
from tabq_core.schema.transitions import NO_ACTION, Counterfactual, ValidatedTransition, as_reward
from tabq_core.tables.counterfactuals import observe_counterfactuals
from tabq_core.tables.table import StateRowIndices


class GamePlayerState(PlayerState):
    """A transition runs from the player's action to its next turn, and discounts the rewards in between.

    A time limit that strikes between two turns leaves no state to bootstrap from. That transition is dropped, and the
    next one ends the episode instead, so that schedules per episode advance.

    Args:
        game: The environment, without its wrappers.
        index: The player's index in it.
        *arguments: Those of `PlayerState`.
    """

    def __init__(self, game: TableEnv, index: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._game, self._index = game, index
        self._origin: tuple[StateRowIndices, bytes] | None = None  # the state and mask of the transition under way
        self._reward = self._discount = self._duration = 0.0
        self._owes_end = False

    def _is_active(self) -> bool:
        return bool(self._game.env_arrays.participants["active"][self._index])

    @override
    def select_action(self) -> Any:
        if not (self.state and self._is_active()):
            return self.binding.actions[0]
        self._origin, self._reward, self._discount, self._duration = (self.state, self.mask), 0.0, 1.0, 0.0
        return super().select_action()

    @override
    def observe_step(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
        binding, reward, ends = self.binding, as_reward(reward), bool(terminated or truncated)
        if terminated:
            self.state, self.mask = None, b""
        else:
            self.set_observation(observation, info, ends)
        if binding.actor and binding.actor.needs_sync:
            binding.actor.sync_remote_state()
        if self._origin:
            spec, has_turns = binding.table.spec, self._game.env_arrays.features.has_turns
            self._reward = self._reward + self._discount * reward if has_turns else reward
            self._discount *= 1.0 if spec.average_reward else spec.settings.gamma
            self._duration += 1.0
            if terminated or self._is_active():
                if binding.learns:
                    self._learn_transition(*self._origin, ends or self._owes_end)
                self._origin, self._owes_end = None, False
            elif ends:
                self._origin, self._owes_end = None, True
        self.record_step(reward, ends)

    def _learn_transition(self, state: StateRowIndices, mask: bytes, ends: bool) -> None:
        binding = self.binding
        fields = state, self.action, self._reward, self.state, ends, mask, self.mask, self._duration, 1.0, NO_ACTION
        if self._game.env_arrays.features.has_counterfactuals:
            transition = ValidatedTransition(*fields, binding.stream, (), self._get_counterfactuals(mask))
            if transition.counterfactuals:
                observe_counterfactuals(binding.table, transition, binding.stream)
                return
        self.pending_action = binding.table.observe(
            *fields, binding.stream, self.extras, binding.epsilon, self.rng_state
        )

    def _get_counterfactuals(self, mask: bytes) -> tuple[Counterfactual[StateRowIndices], ...]:
        game, binding = self._game, self.binding

        def find_state(observation: int, terminated: bool) -> StateRowIndices | None:
            return None if terminated else binding.find(game.get_observation(observation))

        reward, action, observation, _, _, terminated = game.env_arrays.participants.item(self._index)
        if (reward, action, find_state(observation, terminated)) != (self._reward, self.action, self.state):
            reason = (
                "a wrapper or subclass changes the game's actions, rewards or observations, so its own do not apply"
            )
            raise create_field_error("counterfactual", reason)
        entries = game.env_arrays.counterfactuals[self._index, : len(binding.actions)].tolist()
        return tuple(
            Counterfactual(other, reward, find_state(observation, terminated))
            for other, (reward, observation, terminated) in enumerate(entries)
            if other != action and (not mask or mask[other])
        )
