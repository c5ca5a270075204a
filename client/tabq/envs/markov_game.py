"""A Markov game that is defined by arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq.envs.interfaces import add_interface, create_integer_space
from tabq.envs.table_env import TableEnv, validate_count
from tabq_core.errors import create_field_error, truncate_repr
from tabq_core.kernel.env_tables import DETERMINISTIC, STOCHASTIC, EnvFeatures


class MarkovGame(TableEnv):
    """A game with numbered states. With one player it is a Gymnasium environment, and otherwise a PettingZoo one.

    Args:
        transitions: `transitions[state, a0, a1, ...]` is the next state, or has one more axis of probabilities.
        rewards: `rewards[state, a0, a1, ..., player]`.
        initial_distribution: The probability of starting in each state. By default, uniform over those not terminal.
        terminal: A flag for each state, or a list of states. Entering one ends the game.
        active: `active[state, player]` says who moves. The action of any other player is 0. A player's transition runs
            to its next turn, discounted by each step between. By default, all players move.
        observations: `observations[state, player]` is the integer that a player sees, or has one more axis for a
            tuple. By default, all see the state.
        max_steps: The step at which a game is truncated.

    Raises:
        InvalidRequest: If an array has the wrong shape, or a value is out of range.

    Example:
        >>> from tabq.envs import MarkovGame
        >>> game = MarkovGame(transitions=[[0, 1], [1, 1]], rewards=[[[0], [5]], [[0], [0]]], terminal=[1])
        >>> game.reset(), game.step(1)
        ((0, {}), (1, 5.0, True, False, {}))
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        initial_distribution: Any = None,
        terminal: Any = None,
        active: Any = None,
        observations: Any = None,
        max_steps: int | None = None,
    ) -> None:
        rewards = _convert_array(rewards, "rewards")
        if rewards.ndim < 3 or rewards.shape[-1] != rewards.ndim - 2 or not rewards.size:
            reason = f"must be indexed as rewards[state, a0, a1, ..., player] (got the shape {rewards.shape})"
            raise create_field_error("rewards", reason)
        state_count, *action_counts, role_count = rewards.shape
        is_terminal = _convert_terminal(terminal, state_count)
        tables = _build_outcomes(_convert_array(transitions, "transitions"), rewards, is_terminal)
        tables["starts"] = _convert_starts(initial_distribution, is_terminal)
        if active is not None:
            tables["active"] = _convert_integers(active, "active", [(state_count, role_count)], 2).astype(np.uint8)
        self._observations: NDArray[np.int64] = np.arange(state_count)
        if observations is not None:
            shapes = [(state_count, role_count, *_convert_array(observations, "observations").shape[2:3])]
            values = _convert_integers(observations, "observations", shapes)
            self._observations, indices = np.unique(values.reshape(-1, *values.shape[2:]), axis=0, return_inverse=True)
            tables["observations"] = indices.reshape(state_count, role_count).astype(np.int64)
        self.time_limit = None if max_steps is None else validate_count(max_steps, "max_steps")
        self.terminal_states = frozenset(np.flatnonzero(is_terminal).tolist())
        self.is_endless = not (is_terminal.any() or max_steps)
        kind = STOCHASTIC if "probabilities" in tables else DETERMINISTIC
        features = EnvFeatures(kind, role_count, active is not None, observations is not None)
        super().__init__(features, state_count, action_counts, **tables)
        self.env_arrays.episode["observation_count"] = len(self._observations)
        add_interface(self)

    def decode_observation(self, observation: Any) -> Any:
        """See `TableEnv.decode_observation`."""
        value = self._observations[observation].tolist()
        return tuple(value) if isinstance(value, list) else value

    def create_observation_space(self) -> Any:
        """See `TableEnv.create_observation_space`."""
        values = self._observations.reshape(len(self._observations), -1)
        return create_integer_space(values.min(0).tolist(), values.max(0).tolist(), self._observations.ndim > 1)


