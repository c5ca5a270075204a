"""An agent in this process, with no server."""

import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import batched
from pathlib import Path
from typing import IO, Any

import orjson
from pydantic import TypeAdapter

from tabq.agents.actor import Actor
from tabq.agents.base import BaseAgent, Reply
from tabq.data.arrays import build_batch
from tabq.data.codec import round_trip_json
from tabq.data.results import AgentInfo, LearnResult, PlanResult, build_result
from tabq.utils.pickling import PublicName
from tabq_core import limits
from tabq_core.batches.experience import encode_batch, records_to_columns
from tabq_core.formats import export
from tabq_core.formats.sections import OUTCOMES, get_page_size
from tabq_core.planning import plans, rebuild
from tabq_core.planning.tallies import PackedPage
from tabq_core.schema import decisions, summary
from tabq_core.schema.settings import check_id, create_relearning_settings, create_settings
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import validate_transition
from tabq_core.schema.validation import unbox_scalar, validate
from tabq_core.tables import decision_calls, history, learning
from tabq_core.tables.decision_store import BATCH_SIZE, DecisionStore, is_expiry_due, record_freeze
from tabq_core.tables.decisions import DecisionTracker
from tabq_core.tables.rows import SetRowsBody, check_values, rows_to_json, set_values
from tabq_core.tables.table import Table

_CHOICE_OPTIONS, _SET_ROWS = TypeAdapter(learning.ChoiceOptions), TypeAdapter(SetRowsBody)
_DECISION_CALLS = {
    "decide": (decisions.validate_decide, decision_calls.decide),
    "reward": (decisions.validate_reward, decision_calls.reward),
    "end_episode": (decisions.validate_end_episode, decision_calls.end_episode),
}
_PLAN_SECONDS = 600
_JOURNAL_CAPACITY = 1024


