"""Detects bins that are coarser than what the logged policy observed.

If the raw value predicts the action within a bin, each action's outcomes come from a different part of the bin. The
estimated gain then credits the action with the effect of the raw value.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tabq.offline.evaluation.aggregation import pack_indices
from tabq.offline.evaluation.steps import Records
from tabq_core.planning.model import Floats, Indices
from tabq_core.schema.spec import Spec
from tabq_core.schema.validation import unbox_scalar

_SAMPLE_SIZE = 50_000
_QUANTILE_COUNT = 4
_PERMUTATION_COUNT = 199  # for a false positive rate of 1 in 200 per dimension


def find_confounded_dimension(
    spec: Spec, observations: Iterable[list[Any]], steps: Iterable[Records], step_count: int
) -> str | None:
    """Runs a permutation test of independence between action and raw value, stratified by bin and mask.

    Args:
        spec: The agent's specification.
        observations: The raw state of each step, in chunks.
        steps: The same steps as records, in chunks.
        step_count: The total number of steps.

    Returns:
        The path, such as `[0]`, of the first dimension that predicts the action. None if there is none, or no bins.
    """
    if not (binning := spec.binning):
        return None
    random = np.random.default_rng(0)
    values, samples = [], []
    for states, chunk in zip(observations, steps):
        indices = np.flatnonzero(random.random(len(chunk)) * step_count < _SAMPLE_SIZE)
        values += [binning.extract_values(states[index]) for index in indices]
        samples.append(chunk[indices])
    sample = np.concatenate(samples)
    strata = _enumerate_pairs(sample["state"], sample["mask"])
    for path in values[0]:
        if _predicts_action(strata, np.array([unbox_scalar(item[path]) for item in values], float), sample["action"]):
            return path
    return None


def _enumerate_pairs(first: Indices, second: Indices) -> Indices:
    inverse: Indices = np.unique(pack_indices(first, second), return_inverse=True)[1]
    return inverse


def _predicts_action(strata: Indices, values: Floats, actions: Indices) -> bool:
    order = np.argsort(strata, kind="stable")
    strata, values, actions = strata[order], values[order], actions[order]
    # The mid-rank of each value within its stratum, so that equal values share a quantile.
    codes = pack_indices(strata, np.unique(values, return_inverse=True)[1])
    ordered, sizes = np.sort(codes), np.bincount(strata)[strata]
    ranks = (np.searchsorted(ordered, codes) + np.searchsorted(ordered, codes, "right")) / 2
    quantiles = ((ranks - np.searchsorted(strata, strata)) * _QUANTILE_COUNT / sizes).astype(np.intp)
    groups, pairs = strata * _QUANTILE_COUNT + quantiles, _enumerate_pairs(strata, actions)
    weights, pair_counts = sizes / np.bincount(groups)[groups], np.bincount(pairs)

    def compute_chi_square(pairs: Indices) -> float:
        """Returns Pearson's statistic plus a constant, summed over the strata."""
        cells = pairs * _QUANTILE_COUNT + quantiles
        return float(np.sum(weights * np.bincount(cells)[cells] / pair_counts[pairs]))

    observed, random = compute_chi_square(pairs) * (1 - 1e-9), np.random.default_rng(0)
    permutations = (np.argsort(strata + random.random(len(strata))) for _ in range(_PERMUTATION_COUNT))
    return all(compute_chi_square(pairs[permutation]) < observed for permutation in permutations)
