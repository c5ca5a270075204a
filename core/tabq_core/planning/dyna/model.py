"""A sample model of the environment, fitted to stored transitions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.numerics import RngState, draw_uniform
from tabq_core.kernel.state import Flags, Floats
from tabq_core.planning.dyna.compiler import jit_inline, jit_no_inline
from tabq_core.planning.dyna.dataset import Dataset, compute_scaling, standardize
from tabq_core.planning.dyna.forest import Forest, Integers, draw_outputs, fit_forest, predict_means

_TREE_COUNT = 3
MEAN, DEVIATION, LOW, HIGH = range(4)


class Regression(NamedTuple):
    """A forest by context and action, whose outputs begin with the reward and the duration."""

    forest: Forest
    statistics: Floats  # [mean, deviation, low or high, output]


class Model(NamedTuple):
    """The forests' features are the standardized quantities."""

    statistics: Floats  # [mean, deviation, low or high, quantity]
    is_whole: NDArray[np.bool_]  # [quantity]
    continuing: Regression  # its further outputs are the change in each quantity
    next_contexts: Integers  # for each sample of `continuing`
    terminal: Regression
    termination: Forest  # by context. The predicted next state and the action are features too
    feasibility: Forest  # by context
    masks: Flags  # [sample of `feasibility`, action]
    features: Floats  # scratch space, as is the next
    outputs: Floats


def _compute_statistics(values: Floats) -> Floats:
    limits = [values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)]
    return np.vstack([compute_scaling(values), *limits])


def fit_model(data: Dataset, action_count: int, margin: float, rng_state: RngState) -> Model:
    """Fit a model whose predictions stay within the observed ranges, widened by the fraction `margin`."""
    observed = data.get_values(np.append(data.state, data.next_state))
    statistics, quantity_count = _compute_statistics(observed), len(data.quantities)
    statistics[LOW:] += np.outer([-margin, margin], statistics[HIGH] - statistics[LOW])
    data = data.select(data.subsample())
    transitions, values = data.transitions, data.get_values(data.state)
    features, groups = standardize(values, statistics[:LOW]), data.get_groups(action_count)
    changes, terminated = data.get_values(data.next_state) - values, transitions["terminated"]
    outputs = np.column_stack([transitions["reward"], transitions["duration"], changes, data.embed_next_contexts()])

    def fit_regression(which: NDArray[np.bool_], outputs: Floats) -> Regression:
        scaled = standardize(outputs[which])
        forest = fit_forest(features[which], scaled, groups[which], quantity_count, _TREE_COUNT, rng_state)
        return Regression(forest, _compute_statistics(outputs[which]))

    def fit_classifier(features: Floats, labels: Floats, contexts: Integers) -> Forest:
        return fit_forest(features, labels, contexts, 0, _TREE_COUNT, rng_state)

    continuing = fit_regression(~terminated, outputs)
    # Callers need not report where a terminal transition led, so the predicted next state stands for it throughout.
    predicted = predict_means(continuing.forest, groups, features)[0] * continuing.statistics[DEVIATION]
    predicted = (predicted + continuing.statistics[MEAN])[:, 2 : 2 + quantity_count] / statistics[DEVIATION]
    outcome_features = np.column_stack([features, features + predicted, transitions["action"]])
    # A mask is known for a state and for a next state.
    mask_ids = np.append(transitions["mask"], transitions["next_mask"])
    masked_states, masks = np.append(data.state, data.next_state)[mask_ids >= 0], data.masks[mask_ids[mask_ids >= 0]]
    mask_labels = masks @ np.random.default_rng(0).standard_normal((action_count, 2))
    mask_features = standardize(data.get_values(masked_states), statistics[:LOW])
    return Model(
        statistics,
        ~(observed % 1).any(axis=0),
        continuing,
        data.contexts[data.next_state[~terminated]],
        fit_regression(terminated, outputs[:, :2]),
        fit_classifier(outcome_features, terminated[:, None].astype(float), data.contexts[data.state]),
        fit_classifier(mask_features, mask_labels, data.contexts[masked_states]),
        masks,
        np.zeros(outcome_features.shape[1]),
        np.zeros(outputs.shape[1]),
    )


@jit_inline
def _set_features(model: Model, values: Floats, offset: int) -> None:
    for index in range(len(values)):
        model.features[offset + index] = (values[index] - model.statistics[MEAN, index]) / model.statistics[
            DEVIATION, index
        ]


@jit_inline
def _unscale(regression: Regression, outputs: Floats, index: int) -> float:
    statistics = regression.statistics
    value = outputs[index] * statistics[DEVIATION, index] + statistics[MEAN, index]
    return float(value if index >= 2 else min(max(value, statistics[LOW, index]), statistics[HIGH, index]))


@jit_no_inline
def draw_mask(model: Model, context: int, values: Floats, rng_state: RngState) -> int:
    """Return a row of `model.masks` for a state, or -1 if no mask was reported in its context."""
    _set_features(model, values, 0)
    return draw_outputs(model.feasibility, context, model.features, model.outputs, rng_state)


@jit_no_inline
def draw_transition(
    model: Model, context: int, values: Floats, action: int, rng_state: RngState
) -> tuple[float, float, int]:
    """Simulate an action that was tried in `context`, and overwrite `values` with the next state's.

    Returns:
        The reward, the duration and the next context, which is -1 after a termination.
    """
    group, outputs = context * model.masks.shape[1] + action, model.outputs
    reward, duration, next_context = 0.0, 1.0, -1
    _set_features(model, values, 0)
    sample = draw_outputs(model.continuing.forest, group, model.features, outputs, rng_state)
    if sample >= 0:
        reward, duration = _unscale(model.continuing, outputs, 0), _unscale(model.continuing, outputs, 1)
        next_context = model.next_contexts[sample]
        for index in range(len(values)):
            values[index] += _unscale(model.continuing, outputs, 2 + index)
        _set_features(model, values, len(values))
        for index in range(len(values)):
            value = np.floor(values[index] + draw_uniform(rng_state)) if model.is_whole[index] else values[index]
            values[index] = min(max(value, model.statistics[LOW, index]), model.statistics[HIGH, index])
        model.features[2 * len(values)] = action
        if draw_outputs(model.termination, context, model.features, outputs, rng_state) < 0 or not outputs[0]:
            return reward, duration, next_context
    if draw_outputs(model.terminal.forest, group, model.features, outputs, rng_state) >= 0:
        return _unscale(model.terminal, outputs, 0), _unscale(model.terminal, outputs, 1), -1
    return reward, duration, next_context  # this action has never ended an episode
