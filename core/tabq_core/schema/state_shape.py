"""The fields of a raw state, for agents that fit a model or their own bins to them."""

from collections.abc import Iterator
from typing import Any
from zlib import crc32

import orjson

from tabq_core.errors import create_field_error, truncate_repr

MAX_FIELDS = 64
_MAX_MAGNITUDE = 1e29


def flatten_state(state: Any) -> list[Any]:
    """Return a parsed state's fields, in the order of its bins. An object inside it is one field."""
    if type(state) is not list:
        state = list(state.values()) if type(state) is dict else [state]
    if list not in map(type, state):
        return state  # type: ignore[no-any-return]
    return [field for item in state for field in (flatten_state(item) if type(item) is list else [item])]


def arrange_bins(state: Any, bins: list[Any]) -> Any:
    """Return a bin or None for each field of a parsed state, in the form of the setting `bins`."""
    if type(state) is not dict:
        return bins
    remaining, arranged = iter(bins), {}
    for name, value in state.items():
        own = [next(remaining) for _ in flatten_state([value])]
        if any(own):
            arranged[name] = own if type(value) is list else own[0]
    return arranged


def _describe_shape(value: Any) -> Any:
    if type(value) is list:
        return list(map(_describe_shape, value))
    return type(value) in (int, float)


def _iterate_numbers(value: Any) -> Iterator[float]:
    return (field for field in flatten_state(value) if type(field) in (int, float))


def hash_shape(key: bytes, field: str) -> int:
    """Return a positive hash of a state's field names and lengths, and of which fields are numbers.

    Raises:
        InvalidRequest: The state has too many fields, or a number too large for any bin.
    """
    state = orjson.loads(key)
    fields = flatten_state(state)
    if len(fields) > MAX_FIELDS:
        fix = 'send fewer, or set `bins` to "none" to keep every state exact'
        raise create_field_error(field, f"must have at most {MAX_FIELDS} values (got {len(fields):,}); {fix}")
    if b"e+" in key and max(map(abs, _iterate_numbers(state)), default=0) > _MAX_MAGNITUDE:
        raise create_field_error(field, f"numbers must be within ±{_MAX_MAGNITUDE:g} (got {truncate_repr(state)})")
    shape = (
        {name: _describe_shape(value) for name, value in state.items()}
        if type(state) is dict
        else _describe_shape(state)
    )
    return 1 + crc32(orjson.dumps(shape))
