"""What trained players do in a game, and what each could gain by deviating."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq.agents.base import BaseAgent
from tabq.envs.table_env import State, TableEnv, validate_count, validate_indices
from tabq.training.players import Players, check_member
from tabq.training.spaces import map_env_actions
from tabq_core.errors import Conflict, create_field_error, truncate_repr
from tabq_core.tables.learning import get_probabilities

_MAX_STATES, _MAX_OUTCOMES, _MAX_SWEEPS = 200_000, 5_000_000, 200_000
_Policy = Callable[[Any], dict[int, float]]  # from an observation to the probability of each action that it may take


@dataclass(frozen=True)
class Rollout:
    """The result of `rollout`.

    Attributes:
        states: The initial state, and the state after each step.
        actions: For each step, the action of each player that moved.
        rewards: For each step, each player's reward.
        terminated: Whether the last step ended the game.
        cycle: The states that play repeats after the last forced action, even if that takes more steps. It is empty
            if play ends or is random.
        cycle_rewards: Each player's mean reward per step in the cycle.
    """

    states: list[Any]
    actions: list[dict[str, int]]
    rewards: list[dict[str, float]]
    terminated: bool
    cycle: list[Any]
    cycle_rewards: dict[str, float]


@dataclass(frozen=True)
class BestResponse:
    """The result of `best_response`. The dictionaries are by state.

    Attributes:
        policy: A best action in each state in which the player moves.
        values: The discounted return of that policy.
        gain: How far that exceeds the return of the player's own policy.
        initial_gain: The mean gain under the initial distribution.
    """

    policy: dict[Any, int]
    values: dict[Any, float]
    gain: dict[Any, float]
    initial_gain: float


def rollout(
    players: Players,
    game: Any,
    steps: int = 20,
    state: Any = None,
    forced_actions: Mapping[int, Mapping[str, int]] | None = None,
    *,
    seed: int | None = 0,
) -> Rollout:
    """Plays without exploring or learning, and finds the cycle that play enters. It leaves `game` as it is.

    An agent takes its first best action or, if its algorithm keeps a mixed policy, draws from that.

    Args:
        players: A mapping from names to agents, "random" or functions of the observation, or one that all share.
        game: A `RepeatedGame`, `MarkovGame` or `FunctionalEnv`. Its time limit is ignored.
        steps: The maximum number of steps to record.
        state: The initial state, such as `game.state()`. By default, it is drawn as `reset` does.
        forced_actions: By step, counted from 0, the actions that replace those of some players.
        seed: Seeds the random draws.

    Returns:
        The path and its cycle.

    Raises:
        InvalidRequest: If an argument does not fit the game.

    Example:
        >>> import tabq
        >>> game = tabq.envs.RepeatedGame([[[3, 3], [0, 5]], [[5, 0], [1, 1]]])
        >>> copiers = {"player_0": lambda seen, mask: seen[1], "player_1": lambda seen, mask: seen[0]}
        >>> tabq.rollout(copiers, game, state=(0, 0), forced_actions={0: {"player_0": 1}}).cycle
        [(1, 0), (0, 1)]
    """
    policies, rng = _bind_policies(players, game, breaks_ties=True), np.random.default_rng(seed)
    forced = _validate_forced_actions(forced_actions or {}, game, validate_count(steps, "steps", 0))
    current = game.draw_start(rng) if state is None else game.encode_state(state, "state")
    states, actions, rewards = [game.decode_state(current)], [], []
    first_visits: dict[State, int] = {}  # since the last forced action
    cycle, is_random, end = slice(0), False, math.inf
    for step in range(steps + _MAX_STATES):
        if (
            step > max(forced, default=-1)
            and not (is_random or cycle.stop)
            and first_visits.setdefault(current, step) < step
        ):
            cycle = slice(first_visits[current], step)
        if step >= steps and (is_random or cycle.stop):
            break
        choices = {
            name: policy(seen)
            for (name, policy), seen, moves in zip(policies.items(), *game.describe_state(current))
            if moves
        }
        if idle := forced.get(step, {}).keys() - choices.keys():
            raise create_field_error("forced_actions", f"{idle.pop()!r} does not move in step {step}")
        chosen = {
            name: list(each)[_draw_index(list(each.values()), rng)] for name, each in choices.items()
        } | forced.get(step, {})
        outcomes = game.list_outcomes(current, [chosen.get(name, 0) for name in policies], rng)
        probability, current, step_rewards, terminated = outcomes[_draw_index([each[0] for each in outcomes], rng)]
        is_random |= bool(first_visits) and (probability != 1 or any(len(each) > 1 for each in choices.values()))
        states.append(game.decode_state(current))
        actions.append(chosen)
        rewards.append(dict(zip(policies, step_rewards)))
        if terminated:
            end = step + 1
            break
    means = {name: fmean(each[name] for each in rewards[cycle]) for name in policies if cycle.stop}
    return Rollout(states[: steps + 1], actions[:steps], rewards[:steps], end <= steps, states[cycle], means)


def best_response(players: Players, game: Any, player: str = "player_0", gamma: float = 0.9) -> BestResponse:
    """Solves for one player's best policy against the policies of the others, by value iteration.

    Each agent plays as it would if frozen: greedily with ties shared equally, or by its mixed policy. The responder
    sees the whole state, so with partial observations the gain is an upper bound.

    Args:
        players: A mapping from names to agents, "random" or functions of the observation, or one that all share.
        game: A `RepeatedGame`, a `MarkovGame`, or a `FunctionalEnv` whose `step` draws no random number. If its `reset`
            does, the initial distribution is estimated from 100,000 draws. A time limit is ignored.
        player: The name of the player that responds.
        gamma: The discount per step, from 0 to 1.

    Returns:
        The policy, and its gain in each state. For a `FunctionalEnv`, those are the reachable states.

    Raises:
        InvalidRequest: If an argument does not fit the game, or the game is too large.
        Conflict: If the values do not converge.
    """
    policies, rng = _bind_policies(players, game, breaks_ties=False), np.random.default_rng(0)
    if player not in policies:
        raise create_field_error("player", f"must be one of {truncate_repr(list(policies))} (got {player!r})")
    if not 0 <= gamma <= 1:
        raise create_field_error("gamma", f"must be from 0 to 1 (got {gamma})")
    known_states, starts, role = game.list_states(), game.list_starts(rng), list(policies).index(player)
    states = list(dict.fromkeys([*starts, *known_states]))
    outcomes, own_policy, moves = _enumerate_outcomes(game, list(policies.values()), role, states, rng)
    cells, next_states, (probabilities, rewards) = *outcomes[:, :2].T.astype(np.intp), outcomes[:, 2:].T
    mean_rewards = np.bincount(cells, probabilities * rewards, own_policy.size)

    def compute_q(values: NDArray[np.float64]) -> Any:
        future = np.bincount(cells, probabilities * np.append(values, 0)[next_states], own_policy.size)
        return (mean_rewards + gamma * future).reshape(own_policy.shape)

    best = _solve_fixed_point(lambda values: compute_q(values).max(axis=1), len(states))
    gains = np.maximum(
        best - _solve_fixed_point(lambda values: (compute_q(values) * own_policy).sum(axis=1), len(states)), 0
    )
    keys = list(map(game.decode_state, states))
    return BestResponse(
        {
            key: action
            for key, action, is_active in zip(keys, compute_q(best).argmax(axis=1).tolist(), moves)
            if is_active
        },
        dict(zip(keys, best.tolist())),
        dict(zip(keys, gains.tolist())),
        float(gains[: len(starts)] @ list(starts.values())),
    )


def exploitability(players: Players, game: Any, gamma: float = 0.9) -> dict[str, float]:
    """Returns what each player would gain, from the initial distribution, by its best response to the others.

    All gains are 0 at a Nash equilibrium. A player's gain measures how exploitable the *other* players are.

    Args:
        players: As for `best_response`.
        game: As for `best_response`.
        gamma: The discount per step, from 0 to 1.

    Example:
        >>> import tabq
        >>> tabq.exploitability("random", tabq.envs.RepeatedGame([[[3, 3], [0, 4]], [[4, 0], [1, 1]]]), gamma=0)
        {'player_0': 0.5, 'player_1': 0.5}
    """
    return {name: best_response(players, game, name, gamma).initial_gain for name in _get_names(game)}


def _get_names(game: Any) -> list[str]:
    if not isinstance(game, TableEnv) or game.env_arrays.features.is_population or not game.has_own_dynamics():
        reason = "must be a RepeatedGame, MarkovGame or FunctionalEnv, with its own step and reset"
        raise create_field_error("game", f"{reason} (got {type(game).__name__})")
    return list(getattr(game, "possible_agents", ["player_0"]))


def _bind_policies(players: Players, game: Any, breaks_ties: bool) -> dict[str, _Policy]:
    members = {name: players.get(name) if isinstance(players, Mapping) else players for name in _get_names(game)}
    return {
        name: cache(_create_policy(check_member(member, f"player {name!r}"), count, breaks_ties))
        for (name, member), count in zip(members.items(), game.action_counts)
    }


def _create_policy(member: Any, action_count: int, breaks_ties: bool) -> _Policy:
    if callable(member):
        return lambda observation: {validate_indices([member(observation, None)], [action_count], "action")[0]: 1.0}
    if not isinstance(member, BaseAgent):
        return lambda observation: dict.fromkeys(range(action_count), 1 / action_count)
    frozen = member.pull()
    frozen.configure(frozen=True)
    table = frozen._table()
    map_env_actions(table.spec, list(range(action_count)))

    def get_distribution(observation: Any) -> dict[int, float]:
        probabilities = get_probabilities(table, table.peek(table.spec.encode(observation, "state")))
        if breaks_ties and not table.layout.features.played_column:
            return {probabilities.index(max(probabilities)): 1.0}
        return {action: probability for action, probability in enumerate(probabilities) if probability}

    return get_distribution


def _validate_forced_actions(forced: Any, game: Any, steps: int) -> dict[int, dict[str, int]]:
    counts = dict(zip(_get_names(game), game.action_counts))
    if not isinstance(forced, Mapping) or not all(
        step in range(steps) and isinstance(actions, Mapping) and actions.keys() <= counts.keys()
        for step, actions in forced.items()
    ):
        reason = f"must map steps below {steps} to actions by player, such as {{0: {{'player_0': 1}}}}"
        raise create_field_error("forced_actions", f"{reason} (got {truncate_repr(forced)})")
    return {
        step: dict(
            zip(actions, validate_indices(list(actions.values()), [counts[name] for name in actions], "forced_actions"))
        )
        for step, actions in forced.items()
    }


def _draw_index(weights: list[float], rng: np.random.Generator) -> int:
    return int(rng.choice(len(weights), p=np.divide(weights, sum(weights)))) if len(weights) > 1 else 0


def _enumerate_outcomes(
    game: TableEnv, policies: list[_Policy], role: int, states: list[State], rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64], list[bool]]:
    """Builds the decision problem of `role`, and appends to `states` those that it reaches.

    Returns:
        Rows of (state * actions + action, next state or -1, probability, reward), the role's own probabilities by state
        and action, and whether it moves in each state.
    """
    indices, count = {state: index for index, state in enumerate(states)}, game.action_counts[role]
    rows: list[tuple[int, int, float, float]] = []
    own_policy, moves = [], []
    for index, state in enumerate(states):
        observations, active = game.describe_state(state)
        choices = [
            policy(seen) if is_active else {0: 1.0} for policy, seen, is_active in zip(policies, observations, active)
        ]
        own_policy.append([choices[role].get(action, 0.0) for action in range(count)])
        moves.append(active[role])
        choices[role] = dict.fromkeys(range(count), 1.0)
        for joint in product(*choices):
            weight, cell = math.prod(each[action] for each, action in zip(choices, joint)), index * count + joint[role]
            actions = [action * is_active for action, is_active in zip(joint, active)]
            for probability, next_state, rewards, terminated in game.list_outcomes(state, actions, rng):
                if math.isnan(probability):
                    raise create_field_error(
                        "game", "its `step` draws random numbers; give the probabilities in a MarkovGame"
                    )
                if not terminated and indices.setdefault(next_state, len(states)) == len(states):
                    states.append(next_state)
                rows.append((cell, -1 if terminated else indices[next_state], weight * probability, rewards[role]))
            if len(states) > _MAX_STATES or len(rows) > _MAX_OUTCOMES:
                raise create_field_error(
                    "game", f"must have at most {_MAX_STATES:,} states and {_MAX_OUTCOMES:,} outcomes"
                )
    return np.array(rows), np.array(own_policy), moves


def _solve_fixed_point(update: Callable[[NDArray[np.float64]], NDArray[np.float64]], size: int) -> NDArray[np.float64]:
    values: NDArray[np.float64] = np.zeros(size)
    for _ in range(_MAX_SWEEPS):
        previous, values = values, update(values)
        if np.abs(values - previous).max() <= 1e-14 * np.abs(values).max():
            return values
    raise Conflict(f"gamma: the values did not converge in {_MAX_SWEEPS:,} sweeps; lower it", "no_convergence")
