"""An environment that is defined by plain Python functions, which numba compiles."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tabq.envs import compiled_functions
from tabq.envs.compiled_functions import FUNCTION_PARAMETERS, create_function_error
from tabq.envs.interfaces import add_interface, create_integer_space
from tabq.envs.table_env import Outcome, State, TableEnv, validate_count
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.kernel import env_tables
from tabq_core.kernel.env_tables import ACTIONS, ACTIVE, DESCRIBE, FUNCTIONAL, OBSERVATIONS, RESET, STATE, STEP

_START_SAMPLES = 100_000
_MAX_REPLAYS = 10_000  # of a random function, to reproduce its exception
_BOUND = 2**61  # of the declared observation space


class FunctionalEnv(TableEnv):
    """A game as functions. With one player it is a Gymnasium environment, and otherwise a PettingZoo one.

    A state or an observation is an integer or a tuple of integers. `rng` is a NumPy `Generator`, which must be the only
    source of randomness. The functions may call helpers from their own module. Global variables are read once.

    Args:
        reset: `(rng, params)`; returns the initial state.
        step: `(state, actions, rng, params)`; returns the next state, a reward for each player, and whether the game
            terminated. `actions` is an array with an entry for each player, which is 0 for one that does not move.
        action_counts: Each player's number of actions.
        params: Numbers and NumPy arrays, alone or in a tuple. New values of the same types need no new compilation.
        observe: `(state, player, params)`; returns what the player sees. By default, the state.
        active: `(state, player, params)`; returns whether the player moves. A player's transition runs to its next
            turn, discounted by each step between. By default, all players move.

    Raises:
        InvalidRequest: If a function cannot be compiled or returns a wrong type. Later, if one raises an exception or
            returns invalid rewards.
    """

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        action_counts: Sequence[int],
        params: Any = (),
        observe: Callable[..., Any] | None = None,
        active: Callable[..., Any] | None = None,
    ) -> None:
        counts = [validate_count(count, "action_counts") for count in np.atleast_1d(action_counts).tolist() or [None]]
        optional = {
            parameter: each for parameter, each in (("observe", observe), ("active", active)) if each is not None
        }
        self._params, self._functions = params, {"reset": reset, "step": step} | optional
        self._rng, self._addresses = np.random.default_rng(), np.zeros(2, np.int64)
        self._link_callback(len(counts))
        super().__init__(
            env_tables.EnvFeatures(FUNCTIONAL, len(counts), active is not None, observe is not None),
            0,
            counts,
            state_width=self._callback.state_shape or 1,
            rewards=np.zeros((1, len(counts))),
            observations=np.zeros((0, self._callback.observation_shape or 1), np.int64),
            callback=self._addresses,
            frame=np.zeros(self._callback.frame_shape, np.int64),
        )
        add_interface(self)

    def _link_callback(self, role_count: int) -> None:
        self._callback = callback = compiled_functions.get_callback(
            self._functions, role_count, (self._rng, self._params)
        )
        self._context = context = np.zeros(callback.context_words, np.int64)
        compiled_functions.store_context(context.ctypes.data, self._rng, self._params)
        self._addresses[:] = callback.function.address, context.ctypes.data

    @property
    def params(self) -> Any:
        """The value that the functions receive. It is read-only, since the callback has its address."""
        return self._params

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_callback", "_context")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._link_callback(len(self.action_counts))

    def encode_state(self, state: Any, field: str) -> State:
        """See `TableEnv.encode_state`."""
        shape = self._callback.state_shape
        values = state if shape and isinstance(state, tuple | list | np.ndarray) else [] if shape else [state]
        if len(values) != (shape or 1) or not all(
            isinstance(each, int | np.integer) and abs(int(each)) < 2**63 for each in values
        ):
            expected = f"a tuple of {shape} integers" if shape else "an integer"
            raise create_field_error(field, f"must be {expected} (got {truncate_repr(state)})")
        return tuple(map(int, values))

    def decode_state(self, state: State) -> Any:
        """See `TableEnv.decode_state`."""
        return state[:shape] if (shape := self._callback.state_shape) else state[0]

    def decode_observation(self, observation: Any) -> Any:
        """See `TableEnv.decode_observation`."""
        return tuple(observation[:shape]) if (shape := self._callback.observation_shape) else observation[0]

    def create_observation_space(self) -> Any:
        """See `TableEnv.create_observation_space`."""
        shape = self._callback.observation_shape
        return create_integer_space([-_BOUND] * (shape or 1), [_BOUND] * (shape or 1), bool(shape))

    def seed_functions(self, seed: int) -> None:
        """See `TableEnv.seed_functions`."""
        self._rng.bit_generator.state = np.random.PCG64(seed).state  # in place, since the callback has its address

    def describe_state(self, state: State) -> tuple[list[Any], list[bool]]:
        """See `TableEnv.describe_state`."""
        self._call_functions(DESCRIBE, state, (), np.random.default_rng(0))
        frame, features, roles = (
            self.env_arrays.frame.tolist(),
            self.env_arrays.features,
            range(len(self.action_counts)),
        )
        rows = [frame[OBSERVATIONS + role if features.has_observations else STATE] for role in roles]
        return list(map(self.decode_observation, rows)), [
            not features.has_turns or frame[ACTIVE][role] > 0 for role in roles
        ]

    def draw_start(self, rng: np.random.Generator) -> State:
        """See `TableEnv.draw_start`."""
        return self._call_functions(RESET, (), (), rng).next_state

    def list_starts(self, rng: np.random.Generator) -> dict[State, float]:
        """See `TableEnv.list_starts`."""
        if (first := self._call_functions(RESET, (), (), rng)).probability == 1:
            return {first.next_state: 1.0}
        reset = self._callback.dispatchers["reset"]
        counts = Counter(compiled_functions.sample_states(reset, rng, self._params, _START_SAMPLES))
        return {self.encode_state(state, "reset"): count / _START_SAMPLES for state, count in counts.items()}

    def list_outcomes(self, state: State, actions: Sequence[int], rng: np.random.Generator) -> list[Outcome]:
        """See `TableEnv.list_outcomes`."""
        return [self._call_functions(STEP, state, actions, rng)]

    def _call_functions(self, mode: int, state: State, actions: Sequence[int], rng: np.random.Generator) -> Outcome:
        """Runs the callback with `rng`, and leaves the episode and its generator as they are."""
        frame, rewards, generator = self.env_arrays.frame, self.env_arrays.rewards, self._rng.bit_generator
        frame[STATE, : len(state)], frame[ACTIONS, : len(actions)] = state, actions
        saved_state, generator.state = generator.state, (initial_state := rng.bit_generator.state)
        try:
            result = env_tables.call_functions(self.env_arrays, mode)
        finally:
            rng.bit_generator.state, generator.state = generator.state, saved_state
        if result < 0:
            raise self.explain_error(result)
        next_state = tuple(frame[STATE, : self.env_arrays.states.shape[1]].tolist())
        probability = 1.0 if rng.bit_generator.state == initial_state else math.nan
        return Outcome(probability, next_state, rewards[0].tolist(), result > 0)

    def explain_error(self, code: int) -> InvalidRequest:
        """See `TableEnv.explain_error`. The callback cannot report an exception, so this calls the function again."""
        frame, role_count = self.env_arrays.frame, len(self.action_counts)
        state, actions = self.decode_state(tuple(frame[STATE].tolist())), frame[ACTIONS, :role_count]
        if code < -len(FUNCTION_PARAMETERS):
            problem = (
                self.env_arrays.rewards[0].tolist() if code == compiled_functions.NON_FINITE_REWARD else "another count"
            )
            reason = f"must return {role_count} finite reward(s) (got {problem} for the actions {actions.tolist()})"
            return create_function_error("step", self._functions["step"], reason)
        parameter, rng, cause = FUNCTION_PARAMETERS[-1 - code], np.random.default_rng(0), "an exception"
        location = {"reset": "", "step": f" in state {state} with the actions {actions.tolist()}"}.get(
            parameter, f" in state {state}"
        )
        try:
            for attempt in range(_MAX_REPLAYS):
                arguments = {"reset": (rng,), "step": (state, actions.copy(), rng)}.get(
                    parameter, (state, attempt % role_count)
                )
                self._callback.dispatchers[parameter](*arguments, self._params)
        except Exception as error:  # the user's function may raise any
            cause = f"{type(error).__name__}: {error}"
        return create_function_error(parameter, self._functions[parameter], f"raised {cause}{location}")
