"""Outcomes, arranged as arrays for planning.

A pair is a state and an action that was tried in it. An arrival is a next state and its mask.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq_core.batches.batch import factorize_integers
from tabq_core.schema.spec import Mask

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Booleans = NDArray[np.bool_]
# state, action, next state (None if terminated), next mask, duration, weight, weight times reward, and spread:
# the weighted sum of squared deviations of the outcome's rewards from their mean
Evidence = tuple[Hashable, int, Hashable | None, Mask, float, float, float, float]
# The same with states and masks as indices. The next state is -1 if terminated.
OUTCOME = np.dtype(
    [(name, np.intp) for name in ("state", "action", "next_state", "next_mask")]
    + [(name, float) for name in ("duration", "weight", "reward_sum", "spread")]
)

_MAX_LOOKAHEAD = 1000  # steps, in telling which pairs have a known future


@dataclass
class Noise:
    """The statistics of each outcome, including terminal ones, that `caution` needs."""

    pair: Indices
    arrival: Indices  # -1 if terminated
    discount: Floats
    weight: Floats
    reward: Floats  # the mean
    spread: Floats


@dataclass
class Model:
    """A Markov decision process over the tried pairs, as sparse arrays."""

    states: list[Hashable]
    pair_state: Indices
    pair_action: Indices
    weight: Floats  # by pair: how often it was tried
    reward: Floats  # by pair: the mean
    # by nonterminal outcome: from which pair, to which arrival, its probability, and that times its discount
    source: Indices
    arrival: Indices
    probability: Floats
    carry: Floats
    # by feasible pair of each arrival
    option_arrival: Indices
    option_pair: Indices
    untried: Floats  # by arrival: the best value among feasible actions that are not pairs, or -inf
    untried_defaults: Floats  # the same without `tried_only`
    unknown: Indices  # under `tried_only`, the arrivals in which nothing was tried
    terminating: Indices  # the pairs that did so at least once
    undiscounted: bool
    caution: float
    noise: Noise | None  # only with caution
    # By arrival, if given: an untried action's initial value. With no discount it is the only way out of a costly loop.
    exits: Floats | None = None


def build_model(
    evidence: Iterable[Evidence],
    gamma: float,
    initial_q: list[float],
    presets: Mapping[Hashable, list[float]],
    tried_only: bool,
    rank: NDArray[np.uint32] | int = 0,
    caution: float = 0.0,
) -> Model:
    """Indexes the states and masks in `evidence`, and returns their model."""
    states: dict[Hashable, int] = {}
    masks: dict[Mask, int] = {}
    outcomes = np.fromiter(
        (
            (
                states.setdefault(state, len(states)),
                action,
                -1 if to is None else states.setdefault(to, len(states)),
                masks.setdefault(mask, len(masks)),
                duration,
                weight,
                reward_sum,
                spread,
            )
            for state, action, to, mask, duration, weight, reward_sum, spread in evidence
        ),
        OUTCOME,
    )
    numbered = {states[state]: presets[state] for state in presets.keys() & states.keys()}
    return build_indexed_model(
        outcomes, list(states), list(masks), gamma, initial_q, numbered, tried_only, rank, caution
    )


def build_indexed_model(
    outcomes: NDArray[Any],
    states: list[Any],
    masks: Sequence[Mask],
    gamma: float,
    initial_q: list[float],
    presets: Mapping[int, list[float]],
    tried_only: bool,
    rank: NDArray[np.uint32] | int = 0,
    caution: float = 0.0,
) -> Model:
    """Returns the model of `outcomes`, an array of `OUTCOME`. An untried action has its initial or preset value.

    A pair's outcomes are summed in the order of `rank`, since the order of a sum determines its last bit.
    """
    width = len(initial_q)
    cell = outcomes["state"] * width + outcomes["action"]
    order = np.argsort(cell << 32 | rank, kind="stable")
    outcomes = outcomes.take(order)
    is_first = np.diff(cell := cell[order], prepend=-1) > 0
    cells, source = cell[is_first], is_first.cumsum() - 1
    weight = sum_by_index(source, outcomes["weight"], len(cells))
    continues = outcomes["next_state"] >= 0
    probability, discount = outcomes["weight"] / weight[source], gamma ** outcomes["duration"]

    pair_at = np.full((len(states), width), -1, np.int32)
    pair_at.flat[cells] = np.arange(len(cells))
    arrival_codes = (outcomes["next_state"] * len(masks) + outcomes["next_mask"])[continues]
    arrivals, arrival = factorize_integers(arrival_codes)
    arrival_state, arrival_mask = np.divmod(np.array(arrivals, np.intp), len(masks))
    pairs = pair_at[arrival_state]
    feasible = stack_masks(masks, width)[arrival_mask]
    options = feasible & (pairs >= 0)

    default_values = np.tile(np.array(initial_q, float), (len(states), 1))
    keeps_untried = np.full(len(states), not tried_only)
    for state, values in presets.items():
        default_values[state], keeps_untried[state] = values, True
    untried_defaults = default_values[arrival_state].max(axis=1, where=feasible & ~options, initial=-np.inf)
    has_options, drops_untried = options.any(axis=1), ~keeps_untried[arrival_state]

    model = Model(
        states=states,
        pair_state=cells // width,
        pair_action=cells % width,
        weight=weight,
        reward=sum_by_index(source, outcomes["reward_sum"], len(cells)) / weight,
        source=source[continues],
        arrival=arrival.astype(np.intp),
        probability=probability[continues],
        carry=(probability * discount)[continues],
        option_arrival=np.nonzero(options)[0],
        option_pair=pairs[options].astype(np.intp),
        untried=np.where(has_options & drops_untried, -np.inf, untried_defaults),
        untried_defaults=untried_defaults,
        unknown=np.flatnonzero(~has_options & drops_untried),
        terminating=source[~continues],
        undiscounted=gamma == 1,
        caution=caution,
        noise=None,
    )
    if caution:
        every_arrival = np.full(len(source), -1)
        every_arrival[continues] = arrival
        mean = outcomes["reward_sum"] / outcomes["weight"]
        model.noise = Noise(source, every_arrival, discount, outcomes["weight"], mean, outcomes["spread"])
    return model


def stack_masks(masks: Sequence[Mask], width: int) -> Booleans:
    """Returns `masks` as a boolean array of shape `[masks, width]`."""
    return np.frombuffer(b"".join([mask or b"\1" * width for mask in masks]), bool).reshape(-1, width)


def sum_by_index(indices: Indices, values: Floats, size: int) -> Floats:
    """Returns `size` sums of `values`, grouped by `indices`."""
    return np.bincount(indices, values, size).astype(float, copy=False)


def extract_known_model(model: Model) -> tuple[Model, Booleans]:
    """Returns the model without the paths that leave the evidence, and which pairs remain in it.

    A known path terminates or, with a discount, continues indefinitely.
    """
    known = np.full(len(model.weight), not model.undiscounted)
    for _ in range(_MAX_LOOKAHEAD):
        has_known_future = np.zeros(len(model.untried), bool)
        has_known_future[model.option_arrival[known[model.option_pair]]] = True
        kept = has_known_future[model.arrival]
        before, known = known, np.zeros_like(known)
        known[model.terminating] = known[model.source[kept]] = True
        if np.array_equal(known, before):
            break
    remaining = 1 - sum_by_index(model.source[~kept], model.probability[~kept], len(known))
    options = before[model.option_pair]
    part = replace(
        model,
        source=model.source[kept],
        arrival=model.arrival[kept],
        carry=model.carry[kept] / remaining[model.source[kept]],
        option_arrival=model.option_arrival[options],
        option_pair=model.option_pair[options],
        untried=np.where(has_known_future, model.untried, 0),
    )
    return part, known
