"""Randomized regression trees with a linear model in each leaf.

A node's regression is fitted to its parent's residuals with a ridge penalty, so a leaf keeps its parent's slope in
any direction that its own samples do not span. A node is split only where that significantly lowers the residuals of
some output. So leaves are small at a discontinuity, and large where the data is linear or only noisy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.numerics import RngState, draw_uniform
from tabq_core.kernel.state import Floats
from tabq_core.planning.dyna.compiler import jit_inline, jit_no_inline, jit_without_gil

Integers = NDArray[np.int64]

FEATURE, LEFT_CHILD, START, END = range(4)  # the fields of a node; a leaf has no left child, which is 0
_SPLIT_CANDIDATES = 12
_SPLIT_SAMPLE_SIZE = 400  # the most samples on which a candidate is scored
_RIDGE = 1e-2
_VARIANCE_FLOOR = 1e-4  # of a standardized output; smaller residuals do not justify a split


class Forest(NamedTuple):
    """Trees for each group of samples. Features and outputs are standardized."""

    features: Floats  # [sample, feature]; the first few are the regressors
    outputs: Floats  # [sample, output]
    groups: Integers  # the distinct group ids, sorted; a group's index here is the index of its root
    order: Integers  # [tree, position]: the samples, arranged so that each node has a contiguous range
    nodes: Integers  # [tree, node, field]
    thresholds: Floats  # [tree, node]
    coefficients: Floats  # [tree * node, intercept and then regressors, output]


class _Workspace(NamedTuple):
    residuals: Floats  # [sample, output]
    moments: Floats  # [all, left or right, intercept and regressors, the same and then outputs]
    terms: Floats  # one sample's row of the moments
    center: Floats  # [regressor]
    scores: Floats  # [variance or gain, output]


def fit_forest(
    features: Floats, outputs: Floats, groups: Integers, regressor_count: int, tree_count: int, rng_state: RngState
) -> Forest:
    """Fit trees to each group of samples.

    Args:
        features: `[sample, feature]`, standardized. Any feature may be split on.
        outputs: `[sample, output]`, standardized.
        groups: Each sample's group id. Groups share no node.
        regressor_count: How many of the first features the leaves' linear models use. With 0, leaves are constant,
            and are split until they are pure.
        tree_count: The number of trees for each group.
        rng_state: The random stream for the splits.
    """
    min_leaf_size = 2 * regressor_count + 4 if regressor_count else 1
    distinct, sizes = np.unique(groups, return_counts=True)
    node_count = len(distinct) + 2 * (len(groups) // min_leaf_size)
    nodes = np.zeros((tree_count, node_count, 4), np.int64)
    nodes[:, : len(distinct), END] = sizes.cumsum()
    nodes[:, : len(distinct), START] = sizes.cumsum() - sizes
    forest = Forest(
        np.ascontiguousarray(features, float),
        np.ascontiguousarray(outputs, float),
        distinct.astype(np.int64),
        np.tile(np.argsort(groups, kind="stable"), (tree_count, 1)),
        nodes,
        np.zeros((tree_count, node_count)),
        np.zeros((tree_count * node_count, 1 + regressor_count, outputs.shape[1])),
    )
    term_count = 1 + regressor_count + outputs.shape[1]
    for tree in range(tree_count):
        moments, scores = np.zeros((3, 1 + regressor_count, term_count)), np.zeros((2, outputs.shape[1]))
        workspace = _Workspace(forest.outputs.copy(), moments, np.ones(term_count), np.zeros(regressor_count), scores)
        _grow_tree(forest, tree, min_leaf_size, workspace, rng_state)
    return forest


@jit_inline
def _find_leaf(forest: Forest, tree: int, group: int, features: Floats) -> int:
    """Return the leaf that holds `features`, or -1 if `group` has no samples."""
    node, high = 0, len(forest.groups)
    while node < high:
        middle = (node + high) // 2
        node, high = (middle + 1, high) if forest.groups[middle] < group else (node, middle)
    if node == len(forest.groups) or forest.groups[node] != group:
        return -1
    while forest.nodes[tree, node, LEFT_CHILD]:
        goes_right = features[forest.nodes[tree, node, FEATURE]] > forest.thresholds[tree, node]
        node = forest.nodes[tree, node, LEFT_CHILD] + goes_right
    return node


@jit_no_inline
def draw_outputs(forest: Forest, group: int, features: Floats, outputs: Floats, rng_state: RngState) -> int:
    """Fill `outputs` with those of a random sample in a leaf of `features`, moved along the leaf's slopes.

    Returns:
        That sample, or -1 if `group` has none.
    """
    tree = int(draw_uniform(rng_state) * len(forest.order))
    leaf = _find_leaf(forest, tree, group, features)
    if leaf < 0:
        return -1
    start, end = forest.nodes[tree, leaf, START], forest.nodes[tree, leaf, END]
    sample = forest.order[tree, start + int(draw_uniform(rng_state) * (end - start))]
    slopes = forest.coefficients[tree * forest.nodes.shape[1] + leaf, 1:]
    for output in range(forest.outputs.shape[1]):
        outputs[output] = forest.outputs[sample, output]
    for regressor in range(len(slopes)):
        distance = features[regressor] - forest.features[sample, regressor]
        for output in range(forest.outputs.shape[1]):
            outputs[output] += slopes[regressor, output] * distance
    return int(sample)


@jit_without_gil
def _predict_means(forest: Forest, groups: Integers, features: Floats, means: Floats, leaves: Integers) -> None:
    for index in range(len(groups)):
        leaves[index] = leaf = _find_leaf(forest, 0, groups[index], features[index])
        for output in range(means.shape[1] if leaf >= 0 else 0):
            means[index, output] = forest.coefficients[leaf, 0, output]
            for regressor in range(forest.coefficients.shape[1] - 1):
                means[index, output] += forest.coefficients[leaf, 1 + regressor, output] * features[index, regressor]


def predict_means(forest: Forest, groups: Integers, features: Floats) -> tuple[Floats, Integers]:
    """Return the first tree's expected outputs and its leaf for each sample; 0 and -1 if the group has no samples."""
    means, leaves = np.zeros((len(groups), forest.outputs.shape[1])), np.zeros(len(groups), np.int64)
    _predict_means(forest, np.ascontiguousarray(groups, np.int64), np.ascontiguousarray(features), means, leaves)
    return means, leaves


