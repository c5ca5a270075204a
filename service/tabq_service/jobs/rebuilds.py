"""Rebuilding an agent's table from its experience, after the commit that made a plan due.

The plan runs in a thread, outside the agent's turn, and one commit replaces all rows. If it dies, it is still due.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import override

from gevent.lock import Semaphore

from tabq_core.batches.experience import get_record_keys, get_record_range
from tabq_core.errors import Conflict, Error
from tabq_core.formats.sections import EXPERIENCE, ROWS
from tabq_core.planning import rebuild
from tabq_core.schema.spec import Spec
from tabq_core.tables.learning import Reply, check_unfrozen
from tabq_core.tables.table import Table
from tabq_service.background import run_in_thread
from tabq_service.jobs.engine import Engine
from tabq_service.jobs.job import Write
from tabq_service.jobs.steps import store_traces
from tabq_service.store import experience
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet
from tabq_service.store.metadata import AgentMetadata, read_metadata

_REQUEST_SECONDS = 1  # after which a request starts no further agent's plan
_EXTRA_RECORDS = 1000  # read with the commit, for the steps that other writers make until then
_running_plans = Semaphore(2)


class _InstallTable(Write):
    """Replaces all rows or, with no table, postpones the plan. It must run alone."""

    def __init__(self, source: AgentMetadata, rebuilt: Table | None, current_steps: int) -> None:
        super().__init__()
        self.source, self.rebuilt, start = source, rebuilt, source.counters["steps"]
        self.later_keys = get_record_keys(start, current_steps + 2 * (current_steps - start) + _EXTRA_RECORDS)

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        return ReadSet(fields={EXPERIENCE.name: self.later_keys})

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        table, source = copy.table, self.source
        check_unfrozen(table.spec, source.id)
        later_count = table.steps - source.counters["steps"]
        if (
            copy.metadata.incarnation != source.incarnation
            or later_count > len(self.later_keys)
            or any(table.counters[name] != source.counters[name] for name in ("edits", "planned_at"))
        ):
            raise Conflict(f"agent {source.id!r} kept changing during the plan; plan again", "stale_plan")
        records = table.experience.records
        rebuild.install_table(table, self.rebuilt, [records[key] for key in self.later_keys if key in records])
        if self.rebuilt:
            changes.cleared, changes.settings = (ROWS.name,), True
            store_traces(copy, changes, list(table.streams))
        return rebuild.summarize_plan(table)


def rebuild_agent(engine: Engine, metadata: AgentMetadata, is_forced: bool) -> Reply:
    """Rebuild an agent's table from the experience that it had at `metadata`, and return the plan's summary.

    Raises:
        Conflict: The agent changed meanwhile, with the code `stale_plan`.
        InvalidRequest: `is_forced` is set, and the values overflow.
    """
    with _running_plans:
        numbers = get_record_range(metadata.spec, metadata.counters)
        arguments = metadata.spec, metadata.counters, experience.read_records(engine.executor, metadata.id, numbers)
        rebuilt = run_in_thread(rebuild.rebuild_table, *arguments, is_forced, engine.config.plan_seconds)
        current_steps = engine.executor.run(read_metadata(metadata.id)).counters["steps"]
        return engine.run_alone(metadata.id, _InstallTable(metadata, rebuilt, max(current_steps, numbers.stop)))


def run_due_plans(engine: Engine, agent_ids: Iterable[str]) -> None:
    """Plan for agents whose transitions are already committed. A plan that is skipped or fails is still due."""
    deadline = time.monotonic() + _REQUEST_SECONDS
    for agent_id in agent_ids:
        if time.monotonic() > deadline:
            return
        with suppress(Error), experience.lease_plan(engine.executor, agent_id) as is_leased:
            metadata = engine.executor.run(read_metadata(agent_id)) if is_leased else None
            if metadata and metadata.spec.is_plan_due(metadata.counters):
                rebuild_agent(engine, metadata, is_forced=False)
