"""A temporary service in a child process."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from tabq_core.errors import Unavailable

_START_SECONDS = 300  # the first start compiles


@contextmanager
def local_server(workers: int = 1) -> Iterator[str]:
    """Run a service with its own Redis until the block ends, and then delete its data.

    It yields the service's URL.

    Args:
        workers: The number of worker processes.

    Raises:
        Unavailable: The service did not start.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="tabq-") as directory, Path(directory, "server.log").open("w+") as log:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TABQ_")}
        options = ["--port", str(port), "--workers", str(workers), "--data-dir", directory]
        # It stops when its standard input closes, so it cannot outlive us. Ctrl-C is ours alone to handle.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "tabq_service.process.launcher", *options],
            env=environment | {"TABQ_STOP_WITH_STDIN": "1"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as server:
            try:
                if not _wait_until_healthy(server, port):
                    raise Unavailable(f"the local service did not start:\n{Path(log.name).read_text().strip()}")
                yield f"http://127.0.0.1:{port}"
            finally:
                server.terminate()


def _wait_until_healthy(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", "/healthz")
            if connection.getresponse().status == 200:
                return True
        time.sleep(0.05)
    return False
