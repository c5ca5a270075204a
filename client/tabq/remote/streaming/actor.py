"""An actor for an agent on the service: its table is a local copy, and its transitions are streamed."""

import atexit
import math
import warnings
from contextlib import suppress
from threading import RLock, Thread
from typing import Any, override

from tabq.agents.actor import Actor
from tabq.agents.decisions import ActorAgent
from tabq.remote.streaming.cached_table import CachedTable
from tabq.remote.streaming.gil_handoff import GilHandoff
from tabq.remote.streaming.outbox import Outbox
from tabq.remote.streaming.sender import get_sender, report_loss
from tabq.remote.streaming.unsent import Unsent
from tabq.utils.locking import synchronized
from tabq_core import limits
from tabq_core.errors import Error, InvalidRequest, Unauthorized
from tabq_core.kernel.state import LIMIT

_MAX_MASK_BYTES = 10_000_000  # in a batch


class StreamingActor(Actor):
    """Only the acting thread changes the table. The sender queues remote updates, and sets `needs_sync`."""

    table: CachedTable

    def __init__(
        self, agent: ActorAgent, table: CachedTable, seed: int | None, name: str, batch_size: int, flush_seconds: float
    ) -> None:
        if batch_size < 1 or not 0 <= flush_seconds < math.inf:
            raise InvalidRequest(
                "batch_size must be at least 1, and flush_seconds a finite number >= 0 "
                f"(got {batch_size} and {flush_seconds})"
            )
        self._remote_leases: list[dict[str, Any]] = []
        super().__init__(agent, table, seed, name)
        self._batch_size = self._min_batch_size = self._clamp_batch_size(batch_size)
        self.grow_batches(batch_size)
        self._outbox, self._handoff = Outbox(self, flush_seconds), GilHandoff()
        table.on_full, table.on_flush = self._handle_full_journal, self._outbox.seal_batches
        table.on_plan_due = lambda _: self._outbox.mark_stale(fully=True)  # the service plans when it has the step
        self._sender = get_sender(table.transport)
        self._sender.add(self._outbox)
        atexit.register(self._release_at_exit)

    @property
    @override
    def unsent(self) -> list[dict[str, Any]]:
        if self.failure and self.failure.code == "forked":  # they are the parent's to send
            return []
        self._outbox.seal_batches()
        return Unsent(self.table.spec, self.token, self._outbox.get_unacknowledged())

    @override
    def flush(self) -> None:
        if not self.failure:
            self._sender.flush([self._outbox])
        if self.failure and (self._outbox.pending or self.failure.code == "forked"):
            raise self.failure

    @override
    def grow_batches(self, max_size: int) -> None:
        self._max_batch_size = self._clamp_batch_size(max_size)
        self.table.open_journal(2 * self._max_batch_size)
        self.table.journal.marks[LIMIT] = self._batch_end = self._batch_size

    def _clamp_batch_size(self, batch_size: int) -> int:
        return min(int(batch_size), limits.MAX_COLUMN_LENGTH // 2, _MAX_MASK_BYTES // self.table.spec.width)

    @override
    def lease_seed(self, seed: str) -> int:
        lease, index = {"seed": f"{self.table.steps} {seed}"[:1024], "holder": self.token}, 0
        with suppress(Unauthorized):  # a read token cannot learn, so its draws affect no table
            index = self.table.request_seed_lease(lease)
            self._remote_leases.append(lease)
        return index

    def invalidate_after_fork(self) -> None:
        """Fail the actor in a forked child, and replace its lock, whose holder no longer exists."""
        self._lock, self.failure = RLock(), None
        self.fail(Error("an actor cannot cross a fork; open it in the process that uses it", "forked"))

    @override
    def refresh(self) -> None:
        self._outbox.mark_stale(fully=True)
        self.sync_remote_state()

    @override
    @synchronized
    def sync_remote_state(self) -> None:
        super().sync_remote_state()
        outbox = self._outbox
        self.needs_sync = False  # first, so that what the sender adds meanwhile is not missed
        try:
            while outbox.updates and not self.table.was_rebuilt:
                self.table.apply_update(outbox.updates[0])
                del outbox.updates[0]
            if outbox.is_stale or self.table.was_replaced or self.table.was_rebuilt:
                self._reload_table()
        except BaseException:
            self.needs_sync = True
            raise
        super().sync_remote_state()

    def _reload_table(self) -> None:
        """Reload the table after this client changed the agent by another call."""
        outbox = self._outbox
        fully, outbox.is_stale = outbox.must_reload or outbox.pending > 0, False
        try:
            self.flush()
            outbox.updates.clear()
            self.table.reload(fully or outbox.must_reload)
        except BaseException:
            outbox.is_stale = True
            raise
        outbox.mark_synchronized()

    def _handle_full_journal(self) -> None:
        """The journal's limit is the end of a batch or, if that comes first, the next handoff of the GIL."""
        if has_batch := (written := self.table.written) >= self._batch_end:
            self._finish_batch()
        next_handoff = self._handoff.release_if_due(written, has_batch) if self.hands_off_gil else self._batch_end
        self.table.journal.marks[LIMIT] = min(self._batch_end, next_handoff)

    def _finish_batch(self) -> None:
        """One batch may be in flight and the next one full. Then this waits for the service."""
        outbox = self._outbox
        self._sender.request_flush()
        if outbox.has_other_writers:  # each should soon act on what the others learn
            self._batch_size = self._min_batch_size
        elif outbox.acknowledged:
            self._batch_size = min(2 * self._batch_size, self._max_batch_size)
        if outbox.pending > self._batch_size:
            self._sender.flush([outbox], max_pending=self._batch_size)
        limit = min(outbox.acknowledged + 2 * self._batch_size, self.table.written + self._batch_size)
        if self.needs_sync:  # before the ring is overwritten, since `apply_update` reads it
            self.sync_remote_state()
        self._batch_end = limit

    def _store(self) -> None:
        try:
            self.flush()
            with suppress(Error):  # a lease expires by itself
                for lease in self._remote_leases:
                    self.table.request_seed_lease(lease | {"release": True})
        finally:
            self._sender.remove(self._outbox)
            atexit.unregister(self._release_at_exit)

    def hand_over_at_termination(self, timeout: float) -> None:
        """Give the pending decisions to the agent within `timeout` seconds, or warn.

        Another thread does it, since the signal may have interrupted a call that holds the lock, mid-update.
        """
        if self._decisions.pending_count:
            thread = Thread(target=self._release_at_exit, daemon=True)
            thread.start()
            thread.join(timeout)
            if thread.is_alive() and (count := self._decisions.pending_count):
                detail = f"an actor of {self.table.id!r} was terminated: {count:,} pending decisions may not be stored"
                warnings.warn(detail, RuntimeWarning, stacklevel=1)

    def _release_at_exit(self) -> None:
        """Store what is pending, or warn, since no caller is left to catch an error."""
        try:
            self._release()
        except Error as error:
            report_loss(self._outbox, error)
