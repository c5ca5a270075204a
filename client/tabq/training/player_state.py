"""The state of one player in one environment, and the policy that it follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tabq.agents.actor import Actor
from tabq.training.players import Script
from tabq.training.spaces import MASK_KEY, has_mask, remove_mask
from tabq_core.kernel.entry_points import choose_action
from tabq_core.kernel.numerics import RngState
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import NO_ACTION, as_reward
from tabq_core.tables.table import StateRowIndices, Table

_MAX_CACHED_MASKS = 1000
_PLAIN_NUMBERS = {int, float}


@dataclass(slots=True)
class PolicyBinding:
    """A player's or pool member's policy, bound to an environment's observation and action spaces."""

    table: Table
    find: Callable[[Any], StateRowIndices]  # maps an observation to its rows
    actions: list[Any]  # the environment's action for each action index
    epsilon: float
    actor: Actor | None = None  # None in an evaluation, and for random and scripted players
    stream: str = ""
    script: Script | None = None
    convert_mask: Callable[[Any], Any] | None = None  # for an action space of several dimensions
    check_learner: Callable[[Spec], None] | None = None  # runs once, before it first learns

    @property
    def learns(self) -> bool:
        """Whether transitions currently update the table."""
        if self.actor is None or self.table.spec.frozen:
            return False
        if self.check_learner:
            self.check_learner(self.table.spec)
            self.check_learner = None
        return True


class PlayerState:
    """One player's current state, action and return in one environment.

    Args:
        name: The value of `agent` in the player's episode records.
        draw_binding: Returns the policy for a new episode.
        rng_state: The state of the player's random number generator.
        use_masks: Whether to apply the environment's action masks.
        record_episode: Called with this object at the end of each episode.
    """

    def __init__(
        self,
        name: Any,
        draw_binding: Callable[[], PolicyBinding],
        rng_state: RngState,
        use_masks: bool,
        record_episode: Callable[[PlayerState], None],
    ) -> None:
        self.name, self.draw_binding, self.rng_state, self.use_masks, self.record_episode = (
            name,
            draw_binding,
            rng_state,
            use_masks,
            record_episode,
        )
        self.binding: PolicyBinding  # for the current episode
        self.state: StateRowIndices | None = None  # None between episodes
        self.mask = b""
        self.script_arguments: tuple[Any, Any] = None, None  # the observation and mask to pass to a script
        self.valid_masks: set[bytes] = set()
        self.action = self.length = 0
        self.extras: tuple[int, ...] = ()  # the opponent's action, if the algorithm takes it
        self.pending_action = NO_ACTION  # the action that the last SARSA update used
        self.episode_return = self.recent_reward = 0.0  # sums for the episode, and since the last record of `every`

    def begin_episode(self, observation: Any, info: Any) -> None:
        """Draws the episode's policy, and sets the first `observation` and `info`."""
        self.binding = self.draw_binding()
        self.set_observation(observation, info)

    def set_observation(self, observation: Any, info: Any, episode_over: bool = False) -> None:
        """Sets the state and the mask immediately, since the environment may modify `observation` in place."""
        binding, mask = self.binding, info.get(MASK_KEY) if info and self.use_masks else None
        if type(observation) is not int and has_mask(observation):
            observation, mask = remove_mask(observation), observation[MASK_KEY] if self.use_masks else None
        self.state = binding.find(observation)
        if binding.convert_mask and mask is not None:
            mask = binding.convert_mask(mask)
        if mask is None:
            self.mask = b""
        elif getattr(mask, "itemsize", 0) == 1 and (flags := mask.tobytes()) in self.valid_masks:
            self.mask = flags
        else:
            self.mask = self._validate_mask(mask, episode_over)
        if binding.script:
            self.script_arguments = observation, mask

    def _validate_mask(self, mask: Any, episode_over: bool) -> bytes:
        flags = self.binding.table.spec.mask(mask, MASK_KEY, episode_over)
        if flags is None or 1 not in flags:  # many games clear their masks on truncation
            return b""
        if len(self.valid_masks) < _MAX_CACHED_MASKS:
            self.valid_masks.add(flags)
        return flags

    def select_action(self) -> Any:
        """Returns the action to pass to the environment."""
        binding = self.binding
        if binding.script:
            return binding.script(*self.script_arguments)
        if binding.actor and binding.actor.needs_sync:
            binding.actor.sync_remote_state()
        arrays = binding.table.arrays
        self.action = choose_action(arrays, self.state, self.mask, binding.epsilon, self.rng_state, self.pending_action)
        self.pending_action = NO_ACTION
        return binding.actions[self.action]

    def observe_step(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> None:
        """Learns from the outcome of the last action, given as the five results of Gymnasium's `step`."""
        binding, state, mask = self.binding, self.state, self.mask
        if not (type(reward) in _PLAIN_NUMBERS and -1e308 < reward < 1e308):  # a call would cost a tenth of the step
            reward = as_reward(reward)
        episode_ends = True if terminated or truncated else False  # noqa: SIM210 (faster than a call)
        if terminated:
            self.state, self.mask = None, b""
        else:
            self.set_observation(observation, info, episode_ends)
        if binding.actor and state:
            if binding.actor.needs_sync:
                binding.actor.sync_remote_state()
            table = binding.table
            if not table.spec.frozen and (not binding.check_learner or binding.learns):
                self.pending_action = table.observe(
                    state,
                    self.action,
                    reward,
                    self.state,
                    episode_ends,
                    mask,
                    self.mask,
                    1.0,
                    1.0,
                    NO_ACTION,
                    binding.stream,
                    self.extras,
                    binding.epsilon,
                    self.rng_state,
                )
        self.record_step(reward, episode_ends)

    def record_step(self, reward: float, episode_ends: bool) -> None:
        """Adds a step to the episode."""
        self.episode_return += reward
        self.recent_reward += reward
        self.length += 1
        if episode_ends:
            self.end_episode()

    def end_episode(self) -> None:
        """Records the episode, and clears the state."""
        self.record_episode(self)
        self.state, self.pending_action, self.length, self.episode_return = None, NO_ACTION, 0, 0.0
