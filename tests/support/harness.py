"""Real Redis servers and real services on loopback, for tests and benchmarks."""

import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import redis
import requests

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]


def find_free_port():
    """Returns a free port below the ephemeral range, so that it is still free when a server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(redis.RedisError, OSError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise AssertionError(f"{condition} was not true within {timeout} s")


def build_clean_environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("TABQ_")} | extra


def get_startup_error(*options, prefix=(), **environment):
    """Returns the standard error of a `tabq-server` that fails to start."""
    command = [*prefix, BIN / "tabq-server", "--port", find_free_port(), *options]
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=60, env=build_clean_environment(**environment)
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def create_self_signed_certificate(directory):
    """Returns the paths of a new key and certificate for 127.0.0.1."""
    key, certificate = directory / "key.pem", directory / "cert.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tabq -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


class Process:
    """A subprocess in its own process group, with its output in a log file."""

    def __init__(self, directory, command, environment=None):
        self.directory, self.command, self.environment = Path(directory), [*map(str, command)], environment
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log = self.directory / "output.log"

    def is_up(self):
        with socket.create_connection(("127.0.0.1", self.port)):
            return True

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self.environment,
                start_new_session=True,
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_up(), 300)  # the first start compiles
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def stop(self, signal_number=signal.SIGQUIT):
        if self.process.poll() is None:
            # A crash or Ctrl-C reaches the whole group; gunicorn passes other signals on by itself.
            (os.killpg if signal_number in (signal.SIGKILL, signal.SIGINT) else os.kill)(
                self.process.pid, signal_number
            )
        return self.process.wait(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


class Redis(Process):
    def __init__(self, directory, *options):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, socket_timeout=10)
        binary = shutil.which("redis-server") or shutil.which("valkey-server")
        durability_options = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        super().__init__(directory, [binary, "--bind", "127.0.0.1", "--port", self.port, *durability_options, *options])

    def is_up(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True

    def stop(self, signal_number=signal.SIGKILL):
        return super().stop(signal_number)


class Service(Process):
    """`tabq-server`. With no `redis_url` it starts a private Redis."""

    def __init__(self, directory, redis_url=None, *options, workers=2):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data_dir = Path(directory) / "data"
        store = ["--redis-url", redis_url] if redis_url else ["--data-dir", self.data_dir]
        command = [BIN / "tabq-server", "--port", self.port, "--workers", workers, *store, *options]
        super().__init__(directory, command, build_clean_environment())

    def is_up(self):
        return requests.get(self.url + "/healthz", timeout=10).status_code == 200

    def list_worker_pids(self):
        result = subprocess.run(["pgrep", "-g", str(self.process.pid)], capture_output=True, text=True)
        return [pid for pid in map(int, result.stdout.split()) if pid != self.process.pid]

    def read_redis_pid(self):
        return int((self.data_dir / "redis.lock").read_text())

    def is_redis_running(self):
        with (self.data_dir / "redis.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


class SmallDisk:
    """A tmpfs at `directory`, visible only to commands that start with `prefix`."""

    _UNSHARE = ("unshare", "--map-root-user", "--mount")

    @classmethod
    def is_supported(cls):
        """Returns whether unprivileged user namespaces are available (Linux only)."""
        return bool(shutil.which("unshare")) and not subprocess.run([*cls._UNSHARE, "true"]).returncode

    def __init__(self, directory, size):
        directory.mkdir(parents=True)
        script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo && exec cat'
        self._namespace_process = subprocess.Popen(
            [*self._UNSHARE, "sh", "-c", script, directory], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._namespace_process.stdout.readline()
        self.prefix = [
            "nsenter",
            "--target",
            str(self._namespace_process.pid),
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        self._padding_path = Path(f"/proc/{self._namespace_process.pid}/root{directory}/filler")

    @contextmanager
    def fill(self):
        with suppress(OSError), self._padding_path.open("wb", buffering=0) as padding_file:
            while True:
                padding_file.write(bytes(2**20))
        yield
        self._padding_path.unlink()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._namespace_process.communicate()
