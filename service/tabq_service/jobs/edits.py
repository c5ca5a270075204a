"""The jobs that read or set rows and settings directly."""

from typing import Any, override

from tabq_core.batches.batch import check_q_value_count
from tabq_core.kernel.state import STORED
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.tables.decision_store import record_freeze
from tabq_core.tables.learning import Reply, check_unfrozen, configure
from tabq_core.tables.rows import RowValues, check_values, rows_to_json, set_values
from tabq_core.version import VERSION
from tabq_service.jobs.job import Job, Write, describe_agent
from tabq_service.store import layout
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet


class ReadRows(Job):
    """Reads an agent's metadata and the stored rows of some states."""

    def __init__(self, states: list[Any], probabilities: bool) -> None:
        self.states, self.probabilities = states, probabilities

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        keys = {encode_state_key(state, f"states[{index}]"): None for index, state in enumerate(self.states)}
        check_q_value_count(len(keys) * spec.width)
        return ReadSet(keys)

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        self.metadata = metadata = copy.metadata
        return {
            "agent": describe_agent(metadata),
            "counters": metadata.counters,
            "service_version": VERSION,
            **{name: getattr(metadata, name).decode() for name in ("incarnation", "lineage", "version")},
            "rows": _get_stored_rows(copy, self.read_set, self.probabilities),
        }


class SetRows(Write):
    """Sets the values of some rows."""

    def __init__(self, rows: list[RowValues], idempotency_key: bytes, digest: bytes) -> None:
        super().__init__(idempotency_key, digest)
        self.rows = rows

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        check_q_value_count(sum("observation" in row for row in self.rows) * spec.width * spec.tilings)
        self.values = check_values(spec, self.rows)
        check_q_value_count(len(self.values) * spec.width)
        return ReadSet(self.values.keys())

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        check_unfrozen(copy.table.spec, copy.metadata.id)
        set_values(copy.table, self.values)
        return self.replay(copy, b"")

    @override
    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        return {"rows": _get_stored_rows(copy, self.read_set)}


class Configure(Write):
    """Changes settings. It must run alone, since the jobs of a group are prepared under one `Spec`."""

    def __init__(self, new_settings: Any) -> None:
        super().__init__()
        self.new_settings = new_settings

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        old_settings = copy.table.spec.settings
        configure(copy.table, self.new_settings)
        record_freeze(copy.table.counters, old_settings, copy.table.spec.settings)
        copy.metadata.spec = layout.unpack_settings(copy.metadata.id, layout.pack_settings(copy.table.spec.settings))
        copy.table.use(copy.metadata.spec)  # the very object that later reads will give
        changes.settings = True
        return self.replay(copy, b"")

    @override
    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        return describe_agent(copy.metadata, copy.table.get_counters())


def _get_stored_rows(copy: WorkingCopy, read_set: ReadSet, probabilities: bool = False) -> list[Any]:
    table = copy.table
    rows = [row for row in table.get_rows(list(read_set.rows)) if table.arrays.flags[row] & STORED]
    return rows_to_json(table, rows, probabilities) if rows else []
