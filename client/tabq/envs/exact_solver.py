"""Exact Q-values of a task with a known transition table."""

import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tabq.data.state_map import StateMap
from tabq.envs.tasks import TaskEnv
from tabq_core.errors import create_field_error
from tabq_core.tasks import TransitionTable

_TIMEOUT_SECONDS = 600
_RECORDING_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering")


def check_table_is_complete(env: Any, caller: str, allowed_wrappers: tuple[str, ...] = ()) -> list[Any]:
    """Checks that the table `P` describes all of the dynamics of `env`, and returns its wrappers.

    Raises:
        InvalidRequest: If an option or a wrapper may change the transitions. The message begins with `caller`.
    """
    task, wrappers = getattr(env, "unwrapped", env), []
    if getattr(task, "fickle_passenger", False):
        raise create_field_error(
            caller, "`fickle_passenger` is not described by the table `P`; train on `env` directly"
        )
    while env is not task:
        if (name := type(env).__name__) not in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", *allowed_wrappers):
            raise create_field_error(caller, f"the table `P` does not describe the wrapper {name}; remove it")
        wrappers.append(env)
        env = env.env
    return wrappers


def _read_transitions(env: Any) -> TransitionTable:
    if isinstance(env, TaskEnv):
        return env.task.transitions
    task = getattr(env, "unwrapped", env)
    if hasattr(task, "possible_agents"):
        raise create_field_error(
            "solve",
            f"{type(task).__name__} is a game, where a player's optimal values depend on the other players' "
            "policies; `env` must be a single-agent environment",
        )
    if (table := getattr(task, "P", None)) is None:
        raise create_field_error("solve", f"`env` must have a transition table `P` (got {type(task).__name__})")
    check_table_is_complete(env, "solve", _RECORDING_WRAPPERS)
    try:
        transitions = {
            state: {
                action: [
                    (float(probability), next_state, float(reward), bool(terminated))
                    for probability, next_state, reward, terminated in outcomes
                ]
                for action, outcomes in _iterate_items(actions)
                if len(outcomes)
            }
            for state, actions in _iterate_items(table)
        }
    except TypeError, ValueError:
        transitions = {}
    totals = [
        sum(outcome[0] for outcome in outcomes) for actions in transitions.values() for outcomes in actions.values()
    ]
    if not totals or not all(math.isclose(total, 1, abs_tol=1e-5) for total in totals):
        raise create_field_error(
            "solve",
            "P[state][action] must list (probability, next state, reward, terminated), with probabilities "
            "that add up to 1",
        )
    return transitions


def _iterate_items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def solve(env: Any, gamma: float = 0.99) -> StateMap[list[float]]:
    """Computes the optimal Q-values by value iteration. Time limits are ignored, as in Q-learning.

    Args:
        env: A `GridWorld`, an `Execution`, or an environment with a transition table `P`, such as Taxi.
        gamma: The discount factor, from 0 to 1.

    Returns:
        A mapping from each state to its action values. An infeasible action has the value -inf.

    Raises:
        InvalidRequest: If `gamma` is out of range, or no valid table describes all transitions of `env`.
        Conflict: If value iteration does not converge.

    Example:
        >>> import tabq
        >>> tabq.solve(tabq.envs.GridWorld(), gamma=1)[0, 0]
        [2.0, 3.0, 1.0, 2.0]
    """
    from tabq_core.planning.value_iteration import (
        build_model,
        value_iteration,  # NumPy is slow to import
    )

    transitions = _read_transitions(env)
    if not 0 <= gamma <= 1:
        raise create_field_error("gamma", f"must be from 0 to 1 (got {gamma})")
    action_count = 1 + max(action for actions in transitions.values() for action in actions)
    evidence = (
        (
            state,
            action,
            None if terminated or not transitions.get(next_state) else next_state,
            None,
            1.0,
            probability,
            probability * reward,
            0.0,
        )
        for state, actions in transitions.items()
        for action, outcomes in actions.items()
        for probability, next_state, reward, terminated in outcomes
    )
    model = build_model(evidence, gamma, [0.0] * action_count, {}, tried_only=True)
    q = value_iteration(model, time.monotonic() + _TIMEOUT_SECONDS).q
    rows = {state: [-math.inf] * action_count for state in transitions}
    for state, action, value in zip(model.pair_state.tolist(), model.pair_action.tolist(), q.tolist()):
        rows[model.states[state]][action] = value
    return StateMap(rows.items())
