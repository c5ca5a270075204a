"""Decisions as the fields of one storage section, with constant-time access by number, id and stream."""

from collections import defaultdict
from typing import Any, NamedTuple, override

import orjson

from tabq_core import limits
from tabq_core.schema.buffers import trim_buffer
from tabq_core.schema.decisions import DecisionRecord, match_generated_id
from tabq_core.schema.settings import Settings

# A field's prefix gives its kind. The values are JSON.
RECORD = b"record "  # + a decision's number: its `DecisionRecord`
ID = b"id "  # + a caller's id: the decision's number
STREAM = b"stream "  # + a stream's name: the number of its latest decision, while that is pending
TOMBSTONE = b"tombstone "  # + a count of settled decisions: the number and id of the one that settled next
_RECORD_FIELD = RECORD + b"%d"

BATCH_SIZE = 256  # the decisions that an ordinary call examines, when some may have expired


class Cursor(NamedTuple):
    """The counters of one pass over the decisions, oldest first, and what it adds to `reward_timeout`."""

    number: str
    time: str
    extra_seconds: float


REWARD_CURSOR = Cursor("reward_cursor", "reward_cursor_time", 0.0)
# A stream may be slower than its rewards, so a decision waits longer for its successor.
SUCCESSOR_CURSOR = Cursor("successor_cursor", "successor_cursor_time", limits.WEEK_SECONDS)
CURSORS = REWARD_CURSOR, SUCCESSOR_CURSOR


def get_record_field(number: int) -> bytes:
    """Returns the field of the decision with `number`."""
    return _RECORD_FIELD % number


def get_id_field(decision_id: str) -> bytes:
    """Returns the field at which a look-up of `decision_id` starts."""
    generated = match_generated_id(decision_id)
    return get_record_field(int(generated[1])) if generated else ID + decision_id.encode()


def get_stream_field(stream: str) -> bytes:
    """Returns the field that points to the latest decision of `stream`."""
    return STREAM + stream.encode()


def get_deadline(settings: Settings, cursor: Cursor, now: float) -> float:
    """Returns the latest creation time of a decision that `cursor` expires at `now`."""
    return now - settings.reward_timeout - cursor.extra_seconds


def find_due_numbers(settings: Settings, counters: Any, cursor: Cursor, now: float, limit: int) -> range:
    """Returns the next `limit` numbers from `cursor` on, or none if no decision can have expired."""
    if not counters["pending_decisions"] or counters[cursor.time] > get_deadline(settings, cursor, now):
        return range(0)
    return range(counters[cursor.number], counters["decisions"])[:limit]


def find_old_tombstones(counters: Any, limit: int) -> list[bytes]:
    """Returns up to `limit` tombstone fields to evict. They are evicted in batches, to save reads."""
    start, stop = counters["evicted_decisions"], counters["settled_decisions"] - limits.DECISION_TOMBSTONES
    return [b"%b%d" % (TOMBSTONE, count) for count in range(start, stop)[:limit]] if stop - start >= BATCH_SIZE else []


def is_expiry_due(settings: Settings, counters: Any, now: float) -> bool:
    """Returns whether `DecisionTracker.expire` has work to do."""
    if settings.frozen:
        return False
    if counters["settled_decisions"] - counters["evicted_decisions"] >= limits.DECISION_TOMBSTONES + BATCH_SIZE:
        return True
    # Nearly every call ends here: no pending decision is older than this time.
    if now - counters[SUCCESSOR_CURSOR.time] < settings.reward_timeout:
        return False
    return any(find_due_numbers(settings, counters, each, now, 1) for each in CURSORS)


def record_freeze(counters: Any, old: Settings, new: Settings) -> None:
    """Marks a gap in every stream if `frozen` changes, since a frozen agent's decisions are not stored."""
    if old.frozen != new.frozen:
        counters["decisions_at_freeze"] = counters["decisions"] + 1


