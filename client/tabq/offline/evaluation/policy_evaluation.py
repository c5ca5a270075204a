"""Computes a policy's values and occupancy in the empirical model of a log."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tabq.offline.evaluation.aggregation import pack_indices
from tabq.offline.evaluation.steps import Records
from tabq_core.errors import Conflict
from tabq_core.planning.linear_solvers import solve_fixed_point
from tabq_core.planning.model import Booleans, Floats, Indices, sum_by_index

TOLERANCE = 1e-9
_MAX_SWEEPS = 20_000


class ModelIndex:
    """Numbers a log's state-action pairs and its nodes. A node is a state with a mask, and node 0 is termination.

    Args:
        outcomes: Aggregated outcomes.
        initial_states: Outcomes that lead to the episodes' initial states.
        masks: The flags of each mask index.
        last_mask: The last mask index reported for each state.
    """

    def __init__(self, outcomes: Records, initial_states: Records, masks: Booleans, last_mask: Indices) -> None:
        self._last_mask = np.append(last_mask, 0)
        self._pairs = np.unique(pack_indices(outcomes["state"], outcomes["action"]))
        self.pair_state, self.pair_action = np.divmod(self._pairs, 2**32)
        reached = [self._pack_node(item["next_state"], item["next_mask"]) for item in (outcomes, initial_states)]
        self._nodes = np.unique(np.concatenate([[-(2**32)], *reached]))
        self.state, mask = np.divmod(self._nodes, 2**32)
        self.node_count, self.pair_count, self.state_count = len(self._nodes), len(self._pairs), len(self._last_mask)
        pair_lookup = np.full((self.state_count, masks.shape[1]), -1, np.int32)
        pair_lookup[self.pair_state, self.pair_action] = np.arange(self.pair_count)
        # An option is a pair that a node's mask allows.
        self.option_node, action = np.nonzero((pair_lookup[self.state] >= 0) & masks[mask])
        self.option_pair = pair_lookup[self.state[self.option_node], action].astype(np.intp)

    def find_pairs(self, state: Indices, action: Indices) -> Indices:
        """Returns the pair index of each `state` and `action`."""
        return np.searchsorted(self._pairs, pack_indices(state, action))

    def find_nodes(self, state: Indices, mask: Indices) -> Indices:
        """Returns the node index of each `state` and `mask`."""
        return np.searchsorted(self._nodes, self._pack_node(state, mask))

    def count_visits(self, outcomes: Records) -> Floats:
        """Returns the total weight of `outcomes` by pair."""
        return sum_by_index(self.find_pairs(outcomes["state"], outcomes["action"]), outcomes["weight"], self.pair_count)

    def resolve_masks(self, state: Indices, mask: Indices) -> Indices:
        """Replaces each absent `mask` with the last one reported for its `state`."""
        return np.where(mask > 0, mask, self._last_mask[state])

    def _pack_node(self, state: Indices, mask: Indices) -> Indices:
        return pack_indices(state, self.resolve_masks(state, mask))


@dataclass
class Evaluation:
    """A policy's values and discounted occupancy."""

    values: Floats  # by node
    q: Floats  # by pair
    occupancy: Floats  # by pair: discounted visits in an episode


def compute_policy(index: ModelIndex, q: Floats, visits: Floats) -> Floats:
    """Computes the policy that is greedy where `q` is finite, and follows the log elsewhere.

    Args:
        index: The numbering of pairs and nodes.
        q: The values by pair.
        visits: The logged counts by pair.

    Returns:
        The probability of each option.
    """
    values, best = q[index.option_pair], np.full(index.node_count, -np.inf)
    np.maximum.at(best, index.option_node, values)
    shares = np.where(np.isfinite(values), 1, visits[index.option_pair]) * (values == best[index.option_node])
    probabilities: Floats = shares / sum_by_index(index.option_node, shares, index.node_count)[index.option_node]
    return probabilities


def evaluate_policy(
    index: ModelIndex, outcomes: Records, policy: Floats, starts: Floats, default_value: float
) -> Evaluation:
    """Solves for a policy's values and occupancy.

    Args:
        index: The numbering of pairs and nodes.
        outcomes: Aggregated outcomes.
        policy: The probability of each option.
        starts: The initial distribution over nodes.
        default_value: The value of a node with no logged action.

    Returns:
        The evaluation.

    Raises:
        Conflict: The iteration does not converge.
    """
    pair = index.find_pairs(outcomes["state"], outcomes["action"])
    target = index.find_nodes(outcomes["next_state"], outcomes["next_mask"])
    visits = np.maximum(index.count_visits(outcomes), 1)
    reward = sum_by_index(pair, outcomes["reward_sum"], index.pair_count) / visits
    discounted_probability = outcomes["discount_sum"] / visits[pair]

    # The sweeps take only the pairs that the policy uses.
    node, probability = index.option_node[policy > 0], policy[policy > 0]
    used, choice = np.unique(index.option_pair[policy > 0], return_inverse=True)
    kept = np.isin(pair, used)
    source, successor, coefficients = np.searchsorted(used, pair[kept]), target[kept], discounted_probability[kept]
    expected_reward = sum_by_index(node, probability * reward[used][choice], index.node_count)
    expected_reward[1:][np.bincount(node, minlength=index.node_count)[1:] == 0] = default_value

    def propagate_backward(values: Floats) -> Floats:
        by_pair = sum_by_index(source, coefficients * values[successor], len(used))
        return sum_by_index(node, probability * by_pair[choice], index.node_count)

    def propagate_forward(mass: Floats) -> Floats:
        by_pair = sum_by_index(choice, probability * mass[node], len(used))
        return sum_by_index(successor, coefficients * by_pair[source], index.node_count)

    scale = float(np.median(np.abs(expected_reward[expected_reward != 0]))) if expected_reward.any() else 1.0
    values = _solve_fixed_point(expected_reward, propagate_backward, floor=scale)
    node_occupancy = _solve_fixed_point(starts, propagate_forward, floor=1.0)
    q = reward + sum_by_index(pair, discounted_probability * values[target], index.pair_count)
    return Evaluation(values, q, sum_by_index(used[choice], probability * node_occupancy[node], index.pair_count))


def _solve_fixed_point(constant: Floats, operator: Callable[[Floats], Floats], floor: float) -> Floats:
    solution, has_converged = solve_fixed_point(constant, operator, constant, _MAX_SWEEPS, TOLERANCE, floor)
    if not has_converged:
        raise Conflict("an episode need not end, and gamma is too near 1 to value it", "no_convergence")
    return solution
