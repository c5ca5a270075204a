"""Reading part of an agent, waiting for a turn, and committing changes against the version read."""

import ctypes
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any

import numpy as np

from tabq_core.batches.experience import get_record_keys
from tabq_core.errors import Unavailable
from tabq_core.formats.sections import DECISIONS, ROWS, SECTIONS
from tabq_core.kernel.state import CHANGED, COUNTERS
from tabq_core.tables.history import count_points
from tabq_core.tables.table import COUNTER_NAMES, Table, get_history_shift
from tabq_service.store import layout
from tabq_service.store.commands import Command, Script, Task
from tabq_service.store.metadata import LAST_POINT, NO_CURVE, READ, WHOLE_CURVE, AgentMetadata, parse_metadata

_ROWS, _TURN, _COMMIT = Script("rows"), Script("turn"), Script("commit", durable=True)
_POLL_SECONDS = 0.001
_MAX_CACHED_DECISION_BYTES = 2**20
_MAX_EXTRA_ROWS = 1000  # as in rows.lua


class _CounterView(ctypes.Structure):
    """A table's counters by name, as Python numbers, in a third of the time that a NumPy record takes."""

    _fields_ = [(name, np.ctypeslib.as_ctypes_type(COUNTERS[name])) for name in COUNTER_NAMES]
    __getitem__, __setitem__ = ctypes.Structure.__getattribute__, ctypes.Structure.__setattr__


@dataclass(slots=True)
class ReadSet:
    """What must be loaded into a working copy before some jobs can run.

    Attributes:
        rows: State keys. The commit stores those of these rows that the kernel marks as changed.
        fields: For any other section, by its name, the fields to load into `Section.get_fields(copy.table)`.
        notes: Fields to load into `copy.notes`.
        steps: The maximum number of transitions that the jobs learn.
    """

    rows: Collection[bytes] = ()
    fields: Mapping[str, Collection[bytes]] = field(default_factory=dict)
    notes: Collection[bytes] = ()
    steps: int = 0

    @staticmethod
    def merge(read_sets: Sequence[ReadSet]) -> ReadSet:
        """Return the union of `read_sets`."""
        rows: set[bytes] = set()
        notes: set[bytes] = set()
        fields: dict[str, set[bytes]] = {}
        for read_set in read_sets:
            rows.update(read_set.rows)
            notes.update(read_set.notes)
            for name, names in read_set.fields.items():
                fields.setdefault(name, set()).update(names)
        return ReadSet(rows, fields, notes, sum(read_set.steps for read_set in read_sets))


@dataclass(slots=True)
class WriteSet:
    """What some jobs changed in a working copy, besides its counters, its curve and the rows of their `ReadSet`.

    Attributes:
        version: The agent's version after the commit.
        receipts: New idempotency receipts, by key.
        fields: By section name, the fields that changed. One that is absent from `Section.get_fields(copy.table)`
            is deleted; for rows that is every key listed here.
        cleared: The sections to replace with what `copy.table` holds. This interrupts open snapshots. A job that
            clears or deletes rows must run alone, since the other jobs of a group have loaded the old ones.
        notes: The fields of `copy.notes` that changed.
        settings: Whether the settings changed.
        replays: The number of jobs that were answered from a receipt.
        finish_reply: Completes the last job's reply from the working copy. It is called before the next job runs, or
            else while Redis commits.
    """

    version: bytes
    receipts: dict[bytes, bytes] = field(default_factory=dict)
    fields: dict[str, dict[bytes, None]] = field(default_factory=dict)  # a set's order would scatter memory access
    cleared: tuple[str, ...] = ()
    notes: set[bytes] = field(default_factory=set)
    settings: bool = False
    replays: int = 0
    finish_reply: Callable[[], None] | None = None

    def mark_changed(self, fields: Mapping[str, Collection[bytes]]) -> None:
        """Add `fields`, given by section name, to those that the commit sets or deletes."""
        for name, names in fields.items():
            self.fields.setdefault(name, {}).update(dict.fromkeys(names))


