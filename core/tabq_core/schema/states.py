"""A state's key: canonical JSON, so that every representation of one state has the same row."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from itertools import count
from typing import Any
from uuid import UUID

import orjson

from tabq_core import limits
from tabq_core.errors import create_field_error, truncate_repr
from tabq_core.schema.buffers import trim_buffer

PASSTHROUGH_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME

_INTEGERS = range(-(2**63), 2**64)
_NEEDS_REWRITING = re.compile(rb"\.|\de|true|false|null").search
_OPTIONS = orjson.OPT_SORT_KEYS | PASSTHROUGH_OPTIONS
# Stored keys must never change, and orjson's spelling of fractions has changed between its releases.
_dump_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def to_plain_value(value: Any) -> Any:
    """Converts a NumPy or standard library value to a JSON type, with durations in seconds, or raises `TypeError`."""
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        return _convert_numpy_time(value)
    if hasattr(value, "tolist") and type(result := value.tolist()) is not type(value):  # a long double stays one
        return result
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | range):
        return list(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time | UUID):
        return str(value) if value == value else None  # pandas' NaT
    if isinstance(value, timedelta):
        return value / timedelta(seconds=1)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise TypeError(f"{truncate_repr(value)} is not a number, string, boolean, array or object")


def _convert_numpy_time(value: Any) -> Any:
    """Converts `datetime64` or `timedelta64`, for which `tolist` returns a bare integer at nanosecond resolution."""
    if value.ndim:
        return list(map(to_plain_value, value))
    if (value := value[()]) != value:  # NaT
        return None
    if value.dtype.kind == "m":
        return float(value / type(value)(1, "s"))
    if type(value.tolist()) is int and (microseconds := value.astype("datetime64[us]")) == value:
        value = microseconds
    return str(value).replace("T", " ") if type(value.tolist()) is int else str(value.tolist())


def encode_state_key(state: Any, field: str = "state") -> bytes:
    """Returns the key of `state`, or raises `InvalidRequest`, naming `field`."""
    if type(state) is int and -(2**63) <= state < 2**63:
        return b"%d" % state
    try:
        key = _try_fast_encoding(state) or _encode_canonical(state)
    except (TypeError, ValueError) as error:
        raise create_field_error(field, str(error)) from None
    if len(key) > limits.MAX_STATE_BYTES:
        raise create_field_error(field, f"{len(key)} bytes is over the limit of 16 KiB; send a digest of it")
    return key


def make_hashable(state: Any) -> Any:
    """Returns `state` as a dictionary key: arrays become tuples, and objects become hashable dictionaries."""
    if type(state) is list:
        return tuple([make_hashable(item) for item in state])
    if type(state) is dict:
        return _FrozenDict({name: make_hashable(item) for name, item in state.items()})
    return state


class _FrozenDict(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _try_fast_encoding(state: Any) -> bytes | None:
    """Returns the JSON of `state` if it is already canonical, as it is for most integers and text."""
    try:
        key = orjson.dumps(state, to_plain_value, _OPTIONS)
    except TypeError:
        return None
    if len(key) > 8 * limits.MAX_STATE_BYTES:  # no rewriting shrinks it enough, so skip it
        return key
    shape = key.translate(None, b"0123456789-,]")
    if shape.strip(b"[") and _NEEDS_REWRITING(key):
        return None
    if len(shape) > limits.MAX_STATE_DEPTH and shape.count(b"[") + shape.count(b"{") > limits.MAX_STATE_DEPTH:
        if shape.strip(b"[") or not _is_within_depth(key):
            return None
    elif key[0] == 91 and (len(state) if hasattr(state, "__len__") else 1) == 1:  # "[x]" may mean x
        return None
    return trim_buffer(key)


def _is_within_depth(key: bytes) -> bool:
    """Returns whether arrays of integers nest within the limit. Each pass removes the innermost level."""
    brackets = key.translate(None, b"0123456789-,")
    for _ in range(limits.MAX_STATE_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _encode_canonical(state: Any) -> bytes:
    value = _canonicalize(state, 0, count())
    if value is None:
        raise ValueError("null is not a state; send a number, string, boolean, array or object")
    if type(value) is list and len(value) == 1 and isinstance(value[0], int | float | str):
        value = value[0]
    return _dump_json(value).encode()


def _canonicalize_number(value: float) -> float:
    if isinstance(value, int) and int(value) not in _INTEGERS:
        raise ValueError("an integer does not fit in 64 bits; send it as a string")
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    return int(value) if value.is_integer() and int(value) in _INTEGERS else value


def _canonicalize(value: Any, depth: int, seen: Iterator[int]) -> Any:
    if next(seen) > limits.MAX_STATE_BYTES:
        raise ValueError("over the limit of 16 KiB; send a digest of it")
    if isinstance(value, int | float):
        return _canonicalize_number(value)
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, list | tuple | dict):
        return _canonicalize(to_plain_value(value), depth, seen)
    if depth == limits.MAX_STATE_DEPTH:
        raise ValueError(f"nested deeper than the limit of {limits.MAX_STATE_DEPTH} levels; flatten it")
    if not isinstance(value, dict):
        return [_canonicalize(item, depth + 1, seen) for item in value]
    if not all(isinstance(name, str) for name in value):
        raise TypeError("an object's keys must be strings")
    return {name: _canonicalize(item, depth + 1, seen) for name, item in value.items()}
