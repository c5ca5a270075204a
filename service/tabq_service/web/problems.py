"""Every error as RFC 9457 problem+json."""

import logging
import secrets
from http import HTTPStatus
from typing import Any

import orjson
from flask import Response, request
from werkzeug.exceptions import HTTPException

from tabq_core.errors import Error
from tabq_core.version import VERSION

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger("tabq")


def problem(error: Error) -> dict[str, Any]:
    """Returns `error` as a problem+json object."""
    return {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "code": error.code,
        "detail": error.detail.encode(errors="replace").decode(),
        **{name: value for name in ("field", "index") if (value := getattr(error, name)) is not None},
        "service_version": VERSION,
    }


def problem_response(raised: Exception) -> Response:
    """Logs the exception `raised`, and returns its HTTP response."""
    request_id = secrets.token_hex(6)
    headers = {"X-Request-Id": request_id}
    if isinstance(raised, Error):
        error = raised
    elif isinstance(raised, HTTPException):
        detail = f"{request.method} {request.path[:200]}: {raised.name.lower()}; /docs lists the routes"
        error = Error(detail, raised.name.lower().replace(" ", "_"), raised.code)
        headers |= {name: value for name, value in raised.get_headers() if name == "Allow"}
    else:
        error = Error(f"the service failed; its log has the cause under request {request_id}")
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if error.status == 503:
        headers["Retry-After"] = "1"
    log.log(
        logging.ERROR if error.status >= 500 else logging.INFO,
        "request %s: %s %r: %d %s%s",
        *(request_id, request.method, request.path[:200], error.status, error.code),
        f" ({error.__cause__})" if error.__cause__ else "",
        exc_info=raised if error.status == 500 else None,
    )
    raised.__traceback__ = raised.__context__ = None  # their frames hold the body, in a cycle that is freed late
    body = orjson.dumps(problem(error) | {"request_id": request_id})
    return Response(body, error.status, headers, content_type=MEDIA_TYPE)
