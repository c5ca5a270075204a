"""Converts columns to a batch. Each distinct value is checked once; `validate_transition` raises any error."""

import pickle
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tabq_core.batches.batch import (
    NO_MASK,
    Batch,
    FieldLocator,
    create_default_transitions,
    factorize_integers,
    find_invalid_transitions,
    locate_error,
    locate_in_columns,
    locate_in_list,
)
from tabq_core.batches.counterfactuals import insert_counterfactuals
from tabq_core.batches.state_keys import encode_scalar_keys
from tabq_core.errors import Error, InvalidRequest, create_field_error, truncate_repr
from tabq_core.schema.encoding import EncodedState, Encoder
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import to_plain_value
from tabq_core.schema.transitions import (
    EXTRA_FIELDS,
    FIELDS,
    TRANSITION,
    ValidatedTransition,
    as_duration,
    as_flag,
    as_label_index,
    as_next_action,
    as_reward,
    as_stream,
    as_weight,
    validate_transition,
)
from tabq_core.schema.validation import validate

Column = Sequence[Any] | NDArray[Any]

_INVALID = -2  # instead of an index
_DURATION_TYPES = timedelta, np.timedelta64
_NEXT_FIELDS = "next_action", "next_mask"  # absent (-1) after termination
_VECTOR_FIELDS = "state", "next_state", "mask", "next_mask"
_REQUIRED = {"state", "action", "reward"}


def check_records(spec: Spec, records: Sequence[Mapping[str, Any]], encode: Encoder | None = None) -> Batch:
    """Like `check_columns`, for a list of transitions."""
    try:
        fields = _REQUIRED.union(*records)
        if not fields.issubset(FIELDS):
            raise TypeError
        columns = {field: [record.get(field) for record in records] for field in fields}
    except TypeError, AttributeError:
        validated = [_validate_record(record, index) for index, record in enumerate(records)]
        return check_records(spec, validated, encode)
    return check_columns(spec, columns, locate_in_list, encode)


def _validate_record(record: Any, index: int) -> Mapping[str, Any]:
    if not isinstance(record, Mapping):
        raise InvalidRequest(
            f"transitions[{index}]: must be a dictionary of a transition's fields (got {truncate_repr(record)})"
        )
    try:
        return validate(TRANSITION, dict(record))
    except Error as error:
        raise locate_error(error, locate_in_list, index) from None


def check_columns(
    spec: Spec, columns: Mapping[str, Any], locator: FieldLocator = locate_in_columns, encode: Encoder | None = None
) -> Batch:
    """Validates columns of transitions.

    Args:
        spec: The agent's spec.
        columns: A list or an array for each field, with None where a transition lacks the field.
        locator: Formats the path of an invalid value.
        encode: Replaces `spec.encode`, except for states that are integers or strings.

    Returns:
        The batch.

    Raises:
        InvalidRequest: A column or a transition is invalid. `field` and `index` identify the first invalid value.
    """
    spec = spec.batch_spec
    columns, encode = _normalize_columns(columns), encode or spec.encode
    transitions, masks, streams, invalid = _convert_fields(spec, columns)
    # Together, since most next states are states too, and each is then encoded once.
    states, codes = _factorize_column(_concatenate_columns(columns["state"], columns.get("next_state")))
    codes = np.stack([codes[: len(transitions)], codes[len(transitions) :]], axis=1)
    ended = np.flatnonzero(transitions["terminated"] if "terminated" in columns else [])
    codes[ended, 1] = codes[ended, 0]
    if keys := not spec.bins and encode_scalar_keys(states):
        rows = codes[:, :, None]
    else:
        keys, tiles, clipped = _encode_states(states, encode, spec.tilings)
        rows, transitions["clipped"] = tiles.take(codes, axis=0), clipped.take(codes[:, 0])
        invalid |= (rows[:, 0, 0] < 0) | (rows[:, 1, 0] < 0)

    batch = Batch(keys, rows, transitions, masks, streams)
    invalid |= find_invalid_transitions(spec, batch, columns)
    valid_count = int(invalid.argmax()) if invalid.any() else len(invalid)
    groups = {
        index: group
        for index, items in enumerate(columns.get("counterfactuals", ())[:valid_count])
        if items is not None and (group := _validate_row(spec, encode, columns, locator, index).counterfactuals)
    }
    if valid_count < len(invalid):
        _validate_row(spec, encode, columns, locator, valid_count)
        error = create_field_error("next_action", "required for `sarsa` in a batch, unless `terminated` is true")
        raise locate_error(error, locator, valid_count)
    if groups:
        indices = {key: index for index, key in enumerate(keys)}
        transitions, rows = insert_counterfactuals(
            transitions, rows, groups, lambda state: [indices.setdefault(key, len(indices)) for key in state.keys]
        )
        batch = Batch(list(indices), rows, transitions, masks, streams)
    return batch.part(slice(None)) if len(ended) else batch  # an end's next state is no part of it


