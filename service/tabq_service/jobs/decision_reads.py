"""Finds what calls of delayed rewards need loaded. That depends on stored decisions, so it takes several reads."""

from collections.abc import Collection

from tabq_core.errors import InvalidRequest
from tabq_core.formats.sections import DECISIONS
from tabq_core.schema.decisions import DecisionRecord, encode_raw_state
from tabq_core.schema.spec import Spec
from tabq_core.tables import decision_store
from tabq_core.tables.decision_store import DecisionStore, get_record_field
from tabq_service.jobs.steps import get_trace_fields
from tabq_service.store.commits import ReadSet, WorkingCopy

_MIN_PREFETCH_LENGTH, _PREFETCH_FACTOR = 4, 16


def extend_read_set(copy: WorkingCopy, read_set: ReadSet, now: float, expiry_limit: int) -> ReadSet:
    """Return `read_set` with what its decisions lead to, as far as the fields loaded into `copy` show.

    That is each decision that the calls name or that is overdue, the decisions that wait for those, and the rows
    and traces of all that may be learned. With an `expiry_limit` of 0, none is overdue.
    """
    spec, store = copy.table.spec, DecisionStore(copy.table.decisions, copy.counters)
    fields = set(read_set.fields.get(DECISIONS.name, ()))
    touched: dict[int, DecisionRecord] = {}
    for field in [*fields]:
        if (number := store.resolve_field(field)) is not None:
            fields.add(get_record_field(number))
            if record := store.get_pending(number):
                touched[number] = record
    if expiry_limit:
        touched |= _find_overdue(spec, store, fields, now, expiry_limit)
    learnable: dict[int, DecisionRecord] = {}
    for number, record in touched.items():
        if not record.is_blocked:
            _follow_stream(store, number, touched, learnable, fields)
    rows = {*read_set.rows, *get_row_keys(spec, learnable.values())}
    notes = read_set.notes
    if spec.traced:
        notes = {*notes, *get_trace_fields([record.stream for record in learnable.values()])}
    return ReadSet(rows, {**read_set.fields, DECISIONS.name: fields}, notes, read_set.steps + len(learnable))


def get_row_keys(spec: Spec, records: Collection[DecisionRecord]) -> list[bytes]:
    """Return the keys of the rows that learning `records` reads."""
    keys: list[bytes] = []
    for record in records:
        try:
            keys += encode_raw_state(spec, record.state or "").keys
            keys += encode_raw_state(spec, record.next_state).keys if record.next_state else ()
        except InvalidRequest:  # after a fork with other bins; the tracker drops and counts the decision
            continue
    return keys


def _find_overdue(
    spec: Spec, store: DecisionStore, fields: set[bytes], now: float, limit: int
) -> dict[int, DecisionRecord]:
    overdue = {}
    fields.update(decision_store.find_old_tombstones(store.counters, limit))
    for cursor in decision_store.CURSORS:
        for number in decision_store.find_due_numbers(spec.settings, store.counters, cursor, now, limit):
            fields.add(get_record_field(number))
            record = store.get_pending(number)
            if record and record.created_at <= decision_store.get_deadline(spec.settings, cursor, now):
                record.is_blocked, overdue[number] = False, record
    return overdue


def _follow_stream(
    store: DecisionStore,
    first: int,
    touched: dict[int, DecisionRecord],
    learnable: dict[int, DecisionRecord],
    fields: set[bytes],
) -> None:
    """Add the decision `first` to `learnable`, with the run of decisions that learning it may release."""
    number, length = first, 0
    record: DecisionRecord | None = touched[first]
    while record and number not in learnable and (number in touched or record.is_complete):
        learnable[number], length = record, length + 1
        if not record.blocks_next or record.next_number is None:
            return
        number = record.next_number
        fields.add(get_record_field(number))
        record = store.get_pending(number)
    if not record and length >= _MIN_PREFETCH_LENGTH:  # so that a long run does not take one read for each decision
        fields.update(map(get_record_field, range(number, number + min(number - first, _PREFETCH_FACTOR * length))))
