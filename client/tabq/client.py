"""The connection to a service, and operations on agents by id."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, cast
from urllib.parse import urlencode

from tabq.agents.base import BaseAgent
from tabq.data.codec import check_not_reset_result, encode_json, parse_error
from tabq.data.exports import open_export
from tabq.data.request_bodies import split_request_bodies
from tabq.data.results import ActResult, AgentInfo, DecideResult, LearnResult, RewardResult, StepResult, build_result
from tabq.offline.fitting.result import FitResult
from tabq.offline.logs.roles import ROLES, ColumnNames
from tabq.remote.agent import Agent, get_agent_path
from tabq.remote.connections import Body
from tabq.remote.streaming.sender import get_sender
from tabq.remote.transport import (
    KEY_LIFETIME_SECONDS,
    LONG_TIMEOUT_SECONDS,
    CallsRequest,
    Transport,
    create_idempotency_key,
)
from tabq.utils.pickling import PublicName
from tabq_core import limits
from tabq_core.errors import Error, InvalidRequest, NotFound, create_agent_exists_error

if TYPE_CHECKING:
    from tabq.agents.learner import Learner

DEFAULT_URL = "http://127.0.0.1:8700"


class Client:
    """A connection to a tabq service. It is safe to share between threads and across forks, and can be pickled.

    Args:
        url: The service's URL. The default is TABQ_URL, or else http://127.0.0.1:8700.
        token: Its bearer token. The default is TABQ_TOKEN.
        timeout: The seconds to wait for a reply.
        retry_seconds: How long to retry a failed call, once the service has been reached. A retry never learns twice.

    Raises:
        InvalidRequest: `timeout` is not positive, or it and `retry_seconds` total more than 240.

    Examples:
        >>> client = tabq.Client()
        >>> agent = client.create_agent("example", actions=2, alpha=0.5, replace=True)
        >>> agent.step("A", 1, reward=4, terminated=True).new_q
        2.0
        >>> agent.act("A", greedy=True).action
        1
        >>> agent.delete()
    """

    _transport_class = Transport  # pickles refer to it by this name

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        retry_seconds: float = 60,
    ) -> None:
        if not (timeout > 0 and timeout + retry_seconds <= KEY_LIFETIME_SECONDS):
            raise InvalidRequest(
                f"timeout and retry_seconds must total at most {KEY_LIFETIME_SECONDS}, since keys expire "
                f"(got {timeout} and {retry_seconds})"
            )
        url = url or os.environ.get("TABQ_URL") or DEFAULT_URL
        self._transport = Transport(url if "://" in url else f"http://{url}", token, timeout, retry_seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName("Client"), (self.url,), vars(self)

    @property
    def url(self) -> str:
        """The service's URL."""
        return self._transport.url

    def create_agent(self, id: str, actions: Any, *, replace: bool = False, **settings: Any) -> Agent:
        """Create an agent, or open an existing one whose settings agree with those given.

        Args:
            id: The agent's id.
            actions: The number of actions, or their labels.
            replace: Whether to atomically replace an existing agent with an empty one.
            **settings: Other settings, such as `alpha` and `gamma`.

        Returns:
            The agent.

        Raises:
            Conflict: The agent exists with different settings.
            InvalidRequest: A setting is invalid.
        """
        body = {"actions": actions, **settings}
        path = get_agent_path(id) + ("?replace=1" if replace else "")
        return Agent(self._transport, self._transport.request_json("PUT", path, body))

    def agent(self, id: str) -> Agent:
        """Return the agent `id`.

        Raises:
            NotFound: It does not exist.
        """
        return Agent(self._transport, self._transport.request_json("GET", get_agent_path(id)))

    def agents(self, prefix: str = "") -> list[AgentInfo]:
        """Return the settings and counters of the agents whose ids start with `prefix`, sorted by id."""
        sender = get_sender(self._transport)
        sender.flush(outbox for outbox in sender.outboxes if outbox.table.id.startswith(prefix))
        return [build_result(AgentInfo, reply) for reply in self._list_agents(prefix)]

    def delete_agents(self, prefix: str) -> list[str]:
        """Delete every agent whose id starts with `prefix`, and return those ids.

        Raises:
            InvalidRequest: `prefix` is empty.
            Conflict: Some agents need a newer tabq. The others were deleted.
        """
        if not prefix:
            raise InvalidRequest("prefix: must not be empty, since that would delete every agent")
        listed = list(self._list_agents(prefix))
        ids = [reply["id"] for reply in listed if "error" not in reply]
        for agent_id in ids:
            with suppress(NotFound):
                self._transport.request_json("DELETE", get_agent_path(agent_id))
        if problems := [reply["error"] for reply in listed if "error" in reply]:
            raise parse_error(problems[0]).with_prefix(f"{len(ids):,} were deleted and {len(problems):,} left: ")
        return ids

    def calls(self, calls: Iterable[Mapping[str, Any]]) -> list[Any]:
        """Send many calls at once.

        Args:
            calls: Mappings such as `{"agent": ..., "act": {...}}` and `{"agent": ..., "step": {...}}`.

        Returns:
            Each call's result, or its `tabq.Error` if it failed, in order.
        """
        named = [{**call, "agent": call["agent"].id} if type(call.get("agent")) is Agent else call for call in calls]
        bodies, errors = _encode_calls(named)
        with get_sender(self._transport).order_write(str(call.get("agent")) for call in named):
            results = self._send_bodies(bodies)
        for index, error in errors.items():
            results[index] = error
        return results

    def fit(
        self,
        id: str,
        path: Any,
        *,
        text: ColumnNames = (),
        header: ColumnNames = (),
        decimal: str | None = None,
        episode_end: str | None = None,
        layout: str | None = None,
        append: bool = False,
        progress: bool | None = None,
        **columns_and_settings: Any,
    ) -> FitResult:
        """Validate a whole log, learn from it, plan, and evaluate the resulting policy.

        Args:
            id: The agent's id.
            path: A CSV, TSV or JSON file, or a DataFrame.
            text: The columns to read exactly as they are written.
            header: The names of all columns, for a file with no header.
            decimal: The decimal mark, if the file is ambiguous.
            episode_end: What an episode's last row means, if it has no flag and no next state.
            layout: How rows map to transitions, if the file is ambiguous.
            append: Whether to add to an agent that has already learned.
            progress: Whether to show a progress bar. None shows it on a terminal.
            **columns_and_settings: Columns are found by their usual names. `state`, `action`, `reward`, `next_state`,
                `terminated`, `truncated`, `done`, `continues`, `discount`, `first`, `episode`, `step`, `mask`,
                `next_mask`, `duration`, `weight`, `info` and `final_state` name others, and "" omits one. Any other
                keyword, such as `gamma` or `caution`, is a setting of the agent.

        Returns:
            The agent, counts of the rows used, and the report.

        Raises:
            InvalidRequest: The log is malformed or ambiguous.
        """
        from tabq.offline.fitting.pipeline import fit_agent
        from tabq.offline.logs.sources import LogReadOptions

        named = {name: value for name, value in columns_and_settings.items() if name in ROLES and value is not None}
        settings = {name: value for name, value in columns_and_settings.items() if name not in ROLES}
        read_options = LogReadOptions(named, text, header, decimal, episode_end, layout)
        return fit_agent(self._transport, id, path, read_options, settings, append, progress)

    def import_agent(self, id: str, path: str | os.PathLike[str], *, replace: bool = False, **options: Any) -> Agent:
        """Create an agent from an export, or from a Q-table.

        Args:
            id: The agent's id.
            path: A file that `export` wrote, or a .csv or .tsv file with a state column and a column for each action.
            replace: Whether to atomically replace an existing agent.
            **options: For a Q-table only: `state`, `text`, `header` and `decimal`, as for `fit`; `values`, the columns
                of Q-values; `visits`, the number of updates that each value counts as; and the agent's settings.

        Returns:
            The agent.

        Raises:
            Conflict: The id is in use.
            InvalidRequest: The file is malformed.
        """
        if Path(path).suffix.lower() in (".csv", ".tsv"):
            from tabq.offline.saved_table import load_learner

            return self.push(id, load_learner(path, **options), replace)
        if options:
            raise InvalidRequest(f"{min(options)}: only for a table in .csv or .tsv; an export has its own settings")
        with Path(path).open("rb") as file:
            return self._import(id, partial(_rewind_file, file), replace)

    def push(self, id: str, learner: BaseAgent, replace: bool = False) -> Agent:
        """Store an exact copy of a learner as an agent.

        Args:
            id: The agent's id.
            learner: The learner or agent to copy.
            replace: Whether to atomically replace an existing agent.

        Returns:
            The agent.

        Raises:
            Conflict: The id is in use.
        """
        if not isinstance(learner, Agent):  # the service reads one chunk while the next is written
            return self._import(id, cast("Learner", learner)._generate_export, replace)
        with open_export(learner._read_export) as file:
            return self._import(id, partial(_rewind_file, file), replace)

    def _import(self, id: str, open_body: Callable[[], Body], replace: bool) -> Agent:
        transport, key = self._transport, create_idempotency_key()
        # Asked first, since a refusal that comes during a long upload can look like a broken connection.
        with suppress(NotFound):
            if self.agent(id) and not replace:
                raise create_agent_exists_error(id)

        def upload() -> bytes:
            return transport.request_once(
                "POST", f"{get_agent_path(id)}/import?replace={int(replace)}", open_body(), key, LONG_TIMEOUT_SECONDS
            )

        with get_sender(transport).order_write([id]):
            return Agent(transport, transport.parse_json(transport.call_with_retries(upload)))

    def close(self) -> None:
        """Close idle connections. The client can still be used."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _send_bodies(self, bodies: list[tuple[int, bytes]]) -> list[Any]:
        """Once some calls are done their results must reach the caller, so an error then stands for the rest."""
        results: list[Any] = []
        for _, body in bodies:
            try:
                results += self._send_body(body)
            except Error as error:
                if not results:
                    raise
                return results + [error] * (sum(count for count, _ in bodies) - len(results))
        return results

    def _send_body(self, body: bytes) -> list[Any]:
        """Only the service knows how many Q-values the calls touch, so what it refuses as too large is halved."""
        try:
            return [_parse_result(reply) for reply in CallsRequest(self._transport, body).finish()]
        except InvalidRequest as error:
            if error.code != "too_large":
                raise
            calls = self._transport.parse_json(body)["calls"]
            if len(calls) == 1:
                return [error]
        half = (len(calls) + 1) // 2
        return self._send_bodies(split_request_bodies(calls, half, "calls"))

    def _list_agents(self, prefix: str) -> Iterator[dict[str, Any]]:
        cursor = ""
        while cursor is not None:
            page = self._transport.request_json("GET", "/v1/agents?" + urlencode({"prefix": prefix, "cursor": cursor}))
            yield from page["agents"]
            cursor = page["cursor"]


def _rewind_file(file: IO[bytes]) -> IO[bytes]:
    if file.seekable():
        file.seek(0)
    return file


def _encode_calls(calls: list[Mapping[str, Any]]) -> tuple[list[tuple[int, bytes]], dict[int, Error]]:
    """Return the request bodies and, by index, the errors of the calls that cannot be sent."""
    with suppress(InvalidRequest):  # all at once is much quicker than each by itself
        _check_states(calls)
        return split_request_bodies(calls, limits.MAX_ITEMS, "calls"), {}
    errors = {}
    for index, call in enumerate(calls):
        try:
            _check_states([call])
            encode_json(call)
        except InvalidRequest as error:
            errors[index] = error.with_prefix(f"calls[{index}]: ")
    # A refused call goes as an empty one, which the service refuses too, so that the others keep their indices.
    sent = [{} if index in errors else call for index, call in enumerate(calls)]
    return split_request_bodies(sent, limits.MAX_ITEMS, "calls"), errors


def _check_states(calls: list[Mapping[str, Any]]) -> None:
    for call in calls:
        if type(body := call.get("step") or call.get("act") or call.get("decide")) is dict:
            check_not_reset_result(body.get("state"))
            check_not_reset_result(body.get("next_state"), "next_state")


def _parse_result(reply: dict[str, Any]) -> ActResult | StepResult | LearnResult | RewardResult | Error:
    if "error" in reply:
        return parse_error(reply["error"])
    if "stored" in reply:
        return build_result(DecideResult, reply) if "action" in reply else build_result(RewardResult, reply)
    if "applied" in reply:
        return LearnResult([encode_json(reply)])
    return build_result(ActResult, reply) if "action" in reply else build_result(StepResult, reply)
