"""An actor's decisions, whose rewards come late and in any order."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, Protocol

from tabq.agents.advice import warn_advice
from tabq.data.codec import check_not_reset_result
from tabq.utils.locking import synchronized
from tabq_core.errors import Conflict, Error, NotFound
from tabq_core.schema import decisions
from tabq_core.schema.decisions import DecisionRecord, DecisionRequest
from tabq_core.schema.transitions import as_number, as_reward, as_stream
from tabq_core.tables.decision_store import BATCH_SIZE, MemoryDecisionStore
from tabq_core.tables.decisions import DecisionTracker
from tabq_core.tables.learning import Choice


class ActorAgent(Protocol):
    """What an actor needs of the agent that opened it."""

    def reward(self, decision_id: str, reward: float, **fields: Any) -> object:
        """See `BaseAgent.reward`."""

    def _adopt_decisions(self, records: Sequence[DecisionRecord], expired_count: int) -> None: ...


class Decision:
    """From `actor.decide`. Take its `action`, and call `reward` once, whenever that is known.

    Attributes:
        action: The chosen action's label.
        decision_id: Once the actor has closed, `agent.reward` takes this in any process.
        stream: Once the actor has closed, `agent.decide` and `agent.end_episode` take this.
    """

    def __init__(self, owner: ActorDecisions, action: Any, decision_id: str, stream: str, is_stored: bool) -> None:
        self.action, self.decision_id, self.stream = action, decision_id, stream
        self._owner, self._is_stored, self._has_reward = owner, is_stored, False

    def reward(self, value: float, **fields: Any) -> None:
        """Sets the reward to `value`, with any transition `fields` that the algorithm declares.

        Raises:
            Conflict: The reward is already set, or the decision has expired.
        """
        if self._has_reward:
            message = "this decision already has its reward; add up its parts, and give their sum once"
            raise Conflict(message, "already_rewarded")
        self._owner.reward(self.decision_id, value, fields, self._is_stored)
        self._has_reward = True


class ActorDecisions:
    """Tracks an actor's decisions in its own memory, and hands those still pending to `agent` when it closes."""

    def __init__(self, actor: Any, agent: ActorAgent) -> None:
        self._actor, self._agent = actor, agent
        self._store = MemoryDecisionStore()
        self._numbers = count()
        self._is_handed_over = False

    @property
    def pending_count(self) -> int:
        """The number of decisions that are not yet learned."""
        return len(self._store.records)

    @property
    def _lock(self) -> Any:
        return self._actor._lock

    def decide(self, state: Any, mask: Any, time: Any, stream: Any) -> Decision:
        """Implements `Actor.decide`."""
        tracker, decision_id = self._open_tracker(), f"{self._actor.token}-{next(self._numbers)}"
        request = self._validate(state, mask, time, stream, decision_id)
        choose = partial(self._choose, state, mask)
        action = (tracker.decide(request, choose)[1] if tracker else choose())[0]
        label = self._actor.table.spec.actions[action]
        self._actor.table.plan_if_due()
        return Decision(self, label, decision_id, request.stream or "", tracker is not None)

    def end_episode(self, state: Any, time: Any, stream: Any) -> None:
        """Implements `Actor.end_episode`."""
        tracker = self._open_tracker()
        request = self._validate(state, None, time, stream, None)
        if tracker:
            tracker.end_episode(request, partial(self._choose, state, None))
            self._actor.table.plan_if_due()

    @synchronized
    def reward(self, decision_id: str, value: Any, fields: dict[str, Any], is_stored: bool) -> None:
        """Implements `Decision.reward`."""
        extras = decisions.validate_extras(self._actor.table.spec, fields and decisions.check_extra_fields(fields))
        request = DecisionRequest(None, None, None, None, decision_id, as_reward(value), extras)
        if is_stored and self._is_handed_over:
            self._agent.reward(decision_id, value, **fields)
        elif is_stored and (tracker := self._open_tracker()):
            try:
                tracker.reward(request)
            except NotFound:
                raise Conflict("this decision has expired; see `reward_timeout`", "decision_expired") from None
            self._actor.table.plan_if_due()

    def hand_over(self) -> None:
        """Gives the pending decisions to the agent, or warns if that fails."""
        expired_count = self._store.counters["expired_decisions"]
        if not (self.pending_count or expired_count):
            return
        try:
            if self._actor.failure or self._actor.unsent:  # the agent must learn the earlier transitions first
                raise self._actor.failure or Error("the actor's transitions were not stored")
            self._agent._adopt_decisions(list(self._store.records.values()), expired_count)
            self._is_handed_over, self._store = True, MemoryDecisionStore()
        except Error as error:
            warn_advice("unrewarded", f"{self.pending_count:,} pending decisions may not be stored: {error.detail}")

    def _open_tracker(self) -> DecisionTracker | None:
        """Returns a tracker for one call, or None while the agent is frozen."""
        actor, counters = self._actor, self._store.counters
        if actor.needs_sync:
            actor.sync_remote_state()
        if actor.table.spec.frozen:
            counters["decisions_at_freeze"] = counters["decisions"] + 1
            return None
        tracker = DecisionTracker(actor.table, self._store, time.time())
        tracker.expire_if_due(BATCH_SIZE)
        return tracker

    def _validate(self, state: Any, mask: Any, time: Any, stream: Any, decision_id: str | None) -> DecisionRequest:
        """The token keeps an actor's streams apart from all others, as in `Actor.record`."""
        check_not_reset_result(state, "state")
        spec = self._actor.table.spec
        return DecisionRequest(
            f"{self._actor.token} {as_stream(stream)}",
            None if state is None and not decision_id else decisions.validate_state(spec, state),
            None if mask is None else spec.mask(mask),
            None if time is None else as_number(time, "time"),
            decision_id,
        )

    def _choose(self, state: Any, mask: Any) -> Choice:
        """An actor never replays a decision, so only the action matters."""
        return self._actor.table.spec.indices[self._actor.act(state, mask)], False, 0.0, 0.0
