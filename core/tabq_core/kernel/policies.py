"""Action selection. Every policy is uniform with probability epsilon, and otherwise follows its weights.

Each `fill_*_weights` function fills `weights` and returns their sum.
"""

import math
from typing import get_args

import numpy as np

from tabq_core.kernel.compiler import jit_inline, jit_no_inline
from tabq_core.kernel.numerics import RngState, draw_uniform, pick_weighted_index
from tabq_core.kernel.rows import get_best_value, get_candidate_mask
from tabq_core.kernel.schedules import evaluate_schedule
from tabq_core.kernel.state import ALL_ACTIONS, FIRST_EXTRA_COLUMN, VISITS, Flags, Floats, KernelState, Q
from tabq_core.schema.settings import PolicyName

EPSILON_GREEDY, SOFTMAX, UCB = map(get_args(PolicyName).index, ("epsilon_greedy", "softmax", "ucb"))
AGENT_POLICY = -1.0  # instead of a caller's epsilon


@jit_inline
def fill_greedy_weights(scores: Floats, mask: Flags, weights: Floats) -> float:
    """Gives weight 1 to each best feasible action."""
    best, ties = get_best_value(scores, mask), 0
    for action in range(len(scores)):
        is_best = (mask[action] > 0) & (scores[action] == best)
        weights[action] = is_best
        ties += is_best
    return float(ties)


@jit_no_inline
def fill_softmax_weights(q: Floats, temperature: float, mask: Flags, weights: Floats) -> float:
    """Gives each feasible action the weight exp(q / temperature), up to a common factor."""
    best, total = get_best_value(q, mask), 0.0  # measured from the best, no exponent is above 0, so none overflows
    for action in range(len(q)):
        weights[action] = math.exp((q[action] - best) / temperature) if mask[action] else 0.0
        total += weights[action]
    return total


@jit_no_inline
def fill_ucb_weights(q: Floats, visits: Floats, seen: float, confidence: float, mask: Flags, weights: Floats) -> float:
    """Is greedy in the upper confidence bound of UCB1 (Auer et al., 2002)."""
    log_visits = math.log(max(seen, 1.0))
    for action in range(len(q)):
        weights[action] = q[action] + confidence * math.sqrt(log_visits / visits[action]) if visits[action] else np.inf
    return fill_greedy_weights(weights, mask, weights)


@jit_no_inline
def fill_steered_weights(
    q: Floats, visits: Floats, guide: Floats, is_tiled: bool, mask: Flags, weights: Floats
) -> float:
    """Is greedy in `q` plus a plan's bonus, which decays with visits. Untried actions come first. Tiles do neither."""
    for action in range(len(q)):
        divisor = 1.0 if is_tiled else visits[action]
        weights[action] = q[action] + guide[action] / divisor if divisor else np.inf
    return fill_greedy_weights(weights, mask, weights)


@jit_no_inline
def fill_mixed_weights(probabilities: Floats, q: Floats, mask: Flags, weights: Floats) -> float:
    """Uses `probabilities` on the feasible actions, or is greedy if those are all 0."""
    total = 0.0
    for action in range(len(probabilities)):
        weights[action] = probabilities[action] if mask[action] else 0.0
        total += weights[action]
    return total if total > 0 else fill_greedy_weights(q, mask, weights)


@jit_inline.kernel_only
def get_epsilon(table: KernelState, row: int, override: float) -> float:
    """Returns `override`, or the agent's own epsilon in `row` if that is `AGENT_POLICY`."""
    return (
        evaluate_schedule(table.rule[0].epsilon, table.seen[row], table.counters[0])
        if override == AGENT_POLICY
        else override
    )


@jit_inline.kernel_only
def _fill_weights(table: KernelState, row: int, mask: int, override: float, epsilon: float) -> float:
    rule, features, cells, feasible = table.rule[0], table.features, table.cells[row], table.masks[mask]
    default = features.default_action
    if default >= 0 and not table.seen[row] and feasible[default] and (not override or (rule.frozen and not epsilon)):
        for action in range(len(feasible)):
            table.weights[action] = action == default
        return 1.0
    if override == AGENT_POLICY:
        if features.played_column:
            return fill_mixed_weights(cells[features.played_column], cells[Q], feasible, table.weights)
        if features.policy == UCB:
            return fill_ucb_weights(cells[Q], cells[VISITS], table.seen[row], rule.confidence, feasible, table.weights)
        if features.policy == SOFTMAX:
            temperature = evaluate_schedule(rule.temperature, table.seen[row], table.counters[0])
            if temperature > 0:
                return fill_softmax_weights(cells[Q], temperature, feasible, table.weights)
    if features.steers and epsilon:
        guide, is_tiled = cells[FIRST_EXTRA_COLUMN], features.tilings > 1
        return fill_steered_weights(cells[Q], cells[VISITS], guide, is_tiled, feasible, table.weights)
    return fill_greedy_weights(cells[Q], table.masks[get_candidate_mask(table, row, mask)], table.weights)


@jit_inline
def _count_feasible(mask: Flags) -> int:
    count = 0
    for flag in mask:
        count += int(flag)
    return count


@jit_inline.kernel_only
def choose_action(table: KernelState, row: int, mask: int, override: float, rng_state: RngState) -> tuple[int, bool]:
    """Returns an action, and whether it was a uniform draw. `override` is an epsilon or `AGENT_POLICY`."""
    epsilon, feasible = get_epsilon(table, row, override), table.masks[mask]
    if draw_uniform(rng_state) < epsilon:
        if mask == ALL_ACTIONS:
            return int(draw_uniform(rng_state) * len(feasible)), True
        action, remaining = -1, int(draw_uniform(rng_state) * _count_feasible(feasible))
        while remaining >= 0:
            action += 1
            remaining -= feasible[action]
        return action, True
    fraction = draw_uniform(rng_state)
    return pick_weighted_index(table.weights, _fill_weights(table, row, mask, override, epsilon) * fraction), False


@jit_inline.kernel_only
def compute_action_probabilities(table: KernelState, row: int, mask: int, override: float) -> None:
    """Fills `table.weights` with the probability that `choose_action` returns each action."""
    epsilon, feasible = get_epsilon(table, row, override), table.masks[mask]
    fraction, total = epsilon / _count_feasible(feasible), _fill_weights(table, row, mask, override, epsilon)
    for action in range(len(feasible)):
        table.weights[action] = fraction * feasible[action] + (1 - epsilon) * table.weights[action] / total
