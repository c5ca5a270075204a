"""Validated transitions as arrays, and their division into batches that fit a request."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tabq_core import limits
from tabq_core.errors import Error, create_too_large_error
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import EXTRA_FIELDS, FIELDS, NO_ACTION

NO_MASK = -1
_MAX_LISTED_VALUES = 16  # up to which a list is faster than the calls to NumPy
TRANSITION_DTYPE = np.dtype(
    [(name, "f8") for name in ("reward", "duration", "weight")]
    + [(name, "i4") for name in ("action", "next_action", "mask", "next_mask", "stream", *EXTRA_FIELDS)]
    # A step's counterfactuals are the records just before its real transition. This counts those before the record.
    + [("counterfactual_count", "i4"), ("is_counterfactual", "?")]
    + [("clipped", "i2")]  # as in EncodedState
    # frozen: an actor observed it while it knew the agent to be frozen.
    + [(name, "?") for name in ("terminated", "ends", "frozen")],
    align=True,
)
DEFAULT_TRANSITION = np.zeros(1, TRANSITION_DTYPE)
DEFAULT_TRANSITION[["duration", "weight", "next_action", "mask", "next_mask"]] = 1, 1, NO_ACTION, NO_MASK, NO_MASK

FieldLocator = Callable[[str, int], str]  # the words that an error begins with, given a field and an index


def locate_in_list(field: str, index: int) -> str:
    """Returns the path of a field in a list of transitions."""
    return f"transitions[{index}].{field}"


def locate_in_columns(field: str, index: int) -> str:
    """Returns the path of a field in a mapping of columns."""
    return f"columns.{field}[{index}]"


def locate_error(error: Error, locator: FieldLocator, index: int) -> Error:
    """Returns `error`, which names a field of one transition, as an error about transition `index` of a batch."""
    field = error.field or ""
    return error.replace(detail=locator(field, index) + error.detail[len(field) :], index=index)


def create_default_transitions(count: int) -> NDArray[Any]:
    """Returns `count` writable copies of `DEFAULT_TRANSITION`."""
    return np.frombuffer(
        bytearray(DEFAULT_TRANSITION.tobytes()) * count, TRANSITION_DTYPE
    )  # many times as fast as assigning records


@dataclass
class Batch:
    """Validated transitions, with the keys, masks and streams that they index."""

    keys: list[bytes]  # of the rows that it touches
    rows: NDArray[np.int32]  # [transition, state or next state, tiling], into `keys`. After an end, the state again
    transitions: NDArray[Any]  # a TRANSITION_DTYPE record per transition
    masks: NDArray[np.uint8]  # [mask, action]; the transitions' `mask` and `next_mask` point into it
    streams: list[str]  # the transitions' `stream` points into it
    raw: Batch | None = None  # for an agent that keeps experience: the same transitions, with their raw states

    def __len__(self) -> int:
        return len(self.transitions)

    def count_steps(self, end: int | None = None) -> int:
        """Returns the number of real transitions among the records before index `end`, or among all."""
        return self._step_count if end is None else _count_real_transitions(self.transitions[:end])

    @cached_property
    def _step_count(self) -> int:
        return _count_real_transitions(self.transitions)

    def part(self, selection: slice | NDArray[Any]) -> Batch:
        """Returns a copy of the selected transitions, with only the keys, masks and streams that they use."""
        transitions = self.transitions[selection].copy()
        keys, rows = factorize_integers(self.rows[selection])
        streams, transitions["stream"] = factorize_integers(transitions["stream"])
        masks = self.masks[:0].copy()
        if len(transitions) and max(transitions["mask"].max(), transitions["next_mask"].max()) > NO_MASK:
            used, codes = factorize_integers(np.concatenate([[NO_MASK], transitions["mask"], transitions["next_mask"]]))
            masks, (transitions["mask"], transitions["next_mask"]) = self.masks[used[1:]], codes[1:].reshape(2, -1) - 1
        return Batch(
            [self.keys[index] for index in keys], rows, transitions, masks, [self.streams[index] for index in streams]
        )

    def get_updated_keys(self) -> list[bytes]:
        """Returns the keys of the rows that learning this batch updates."""
        return list(compress(self.keys, np.bincount(self.rows[:, 0].ravel()).tolist()))

    def records(self, spec: Spec) -> Iterator[dict[str, Any]]:
        """Yields each transition as a readable dictionary. `in_bins` marks states that are bin indices."""
        states, masks = list(map(orjson.loads, self.keys)), self.masks.tolist()
        counterfactuals: list[dict[str, Any]] = []
        for values, rows in zip(self.transitions.tolist(), self.rows.tolist()):
            transition = dict(zip(self.transitions.dtype.names or (), values))
            state, next_state = (
                [states[row] for row in tiles] if len(tiles) > 1 else states[tiles[0]] for tiles in rows
            )
            record = {"state": state, "action": spec.actions[transition["action"]], "reward": transition["reward"]}
            record |= {"terminated": True} if transition["terminated"] else {"next_state": next_state}
            if transition["is_counterfactual"]:
                counterfactuals.append({name: value for name, value in record.items() if name != "state"})
                continue
            extras = {
                "counterfactuals": counterfactuals or False,
                "truncated": transition["ends"] > transition["terminated"],
                **{name: transition[name] >= 0 and masks[transition[name]] for name in ("mask", "next_mask")},
                **{name: transition[name] != 1 and transition[name] for name in ("duration", "weight")},
                "next_action": transition["next_action"] >= 0 and spec.actions[transition["next_action"]],
                "stream": self.streams[transition["stream"]][-limits.MAX_STREAM_NAME_LENGTH :] or False,
                **{name: labels[transition[name]] for name, labels in spec.extra_fields.items()},
                "in_bins": bool(spec.batch_spec.bins),
            }
            counterfactuals = []
            yield record | {name: value for name, value in extras.items() if value is not False}

    def check_size(self, spec: Spec) -> None:
        """Raises `InvalidRequest` if the batch exceeds a limit on one request."""
        check_q_value_count(len(self.keys) * spec.values_per_row)
        if len(self) > (max_count := get_max_transitions(spec)):
            raise create_too_large_error(
                f"{len(self):,} transitions are over this agent's limit of {max_count:,}; split the batch"
            )
        if spec.traced and len(self.streams) > limits.MAX_STREAMS_PER_REQUEST:
            raise create_too_large_error(
                f"stream: {len(self.streams):,} are over the limit of {limits.MAX_STREAMS_PER_REQUEST:,}; "
                "split the batch"
            )

    def get_request_fraction(self, spec: Spec) -> float:
        """Returns the batch's size as a fraction of the tightest request limit."""
        max_bytes = (
            sum(map(len, self.keys)) + len(self.keys) + 1.4 * (self.masks.size + len(self) * TRANSITION_DTYPE.itemsize)
        )
        return max(
            len(self) / get_max_transitions(spec),
            len(self.keys)
            * spec.values_per_row
            / limits.MAX_Q_VALUES
            * (2 if spec.settings.trace else 1),  # traces have rows too
            len(self.streams) / limits.MAX_STREAMS_PER_REQUEST,
            (max_bytes + 1.4 * self.rows.nbytes) / (limits.MAX_BODY_BYTES - 2**18),
        )

    def pieces(self, spec: Spec) -> Iterator[Batch]:
        """Yields consecutive batches that are each within every request limit."""
        excess = self.get_request_fraction(spec)
        if excess <= 1 or self.count_steps() <= 1:
            yield self
            return
        first_indices = np.flatnonzero(self.transitions["counterfactual_count"] == 0)
        starts = first_indices[:: -(-len(first_indices) // int(excess + 1))].tolist()
        for start, end in pairwise([*starts, len(self)]):
            yield from self.part(slice(start, end)).pieces(spec)


def _count_real_transitions(transitions: NDArray[Any]) -> int:
    return len(transitions) - int(np.count_nonzero(transitions["is_counterfactual"]))


def estimate_work(spec: Spec) -> int:
    """Returns an upper estimate of one transition's cost, in accesses to a Q-value."""
    # A trace entry is updated in each tiling. Without tilings its row is also scanned, four values at a time.
    entry_work = 4 * spec.tilings + (spec.width // 4 if spec.tilings == 1 else 0)
    fade_steps = 5 / (1 - spec.settings.trace + 1e-9)  # trace**fade_steps is below the weight at which entries drop
    trace_length = int(min(spec.max_trace_length, fade_steps)) if spec.traced else 0
    pivot_count = 2 * spec.values_per_row // spec.width if spec.extra_fields else 1  # of a linear program
    return spec.values_per_row * pivot_count * spec.tilings + trace_length * entry_work


def get_max_transitions(spec: Spec) -> int:
    """Returns the maximum number of transitions in one request."""
    max_count = min(limits.MAX_COLUMN_LENGTH, limits.MAX_WORK // estimate_work(spec))
    if spec.keeps_experience:  # the batch is raw, and each of its states may have rows of its own in every tiling
        return min(max_count, max(1, limits.MAX_Q_VALUES // (4 * spec.width * spec.settings.tilings)))
    return max_count


def check_q_value_count(count: int) -> None:
    """Raises `InvalidRequest` if `count` exceeds `MAX_Q_VALUES`."""
    if count > limits.MAX_Q_VALUES:
        raise create_too_large_error(
            f"the request touches {count:,} Q-values, over the limit of {limits.MAX_Q_VALUES:,}; split it"
        )


def factorize_integers(values: NDArray[Any]) -> tuple[list[int], NDArray[np.int32]]:
    """Returns the sorted distinct values, and each value's index among them."""
    if values.size <= _MAX_LISTED_VALUES:
        items = values.ravel().tolist()
        distinct = sorted(map(int, set(items)))
        return distinct, np.array(list(map(distinct.index, items)), np.int32).reshape(values.shape)
    low, high = int(values.min()), int(values.max())
    if high - low > 4 * values.size + 1000 or high >= 2**63:
        unique, indices = np.unique(values, return_inverse=True)
        return unique.tolist(), indices.reshape(values.shape).astype(np.int32)
    if low == high:
        return [low], np.zeros(values.shape, np.int32)
    offsets = np.subtract(values, low, dtype=np.intp, casting="unsafe")  # a narrow range needs no sort
    present = np.zeros(high - low + 1, bool)
    present[offsets] = True
    return (present.nonzero()[0] + low).tolist(), (present.cumsum(dtype=np.int32) - 1).take(offsets)


def find_invalid_transitions(spec: Spec, batch: Batch, fields: Container[str] = FIELDS) -> NDArray[np.bool_]:
    """Returns a flag for each transition that `validate_transition` would reject.

    This is the vectorized form of its checks. Each index in `batch` must be in range or negative. A weight or
    duration is checked only if it is in `fields`, so leave out those that have their defaults.
    """
    transitions = batch.transitions
    reward, duration, weight, terminated = (
        transitions[name] for name in ("reward", "duration", "weight", "terminated")
    )
    is_valid: NDArray[np.bool_] = np.isfinite(reward) & (transitions["action"] >= 0)
    if "weight" in fields:
        is_valid &= (weight > 0) & (weight <= 2**53)
    if "duration" in fields:
        is_valid &= np.isfinite(duration) & (duration >= 0 if spec.average_reward else duration > 0)
    for name, labels in spec.extra_fields.items():
        is_valid &= (transitions[name] >= 0) & (transitions[name] < len(labels))
    if spec.counterfactual_conflict:
        is_valid &= ~transitions["is_counterfactual"]
    if spec.on_policy:
        is_valid &= terminated | (transitions["next_action"] != NO_ACTION)
    if len(batch.masks):
        mask, next_mask, next_action = transitions["mask"], transitions["next_mask"], transitions["next_action"]
        is_valid &= (mask < 0) | (batch.masks[mask.clip(0), transitions["action"].clip(0)] > 0)
        is_valid &= (next_mask < 0) | (~terminated & (batch.masks.max(axis=1) > 0)[next_mask.clip(0)])
        is_valid &= (next_mask < 0) | (next_action < 0) | (batch.masks[next_mask.clip(0), next_action.clip(0)] > 0)
    return ~is_valid
