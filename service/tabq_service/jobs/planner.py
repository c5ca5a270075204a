"""`plan`: read the remembered outcomes, solve them, and store the values, all outside the agent's turn."""

from tabq_core.errors import Conflict, create_too_large_error
from tabq_core.formats.sections import BULK_PAGE_FACTOR, OUTCOMES, ROWS
from tabq_core.planning.plans import Plan, check_can_plan, make_plan, store_plan
from tabq_core.planning.tallies import PackedPage
from tabq_core.schema.spec import Spec
from tabq_core.tables.learning import Reply, check_unfrozen
from tabq_core.tables.table import Table
from tabq_service.background import run_in_thread
from tabq_service.jobs.engine import Engine
from tabq_service.jobs.job import Write
from tabq_service.jobs.rebuilds import rebuild_agent
from tabq_service.store import layout, scans
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet
from tabq_service.store.metadata import AgentMetadata, read_metadata

MAX_Q_VALUES = 50_000_000
_MAX_ATTEMPTS = 3


class _StoreValues(Write):
    def __init__(self, read: AgentMetadata, part: Plan) -> None:
        super().__init__()
        self.read, self.part = read, part
        self.transitions = len(part.states)  # so that few share its group

    def prepare(self, spec: Spec) -> ReadSet:
        return ReadSet(self.part.states)

    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        counters, read_counters = copy.table.counters, self.read.counters
        check_unfrozen(copy.table.spec, self.read.id)
        if copy.metadata.incarnation != self.read.incarnation:
            raise Conflict(f"agent {self.read.id!r} was replaced, or created again, during the plan", "recreated")
        if counters["edits"] != read_counters["edits"]:
            raise Conflict("its settings or set values kept changing during the plan; plan again", "stale_plan")
        if counters["planned_at"] <= read_counters["steps"]:  # else a plan that knew more has stored its values
            counters["planned_at"] = read_counters["steps"]
            store_plan(copy.table, self.part)
        return {}


def plan(engine: Engine, agent_id: str) -> Reply:
    """Plan for an agent and return the summary. It retries if settings or preset values change meanwhile.

    Raises:
        Conflict: The agent cannot plan, is frozen, was replaced, or kept changing.
        InvalidRequest: The agent has too many outcomes or Q-values.
    """
    for _ in range(_MAX_ATTEMPTS - 1):
        try:
            return _plan_once(engine, agent_id)
        except Conflict as error:
            if error.code != "stale_plan":
                raise
    return _plan_once(engine, agent_id)


def _plan_once(engine: Engine, agent_id: str) -> Reply:
    metadata = engine.executor.run(read_metadata(agent_id))
    check_can_plan(metadata.spec, agent_id)
    check_unfrozen(metadata.spec, agent_id)
    if metadata.spec.rebuilds:
        return rebuild_agent(engine, metadata, is_forced=True)
    _check_size(engine, metadata)
    outcomes = list(map(PackedPage, scans.scan_section(engine.executor, metadata, OUTCOMES)))
    solved = run_in_thread(
        make_plan, _read_preset_or_masked_rows(engine, metadata), outcomes, engine.config.plan_seconds
    )
    for part in solved.parts(BULK_PAGE_FACTOR * ROWS.get_page_size(metadata.spec)):
        engine.run_queued(agent_id, _StoreValues(metadata, part))
    return solved.summary()


def _check_size(engine: Engine, metadata: AgentMetadata) -> None:
    count, max_outcomes = scans.count_fields(engine.executor, metadata.id, OUTCOMES), engine.config.max_plan_outcomes
    q_values = metadata.counters["states"] * metadata.spec.width
    if count > max_outcomes or q_values > MAX_Q_VALUES:
        raise create_too_large_error(
            f"{count:,} outcomes and {q_values:,} Q-values are too many to plan: the limits are "
            f"{max_outcomes:,} (the server's --max-plan-outcomes) and {MAX_Q_VALUES:,}"
        )


def _read_preset_or_masked_rows(engine: Engine, metadata: AgentMetadata) -> Table:
    table = Table(metadata.spec)
    for page in scans.scan_section(engine.executor, metadata, ROWS):
        if rows := {
            key: row for key, row in page.items() if layout.is_preset_or_masked(row) and key not in table.index
        }:
            layout.unpack_rows(table, list(rows), rows.values())
    return table
