"""Reading a request: its body, within limits of size and time, and its idempotency key."""

import hashlib
from collections.abc import Iterator
from typing import Any

from tabq_core.errors import InvalidRequest, create_too_large_error

Environ = dict[str, Any]

_CHUNK_BYTES = 2**18


def read_chunks(environ: Environ, max_bytes: int, timeout: float) -> Iterator[bytes]:
    """Yield the request's body. Flask would silently truncate an oversized one, and accept an incomplete one.

    Args:
        environ: The WSGI environment.
        max_bytes: The limit on the body's size.
        timeout: The seconds to wait for each chunk.

    Raises:
        InvalidRequest: The body is too large, incomplete or timed out.
    """
    declared = int(environ.get("CONTENT_LENGTH") or 0)
    over_limit = f"body: over the limit of {max_bytes / 2**20:,.0f} MiB"
    if declared > max_bytes:
        raise create_too_large_error(over_limit)
    received_bytes = 0
    while not 0 < declared == received_bytes and (chunk := _read_chunk(environ, timeout)):
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            raise create_too_large_error(over_limit)
        yield chunk
    if received_bytes < declared:
        raise _create_truncated_error()


def _read_chunk(environ: Environ, timeout: float) -> bytes:
    connection = environ["gunicorn.socket"]
    connection.settimeout(timeout)
    try:
        return bytes(environ["wsgi.input"].read(_CHUNK_BYTES))
    except TimeoutError:
        raise InvalidRequest(f"body: nothing arrived for {timeout:g} s", "upload_timeout", 408) from None
    except OSError:
        raise _create_truncated_error() from None
    finally:
        connection.settimeout(None)


def _create_truncated_error() -> InvalidRequest:
    return InvalidRequest("body: it was cut short; send all of it", "incomplete_body", 400)


def read_idempotency_key(environ: Environ, body: bytes) -> tuple[bytes, bytes]:
    """Return the request's idempotency key and a digest of it, the path and `body`; or two empty strings."""
    key = environ.get("HTTP_IDEMPOTENCY_KEY", "").strip().encode("latin-1")
    if not key:
        return b"", b""
    if len(key) > 255:
        raise InvalidRequest("Idempotency-Key: over the limit of 255 characters; a UUID will do")
    digest = hashlib.sha256(b"%b\n%b\n" % (key, environ["PATH_INFO"].encode()))
    digest.update(body)
    return b"=" + key, digest.digest()[:16]  # marked, so that it cannot be one of the service's own keys
