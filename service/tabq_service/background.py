"""Concurrent work within a request. An `Error` is passed back as a value, since gevent would log it as a crash."""

from collections.abc import Callable
from typing import Any

import gevent
from gevent.util import wrap_errors

from tabq_core.errors import Error


def start_greenlet[T](function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """Run `function(*arguments)` until it first blocks, and return a function that waits for its result."""
    greenlet = gevent.spawn(wrap_errors((Error,), function), *arguments)
    gevent.sleep(0)
    return lambda: raise_if_error(greenlet.get())


def run_in_thread[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, computed in an OS thread so that the worker keeps serving requests."""
    return raise_if_error(gevent.get_hub().threadpool.apply(wrap_errors((Error,), function), arguments))


def raise_if_error[T](value: T | Error) -> T:
    """Return `value`, or raise it if it is an `Error`."""
    if isinstance(value, Error):
        raise value
    return value
