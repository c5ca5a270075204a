"""The actor: acting and learning on a local table, at a few microseconds a step."""

import os
from itertools import count
from threading import RLock
from typing import Any, Self
from weakref import WeakValueDictionary

from tabq.agents.advice import warn_advice
from tabq.agents.decisions import ActorAgent, ActorDecisions, Decision
from tabq.data.codec import check_not_reset_result
from tabq.utils.locking import synchronized
from tabq_core.errors import Error, create_field_error, truncate_repr
from tabq_core.kernel import entry_points
from tabq_core.kernel.policies import AGENT_POLICY
from tabq_core.schema import summary
from tabq_core.schema.transitions import NO_ACTION, ValidatedTransition, as_number, validate_transition
from tabq_core.tables import learning
from tabq_core.tables.counterfactuals import observe_counterfactuals
from tabq_core.tables.table import StateRowIndices, Table

_actors_by_seed: WeakValueDictionary[str, Actor] = WeakValueDictionary()


def as_seed(seed: Any) -> int | None:
    """Returns `seed` as an integer or None, or raises `InvalidRequest`."""
    if seed is not None and not hasattr(seed, "__index__"):
        raise create_field_error("seed", f"must be a whole number (got {truncate_repr(seed)})")
    return None if seed is None else int(seed)


