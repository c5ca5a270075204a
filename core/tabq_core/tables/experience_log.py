"""The raw transitions that a table keeps, and the raw states behind the row indices that its callers hold."""

from array import array
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import orjson

from tabq_core.batches.batch import Batch, FieldLocator, locate_error
from tabq_core.batches.experience import get_record_keys, pack_records
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.schema.spec import Spec
from tabq_core.schema.state_shape import hash_shape


class ObservedRows(array[int]):
    """A state's row indices, with the raw state. They are recomputed in place when the bins change."""

    raw: bytes


class ExperienceLog:
    """A table's experience.

    Attributes:
        records: By number. The service and an actor hold only those that they have not stored yet.
        journal_states: The raw state and next state of each slot of the table's journal.
        live_states: By id, the row indices that callers still hold.
    """

    def __init__(self) -> None:
        self.records: dict[bytes, bytes] = {}
        self.journal_states: dict[int, tuple[bytes, bytes]] = {}
        self.live_states: WeakValueDictionary[int, ObservedRows] = WeakValueDictionary()

    def track_state(self, rows: Any, raw: bytes) -> ObservedRows:
        """Return `rows` with their raw state attached."""
        observed = ObservedRows("i", rows)
        observed.raw, self.live_states[id(observed)] = raw, observed
        return observed

    def append(self, spec: Spec, raw: Batch, steps: int) -> None:
        """Store the transitions that brought the agent to `steps`, and evict the oldest. It is safe to repeat."""
        start, capacity = steps - len(raw), spec.settings.experience_capacity
        self.records.update(zip(get_record_keys(start, steps), pack_records(raw, spec.traced)))
        for key in get_record_keys(max(0, start - capacity), steps - capacity):
            self.records.pop(key, None)


def check_shape(shape: int, key: bytes, field: str) -> int:
    """Return the hash of a raw state's shape, which must equal `shape` unless that is 0.

    Raises:
        InvalidRequest: The shapes differ, or `hash_shape` refuses the state.
    """
    if shape not in (0, own := hash_shape(key, field)):
        raise create_field_error(
            field,
            "must have the same fields, lengths and types as this agent's first state (got "
            f'{truncate_repr(orjson.loads(key))}); for states of varying shape, create the agent with `bins` "none"',
        )
    return own


def check_shapes(shape: int, raw: Batch, locator: FieldLocator, first_index: int = 0) -> int:
    """Apply `check_shape` to each state of a raw batch, in the order of first use."""
    used, positions = np.unique(raw.rows, return_index=True)
    for position, key_index in sorted(zip(positions.tolist(), used.tolist())):
        try:
            shape = check_shape(shape, raw.keys[key_index], "next_state" if position % 2 else "state")
        except InvalidRequest as error:
            raise locate_error(error, locator, first_index + position // 2) from None
    return shape
