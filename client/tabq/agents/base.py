"""What an `Agent` on the service and a `Learner` in this process have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from tabq.data import exports
from tabq.data.binned_states import BinIndices
from tabq.data.codec import check_not_reset_result
from tabq.data.results import (
    ActResult,
    AgentInfo,
    DecideResult,
    LearnResult,
    PlanResult,
    RewardResult,
    Row,
    StepResult,
    build_result,
)
from tabq.data.state_map import StateMap, build_policy_map, build_table_map
from tabq_core.errors import create_field_error
from tabq_core.limits import WARM_START_VISITS
from tabq_core.schema.decisions import DecisionRecord, check_extra_fields
from tabq_core.schema.settings import Label
from tabq_core.schema.spec import Spec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tabq.agents.actor import Actor
    from tabq_core.tables.table import Table

Reply = dict[str, Any]


class BaseAgent(ABC):
    """The interface of `Agent` and `Learner`. States, masks and numbers may be NumPy values."""

    id: str

    @property
    @abstractmethod
    def _spec(self) -> Spec:
        """The spec, of which at least the fixed settings are current."""

    @abstractmethod
    def _act(self, body: Reply) -> Reply: ...

    @abstractmethod
    def _step(self, body: Reply) -> Reply: ...

    @abstractmethod
    def _call_decisions(self, name: str, body: Reply) -> Reply:
        """Makes the call `name`: "decide", "reward" or "end_episode"."""

    @abstractmethod
    def _adopt_decisions(self, records: Sequence[DecisionRecord], expired_count: int) -> None:
        """Takes over the pending decisions of an actor that closes."""

    @abstractmethod
    def _rows(self, limit: int | None) -> Iterator[Reply]: ...

    @abstractmethod
    def _set_rows(self, rows: list[Reply]) -> None: ...

    @abstractmethod
    def _read_export(self, sink: Callable[[Iterator[bytes]], None]) -> None:
        """Passes the export's chunks to `sink` as they come. A retry calls it again, from the first chunk."""

    @abstractmethod
    def _table(self) -> Table:
        """Returns a table to act from, which may be the agent's own."""

    @abstractmethod
    def learn(self, transitions: Any, explain: bool = False) -> LearnResult:
        """Learns from transitions, in order.

        Args:
            transitions: The fields of `step`, as a list of dictionaries, a mapping of columns or a DataFrame.
            explain: Whether the result includes each update's arithmetic.

        Returns:
            The number of transitions applied, and the updated rows.

        Raises:
            InvalidRequest: A transition is invalid. The error's `field` and `index` identify it.
            Conflict: The agent is frozen.

        Examples:
            >>> import tabq
            >>> agent = tabq.Learner(2, alpha=1, gamma=0.5)
            >>> agent.learn({"state": [1, 0], "action": [0, 1], "reward": [8, 1], "next_state": [2, 1]}).applied
            2
            >>> agent.q(0)
            [0.0, 5.0]
        """

    @abstractmethod
    def actor(
        self, seed: int | None = None, *, name: str = "", batch_size: int = 1000, flush_seconds: float = 0.5
    ) -> Actor:
        """Opens an actor, which acts and learns at a few microseconds per step. Use it in a `with` block.

        Args:
            seed: Makes its choices repeatable.
            name: Distinguishes its random stream from those of other actors with the same seed.
            batch_size: The number of transitions per request to the service.
            flush_seconds: The longest time that a transition waits to be sent.

        Returns:
            The actor.
        """

    @abstractmethod
    def plan(self) -> PlanResult:
        """Solves the remembered outcomes by value iteration, and stores the values.

        Returns:
            The number of sweeps and states, and the residual.

        Raises:
            Conflict: The agent lacks `remember` or is frozen, or the values do not converge.
        """

    @abstractmethod
    def experience(self) -> dict[str, list[Any]]:
        """Returns the stored transitions, oldest first, as columns that `learn` and a DataFrame accept.

        An agent stores up to `experience_capacity` of them.
        """

    @abstractmethod
    def info(self) -> AgentInfo:
        """Returns the agent's settings, counters and advice."""

    @abstractmethod
    def history(self) -> list[dict[str, Any]]:
        """Returns the learning curve, as records for a DataFrame."""

    @abstractmethod
    def configure(self, **settings: Any) -> AgentInfo:
        """Changes `settings` from the next step on, and returns the new `info`.

        Raises:
            InvalidRequest: A value is invalid.
            Conflict: A setting is fixed at creation.
        """

    @abstractmethod
    def pull(self) -> BaseAgent:
        """Returns an exact copy in this process, as a `Learner`."""

    def _from_rows[T](self, make: Callable[[Iterable[Reply], Spec], T]) -> T:
        """Streams the rows into `make`, so that only what it keeps uses memory."""
        rows = self._rows(None)
        first = list(islice(rows, 1))  # after which `_spec` is that of the agent which they come from
        return make(chain(first, rows), self._spec)

    def _validate_with_spec[T](self, check: Callable[[Spec], T]) -> T:
        return check(self._spec)

    def _check_observation(self, state: Any, field: str = "state") -> None:
        check_not_reset_result(state, field)
        if isinstance(state, BinIndices) and self._spec.bins:
            raise create_field_error(field, f"must be a raw observation (got the bin indices {state}); use table()")

    @property
    def actions(self) -> list[Label]:
        """The label of each action."""
        return list(self._spec.actions)

    def act(
        self,
        state: Any,
        mask: Any = None,
        greedy: bool = False,
        *,
        epsilon: float | None = None,
        seed: int | None = None,
    ) -> ActResult:
        """Chooses an action, without changing the agent.

        Args:
            state: The observation.
            mask: Which actions are feasible. By default, the last mask reported for `state`.
            greedy: Whether to choose a best action.
            epsilon: Replaces the agent's policy with an epsilon-greedy one.
            seed: Makes the draw repeatable until the agent's next step.

        Returns:
            The action and its probability, with the state's values and visits.

        Raises:
            InvalidRequest: An argument is invalid.

        Examples:
            >>> import tabq
            >>> tabq.Learner(3, initial_q=[1, 2, 3]).act("start", mask=[1, 1, 0], greedy=True).action
            1
        """
        self._check_observation(state)
        body = _drop_none(mask=mask, greedy=greedy or None, epsilon=epsilon, seed=seed)
        return build_result(ActResult, self._act({"state": state} | body))

    def step(
        self,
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
        greedy: bool = False,
        epsilon: float | None = None,
        seed: int | None = None,
        **fields: Any,
    ) -> StepResult:
        """Learns from one transition, then chooses the next action from the updated table.

        Args:
            state: The observation in which the action was taken.
            action: The action's label.
            reward: The reward received.
            next_state: The next observation. Required unless `terminated`.
            terminated: Whether the task ended, so that no value follows.
            truncated: Whether a time limit ended the episode. The update still bootstraps.
            next_mask: Which actions are feasible in `next_state`.
            mask: Which actions were feasible in `state`.
            duration: The time taken, 1 by default. The discount is `gamma**duration`.
            weight: With `remember`: the transition's weight in a plan, 1 by default.
            next_action: For SARSA: the action taken in `next_state`. By default, it is chosen.
            stream: With `trace`: the trajectory's name.
            greedy: As in `act`, for the next action.
            epsilon: As in `act`.
            seed: As in `act`.
            **fields: `counterfactuals`, a list of `{action, reward, next_state, terminated}` for actions not taken,
                and any fields that the algorithm declares, such as `opponent_action`.

        Returns:
            The update's arithmetic, and the next action.

        Raises:
            InvalidRequest: A field is invalid, or a value would overflow. Nothing changed.

        Examples:
            >>> import tabq
            >>> result = tabq.Learner(2, alpha=0.5, gamma=0.5, initial_q=2).step("A", 0, 3, "B")
            >>> result.target, result.new_q
            (4.0, 3.0)
        """
        self._check_observation(state)
        self._check_observation(next_state, "next_state")
        body = _drop_none(
            next_state=next_state,
            terminated=terminated,
            truncated=truncated,
            mask=mask,
            next_mask=next_mask,
            duration=duration,
            weight=weight,
            next_action=next_action,
            stream=stream,
            greedy=greedy or None,
            epsilon=epsilon,
            seed=seed,
            **fields,
        )
        return build_result(StepResult, self._step({"state": state, "action": action, "reward": reward} | body))

    def decide(
        self,
        state: Any,
        mask: Any = None,
        time: float | None = None,
        *,
        stream: str | int | None = None,
        decision_id: str | int | None = None,
        previous_reward: float | None = None,
        action: Any = None,
        greedy: bool = False,
        epsilon: float | None = None,
        seed: int | None = None,
        **fields: Any,
    ) -> DecideResult:
        """Chooses an action, and stores the decision. It is learned once it has a reward and a successor.

        Args:
            state: The observation, which is also the next state of the stream's last decision.
            mask: As in `act`.
            time: The caller's clock. The difference from the last decision's is that decision's duration.
            stream: The trajectory's name.
            decision_id: An id that no other decision of this agent has. By default, one is generated.
            previous_reward: The reward of the stream's last decision.
            action: Records an action that the caller chose.
            greedy: As in `act`.
            epsilon: As in `act`.
            seed: As in `act`.
            **fields: With `previous_reward`: any further transition fields that the algorithm declares.

        Returns:
            The fields of `act`, and the `decision_id`.

        Raises:
            InvalidRequest: An argument is invalid, or `time` is before the last decision's.
            NotFound: `previous_reward` is not 0, and the stream has no decision to reward.
            Conflict: The id is in use, the last decision has another reward, or too many decisions are pending.

        Examples:
            >>> import tabq
            >>> agent = tabq.Learner(1, alpha=1, gamma=0.5)
            >>> first, second = agent.decide("A"), agent.decide("B")
            >>> agent.reward(first.decision_id, 3).applied, agent.q("A")
            (1, [3.0])
        """
        self._check_observation(state)
        body = _drop_none(mask=mask, time=time, stream=stream, decision_id=decision_id, action=action)
        body |= check_extra_fields(fields)
        body |= _drop_none(previous_reward=previous_reward, greedy=greedy or None, epsilon=epsilon, seed=seed)
        return build_result(DecideResult, self._call_decisions("decide", {"state": state} | body))

    def reward(self, decision_id: str | int, reward: float, **fields: Any) -> RewardResult:
        """Gives a decision its reward. The same reward again is a replay, and changes nothing.

        Args:
            decision_id: From `decide`.
            reward: All that the decision earned.
            **fields: Any further transition fields that the algorithm declares.

        Returns:
            The number of decisions learned.

        Raises:
            InvalidRequest: An argument is invalid, or a value would overflow.
            NotFound: The id is unknown.
            Conflict: The decision has expired, or has another reward.
        """
        body = {"decision_id": decision_id, "reward": reward} | check_extra_fields(fields)
        return build_result(RewardResult, self._call_decisions("reward", body))

    def end_episode(
        self,
        state: Any = None,
        time: float | None = None,
        *,
        stream: str | int | None = None,
        previous_reward: float | None = None,
        **fields: Any,
    ) -> RewardResult:
        """Ends a stream's episode, so that its last decision needs no other to follow it.

        Args:
            state: The observation in which a time limit truncated the episode. Without it, the episode terminated.
            time: As in `decide`.
            stream: As in `decide`.
            previous_reward: As in `decide`.
            **fields: As in `decide`.

        Returns:
            The number of decisions learned.

        Raises:
            Error: As `decide` does.
        """
        self._check_observation(state)
        body = _drop_none(state=state, time=time, stream=stream, previous_reward=previous_reward)
        body |= check_extra_fields(fields)
        return build_result(RewardResult, self._call_decisions("end_episode", body))

    def q(self, state: Any) -> list[float]:
        """Returns the values of `state`, in the order of the actions."""
        return self.act(state, greedy=True).q

    def probabilities(self, state: Any, mask: Any = None) -> list[float]:
        """Returns the probability that the agent's policy takes each action in `state`, under `mask`."""
        self._check_observation(state)
        return list(self._act({"state": state, "probabilities": True} | _drop_none(mask=mask))["probabilities"])

    def rows(self, limit: int | None = None) -> Iterator[Row]:
        """Yields up to `limit` rows. During concurrent writes, a row may appear twice."""
        return (build_result(Row, row) for row in self._rows(limit))

    def table(self) -> StateMap[list[float]]:
        """Returns every stored state's values. With bins, a raw observation is also a valid key."""
        return self._from_rows(build_table_map)

    def policy(self) -> StateMap[Any]:
        """Returns every stored state's first best action, under its last mask. Keys are as in `table`."""
        return self._from_rows(build_policy_map)

    def to_numpy(self, states: int | Sequence[int] | None = None, *, masked: bool = True) -> NDArray[Any]:
        """Returns the table as `q[state, action]`, for states that are integers or tuples of integers.

        Args:
            states: The size of each state dimension. By default, the bin counts or the smallest sizes that fit.
            masked: Whether an action that `policy` may not choose is -inf.

        Raises:
            InvalidRequest: The states do not fit such an array, or the agent has tilings.
        """
        from tabq.data.arrays import to_numpy

        return self._from_rows(partial(to_numpy, states=states, masked=masked))

    def set_q(
        self, values: Mapping[Any, Iterable[Any]] | Any, *, visits: int = WARM_START_VISITS, binned: bool | None = None
    ) -> None:
        """Sets values, for a warm start.

        Args:
            values: A mapping of states, an array as `to_numpy` gives, or a DataFrame with a row for each state.
                -inf, NaN and None mark an action that is not available in that state.
            visits: How many updates each value counts as, for the schedules. Use 0 for a guess that the first
                update may replace.
            binned: With bins: whether the states are bin indices, or else raw observations. By default an array's
                and an export's are indices, as are the keys of `table()`.

        Raises:
            InvalidRequest: A row does not fit the agent, or without `binned` a state could be either kind.
        """
        from tabq.data.arrays import build_rows

        self._set_rows(self._validate_with_spec(lambda spec: build_rows(spec, values, visits, binned)))

    def export(self, path: exports.Target, format: str | None = None, *, masked: bool = True) -> None:
        """Writes the agent to a file.

        Args:
            path: A path, or a binary file.
            format: "jsonl" for the whole agent, or "csv" for its table. By default, CSV only if `path` ends in .csv.
            masked: In CSV, whether to leave out the values of actions that `policy` may not choose.
        """
        exports.export_agent(self._read_export, path, format, masked)


def _drop_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
