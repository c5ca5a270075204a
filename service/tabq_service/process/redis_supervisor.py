"""The process that supervises the private Redis.

It restarts Redis whenever that exits, and stops it when the control socket on standard input closes. Every gunicorn
process holds the other end, so Redis stops last, even after a SIGKILL.
"""

import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tabq_core.errors import Conflict, Error
from tabq_service.store import data_directory

READY = b"!"  # sent on the control socket once Redis has loaded; anything else is the reason why it has not
SOCKET = "redis.sock"  # always opened from within the data directory, since a socket's path has about 100 bytes

Process = subprocess.Popen[bytes]

_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "logfile": "redis.log",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
}


def try_lock(descriptor: int) -> bool:
    """Try to lock the file `descriptor` exclusively, and return whether that succeeded."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_line(line: str, descriptor: int = 2) -> None:
    """Write `line` to `descriptor`, ignoring errors such as a full disk or a closed terminal."""
    with suppress(OSError):
        os.write(descriptor, os.fsencode(line + "\n"))


class _Supervisor:
    def __init__(self, binary: str, directory: Path) -> None:
        self.command = [binary, *(argument for name, value in _OPTIONS.items() for argument in (f"--{name}", value))]
        self.directory, self.control_socket = directory, socket.socket(fileno=0)
        self.is_ready_sent = False
        # Redis inherits this lock, so it is held exactly as long as the process named in the file lives.
        self.pid_file = os.open("redis.lock", os.O_RDWR | os.O_CREAT, 0o666)
        if not try_lock(self.pid_file):
            os.kill(int(os.read(self.pid_file, 64)), signal.SIGTERM)
            fcntl.flock(self.pid_file, fcntl.LOCK_EX)

    def supervise(self) -> None:
        while True:
            try:
                status = self._run_redis()
                write_line(f"Redis stopped with status {status}; starting it again")
                self._sleep_or_exit(0.1 if status < 0 else 0.5)
            except (Error, OSError, subprocess.SubprocessError) as error:
                if not self.is_ready_sent:
                    return self.control_socket.sendall(os.fsencode(str(error)))
                write_line(f"Redis cannot start again yet: {error}")
                self._sleep_or_exit(2)

    def _run_redis(self) -> int:
        """Run Redis until it exits, and return its exit status."""
        expected = data_directory.check_files(self.directory)
        if not (redis := self._start_and_load(SOCKET, allow_truncated=False) or self._repair_and_load()):
            raise Conflict(f"Redis did not start. {self.directory / 'redis.log'} ends with:\n{_read_log_tail()}")
        try:
            for loss in data_directory.describe_truncations(self.directory, expected):
                write_line(f"Warning: {loss}")
            data_directory.record_sizes(self.directory)
            self.is_ready_sent = self.is_ready_sent or bool(self.control_socket.send(READY))
            while redis.poll() is None:
                self._sleep_or_exit(0.1)
            return redis.returncode
        finally:
            _stop_redis(redis)
            data_directory.record_sizes(self.directory)

    def _repair_and_load(self) -> Process | None:
        """Start Redis on a file that ends in a partial write.

        One load cuts off the half-written command but leaves its transaction open, so that a later write would bring
        half a commit back. A second load cuts off the rest, if no client has written in between.
        """
        if repair_process := self._start_and_load("repair.sock", allow_truncated=True):
            _stop_redis(repair_process)
            return self._start_and_load(SOCKET, allow_truncated=True)
        return None

    def _start_and_load(self, socket_name: str, allow_truncated: bool) -> Process | None:
        """Return a Redis process that has loaded its data, or None if loading failed."""
        options = ["--unixsocket", socket_name, "--aof-load-truncated", "yes" if allow_truncated else "no"]
        redis = subprocess.Popen(
            [*self.command, *options], stdin=subprocess.DEVNULL, pass_fds=[self.pid_file], preexec_fn=self._write_pid
        )
        try:
            while not _responds_to_ping(socket_name):
                if redis.poll() is not None:
                    return None
                self._sleep_or_exit(0.01)
        except BaseException:
            _stop_redis(redis)
            raise
        return redis

    def _write_pid(self) -> None:
        os.pwrite(self.pid_file, b"%10d" % os.getpid(), 0)  # in place, which needs no free disk space

    def _sleep_or_exit(self, seconds: float) -> None:
        if select.select([self.control_socket], [], [], seconds)[0]:
            sys.exit()


def _stop_redis(redis: Process) -> None:
    redis.terminate()
    redis.wait()


def _responds_to_ping(socket_name: str) -> bool:
    """A damaged file stops Redis only after it has begun to listen."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(socket_name)
        probe.sendall(b"PING\r\n")
        return probe.recv(64).startswith(b"+PONG")
    return False


def _read_log_tail() -> str:
    return "".join(Path("redis.log").read_text(errors="replace").splitlines(True)[-5:])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.chdir(sys.argv[2])
    _Supervisor(sys.argv[1], Path.cwd()).supervise()
