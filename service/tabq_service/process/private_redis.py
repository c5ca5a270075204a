"""Starting the private Redis: locking its directory, choosing its program, and passing both to the supervisor."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

from tabq_core.errors import Conflict
from tabq_service.process import redis_supervisor
from tabq_service.store import data_directory

URL = f"unix://?path={redis_supervisor.SOCKET}"  # from within the data directory
LOCK_SECONDS = 6  # for an earlier server that is shutting down
_INSTALLERS = {
    "apt-get": "sudo apt-get install redis-server",
    "brew": "brew install redis",
    "dnf": "sudo dnf install valkey",
    "pacman": "sudo pacman -S valkey",
    "apk": "sudo apk add redis",
}


def start(directory: Path) -> socket.socket:
    """Start the supervisor in `directory`, and return its control socket once Redis has loaded its data.

    Raises:
        Conflict: The directory is in use or damaged, or Redis is not installed.
        Unavailable: The disk is full.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.environ[data_directory.VARIABLE] = str(directory)
    if error := data_directory.find_disk_full_error():
        raise error
    with _acquire_lock(directory / "keeper.lock") as lock:
        command = [sys.executable, "-P", "-m", redis_supervisor.__name__, _find_binary(directory), str(directory)]
        own_end, child_end = socket.socketpair()
        with child_end:
            # In a session of its own, so that Ctrl-C does not reach Redis before gunicorn has stopped.
            subprocess.Popen(command, stdin=child_end.fileno(), pass_fds=[lock.fileno()], start_new_session=True)
    if (answer := own_end.recv(2**16)) != redis_supervisor.READY:
        raise Conflict(os.fsdecode(answer) or "Redis did not start")
    return own_end


def _acquire_lock(path: Path) -> IO[str]:
    file = path.open("a+")
    deadline = time.monotonic() + LOCK_SECONDS
    while not redis_supervisor.try_lock(file.fileno()):
        if time.monotonic() > deadline:
            raise Conflict(f"another tabq-server is using {path.parent}; stop it, or give another --data-dir")
        time.sleep(0.05)
    return file


def _find_binary(directory: Path) -> str:
    """Redis and Valkey cannot read each other's newer files, so a directory stays with the one that wrote it."""
    record = directory / "written-by"
    expected_kind = record.read_text().strip() if record.exists() else ""
    for binary in filter(None, map(shutil.which, ("redis-server", "valkey-server"))):
        version_text = subprocess.run([binary, "--version"], capture_output=True, text=True).stdout
        kind = "Valkey" if "valkey" in (version_text + Path(binary).resolve().name).lower() else "Redis"
        if not expected_kind:
            record.write_text(kind + "\n")
        if expected_kind in ("", kind):
            return str(Path(binary).absolute())
    if expected_kind:
        raise Conflict(
            f"{directory} was written by {expected_kind}, which is not on PATH; install it, or give another --data-dir"
        )
    install = next(
        (command for tool, command in _INSTALLERS.items() if shutil.which(tool)),
        "conda install -c conda-forge redis-server",
    )
    raise Conflict(
        f"neither redis-server nor valkey-server is on PATH. Give --redis-url, or install one:\n    {install}"
    )
