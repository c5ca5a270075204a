"""Startup: checks the address and Redis, and starts the private Redis if no URL is configured."""

import ipaddress
import os
import resource
import socket
import sys
import time
from contextlib import chdir, suppress
from typing import NoReturn

from tabq_core.errors import Conflict, Unavailable
from tabq_service.config import Config
from tabq_service.process import private_redis
from tabq_service.process.redis_supervisor import write_line
from tabq_service.store import health
from tabq_service.store.executor import RedisExecutor

REDIS_SECONDS = 10
PORT_SECONDS = 5  # the workers of a killed server take a moment to release the port


def serve(config: Config) -> NoReturn:
    """Check `config`, and replace this process with gunicorn. Raises an `Error` if the service cannot start."""
    _check_address(config)
    with suppress(ValueError, OSError):  # the usual 1,024 open files are too few for 1,000 callers
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    if config.redis_url:
        _check_redis(config.redis_url)
    else:
        directory = config.data_dir.expanduser().resolve()
        control_socket = private_redis.start(directory)
        control_socket.set_inheritable(True)
        os.environ.update(TABQ_REDIS_URL=private_redis.URL, TABQ_REDIS_LIFELINE=str(control_socket.fileno()))
        write_line(f"tabq keeps its data in {config.data_dir}", 1)
        with chdir(directory):
            _check_redis(private_redis.URL)
    # A fresh interpreter, so that gevent can patch each worker before Redis's client is imported.
    # -P keeps the working directory off the import path, and the last argument names the processes for `ps`.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "tabq_service.process.gunicorn_app", "tabq-server"])


def _check_address(config: Config) -> None:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        address = socket.getaddrinfo(config.host, None, family)[0][4][0]
    except socket.gaierror:
        raise Conflict(f"--host {config.host} is not an address; try 127.0.0.1, or 0.0.0.0 for all") from None
    if not (ipaddress.ip_address(address).is_loopback or config.token or config.no_auth):
        raise Conflict(f"on {config.host}, anyone who can connect could change every table; give --token, or --no-auth")
    deadline = time.monotonic() + PORT_SECONDS
    while True:
        try:
            return socket.create_server((config.host, config.port), family=family).close()
        except OSError as error:
            if time.monotonic() > deadline:
                reason = os.strerror(error.errno or 0)
                raise Conflict(
                    f"cannot listen on {config.host} port {config.port}: {reason}; try another --port"
                ) from None
            time.sleep(0.1)


def _check_redis(url: str) -> None:
    executor = RedisExecutor(url)
    deadline = time.monotonic() + REDIS_SECONDS
    while True:
        try:
            for warning in health.inspect_servers(executor):
                write_line(f"Warning: {warning}")
            return
        except Unavailable as error:
            if error.code not in ("redis_down", "redis_loading"):
                raise
            if error.code == "redis_down" and time.monotonic() > deadline:
                raise Unavailable(f"cannot reach Redis; check --redis-url ({error.__cause__})") from None
            time.sleep(0.2)
