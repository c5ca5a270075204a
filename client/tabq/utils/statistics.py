"""Student's t distribution."""

import math

import numpy as np

_MAX_DEGREES = 10_000  # beyond this the quantile changes by less than 0.0003, and the grid is too coarse


def compute_t_quantile(degrees: int) -> float:
    """Returns the 97.5% quantile for `degrees` degrees of freedom."""
    # With t = sqrt(degrees) * tan(angle), the angle's density is a power of its cosine.
    degrees, edges = min(degrees, _MAX_DEGREES), np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