class Actor:
    """Acts and learns on a local table. Get one from `agent.actor`.

    Leaving its `with` block, even by an exception, stores everything that it observed.

    Examples:
        >>> import tabq
        >>> learner = tabq.Learner(["left", "right"], alpha=0.5)
        >>> with learner.actor(seed=0) as actor:
        ...     actor.observe("start", "right", 4, terminated=True)
        ...     actor.act("start", greedy=True)
        'right'
        >>> learner.q("start")
        [0.0, 2.0]
    """

    def __init__(self, agent: ActorAgent, table: Table, seed: int | None, name: str) -> None:
        self.table = table
        self.token = os.urandom(8).hex()  # keeps its streams, and its batches, apart from all other actors'
        self.needs_sync = False  # whoever uses `table` calls `sync_remote_state` first if this is set
        self.hands_off_gil = True  # whether a loop pauses regularly for the thread that sends its transitions
        self.failure: Error | None = None  # the error that stopped it
        self._lock = RLock()
        self._first_step = table.steps
        self._pending: dict[str, tuple[StateRowIndices, int]] = {}  # the state and pending action, by stream
        self._decisions = ActorDecisions(self, agent)
        self._rng_state, self._seed_key = learning.create_rng_state(), ""
        if (seed := as_seed(seed)) is not None:
            # Actors that shared one random stream would explore in lockstep, which can look like cooperation.
            keys = (f"{seed} {name} {index}" for index in count())
            self._seed_key = next(key for key in keys if _actors_by_seed.setdefault(key, self) is self)
            self._rng_state = learning.create_rng_state(self._seed_key, self.lease_seed(self._seed_key), table.steps)

    @synchronized
    def act(self, state: Any, mask: Any = None, greedy: bool = False, *, epsilon: float | None = None) -> Any:
        """Chooses an action.

        Args:
            state: The observation.
            mask: Which actions are feasible. By default, the last mask reported for `state`.
            greedy: Whether to choose a best action.
            epsilon: Replaces the agent's policy with an epsilon-greedy one.

        Returns:
            The action's label.

        Raises:
            InvalidRequest: An argument is invalid.
        """
        if self.needs_sync:
            self.sync_remote_state()
        override = 0.0 if greedy else AGENT_POLICY if epsilon is None else as_number(epsilon, "epsilon")
        if epsilon is not None and not 0 <= override <= 1:
            raise create_field_error("epsilon", f"must be from 0 to 1 (got {epsilon})")
        table = self.table
        rows, flags = self.find(state), None if mask is None else table.spec.mask(mask)
        pending = self._pop_pending_action(rows) if self._pending and override == AGENT_POLICY else NO_ACTION
        action: int = entry_points.choose_action(table.arrays, rows, flags or b"", override, self._rng_state, pending)
        return table.spec.actions[action]

    @synchronized
    def observe(
        self,
        /,
        state: Any,
        action: Any,
        reward: float,
        next_state: Any = None,
        terminated: bool = False,
        truncated: bool = False,
        next_mask: Any = None,
        *,
        mask: Any = None,
        duration: float | None = None,
        weight: float | None = None,
        next_action: Any = None,
        stream: str | int | None = None,
        **extras: Any,
    ) -> None:
        """Learns from a transition immediately, and queues it for the service. The arguments are those of `step`.

        Under SARSA and without `next_action`, it chooses one, which the next `act` in that state returns.

        Raises:
            InvalidRequest: The transition is invalid. Nothing changed.
        """
        if self.needs_sync:  # under the lock, since another thread may be closing it
            self.sync_remote_state()
        fields = state, action, reward, next_state, terminated, truncated, mask, next_mask, duration, weight
        self.record(validate_transition(self.table.spec, self.find, *fields, next_action, stream, **extras))

    @synchronized
    def decide(self, state: Any, mask: Any = None, time: float | None = None, *, stream: str | int = "") -> Decision:
        """Chooses an action whose reward comes later, in any order. The arguments are those of `agent.decide`.

        The decision is learned once it has a reward and a successor. When the actor closes, the agent takes over
        the decisions that are still pending.

        Returns:
            The decision, with its `action`, and a `reward` method.
        """
        return self._decisions.decide(state, mask, time, stream)

    @synchronized
    def end_episode(self, state: Any = None, time: float | None = None, *, stream: str | int = "") -> None:
        """Ends a stream's episode, which terminated or, given the `state` that it reached, was truncated."""
        self._decisions.end_episode(state, time, stream)

    @synchronized
    def q(self, state: Any) -> list[float]:
        """Returns the local values of `state`."""
        if self.needs_sync and not self.failure:
            self.sync_remote_state()
        return self.table.q(self.find(state))

    @property
    def unsent(self) -> list[dict[str, Any]]:
        """The transitions that the service has not acknowledged. `agent.learn(actor.unsent)` stores each once."""
        return []

    def flush(self) -> None:
        """Returns once everything observed so far is stored."""

    def refresh(self) -> None:
        """Flushes, and then loads everything that other writers have stored."""

    def close(self) -> None:
        """Stores everything, and warns with the agent's advice, if it has any."""
        if self._release() and self.table.steps > self._first_step:
            for code, detail in summary.generate_advice(
                self.table.spec.settings, self.table.get_counters(), self.table.index.keys
            ):
                warn_advice(code, detail)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        self._release() if kind else self.close()

    # For the loops and the decisions, which work in rows.

    def sync_remote_state(self) -> None:
        """Applies pending changes from the service, or raises the actor's `failure`."""
        if self.failure:
            raise self.failure

    def grow_batches(self, most: int) -> None:
        """Lets batches double up to `most` transitions while there is no other writer. Call it before any step."""

    def lease_seed(self, seed: str) -> int:
        """Return an index that no other open actor of this agent, in any process, has for `seed`."""
        return 0

    def fail(self, error: Error) -> None:
        """Makes the actor raise `error` at its next call."""
        self.failure, self.needs_sync = self.failure or error, True

    def find(self, state: Any, field: str = "state") -> StateRowIndices:
        """Validates `state`, and returns its rows."""
        if type(state) is tuple:
            check_not_reset_result(state, field)
        return self.table.find(state, field)

    def record(self, transition: ValidatedTransition[StateRowIndices]) -> None:
        """Learns a validated transition, and stores its stream's pending action."""
        stream = f"{self.token} {transition.stream}" if self.table.spec.traced else ""
        if transition.counterfactuals:
            observe_counterfactuals(self.table, transition, stream)
            return
        pending = self.table.observe(*transition[:10], stream, transition.extras, AGENT_POLICY, self._rng_state)
        if self._pending:
            self._pending.pop(transition.stream, None)
        if pending != NO_ACTION and transition.next_state:
            self._pending[transition.stream] = transition.next_state, pending

    def _pop_pending_action(self, state: StateRowIndices) -> int:
        for stream, (pending_state, _) in self._pending.items():
            if pending_state == state:
                return self._pending.pop(stream)[1]
        return NO_ACTION

    @synchronized
    def _release(self) -> bool:
        """Closes the actor, and returns whether it was open."""
        if self.failure and self.failure.code in ("closed", "forked"):
            return False
        try:
            try:
                self._store()
            finally:
                self._decisions.hand_over()
        finally:
            self.failure, self.needs_sync = Error("this actor is closed; open another", "closed"), True
            _actors_by_seed.pop(self._seed_key, None)
        return True

    def _store(self) -> None:
        self.table.flush_journal()
        if not self._decisions.pending_count:  # the agent will continue their traces
            self.table.end_streams(self.token)
