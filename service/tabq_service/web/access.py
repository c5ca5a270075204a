"""Authorization: by bearer token or, if none is configured, by the Host and Origin headers."""

import hmac
import re
from functools import lru_cache
from typing import Any

from flask import Flask
from flask_cors import CORS

from tabq_core.errors import Unauthorized, truncate_repr
from tabq_service.config import Config
from tabq_service.web.bodies import Environ

# DNS rebinding needs a name that the other site controls, so addresses and localhost are safe.
_SAFE_HOST = re.compile(r"(.+\.)?localhost|\d+(\.\d+){3}|\[[0-9a-f:.]+\]|")


def check_site(config: Config, environ: Environ) -> None:
    """Raise `Unauthorized` if no token is configured and the request's Host or Origin is not allowed."""
    if config.token:
        return
    host, origin = environ.get("HTTP_HOST", "").lower(), environ.get("HTTP_ORIGIN")
    if not _is_host_allowed(host, config.allow_hosts):
        raise Unauthorized(
            f"Host: {truncate_repr(host)} is not allowed; add its name to --allow-hosts", "bad_host", 403
        )
    if origin and origin.lower().partition("://")[2] != host and not _is_listed(origin, config.allow_origins):
        raise Unauthorized(
            f"Origin: {truncate_repr(origin)} is not allowed; add it to --allow-origins", "bad_origin", 403
        )


def check_token(config: Config, environ: Environ) -> bool:
    """Return whether the request's token may write. Raises `Unauthorized` if it is missing or wrong."""
    if not config.token:
        return True
    scheme, _, credentials = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    for token, may_write in ((config.token, True), (config.read_token, False)):
        if token and hmac.compare_digest(credentials.strip().encode(), token.encode()) and scheme.lower() == "bearer":
            return may_write
    raise Unauthorized("Authorization: send the service's token as `Bearer <token>`; Python reads TABQ_TOKEN")


def check_acts_only(body: Any) -> None:
    """Raise `Unauthorized` unless every call in `body` is an `act`. An empty field counts as absent."""
    for call in body["calls"]:
        if (
            not isinstance(call, dict)
            or call.get("end_episode") is not None  # the one call whose body may be empty
            or any(value for name, value in call.items() if name not in ("agent", "act"))
        ):
            raise create_read_only_error()


def create_read_only_error() -> Unauthorized:
    """Return the error for a write with the read token."""
    return Unauthorized("Authorization: this token may only read and act, so nothing was changed", "read_only", 403)


def allow_origins(app: Flask, origins: str) -> None:
    """Make `app` send CORS headers to the comma-separated `origins`."""
    # Escaped, since flask-cors reads an origin that has brackets or other special characters as a pattern.
    patterns = [".*" if origin == "*" else re.escape(origin) + r"\Z" for origin in _split_list(origins)]
    CORS(
        app,
        origins=patterns,
        allow_headers=["Authorization", "Content-Type", "Idempotency-Key"],
        expose_headers=["Retry-After", "X-Request-Id"],
        max_age=600,
    )


@lru_cache(64)
def _is_host_allowed(host: str, allowed: str) -> bool:
    name = re.sub(r":\d*$", "", host)
    return bool(_SAFE_HOST.fullmatch(name)) or _is_listed(name, allowed)


def _is_listed(value: str, allowed: str) -> bool:
    return any(item in (value.lower(), "*") for item in _split_list(allowed))


def _split_list(text: str) -> list[str]:
    return [item.strip().rstrip("/") for item in text.lower().split(",")]