@jit_no_inline
def _sum_moments(
    forest: Forest,
    samples: Integers,
    stride: int,
    feature: int,
    threshold: float,
    workspace: _Workspace,
    moments: Floats,
) -> None:
    """Sum the products of terms over every `stride`th sample whose `feature` is at most `threshold`."""
    terms, regressor_count = workspace.terms, len(workspace.center)
    for row in range(moments.shape[0]):
        for column in range(moments.shape[1]):
            moments[row, column] = 0.0
    for position in range(0, len(samples), stride):
        sample = samples[position]
        if feature < 0 or forest.features[sample, feature] <= threshold:
            for regressor in range(regressor_count):
                terms[1 + regressor] = forest.features[sample, regressor] - workspace.center[regressor]
            for output in range(workspace.residuals.shape[1]):
                terms[1 + regressor_count + output] = workspace.residuals[sample, output]
            for row in range(moments.shape[0]):
                term = terms[row]
                for column in range(moments.shape[1]):
                    moments[row, column] += term * terms[column]


@jit_no_inline
def _solve_regression(moments: Floats, gains: Floats) -> None:
    """Solve by Gauss-Jordan elimination in place, and add each output's explained sum of squares to `gains`."""
    size = len(moments)
    for pivot in range(size):
        diagonal = moments[pivot, pivot] + (_RIDGE if pivot else 0.0)
        for output in range(len(gains)):
            gains[output] += moments[pivot, size + output] ** 2 / diagonal
        for column in range(pivot + 1, moments.shape[1]):
            moments[pivot, column] /= diagonal
        for row in range(size):
            factor = moments[row, pivot] if row != pivot else 0.0
            for column in range(pivot + 1, moments.shape[1]):
                moments[row, column] -= factor * moments[pivot, column]


@jit_no_inline
def _fit_node(forest: Forest, samples: Integers, coefficients: Floats, workspace: _Workspace) -> None:
    """Move the regression of the node's residuals into `coefficients`, and store the variances that remain."""
    slopes = coefficients[1:]
    moments, size, variances = workspace.moments[0], 1 + len(slopes), workspace.scores[0]
    for regressor in range(len(slopes)):
        workspace.center[regressor] = forest.features[samples[0], regressor]
    _sum_moments(forest, samples, 1, -1, 0.0, workspace, moments)
    _solve_regression(moments, variances)
    for output in range(len(variances)):
        variances[output] = _VARIANCE_FLOOR
        coefficients[0, output] += moments[0, size + output]
        for regressor in range(len(slopes)):
            slopes[regressor, output] += moments[1 + regressor, size + output]
            coefficients[0, output] -= moments[1 + regressor, size + output] * workspace.center[regressor]
        for sample in samples:
            residual = workspace.residuals[sample, output] - moments[0, size + output]
            for regressor in range(len(slopes)):
                distance = forest.features[sample, regressor] - workspace.center[regressor]
                residual -= moments[1 + regressor, size + output] * distance
            workspace.residuals[sample, output] = residual
            variances[output] += residual * residual / len(samples)


