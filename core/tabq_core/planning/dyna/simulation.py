"""Learning tile values from rollouts, some simulated by the model and some replayed from real transitions.

Each rollout is learned backward with Watkins's lambda-returns. Two changes make the greedy policy robust to the
approximation error of tiles: part of each update goes to all of a state's actions, and the gaps between actions are
widened while learning (advantage learning; Bellemare et al., 2016) and narrowed again afterward.
"""

from typing import NamedTuple

import numpy as np

from tabq_core.kernel.numerics import RngState, draw_uniform
from tabq_core.kernel.state import Flags, Floats
from tabq_core.planning.dyna.compiler import jit_inline, jit_no_inline, jit_without_gil
from tabq_core.planning.dyna.dataset import Dataset
from tabq_core.planning.dyna.forest import Integers
from tabq_core.planning.dyna.model import Model, draw_mask, draw_transition
from tabq_core.planning.dyna.tiles import Tiles, find_best_action, find_rows

_ROLLOUT_STEPS = 100
_EPSILON, _LAMBDA = 0.05, 0.5
_INITIAL_STATE_FRACTION = 0.3  # of simulated rollouts; the others start at any stored state
_MIN_STEP_SIZE, _STEP_SIZE_HALF_LIFE = 0.02, 10
_SHARED_FRACTION, _GAP_INCREASE = 0.6, 0.7
_AVERAGED_SNAPSHOTS = 20


class Objective(NamedTuple):
    """What the values estimate."""

    gamma: float
    reward_rate: float  # times the duration, it is subtracted from each reward
    replay_fraction: float  # of the rollouts
    seeks_novelty: bool  # in place of reward


class _Replay(NamedTuple):
    contexts: Integers  # [transition, state or next state]; -1 after a termination
    values: Floats  # [transition, state or next state, quantity]
    actions: Integers
    outcomes: Floats  # [transition, reward or duration]
    successors: Integers  # the transition that continues it, or -1
    initial: Integers  # the transitions that begin an episode
    tried: Flags  # [context, action]


class _Rollout(NamedTuple):
    rows: Integers  # [step, tiling]
    masks: Flags  # [step, action]
    actions: Integers
    outcomes: Floats  # [step, reward or duration]
    values: Floats  # of the current state
    q: Floats


