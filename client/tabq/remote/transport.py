"""Requests that are retried under one idempotency key until they succeed or time out."""

import os
import random
import time
from collections.abc import Callable
from typing import Any

import orjson

from tabq.data.codec import encode_json
from tabq.remote.connections import Body, Connections, Sink
from tabq.utils.pickling import PublicName
from tabq_core.errors import Error, Unavailable

LONG_TIMEOUT_SECONDS = 900.0  # for work that grows with the table
KEY_LIFETIME_SECONDS = 240  # the service remembers a key for 300

_jitter = random.SystemRandom()  # drawing from the shared generator would disturb a caller's seeded run


def create_idempotency_key() -> str:
    """Return a random idempotency key."""
    return os.urandom(16).hex()


class Transport:
    """Safe to share between threads, across a fork, and by pickling."""

    def __init__(self, url: str, token: str | None, timeout: float, retry_seconds: float) -> None:
        self.url, self._token, self._timeout, self._retry_seconds = url.rstrip("/"), token, timeout, retry_seconds
        # `_token` stays None for a token from the variable, so that no pickle holds it.
        self.connections = Connections(self.url, token or os.environ.get("TABQ_TOKEN"), timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName("Client._transport_class"), (self.url, self._token, self._timeout, self._retry_seconds)

    def request_json(self, method: str, path: str, body: Any = None, timeout: float | None = None) -> Any:
        """Send a request as `request_bytes` does, and return the parsed reply."""
        return self.parse_json(self.request_bytes(method, path, body, timeout))

    def request_bytes(self, method: str, path: str, body: Any = None, timeout: float | None = None) -> bytes:
        """Send a request with retries, and return the reply's body. `body` is a value, or JSON as bytes."""
        data, key, start_time = (
            body if body is None or type(body) is bytes else encode_json(body),
            create_idempotency_key(),
            time.time(),
        )
        return self.call_with_retries(
            lambda: self.request_once(method, path, data, key, timeout), None if timeout else start_time
        )

    def request_once(
        self,
        method: str,
        path: str,
        body: Body = None,
        key: str = "",
        timeout: float | None = None,
        sink: Sink | None = None,
    ) -> bytes:
        """Send a request without retries, and return the reply's body or pass it to `sink`."""
        return self.connections.exchange(method, path, body, key, timeout, sink)

    def call_with_retries[T](self, attempt: Callable[[], T], key_created_at: float | None = None) -> T:
        """Return `attempt()`, retrying with backoff while it raises `Unavailable`.

        Args:
            attempt: Sends an idempotent request.
            key_created_at: When its idempotency key was created. It is wall-clock time, which also advances while this
                machine sleeps and the service's receipt expires.
        """
        deadline, delay = None, 0.02
        while True:
            try:
                return attempt()
            except Unavailable:
                deadline = deadline or time.monotonic() + self._retry_seconds
                if not self.connections.reached or time.monotonic() + delay > deadline:
                    raise
                time.sleep(delay * _jitter.uniform(0.5, 1))
                if key_created_at and time.time() - key_created_at > KEY_LIFETIME_SECONDS:
                    raise
            delay = min(2 * delay, 1)

    def parse_json(self, text: bytes) -> Any:
        """Parse a reply's body. Raises `Error` if it is not JSON."""
        try:
            return orjson.loads(text or b"null")
        except ValueError:
            raise Error(f"{self.connections.display_url} did not answer in JSON; is it tabq?", "not_tabq") from None

    def close(self) -> None:
        """Close idle connections."""
        self.connections.close()


class CallsRequest:
    """One request to /v1/calls. It is sent again while any call in it found Redis unavailable."""

    def __init__(self, transport: Transport, body: bytes) -> None:
        self._transport, self._body, self._key, self._created_at = (
            transport,
            body,
            create_idempotency_key(),
            time.time(),
        )
        self._results: list[dict[str, Any]] = []

    def finish(self) -> list[dict[str, Any]]:
        """Send the request, and return each call's reply. It is safe to call again after an interruption."""
        try:
            self._transport.call_with_retries(self._attempt, self._created_at)
        except Unavailable:
            if not self._results:
                raise
        return self._results

    def _attempt(self) -> None:
        text = self._transport.request_once("POST", "/v1/calls", self._body, self._key)
        replies = self._transport.parse_json(text)["results"]
        if self._results:  # the first real answer to each call stands: an `act` would be drawn anew
            replies = [new if _is_unavailable(old) else old for old, new in zip(self._results, replies)]
        self._results = replies
        if any(map(_is_unavailable, replies)):
            raise Unavailable("some calls are not done")


def _is_unavailable(result: dict[str, Any]) -> bool:
    return "error" in result and result["error"]["status"] == 503
