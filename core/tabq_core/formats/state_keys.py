"""Validates the states of an export as row keys."""

from typing import Any

from pydantic_core import from_json

from tabq_core.errors import create_export_error, truncate_repr
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.text_columns import TextColumn

_MAX_CACHE_BYTES, _CACHE_ENTRY_BYTES = 2**24, 100


def read_key(spec: Spec, state: Any, field: str) -> bytes:
    """Return the row key for `state`. Raises `InvalidRequest`, naming `field`, if the agent has no such row."""
    key = encode_state_key(state, field)
    if spec.binning and not spec.binning.is_row_key(key):
        raise create_export_error(
            f"{field}: must be the indices of one of this agent's bins or tiles (got {truncate_repr(state)})"
        )
    return key


class KeyChecker:
    """Checks columns of states for one import. Each state occurs on many lines, so valid ones are cached."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._valid_parts, self._cache_bytes = spec, set[Any](), 0
        self._has_only_indices = isinstance(spec.bins, list) and all(spec.bins)

    def check_keys(self, column: TextColumn) -> None:
        """Raise `ValueError` or `InvalidRequest` unless each JSON text of `column` is already a row key."""
        if not self._spec.bins:
            column = column[column.parse_integers() < 0]
        for key in set(column.to_list()) - self._valid_parts:
            parts = self._split_key(key) if self._has_only_indices else [key]
            if self._valid_parts.issuperset(parts):
                continue
            if read_key(self._spec, from_json(key), "state") != key:
                raise ValueError("a state is not canonical JSON")
            if self._cache_bytes < _MAX_CACHE_BYTES:
                self._valid_parts.update(parts)
                self._cache_bytes += len(key) + _CACHE_ENTRY_BYTES * len(parts)

    def _split_key(self, key: bytes) -> list[Any]:
        """A bin index is valid or not whatever the other indices are, given its position and the tiling."""
        indices = key.split(b",")
        tiling = indices[0] if self._spec.tilings > 1 else b""
        return [(len(indices), tiling, position, index) for position, index in enumerate(indices)]
