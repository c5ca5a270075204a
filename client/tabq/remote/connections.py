"""Kept-alive HTTP connections, through requests' adapter. Every failure below becomes one of tabq's errors here."""

import ipaddress
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

import orjson
import requests
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy, urldefragauth
from urllib3 import BaseHTTPResponse, Timeout
from urllib3.exceptions import HTTPError, MaxRetryError

from tabq.data.codec import get_error_class, parse_error
from tabq_core.errors import Error, InvalidRequest, Unavailable

Body = bytes | IO[bytes] | Iterator[bytes] | None
Sink = Callable[[Iterator[bytes]], None]  # consumes the chunks of a reply's body

_CONNECT_SECONDS = 5.0
_SMALL_BODY_BYTES = 2**16


@cache
def _with_simple_queue(pool_class: type) -> type:
    """Ctrl-C can leave the lock of urllib3's default queue held, which hangs every thread. This queue has none."""
    return type(pool_class.__name__, (pool_class,), {"QueueCls": staticmethod(lambda size: SimpleQueue())})


class _Adapter(HTTPAdapter):
    """For one host, which sets no cookies. Pool look-ups and cookies would add to every step."""

    _pool: Any = None

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        if not self._pool:
            proxy = select_proxy(request.url, proxies)
            manager = (
                self.proxy_manager_for(proxy if "://" in proxy else f"http://{proxy}") if proxy else self.poolmanager
            )
            classes = manager.pool_classes_by_scheme
            manager.pool_classes_by_scheme = {scheme: _with_simple_queue(classes[scheme]) for scheme in classes}
            self._pool = super().get_connection_with_tls_context(request, verify, proxies, cert)
        return self._pool

    def request_url(self, request: requests.PreparedRequest, proxies: Any) -> str:
        """Without a proxy it is what follows the host, which is quicker to cut off than to parse."""
        if proxies:
            return super().request_url(request, proxies)
        return "/" + str(request.url).split("/", 3)[3]

    def build_response(self, req: requests.PreparedRequest, resp: Any) -> Any:
        """urllib3's own response has all that is needed."""
        return resp


class Connections:
    """Proxies, certificates and credentials are worked out once. A Session would do it again for each request."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self.reached, self._timeout = False, timeout
        try:
            with requests.Session() as session:
                request = session.prepare_request(requests.Request("GET", url + "/"))
                self.display_url = urldefragauth(str(request.url)).rstrip("/")
                if not self.display_url.startswith(("http://", "https://")):
                    raise ValueError("the scheme is neither http nor https")
                host = urlsplit(self.display_url).hostname or ""
                direct = _bypasses_proxy(host)
                found: Any = session.merge_environment_settings(
                    self.display_url, {"no_proxy": host} if direct else {}, None, None, None
                )
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"url: expected one like http://127.0.0.1:8700 ({error})") from None
        self._verify, self._proxies = found["verify"], {} if direct else found["proxies"]
        self._headers = {"Content-Type": "application/json"}
        if credentials := (f"Bearer {token.strip()}" if token else request.headers.get("Authorization")):
            self._headers["Authorization"] = credentials
        self._open()

    def exchange(self, method: str, path: str, body: Body, key: str, timeout: float | None, sink: Sink | None) -> bytes:
        """The reply's body is returned, or passed to `sink`."""
        if self._pid != os.getpid():  # a parent's connections would hand a child the parent's replies
            self._open()
        try:
            response: BaseHTTPResponse = self._send(method, path, body, key, timeout or self._timeout)
            self.reached = True
            if response.status >= 300:
                raise self._parse_error_response(response)
            if sink is None:
                return response.read()
            with response:
                sink(response.stream(2**19))
            return b""
        except (requests.RequestException, HTTPError) as error:  # and not OSError, which here means a full disk
            raise self._translate_error(error) from error
        except KeyboardInterrupt:  # a connection may be idle and yet still belong to this reply
            self._open()
            raise

    def close(self) -> None:
        """Close idle connections. Later requests open new ones."""
        adapter = self._adapter
        self._open()
        adapter.close()

    def _open(self) -> None:
        self._adapter, self._pid = _Adapter(pool_maxsize=1), os.getpid()

    def _send(self, method: str, path: str, body: Body, key: str, timeout: float) -> Any:
        request: Any = requests.PreparedRequest()
        request.method, request.url, request.body = method, self.display_url + path, body
        request.headers = self._headers | {"Idempotency-Key": key}
        if isinstance(body, bytes):
            request.headers["Content-Length"] = str(len(body))
        else:
            request.prepare_content_length(body)
        # The limit on connecting also covers sending, which may take longer for a large body.
        is_small = body is None or (isinstance(body, bytes) and len(body) < _SMALL_BODY_BYTES)
        timeouts: Any = _create_timeout(_CONNECT_SECONDS if is_small else timeout, timeout)
        try:
            return self._adapter.send(request, timeout=timeouts, verify=self._verify, proxies=self._proxies)
        except requests.RequestException:
            raise
        except (OSError, ValueError) as error:  # such as a REQUESTS_CA_BUNDLE that names no file
            raise InvalidRequest(f"cannot send to {self.display_url}: {error}") from None

    def _parse_error_response(self, response: BaseHTTPResponse) -> Error:
        with suppress(ValueError, KeyError, TypeError):
            return parse_error(orjson.loads(response.read()))
        detail = f"{self.display_url} answered {response.status} {response.reason}, and not as a tabq service does"
        return get_error_class(response.status)(detail, "not_tabq", response.status)

    def _translate_error(self, error: Exception) -> Error:
        if isinstance(error, requests.exceptions.InvalidSchema):
            return InvalidRequest(
                "ALL_PROXY or another proxy variable names a SOCKS proxy; "
                "run `pip install 'requests[socks]'`, or put the service's host in NO_PROXY",
                "bad_proxy",
            )
        unconnected = error.args[0] if error.args and isinstance(error.args[0], MaxRetryError) else None
        cause = unconnected.reason if unconnected else error
        if isinstance(error, requests.exceptions.ProxyError | requests.exceptions.InvalidProxyURL):
            return Unavailable(
                f"the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY did not lead to {self.display_url}; "
                f"correct it, or put the service's host in NO_PROXY ({cause})",
                "bad_proxy",
            )
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            fix = "if it is your own, name its authority's file in REQUESTS_CA_BUNDLE"
            return Unavailable(
                f"the certificate of {self.display_url} is not trusted; {fix} ({cause})", "bad_certificate"
            )
        self.reached |= not unconnected
        if self.reached:
            return Unavailable(f"the tabq service at {self.display_url} stopped answering ({cause})")
        if isinstance(error, requests.exceptions.SSLError):
            return Unavailable(f"TLS with {self.display_url} failed; tabq-server itself speaks only http:// ({cause})")
        return Unavailable(
            f"no tabq service answers at {self.display_url}. Start one with `tabq-server` or `docker compose up`, "
            f"or set TABQ_URL ({cause})"
        )


@cache
def _create_timeout(connect: float, read: float) -> Timeout:
    return Timeout(connect=connect, read=read)


def _bypasses_proxy(host: str) -> bool:
    if sys.platform == "darwin" and not getproxies_environment():
        return True  # requests would go on to ask the system, which crashes a forked process
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.rpartition(".")[2] == "localhost"  # a proxy's loopback is not ours
