"""gunicorn's master. It must not import Redis or Flask: gevent patches each worker first.

It is an application of gunicorn's, since the `gunicorn` command would import from the working directory.
"""

import gc
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any

from gunicorn.app.base import BaseApplication
from numba.core import event

from tabq_service import metrics
from tabq_service.config import Config
from tabq_service.process import gunicorn_patches
from tabq_service.process.redis_supervisor import write_line
from tabq_service.store import data_directory

_IS_TEMPORARY = bool(os.environ.get("TABQ_STOP_WITH_STDIN"))  # for `tabq.local_server`
_UNDER_NOHUP = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


class _CompileNotice(event.Listener):
    is_printed = False

    def on_start(self, _: Any) -> None:
        if not (self.is_printed or sys.stderr.isatty()):  # on a terminal, the compiler prints its own notice
            self.is_printed = True
            write_line("tabq is compiling its learning rules, for up to half a minute. Later starts reuse them")

    def on_end(self, _: Any) -> None:
        pass


def _load_kernel() -> None:
    """Once for all workers, and before any request. From numba's cache, if it has them."""
    gc.disable()  # until a worker has loaded too: it would find nothing, and add a fifth to the start
    with event.install_listener("numba:compile", _CompileNotice()):
        import_module("tabq_core.tables.table")
    gc.freeze()  # or each worker would copy the pages that its collector visits


class _Server(BaseApplication):  # type: ignore[misc]
    def load_config(self) -> None:
        config = Config()
        metrics.allocate_workers(config.workers)
        settings = {
            "bind": f"[{config.host}]:{config.port}" if ":" in config.host else f"{config.host}:{config.port}",
            "workers": config.workers,
            "loglevel": config.log_level,
            "proc_name": "tabq-server",
            "worker_class": "gevent",  # a stalled upload holds a greenlet, not one of a few threads
            "worker_connections": 4096,
            "keepalive": 75,
            "graceful_timeout": 0 if _IS_TEMPORARY else 2,  # idle kept-alive connections always use it up
            "control_socket_disable": True,  # its path is shared by every gunicorn of the user
            # A new worker needs a file there, and the temporary directory may be full, read-only or gone.
            "worker_tmp_dir": "/dev/shm" if os.access("/dev/shm", os.W_OK) else None,
            # Proxy headers are ignored, so gunicorn need not parse each peer's address.
            "secure_scheme_headers": {},
            "forwarder_headers": "",
            "forwarded_allow_ips": "*",
            "when_ready": _when_ready,
            "pre_fork": _pre_fork,
            "post_worker_init": _post_worker_init,
            "on_exit": _on_exit,
        }
        for name, value in settings.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        from tabq_service.web.app import create_app

        return create_app()


def _when_ready(arbiter: Any) -> None:
    gunicorn_patches.stop_gracefully_on_signals(arbiter, ignore_hangup=_UNDER_NOHUP)
    write_line(f"tabq is listening on http://{arbiter.cfg.bind[0]}", 1)
    if _IS_TEMPORARY:
        threading.Thread(target=_stop_with_stdin, daemon=True).start()


def _stop_with_stdin() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _pre_fork(arbiter: Any, worker: Any) -> None:
    """A worker takes the number of the one that it replaces, and so goes on with its counts."""
    used_numbers = {each.number for each in arbiter.WORKERS.values()}
    worker.number = min(set(range(len(used_numbers) + 1)) - used_numbers)


def _post_worker_init(worker: Any) -> None:
    metrics.select_worker(worker.number)
    for signal_number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends them to the whole group
        signal.signal(signal_number, signal.SIG_IGN)
    # A batch makes thousands of short-lived objects, and the default would sweep the heap several times for each.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    gunicorn_patches.use_problem_responses()
    # A caller that stops reading times out, which is not a server error.
    worker.log.error_log.addFilter(lambda record: not (record.exc_info and record.exc_info[0] is TimeoutError))


def _on_exit(arbiter: Any) -> None:
    if control_socket := os.environ.get("TABQ_REDIS_LIFELINE"):
        # The private Redis stops last. Its supervisor closes the other end once it has.
        with socket.socket(fileno=int(control_socket)) as supervisor, suppress(OSError):
            supervisor.shutdown(socket.SHUT_WR)
            supervisor.recv(1)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _load_kernel()
        if directory := os.environ.get(data_directory.VARIABLE):
            os.chdir(directory)  # where the private Redis's socket is
        _Server().run()