def _prepare_replay(data: Dataset, model: Model) -> _Replay:
    transitions, states = data.transitions, np.column_stack([data.state, data.next_state])
    contexts = data.contexts[states]
    contexts[transitions["terminated"], 1] = -1
    # A transition is continued by the first later one from its next state, so streams may be interleaved.
    indices = np.arange(len(states))
    by_state = np.sort(data.state * len(states) + indices)
    found = by_state[np.searchsorted(by_state, data.next_state * len(states) + indices + 1) % len(states)]
    continues = (found // len(states) == data.next_state) & (found % len(states) > indices) & ~transitions["ends"]
    successors = np.where(continues, found % len(states), -1)
    initial = np.setdiff1d(indices, successors) if transitions["ends"].any() else indices
    tried = np.zeros((data.contexts.max() + 1, model.masks.shape[1]), np.uint8)
    tried.flat[np.append(model.continuing.forest.groups, model.terminal.forest.groups)] = 1
    return _Replay(
        contexts,
        data.get_values(states.ravel()).reshape(len(states), 2, -1),
        transitions["action"].astype(np.int64),
        np.column_stack([transitions["reward"], transitions["duration"]]),
        successors,
        initial,
        tried,
    )


def learn_values(
    data: Dataset, model: Model, tiles: Tiles, objective: Objective, step_count: int, rng_state: RngState
) -> Floats:
    """Learn from `step_count` steps, starting from zeros, and return `[row, action]` for the rows of `tiles`."""
    replay, action_count = _prepare_replay(data, model), tiles.values.shape[1]
    rollout = _Rollout(
        np.zeros((_ROLLOUT_STEPS + 1, len(tiles.state_hashes)), np.int64),
        np.zeros((_ROLLOUT_STEPS + 1, action_count), np.uint8),
        np.zeros(_ROLLOUT_STEPS, np.int64),
        np.zeros((_ROLLOUT_STEPS, 2)),
        np.zeros(len(data.quantities)),
        np.zeros(action_count),
    )
    tiles.values[:] = tiles.updates[:] = 0
    values = np.zeros_like(tiles.values)
    _run_rollouts(model, replay, tiles, rollout, objective, step_count // 2, rng_state)
    for _ in range(_AVERAGED_SNAPSHOTS):
        _run_rollouts(model, replay, tiles, rollout, objective, step_count // 2 // _AVERAGED_SNAPSHOTS, rng_state)
        values[: tiles.row_count[0]] += tiles.values[: tiles.row_count[0]] / _AVERAGED_SNAPSHOTS
    values = values[: tiles.row_count[0]]
    # An action that was never tried in a context has no model, and must not look best.
    tried = replay.tried[tiles.coordinates[: len(values), 1]] > 0
    worst = values.min(axis=1, keepdims=True)
    values = np.where(tried, values, worst - 1e-9 * np.abs(worst) - 1e-300)
    best = values.max(axis=1, keepdims=True)
    return np.asarray(best + (1 - _GAP_INCREASE) * (values - best))


@jit_no_inline
def _enter_state(
    model: Model, replay: _Replay, tiles: Tiles, rollout: _Rollout, step: int, context: int, rng_state: RngState
) -> int:
    """Find the current state's rows and feasible actions, and return the number of those."""
    find_rows(tiles, context, rollout.values, rollout.rows[step])
    mask, count = draw_mask(model, context, rollout.values, rng_state) if len(model.masks) else -1, 0
    for action in range(len(rollout.q)):
        rollout.masks[step, action] = replay.tried[context, action] and (mask < 0 or model.masks[mask, action])
        count += int(rollout.masks[step, action])
    return count


@jit_inline
def _choose_action(tiles: Tiles, rollout: _Rollout, step: int, feasible_count: int, rng_state: RngState) -> int:
    if step and draw_uniform(rng_state) >= _EPSILON:
        return find_best_action(tiles, rollout.rows[step], rollout.masks[step], rollout.q)
    action, remaining = -1, int(draw_uniform(rng_state) * feasible_count)
    while remaining >= 0:
        action += 1
        remaining -= int(rollout.masks[step, action])
    return action


@jit_no_inline
def _generate_rollout(
    model: Model, replay: _Replay, tiles: Tiles, rollout: _Rollout, is_real: bool, rng_state: RngState
) -> tuple[int, bool]:
    """Return the rollout's length, and whether it terminated."""
    index = int(draw_uniform(rng_state) * len(replay.actions))
    if not is_real and draw_uniform(rng_state) < _INITIAL_STATE_FRACTION:
        index = replay.initial[int(draw_uniform(rng_state) * len(replay.initial))]
    context, values = replay.contexts[index, 0], rollout.values
    for quantity in range(len(values)):
        values[quantity] = replay.values[index, 0, quantity]
    for step in range(_ROLLOUT_STEPS + 1):
        if context < 0:
            return step, True
        feasible_count = _enter_state(model, replay, tiles, rollout, step, context, rng_state)
        if step == _ROLLOUT_STEPS or index < 0 or not feasible_count:
            break
        if is_real:
            action, context = replay.actions[index], replay.contexts[index, 1]
            reward, duration = replay.outcomes[index, 0], replay.outcomes[index, 1]
            for quantity in range(len(values)):
                values[quantity] = replay.values[index, 1, quantity]
            index = replay.successors[index]
        else:
            action = _choose_action(tiles, rollout, step, feasible_count, rng_state)
            reward, duration, context = draw_transition(model, context, values, action, rng_state)
        rollout.actions[step], rollout.outcomes[step, 0], rollout.outcomes[step, 1] = action, reward, duration
    return step, False


@jit_inline
def _compute_novelty(tiles: Tiles, rows: Integers) -> float:
    total = 0.0
    for row in rows:
        visit_count = 1.0
        for count in tiles.visits[row]:
            visit_count += count
        total -= np.log(visit_count)
    return total / len(rows)


@jit_inline
def _update_rows(tiles: Tiles, rows: Integers, action: int, error: float) -> None:
    for row in rows:
        if row:
            tiles.updates[row, action] += 1
            change = error * max(
                _MIN_STEP_SIZE, _STEP_SIZE_HALF_LIFE / (_STEP_SIZE_HALF_LIFE + tiles.updates[row, action])
            )
            tiles.values[row, action] += (1 - _SHARED_FRACTION) * change
            for other in range(tiles.values.shape[1]):
                tiles.values[row, other] += _SHARED_FRACTION * change


@jit_no_inline
def _learn_rollout(tiles: Tiles, rollout: _Rollout, length: int, terminated: bool, objective: Objective) -> None:
    q, continuation = rollout.q, 0.0
    if not terminated:
        best = find_best_action(tiles, rollout.rows[length], rollout.masks[length], q)
        if best < 0:  # nothing was ever tried there, so it is worth what the state before it is
            best = find_best_action(tiles, rollout.rows[length - 1], rollout.masks[length - 1], q)
        continuation = q[best]
    for step in range(length - 1, -1, -1):
        rows, action, duration = rollout.rows[step], rollout.actions[step], rollout.outcomes[step, 1]
        reward = rollout.outcomes[step, 0] - objective.reward_rate * duration
        if objective.seeks_novelty:
            reward = _compute_novelty(tiles, rows)
        target = reward + continuation * (objective.gamma if duration == 1.0 else objective.gamma**duration)
        best = find_best_action(tiles, rows, rollout.masks[step], q)
        _update_rows(tiles, rows, action, target - q[action] - _GAP_INCREASE * max(0.0, q[best] - q[action]))
        continuation = q[find_best_action(tiles, rows, rollout.masks[step], q)]
        if action == best:
            continuation += _LAMBDA * (target - continuation)


@jit_without_gil
def _run_rollouts(
    model: Model,
    replay: _Replay,
    tiles: Tiles,
    rollout: _Rollout,
    objective: Objective,
    step_count: int,
    rng_state: RngState,
) -> None:
    while step_count > 0:
        is_real = draw_uniform(rng_state) < objective.replay_fraction
        length, terminated = _generate_rollout(model, replay, tiles, rollout, is_real, rng_state)
        if length:
            _learn_rollout(tiles, rollout, length, terminated, objective)
        step_count -= length + 1
