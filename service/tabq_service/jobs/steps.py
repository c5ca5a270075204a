"""The jobs of a learning loop: act, step, and a batch of transitions."""

from array import array
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from struct import Struct
from typing import Any, override

import orjson

from tabq_core.batches import outcomes
from tabq_core.batches.batch import Batch, check_q_value_count, locate_in_columns, locate_in_list
from tabq_core.batches.columns import check_columns, check_records
from tabq_core.batches.experience import encode_batch
from tabq_core.batches.packing import unpack_batch
from tabq_core.errors import Conflict, InvalidRequest
from tabq_core.formats.sections import OUTCOMES
from tabq_core.kernel.update import ARITHMETIC
from tabq_core.schema.encoding import EncodedState
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import ValidatedTransition, validate_transition
from tabq_core.tables import learning
from tabq_core.tables.learning import ChoiceOptions, Reply
from tabq_core.tables.rows import rows_to_json
from tabq_core.tables.streams import get_trace, put_trace
from tabq_core.tables.table import StateRowIndices, Table
from tabq_service.jobs.job import Job, Write
from tabq_service.jobs.schemas import ActBody, BatchBody, StepBody
from tabq_service.jobs.time_slices import TimeSlicer
from tabq_service.store import layout
from tabq_service.store.commits import ReadSet, WorkingCopy, WriteSet

_CHOICE_FIELDS = frozenset(ChoiceOptions.__annotations__)


class Act(Job):
    """Chooses an action."""

    def __init__(self, body: ActBody) -> None:
        self.body = body

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        self.state, self.mask = spec.encode(self.body["state"], "state"), spec.mask(self.body.get("mask"))
        return ReadSet(self.state.keys)

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        state = _get_row_indices(copy.table, self.state)
        return learning.act(copy.table, copy.metadata.id, state, self.state.keys[0], self.mask, self.body)


class Step(Write):
    """Learns from one transition, and chooses the next action."""

    transitions = 1
    _RECEIPT = Struct("<5dQi?2d")  # the arithmetic, steps, and the choice
    _NUMBERS = itemgetter(*ARITHMETIC, "steps")

    def __init__(self, body: StepBody, idempotency_key: bytes, digest: bytes) -> None:
        super().__init__(idempotency_key, digest)
        self.body = body

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        fields: Any = self.body
        if not _CHOICE_FIELDS.isdisjoint(fields):
            fields = {name: value for name, value in fields.items() if name not in _CHOICE_FIELDS}
        self.transition = transition = validate_transition(spec, spec.encode, **fields)
        keys = transition.state.keys + (transition.next_state.keys if transition.next_state else ())
        if transition.counterfactuals:
            other_keys = (each.next_state.keys for each in transition.counterfactuals if each.next_state)
            keys = tuple(dict.fromkeys(chain(keys, *other_keys)))
            check_q_value_count(len(keys) * spec.width)
        return ReadSet(
            keys,
            {OUTCOMES.name: [outcomes.get_outcome_key(transition)]} if spec.settings.remember else {},
            get_trace_fields([transition.stream]) if spec.traced else (),
            1,
        )

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        if self.read_set.notes:
            put_traces(copy, [self.transition.stream])
        reply = learning.step(copy.table, copy.metadata.id, self._get_indexed_transition(copy.table), self.body)
        if self.read_set.notes:
            store_traces(copy, changes, [self.transition.stream])
        if self.read_set.fields and reply["learned"]:
            copy.table.flush_journal()
            changes.mark_changed(self.read_set.fields)
        return reply

    @override
    def changed_nothing(self, reply: Reply) -> bool:
        return not reply["learned"]

    @override
    def pack_receipt(self, copy: WorkingCopy, reply: Reply) -> bytes:
        action = copy.table.spec.indices.get(reply["next_action"], -1)
        choice = action, reply["explored"], reply["probability"] or 0, reply["epsilon"] or 0
        return self._RECEIPT.pack(*self._NUMBERS(reply), *choice)

    @override
    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        numbers = self._RECEIPT.unpack(receipt)
        return learning.build_step_reply(
            copy.table, self._get_indexed_transition(copy.table), numbers[:5], numbers[5], numbers[6:], True
        )

    def _get_indexed_transition(self, table: Table) -> ValidatedTransition[StateRowIndices]:
        transition: Any = self.transition
        state, action, reward, next_state, *rest = transition
        if transition.counterfactuals:
            rest[-1] = tuple(
                each._replace(next_state=each.next_state and _get_row_indices(table, each.next_state))
                for each in transition.counterfactuals
            )
        next_rows = _get_row_indices(table, next_state) if next_state else None
        return ValidatedTransition(_get_row_indices(table, state), action, reward, next_rows, *rest)