def _convert_fields(spec: Spec, columns: Mapping[str, Column]) -> tuple[Any, Any, list[str], Any]:
    """Converts all fields but the states. Returns the records, masks, streams, and which transitions are invalid."""
    transitions = create_default_transitions(len(columns["state"]))
    invalid = np.zeros(len(transitions), bool)
    masks: dict[bytes, int] = {}
    streams: dict[str, int] = {}

    def convert_column(field: str, check: Callable[[Any], int], absent: int = 0) -> Any:
        if field not in columns:
            return absent
        values, codes = _factorize_column(_convert_integers(columns[field]))
        found = np.array([_convert_or_default(check, value, _INVALID) for value in values], np.int32)
        if _INVALID in found:
            invalid[:] |= (found[codes] == _INVALID) & (field != "next_action" or ~transitions["terminated"])
        return found.take(codes)

    def get_mask_index(value: Any) -> int:
        mask = spec.mask(value, may_be_all_zero=True)
        return NO_MASK if mask is None else masks.setdefault(mask, len(masks))

    terminated = convert_column("terminated", partial(as_flag, field="terminated")) == 1
    ends = terminated | (convert_column("truncated", partial(as_flag, field="truncated")) == 1)
    if ends is not False:
        transitions["terminated"], transitions["ends"] = terminated, ends
    converters: dict[str, Callable[[Any], int]] = {
        "action": spec.index,
        "next_action": partial(as_next_action, spec),
        "mask": get_mask_index,
        "next_mask": get_mask_index,
        "stream": lambda value: streams.setdefault(as_stream(value), len(streams)),
        **{field: partial(as_label_index, spec, field) for field in EXTRA_FIELDS},
    }
    for field, convert in converters.items():
        if field in columns or field in spec.extra_fields:
            indices = convert_column(field, convert, _INVALID)
            transitions[field] = np.where(terminated, -1, indices) if field in _NEXT_FIELDS else indices
    for field, check in (("reward", as_reward), ("duration", partial(as_duration, spec)), ("weight", as_weight)):
        if field in columns:
            transitions[field] = _convert_numbers(columns[field], check)
    mask_array = np.frombuffer(bytearray().join(masks), np.uint8).reshape(-1, spec.width)
    return transitions, mask_array, list(streams) or [""], invalid


def _validate_row(
    spec: Spec, encode: Encoder, columns: Mapping[str, Column], locator: FieldLocator, index: int
) -> ValidatedTransition[EncodedState]:
    try:
        values = {field: column[index] for field, column in columns.items()}
        return validate_transition(
            spec, encode, **values | {field: values[field].tolist() for field in values if _is_matrix(columns[field])}
        )
    except Error as error:
        raise locate_error(error, locator, index) from None


def _normalize_columns(payload: Mapping[str, Any]) -> dict[str, Column]:
    try:
        present = validate(TRANSITION, {field: True for field, column in payload.items() if column is not None})
    except Error as error:
        raise error.with_prefix("columns.") from None
    columns: dict[str, Column] = {}
    for field in sorted(present, key=FIELDS.index):
        columns[field] = _normalize_column(field, payload[field])
        if (length := len(columns[field])) != len(columns["state"]):
            raise InvalidRequest(
                f"columns.{field}: has {length:,} value(s), but `state` has {len(columns['state']):,}; "
                "columns have one length, with null where a transition lacks the field"
            )
    return columns


