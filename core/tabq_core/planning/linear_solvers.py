"""Solvers for `x = constant + propagate(x)`, the equation for the values of a fixed policy."""

from collections.abc import Callable

import numpy as np

from tabq_core.planning.model import Floats, Indices

_SWEEPS_PER_CHECK = 10
_DOUBLINGS = 12
_MAX_RATIO = 1 - 1e-5  # beyond this ratio extrapolation would amplify rounding too much


def solve_fixed_point(
    constant: Floats, propagate: Callable[[Floats], Floats], x: Floats, max_sweeps: int, tolerance: float, floor: float
) -> tuple[Floats, bool]:
    """Returns `x`, and whether no value changes by more than `tolerance` times (its magnitude plus `floor`).

    Once the steps shrink by a steady ratio, it extrapolates to their sum. That decision uses only maxima, so the
    result does not depend on the order of the values.
    """
    for _ in range(max_sweeps // _SWEEPS_PER_CHECK):
        older = old = x
        for _ in range(_SWEEPS_PER_CHECK):
            older, old, x = old, x, constant + propagate(x)
        earlier, step = old - older, x - old
        if (np.abs(step) <= tolerance * (np.abs(x) + floor)).all():
            return x, True
        largest = np.abs(step).max()
        ratio = largest / np.abs(earlier).max()
        if ratio < _MAX_RATIO and np.abs(step - ratio * earlier).max() < (1 - ratio) * largest / 2:
            x = x + step * (ratio / (1 - ratio))
        else:  # damps a cycle, which rounding could keep going for ever
            x = x - step / 2
    return x, False


def follow_paths(constant: Floats, source: Indices, target: Indices, carry: Floats, x: Floats) -> Floats:
    """Applies thousands of sweeps by pointer doubling. Each value must depend on at most one other."""
    successor, factor = np.arange(len(x)), np.zeros(len(x))
    successor[source], factor[source] = target, carry
    for _ in range(_DOUBLINGS):
        constant, factor, successor = (
            constant + factor * constant[successor],
            factor * factor[successor],
            successor[successor],
        )
    return constant + factor * x[successor]
