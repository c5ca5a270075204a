"""Counterfactuals as records. Each precedes its real transition, and has that transition's state, mask and duration."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq_core.batches.batch import NO_MASK
from tabq_core.schema.transitions import NO_ACTION, Counterfactual


def insert_counterfactuals[S](
    transitions: NDArray[Any],
    rows: NDArray[np.int32],
    groups: Mapping[int, Sequence[Counterfactual[S]]],
    get_rows: Callable[[S], Sequence[int]],
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Returns `transitions` and `rows` with a record for each counterfactual.

    Args:
        transitions: The real transitions.
        rows: Their rows, shape `[transition, 2, tiling]`.
        groups: The counterfactuals by the index of their transition, in ascending order.
        get_rows: Returns a state's row in each tiling.
    """
    sizes = np.ones(len(transitions), np.intp)
    sizes[list(groups)] += np.array([len(group) for group in groups.values()], np.intp)
    ends = np.cumsum(sizes)
    transitions, rows = transitions.repeat(sizes), rows.repeat(sizes, axis=0)
    transitions["counterfactual_count"] = np.arange(len(transitions)) - (ends - sizes).repeat(sizes)
    transitions["is_counterfactual"] = True
    transitions["is_counterfactual"][ends - 1] = False
    selected, items = transitions["is_counterfactual"].copy(), [item for group in groups.values() for item in group]
    records, own_rows = transitions[selected], rows[selected]
    records["action"], records["reward"] = [item.action for item in items], [item.reward for item in items]
    records["terminated"] = records["ends"] = [item.next_state is None for item in items]
    records["next_action"] = NO_ACTION
    next_rows = np.array(
        [state if item.next_state is None else get_rows(item.next_state) for item, state in zip(items, own_rows[:, 0])]
    )
    records["next_mask"][records["terminated"] | (next_rows != own_rows[:, 1]).any(axis=1)] = NO_MASK
    transitions[selected], rows[selected, 1] = records, next_rows
    return transitions, rows


def has_valid_groups(transitions: NDArray[Any], rows: NDArray[np.int32], action_count: int) -> bool:
    """Returns whether each counterfactual precedes a real transition of its state, with an action of its own."""
    is_counterfactual, counts = transitions["is_counterfactual"], transitions["counterfactual_count"]
    if not is_counterfactual.any():
        return not counts.any()
    follows = is_counterfactual[:-1]
    pairs = np.cumsum(counts == 0) * action_count + transitions["action"]
    return bool(
        not is_counterfactual[-1]
        and counts[0] == 0
        and (counts[1:] == np.where(follows, counts[:-1] + 1, 0)).all()
        and (rows[1:, 0] == rows[:-1, 0])[follows].all()
        and np.diff(np.sort(pairs)).all()
    )
