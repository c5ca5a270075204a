"""The gain of a fitted policy over the logged one, by cross-fitting a doubly robust score.

Each fold of episodes is scored with a policy, values and weights that come from the other folds alone.
docs/concepts/policy-report.md describes the method.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import from_json

from tabq.offline.evaluation import Report
from tabq.offline.evaluation.aggregation import FOLD_COUNT, GROUP_COUNT, aggregate_steps, assign_groups, merge_outcomes
from tabq.offline.evaluation.policy_evaluation import Evaluation, ModelIndex, compute_policy, evaluate_policy
from tabq.offline.evaluation.steps import Records, StepSpool
from tabq.utils.statistics import compute_t_quantile
from tabq_core.planning.caution import compute_standard_errors
from tabq_core.planning.model import Floats, Noise, build_indexed_model, stack_masks, sum_by_index
from tabq_core.planning.value_iteration import value_iteration
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import make_hashable

MIN_EPISODES = 10
_PLAN_SECONDS, _PLAN_TOLERANCE = 60, 1e-8
_MIN_RELATIVE_MARGIN = 1e-6  # relative to the values; covers rounding error
_MIN_OCCUPANCY, _MIN_VISITS, _MAX_THIN_STATES = 0.01, 30, 10


@dataclass
class _Fold:
    evaluation: Evaluation
    weight: Floats  # by pair: how much more often the policy takes it than the log does


class _LogModel:
    """A log's aggregated outcomes, with planning and evaluation on any subset of them."""

    def __init__(self, steps: StepSpool, spec: Spec) -> None:
        self.spec, self.gamma, self.masks = spec, spec.settings.gamma, list(steps.masks)
        self.outcomes, initial_states = (
            aggregate_steps(steps, self.gamma),
            aggregate_steps(_iter_initial_steps(steps), self.gamma),
        )
        last_mask = np.zeros(len(steps.states), np.intp)
        last_mask[list(steps.last_mask)] = list(steps.last_mask.values())
        self.index = index = ModelIndex(self.outcomes, initial_states, stack_masks(self.masks, spec.width), last_mask)
        self.outcomes["next_mask"] = index.resolve_masks(self.outcomes["next_state"], self.outcomes["next_mask"])
        self.pooled = merge_outcomes(self.outcomes, self.gamma, by_fold=False)
        self.visits, self.episodes = index.count_visits(self.pooled), initial_states["weight"].sum()
        self.episodes_by_fold = sum_by_index(initial_states["fold"], initial_states["weight"], FOLD_COUNT)
        first = index.find_nodes(initial_states["next_state"], initial_states["next_mask"])
        self.starts = sum_by_index(first, initial_states["weight"], index.node_count) / self.episodes
        # Nodes without data get the log's mean value under both policies, so that neither gains from them.
        self.default_value = 0.0
        self.default_value = float(np.average(self.evaluate_behaviour().q, weights=self.visits))

    def evaluate_behaviour(self) -> Evaluation:
        return self.evaluate_q(np.full(self.index.pair_count, -np.inf), self.pooled)

    def evaluate_q(self, q: Floats, outcomes: Records) -> Evaluation:
        return evaluate_policy(
            self.index, outcomes, compute_policy(self.index, q, self.visits), self.starts, self.default_value
        )

    def plan_q(self, outcomes: Records) -> Floats:
        """Returns the optimal Q-values by pair, with -inf for a pair that `outcomes` lacks."""
        states, caution = list(range(self.index.state_count)), self.spec.settings.caution
        model = build_indexed_model(
            outcomes, states, self.masks, self.gamma, self.spec.initial_q, {}, True, caution=caution
        )
        q = np.full(self.index.pair_count, -np.inf)
        solution = value_iteration(model, time.monotonic() + _PLAN_SECONDS, _PLAN_TOLERANCE)
        q[self.index.find_pairs(model.pair_state, model.pair_action)] = solution.q
        return q

    def fit_without_fold(self, fold: int) -> _Fold:
        training = merge_outcomes(self.outcomes[self.outcomes["fold"] != fold], self.gamma, by_fold=False)
        unseen = self.pooled[~np.isin(self.pooled["state"], training["state"])]  # these states follow the logged policy
        evaluation = self.evaluate_q(self.plan_q(training), np.concatenate([training, unseen]))
        logged = np.maximum(self.index.count_visits(training), 1) / (self.episodes - self.episodes_by_fold[fold])
        return _Fold(evaluation, evaluation.occupancy / logged)

    def compute_standard_errors(self, values: Floats) -> Floats:
        """Returns the standard error of each pair's target, given `values` by node."""
        outcomes = self.pooled
        noise = Noise(
            pair=self.index.find_pairs(outcomes["state"], outcomes["action"]),
            arrival=self.index.find_nodes(outcomes["next_state"], outcomes["next_mask"]),
            discount=outcomes["discount_sum"] / outcomes["weight"],
            weight=outcomes["weight"],
            reward=outcomes["reward_sum"] / outcomes["weight"],
            spread=outcomes["spread"],
        )
        return compute_standard_errors(noise, self.visits, values)


