"""Locking that KeyboardInterrupt cannot leave held."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate


def synchronized[**P, R](method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
    """Run `method` while holding `self._lock`, which must be an `RLock`.

    A `with` statement is not enough: CPython 3.14 can raise KeyboardInterrupt after `__enter__` has acquired the lock
    and before the block is protected, and every other thread then waits for ever.
    """

    @wraps(method)
    def call_with_lock(self: Any, /, *arguments: P.args, **options: P.kwargs) -> R:
        lock = self._lock
        try:
            lock.acquire()
            return method(self, *arguments, **options)
        finally:
            try:  # noqa: SIM105 (entering `suppress` could itself be interrupted)
                lock.release()
            except RuntimeError:  # `acquire` was interrupted while it waited
                pass

    return call_with_lock