class WorkingCopy:
    """The part of an agent that has been read, all of it at one version. Jobs change it in place."""

    def __init__(self, metadata: AgentMetadata) -> None:
        self.metadata, self.table = metadata, Table(metadata.spec, metadata.counters)
        self.unread_rows: int = metadata.counters["states"]
        self._key_bytes = self._decision_bytes = 0
        self.stored_steps: int = metadata.counters["steps"]
        self.has_whole_curve = not self.stored_steps
        self.loaded: dict[str, set[bytes]] = {}  # by section, the fields that were read, whether stored or not
        self.stored_sizes: dict[str, int] = {}  # the number of fields in each section that was read
        self.notes: dict[bytes, bytes] = {}  # empty for one that is not stored
        self.receipts: dict[bytes, bytes] = {}
        self.selected_rows: Sequence[int] = ()
        self._selected_keys: Collection[bytes] = ()

    @cached_property
    def counters(self) -> Any:
        """A faster view of `table.counters`."""
        return _CounterView.from_buffer(self.table.arrays.counters.view(np.uint8))

    def add_rows(self, keys: Sequence[bytes], stored: Sequence[bytes | None]) -> None:
        """Load the rows of `keys` from their `stored` values, which are None for absent rows."""
        if keys:
            layout.unpack_rows(self.table, keys, stored)
            self.unread_rows -= len(stored) - stored.count(None)
            self._key_bytes += _estimate_index_bytes(keys)

    def add_fields(self, name: str, fields: Collection[bytes], stored: Sequence[Any]) -> None:
        """Load `fields` of the section `name`. `stored` holds their values or None, and then the section's size."""
        section, self.stored_sizes[name] = SECTIONS[name], stored[-1]
        self.loaded.setdefault(name, set()).update(fields)
        section.put_page(self.table, section.migrate({key: value for key, value in zip(fields, stored) if value}))
        if section is DECISIONS:
            self.cache_decisions(fields)

    def cache_decisions(self, fields: Collection[bytes]) -> None:
        """Record that these `fields` of the decisions were read or written, so that later requests need no read."""
        self.loaded.setdefault(DECISIONS.name, set()).update(fields)
        values = self.table.decisions
        self._decision_bytes += 250 * len(fields) + sum(map(len, filter(None, map(values.get, fields))))

    def find_unloaded(self, fields: Mapping[str, Collection[bytes]]) -> dict[str, Collection[bytes]]:
        """Return those of `fields`, by section name, that have not been read."""
        unloaded = {}
        for name, names in fields.items():
            if (loaded := self.loaded.get(name)) is None:
                unloaded[name] = names
            elif not loaded.issuperset(names):
                unloaded[name] = list(filterfalse(loaded.__contains__, names))
        return unloaded

    def select_rows(self, keys: Collection[bytes]) -> list[bytes]:
        """Select the rows that the jobs may change. If some must be read first, return their keys instead."""
        if keys is self._selected_keys:  # look-ups in a large index are much of a batch's cost
            return []
        index = self.table.index
        rows: list[Any] = list(map(index.get, keys))
        if None in rows:
            absent = list({key: None for key, row in zip(keys, rows) if row is None})
            if self.unread_rows:
                return absent
            self.table.add_missing(absent)  # it has every stored row, so these are new
            self._key_bytes += _estimate_index_bytes(absent)
            rows = [row or index[key] for key, row in zip(keys, rows)]
        self._selected_keys, self.selected_rows = keys, rows
        return []

    def find_changed_records(self) -> list[bytes]:
        """Return the numbers of the records that were added or evicted since the last commit."""
        self.table.flush_journal()
        stored, capacity = self.stored_steps, self.table.spec.settings.experience_capacity
        oldest = self.table.steps - capacity
        return get_record_keys(max(0, stored - capacity), min(stored, oldest)) + get_record_keys(
            max(stored, oldest), self.table.steps
        )

    def mark_rows_replaced(self) -> None:
        """Record that a commit replaced all stored rows with those of `table`, and so deleted all traces."""
        self.table.arrays.flags[:] &= 0xFF ^ CHANGED
        self.metadata.spec = self.table.spec
        vars(self).pop("counters", None)  # the job may have replaced `table`
        self.unread_rows, self._key_bytes, self.notes = 0, _estimate_index_bytes(self.table.keys), {}

    def drop_request_state(self) -> None:
        """Drop all but the rows and some notes and decisions, which the same caller will probably use again."""
        self.receipts, self.selected_rows, self._selected_keys = {}, (), ()
        if self.table.spec.keeps_experience:
            self.table.experience.records.clear()
        if self._decision_bytes > _MAX_CACHED_DECISION_BYTES:
            self._decision_bytes = 0
        for name in [*self.loaded]:
            if name != DECISIONS.name or not self._decision_bytes:
                del self.loaded[name]
                SECTIONS[name].get_fields(self.table).clear()
        if len(self.notes) > 16:
            self.notes = {}

    def estimate_bytes(self) -> int:
        """Return the approximate memory use."""
        arrays = self.table.arrays
        rows = arrays.cells.nbytes + arrays.masks.nbytes + arrays.seen.nbytes + arrays.flags.nbytes
        return 25_000 + rows + self._key_bytes + self._decision_bytes + 2 * arrays.traces.nbytes

    def lacks_only_rows(self, missing: ReadSet) -> bool:
        """Return whether `read_rows` can load all of `missing`."""
        return len(missing.rows) <= _MAX_EXTRA_ROWS and not (
            missing.fields or missing.notes or self.needs_whole_curve(missing.steps)
        )

    def needs_whole_curve(self, steps: int) -> bool:
        """Return whether `steps` more steps would merge the curve's points, some of which are not loaded."""
        return not self.has_whole_curve and get_history_shift(self.stored_steps + steps) != get_history_shift(
            self.stored_steps
        )