def _normalize_column(field: str, column: Any) -> Any:
    """Returns a numeric array or a sequence of Python values, with durations in seconds."""
    try:
        if hasattr(column, "__array__"):
            column = np.atleast_1d(np.asarray(column))
            is_matrix = column.ndim == 2 and field in _VECTOR_FIELDS and column.size and column.itemsize <= 8
            if column.dtype.kind in "biuf" and (column.ndim == 1 or is_matrix):
                return column
            column = to_plain_value(column)
        elif not isinstance(column, list | tuple | range):  # MATLAB and R send a column of one as the value itself
            column = [column]
        if field == "duration":
            return [to_plain_value(value) if isinstance(value, _DURATION_TYPES) else value for value in column]
    except TypeError as error:  # a duration in months or years
        raise InvalidRequest(f"columns.{field}: {error}") from None
    return column


def _is_matrix(column: Column) -> TypeGuard[NDArray[Any]]:
    return isinstance(column, np.ndarray) and column.ndim == 2


def _convert_integers(column: Column) -> Column:
    """Returns a list of 64-bit integers or booleans as an array, and any other column as it is."""
    if len(column) and type(column[0]) in (int, bool):
        with suppress(TypeError, OverflowError):
            return np.frombuffer(array("q", column), np.int64)
    return column


def _concatenate_columns(first: Column, second: Column | None) -> Column:
    if second is not None:
        first, second = _convert_integers(first), _convert_integers(second)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.dtype == second.dtype:
        with suppress(ValueError):  # their rows differ in length
            return np.concatenate([first, second])
    parts = first, [None] * len(first) if second is None else second
    first, second = (part.tolist() if isinstance(part, np.ndarray) else part for part in parts)
    return [*first, *second]


def _factorize_column(column: Column) -> tuple[Sequence[Any], NDArray[np.int32]]:
    """Returns the distinct values, and each element's index among them. Equal values have equal keys."""
    if _is_matrix(column):
        row_bytes = np.ascontiguousarray(column).view(f"V{column[0].nbytes}").ravel().tolist()
        indices, codes = _factorize_hashable(row_bytes, range(len(column)))
        return column[list(indices)].tolist(), codes
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biu":
            return factorize_integers(column)
        distinct, inverse = np.unique(column, return_inverse=True)
        return distinct.tolist(), inverse.astype(np.int32)
    with suppress(TypeError):
        return _factorize_hashable(column, column)
    with suppress(TypeError):
        return _factorize_hashable([tuple(value) if type(value) is list else value for value in column], column)
    if type(column[0]) in (dict, list):
        with suppress(Exception):  # pickling an invalid value may raise anything
            return _factorize_hashable(list(map(pickle.dumps, column)), column)
    return column, np.arange(len(column), dtype=np.int32)


def _factorize_hashable(hashable: Sequence[Any], column: Sequence[Any]) -> tuple[Sequence[Any], NDArray[np.int32]]:
    first_indices: dict[Any, int] = {}
    firsts = np.fromiter(map(first_indices.setdefault, hashable, count()), np.intp, len(column))
    indices, codes = factorize_integers(firsts)
    return list(map(column.__getitem__, indices)), codes


def _encode_states(states: Sequence[Any], encode: Encoder, tilings: int) -> tuple[list[bytes], Any, Any]:
    """Returns the distinct keys and, for each state, its indices into those and its `clipped`."""
    keys: dict[bytes, int] = {}
    rows, clipped = [], []
    for value in states:
        try:
            state = encode(value, "state")
        except Error:
            rows += [_INVALID] * tilings
            clipped.append(0)
        else:
            rows += [keys.setdefault(key, len(keys)) for key in state.keys]
            clipped.append(state.clipped)
    return list(keys), np.array(rows, np.int32).reshape(-1, tilings), np.array(clipped, np.int16)


def _convert_numbers(column: Column, check: Callable[[Any], float]) -> Any:
    """Returns the column as numbers, with NaN for an invalid value."""
    if isinstance(column, np.ndarray) and column.dtype.kind != "b":
        return column
    if set(map(type, column)) <= {int, float}:
        with suppress(struct.error):  # an integer that is too large
            return np.frombuffer(struct.pack(f"{len(column)}d", *column))  # twice as fast as np.array
    return [_convert_or_default(check, value, np.nan) for value in column]


def _convert_or_default(check: Callable[[Any], Any], value: Any, default: Any) -> Any:
    try:
        return check(value)
    except Error:
        return default
