"""Runs one agent's jobs in order and commits them together: read, compute, commit, and retry on a conflict."""

import time
from collections.abc import Sequence
from dataclasses import replace

import gevent

from tabq_core import limits
from tabq_core.batches import outcomes
from tabq_core.errors import Error, InvalidRequest, Unavailable, create_too_large_error
from tabq_core.formats.sections import EXPERIENCE, OUTCOMES, ROWS
from tabq_core.schema.spec import Spec
from tabq_core.tables.decision_store import BATCH_SIZE, is_expiry_due
from tabq_core.tables.learning import Reply
from tabq_core.tables.outcome_tallies import tally_outcomes
from tabq_service import metrics
from tabq_service.jobs.cache import Cache, CacheEntry
from tabq_service.jobs.decision_reads import extend_read_set
from tabq_service.jobs.decisions import ExpireDecisions
from tabq_service.jobs.job import Job, Write
from tabq_service.jobs.time_slices import TimeSlicer
from tabq_service.store import commits, layout
from tabq_service.store.commands import Task
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet
from tabq_service.store.metadata import create_token

TIMEOUT_SECONDS = 10


class Transaction:
    """One optimistic transaction over `jobs`, which all belong to one agent."""

    def __init__(self, cache: Cache, max_states: int, agent_id: str, jobs: Sequence[Job], slicer: TimeSlicer) -> None:
        self.slicer = slicer
        self.cache, self.max_states, self.agent_id, self.jobs = cache, max_states, agent_id, jobs
        self.receipt_keys = [job.receipt_key for job in jobs if job.receipt_key]  # none if every job only reads
        self.cache_entry = cache.get(agent_id)
        self.learned = self.replays = 0  # once it is committed
        self.is_plan_due = False
        self.tracks_decisions = any(job.tracks_decisions for job in jobs)
        self.start_time = time.time()
        self.expiry_limit = 0  # the decisions to examine in the copy last read; 0 if none can be overdue
        self.is_expiry_disabled = False

    def run(self) -> Task[None]:
        """Run and commit the jobs, and store each one's reply or error in its `result`."""
        try:
            if not (yield from self._try_from_cache()):
                yield from self._try_until_committed()
        except Error as error:
            for job in self.jobs:
                job.result = error

    def _try_from_cache(self) -> Task[bool]:
        """Saves the read. Only a commit proves that the cached copy was current, so any other result is dropped."""
        cached = self.cache_entry.take_copy() if self.cache_entry and self.receipt_keys else None
        if not cached:
            return False
        for job in self.jobs:
            job.get_read_set(cached.table.spec)
        yield None
        if not (copy := (yield from self._read(cached, defer_to_queue=True))):
            return False
        yield None
        changes = self._compute(copy, {})
        yield None
        return (yield from self._commit(copy, changes, b"")) if changes and changes.receipts else False

    def _try_until_committed(self) -> Task[None]:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        ticket = b""  # set once it joins the agent's queue of writers
        failed: dict[Job, Error] = {}
        while time.monotonic() < deadline:
            if copy := (yield from self._read(None, defer_to_queue=bool(self.receipt_keys) and not ticket)):
                if not (changes := self._compute(copy, failed)):
                    continue
                # Even a replay commits, so that it is not acknowledged before a replica has the original.
                if not (changes.receipts or changes.replays or ticket):
                    return
                if (yield from self._commit(copy, changes, ticket)):
                    return
            ticket = ticket or create_token()
            yield from commits.wait_for_turn(self.agent_id, ticket, deadline)
        raise Unavailable(f"agent {self.agent_id!r} is too busy; try again shortly", "busy")

    def _read(self, copy: WorkingCopy | None, defer_to_queue: bool) -> Task[WorkingCopy | None]:
        """Return a copy with all that the jobs need, or None if it deferred to another writer.

        One read can require another: the settings determine the rows' keys, and a stream's trace names more rows.
        """
        spec = self.cache_entry.spec if self.cache_entry else None
        while True:
            if not (missing := self._find_missing(copy) if copy else self._get_read_set(spec)):
                return copy
            if copy and defer_to_queue and copy.lacks_only_rows(missing):
                if not (yield from commits.read_rows(copy, missing.rows)):
                    return None
                continue
            earlier, copy = (
                copy,
                (yield from commits.read_fields(self.agent_id, copy, missing, self.receipt_keys, defer_to_queue)),
            )
            if copy and copy.table.spec is not spec:
                spec = copy.table.spec
                self.cache_entry = self.cache[self.agent_id] = CacheEntry(spec)
            if not copy or (defer_to_queue and earlier and copy is not earlier):
                return None

    def _get_read_set(self, spec: Spec | None) -> ReadSet:
        if not spec:
            return ReadSet()
        if len(self.jobs) == 1:
            return self.jobs[0].get_read_set(spec)
        return ReadSet.merge([job.get_read_set(spec) for job in self.jobs])

    def _find_missing(self, copy: WorkingCopy) -> ReadSet | None:
        read_set = self._get_read_set(copy.table.spec)
        if read_set.notes:
            read_set = replace(read_set, rows=_check_row_count(copy, _add_traced_rows(copy, read_set)))
        if self.tracks_decisions:
            self.expiry_limit = self._get_expiry_limit(copy)
            read_set = extend_read_set(copy, read_set, self.start_time, self.expiry_limit)
            if read_set.notes:
                read_set.rows = _add_traced_rows(copy, read_set)
        unread = copy.select_rows(read_set.rows)
        fields = read_set.fields and copy.find_unloaded(read_set.fields)
        notes = [name for name in read_set.notes if name not in copy.notes] if read_set.notes else ()
        is_missing = unread or fields or notes or copy.needs_whole_curve(read_set.steps)
        return ReadSet(unread, fields, notes, read_set.steps) if is_missing else None

    def _get_expiry_limit(self, copy: WorkingCopy) -> int:
        """Expiry examines more decisions than the jobs can add, so it keeps up with them."""
        spec = copy.table.spec
        if self.is_expiry_disabled or not is_expiry_due(spec.settings, copy.counters, self.start_time):
            return 0
        limit = BATCH_SIZE + 2 * sum(job.items for job in self.jobs)
        return min(limit, limits.get_max_rows_per_request(spec.width * spec.tilings))

    def _compute(self, copy: WorkingCopy, failed: dict[Job, Error]) -> WriteSet | None:
        """Run the jobs. If one fails after modifying `copy`, add it to `failed` and return None."""
        changes, table = WriteSet(copy.metadata.version), copy.table
        reused: set[bytes] = set()  # the calls of one request share a digest, and are refused together
        expiry = [ExpireDecisions(self.start_time, self.expiry_limit)] if self.expiry_limit else []
        if self.tracks_decisions and table.spec.settings.remember:
            table.untallied = []
        for job in *expiry, *self.jobs:
            if changes.finish_reply:
                changes.finish_reply()
                changes.finish_reply = None
            self.slicer.pause_if_due()
            before = table.steps, table.states
            try:
                if validation_error := job.validation_error or failed.get(job):
                    raise validation_error
                job.result = (
                    self._write(job, copy, changes, reused) if isinstance(job, Write) else job.run(copy, changes)
                )
            except Error as error:
                job.result = error
                if (table.steps, table.states) != before:
                    failed[job] = error
                    self.is_expiry_disabled |= job in expiry
                    return None
        return changes

    def _write(self, job: Write, copy: WorkingCopy, changes: WriteSet, reused: set[bytes]) -> Reply:
        receipt = copy.receipts.get(job.receipt_key) or changes.receipts.get(job.receipt_key)
        if job.digest in reused or (receipt and not receipt.startswith(job.digest)):
            reused.add(job.digest)
            raise InvalidRequest(
                "Idempotency-Key: already used with another request; make a new key for each", "key_reused"
            )
        if receipt:
            changes.replays += 1
            if job.has_own_key and isinstance(job.result, dict):  # our own commit, whose reply was lost
                return job.result
            return job.replay(copy, receipt[len(job.digest) :])

        job.version, states = create_token(), copy.table.states
        reply = job.run(copy, changes)
        if copy.table.states > max(states, self.max_states):
            raise create_too_large_error(
                f"state: this agent would pass the server's limit of {self.max_states:,} states"
            )
        if not job.changed_nothing(reply):
            changes.version = job.version
            changes.receipts[job.receipt_key] = job.digest + job.pack_receipt(copy, reply)
        return reply

    def _commit(self, copy: WorkingCopy, changes: WriteSet, ticket: bytes) -> Task[bool]:
        if copy.table.untallied is not None and not (yield from self._tally_outcomes(copy, changes)):
            return False
        is_only_writer = not self.cache_entry or self.cache_entry.version in (b"", copy.metadata.version)
        learned = copy.table.steps - copy.stored_steps
        if keeps_experience := copy.table.spec.keeps_experience:
            changes.mark_changed({EXPERIENCE.name: copy.find_changed_records()})
        command = commits.build_commit(copy, changes, ticket)
        finishing = changes.finish_reply and gevent.spawn(changes.finish_reply)  # it starts once this waits for Redis
        is_stored = yield command
        if finishing is not None:
            finishing.get()
        if not is_stored:
            metrics.CONFLICTS.inc()
            return False
        if ROWS.name in changes.cleared:
            copy.mark_rows_replaced()
        # After other fields are cleared or rows are deleted, the copy no longer knows which are stored.
        is_reusable = is_only_writer and changes.cleared in ((), (ROWS.name,)) and ROWS.name not in changes.fields
        self.cache.put_copy(self.cache_entry, copy, is_reusable)
        self.is_plan_due = keeps_experience and copy.table.spec.is_plan_due(copy.table.counters)
        self.learned, self.replays = learned, changes.replays
        return True

    def _tally_outcomes(self, copy: WorkingCopy, changes: WriteSet) -> Task[bool]:
        """Load and tally the outcomes, whose keys depend on the actions chosen. Return whether `copy` is current."""
        table = copy.table
        table.flush_journal()
        batches = [(batch, keys or outcomes.get_outcome_keys(batch)) for batch, keys in table.untallied or ()]
        table.untallied = None
        if not batches:
            return True
        fields = {OUTCOMES.name: {key for _, keys in batches for key in keys}}
        missing = ReadSet(fields=copy.find_unloaded(fields))
        if (yield from commits.read_fields(self.agent_id, copy, missing, (), False)) is not copy:
            return False
        for batch, keys in batches:
            table.outcomes |= tally_outcomes(table.outcomes, batch, keys)
        changes.mark_changed(fields)
        return True


def _add_traced_rows(copy: WorkingCopy, read_set: ReadSet) -> set[bytes]:
    rows, spec = set(read_set.rows), copy.table.spec
    for name in read_set.notes:
        if name.startswith(layout.TRACE_NOTE) and (trace := layout.unpack_trace(spec, copy.notes.get(name, b""))):
            rows.update(trace.keys)
    return rows


def _check_row_count(copy: WorkingCopy, rows: set[bytes]) -> set[bytes]:
    if len(rows) * copy.table.spec.width > 4 * limits.MAX_Q_VALUES:
        raise create_too_large_error(
            "stream: these streams' traces touch too many Q-values; send fewer streams at once"
        )
    return rows
