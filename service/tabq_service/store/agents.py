"""Creating, listing and deleting agents."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain
from typing import Any

from tabq_core.errors import Conflict, NotFound, Unavailable
from tabq_core.formats.export import Contents, Page, create_duplicate_error
from tabq_core.formats.sections import SECTIONS, STREAMS, get_persistent_sections
from tabq_core.schema.settings import FIXED_SETTINGS, Settings, describe_differences
from tabq_service.background import start_greenlet
from tabq_service.store import layout
from tabq_service.store.commands import Command, Script, Task
from tabq_service.store.executor import RedisExecutor
from tabq_service.store.metadata import AgentMetadata, create_token, read_metadata

_CREATE, _DELETE, _STAGE = Script("create", durable=True), Script("delete", durable=True), Script("stage")
_SEED = Script("seed")
_SUPERSEDED = "another import or fork to this id began meanwhile, or this one stalled; send it again"


@dataclass
class Stage:
    """The sections of an agent that is being imported or forked, in temporary keys."""

    executor: RedisExecutor
    agent_id: str
    owner: bytes
    notes: dict[bytes, bytes] = field(default_factory=dict)  # these are few, and go with the agent itself
    _started_sections: set[str] = field(default_factory=set)

    def add_pages(self, pages: Iterable[Page]) -> None:
        """Store `pages`, each while the next is produced. Raises `Conflict` if the stage is superseded."""
        wait: Callable[[], None] | None = None
        for page in pages:
            if wait:
                wait()
            wait = start_greenlet(self._add_page, *page)
        if wait:
            wait()

    def build_command(self, action: bytes, *arguments: bytes) -> Command:
        """Return the command that runs stage.lua."""
        keys = layout.get_keys(self.agent_id)
        return _STAGE((keys.stage, *keys.get_sections(self.owner)), self.owner, action, *arguments)

    def _add_page(self, name: str, page: dict[Any, bytes]) -> None:
        if name == STREAMS.name:
            self.notes |= {layout.TRACE_NOTE + stream.encode(): trace for stream, trace in page.items()}
            return
        keys = layout.get_keys(self.agent_id).get_sections(self.owner)
        key, items = keys[get_persistent_sections().index(SECTIONS[name])], [b""] * (2 * len(page))
        items[::2], items[1::2] = page, page.values()
        # The script creates each key together with its expiry. Later pages bypass Lua, which would double the time.
        if page and name in self._started_sections:
            commands = [Command(key, (b"HSET", key, *items)), self.build_command(b"renew")]
        else:
            commands = [self.build_command(b"renew", key, *items)]
        if not self.executor.run_all(list(map(_run_command, commands)))[-1]:
            raise Conflict(_SUPERSEDED)
        if page:
            self._started_sections.add(name)


def _run_command(command: Command) -> Task[Any]:
    return (yield command)


@contextmanager
def open_stage(executor: RedisExecutor, agent_id: str) -> Iterator[Stage]:
    """Yield an empty stage for `agent_id`, and afterwards delete it unless it was published."""
    stage = Stage(executor, agent_id, create_token())
    executor.execute(stage.build_command(b"open"))
    try:
        yield stage
    finally:
        with suppress(Unavailable):  # then the keys expire by themselves
            executor.execute(stage.build_command(b"close"))


def create_agent(
    executor: RedisExecutor,
    agent_id: str,
    contents: Contents,
    stage: Stage | None = None,
    origin: bytes = b"",
    replaces: AgentMetadata | None = None,
) -> bool:
    """Atomically create or replace an agent.

    Args:
        executor: Runs the commands.
        agent_id: The agent's id.
        contents: Its settings, counters, curve and section sizes.
        stage: Its sections, or None for an empty agent.
        origin: The request's digest, by which a retry is recognized.
        replaces: The agent to replace.

    Returns:
        False if the id belongs to an agent that is neither `replaces` nor of the same `origin`.

    Raises:
        Conflict: The stage expired, or another import took it over.
        InvalidRequest: A staged section does not have the expected size.
    """
    keys, incarnation, owner = layout.get_keys(agent_id), create_token(), stage.owner if stage else b""
    # A copy continues the agent that it replaces. A new, empty agent has nothing of the old one.
    keeps_lineage = (
        stage and replaces and not describe_differences(replaces.spec.settings, contents.settings, FIXED_SETTINGS)
    )
    # Listed first, so that no crash leaves an agent that cannot be found.
    executor.execute(_build_directory_command(b"ZADD", 0, _format_entry(agent_id, incarnation)))
    outcome = executor.execute(
        _CREATE(
            (*keys.common, keys.undo, keys.stage, *keys.get_sections(), *keys.get_sections(owner)),
            layout.FORMAT,
            incarnation,
            replaces.lineage if replaces and keeps_lineage else incarnation,
            layout.pack_settings(contents.settings),
            layout.pack_counters(contents.counters),
            contents.points.tobytes(),
            origin or incarnation,
            replaces.incarnation if replaces else b"",
            owner,
            *(contents.sizes.get(section.name, 0) for section in get_persistent_sections()),
            *chain.from_iterable(stage.notes.items() if stage else ()),
        )
    )
    if outcome != b"created":
        executor.execute(_build_directory_command(b"ZREM", _format_entry(agent_id, incarnation)))
    elif replaces:
        executor.execute(_build_directory_command(b"ZREM", _format_entry(agent_id, replaces.incarnation)))
    if outcome == b"superseded":
        raise Conflict(_SUPERSEDED)
    if outcome == b"miscounted":
        raise create_duplicate_error()
    return bool(outcome != b"exists")


def delete_agent(executor: RedisExecutor, agent_id: str) -> None:
    """Delete every key of an agent. Raises `NotFound` if it does not exist."""
    keys, incarnation = layout.get_keys(agent_id), executor.run(read_metadata(agent_id)).incarnation
    executor.execute(
        _DELETE((*keys.common, *keys.get_sections(), keys.undo, keys.format_1_history, keys.seeds), incarnation)
    )
    executor.execute(_build_directory_command(b"ZREM", _format_entry(agent_id, incarnation)))


def list_ids(executor: RedisExecutor, prefix: str, after: str, limit: int) -> tuple[list[str], str | None]:
    """Return up to `limit` sorted ids that start with `prefix` and follow `after`, and the next cursor or None."""
    start = max(prefix, after + "!" if after else "").encode()  # "!" sorts just after the entries' space
    end = b"(" + prefix.encode() + b"\xff"
    entries = executor.execute(_build_directory_command(b"ZRANGEBYLEX", b"[" + start, end, b"LIMIT", 0, limit + 1))
    ids = list(dict.fromkeys(entry.split()[0].decode() for entry in entries[:limit]))
    return ids, ids[-1] if len(entries) > limit else None


def read_all_metadata(
    executor: RedisExecutor, agent_ids: Iterable[str], with_curves: bool = False
) -> dict[str, AgentMetadata | Conflict]:
    """Return the metadata of the agents that exist, by id. One that needs a newer tabq maps to its error."""
    tasks = {agent_id: _read_if_exists(agent_id, with_curves) for agent_id in agent_ids}
    return {agent_id: metadata for agent_id, metadata in zip(tasks, executor.run_all(list(tasks.values()))) if metadata}


def find_agent(executor: RedisExecutor, agent_id: str) -> AgentMetadata | None:
    """Return an agent's metadata, or None if it does not exist."""
    with suppress(NotFound):
        return executor.run(read_metadata(agent_id))
    return None


