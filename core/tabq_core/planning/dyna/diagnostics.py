"""What a model's errors show: how well it predicts held-out transitions, and when the dynamics changed."""

import numpy as np

from tabq_core.kernel.state import Floats
from tabq_core.planning.dyna.dataset import Dataset, standardize
from tabq_core.planning.dyna.forest import Integers, fit_forest, predict_means
from tabq_core.tables.learning import create_rng_state

_VALIDATION_SAMPLES, _HELD_OUT_PERIOD = 3000, 4
_CHANGE_VARIANCE_FLOOR = 0.02  # a shift that is small beside an output's whole spread is no change
_MIN_SIDE_SAMPLES = 4
_CHANCE_SCORE, _MEAN_CHANCE_EXCESS, _CHANGE_SCORE = 9.0, 0.1, 40.0
_MAX_CHANGES = 4
_MAX_SHUFFLE_SAMPLES, _NOISE_ERROR, _SIGNIFICANT_SCORE = 10_000, 0.85, 3.5
_RECENT_STEPS, _MAX_COUNTED_ERROR, _SURPRISE_RATIO, _SURPRISE_MARGIN = 200, 9.0, 2.0, 0.2
_OUTCOME_FIELDS = ("reward", "duration", "terminated")


def measure_errors(data: Dataset, fields: list[int], action_count: int) -> Floats:
    """Measure a model with the roles of `data` on held-out transitions.

    Returns:
        The mean squared error, as a fraction of the variance, of the change in each of `fields` (with none, of the
        next context) and of the reward.
    """
    data = data.select(data.subsample(_VALIDATION_SAMPLES))
    changes = (data.numbers[data.next_state] - data.numbers[data.state])[:, fields]
    if not fields:
        changes = data.embed_next_contexts()
    outputs = standardize(np.column_stack([changes, data.transitions["reward"]]))
    features, actions = standardize(data.get_values(data.state)), data.transitions["action"]
    held_out = np.arange(len(outputs)) % _HELD_OUT_PERIOD == 1
    # A terminal transition has no change to predict, but its reward counts.
    counted = np.column_stack([~data.transitions["terminated"]] * changes.shape[1] + [np.ones(len(outputs), bool)])
    groups = data.get_groups(2 * action_count) + action_count * data.transitions["terminated"]
    forest = fit_forest(
        features[~held_out], outputs[~held_out], groups[~held_out], features.shape[1], 1, create_rng_state(0)
    )
    means, leaves = predict_means(forest, groups, features)
    action_means = np.zeros((action_count, outputs.shape[1]))
    np.add.at(action_means, actions[~held_out], outputs[~held_out])
    action_means /= np.bincount(actions[~held_out], minlength=action_count).clip(1)[:, None]
    means[leaves < 0] = action_means[actions[leaves < 0]]
    errors = ((means - outputs) ** 2 * counted)[held_out].sum(axis=0) / counted[held_out].sum(axis=0).clip(1)
    return np.asarray(errors)


def measure_model_errors(data: Dataset, action_count: int) -> Floats:
    """Return the fraction of each held-out outcome's variance that a model with the roles of `data` leaves.

    It is exactly 0 for an outcome that is constant, or that no held-out transition has.
    """
    return np.nan_to_num(measure_errors(data, list(data.quantities), action_count), nan=1).clip(0, 1)


def _stack_outcomes(data: Dataset) -> Floats:
    changes = data.get_values(data.next_state) - data.get_values(data.state)
    return np.column_stack([changes, data.embed_next_contexts(), *(data.transitions[name] for name in _OUTCOME_FIELDS)])


def is_surprising(data: Dataset, action_count: int) -> bool:
    """Return whether a model of the earlier transitions predicts the latest far worse than other held-out ones."""
    features, outputs = standardize(data.get_values(data.state)), standardize(_stack_outcomes(data))
    groups, indices = data.get_groups(action_count), np.arange(len(outputs))
    is_recent = indices >= len(outputs) - _RECENT_STEPS
    is_baseline = ~is_recent & (indices % _HELD_OUT_PERIOD == 0)
    fitted = ~is_recent & ~is_baseline
    if not fitted.any():
        return False
    forest = fit_forest(features[fitted], outputs[fitted], groups[fitted], features.shape[1], 1, create_rng_state(0))
    errors = ((predict_means(forest, groups, features)[0] - outputs) ** 2).clip(max=_MAX_COUNTED_ERROR)
    return bool(
        (errors[is_recent].mean(axis=0) > _SURPRISE_RATIO * errors[is_baseline].mean(axis=0) + _SURPRISE_MARGIN).any()
    )


