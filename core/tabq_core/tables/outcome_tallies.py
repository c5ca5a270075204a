"""Adds a batch of transitions to the tallies of their outcomes."""

import sys
from array import array
from itertools import count, repeat
from typing import Any

import numpy as np

from tabq_core.batches.batch import Batch
from tabq_core.batches.outcomes import DURATIONS, REWARD_SUM, SPREAD, WEIGHT, Outcomes, add_duration, get_outcome_keys
from tabq_core.kernel.compiler import create_example_array, jit_entry_point
from tabq_core.kernel.state import Floats

_SUMS_BYTES = 8 * DURATIONS
_SUMS_DTYPE, _EMPTY_TALLY, _MAX_SPREAD = np.dtype(f"V{_SUMS_BYTES}"), bytes(_SUMS_BYTES), sys.float_info.max


def tally_outcomes(outcomes: Outcomes, batch: Batch, names: list[bytes] | None = None) -> Outcomes:
    """Returns the new tallies of the outcomes in `batch`. `names` are their keys, if already computed."""
    names, transitions = names or get_outcome_keys(batch), batch.transitions
    first_indices: dict[bytes, int] = {}
    indices = np.fromiter(map(first_indices.setdefault, names, count()), np.int64, len(names))
    distinct = np.fromiter(first_indices.values(), np.int64, len(first_indices))
    stored = list(map(outcomes.get, first_indices, repeat(_EMPTY_TALLY)))
    sums = np.empty((len(names), DURATIONS))
    packed_sums = sums.view(_SUMS_DTYPE)[:, 0]
    packed_sums[distinct] = np.array(stored, f"S{_SUMS_BYTES}").view(_SUMS_DTYPE)  # which cuts off any durations
    _add_rewards(sums, indices, transitions["reward"].copy(), transitions["weight"].copy())
    tallies = dict(zip(first_indices, packed_sums[distinct].tolist()))

    timed: dict[bytes, list[float]] = {}
    for index in np.flatnonzero(transitions["duration"] != 1).tolist():
        if (name := names[index]).endswith(b"\n"):  # its key has no duration
            if name not in timed:
                timed[name] = array("d", tallies[name] + outcomes.get(name, b"")[_SUMS_BYTES:]).tolist()
            add_duration(timed[name], transitions["duration"].item(index), transitions["weight"].item(index))
    tallies.update((name, array("d", tally).tobytes()) for name, tally in timed.items())
    return tallies


@jit_entry_point(create_example_array(float, 2), create_example_array(np.int64), *[create_example_array(float)] * 2)
def _add_rewards(sums: Floats, indices: Any, rewards: Floats, weights: Floats) -> None:
    for position in range(len(indices)):
        index, reward, weight = indices[position], rewards[position], weights[position]
        before = sums[index, WEIGHT]
        if before:
            deviation = reward - sums[index, REWARD_SUM] / before
            if abs(deviation) > 1e-12 * abs(reward):  # less is the sum's rounding, and equal rewards have no spread
                spread = sums[index, SPREAD] + deviation * deviation * weight * before / (before + weight)
                sums[index, SPREAD] = _MAX_SPREAD if spread > _MAX_SPREAD else spread
        sums[index, WEIGHT] += weight
        sums[index, REWARD_SUM] += weight * reward