class Learn(Write):
    """Learns from a batch of transitions."""

    _RECEIPT = Struct("<Q16s16s")  # steps, the version before, and the version after
    _SENDER = Struct("<Q16s16s")  # the number of an actor's last batch, and the same two versions

    def __init__(self, body: BatchBody, idempotency_key: bytes, digest: bytes) -> None:
        super().__init__(idempotency_key, digest)
        if sum(body.get(form) is not None for form in ("transitions", "columns", "packed")) != 1:
            raise InvalidRequest("body: send either `transitions`, a list, or `columns`, an object of lists")
        self.body, self.locator = body, locate_in_list if body.get("columns") is None else locate_in_columns
        self.items = len(body.get("transitions") or "1")
        self.transitions = _count_transitions(body)
        self.sender = layout.SENDER_NOTE + sender["name"].encode() if (sender := body.get("sender")) else b""
        self.number = sender["number"] if sender else 0

    @override
    def prepare(self, spec: Spec) -> ReadSet:
        self.batch = batch = self._validate(spec)
        batch.check_size(spec)
        if spec.keeps_experience:
            self.batch = batch = encode_batch(spec, batch, self.locator)
        self.streams = batch.streams if spec.settings.trace else []
        self.outcome_keys = outcomes.get_outcome_keys(batch) if spec.settings.remember else []
        notes = get_trace_fields(self.streams) + [self.sender] * bool(self.sender)
        self.policy_states = [
            spec.encode(state, f"policy_for[{index}]") for index, state in enumerate(self.body.get("policy_for") or ())
        ]
        keys = batch.keys
        if self.policy_states:
            check_q_value_count(len(self.policy_states) * spec.width * spec.tilings)
            keys = list(dict.fromkeys(chain(keys, *(state.keys for state in self.policy_states))))
        fields = {OUTCOMES.name: dict.fromkeys(self.outcome_keys)} if self.outcome_keys else {}
        return ReadSet(keys, fields, notes, len(batch))

    def _validate(self, spec: Spec) -> Batch:
        body = self.body
        if (columns := body.get("columns")) is not None:
            return check_columns(spec, columns)
        if (records := body.get("transitions")) is not None:
            return check_records(spec, records)
        return unpack_batch(spec, body.get("packed"))

    @override
    def run(self, copy: WorkingCopy, changes: WriteSet) -> Reply:
        table, metadata, before = copy.table, copy.metadata, changes.version
        if (self.body.get("incarnation") or "").encode() not in (b"", metadata.incarnation, metadata.lineage):
            raise Conflict(f"agent {metadata.id!r} was deleted and created again; open it anew", "recreated")
        if self.sender and copy.notes[self.sender]:
            number, earlier, version = self._SENDER.unpack(copy.notes[self.sender])
            if self.number <= number:  # stored by an attempt whose receipt may have expired
                unchanged_since = self.number == number and version == before
                return self._build_reply(
                    table, self._describe_replay(table.steps), earlier if unchanged_since else b"", self.version
                )
        if table.spec.settings.frozen and len(self.batch) and self.batch.transitions["frozen"].all():
            return self._build_reply(table, {"applied": 0, "steps": table.steps, "replayed": False}, before, before)
        learning.check_unfrozen(table.spec, metadata.id)

        put_traces(copy, self.streams)
        table.flush_journal()  # an earlier job's step comes first in the experience
        explain, pause = bool(self.body.get("explain")), TimeSlicer().pause_if_due
        reply = learning.learn(table, self.batch, self.locator, explain, self.outcome_keys, pause)
        store_traces(copy, changes, self.streams)
        changes.mark_changed(self.read_set.fields)
        if self.sender:
            copy.notes[self.sender] = self._SENDER.pack(self.number, before, self.version)
            changes.notes.add(self.sender)
        return self._build_reply(table, reply, before, self.version, changes)

    @override
    def changed_nothing(self, reply: Reply) -> bool:
        return bool(reply["version"] != self.version.decode())

    @override
    def pack_receipt(self, copy: WorkingCopy, reply: Reply) -> bytes:
        return self._RECEIPT.pack(reply["steps"], reply["previous_version"].encode(), reply["version"].encode())

    @override
    def replay(self, copy: WorkingCopy, receipt: bytes) -> Reply:
        steps, before, after = self._RECEIPT.unpack(receipt)
        return self._build_reply(copy.table, self._describe_replay(steps), before.rstrip(b"\0"), after)

    def _describe_replay(self, steps: int) -> Reply:
        return {"applied": self.batch.count_steps(), "steps": steps, "replayed": True}

    def _build_reply(
        self, table: Table, reply: Reply, before: bytes, after: bytes, changes: WriteSet | None = None
    ) -> Reply:
        """With `changes`, which will be committed, the rows are added later."""

        def add_rows() -> None:
            updated = table.get_rows(self.batch.get_updated_keys())
            rows = rows_to_json(table, updated, bool(self.body.get("probabilities")))
            reply["rows"] = orjson.Fragment(orjson.dumps(rows))

        if self.body.get("policy_for") is not None:
            reply["policy"] = [
                learning.get_probabilities(table, _get_row_indices(table, state)) for state in self.policy_states
            ]
        reply |= {"rows": [], "previous_version": before.decode(), "version": after.decode()}
        if self.body.get("omit_rows"):
            return reply
        if changes:
            changes.finish_reply = add_rows
        else:
            add_rows()
        return reply


