"""Export, import and fork: an agent's sections, read from a snapshot and published atomically."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any

from tabq_core.errors import create_agent_exists_error, create_too_large_error
from tabq_core.formats import export as export_format
from tabq_core.formats.export import Contents, Page
from tabq_core.formats.sections import DECISIONS, EXPERIENCE, ROWS, STREAMS
from tabq_core.planning.rebuild import relearn_table
from tabq_core.schema.settings import create_relearning_settings, update_settings
from tabq_core.tables.decision_store import record_freeze
from tabq_service.background import run_in_thread
from tabq_service.jobs.engine import Engine
from tabq_service.store import agents, layout, scans
from tabq_service.store.metadata import AgentMetadata, read_metadata


def export_agent(engine: Engine, agent_id: str) -> Iterator[bytes]:
    """Return the chunks of an agent's export. Raises `NotFound` before the first chunk."""

    def lines() -> Iterator[bytes]:
        with scans.open_snapshot(engine.executor, agent_id) as snapshot:
            pages = (_unpack_page(snapshot.metadata, *page) for page in snapshot.read_pages())
            yield from export_format.write_export(snapshot.contents, pages)

    stream = lines()
    first = next(stream)  # so that a missing agent is a 404, and not a broken stream

    def resume() -> Iterator[bytes]:
        yield first
        yield from stream

    return resume()


def import_agent(
    engine: Engine, agent_id: str, chunks: Iterable[bytes], origin: bytes, replacing: bool
) -> AgentMetadata:
    """Create an agent from an export, and return its metadata.

    Args:
        engine: The worker's engine.
        agent_id: The new agent's id.
        chunks: The export's bytes.
        origin: The request's digest, by which a retry is recognized.
        replacing: Whether to replace an agent with that id.

    Raises:
        Conflict: The id is in use.
        InvalidRequest: The export is malformed or too large.
    """
    _check_id_available(engine, agent_id, origin, replacing)
    contents, pages = export_format.read_export(chunks)
    return _publish(engine, agent_id, contents, starmap(_pack_page, pages), origin, replacing)


def fork_agent(
    engine: Engine, agent_id: str, new_id: str, changes: Any, origin: bytes, replacing: bool
) -> AgentMetadata:
    """Copy an agent to `new_id` with `changes` to its settings. Otherwise like `import_agent`."""
    with scans.open_snapshot(engine.executor, agent_id) as snapshot:
        source, pages = snapshot.contents, snapshot.read_pages()
        relearning_settings = create_relearning_settings(source.settings, changes)
        contents = replace(source, settings=relearning_settings or update_settings(source.settings, changes))
        contents.counters = dict(source.counters)
        record_freeze(contents.counters, source.settings, contents.settings)
        _check_id_available(engine, new_id, origin, replacing)
        if relearning_settings:
            contents, pages = _relearn(engine, contents, pages)
        return _publish(engine, new_id, contents, pages, origin, replacing, changes.get("frozen") is not None)


def _relearn(engine: Engine, contents: Contents, pages: Iterable[Page]) -> tuple[Contents, Iterator[Page]]:
    """Return the contents and packed pages of an agent that has learned the experience in `pages` again."""
    kept: dict[str, dict[bytes, bytes]] = {EXPERIENCE.name: {}, DECISIONS.name: {}}
    for name, page in pages:
        kept.get(name, {}).update(page)
    numbered = {int(key): record for key, record in kept[EXPERIENCE.name].items()}
    arguments = contents.settings, contents.counters, contents.points, [numbered[key] for key in sorted(numbered)]
    table = run_in_thread(relearn_table, *arguments, engine.config.plan_seconds)
    table.decisions = kept[DECISIONS.name]
    contents, pages = export_format.read_export(export_format.export_table(table))
    return contents, starmap(_pack_page, pages)


def _unpack_page(metadata: AgentMetadata, name: str, page: dict[Any, Any]) -> Page:
    if name == ROWS.name:
        table = layout.build_table(metadata.spec, metadata.counters, page)[0]
        return name, (table, table.get_stored_rows())
    if name == STREAMS.name:
        page = {stream: layout.unpack_trace(metadata.spec, trace) for stream, trace in page.items()}
    return name, page


def _pack_page(name: str, page: Any) -> Page:
    if name == ROWS.name:
        table, rows = page
        page = layout.pack_rows(table, rows.tolist())
    elif name == STREAMS.name:
        page = {stream: layout.pack_trace(trace) for stream, trace in page.items()}
    return name, page


def _publish(
    engine: Engine,
    agent_id: str,
    contents: Contents,
    pages: Iterable[Page],
    origin: bytes,
    replacing: bool,
    sets_frozen: bool = False,
) -> AgentMetadata:
    if (states := contents.sizes["rows"]) > engine.config.max_states:
        raise create_too_large_error(f"{states:,} states are over the server's limit of {engine.config.max_states:,}")
    with agents.open_stage(engine.executor, agent_id) as stage:
        stage.add_pages(pages)
        while True:  # until no other writer replaces the agent between the read and the swap
            old = agents.find_agent(engine.executor, agent_id) if replacing else None
            settings = contents.settings
            # A frozen checkpoint must not stop an agent that is learning, whose steps would be silently dropped.
            if old and not (old.spec.frozen or sets_frozen):
                settings = settings.model_copy(update={"frozen": False})
            if agents.create_agent(engine.executor, agent_id, replace(contents, settings=settings), stage, origin, old):
                return engine.executor.run(read_metadata(agent_id))
            if not replacing:
                raise create_agent_exists_error(agent_id)


def _check_id_available(engine: Engine, agent_id: str, origin: bytes, replacing: bool) -> None:
    if not replacing and agents.read_origin(engine.executor, agent_id) not in (None, origin):
        raise create_agent_exists_error(agent_id)
