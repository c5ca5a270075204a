"""The only code that changes gunicorn's internals. It has no setting or hook for either behaviour."""

import json
import socket
from typing import Any

from gunicorn import util


def stop_gracefully_on_signals(arbiter: Any, ignore_hangup: bool) -> None:
    """Make SIGINT and SIGHUP finish the requests in progress, which gunicorn does only for SIGTERM."""
    arbiter.handle_int = arbiter.handle_term
    arbiter.handle_hup = (lambda: None) if ignore_hangup else arbiter.handle_term


def use_problem_responses() -> None:
    """Answer a request that is not valid HTTP, and so never reaches Flask, with problem+json instead of HTML."""
    util.write_error = _write_problem


def _write_problem(connection: socket.socket, status: int, reason: str, message: str) -> None:
    body = json.dumps({"type": "about:blank", "title": reason, "status": status, "code": "bad_http", "detail": message})
    headers = f"HTTP/1.1 {status} {reason}\r\nConnection: close\r\nContent-Type: application/problem+json\r\n"
    util.write_nonblock(connection, f"{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
