"""Vectorised value iteration, for a task's true table and for an agent's remembered outcomes alike."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from tabq_core.errors import Conflict
from tabq_core.planning.caution import compute_standard_errors
from tabq_core.planning.linear_solvers import follow_paths, solve_fixed_point
from tabq_core.planning.model import Evidence, Floats, Model, build_model, extract_known_model, sum_by_index

__all__ = ["Evidence", "Model", "Solution", "build_model", "guide", "value_iteration"]

TOLERANCE = 1e-13  # of the terms that make up each value
_ROUNDING = 1e-15
_MAX_UNDISCOUNTED_SWEEPS = 50_000
_SWEEPS_PER_SHORTCUT, _SHORTCUT_SWEEPS = 10, 200
_BONUS = 0.02  # of the largest state value; 0.01 to 0.04 learn about as fast
_OUTLIER = 100  # times the median state value
_GUIDE_TOLERANCE, _GUIDE_SWEEPS = 1e-4, 100  # it only steers, and need not converge


@dataclass
class Solution:
    """The values after some number of sweeps, and the last sweep's largest change."""

    q: Floats  # by pair
    sweeps: int
    residual: float


def value_iteration(model: Model, deadline: float, tolerance: float = TOLERANCE) -> Solution:
    """Solves `model`, starting from zero so that the result depends only on the model.

    With caution it solves twice: the plain values give the standard errors, which are subtracted from the rewards.
    Errors computed from the cautious values would feed back, and might not converge.

    Args:
        model: The model to solve.
        deadline: The latest `time.monotonic()` at which to start a sweep.
        tolerance: The relative change at which a value has converged.

    Returns:
        The solution.

    Raises:
        Conflict: The values overflow, diverge or do not converge by `deadline`.
    """
    bounded = _bound_unknown(model, deadline, tolerance)
    plain = _run_sweeps(bounded, deadline, tolerance)
    if model.noise is None:
        return plain
    with np.errstate(all="ignore"):
        errors = compute_standard_errors(model.noise, model.weight, _compute_arrival_values(bounded, plain.q))
    if not errors.any():
        return plain
    bounded = _bound_unknown(replace(model, reward=model.reward - model.caution * errors), deadline, tolerance)
    cautious = _run_sweeps(bounded, deadline, tolerance)
    return replace(cautious, sweeps=plain.sweeps + cautious.sweeps)


def guide(model: Model, q: Floats) -> Floats:
    """Returns each pair's gain in value if rarely tried pairs paid a bonus, times its visits."""
    best = np.full(len(model.states), -np.inf)
    np.maximum.at(best, model.pair_state, q)
    scale = _estimate_scale(best[np.isfinite(best)]) or _estimate_scale(q) or 1.0
    optimistic_model = replace(model, reward=model.reward + _BONUS * scale / np.sqrt(model.weight))
    [last] = deque(islice(_generate_sweeps(optimistic_model, q, _GUIDE_TOLERANCE), _GUIDE_SWEEPS), maxlen=1)
    with np.errstate(all="ignore"):
        return np.nan_to_num((last.q - q) * model.weight, posinf=0, neginf=0)


def _estimate_scale(values: Floats) -> float:
    """Returns the largest magnitude that is not an outlier, or 0."""
    sizes = np.abs(values[values != 0])
    return float(sizes[sizes <= _OUTLIER * np.quantile(sizes, 0.5, method="lower")].max()) if len(sizes) else 0.0


def _bound_unknown(model: Model, deadline: float, tolerance: float) -> Model:
    """Caps the value of an unknown future at that of the worst state, computed from known futures alone."""
    if not len(model.unknown) and model.exits is None:
        return model
    known, pairs = extract_known_model(model)
    best = np.full(len(model.states), -np.inf)
    np.maximum.at(best, model.pair_state[pairs], _run_sweeps(known, deadline, tolerance).q[pairs])
    untried, worst = model.untried.copy(), best.min(where=best > -np.inf, initial=np.inf)
    untried[model.unknown] = np.minimum(untried[model.unknown], worst)
    if model.exits is not None:
        untried = np.maximum(untried, np.minimum(model.exits, worst))
    return replace(model, untried=untried)