def _estimate_index_bytes(keys: Sequence[bytes]) -> int:
    return sum(map(len, keys)) + 170 * len(keys)


def read_fields(
    agent_id: str, copy: WorkingCopy | None, read_set: ReadSet, receipts: Sequence[bytes], defer_to_queue: bool
) -> Task[WorkingCopy | None]:
    """Load a read set.

    Args:
        agent_id: The agent's id.
        copy: The working copy to extend, if the agent still has its version.
        read_set: What to load.
        receipts: The idempotency keys whose receipts to load.
        defer_to_queue: Whether to read nothing if other writers are queued.

    Returns:
        `copy` or a new working copy, or None if it deferred.
    """
    curve = NO_CURVE
    if receipts:  # only writes have them
        curve = WHOLE_CURVE if copy and copy.needs_whole_curve(read_set.steps) else LAST_POINT  # type: ignore[assignment]
    rows = list(dict.fromkeys(read_set.rows))
    keys, groups = layout.get_keys(agent_id), (receipts, read_set.notes, rows, *read_set.fields.values())
    reply = yield READ(
        (*keys.common, keys.rows, *map(keys.get_section, read_set.fields)),
        int(defer_to_queue),
        curve,
        *map(len, groups),
        *chain(*groups),
    )
    if reply == 0:
        return None
    metadata = yield from parse_metadata(agent_id, reply, with_curve=bool(receipts))
    if not (copy and copy.metadata.version == metadata.version):
        copy = WorkingCopy(metadata)

    count = count_points(copy.stored_steps)
    copy.table.arrays.points[count - len(metadata.points) : count] = metadata.points
    copy.has_whole_curve |= len(metadata.points) == count
    stored_receipts, notes, stored_rows, *sections = reply[8:]
    copy.receipts = {key: receipt for key, receipt in zip(receipts, stored_receipts) if receipt}
    copy.add_rows(rows, stored_rows)
    for (name, fields), stored in zip(read_set.fields.items(), sections):
        copy.add_fields(name, fields, stored)
    copy.notes |= {name: note or b"" for name, note in zip(read_set.notes, notes)}
    return copy


