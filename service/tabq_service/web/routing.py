"""One declaration for each route, from which both Flask's rules and the OpenAPI document are made."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from tabq_core import limits
from tabq_core.schema.validation import validate_json
from tabq_service.jobs.engine import Engine
from tabq_service.web import bodies
from tabq_service.web.admission import BATCH, RequestKind, RequestReservation


@dataclass(slots=True)
class ApiRequest:
    """The argument of a view."""

    engine: Engine
    environ: bodies.Environ
    agent_id: str
    body: Any = None
    idempotency_key: bytes = b""
    digest: bytes = b""  # of that key, the path and the body

    def is_traced(self) -> bool:
        """Return whether the agent uses eligibility traces."""
        return any(spec.traced for spec in self.engine.get_specs([self.agent_id], reread=False).values())


@dataclass
class Route:
    """A view, with its schemas, its authorization and its admission kind."""

    method: str
    path: str
    view: Callable[[ApiRequest], Any]  # returns a reply, a reply and a status, or a Response
    body: Any = None  # a type, or the media type of a body that the view reads itself
    reply: Any = None  # a type, or a media type
    statuses: tuple[int, ...] = (200,)
    query: dict[str, dict[str, Any]] = field(default_factory=dict)
    keyed: bool = False  # takes an Idempotency-Key
    public: bool = False  # needs no token
    read_only: bool = False  # the read token may call it, as it may any GET route
    check_read_only: Callable[[Any], None] | None = None  # raises if this body needs the write token
    kind: RequestKind = BATCH  # the concurrency limit that applies
    follows_traces: bool = False  # for an agent with traces, a lower limit applies
    view_validates: bool = False

    def __post_init__(self) -> None:
        is_json = self.body is not None and not isinstance(self.body, str)
        self._adapter = TypeAdapter(Any if self.view_validates else self.body) if is_json else None

    def read(self, request: ApiRequest, reservation: RequestReservation) -> ApiRequest:
        """Receive the body, wait for a slot, and return `request` with its parsed body and idempotency key."""
        text = b""
        if self._adapter:
            chunks = bodies.read_chunks(request.environ, limits.MAX_BODY_BYTES, request.engine.config.upload_seconds)
            text = b"".join(reservation.reserve_body(chunks))
        reservation.acquire_slot(self.kind, request.is_traced if self.follows_traces else None)
        if self._adapter:
            request.body = validate_json(self._adapter, text or b"{}")
        if self.keyed:
            request.idempotency_key, request.digest = bodies.read_idempotency_key(request.environ, text)
        return request


ROUTES: list[Route] = []


def route[F: Callable[..., Any]](method: str, path: str, **details: Any) -> Callable[[F], F]:
    """Return a decorator that registers a view. `details` are fields of `Route`."""

    def register(view: F) -> F:
        ROUTES.append(Route(method, path, view, **details))
        return view

    return register
