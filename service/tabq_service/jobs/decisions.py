"""The jobs of delayed rewards."""

import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, override

import orjson

from tabq_core.errors import create_field_error
from tabq_core.formats.decision_lines import read_record
from tabq_core.formats.sections import DECISIONS
from tabq_core.schema import decisions
from tabq_core.schema.decisions import DecisionRequest, encode_raw_state
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import ValidatedTransition
from tabq_core.tables import decision_calls, learning
from tabq_core.tables.decision_store import DecisionStore, get_id_field, get_stream_field
from tabq_core.tables.decisions import DecisionTracker
from tabq_core.tables.learning import Reply
from tabq_core.tables.table import StateRowIndices
from tabq_service.jobs.decision_reads import get_row_keys
from tabq_service.jobs.job import Write
from tabq_service.jobs.steps import get_trace_fields, put_traces, store_traces
from tabq_service.jobs.time_slices import TimeSlicer
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet


class _StoredTracker(DecisionTracker):
    """A tracker on a working copy, whose traces are stored as notes."""

    def __init__(self, copy: WorkingCopy, changes: WriteSet, now: float) -> None:
        super().__init__(copy.table, DecisionStore(copy.table.decisions, copy.counters), now)
        self._copy, self._changes, self._slicer = copy, changes, TimeSlicer()
        self._streams: list[str] = []  # the one whose trace is unpacked, if any

    @override
    def observe(self, transition: ValidatedTransition[StateRowIndices]) -> None:
        if self.table.spec.traced and self._streams != [transition.stream]:
            store_traces(self._copy, self._changes, self._streams)
            self._streams = [transition.stream]
            put_traces(self._copy, self._streams)
        super().observe(transition)
        self._slicer.pause_if_due()

    def record_changes(self) -> None:
        """Add all that the call changed to the commit."""
        if self._streams:
            store_traces(self._copy, self._changes, self._streams)
        self._changes.mark_changed({DECISIONS.name: self.store.changed})
        self._copy.cache_decisions(self.store.changed)
        self._changes.replays += self.is_replay


class DecisionJob(Write):
    """A job that runs on the agent's `DecisionTracker`. Its receipt is its reply, without the state's values."""

    tracks_decisions = True
    _RECEIPT_FIELDS: ClassVar[tuple[str, ...]] = ("applied", "steps")

    def __init__(self, body: Any, idempotency_key: bytes = b"", digest: bytes = b"") -> None:
        super().__init__(idempotency_key, digest)
        self.body = body

    def apply(self, tracker: DecisionTracker, agent_id: str) -> Reply:
        """Make the call on `tracker`, and return the reply."""
        raise NotImplementedError

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        tracker = _StoredTracker(copy, changes, time.time())
        reply = self.apply(tracker, copy.metadata.id)
        tracker.record_changes()
        return reply

    @override
    def changed_nothing(self, reply: Reply) -> bool:
        return bool(reply["replayed"] or not reply["stored"])

    @override
    def pack_receipt(self, copy: WorkingCopy, reply: Reply) -> bytes:
        return orjson.dumps([reply[name] for name in self._RECEIPT_FIELDS])

    @override
    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        return dict(zip(self._RECEIPT_FIELDS, orjson.loads(receipt)), stored=True, replayed=True)


class _SingleCall(DecisionJob):
    transitions = 1
    validate: ClassVar[Callable[[Spec, Mapping[str, Any]], DecisionRequest]]
    call: ClassVar[Callable[[DecisionTracker, str, DecisionRequest, Mapping[str, Any]], Reply]]

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        self.request = request = type(self).validate(spec, self.body)
        streams = [] if request.stream is None else [request.stream]
        fields = [*map(get_stream_field, streams)]
        if request.decision_id:
            fields.append(get_id_field(request.decision_id))
        rows = encode_raw_state(spec, request.state).keys if request.state else ()
        return ReadSet(rows, {DECISIONS.name: fields}, get_trace_fields(streams) if spec.traced else (), 1)

    @override
    def apply(self, tracker: DecisionTracker, agent_id: str) -> Reply:
        return type(self).call(tracker, agent_id, self.request, self.body)


class Decide(_SingleCall):
    """Chooses an action, and stores the decision."""

    validate, call = decisions.validate_decide, decision_calls.decide
    _RECEIPT_FIELDS = ("applied", "steps", "decision_id", "action", "explored", "probability", "epsilon")

    @override
    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        table, state = copy.table, encode_raw_state(copy.table.spec, self.request.state or "")
        current = learning.act(table, copy.metadata.id, table.peek(state), state.keys[0], self.request.mask, self.body)
        return current | super().replay(copy, receipt)


class Reward(_SingleCall):
    """Gives a decision its reward."""

    validate, call = decisions.validate_reward, decision_calls.reward


class EndEpisode(_SingleCall):
    """Ends a stream's episode."""

    validate, call = decisions.validate_end_episode, decision_calls.end_episode


class AdoptDecisions(DecisionJob):
    """Takes over the pending decisions of an actor that closes."""

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        self.records = records = [read_record(spec, orjson.dumps(each)) for each in self.body["decisions"]]
        if invalid := [each.id for each in records if not each.state or decisions.match_generated_id(each.id)]:
            raise create_field_error("decisions", f"each needs a `state` and an id of its own (got {invalid[0]!r})")
        streams = list({record.stream for record in records})
        fields = [*map(get_stream_field, streams), *(get_id_field(record.id) for record in records)]
        rows = get_row_keys(spec, [record for record in records if record.is_complete])
        return ReadSet(rows, {DECISIONS.name: fields}, get_trace_fields(streams) if spec.traced else (), len(records))

    @override
    def apply(self, tracker: DecisionTracker, agent_id: str) -> Reply:
        steps = tracker.table.steps
        learning.check_unfrozen(tracker.table.spec, agent_id)
        tracker.adopt(self.records, self.body.get("expired_decisions", 0))
        return decision_calls.describe_call(tracker, steps)


class ExpireDecisions(DecisionJob):
    """Expires the decisions that are overdue at `now`. A transaction runs it before its own jobs, when it is due."""

    def __init__(self, now: float, limit: int) -> None:
        super().__init__(None)
        self.now, self.limit = now, limit

    @override
    def apply(self, tracker: DecisionTracker, agent_id: str) -> Reply:
        steps, tracker.now = tracker.table.steps, self.now
        tracker.expire(self.limit)
        return decision_calls.describe_call(tracker, steps)


class RequestExpiry(Write):
    """Does nothing itself, but makes its transaction expire as many decisions as one request may."""

    tracks_decisions, items = True, 1_000

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        return {}

    @override
    def changed_nothing(self, reply: Reply) -> bool:
        return True


DECISION_JOBS: dict[str, type[DecisionJob]] = {"decide": Decide, "reward": Reward, "end_episode": EndEpisode}
