"""Sends the batches of all of a client's actors, with one request in flight, and keeps its other calls in order."""

import os
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from queue import Empty, SimpleQueue
from threading import RLock, Thread, current_thread
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from tabq.data.codec import parse_error
from tabq.remote.transport import CallsRequest, Transport
from tabq.utils.locking import synchronized
from tabq.utils.termination import call_before_termination
from tabq_core import limits
from tabq_core.errors import Error, Unavailable
from tabq_core.version import VERSION

if TYPE_CHECKING:
    from tabq.remote.streaming.outbox import Outbox
    from tabq_core.batches.batch import Batch

_MAX_POLL_SECONDS = 0.1
_TERMINATION_SECONDS = 10

_senders: WeakKeyDictionary[Transport, Sender] = WeakKeyDictionary()


def get_sender(transport: Transport) -> Sender:
    """Return the sender of `transport`, creating it on first use."""
    return _senders.get(transport) or _senders.setdefault(transport, Sender())


def _get_all_outboxes() -> list[Outbox]:
    return [outbox for sender in list(_senders.values()) for outbox in sender.outboxes]


def _invalidate_actors() -> None:
    for outbox in _get_all_outboxes():
        outbox.actor.invalidate_after_fork()
    _senders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_invalidate_actors)


def _store_at_termination() -> None:
    """It only waits for other threads, since the code that SIGTERM interrupted may hold any lock."""
    outboxes, deadline = _get_all_outboxes(), time.monotonic() + _TERMINATION_SECONDS
    for outbox in outboxes:
        outbox.flush_seconds = 0
    while any(each.pending and not each.actor.failure for each in outboxes) and time.monotonic() < deadline:
        time.sleep(0.01)
    for outbox in outboxes:
        report_loss(outbox, outbox.actor.failure or "the service did not answer")
        outbox.actor.hand_over_at_termination(max(deadline - time.monotonic(), 0))


def report_loss(outbox: Outbox, cause: object) -> None:
    """Warn of the transitions that are still unsent when a process ends."""
    if outbox.pending:
        detail = f"an actor of {outbox.table.id!r} was left open with {outbox.pending:,} transitions unsent: {cause}"
        warnings.warn(detail, RuntimeWarning, stacklevel=1)


def _select_batches(outboxes: Iterable[Outbox]) -> dict[Outbox, tuple[int, Batch]]:
    """Return the next numbered batch of as many outboxes as fit in one request, least recently sent first."""
    batches: dict[Outbox, tuple[int, Batch]] = {}
    capacity = 1.0
    for outbox in sorted(outboxes, key=lambda outbox: outbox.last_sent):
        if outbox.pending and not outbox.actor.failure:
            number, batch = outbox.get_next_batch()
            fraction = max(batch.get_request_fraction(outbox.table.spec), 1 / limits.MAX_ITEMS)
            if fraction <= capacity or not batches:
                batches[outbox], capacity = (number, batch), capacity - fraction
    return batches


class _Flush(NamedTuple):
    targets: dict[Outbox, int]  # how many of its transitions each must have stored
    result: SimpleQueue[Exception | None]