def estimate_policy_gain(steps: StepSpool, spec: Spec) -> Report:
    """Compares the fitted policy with the logged one.

    Args:
        steps: The log's steps, from at least `MIN_EPISODES` episodes.
        spec: The agent's specification.

    Returns:
        The estimated gain and its confidence interval.

    Raises:
        Conflict: A fold has no finite values.
    """
    log = _LogModel(steps, spec)
    behaviour, fitted = log.evaluate_behaviour(), log.evaluate_q(log.plan_q(log.pooled), log.pooled)
    folds = [log.fit_without_fold(fold) for fold in range(FOLD_COUNT)]
    counts, returns, scores = _compute_scores(steps, log, behaviour, folds)
    logged_value, value = float(returns.sum() / log.episodes), float(scores.sum() / log.episodes)
    gain, degrees_of_freedom = value - logged_value, np.count_nonzero(counts) - 1

    # Folds share training data, which can double the variance of their mean.
    score_variance = (
        2 * np.sum((scores - returns - counts * gain) ** 2) / log.episodes**2 * (1 + 1 / degrees_of_freedom)
    )
    # Scores understate the noise of rare pairs. This adds it, with the jackknife variance of the occupancy.
    errors = log.compute_standard_errors(fitted.values)
    occupancy_variance = (FOLD_COUNT - 1) * np.mean(
        [(fold.evaluation.occupancy - fitted.occupancy) ** 2 for fold in folds], axis=0
    )
    model_variance = np.sum(((fitted.occupancy - behaviour.occupancy) ** 2 + occupancy_variance) * errors**2)
    # A pair with one or two samples may be selected for its noise, which no held-out episode can correct.
    selection_bias = np.sum(fitted.occupancy * errors / log.visits)
    quantile = compute_t_quantile(int(degrees_of_freedom))
    margin = max(
        quantile * math.sqrt(max(score_variance, model_variance) + selection_bias**2),
        _MIN_RELATIVE_MARGIN * (abs(value) + abs(logged_value)),
    )

    low, high = gain - margin, gain + margin
    verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return Report(logged_value, value, gain, low, high, verdict, _find_thin_states(log, fitted, list(steps.states)))


def _iter_initial_steps(steps: StepSpool) -> Iterator[Records]:
    """Yields each episode's first step, with its own state as its next state."""
    for chunk in steps:
        initial_states = chunk[chunk["elapsed"] == 0]
        initial_states["next_state"], initial_states["next_mask"] = initial_states["state"], initial_states["mask"]
        yield initial_states


def _compute_scores(steps: StepSpool, log: _LogModel, behaviour: Evaluation, folds: list[_Fold]) -> Floats:
    """Returns, by group, the episode count, the sum of returns and the sum of doubly robust scores."""
    index, totals = log.index, np.zeros((3, GROUP_COUNT))
    values = np.array([fold.evaluation.values for fold in folds])
    q, weight = np.array([fold.evaluation.q for fold in folds]), np.array([fold.weight for fold in folds])
    logged = np.zeros(index.state_count)
    logged[index.state] = behaviour.values
    for chunk in steps:
        group, first = assign_groups(chunk["episode"]), chunk["elapsed"] == 0
        fold, pair = group % FOLD_COUNT, index.find_pairs(chunk["state"], chunk["action"])
        reward, discount = chunk["reward"], log.gamma ** chunk["duration"]
        # The logged values cancel along an episode, except the last: the remaining value of a truncated episode.
        state_value, next_value = logged[chunk["state"]], logged[chunk["next_state"]]
        returns = first * state_value + log.gamma ** chunk["elapsed"] * (reward + discount * next_value - state_value)
        fold_next_value = values[fold, index.find_nodes(chunk["next_state"], chunk["next_mask"])]
        scores = weight[fold, pair] * (reward + discount * fold_next_value - q[fold, pair])
        scores[first] += values[fold[first], index.find_nodes(chunk["state"][first], chunk["mask"][first])]
        totals += [sum_by_index(group, item, GROUP_COUNT) for item in (first * 1.0, returns, scores)]
    return totals


def _find_thin_states(log: _LogModel, fitted: Evaluation, keys: list[bytes]) -> list[Any]:
    """Returns the states with the highest occupancy relative to their sample size."""
    pairs = np.flatnonzero((fitted.occupancy >= _MIN_OCCUPANCY) & (log.visits < _MIN_VISITS))
    pairs = pairs[np.argsort(-fitted.occupancy[pairs] / np.sqrt(log.visits[pairs]), kind="stable")]
    states = list(dict.fromkeys(log.index.pair_state[pairs].tolist()))
    return [make_hashable(from_json(keys[state])) for state in states[:_MAX_THIN_STATES]]