def read_origin(executor: RedisExecutor, agent_id: str) -> bytes | None:
    """Return the digest of the request that created an agent, or None if it does not exist."""
    key = layout.get_keys(agent_id).agent
    origin: bytes | None = executor.execute(Command(key, (b"HGET", key, b"origin")))
    return origin


def read_first_settings(executor: RedisExecutor, agent_id: str) -> Settings | None:
    """Return the settings that the agent had before any change, or None if they have never changed."""
    key = layout.get_keys(agent_id).agent
    packed = executor.execute(Command(key, (b"HGET", key, b"first_settings")))
    return layout.unpack_settings(agent_id, packed).settings if packed else None


def lease_seed(executor: RedisExecutor, metadata: AgentMetadata, seed: str, holder: str, release: bool) -> int:
    """Return the index that `holder` has among the open actors that use `seed`, and release it if asked to."""
    digest = sha256(metadata.incarnation + seed.encode()).hexdigest()[:32]
    return int(
        executor.execute(_SEED([layout.get_keys(metadata.id).seeds], digest, holder, "release" if release else "lease"))
    )


def _read_if_exists(agent_id: str, with_curve: bool) -> Task[AgentMetadata | Conflict | None]:
    try:
        return (yield from read_metadata(agent_id, with_curve))
    except NotFound:
        return None
    except Conflict as error:
        return error


def _format_entry(agent_id: str, incarnation: bytes) -> bytes:
    """Return a directory entry. It includes the incarnation, so a slow delete cannot unlist a successor."""
    return b"%b %b" % (agent_id.encode(), incarnation)


def _build_directory_command(command: bytes, *arguments: bytes | int) -> Command:
    return Command(layout.DIRECTORY, (command, layout.DIRECTORY, *arguments), durable=command == b"ZADD")


def sum_counters(executor: RedisExecutor, names: Collection[str]) -> dict[str, int]:
    """Return the sum of each of the counters `names` over all agents."""
    totals = dict.fromkeys(names, 0)
    cursor: str | None = ""
    while cursor is not None:
        ids, cursor = list_ids(executor, "", cursor, 1000)
        for metadata in read_all_metadata(executor, ids).values():
            for name in names if isinstance(metadata, AgentMetadata) else ():
                totals[name] += metadata.counters[name]  # type: ignore[union-attr]
    return totals
