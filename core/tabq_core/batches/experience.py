"""Raw transitions as stored records, and their encoding under an agent's current bins.

A *raw* batch has one tiling, and its keys are the states as the caller sent them, in canonical JSON. A record is
three lines: the state, the next state (empty after a termination), and a JSON array of the other fields.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import orjson

from tabq_core import limits
from tabq_core.batches.batch import (
    NO_MASK,
    Batch,
    FieldLocator,
    create_default_transitions,
    locate_error,
    locate_in_list,
)
from tabq_core.errors import InvalidRequest
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import NO_ACTION

RECORD_FIELDS = (
    "state",
    "action",
    "reward",
    "next_state",
    "terminated",
    "truncated",
    "mask",
    "next_mask",
    "duration",
    "weight",
    "next_action",
    "stream",
)
_NUMBER_FIELDS = ("action", "reward", "ends", "duration", "weight", "next_action")


def get_record_keys(start: int, end: int) -> list[bytes]:
    """Return the fields of the records with these numbers. A record's number is the agent's `steps` before it."""
    return [b"%d" % number for number in range(start, end)]


def get_record_range(spec: Spec, counters: Any) -> range:
    """Return the numbers of the records that an agent with these counters holds."""
    steps = int(counters["steps"])
    return range(max(int(counters["experience_start"]), steps - spec.settings.experience_capacity), steps)


def build_raw_rows(states: Iterable[bytes]) -> tuple[list[bytes], Any]:
    """Return the `keys` and `rows` of a raw batch, given each transition's state and then its next state."""
    indices: dict[bytes, int] = {}
    rows = [indices.setdefault(state, len(indices)) for state in states]
    return list(indices), np.array(rows, np.int32).reshape(-1, 2, 1)


def pack_record(state: bytes, next_state: bytes, *fields: Any) -> bytes:
    """Return one record. `fields` are those of `_NUMBER_FIELDS`, the two masks as lists or None, and the stream."""
    return b"%b\n%b\n%b" % (state, next_state, orjson.dumps(fields))


def pack_records(raw: Batch, keeps_streams: bool) -> list[bytes]:
    """Return the record of each transition of a raw batch."""
    keys, masks, names = raw.keys, [*raw.masks.tolist(), None], ("terminated", "mask", "next_mask", "stream")
    columns = (raw.transitions[name].tolist() for name in (*names, *_NUMBER_FIELDS))
    streams = raw.streams if keeps_streams else [""] * len(raw.streams)
    return [
        pack_record(
            keys[state], b"" if terminated else keys[after], *numbers, masks[mask], masks[next_mask], streams[stream]
        )
        for ((state,), (after,)), terminated, mask, next_mask, stream, *numbers in zip(raw.rows.tolist(), *columns)
    ]


def record_to_json(spec: Spec, record: bytes) -> dict[str, Any]:
    """Return a record as a transition with every field of `RECORD_FIELDS`."""
    state, next_state, fields = record.split(b"\n")
    action, reward, ends, duration, weight, next_action, mask, next_mask, stream = orjson.loads(fields)
    values = orjson.loads(state), spec.actions[action], reward, orjson.loads(next_state or b"null"), not next_state
    next_label = None if next_action == NO_ACTION else spec.actions[next_action]
    others = ends and bool(next_state), mask, next_mask, duration, weight, next_label, stream or None
    return dict(zip(RECORD_FIELDS, values + others))


def records_to_columns(spec: Spec, records: Iterable[bytes]) -> dict[str, list[Any]]:
    """Return records as columns that `learn` accepts."""
    transitions = [record_to_json(spec, record) for record in records]
    columns = {name: [transition[name] for transition in transitions] for name in RECORD_FIELDS}
    # An actor's streams have long names.
    return columns | {"stream": [name and name[-limits.MAX_STREAM_NAME_LENGTH :] for name in columns["stream"]]}


def unpack_records(records: Sequence[bytes], action_count: int) -> Batch:
    """Return the raw batch of these records."""
    lines = b"\n".join(records).split(b"\n") if records else []
    states, next_states, transitions = lines[::3], lines[1::3], create_default_transitions(len(records))
    keys, rows = build_raw_rows(
        chain.from_iterable((state, after or state) for state, after in zip(states, next_states))
    )
    transitions["terminated"] = [not after for after in next_states]
    columns = list(zip(*orjson.loads(b"[%b]" % b",".join(lines[2::3])))) or [()] * (len(_NUMBER_FIELDS) + 3)
    for name, column in zip(_NUMBER_FIELDS, columns):
        transitions[name] = column
    masks: dict[bytes, int] = {}
    streams: dict[str, int] = {}
    for name, column in zip(("mask", "next_mask"), columns[-3:-1]):
        transitions[name] = [masks.setdefault(bytes(mask), len(masks)) if mask else NO_MASK for mask in column]
    transitions["stream"] = [streams.setdefault(stream, len(streams)) for stream in columns[-1]]
    flags = np.frombuffer(bytearray().join(masks), np.uint8).reshape(-1, action_count)
    return Batch(keys, rows, transitions, flags, list(streams) or [""])


def encode_batch(spec: Spec, raw: Batch, locator: FieldLocator = locate_in_list, first_index: int = 0) -> Batch:
    """Return the batch that a raw one is under the agent's current bins.

    Raises:
        InvalidRequest: A state does not fit the bins. `locator` and `first_index` name its transition.
    """
    if not spec.bins:
        return replace(raw, raw=raw)
    encoded = []
    for key_index, state in enumerate(orjson.loads(b"[%b]" % b",".join(raw.keys))):
        try:
            encoded.append(spec.encode_bins(state, "state"))
        except InvalidRequest as error:
            raise locate_error(error, locator, first_index + int((raw.rows == key_index).argmax()) // 2) from None
    indices: dict[bytes, int] = {}
    tiles = np.array([[indices.setdefault(key, len(indices)) for key in each.keys] for each in encoded], np.int32)
    transitions = raw.transitions.copy()
    transitions["clipped"] = np.array([each.clipped for each in encoded], np.int16)[raw.rows[:, 0, 0]]
    rows = tiles.reshape(-1, spec.tilings)[raw.rows[:, :, 0]]
    return Batch(list(indices), rows, transitions, raw.masks, raw.streams, raw)