@jit_no_inline
def _score_split(workspace: _Workspace, chance_gain: float) -> float:
    """Sum, over the outputs, the variances that the split explains beyond `chance_gain`."""
    total, left, right = workspace.moments[0], workspace.moments[1], workspace.moments[2]
    variances, gains = workspace.scores[0], workspace.scores[1]
    for row in range(total.shape[0]):
        for column in range(total.shape[1]):
            right[row, column] = total[row, column] - left[row, column]
    for output in range(len(gains)):
        gains[output] = 0.0
    _solve_regression(left, gains)
    _solve_regression(right, gains)
    score = 0.0
    for output in range(len(gains)):
        score += max(0.0, gains[output] / variances[output] - chance_gain)
    return score


@jit_no_inline
def _choose_split(
    forest: Forest, samples: Integers, min_leaf_size: int, workspace: _Workspace, rng_state: RngState
) -> tuple[int, float]:
    """Return the feature and threshold of the best random split that is significant, or a feature of -1."""
    total, left = workspace.moments[0], workspace.moments[1]
    has_slopes = len(total) > 1
    stride = 1 + len(samples) // _SPLIT_SAMPLE_SIZE if has_slopes else 1  # a rare class must not be skipped
    chance_gain = (2.0 + (stride > 1)) * len(total) + 6 if has_slopes else 1.0
    _sum_moments(forest, samples, stride, -1, 0.0, workspace, total)
    best_feature, best_threshold, best_score = -1, 0.0, 0.0
    for _ in range(_SPLIT_CANDIDATES if has_slopes else 2 * _SPLIT_CANDIDATES):
        feature, low, high = int(draw_uniform(rng_state) * forest.features.shape[1]), np.inf, -np.inf
        for position in range(0, len(samples), stride):
            value = forest.features[samples[position], feature]
            low, high = min(low, value), max(high, value)
        threshold = low + (high - low) * draw_uniform(rng_state)
        _sum_moments(forest, samples, stride, feature, threshold, workspace, left)
        if min(left[0, 0], total[0, 0] - left[0, 0]) >= min_leaf_size:
            score = _score_split(workspace, chance_gain)
            if score > best_score:
                best_feature, best_threshold, best_score = feature, threshold, score
    return best_feature, best_threshold


@jit_inline
def _partition(forest: Forest, samples: Integers, feature: int, threshold: float) -> int:
    """Move the samples whose `feature` is at most `threshold` to the front, and return their count."""
    count = 0
    for position in range(len(samples)):
        if forest.features[samples[position], feature] <= threshold:
            samples[count], samples[position] = samples[position], samples[count]
            count += 1
    return count


@jit_without_gil
def _grow_tree(forest: Forest, tree: int, min_leaf_size: int, workspace: _Workspace, rng_state: RngState) -> None:
    nodes, node, child = forest.nodes[tree], -1, len(forest.groups)
    coefficients = forest.coefficients[tree * len(nodes) :]
    while (node := node + 1) < child:
        start, end, largest_variance = nodes[node, START], nodes[node, END], 0.0
        samples = forest.order[tree, start:end]
        _fit_node(forest, samples, coefficients[node], workspace)
        for variance in workspace.scores[0]:
            largest_variance = max(largest_variance, variance)
        if (
            len(samples) < 2 * min_leaf_size
            or not forest.features.shape[1]
            or largest_variance < 1.01 * _VARIANCE_FLOOR
        ):
            continue
        feature, threshold = _choose_split(forest, samples, min_leaf_size, workspace, rng_state)
        if feature >= 0:
            middle = start + _partition(forest, samples, feature, threshold)
            nodes[node, FEATURE], nodes[node, LEFT_CHILD], forest.thresholds[tree, node] = feature, child, threshold
            nodes[child, START], nodes[child, END] = start, middle
            nodes[child + 1, START], nodes[child + 1, END] = middle, end
            for term in range(coefficients.shape[1]):
                for output in range(coefficients.shape[2]):
                    inherited = coefficients[node, term, output]
                    coefficients[child, term, output] = coefficients[child + 1, term, output] = inherited
            child += 2
