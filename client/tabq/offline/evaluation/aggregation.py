"""Aggregates steps by fold and outcome, so that memory grows with distinct outcomes and not with rows."""

from collections.abc import Iterable

import numpy as np

from tabq.offline.evaluation.steps import Records
from tabq_core.planning.model import OUTCOME, Indices, sum_by_index

FOLD_COUNT = 5
GROUP_COUNT = 2000  # of episodes, each within one fold. Scores are summed by group, so they too take bounded memory.
_AGGREGATE = np.dtype([*OUTCOME.descr, ("fold", np.intp), ("discount_sum", float)])


def assign_groups(episodes: Indices) -> Indices:
    """Returns the group of each of `episodes`. Random offsets keep periodic logs from aligning with the folds."""
    run = episodes // FOLD_COUNT
    offsets = np.random.default_rng(0).integers(FOLD_COUNT, size=GROUP_COUNT)
    groups: Indices = (run * FOLD_COUNT + (episodes + offsets[run % GROUP_COUNT]) % FOLD_COUNT) % GROUP_COUNT
    return groups


def pack_indices(high: Indices, low: Indices) -> Indices:
    """Packs two 32-bit indices, `high` and `low`, into one sortable integer."""
    return high << 32 | low


def aggregate_steps(chunks: Iterable[Records], gamma: float) -> Records:
    """Sums steps by fold and outcome.

    Args:
        chunks: Arrays of `STEP` records.
        gamma: The discount factor.

    Returns:
        One record per fold, pair, next state and next mask.
    """
    parts: list[Records] = [np.empty(0, _AGGREGATE)]
    for steps in chunks:
        outcome_rows = np.zeros(len(steps), _AGGREGATE)
        for name in ("state", "action", "next_state", "next_mask"):
            outcome_rows[name] = steps[name]
        outcome_rows["fold"] = assign_groups(steps["episode"]) % FOLD_COUNT
        outcome_rows["weight"], outcome_rows["reward_sum"], outcome_rows["discount_sum"] = (
            1,
            steps["reward"],
            gamma ** steps["duration"],
        )
        parts.append(outcome_rows)
        if sum(map(len, parts)) > 2 * len(parts[0]):
            parts = [merge_outcomes(np.concatenate(parts), gamma)]
    return merge_outcomes(np.concatenate(parts), gamma)


def merge_outcomes(outcomes: Records, gamma: float, by_fold: bool = True) -> Records:
    """Sums the records that share a pair, next state and next mask.

    Args:
        outcomes: Aggregated outcomes.
        gamma: The discount factor.
        by_fold: Whether folds stay separate.

    Returns:
        The merged records.
    """
    _, pair = np.unique(pack_indices(outcomes["state"], outcomes["action"]), return_inverse=True)
    _, arrival = np.unique(pack_indices(outcomes["next_state"], outcomes["next_mask"]), return_inverse=True)
    distinct, inverse = np.unique(
        pack_indices(pair * FOLD_COUNT + outcomes["fold"] * by_fold, arrival), return_inverse=True
    )
    representatives = np.empty(len(distinct), np.intp)
    representatives[inverse] = np.arange(len(inverse))
    total = outcomes.take(representatives)
    for name in ("weight", "reward_sum", "discount_sum"):
        total[name] = sum_by_index(inverse, outcomes[name], len(total))
    deviations = outcomes["reward_sum"] / outcomes["weight"] - (total["reward_sum"] / total["weight"])[inverse]
    total["spread"] = sum_by_index(inverse, outcomes["spread"] + outcomes["weight"] * deviations**2, len(total))
    with np.errstate(divide="ignore"):  # the one duration that has the mean discount
        total["duration"] = np.log(total["discount_sum"] / total["weight"]) / np.log(gamma) if 0 < gamma < 1 else 1
    return total
