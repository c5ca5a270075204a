"""The tallies that an agent with `remember` keeps for each outcome of an action, in their stored format."""

from array import array
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tabq_core import limits
from tabq_core.batches.batch import Batch
from tabq_core.schema.encoding import EncodedState
from tabq_core.schema.transitions import ValidatedTransition

Outcomes = dict[bytes, bytes]  # from an outcome's key to its packed tally

LAST_MASK = b"?"  # as a next mask: whichever was last reported for the next state, at the time of the plan
# A tally is doubles: these three, and then, if the outcome's durations vary, pairs of a duration and its weight.
WEIGHT, REWARD_SUM, SPREAD, DURATIONS = range(4)
_MAX_DURATIONS, _CONDENSED_DURATIONS = 64, 32
_ENDED = b"", b"", 1.0  # after an end there is nothing to discount
_DURATION_TEXTS = np.array([b"1.0", b""], object)  # in a key, by whether the tally holds the durations


# The fields of an outcome's key: its state; its action; its next state, empty if it terminated; its next mask, empty
# if there was none; and its duration, empty if the tally has them.
_NAME = b"%b\n%d\n%b\n%b\n%b"  # canonical JSON holds no line feed


def pack_outcome(state: bytes, action: int, next_state: bytes, next_mask: bytes, duration: float | None) -> bytes:
    """Returns the key of the outcome with these fields."""
    return _NAME % (state, action, next_state, next_mask, b"" if duration is None else b"%r" % duration)


def get_outcome_key(transition: ValidatedTransition[EncodedState]) -> bytes:
    """Returns the key of a transition's outcome."""
    next_mask = transition.next_mask or (LAST_MASK if transition.mask else b"")
    after = (
        (transition.next_state.keys[0], next_mask, 1.0 if transition.duration == 1 else None)
        if transition.next_state
        else _ENDED
    )
    return pack_outcome(transition.state.keys[0], transition.action, *after)


def get_outcome_keys(batch: Batch) -> list[bytes]:
    """Returns `get_outcome_key` for each transition of `batch`."""
    keys, transitions = np.array([*batch.keys, b""], object), batch.transitions
    masks = np.array([*map(bytes, batch.masks), LAST_MASK, b""], object)
    ended = transitions["terminated"]
    next_states, next_masks = batch.rows[:, 1, 0].copy(), transitions["next_mask"].copy()
    next_states[ended] = -1
    next_masks[(transitions["mask"] >= 0) & (next_masks < 0) & ~ended] = -2
    timed = (transitions["duration"] != 1) & ~ended
    columns = (
        keys[batch.rows[:, 0, 0]],
        _get_action_texts()[transitions["action"]],
        keys[next_states],
        masks[next_masks],
        _DURATION_TEXTS[timed.view(np.uint8)],
    )
    return list(map(b"\n".join, zip(*(column.tolist() for column in columns))))


@cache
def _get_action_texts() -> NDArray[np.object_]:
    return np.array([b"%d" % action for action in range(limits.MAX_ACTIONS)], object)


def get_duration_weights(tally: list[float] | array[float]) -> dict[float, float]:
    """Returns the weight of each duration in `tally`."""
    return dict(zip(tally[DURATIONS::2], tally[DURATIONS + 1 :: 2]))


def add_duration(tally: list[float], duration: float, weight: float) -> None:
    """Adds `weight` to `duration` in `tally`, and condenses its durations if they are too many."""
    known = tally[DURATIONS::2]
    if duration in known:
        tally[DURATIONS + 2 * known.index(duration) + 1] += weight
        return
    tally += duration, weight
    if len(known) >= _MAX_DURATIONS:
        tally[DURATIONS:] = [
            number for pair in _condense_durations(get_duration_weights(tally)).items() for number in pair
        ]


def _condense_durations(durations: dict[float, float]) -> dict[float, float]:
    """Returns fewer durations with almost the same mean discount under every gamma, since gamma may change.

    They are the Gauss quadrature of the logarithms, by Lanczos's method, so n of them keep the first 2n moments.
    """
    logs, weights = np.log(list(durations)), np.array(list(durations.values()))
    total = weights.sum()
    centre = logs @ weights / total
    logs -= centre
    basis = np.sqrt(weights / total)[None]
    while len(basis) < _CONDENSED_DURATIONS:
        vector = whole = logs * basis[-1]
        for _ in range(2):  # the second pass takes out the rounding of the first
            vector = vector - (basis @ vector) @ basis
        if (size := np.linalg.norm(vector)) <= 1e-10 * np.linalg.norm(whole):
            break
        basis = np.vstack([basis, vector / size])
    nodes, vectors = np.linalg.eigh(basis * logs @ basis.T)
    condensed: dict[float, float] = {}
    for duration, weight in zip(np.exp(nodes + centre).tolist(), (total * vectors[0] ** 2).tolist()):
        if weight and duration:
            condensed[duration] = condensed.get(duration, 0.0) + weight
    return condensed
