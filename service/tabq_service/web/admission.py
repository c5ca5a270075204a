"""What bounds a worker's memory: how many requests of each kind it works on at once, and the bytes in transit.

A request acquires its slot only once its body has arrived, and releases it before its reply is sent, so a slow
caller holds only its own bytes. Imports and exports, which are streams, hold their slots throughout.
"""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import gevent
from gevent.lock import Semaphore  # which serves waiters in order

from tabq_core.errors import Unavailable

SMALL_BYTES = 2**14  # every connection may hold this much without a reservation
LARGE_BYTES = 2**20
TRANSIT_BYTES = 2**27
_SINGLE_SLOTS, _TRACED_SLOTS = 128, 8
_COLLECT_SECONDS = 0.25


@dataclass(frozen=True)
class RequestKind:
    """A class of requests that share a concurrency limit."""

    name: str
    slots: Semaphore
    timeout: float = 20  # under the Python client's timeout, except for the calls on which it waits longer


SINGLE = RequestKind("single calls", Semaphore(_SINGLE_SLOTS))
_TRACED = RequestKind("steps with traces", Semaphore(_TRACED_SLOTS))
BATCH = RequestKind("batches and pages", Semaphore(4))
_LARGE = RequestKind("large bodies", Semaphore(1))
TRANSFER = RequestKind("exports, imports and forks", Semaphore(8))
PLAN = RequestKind("plans", Semaphore(2), timeout=300)

_in_transit = 0
_collected_at = 0.0


class RequestReservation:
    """The slot and the bytes that one request holds."""

    __slots__ = ("_bytes", "_kind")

    def __init__(self) -> None:
        self._bytes = 0
        self._kind: RequestKind | None = None

    def reserve_body(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `chunks`, reserving their bytes. Raises `Unavailable` instead of waiting, which could deadlock."""
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > SMALL_BYTES and not self._reserve_bytes(size):
                raise _create_busy_error("uploads")
            yield chunk

    def acquire_slot(self, kind: RequestKind, is_traced: Callable[[], bool] | None) -> None:
        """Wait for a slot of `kind`, or of a stricter kind for a large body or if `is_traced()`.

        Raises:
            Unavailable: No slot became free within the kind's timeout.
        """
        if self._bytes > LARGE_BYTES:
            kind = _LARGE
        elif self._bytes and kind is SINGLE:
            kind = BATCH
        elif is_traced and kind.slots.counter < _SINGLE_SLOTS - _TRACED_SLOTS and is_traced():
            kind = _TRACED  # it touches every row along its trace, which matters only once there are several
        if not kind.slots.acquire(timeout=kind.timeout):
            raise _create_busy_error(kind.name)
        self._kind = kind

    def reserve_reply(self, size: int) -> None:
        """Exchange the slot for `size` bytes in transit, if those are available."""
        if self._reserve_bytes(size):
            self._release_slot()

    def release(self) -> None:
        """Release the slot and the bytes."""
        self._reserve_bytes(0)
        self._release_slot()

    def _reserve_bytes(self, size: int) -> bool:
        global _in_transit
        if _in_transit + size - self._bytes > TRANSIT_BYTES:
            return False
        _in_transit, self._bytes = _in_transit + size - self._bytes, size
        return True

    def _release_slot(self) -> None:
        if kind := self._kind:
            self._kind = None
            if kind is not SINGLE:
                _collect_garbage()
            kind.slots.release()


def _collect_garbage() -> None:
    """Python goes by the number of objects, so it would leave a few huge ones, such as a refused call's, for long."""
    global _collected_at
    if time.monotonic() - _collected_at > _COLLECT_SECONDS:
        # Once this reply has left or must wait, and before the next queued request begins.
        gevent.spawn(gc.collect)  # quick, since all that was loaded at the start is frozen
        _collected_at = time.monotonic()


def _create_busy_error(kind_name: str) -> Unavailable:
    return Unavailable(f"this worker has as many {kind_name} as it can hold; send it again shortly", "busy")
