"""Standard errors of planned values."""

import numpy as np

from tabq_core.planning.model import Floats, Noise, sum_by_index

_PSEUDO_VISITS = 5  # how much the pooled variance counts beside a pair's own
_OUTLIER = 100  # times the variance that nine pairs in ten stay under


def compute_standard_errors(noise: Noise, visits: Floats, arrival_values: Floats) -> Floats:
    """Returns each pair's standard error of the mean target (reward plus discounted next value).

    The variance of a few samples is unreliable, so it is shrunk toward the pooled variance of all pairs.
    """
    size = len(visits)
    target = noise.reward + noise.discount * np.append(arrival_values, 0)[noise.arrival]
    mean = sum_by_index(noise.pair, noise.weight / visits[noise.pair] * target, size)
    squares = sum_by_index(noise.pair, noise.spread + noise.weight * (target - mean[noise.pair]) ** 2, size)
    repeated = visits > 1.5  # weights that add up to one are probabilities, and no sample
    if not repeated.any():
        return np.zeros(size)
    freedom, squares = np.where(repeated, visits - 1, 0), np.where(repeated, squares, 0)
    own = squares[repeated] / freedom[repeated]
    ordinary = np.minimum(own, _OUTLIER * np.quantile(own, 0.9))
    pooled = np.sort(ordinary * freedom[repeated]).sum() / np.sort(freedom).sum()  # sorted: no bit depends on order
    errors: Floats = np.sqrt((squares + _PSEUDO_VISITS * pooled) / (freedom + _PSEUDO_VISITS) / visits)
    return errors
