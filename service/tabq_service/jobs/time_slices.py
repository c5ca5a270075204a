"""Cooperative scheduling: a long computation lets the worker serve other requests at intervals."""

import time

import gevent

_SLICE_SECONDS = 0.02
_PAUSE_SECONDS = 0.002  # above 0, so that the event loop polls its sockets


class TimeSlicer:
    """Measures how long a computation has held the worker."""

    def __init__(self) -> None:
        self._slice_end = time.monotonic() + _SLICE_SECONDS

    def pause_if_due(self) -> None:
        """Yield to other requests if the current time slice has ended."""
        if time.monotonic() > self._slice_end:
            gevent.sleep(_PAUSE_SECONDS)
            self._slice_end = time.monotonic() + _SLICE_SECONDS