def read_rows(copy: WorkingCopy, state_keys: Collection[bytes]) -> Task[bool]:
    """Load the rows of the distinct `state_keys`. Return False if `copy` is stale, or other writers are queued."""
    keys = layout.get_keys(copy.metadata.id)
    if stored := (yield _ROWS((keys.agent, keys.rows), copy.metadata.version, *state_keys)):
        copy.add_rows(list(state_keys), stored)
    return bool(stored)


def wait_for_turn(agent_id: str, ticket: bytes, deadline: float) -> Task[None]:
    """Wait until `ticket` is first in the agent's writer queue. Raises `Unavailable` at `deadline`."""
    poll = _TURN([layout.get_keys(agent_id).agent], ticket)
    while time.monotonic() < deadline:
        if not (position := (yield poll)):
            return
        poll.delay = _POLL_SECONDS * position
    raise Unavailable(f"agent {agent_id!r} has more writers than it can serve; try again shortly", "busy")


def build_commit(copy: WorkingCopy, changes: WriteSet, ticket: bytes) -> Command:
    """Return the command that stores `changes`. If its reply is 0, `copy` is stale and must be discarded."""
    table, metadata, steps = copy.table, copy.metadata, copy.table.steps
    flags, changed = table.arrays.flags.data, []
    for row in () if ROWS.name in changes.cleared else copy.selected_rows:
        if flags[row] & CHANGED:
            flags[row] ^= CHANGED
            changed.append(row)
    # Format 1's curve, and one whose points were merged, are written whole.
    shift = get_history_shift(steps)
    first_point = (
        0 if metadata.is_format_1 or shift != get_history_shift(copy.stored_steps) else copy.stored_steps >> shift
    )
    keys, sections = layout.get_keys(metadata.id), _collect_sections(copy, changes, changed)
    arguments = [
        metadata.version,
        changes.version,
        ticket,
        layout.FORMAT,
        table.arrays.counters.tobytes().rstrip(b"\0"),  # a reader pads them again
        layout.pack_settings(table.spec.settings) if changes.settings else b"",
        first_point * layout.POINT_BYTES,
        table.arrays.points[first_point : count_points(steps)].tobytes(),
        len(changes.receipts),
    ]
    for pair in changes.receipts.items():
        arguments += pair
    script_keys = keys.for_commit
    for name, fields in sections.items():
        script_keys += (keys.get_section(name),) if name != ROWS.name else ()
        arguments += name, b"1" if name in changes.cleared else b"0", len(fields)
        for pair in fields.items():
            arguments += pair
    for note in changes.notes:
        arguments += note, copy.notes[note]
    metadata.version, metadata.is_format_1, copy.stored_steps = changes.version, False, steps
    return _COMMIT(script_keys, *arguments)


def _collect_sections(copy: WorkingCopy, changes: WriteSet, changed_rows: list[int]) -> dict[str, dict[bytes, bytes]]:
    """Return the values to store, by section name and field, rows first. An empty value deletes its field."""
    table = copy.table
    rows = layout.pack_rows(table, table.get_stored_rows() if ROWS.name in changes.cleared else changed_rows)
    sections = {ROWS.name: rows}
    for name in changes.cleared:
        if name != ROWS.name:
            sections[name] = dict(SECTIONS[name].get_fields(table))
    for name, fields in changes.fields.items():
        values = SECTIONS[name].get_fields(table)
        changed = sections.setdefault(name, {})
        for key in fields:
            changed[key] = values.get(key, b"")
    return sections
