"""The keys of many states at once."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from tabq_core import limits


def encode_scalar_keys(states: Sequence[Any]) -> list[bytes] | None:
    """Returns the `encode_state_key` of each of `states` if all are valid integers or strings, and otherwise None."""
    if states and set(map(type, states)) <= {int, str}:
        with suppress(orjson.JSONEncodeError):  # an integer of over 64 bits, or a lone surrogate
            keys = orjson.dumps(states, option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")
            if max(map(len, keys)) <= limits.MAX_STATE_BYTES:
                return keys
    return None
