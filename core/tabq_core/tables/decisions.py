"""Joins each decision with its reward and its successor, and learns it. Actors, learners and the service use this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tabq_core import limits
from tabq_core.errors import Conflict, InvalidRequest, NotFound, create_field_error
from tabq_core.schema.decisions import DecisionRecord, DecisionRequest, encode_raw_state, generate_id
from tabq_core.schema.transitions import NO_ACTION, ValidatedTransition
from tabq_core.tables.decision_store import (
    CURSORS,
    SUCCESSOR_CURSOR,
    Cursor,
    DecisionStore,
    find_due_numbers,
    get_deadline,
    is_expiry_due,
)
from tabq_core.tables.experience_log import check_shape
from tabq_core.tables.learning import Choice
from tabq_core.tables.table import StateRowIndices, Table

_MIN_DURATION = 1e-300  # two decisions at one time are not discounted, though a duration must be above 0

Chooser = Callable[[], Choice]  # chooses in the request's state


def find_rows(table: Table, state: str) -> StateRowIndices:
    """Returns the rows of the JSON text `state`, as `Table.find` does."""
    return table.get_state_rows(encode_raw_state(table.spec, state))


class DecisionTracker:
    """Serves one call at the Unix time `now`. The agent must not be frozen. A method that raises changes nothing.

    A decision is complete once it has a reward and a successor. It is then learned at once or, with a trace, as soon
    as the earlier decisions of its stream are.

    Attributes:
        is_replay: Whether the call repeated an earlier one, and so changed nothing.
    """

    def __init__(self, table: Table, store: DecisionStore, now: float) -> None:
        self.table, self.store, self.now = table, store, now
        self.is_replay = False

    def decide(self, request: DecisionRequest, choose: Chooser) -> tuple[str, Choice]:
        """Stores a decision as the successor of its stream's last one, and returns its id and choice.

        As in `step`, an on-policy algorithm chooses before it learns, and any other after.

        Raises:
            InvalidRequest: `time` or `previous_reward` does not fit the last decision.
            NotFound: No decision is there for `previous_reward`.
            Conflict: The id is in use, the last decision has another reward, or too many decisions are pending.
        """
        store, spec, digest = self.store, self.table.spec, request.digest
        if digest and (earlier := self._find_record(request.decision_id or "")[1]):
            if not earlier.choice or earlier.choice[0] != digest:
                raise Conflict(f"decision_id: {earlier.id!r} is in use by a different request", "decision_exists")
            self.is_replay = True
            return earlier.id, tuple(earlier.choice[1:])  # type: ignore[return-value]
        shape = self._check_shape(request)
        number, last = self._find_last(request)
        is_open = last is not None and not last.has_successor
        if last and is_open:
            self._set_successor(number, last, request, ends=False)
        self._check_capacity(0 if last and last.is_complete and not last.is_blocked else 1)

        choice = choose() if spec.on_policy else None
        if last and is_open:
            last.next_action = choice[0] if choice else NO_ACTION
        is_blocked = self._link(number, last, is_open and request.reward is not None)
        choice = choice or choose()
        record = DecisionRecord(
            request.decision_id or generate_id(int(store.counters["decisions"]), self.now),
            choice=[digest, *choice] if digest else None,
            state=request.state,
            action=choice[0],
            mask=request.mask.hex() if request.mask else None,
            stream=request.stream or "",
            time=request.time,
            created_at=self.now,
            is_blocked=is_blocked,
        )
        store.append(record)
        if request.reward and not is_open:
            store.counters["expired_decisions"] += 1
        if shape:
            self.table.counters["state_shape"] = shape
        return record.id, choice

    def reward(self, request: DecisionRequest) -> None:
        """Gives a decision its reward.

        Raises:
            InvalidRequest: A value would overflow.
            NotFound: The id is unknown.
            Conflict: The decision has expired, or has another reward.
        """
        number, record = self._find_record(request.decision_id or "")
        if not record:
            raise NotFound(
                f"decision_id: no decision {request.decision_id!r} is stored. It was never made, was made while the "
                f"agent was frozen, or was learned or dropped over {limits.DECISION_TOMBSTONES:,} decisions ago",
                "unknown_decision",
            )
        if record.is_expired:
            raise Conflict(
                f"decision_id: {record.id!r} has expired; `reward_timeout` is "
                f"{self.table.spec.settings.reward_timeout:g} seconds",
                "decision_expired",
            )
        self.is_replay = record.reward is not None
        _set_reward(record, request, "reward")
        if not self.is_replay:
            self._advance(number, record, is_strict=True)

    def end_episode(self, request: DecisionRequest, choose: Chooser) -> None:
        """Ends a stream's episode: terminated, or truncated in the request's state. Raises as `decide` does."""
        self._check_shape(request)
        number, last = self._find_last(request)
        if last and not last.has_successor:
            self._set_successor(number, last, request, ends=True)
            if request.state and self.table.spec.on_policy:
                last.next_action = choose()[0]
            self._advance(number, last, is_strict=request.reward is not None)
        elif request.reward:
            self.store.counters["expired_decisions"] += 1

    def adopt(self, records: Sequence[DecisionRecord], expired_count: int) -> None:
        """Takes over an actor's pending `records`, oldest first, and its count of expired decisions.

        Raises:
            Conflict: Too many decisions would be pending.
        """
        store = self.store
        self._check_capacity(len(records))
        for record in records:
            if not self._find_record(record.id)[1]:
                number = store.resolve_stream(record.stream)
                is_blocked = self._link(number or 0, store.get_pending(number))
                own = replace(record, created_at=self.now, is_blocked=is_blocked, blocks_next=False, next_number=None)
                self._advance(store.append(own), own)
        store.counters["expired_decisions"] += expired_count

    def expire(self, limit: int) -> None:
        """Expires those of the `limit` oldest decisions that are overdue, and evicts up to `limit` tombstones."""
        self.store.evict_tombstones(limit)
        # Both ranges are fixed first, since the service has loaded only those.
        settings, counters = self.table.spec.settings, self.store.counters
        for cursor, numbers in [
            (each, find_due_numbers(settings, counters, each, self.now, limit)) for each in CURSORS
        ]:
            if numbers:
                self._advance_cursor(cursor, numbers)

    def expire_if_due(self, limit: int) -> None:
        """Calls `expire` if it has work to do."""
        if is_expiry_due(self.table.spec.settings, self.store.counters, self.now):
            self.expire(limit)

    def observe(self, transition: ValidatedTransition[StateRowIndices]) -> None:
        """Learns one complete decision. The caller runs a plan that falls due, after it has chosen."""
        self.table.observe(*transition[:12], may_plan=False)

    def _advance_cursor(self, cursor: Cursor, numbers: range) -> None:
        spec, counters = self.table.spec, self.store.counters
        default_reward = None if spec.extra_fields else spec.settings.default_reward
        for number in numbers:
            if not (record := self.store.get_pending(number)):
                continue
            if record.created_at > get_deadline(spec.settings, cursor, self.now):
                counters[cursor.number], counters[cursor.time] = number, record.created_at
                return
            if cursor is SUCCESSOR_CURSOR:
                record.is_blocked = False
                self._mark_expired(record, None)
            elif record.reward is None:
                self._mark_expired(record, default_reward)
            self._advance(number, record)
        counters[cursor.number] = numbers.stop

    def _mark_expired(self, record: DecisionRecord, reward: float | None) -> None:
        self.store.counters["expired_decisions"] += not record.is_expired
        record.is_expired, record.reward, record.is_dropped = True, reward, reward is None

    def _find_record(self, decision_id: str) -> tuple[int, DecisionRecord | None]:
        record = self.store.get_record(number := self.store.resolve_id(decision_id))
        return number or 0, record if record and record.id == decision_id else None

    def _find_last(self, request: DecisionRequest) -> tuple[int, DecisionRecord | None]:
        """Returns the stream's latest decision, if it is pending."""
        last = self.store.get_pending(number := self.store.resolve_stream(request.stream or ""))
        # A loop that ran while the agent was frozen goes on; its reward is counted as an expired decision.
        if request.reward and (not last or last.has_successor) and not self.store.counters["decisions_at_freeze"]:
            raise NotFound(
                f"previous_reward: stream {request.stream!r} has no decision to reward (got {request.reward!r}). "
                "Its episode has not begun, or its last decision has expired; send the call without it",
                "no_previous_decision",
            )
        return number or 0, last

    def _set_successor(self, number: int, last: DecisionRecord, request: DecisionRequest, ends: bool) -> None:
        if number + 1 < self.store.counters["decisions_at_freeze"]:  # its true successor may not have been stored
            last.is_dropped = last.has_successor = True
            return
        if request.reward is not None and not last.is_expired:
            _set_reward(last, request, "previous_reward")
        last.duration = _compute_duration(last.time, request)
        last.has_successor, last.next_state, last.ends = True, request.state, ends
        last.next_mask = request.mask.hex() if request.mask else None

    def _check_shape(self, request: DecisionRequest) -> int:
        if not (self.table.spec.has_fixed_shape and request.state):
            return 0
        return check_shape(int(self.table.counters["state_shape"]), request.state.encode(), "state")

    def _check_capacity(self, added_count: int) -> None:
        if added_count and self.store.counters["pending_decisions"] + added_count > limits.MAX_PENDING_DECISIONS:
            raise Conflict(
                f"this agent would pass the limit of {limits.MAX_PENDING_DECISIONS:,} pending decisions; send their "
                "rewards, end their episodes, or lower `reward_timeout`",
                "too_many_decisions",
            )

    def _link(self, number: int, last: DecisionRecord | None, is_strict: bool = False) -> bool:
        """Stores `last` as the predecessor of the next decision, and returns whether that must wait for it."""
        if not last:
            return False
        last.next_number = int(self.store.counters["decisions"])
        last.blocks_next = self.table.spec.traced and (last.is_blocked or not last.is_complete)
        self._advance(number, last, is_strict)
        return last.blocks_next

    def _advance(self, number: int, record: DecisionRecord, is_strict: bool = False) -> None:
        """Stores `record`. If it is ready, learns it and then each complete decision that waited for it.

        With `is_strict`, an error in learning `record` is raised. Any other decision that cannot be learned is
        dropped and counted, since its reward was acknowledged and no caller can correct it.
        """
        while record.is_complete and not record.is_blocked:
            try:
                if not record.is_dropped:
                    self.observe(self._build_transition(record))
            except InvalidRequest:
                if is_strict:
                    raise
                record.is_dropped = True
            if record.is_dropped:
                self._mark_expired(record, None)
            self.store.settle(number, record)
            if not (record.blocks_next and (following := self.store.get_pending(record.next_number))):
                return
            number, record, is_strict = record.next_number or 0, following, False
            record.is_blocked = False
        self.store.put_record(number, record)

    def _build_transition(self, record: DecisionRecord) -> ValidatedTransition[StateRowIndices]:
        table = self.table
        if len(record.extras or ()) != len(table.spec.extra_fields):  # a fork changed the algorithm
            raise InvalidRequest(f"decision {record.id!r} lacks a field that the algorithm needs")
        return ValidatedTransition(
            find_rows(table, record.state or ""),
            record.action,
            float(record.reward or 0),
            find_rows(table, record.next_state) if record.next_state else None,
            record.ends,
            bytes.fromhex(record.mask) if record.mask else None,
            bytes.fromhex(record.next_mask) if record.next_mask else None,
            max(record.duration, 0.0 if table.spec.average_reward else _MIN_DURATION),
            1.0,
            record.next_action,
            record.stream,
            tuple(record.extras or ()),
        )


def _set_reward(record: DecisionRecord, request: DecisionRequest, field: str) -> None:
    if record.reward is not None and (record.reward, record.extras) != (request.reward, request.extras):
        raise Conflict(
            f"{field}: decision {record.id!r} already has its reward, {record.reward!r} (got {request.reward!r}); "
            "add up a reward's parts, and give their sum once",
            "already_rewarded",
        )
    record.reward, record.extras = request.reward, request.extras


def _compute_duration(last_time: float | None, request: DecisionRequest) -> float:
    if (request.time is None) != (last_time is None) and request.state:
        raise create_field_error("time", "give it for all of a stream's decisions, or for none")
    if request.time is None or last_time is None:
        return 1.0
    if request.time < last_time:
        reason = f"{request.time!r} is before the last decision's, {last_time!r}; see `end_episode`"
        raise create_field_error("time", reason, "time_went_backward")
    if math.isinf(duration := request.time - last_time):
        raise create_field_error("time", f"the duration since {last_time!r} overflows (got {request.time!r})")
    return duration