def _count_transitions(body: BatchBody) -> int:
    if packed := body.get("packed"):
        return count if type(count := packed.get("count")) is int and count >= 0 else 0
    column = (body.get("columns") or {}).get("state", body.get("transitions"))
    return len(column) if type(column) is list else 1


def _get_row_indices(table: Table, state: EncodedState) -> StateRowIndices:
    rows = array("i", [*map(table.index.__getitem__, state.keys), state.clipped])
    return table.experience.track_state(rows, state.raw) if state.raw else rows


def get_trace_fields(streams: Sequence[str]) -> list[bytes]:
    """Return the names of the notes that hold the traces of `streams`."""
    return [layout.TRACE_NOTE + name.encode() for name in streams]


def put_traces(copy: WorkingCopy, streams: Sequence[str]) -> None:
    """Unpack the loaded traces of `streams` into the table."""
    copy.table.get_stream_indices(streams)  # all at once, so that allocating one evicts no other
    for name, note in zip(streams, get_trace_fields(streams)):
        put_trace(copy.table, name, layout.unpack_trace(copy.table.spec, copy.notes[note]))


def store_traces(copy: WorkingCopy, changes: WriteSet, streams: Sequence[str]) -> None:
    """Add the traces of `streams` to the commit."""
    for name, note in zip(streams, get_trace_fields(streams)):
        copy.notes[note] = layout.pack_trace(get_trace(copy.table, name))
        changes.notes.add(note)
