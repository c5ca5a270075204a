"""Random numbers and exact sums for compiled code."""

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.state import Floats

RngState = NDArray[np.uint64]  # one number: the state of a random stream
MAX_PARTIALS = 48  # doubles span 2,098 bits, and partial sums do not overlap


@jit_inline
def draw_uniform(rng_state: RngState) -> float:
    """Returns the next number in [0, 1), by SplitMix64."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng_state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@jit_inline
def pick_weighted_index(weights: Floats, threshold: float) -> int:
    """Returns the index at which the running sum of `weights` exceeds `threshold`, skipping zero weights."""
    chosen = 0
    for index in range(len(weights)):
        if weights[index] > 0:
            chosen = index
            threshold -= weights[index]
            if threshold < 0:
                break
    return chosen


@jit_no_inline
def compute_exact_dot(first: Floats, second: Floats, partials: Floats) -> float:
    """Returns the sum of the products, rounded once as by `math.fsum` (Shewchuk, 1997)."""
    count = 0
    for index in range(len(first)):
        term, kept = first[index] * second[index], 0
        for position in range(count):
            large, small = (
                (term, partials[position]) if abs(term) >= abs(partials[position]) else (partials[position], term)
            )
            term = large + small
            roundoff = small - (term - large)
            if roundoff:
                partials[kept] = roundoff
                kept += 1
        if not np.isfinite(term):
            return float(term)
        partials[kept] = term
        count = kept + 1

    total, roundoff = 0.0, 0.0
    while count and not roundoff:
        count -= 1
        above, total = total, total + partials[count]
        roundoff = partials[count] - (total - above)
    # Exactly half way between two doubles, what remains below decides.
    if (
        count
        and roundoff
        and (roundoff < 0) == (partials[count - 1] < 0)
        and (total + 2 * roundoff) - total == 2 * roundoff
    ):
        total += 2 * roundoff
    return total
