"""The Flask application. This only wires the parts together."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import orjson
from flask import Flask, Request, Response, request
from werkzeug.routing import MapAdapter

from tabq_core.schema.settings import check_id
from tabq_service import metrics
from tabq_service.config import Config
from tabq_service.jobs.engine import Engine
from tabq_service.jobs.rebuilds import run_due_plans
from tabq_service.web import access, views  # noqa: F401 (importing the views declares the routes)
from tabq_service.web.admission import LARGE_BYTES, SMALL_BYTES, RequestReservation
from tabq_service.web.bodies import Environ
from tabq_service.web.pages import add_pages
from tabq_service.web.problems import problem_response
from tabq_service.web.routing import ROUTES, ApiRequest, Route

Wsgi = Callable[[Environ, Any], Iterable[bytes]]


class _App(Flask):
    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        """No route depends on the host, and parsing it would add to every step."""
        return self.url_map.bind("", path_info=request.path, default_method=request.method) if request else None

    def ensure_sync(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """No view is a coroutine, and inspecting each would add to every step."""
        return func


def create_app() -> Wsgi:
    """Return the WSGI application, configured from the environment."""
    config = Config()
    logging.basicConfig(level=config.log_level.upper(), format="%(asctime)s %(levelname)s %(message)s")
    engine = Engine(config)
    engine.on_plans_due = run_due_plans
    app = _App("tabq", static_folder=None)
    app.url_map.strict_slashes = app.url_map.merge_slashes = False
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.register_error_handler(Exception, problem_response)
    for route in ROUTES:
        rule = route.path.replace("{id}", "<agent_id>")
        app.add_url_rule(rule, route.view.__name__, _create_handler(engine, route), methods=[route.method])
        metrics.add_route(route.view.__name__)
    add_pages(app)
    if config.allow_origins:
        access.allow_origins(app, config.allow_origins)
    return _add_metrics(app)


def _create_handler(engine: Engine, route: Route) -> Callable[..., Response]:
    config, name = engine.config, route.view.__name__

    def respond(environ: Environ, agent_id: str, reservation: RequestReservation) -> Response:
        access.check_site(config, environ)
        may_write = route.public or access.check_token(config, environ)
        if not (may_write or route.read_only or route.method == "GET"):
            raise access.create_read_only_error()
        api_request = route.read(ApiRequest(engine, environ, agent_id and check_id(agent_id)), reservation)
        if not may_write and route.check_read_only:
            route.check_read_only(api_request.body)
        reply = route.view(api_request)
        if isinstance(reply, Response):
            return reply
        body, status = reply if type(reply) is tuple else (reply, 200)
        return Response(orjson.dumps(body), status, content_type="application/json")

    def handle(agent_id: str = "") -> Response:
        environ, reservation = request.environ, RequestReservation()
        environ["tabq.route"] = name
        try:
            response = respond(environ, agent_id, reservation)
        except BaseException:
            reservation.release()
            raise
        return _release_after_reply(reservation, response, environ, config.upload_seconds)

    return handle


def _release_after_reply(
    reservation: RequestReservation, response: Response, environ: Environ, timeout: float
) -> Response:
    """Release `reservation` once `response` is sent, or its caller has read nothing for `timeout` seconds."""
    if response.is_sequence:
        size = sum(map(len, response.response))
        if size <= SMALL_BYTES:
            reservation.release()
            return response
        reservation.reserve_reply(size)
    # In chunks, since the timeout applies to a whole chunk.
    parts = response.iter_encoded()
    response.response = (
        part[offset : offset + LARGE_BYTES] for part in parts for offset in range(0, len(part), LARGE_BYTES)
    )
    connection = environ["gunicorn.socket"]
    connection.settimeout(timeout)
    response.call_on_close(reservation.release)
    response.call_on_close(lambda: connection.settimeout(None))
    return response


def _add_metrics(app: Flask) -> Wsgi:
    """Adds metrics and a header around Flask, so that they cover its own errors too."""

    def application(environ: Environ, start_response: Any) -> Iterable[bytes]:
        start_time = time.perf_counter()

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            metrics.count_request(environ.get("tabq.route", "other"), int(status[:3]), time.perf_counter() - start_time)
            headers.append(("X-Content-Type-Options", "nosniff"))
            return start_response(status, headers, *error)

        return app(environ, start)

    return application