def _convert_array(value: Any, field: str) -> NDArray[np.float64]:
    try:
        if np.isfinite(array := np.array(value, float, order="C")).all():
            return array
    except TypeError, ValueError, OverflowError:
        pass
    raise create_field_error(field, f"must be a rectangular array of finite numbers (got {truncate_repr(value)})")


def _convert_integers(value: Any, field: str, shapes: list[tuple[int, ...]], count: int = 0) -> NDArray[np.int64]:
    """Returns an array of one of `shapes`. With `count`, each value must be from 0 to `count` - 1."""
    array, (low, high) = _convert_array(value, field), (0, count - 1) if count else (1 - 2**53, 2**53 - 1)
    if array.shape not in shapes:
        raise create_field_error(field, f"must have the shape {' or '.join(map(str, shapes))} (got {array.shape})")
    if (invalid := array[(array % 1 != 0) | (array < low) | (array > high)]).size:
        raise create_field_error(field, f"must be integers from {low} to {high} (got {invalid[0]:g})")
    return array.astype(np.int64)


def _convert_terminal(terminal: Any, state_count: int) -> NDArray[np.bool_]:
    values = np.atleast_1d(_convert_array([] if terminal is None else terminal, "terminal"))
    if (values.shape == (state_count,) and np.isin(values, (0, 1)).all()) or np.asarray(terminal).dtype == bool:
        return _convert_integers(values, "terminal", [(state_count,)], 2) > 0
    return np.isin(np.arange(state_count), _convert_integers(values, "terminal", [(values.size,)], state_count))


def _check_distributions(probabilities: NDArray[np.float64], field: str) -> None:
    totals = probabilities.sum(axis=-1)
    if probabilities.min(initial=0) < 0 or not np.allclose(totals, 1, rtol=0, atol=1e-6):
        found = (
            f"{probabilities.min():g}"
            if probabilities.min() < 0
            else f"a sum of {totals.flat[np.abs(totals - 1).argmax()]:g}"
        )
        raise create_field_error(field, f"must be probabilities >= 0 that add up to 1 (got {found})")


def _convert_starts(initial_distribution: Any, is_terminal: NDArray[np.bool_]) -> NDArray[np.float64]:
    if is_terminal.all():
        raise create_field_error("terminal", "must leave a state in which to start (got all states)")
    if initial_distribution is None:
        return ~is_terminal / np.count_nonzero(~is_terminal) if is_terminal.any() else np.empty(0)
    starts = _convert_array(initial_distribution, "initial_distribution")
    if starts.shape != is_terminal.shape or starts[is_terminal].any():
        reason = f"must have a probability for each of the {len(is_terminal)} states, and 0 for a terminal one"
        raise create_field_error("initial_distribution", f"{reason} (got {truncate_repr(starts.tolist())})")
    _check_distributions(starts, "initial_distribution")
    return starts


def _build_outcomes(transitions: Any, rewards: Any, is_terminal: NDArray[np.bool_]) -> dict[str, Any]:
    shapes, state_count = [rewards.shape[:-1], (*rewards.shape[:-1], len(rewards))], len(rewards)
    tables = {"rewards": rewards.reshape(-1, rewards.shape[-1])}
    if transitions.shape == shapes[1]:
        terminal_states = np.flatnonzero(is_terminal)  # nothing leaves them, so their rows may be empty
        transitions[terminal_states] = 0
        transitions[terminal_states, ..., terminal_states] = 1
        _check_distributions(transitions, "transitions")
        probabilities = transitions.reshape(-1, state_count)
        cells, next_states = np.nonzero(probabilities)
        tables = {
            "rewards": tables["rewards"][cells],
            "first_outcome": np.searchsorted(cells, np.arange(len(probabilities) + 1)).astype(np.int64),
            "probabilities": probabilities[cells, next_states],
        }
    else:
        next_states = _convert_integers(transitions, "transitions", shapes, state_count).ravel()
    return tables | {
        "next_states": next_states.astype(np.int64),
        "terminates": is_terminal[next_states].astype(np.uint8),
    }
