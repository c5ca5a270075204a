"""One agent on the service."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tabq.agents.base import BaseAgent, Reply
from tabq.data.codec import parse_spec
from tabq.data.request_bodies import split_request_bodies
from tabq.data.results import AgentInfo, LearnResult, PlanResult, build_result
from tabq.remote.connections import Sink
from tabq.remote.streaming.sender import get_sender
from tabq.remote.transport import LONG_TIMEOUT_SECONDS, Transport
from tabq.utils.pickling import PublicName
from tabq_core import limits
from tabq_core.errors import Error, InvalidRequest, NotFound, Unavailable
from tabq_core.schema.settings import check_id
from tabq_core.schema.spec import Spec

if TYPE_CHECKING:
    from tabq.agents.actor import Actor
    from tabq.agents.learner import Learner
    from tabq_core.schema.decisions import DecisionRecord
    from tabq_core.tables.table import Table

_PAGE_ROWS = 2000
_EXPORT_END = b'\n{"end":true}\n'


def get_agent_path(agent_id: str) -> str:
    """Return an agent's URL path. Raises `InvalidRequest` if `agent_id` is invalid."""
    return f"/v1/agents/{check_id(agent_id)}"


class Agent(BaseAgent):
    """An agent on a service, from `Client.create_agent` or `Client.agent`.

    Every call first flushes what this client's actors have observed.
    """

    def __init__(self, transport: Transport, description: dict[str, Any]) -> None:
        self.id = description["id"]
        self._transport, self._path = transport, get_agent_path(self.id)
        self._description = description

    def __repr__(self) -> str:
        return f"<tabq.Agent {self.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName("Agent"), (self._transport, self._description)

    @staticmethod
    def _restore_unsent(*state: Any) -> Any:
        """Unpickle an actor's `unsent`. Pickles refer to this method by name."""
        from tabq.remote.streaming.unsent import Unsent

        return Unsent.restore(*state)

    @cached_property
    def _spec(self) -> Spec:
        return parse_spec(self._description, ignore_unknown=True)

    @property
    def address(self) -> str:
        """The agent's URL."""
        return self._transport.url + self._path

    def learn(self, transitions: Any, explain: bool = False) -> LearnResult:
        """Learn from transitions, in order. All are validated first; each request of a split batch commits alone.

        Args:
            transitions: A list of transitions, a mapping of columns, or an actor's `unsent`.
            explain: Whether to return each update's arithmetic.

        Returns:
            The counts and the updated rows.

        Raises:
            InvalidRequest: A transition is invalid.
        """
        from tabq.remote.uploads import upload_transitions

        return upload_transitions(self, transitions, explain=explain)

    def actor(
        self, seed: int | None = None, *, name: str = "", batch_size: int = 1000, flush_seconds: float = 0.5
    ) -> Actor:
        """Return an actor, which acts from a local copy of the table and streams what it observes.

        Use it in a `with` block.

        Args:
            seed: Seeds its exploration.
            name: Distinguishes actors that share a seed.
            batch_size: The number of transitions in a request.
            flush_seconds: The maximum time for which a transition stays unsent.
        """
        from tabq.remote.streaming.actor import StreamingActor

        return StreamingActor(self, self._table(), seed, name, batch_size, flush_seconds)  # type: ignore[arg-type]

    def plan(self) -> PlanResult:
        """Solve the remembered outcomes by value iteration, store the values, and return a summary."""
        return build_result(PlanResult, self._write("POST", "/plan", {}, LONG_TIMEOUT_SECONDS))

    def experience(self) -> dict[str, list[Any]]:
        """See `BaseAgent.experience`."""
        columns: defaultdict[str, list[Any]] = defaultdict(list)
        cursor = ""
        while cursor is not None:
            page = self._read("GET", f"/experience?limit={limits.MAX_ITEMS}&cursor={cursor}")
            for name, values in page["columns"].items():
                columns[name] += values
            cursor = page["cursor"]
        return dict(columns)

    def info(self) -> AgentInfo:
        """Return the current settings and counters."""
        return build_result(AgentInfo, self._update_description(self._read("GET", "")))

    def history(self) -> list[dict[str, Any]]:
        """Return the points of the learning curve, oldest first."""
        return list(self._read("GET", "/history")["points"])

    def configure(self, **settings: Any) -> AgentInfo:
        """Change `settings`, and return the new settings and counters. Raises `InvalidRequest` for an invalid one."""
        return build_result(AgentInfo, self._write("PATCH", "", settings))

    def fork(self, id: str, *, replace: bool = False, **settings: Any) -> Agent:
        """Return a copy of the agent as of one moment.

        Args:
            id: The copy's id.
            replace: Whether to atomically replace an existing agent.
            **settings: Settings to change in the copy.

        Raises:
            Conflict: The id is in use.
        """
        with get_sender(self._transport).order_write([id]):
            body = {"id": id, "settings": settings, "replace": replace}
            return Agent(self._transport, self._read("POST", "/fork", body, LONG_TIMEOUT_SECONDS))

    def pull(self) -> Learner:
        """Return an exact copy of the agent as a local `Learner`."""
        from tabq.agents.learner import load_chunks

        learners: list[Learner] = []
        self._read_export(lambda chunks: learners.append(load_chunks(chunks, self.id)))
        return learners[-1]

    def delete(self) -> None:
        """Delete the agent, if it still exists."""
        with suppress(NotFound):
            self._transport.request_json("DELETE", self._path)

    def _update_description(self, description: Reply) -> Reply:
        """Adopt `description`, since an agent with other actions or bins may have replaced this one."""
        if description["settings"] != self._description["settings"]:
            self._description = description
            vars(self).pop("_spec", None)
        return description

    def _validate_with_spec[T](self, check: Callable[[Spec], T]) -> T:
        spec = self._spec
        try:
            return check(spec)
        except InvalidRequest:
            self.info()
            if self._spec is spec:
                raise
        return check(self._spec)

    def _read(self, method: str, route: str, body: Any = None, timeout: float | None = None) -> Any:
        get_sender(self._transport).flush_agent(self.id)
        return self._transport.request_json(method, self._path + route, body, timeout)

    def _write(self, method: str, route: str, body: Any, timeout: float | None = None) -> Any:
        with get_sender(self._transport).order_write([self.id]):
            return self._transport.request_json(method, self._path + route, body, timeout)

    def _act(self, body: Reply) -> Any:
        return self._read("POST", "/act", body)

    def _step(self, body: Reply) -> Any:
        return self._write("POST", "/step", body)

    def _call_decisions(self, name: str, body: Reply) -> Any:
        return self._write("POST", f"/{name}", body)

    def _adopt_decisions(self, records: Sequence[DecisionRecord], expired_count: int) -> None:
        for _, body in split_request_bodies(list(map(asdict, records)), limits.MAX_ADOPTED_DECISIONS, "decisions"):
            self._write("POST", "/decisions", body)
        if expired_count:
            self._write("POST", "/decisions", {"decisions": [], "expired_decisions": expired_count})

    def _rows(self, limit: int | None) -> Iterator[Reply]:
        cursor, first_version = "", None
        while cursor is not None and limit != 0:
            page = self._read("POST", "/rows", {"limit": min(limit or _PAGE_ROWS, _PAGE_ROWS), "cursor": cursor})
            # A plan from experience replaces all rows too.
            version = page["incarnation"], page["counters"].get("plan_due_at") and page["counters"]["planned_at"]
            if first_version not in (None, version):
                raise Unavailable(f"agent {self.id!r} was replaced while it was being read; try again", "replaced")
            first_version = version
            self._update_description(page["agent"])
            yield from page["rows"]
            cursor, limit = page["cursor"], limit and limit - len(page["rows"])

    def _from_rows[T](self, build: Callable[[Iterable[Reply], Spec], T]) -> T:
        while True:
            try:
                return super()._from_rows(build)
            except Unavailable as error:
                if error.code != "replaced":
                    raise

    def _set_rows(self, rows: list[Reply]) -> None:
        stored = 0
        for count, body in split_request_bodies(
            rows, limits.get_max_rows_per_request(self._spec.width * self._spec.tilings), "rows"
        ):
            try:
                self._write("PATCH", "/table", body)
            except Error as error:
                progress = f". The first {stored:,} of the {len(rows):,} rows were set" if stored else ""
                raise error.replace(detail=error.detail + progress) from None
            stored += count

    def _table(self) -> Table:
        from tabq.remote.streaming.cached_table import CachedTable

        get_sender(self._transport).flush_agent(self.id)
        return CachedTable(self._transport, self.id, self._path)

    def _read_export(self, sink: Sink) -> None:
        get_sender(self._transport).flush_agent(self.id)
        self._transport.call_with_retries(
            lambda: self._transport.request_once(
                "GET", self._path + "/export", sink=lambda chunks: sink(_check_complete(chunks))
            )
        )


def _check_complete(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A proxy may pass a broken stream on as a whole one."""
    tail = b""
    for chunk in chunks:
        tail = (tail + chunk[-len(_EXPORT_END) :])[-len(_EXPORT_END) :]
        yield chunk
    if tail != _EXPORT_END:
        raise Unavailable("the export was cut short; try again")