class Sender:
    """Requests are the work of one thread, so the actors go on acting, and Ctrl-C never cuts one short.

    Callers reach it only through `synchronized` methods and simple queues, whose locks Ctrl-C cannot leave held.
    """

    def __init__(self) -> None:
        self.outboxes: tuple[Outbox, ...] = ()
        self._lock = RLock()
        self._requests: SimpleQueue[_Flush | None] = SimpleQueue()  # None is a flush that no caller waits for
        self._thread: Thread | None = None
        self._outage: Unavailable | None = None  # that the thread's last request met

    @synchronized
    def add(self, outbox: Outbox) -> None:
        """Start sending the batches of `outbox`."""
        call_before_termination(_store_at_termination)
        self.outboxes += (outbox,)
        self._start_thread()

    @synchronized
    def remove(self, outbox: Outbox) -> None:
        """Stop sending the batches of `outbox`. The thread exits after the last one is removed."""
        self.outboxes = tuple(each for each in self.outboxes if each is not outbox)
        if not self.outboxes:
            self.request_flush()

    def request_flush(self) -> None:
        """Make the thread send what is pending, without waiting for it."""
        self._requests.put(None)

    def flush(self, outboxes: Iterable[Outbox], max_pending: int = 0) -> None:
        """Wait until each of `outboxes` has failed or has at most `max_pending` unacknowledged transitions.

        Raises:
            Unavailable: The service cannot be reached.
        """
        if targets := {outbox: outbox.table.written - max_pending for outbox in outboxes}:
            flush, self._outage = _Flush(targets, SimpleQueue()), None
            self._requests.put(flush)
            self._start_thread()
            if error := flush.result.get():
                raise error

    def flush_agent(self, agent_id: str) -> None:
        """Flush the outboxes of the agent `agent_id`."""
        if self.outboxes:
            self.flush(each for each in self.outboxes if each.table.id == agent_id and each.pending)

    def order_write(self, agent_ids: Iterable[str]) -> AbstractContextManager[None]:
        """Return a context that flushes these agents' actors on entry, and marks them stale on exit."""
        return self._flush_and_invalidate(set(agent_ids)) if self.outboxes else nullcontext()

    @contextmanager
    def _flush_and_invalidate(self, agent_ids: set[str]) -> Iterator[None]:
        own = [each for each in self.outboxes if each.table.id in agent_ids]
        self.flush(own)
        try:
            yield
        finally:
            for outbox in own:
                outbox.mark_stale()

    @synchronized
    def _start_thread(self) -> None:
        if not self._thread:
            thread = Thread(target=self._run, name="tabq-sender", daemon=True)  # exit handlers flush the actors
            thread.start()
            self._thread = thread

    @synchronized
    def _should_continue(self) -> bool:
        """A thread whose start was interrupted is not `_thread`, and so ends at once."""
        if self._thread is current_thread() and not self.outboxes and self._requests.empty():
            self._thread = None
        return self._thread is current_thread()

    def _run(self) -> None:
        while self._should_continue():
            interval = min([_MAX_POLL_SECONDS, *(outbox.flush_seconds / 2 for outbox in self.outboxes)])
            self._serve(max(interval, 0.005))

    def _serve(self, timeout: float) -> None:
        requests: list[_Flush | None] = []
        with suppress(Empty):
            while True:
                requests.append(self._requests.get(timeout=0 if requests else timeout))
        for flush in filter(None, requests):
            self._run_flush(flush)
        if None in requests or any(outbox.is_overdue() for outbox in self.outboxes):
            with suppress(Exception):  # the next flush meets the same error, and raises it to its caller
                try:
                    self._send(self.outboxes)
                except Unavailable as outage:
                    self._outage = outage

    def _run_flush(self, flush: _Flush) -> None:
        targets, failure = flush.targets, None
        try:
            while unfinished := [
                each for each in targets if each.acknowledged < targets[each] and not each.actor.failure
            ]:
                if self._outage:
                    raise self._outage
                self._send(dict.fromkeys([*unfinished, *self.outboxes]))
        except Exception as error:
            failure = error
        flush.result.put(failure)

    def _send(self, outboxes: Iterable[Outbox]) -> None:
        """Send one request. A rejected batch fails its actor, and an outage is raised."""
        if not (batches := _select_batches(outboxes)):
            return
        body = orjson.dumps({"calls": [outbox.build_call(*numbered) for outbox, numbered in batches.items()]})
        try:
            replies = CallsRequest(next(iter(batches)).table.transport, body).finish()
        except Unavailable:
            raise
        except Error as error:
            replies = [
                {"error": vars(error) | {"status": error.status, "code": error.code, "service_version": VERSION}}
            ] * len(batches)
        self._outage = outage = None
        for (outbox, numbered), reply in zip(batches.items(), replies):
            try:
                if "error" in reply:
                    raise parse_error(reply["error"])
                outbox.acknowledge(*numbered, reply)
            except Unavailable as error:
                outage = error
            except Error as error:
                outbox.actor.fail(error)
        if outage:
            raise outage
