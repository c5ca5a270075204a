"""Handles SIGTERM in a `multiprocessing` child, which is how a pool ends its workers when its `with` block is left."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from threading import Thread, current_thread, main_thread

_WAKEUP_COUNT = 100
_WAKEUP_SECONDS = 0.1


def call_before_termination(callback: Callable[[], None]) -> None:
    """Make SIGTERM call `callback` in the main thread, and then end the process.

    It does nothing outside the main thread of a `multiprocessing` child, or if SIGTERM already has a handler.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    if (
        sys.platform != "win32"
        and multiprocessing
        and multiprocessing.parent_process()
        and current_thread() is main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ):
        _start_wakeup_thread()
        signal.signal(signal.SIGTERM, handler := partial(_terminate, callback))
        os.register_at_fork(after_in_child=partial(_remove_handler, handler))


def _terminate(callback: Callable[[], None], *_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        callback()
    finally:
        signal.raise_signal(signal.SIGTERM)


def _remove_handler(handler: object) -> None:
    """A forked process has no wakeup thread, so it starts its own when it needs the handler."""
    if signal.getsignal(signal.SIGTERM) is handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)


def _start_wakeup_thread() -> None:
    """Python runs a handler only when the main thread executes bytecode or is interrupted in a system call.

    A signal that arrives just before a blocking call, or in another thread, interrupts nothing, and the process would
    never end. So a thread learns of SIGTERM from the wakeup descriptor, and interrupts the main thread with SIGCONT.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    if (event_loop_descriptor := signal.set_wakeup_fd(writer.fileno())) != -1:
        signal.set_wakeup_fd(event_loop_descriptor)
        return
    if signal.getsignal(signal.SIGCONT) == signal.SIG_DFL:
        signal.signal(signal.SIGCONT, lambda *_: None)
    Thread(target=_wake_main_thread, args=(reader, writer), name="tabq-wakeup", daemon=True).start()


def _wake_main_thread(reader: socket.socket, writer: socket.socket) -> None:
    with reader, writer:
        while signal_numbers := reader.recv(1024):
            for _ in range(_WAKEUP_COUNT if signal.SIGTERM in signal_numbers else 0):
                time.sleep(_WAKEUP_SECONDS)
                signal.pthread_kill(main_thread().ident or 0, signal.SIGCONT)