class Learner(BaseAgent):
    """An agent in this process, which learns exactly as an `Agent` does. It is not thread-safe.

    Args:
        actions: The number of actions, or a list of their labels.
        id: The name used in errors and seeded draws.
        **settings: The settings of `Client.create_agent`.

    Raises:
        InvalidRequest: A setting is invalid.

    Examples:
        >>> learner = Learner(["wait", "sell"], alpha=0.5)
        >>> learner.step("high", "sell", 10, terminated=True).new_q
        5.0
        >>> learner.policy()["high"]
        'sell'
    """

    def __init__(self, actions: Any, *, id: str = "learner", **settings: Any) -> None:
        self._set_table(Table(Spec(create_settings(round_trip_json({"actions": actions, **settings})))), id)

    def _set_table(self, table: Table, id: str) -> Learner:
        self.id, self._own = check_id(id), table
        table.on_plan_due = rebuild.plan_locally
        if table.spec.settings.remember or table.spec.keeps_experience:
            table.open_journal(_JOURNAL_CAPACITY)
        return self

    def __repr__(self) -> str:
        return f"<tabq.Learner {self.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName("load"), (io.BytesIO(b"".join(self._generate_export())), self.id)

    @property
    def _spec(self) -> Spec:
        return self._own.spec

    def learn(self, transitions: Any, explain: bool = False) -> LearnResult:
        """See `BaseAgent.learn`. Each part that fits one request is learned atomically."""
        table, replies, learned = self._own, [], 0
        batch, locator = build_batch(table.spec, transitions)
        learning.check_unfrozen(table.spec, self.id)
        table.flush_journal()
        for piece in batch.pieces(table.spec):
            if table.spec.keeps_experience:
                piece = encode_batch(table.spec, piece, locator, learned)
            with table.atomically(piece):
                reply = learning.learn(table, piece, locator, explain, first_index=learned)
            replies.append(
                orjson.dumps(reply | {"rows": rows_to_json(table, table.get_rows(piece.get_updated_keys()))})
            )
            learned += piece.count_steps()
            table.plan_if_due()
        return LearnResult(replies)

    def actor(
        self, seed: int | None = None, *, name: str = "", batch_size: int = 1000, flush_seconds: float = 0.5
    ) -> Actor:
        """Returns an actor that updates this learner's table directly. See `BaseAgent.actor`."""
        return Actor(self, self._own, seed, name)

    def plan(self) -> PlanResult:
        """See `BaseAgent.plan`."""
        plans.check_can_plan(self._spec, self.id)
        learning.check_unfrozen(self._spec, self.id)
        if self._spec.rebuilds:
            rebuild.plan_locally(self._own, _PLAN_SECONDS, is_forced=True)
            return build_result(PlanResult, rebuild.summarize_plan(self._own))
        self._own.flush_journal()
        outcomes = list(map(PackedPage, OUTCOMES.paginate(self._own)))
        plan = plans.make_plan(self._own, outcomes, _PLAN_SECONDS)
        plans.store_plan(self._own, plan)
        return build_result(PlanResult, plan.summary())

    def experience(self) -> dict[str, list[Any]]:
        """See `BaseAgent.experience`."""
        return records_to_columns(self._spec, self._own.get_records())

    def info(self) -> AgentInfo:
        """See `BaseAgent.info`."""
        if is_expiry_due(self._spec.settings, self._own.counters, time.time()):
            self._open_tracker(limits.MAX_PENDING_DECISIONS)
            self._own.plan_if_due()
        return build_result(
            AgentInfo,
            summary.describe_agent(self.id, self._spec.settings, self._own.get_counters(), self._own.index.keys),
        )

    def history(self) -> list[dict[str, Any]]:
        """See `BaseAgent.history`."""
        return history.curve_to_records(history.build_curve(self._own.arrays.points, self._own.steps))

    def configure(self, **settings: Any) -> AgentInfo:
        """See `BaseAgent.configure`."""
        old_settings = self._spec.settings
        learning.configure(self._own, round_trip_json(settings))
        record_freeze(self._own.counters, old_settings, self._spec.settings)
        return self.info()

    def fork(self, id: str | None = None, *, replace: bool = False, **settings: Any) -> Learner:
        """Returns a copy named `id`, with `settings` changed. `replace` is ignored, since ids need not be unique."""
        table = self._own
        if relearning := create_relearning_settings(table.spec.settings, round_trip_json(settings)):
            arguments = table.get_counters(), table.arrays.points, table.get_records(), _PLAN_SECONDS
            relearned = rebuild.relearn_table(relearning, *arguments)
            relearned.decisions = table.decisions.copy()
            record_freeze(relearned.counters, table.spec.settings, relearning)
            return _create_learner(relearned, id or self.id)
        copy = _create_learner(table.copy(), id or self.id)
        copy.configure(**settings)
        return copy

    def pull(self) -> Learner:
        """Returns an independent copy."""
        return self.fork()

    def _act(self, body: Reply) -> Reply:
        table, request = self._own, _pop_choice_options(body) | {"probabilities": body.get("probabilities")}
        state = table.spec.encode(body["state"], "state")
        return learning.act(
            table, self.id, table.peek(state), state.keys[0], table.spec.mask(body.get("mask")), request
        )

    def _step(self, body: Reply) -> Reply:
        table, request = self._own, _pop_choice_options(body)
        reply = learning.step(table, self.id, validate_transition(table.spec, table.find, **body), request)
        table.plan_if_due()
        return reply

    def _call_decisions(self, name: str, body: Reply) -> Reply:
        (validate_body, call), options = _DECISION_CALLS[name], _pop_choice_options(body)
        request = validate_body(self._spec, body)
        reply = call(self._open_tracker(), self.id, request, options)
        self._own.plan_if_due()
        return reply

    def _adopt_decisions(self, records: Sequence[decisions.DecisionRecord], expired_count: int) -> None:
        learning.check_unfrozen(self._spec, self.id)
        self._open_tracker().adopt(records, expired_count)

    def _open_tracker(self, expiry_limit: int = BATCH_SIZE) -> DecisionTracker:
        """Returns a tracker for one call, after it has expired what is overdue."""
        tracker = DecisionTracker(self._own, DecisionStore(self._own.decisions, self._own.counters), time.time())
        tracker.expire_if_due(expiry_limit)
        return tracker

    def _rows(self, limit: int | None) -> Iterator[Reply]:
        rows, size = self._own.get_stored_rows()[:limit], get_page_size(self._spec.width)
        for first in range(0, len(rows), size):
            yield from orjson.loads(orjson.dumps(rows_to_json(self._own, rows[first : first + size])))

    def _set_rows(self, rows: list[Reply]) -> None:
        values: dict[bytes, Any] = {}
        for page in batched(rows, limits.MAX_ITEMS, strict=False):
            values |= check_values(self._spec, validate(_SET_ROWS, round_trip_json({"rows": page}))["rows"])
        learning.check_unfrozen(self._spec, self.id)
        set_values(self._own, values)

    def _table(self) -> Table:
        return self._own

    def _read_export(self, sink: Callable[[Iterator[bytes]], None]) -> None:
        sink(self._generate_export())

    def _generate_export(self) -> Iterator[bytes]:
        return export.export_table(self._own)


def load(path: str | os.PathLike[str] | IO[bytes], id: str = "learner") -> Learner:
    """Opens a file that `export` wrote, from a learner or from the service.

    Args:
        path: A path, or a binary file.
        id: The new learner's id.

    Returns:
        The learner.

    Raises:
        InvalidRequest: The file is not a complete, valid export.
    """
    with Path(path).open("rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        return load_chunks(iter(partial(file.read, 2**19), b""), id)


def load_chunks(chunks: Iterator[bytes], id: str) -> Learner:
    """Returns the learner `id` in the export `chunks`. Raises `InvalidRequest` as `load` does."""
    return _create_learner(export.import_table(chunks), id)


def _create_learner(table: Table, id: str) -> Learner:
    return Learner.__new__(Learner)._set_table(table, id)


def _pop_choice_options(body: Reply) -> Reply:
    """Removes the fields of `ChoiceOptions` from `body`, and returns them validated."""
    payload: Reply = {name: unbox_scalar(body.pop(name)) for name in ("greedy", "epsilon", "seed") if name in body}
    return dict(validate(_CHOICE_OPTIONS, payload)) if payload else payload
