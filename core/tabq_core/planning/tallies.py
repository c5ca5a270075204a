"""An agent's outcomes as arrays, with numbers for their states and masks."""

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq_core.batches.outcomes import DURATIONS, REWARD_SUM, SPREAD, WEIGHT, Outcomes, get_duration_weights
from tabq_core.planning.model import OUTCOME
from tabq_core.text_columns import StringIndex, TextColumn

_NAME_FIELDS = ["state", "action", "next_state", "next_mask", "duration"]


@dataclass
class Tallies:
    """All outcomes of an agent, with the states and masks that they index."""

    outcomes: NDArray[Any]  # an OUTCOME for each outcome and each of its durations
    rank: NDArray[np.uint32]  # orders them in a way that does not depend on how they came
    states: list[bytes]
    masks: list[bytes]


class PackedPage:
    """A page of outcomes in a few large objects, instead of two small objects per outcome."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.names = b"\n".join(outcomes)
        tallies = list(outcomes.values())
        sums, size = b"".join(tallies), 8 * DURATIONS
        self.durations: dict[int, dict[float, float]] = {}  # by index, of the outcomes whose durations vary
        if len(sums) > size * len(tallies):
            sums = b"".join([tally[:size] for tally in tallies])
            self.durations = {
                index: get_duration_weights(array("d", tally))
                for index, tally in enumerate(tallies)
                if len(tally) > size
            }
        self.sums = np.frombuffer(sums).reshape(-1, DURATIONS)

    def split_names(self) -> list[TextColumn]:
        """Returns a column for each field of the outcomes' keys. The page must not be empty."""
        fields = TextColumn.from_lines(self.names)
        return [fields[index :: len(_NAME_FIELDS)] for index in range(len(_NAME_FIELDS))]


def unpack_tallies(pages: list[PackedPage]) -> Tallies:
    """Returns the outcomes in `pages`, which may overlap."""
    pages = [page for page in pages if page.names]
    count = sum(len(page.sums) for page in pages)
    outcomes, rank, first = np.empty(count, OUTCOME), np.empty(count, np.uint32), 0
    # Numbered as they come: no value of a plan depends on the numbering. Termination has the empty key, and is -1.
    states, masks = StringIndex(), StringIndex()
    states.add_strings(TextColumn.from_list([b""]))
    varied: dict[int, dict[float, float]] = {}
    for page in pages:
        state, action, next_state, next_mask, duration = page.split_names()
        part = outcomes[first : first + len(state)]
        part["state"], part["next_state"] = states.add_strings(state) - 1, states.add_strings(next_state) - 1
        part["action"], part["next_mask"] = action.parse_integers(), masks.add_strings(next_mask)
        texts, codes = duration.factorize()
        part["duration"] = np.array([float(text or 0) for text in texts.to_list()])[codes]
        part["weight"], part["reward_sum"], part["spread"] = page.sums[:, [WEIGHT, REWARD_SUM, SPREAD]].T
        rank[first : first + len(state)] = TextColumn(page.names, state.starts, duration.ends).compute_crc32()
        varied |= {first + index: weights for index, weights in page.durations.items()}
        first += len(state)
    if (repeats := _find_duplicates(outcomes, rank)) or varied:
        outcomes, rank = _expand_durations(outcomes, rank, varied | {index: {} for index in repeats})
    return Tallies(outcomes, rank, states.to_column().to_list()[1:], masks.to_column().to_list())


def _find_duplicates(outcomes: NDArray[Any], rank: NDArray[np.uint32]) -> list[int]:
    """Returns the indices of duplicate outcomes. Only those that share a state and a rank are compared."""
    codes = outcomes["state"] << 32 | rank
    ordered = np.sort(codes)
    suspects = np.flatnonzero(np.isin(codes, ordered[1:][ordered[1:] == ordered[:-1]]))
    _, firsts = np.unique(outcomes[suspects][_NAME_FIELDS], return_index=True)
    return list(np.delete(suspects, firsts).tolist())


def _expand_durations(
    outcomes: NDArray[Any], rank: Any, weights: dict[int, dict[float, float]]
) -> tuple[NDArray[Any], Any]:
    """Replaces the outcome at each index in `weights` with one outcome per duration."""
    source = np.array([index for index, each in weights.items() for _ in each], np.intp)
    parts = outcomes[source]
    share = np.array([weight for each in weights.values() for weight in each.values()]) / parts["weight"]
    parts["duration"] = [duration for each in weights.values() for duration in each]
    for field in ("weight", "reward_sum", "spread"):
        parts[field] *= share
    kept = np.delete(np.arange(len(outcomes)), list(weights))
    return np.concatenate([outcomes[kept], parts]), np.concatenate([rank[kept], rank[source]])