def _run_sweeps(model: Model, deadline: float, tolerance: float) -> Solution:
    for solution in _generate_sweeps(model, np.zeros_like(model.reward), tolerance):
        if not np.isfinite(solution.residual):
            raise Conflict("the values overflow; scale rewards down", "no_convergence")
        cause = ""
        if model.undiscounted and solution.sweeps == _MAX_UNDISCOUNTED_SWEEPS:
            cause = "with gamma 1, a loop that pays, or that has no known way out, has no finite value; lower gamma"
        elif time.monotonic() > deadline:
            cause = "time ran out; lower gamma, or raise the server's --plan-seconds"
        if cause:
            progress = f"values still change by {solution.residual:.3g} after {solution.sweeps:,} sweeps"
            raise Conflict(f"{progress}: {cause}", "no_convergence")
    return solution


def _generate_sweeps(model: Model, q: Floats, tolerance: float) -> Iterator[Solution]:
    """Yields each sweep, until no value changes by more than `tolerance` times the magnitude of its terms."""
    reward_size = np.abs(model.reward)
    # A value that decays toward zero never converges relative to itself.
    negligible = tolerance * min(reward_size[reward_size > 0].min(initial=np.inf), 1.0)
    largest_reward = reward_size.max(initial=0)
    # Each large temporary array would cost more in page faults than its arithmetic does.
    option_values, carried, change = np.empty(len(model.option_pair)), np.empty(len(model.carry)), np.empty(len(q))
    for sweep in count(1):
        with np.errstate(all="ignore"):
            if sweep % _SWEEPS_PER_SHORTCUT == 0 and not model.undiscounted:
                values = _follow_greedy_policy(model, q, option_values, (tolerance / 10, negligible))
                q = _compute_pair_values(model, values, carried)
            values = _compute_arrival_values(model, q, option_values)
            before, q = q, _compute_pair_values(model, values, carried)
            np.abs(np.subtract(q, before, out=change), out=change)
            residual, converged = float(change.max(initial=0)), False
            if residual <= tolerance * (largest_reward + np.abs(values).max(initial=0) + negligible):  # a cheap test
                size = reward_size + sum_by_index(model.source, np.abs(carried, out=carried), len(q)) + negligible
                converged = bool((change <= tolerance * size).all())
                if not converged:  # a large value's last bit must not keep a dependent small value changing
                    q = np.where(change <= _ROUNDING * size, before, q)
        yield Solution(q, sweep, residual)
        if converged:
            return


def _compute_arrival_values(model: Model, q: Floats, option_values: Floats | None = None) -> Floats:
    """Returns the best value in each arrival, and writes each option's value to `option_values`."""
    values = model.untried.copy()
    np.maximum.at(values, model.option_arrival, q.take(model.option_pair, out=option_values, mode="clip"))
    return values


def _compute_pair_values(model: Model, arrival_values: Floats, carried: Floats) -> Floats:
    """Returns each pair's value, and writes each outcome's discounted share of it to `carried`."""
    np.multiply(arrival_values.take(model.arrival, out=carried, mode="clip"), model.carry, out=carried)
    q = sum_by_index(model.source, carried, len(model.reward))
    q += model.reward
    return q


def _follow_greedy_policy(model: Model, q: Floats, option_values: Floats, precision: tuple[float, float]) -> Floats:
    """Returns the arrivals' values after many cheap sweeps over the best pairs alone (modified policy iteration)."""
    arrival_values = _compute_arrival_values(model, q, option_values)
    best = np.flatnonzero(option_values == arrival_values.take(model.option_arrival))
    chosen = np.full(len(model.untried), -1)
    chosen[model.option_arrival[best]] = model.option_pair[best]
    is_used = np.zeros(len(q), bool)
    is_used[chosen[chosen >= 0]] = True
    used, position = np.flatnonzero(is_used), np.empty(len(q), np.intp)
    position[used], size = np.arange(len(used)), len(used)

    kept = np.flatnonzero(is_used.take(model.source))
    source, arrival, carry = position[model.source[kept]], model.arrival[kept], model.carry[kept]
    is_fixed = chosen[arrival] < 0  # an untried action is best there, and its value is fixed
    fixed = model.reward[used] + sum_by_index(
        source[is_fixed], carry[is_fixed] * arrival_values[arrival[is_fixed]], size
    )
    source, target, carry = source[~is_fixed], position[chosen[arrival[~is_fixed]]], carry[~is_fixed]
    if np.diff(source).all():  # each pair has at most one successor
        values = follow_paths(fixed, source, target, carry, q[used])
    else:
        values, _ = solve_fixed_point(
            fixed, lambda x: sum_by_index(source, carry * x[target], size), q[used], _SHORTCUT_SWEEPS, *precision
        )
    arrival_values[chosen >= 0] = values[position[chosen[chosen >= 0]]]
    return arrival_values