def find_noise_fields(data: Dataset, action_count: int) -> list[int]:
    """Return the quantities whose next value is unpredictable, and on which no other outcome depends.

    Shuffling such a field among held-out transitions raises no error significantly.
    """
    data = data.select(data.subsample(_MAX_SHUFFLE_SAMPLES))
    values, next_values = data.get_values(data.state), data.get_values(data.next_state)
    features, outputs, groups = standardize(values), standardize(_stack_outcomes(data)), data.get_groups(action_count)
    held_out = np.arange(len(outputs)) % 2 == 0
    forest = fit_forest(
        features[~held_out], outputs[~held_out], groups[~held_out], features.shape[1], 1, create_rng_state(0)
    )
    errors = np.abs(predict_means(forest, groups, features)[0] - outputs)[held_out]
    # As fractions of the variance of the field itself, and not of its change.
    unexplained = (
        (errors**2).mean(axis=0)[: values.shape[1]] * (next_values - values).var(axis=0) / (values.var(axis=0) + 1e-300)
    )
    noise = []
    for index in np.flatnonzero(unexplained > _NOISE_ERROR).tolist():
        shuffled = features.copy()
        shuffled[:, index] = np.random.default_rng(0).permutation(shuffled[:, index])
        increases = np.abs(predict_means(forest, groups, shuffled)[0] - outputs)[held_out] - errors
        scores = increases.mean(axis=0) * np.sqrt(len(increases)) / (increases.std(axis=0) + 1e-9)
        if np.delete(scores, index).max() < _SIGNIFICANT_SCORE:
            noise.append(data.quantities[index])
    return noise


def find_last_change(data: Dataset, action_count: int) -> int:
    """Return the index of the first transition since the dynamics or rewards last changed, or 0 if they never did."""
    start = 0
    for _ in range(_MAX_CHANGES):
        recent = data.select(slice(start, None))
        sample = recent.select(indices := recent.subsample())
        values, transitions = sample.get_values(sample.state), sample.transitions
        changes = sample.get_values(sample.next_state) - values
        columns = [changes, sample.embed_next_contexts(), transitions["reward"], transitions["duration"]]
        # A termination depends on the state sharply, which a linear leaf would mistake for a change.
        groups = sample.get_groups(action_count)
        if sample.quantities:
            groups = 2 * groups + transitions["terminated"]
        features, outputs = standardize(values), standardize(np.column_stack(columns))
        forest = fit_forest(features, outputs, groups, features.shape[1], 1, create_rng_state(0))
        means, leaves = predict_means(forest, groups, features)
        scores = _score_change_points(outputs - means, leaves)
        if scores.max() < _CHANGE_SCORE:
            break
        start += int(indices[scores.argmax()]) + 1
    return start


def _score_change_points(residuals: Floats, leaves: Integers) -> Floats:
    """Return, for each sample, the evidence that the residuals after it differ from the earlier ones in their leaves.

    A leaf contributes its largest squared t statistic, capped by what a permutation test of its samples could show.
    """
    order = np.argsort(leaves, kind="stable")
    _, starts, sizes = np.unique(leaves[order], return_index=True, return_counts=True)
    start, size = starts.repeat(sizes), sizes.repeat(sizes)
    before = np.arange(1, len(order) + 1) - start
    after = size - before
    moments = np.pad(np.stack([residuals[order], residuals[order] ** 2]).cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    mean, square = (moments[:, 1:] - moments[:, start]) / before[:, None]
    later_mean, later_square = (moments[:, start + size] - moments[:, 1:]) / after.clip(1)[:, None]
    variance = np.maximum(square - mean**2, later_square - later_mean**2) + _CHANGE_VARIANCE_FLOOR
    statistic = ((mean - later_mean) ** 2 / variance).max(axis=1) * before * after / size
    log_factorials = np.log(np.arange(len(order) + 1).clip(1)).cumsum()
    cap = 2 * (log_factorials[size] - log_factorials[before] - log_factorials[after])
    excess = (np.minimum(statistic, cap) - _CHANCE_SCORE).clip(0) - _MEAN_CHANCE_EXCESS * residuals.shape[1]
    # A leaf's score is 0 after its last sample, so the differences add up across leaves.
    increments = np.zeros(len(order))
    increments[order] = np.diff(np.where(np.minimum(before, after) >= _MIN_SIDE_SAMPLES, excess, 0.0), prepend=0.0)
    return increments.cumsum()
