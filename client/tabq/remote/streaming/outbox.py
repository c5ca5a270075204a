"""One actor's unacknowledged transitions, and the queue of other writers' changes."""

import time
from threading import RLock
from typing import Any, Protocol

from tabq.remote.streaming.cached_table import PAGE_ROWS, CachedTable, RemoteUpdate
from tabq.utils.locking import synchronized
from tabq_core import limits
from tabq_core.batches.batch import Batch
from tabq_core.batches.packing import pack_batch
from tabq_core.errors import Error


class _Actor(Protocol):
    table: CachedTable
    token: str
    needs_sync: bool
    failure: Error | None

    def fail(self, error: Error) -> None: ...

    def invalidate_after_fork(self) -> None: ...

    def hand_over_at_termination(self, timeout: float) -> None: ...


class Outbox:
    """A batch's number is the count of transitions up to its end. By that the service knows one that it has stored."""

    def __init__(self, actor: _Actor, flush_seconds: float) -> None:
        self.actor, self.table, self.flush_seconds = actor, actor.table, flush_seconds
        self.acknowledged = 0
        self.last_sent = time.monotonic()
        self.updates: list[RemoteUpdate] = []
        self.is_stale = self.must_reload = self.has_other_writers = False
        self._batches: dict[int, Batch] = {}  # once cut, a batch never changes
        self._lock = RLock()
        self._cursor: str | None = None  # of the table scan that follows another writer's change
        self._remaining_scans = 0

    @property
    def pending(self) -> int:
        """The number of unacknowledged transitions."""
        return self.table.written - self.acknowledged

    def is_overdue(self) -> bool:
        """Return whether transitions are pending and half of `flush_seconds` has passed since the last request."""
        return self.pending > 0 and time.monotonic() - self.last_sent >= self.flush_seconds / 2

    @synchronized
    def seal_batches(self) -> None:
        """Copy the journal's new transitions into batches. It is atomic with respect to KeyboardInterrupt."""
        batches = self.get_unacknowledged()
        start, end = max([self.acknowledged, *batches]), self.table.written
        for chunk in self.table.read_raw_journal(start, end).pieces(self.table.spec) if end > start else ():
            batches[start := start + len(chunk)] = chunk
        self._batches = batches

    def get_unacknowledged(self) -> dict[int, Batch]:
        """Return the sealed batches that the service has not acknowledged, by number."""
        return {number: batch for number, batch in self._batches.items() if number > self.acknowledged}

    def get_next_batch(self) -> tuple[int, Batch]:
        """Return the oldest unacknowledged batch with its number. Transitions must be pending."""
        if not self.get_unacknowledged():
            self.seal_batches()
        return next(iter(self.get_unacknowledged().items()))

    def build_call(self, number: int, batch: Batch) -> dict[str, Any]:
        """Return the entry of a /v1/calls request that sends `batch` as `number`."""
        self.last_sent = time.monotonic()
        options = {
            "omit_rows": True,
            "incarnation": self.table.lineage,
            "sender": {"name": self.actor.token, "number": number},
        }
        return {"agent": self.table.id, "transitions": {"packed": pack_batch(self.table.spec, batch), **options}}

    def acknowledge(self, number: int, batch: Batch, reply: dict[str, Any]) -> None:
        """Record the service's `reply` to a batch. If another writer has committed, queue a `RemoteUpdate`."""
        table = self.table
        if reply["previous_version"] != table.version:
            self._remaining_scans = 2 if self._cursor else 1  # the rest of this scan, and then a whole one
            self.has_other_writers = True
        table.version, self.acknowledged = reply["version"], number
        if self._remaining_scans:
            # A table of many pages is refreshed one page per batch, along with the rows in use.
            one_page = len(table.index) <= PAGE_ROWS and not self._cursor
            page = table.fetch(() if one_page else batch.keys[: limits.MAX_ITEMS], PAGE_ROWS, self._cursor)
            self._cursor = page["cursor"]
            self._remaining_scans -= self._cursor is None
            self.updates.append(RemoteUpdate(number, page, one_page and not self._cursor))
            self.actor.needs_sync = True

    def mark_stale(self, fully: bool = False) -> None:
        """Make the actor reload its settings at its next call and, with `fully`, all its rows."""
        self.must_reload |= fully or bool(self._remaining_scans)
        self.is_stale = self.actor.needs_sync = True

    def mark_synchronized(self) -> None:
        """Record that the actor has reloaded its table."""
        self._remaining_scans, self._cursor, self.must_reload = 0, None, False
