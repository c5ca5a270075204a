"""A batch on the wire, as the Python client sends it: JSON, with each column of numbers as its bytes in base64."""

from binascii import a2b_base64, b2a_base64
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tabq_core import limits, version
from tabq_core.batches.batch import (
    NO_MASK,
    TRANSITION_DTYPE,
    Batch,
    create_default_transitions,
    find_invalid_transitions,
)
from tabq_core.batches.counterfactuals import has_valid_groups
from tabq_core.batches.state_keys import encode_scalar_keys
from tabq_core.errors import Conflict, create_field_error
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.schema.transitions import NO_ACTION

_BLOCK_RECORDS = 512  # which fit in the CPU's caches
_DEFAULT_WORDS = create_default_transitions(_BLOCK_RECORDS).view(np.uint64)
_FIELDS: Any = TRANSITION_DTYPE.fields


def pack_batch(spec: Spec, batch: Batch) -> dict[str, Any]:
    """Returns the wire form of `batch`. A column that holds only default values is omitted."""
    return {
        "version": version.VERSION,
        "fingerprint": spec.batch_spec.fingerprint,
        "count": len(batch),
        "states": orjson.Fragment(b"[%b]" % b",".join(batch.keys)),
        "streams": batch.streams,
        "rows": _encode_array(batch.rows),
        "masks": _encode_array(batch.masks),
        "transitions": {name: _encode_array(batch.transitions[name]) for name in _find_used_fields(batch.transitions)},
    }


def _find_used_fields(transitions: NDArray[Any]) -> list[str]:
    """Returns the fields in which some bit differs from the default. A pass for each would take four times as long."""
    words, differences = np.ascontiguousarray(transitions).view(np.uint64), np.zeros_like(_DEFAULT_WORDS)
    for start in range(0, len(words), len(differences)):
        block = words[start : start + len(differences)]
        differences[: len(block)] |= block ^ _DEFAULT_WORDS[: len(block)]
    flags = np.bitwise_or.reduce(differences.reshape(_BLOCK_RECORDS, -1)).tobytes()
    return [name for name, (dtype, offset) in _FIELDS.items() if any(flags[offset : offset + dtype.itemsize])]


def _encode_array(values: NDArray[Any]) -> orjson.Fragment:
    if values.dtype.kind == "i":  # in the fewest bytes, which the reader infers from the length
        values = values.astype(np.min_scalar_type(-int(values.max(initial=0)) - 1))
    return orjson.Fragment(b'"%b"' % b2a_base64(values.tobytes(), newline=False))


def unpack_batch(spec: Spec, payload: Any) -> Batch:
    """Returns the batch in `payload`, with every index checked, since the kernel checks none.

    Raises:
        Conflict: It was packed by an incompatible version, or for other actions or bins.
        InvalidRequest: It is malformed.
    """
    spec = spec.batch_spec
    version.check_versions(client=payload.get("version"))
    if payload.get("fingerprint") != spec.fingerprint:
        raise Conflict("packed: the agent now has other actions or bins; open it anew", "other_settings")
    try:
        batch = _decode_batch(spec, payload)
    except KeyError, TypeError, ValueError, AttributeError, IndexError:
        batch = None
    if batch is None or find_invalid_transitions(spec, batch, payload["transitions"]).any():
        raise create_field_error("packed", "this does not fit the agent; open the agent anew, or send `columns`")
    return batch


def _decode_batch(spec: Spec, payload: Any) -> Batch | None:
    count, streams = payload["count"], payload["streams"]
    if not (0 <= count <= limits.MAX_COLUMN_LENGTH and type(payload["states"]) is list and type(streams) is list):
        return None
    keys = encode_scalar_keys(payload["states"]) or list(map(encode_state_key, payload["states"]))
    masks = np.frombuffer(bytearray(a2b_base64(payload["masks"])), np.uint8).reshape(-1, spec.width)
    rows = _decode_array(payload["rows"], np.dtype(np.int32), count * 2 * spec.tilings).astype(np.int32)
    transitions = create_default_transitions(count)
    columns = {name: transitions[name][:1] for name in TRANSITION_DTYPE.names or ()}  # one default stands for all
    for name, text in payload["transitions"].items():
        transitions[name] = columns[name] = _decode_array(text, TRANSITION_DTYPE[name], count)
    ranges: list[tuple[NDArray[Any], int, int]] = [
        (rows, 0, len(keys)),
        (masks, 0, 2),
        (columns["action"], 0, spec.width),
        (columns["next_action"], NO_ACTION, spec.width),
        (columns["mask"], NO_MASK, len(masks)),
        (columns["next_mask"], NO_MASK, len(masks)),
        (columns["stream"], 0, len(streams)),
    ]
    if any(values.size and not low <= values.min() <= values.max() < high for values, low, high in ranges):
        return None
    if (columns["terminated"] > columns["ends"]).any() or not all(len(name.encode()) <= 512 for name in streams):
        return None
    rows = rows.reshape(count, 2, spec.tilings)
    has_groups = columns["is_counterfactual"].any() or columns["counterfactual_count"].any()
    if has_groups and not has_valid_groups(transitions, rows, spec.width):
        return None
    return Batch(keys, rows, transitions, masks, streams)


def _decode_array(text: str, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    data = a2b_base64(text)
    if dtype.kind == "i":
        dtype = np.dtype(f"<i{min(4, len(data) // count) if count else 1}")
    values = np.frombuffer(data, np.uint8) > 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    return values.reshape(count)
