"""The base class of the environments that run in the compiled loop."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.kernel import env_tables
from tabq_core.kernel.env_tables import COUNTERFACTUAL, FUNCTIONAL, REPEATED, STOCHASTIC, EnvFeatures, EnvTables
from tabq_core.tables.learning import create_rng_state

_MAX_LISTED_STATES = 200_000

State = tuple[int, ...]  # as the kernel has it


class Outcome(NamedTuple):
    """One result of a joint action."""

    probability: float
    next_state: State
    rewards: list[float]
    terminated: bool


def validate_count(value: Any, field: str, minimum: int = 1) -> int:
    """Returns `value` as an integer, or raises `InvalidRequest`, naming `field`, if it is not one >= `minimum`."""
    if not isinstance(value, int | np.integer) or value < minimum:
        raise create_field_error(field, f"must be an integer >= {minimum} (got {truncate_repr(value)})")
    return int(value)


def validate_indices(values: Any, counts: Sequence[int], field: str) -> list[int]:
    """Returns `values` as integers, or raises `InvalidRequest`, naming `field`, unless each is below its count."""
    try:
        return [range(count).index(operator.index(value)) for value, count in zip(values, counts, strict=True)]
    except TypeError, ValueError:
        reason = f"must be an integer >= 0 below each of {truncate_repr(counts)} (got {truncate_repr(values)})"
        raise create_field_error(field, reason) from None


class TableEnv:
    """An environment that `train` and `evaluate` run in the compiled loop, unless `step` or `reset` is overridden.

    Args:
        features: What kind of environment it is.
        state_count: The number of states, or 0 if that is not known.
        action_counts: The number of actions in each role.
        match_count: The number of games that are played side by side.
        state_width: The number of integers in a state.
        **tables: The optional fields of `EnvTables`, and `rewards`.
    """

    time_limit: int | None = None
    is_endless = False
    terminal_states: frozenset[int] = frozenset()

    def __init__(
        self,
        features: EnvFeatures,
        state_count: int,
        action_counts: Sequence[int],
        match_count: int = 1,
        state_width: int = 1,
        **tables: Any,
    ) -> None:
        self.state_count, self.action_counts = state_count, list(action_counts) * match_count
        episode = (-1, 0, state_count, math.prod(action_counts) if state_count else 0, state_count, 0)
        self.env_arrays = EnvTables(
            features,
            np.array([episode], env_tables.EPISODE_STATE),
            create_rng_state(os.urandom(8)),
            np.zeros(len(self.action_counts), env_tables.PARTICIPANT),
            np.arange(len(self.action_counts), dtype=np.int64),
            np.zeros((match_count, state_width), np.int64),
            np.array(action_counts, np.int64),
            **tables,
        )
        self.reserve_observations()

    def state(self) -> Any:
        """Returns the current state. After `train`, it is the one at which the run stopped."""
        if self.env_arrays.episode["length"][0] < 0:
            raise InvalidRequest("the episode has not begun; call reset()")
        states = [self.decode_state(tuple(state)) for state in self.env_arrays.states.tolist()]
        return states if self.env_arrays.features.is_population else states[0]

    def close(self) -> None:
        """Does nothing: the environment holds no resources."""

    # The model, which subclasses define and the analysis reads.

    def encode_state(self, state: Any, field: str) -> State:
        """Returns the kernel's form of `state`, or raises `InvalidRequest`, naming `field`."""
        return tuple(validate_indices([state], [self.state_count], field))

    def decode_state(self, state: State) -> Any:
        """Returns the public form of `state`."""
        return state[0]

    def decode_observation(self, observation: Any) -> Any:
        """Returns the public form of an observation index or, if `FUNCTIONAL`, of an observation's integers."""
        return self.decode_state((observation,))

    def create_observation_space(self) -> Any:
        """Returns the Gymnasium space of the observations."""
        from gymnasium.spaces import Discrete

        return Discrete(self.state_count)

    def describe_state(self, state: State) -> tuple[list[Any], list[bool]]:
        """Returns what each role observes in `state`, and whether it moves."""
        arrays, role_count = self.env_arrays, self.env_arrays.features.role_count
        indices = arrays.observations[state[0]].tolist() if arrays.features.has_observations else state * role_count
        active = (arrays.active[state[0]] > 0).tolist() if arrays.features.has_turns else [True] * role_count
        return list(map(self.decode_observation, indices)), active

    def list_states(self) -> list[State]:
        """Returns the states that are known without playing and are not terminal."""
        if self.state_count > _MAX_LISTED_STATES:
            raise create_field_error(
                "game", f"must have at most {_MAX_LISTED_STATES:,} states (got {self.state_count:,})"
            )
        return [(state,) for state in range(self.state_count) if state not in self.terminal_states]

    def draw_start(self, rng: np.random.Generator) -> State:
        """Returns an initial state."""
        starts = self.env_arrays.starts
        return (int(rng.choice(self.state_count, p=starts / starts.sum() if len(starts) else None)),)

    def list_starts(self, rng: np.random.Generator) -> dict[State, float]:
        """Returns the probability of each initial state. A function is sampled with `rng`."""
        starts = (
            self.env_arrays.starts if len(self.env_arrays.starts) else np.full(self.state_count, 1 / self.state_count)
        )
        return {(state,): starts.item(state) for state in np.flatnonzero(starts).tolist()}

    def list_outcomes(self, state: State, actions: Sequence[int], rng: np.random.Generator) -> list[Outcome]:
        """Returns the outcomes of `actions` in `state`. A random function gives one, with the probability NaN."""
        arrays, cell = self.env_arrays, state[0]
        for action, count in zip(actions, self.action_counts):
            cell = cell * count + action
        if arrays.features.kind == REPEATED:
            return [
                Outcome(1.0, (cell % self.state_count,), arrays.rewards[cell % len(arrays.rewards)].tolist(), False)
            ]
        is_stochastic = arrays.features.kind == STOCHASTIC
        return [
            Outcome(
                arrays.probabilities.item(index) if is_stochastic else 1.0,
                (arrays.next_states.item(index),),
                arrays.rewards[index].tolist(),
                bool(arrays.terminates[index]),
            )
            for index in (range(*arrays.first_outcome[cell : cell + 2]) if is_stochastic else [cell])
        ]

    def seed_functions(self, seed: int) -> None:
        """Seeds the generator that user functions receive."""

    def explain_error(self, code: int) -> InvalidRequest:
        """Returns the error for a `code` of the callback."""
        raise NotImplementedError

    # Stepping, for the Gymnasium and PettingZoo interfaces and for `train`.

    def has_own_dynamics(self) -> bool:
        """Returns whether the arrays describe `step` and `reset`, which a subclass may have overridden."""
        return all(
            getattr(getattr(self, name), "__module__", "").startswith("tabq.envs.") for name in ("step", "reset")
        )

    def get_observation(self, index: int) -> Any:
        """Returns the observation that the kernel numbers `index`."""
        arrays = self.env_arrays
        return self.decode_observation(
            arrays.observations[index].tolist() if arrays.features.kind == FUNCTIONAL else index
        )

    def set_counterfactuals(self, is_enabled: bool) -> None:
        """Sets whether each step also draws the outcomes of the actions that were not taken."""
        shape = (len(self.action_counts), max(self.action_counts)) if is_enabled else (0, 0)
        features = self.env_arrays.features._replace(has_counterfactuals=is_enabled)
        self.env_arrays = self.env_arrays._replace(features=features, counterfactuals=np.zeros(shape, COUNTERFACTUAL))
        self.reserve_observations()

    def reserve_observations(self) -> None:
        """Makes space for the new observations of one reset and one step, since the kernel cannot allocate."""
        arrays = self.env_arrays
        if arrays.features.kind != FUNCTIONAL:
            return
        count = arrays.episode["observation_count"].item()
        if (needed := count + 2 * len(arrays.participants) + arrays.counterfactuals.size) > len(arrays.observations):
            capacity = 2 << needed.bit_length()
            observations = np.zeros((capacity, arrays.observations.shape[1]), np.int64)
            grown = arrays._replace(observations=observations, buckets=np.zeros(4 * capacity, np.int64))
            env_tables.add_observations(
                grown._replace(episode=np.zeros_like(arrays.episode)), arrays.observations[:count]
            )
            self.env_arrays = grown

    def check_callback(self) -> None:
        """Raises the error of a user function that failed in the last reset or step, which ends the episode."""
        episode = self.env_arrays.episode
        if code := episode["error"].item():
            episode["running_matches"] = 0
            raise self.explain_error(code)

    def _begin_episode(self, seed: int | None, options: Mapping[str, Any] | None) -> list[Any]:
        """Returns the players' `PARTICIPANT` records."""
        if is_given := options is not None and "state" in options:
            self.env_arrays.states[:] = self.encode_state((options or {})["state"], "options['state']")
        if seed is not None:
            self.env_arrays.rng_state[:] = create_rng_state("world", int(seed))
            self.seed_functions(int(create_rng_state("functions", int(seed))[0]))
        self.reserve_observations()
        env_tables.reset(self.env_arrays, is_given)
        self.check_callback()
        return list(self.env_arrays.participants.tolist())

    def _check_running(self) -> None:
        if not self.env_arrays.episode["running_matches"][0]:
            raise InvalidRequest("the episode is over, or has not begun; call reset()")

    def _apply_actions(self, actions: Any, field: str) -> tuple[list[Any], bool]:
        """Returns the players' `PARTICIPANT` records, and whether the time limit is reached."""
        self._check_running()
        self.reserve_observations()
        arrays = self.env_arrays
        arrays.participants["action"] = validate_indices(actions, self.action_counts, field)
        env_tables.step(arrays)
        self.check_callback()
        if is_truncated := arrays.episode["length"].item() == self.time_limit:
            arrays.episode["running_matches"] = 0
        return arrays.participants.tolist(), is_truncated

    def _build_info(self, observation: int, is_active: bool) -> dict[str, Any]:
        arrays = self.env_arrays
        if len(arrays.masks):
            return {"action_mask": arrays.masks[observation].astype(np.int8)}
        return {"active": is_active} if arrays.features.has_turns else {}