class DecisionStore:
    """A view of a section's `fields`, and of the `counters` that go with them.

    Attributes:
        changed: The fields that were set or deleted through this view.
    """

    def __init__(self, fields: dict[bytes, bytes], counters: Any) -> None:
        self.fields, self.counters = fields, counters
        self.changed: set[bytes] = set()

    def get_record(self, number: int | None) -> DecisionRecord | None:
        """Returns a copy of the record with `number`, pending or settled."""
        packed = number is not None and self.fields.get(get_record_field(number))
        return DecisionRecord(*orjson.loads(packed)) if packed else None

    def get_pending(self, number: int | None) -> DecisionRecord | None:
        """Returns a copy of the record with `number`, if it is pending."""
        return record if (record := self.get_record(number)) and record.state else None

    def resolve_field(self, field: bytes) -> int | None:
        """Returns the number that a record, id or stream field refers to, or None if the field is absent."""
        value = self.fields.get(field)
        return int(field[len(RECORD) :] if field.startswith(RECORD) else value) if value else None

    def resolve_id(self, decision_id: str) -> int | None:
        """Returns the number under which `decision_id` would be stored, if any."""
        return self.resolve_field(get_id_field(decision_id))

    def resolve_stream(self, stream: str) -> int | None:
        """Returns the number of the latest decision of `stream`, if that is pending."""
        return self.resolve_field(get_stream_field(stream))

    def put_record(self, number: int, record: DecisionRecord) -> None:
        """Stores `record` as `number`."""
        self._set_field(get_record_field(number), record.pack())

    def append(self, record: DecisionRecord) -> int:
        """Stores `record` as the latest decision of its stream, and returns its number."""
        counters = self.counters
        number = int(counters["decisions"])
        if not counters["pending_decisions"]:
            for cursor in CURSORS:
                counters[cursor.number], counters[cursor.time] = number, record.created_at
        counters["decisions"] = number + 1
        counters["pending_decisions"] += 1
        self.put_record(number, record)
        self._index_record(number, record)
        return number

    def settle(self, number: int, record: DecisionRecord) -> None:
        """Replaces a pending record with its tombstone."""
        counters, record.state = self.counters, None
        self.put_record(number, record)
        self._set_field(b"%b%d" % (TOMBSTONE, counters["settled_decisions"]), orjson.dumps([number, record.id]))
        if record.next_number is None:
            self._delete_field(get_stream_field(record.stream))
        counters["settled_decisions"] += 1
        counters["pending_decisions"] = max(0, counters["pending_decisions"] - 1)

    def evict_tombstones(self, limit: int) -> None:
        """Deletes up to `limit` of the oldest settled decisions, past the latest `DECISION_TOMBSTONES`."""
        for field in find_old_tombstones(self.counters, limit):
            if value := self.fields.get(field):
                number, decision_id = orjson.loads(value)
                for each in field, get_record_field(number), get_id_field(decision_id):
                    self._delete_field(each)
            self.counters["evicted_decisions"] += 1

    def _index_record(self, number: int, record: DecisionRecord) -> None:
        self._set_field(get_stream_field(record.stream), b"%d" % number)
        if not match_generated_id(record.id):
            self._set_field(get_id_field(record.id), b"%d" % number)

    def _set_field(self, field: bytes, value: bytes) -> None:
        self.fields[field] = trim_buffer(value)
        self.changed.add(field)

    def _delete_field(self, field: bytes) -> None:
        self.fields.pop(field, None)
        self.changed.add(field)


class MemoryDecisionStore(DecisionStore):
    """An actor's decisions, which are never retried or stored. So they stay unpacked, and leave no tombstone.

    Attributes:
        records: The pending records by number, oldest first.
    """

    def __init__(self) -> None:
        super().__init__({}, defaultdict(int))
        self.records: dict[int, DecisionRecord] = {}
        self._ids: dict[str, int] = {}
        self._streams: dict[str, int] = {}

    @override
    def get_record(self, number: int | None) -> DecisionRecord | None:
        return self.records[number].copy() if number in self.records else None

    @override
    def resolve_id(self, decision_id: str) -> int | None:
        return self._ids.get(decision_id)

    @override
    def resolve_stream(self, stream: str) -> int | None:
        return self._streams.get(stream)

    @override
    def put_record(self, number: int, record: DecisionRecord) -> None:
        self.records[number] = record

    @override
    def settle(self, number: int, record: DecisionRecord) -> None:
        del self.records[number], self._ids[record.id]
        if record.next_number is None:
            self._streams.pop(record.stream, None)
        self.counters["pending_decisions"] -= 1

    @override
    def _index_record(self, number: int, record: DecisionRecord) -> None:
        self._ids[record.id] = self._streams[record.stream] = number
