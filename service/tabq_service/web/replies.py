"""The shapes of replies, for the OpenAPI document."""

from typing import Any, NotRequired, TypedDict

from pydantic import ConfigDict, with_config

from tabq_core.schema.bins import Bins
from tabq_core.schema.settings import Label, Settings
from tabq_core.tables.rows import RowJson

_documented = with_config(ConfigDict(use_attribute_docstrings=True))


@_documented
class Problem(TypedDict):
    """RFC 9457. A 4xx has changed nothing."""

    type: str
    """Always `about:blank`."""
    title: str
    """The name of the status."""
    status: int
    """The HTTP status."""
    code: str
    """Stable, for programs."""
    detail: str
    """The field, its index in a batch, and the fix."""
    service_version: str
    """The version of tabq that answered."""
    field: NotRequired[str]
    """The invalid field, if there is one."""
    index: NotRequired[int]
    """The index of the invalid transition in its batch."""
    request_id: NotRequired[str]
    """What to look for in the service's log."""


@_documented
class Advice(TypedDict):
    """A problem that the agent's counters suggest."""

    code: str
    """Stable, for programs, such as `states_never_repeat`, `never_ends`, `clipped` or `diverging`."""
    detail: str
    """What was seen, and the fix."""


@_documented
class Agent(TypedDict):
    """An agent's settings and counters."""

    id: str
    """Its name."""
    settings: Settings
    """Every setting, with the defaults filled in."""
    steps: int
    """The transitions that it has learned from."""
    episodes: int
    """Those of them that were `terminated` or `truncated`."""
    states: int
    """The rows of its table: one for each state or, with `tilings`, for each tile."""
    total_reward: float
    """The sum of all its rewards."""
    pairs_tried: int
    """State-action pairs with at least one visit."""
    reward_rate: float | None
    """With the objective `average_reward`: the measured reward per unit of time, exploration included."""
    experience: int
    """The raw transitions that it holds."""
    fitted_bins: Bins | None
    """With automatic bins: those in use, or null while every state is exact."""
    planned_at: int | None
    """For `dyna_q`: the steps that its last plan knew of."""
    model_error: float | None
    """For `dyna_q`: the fraction of the variance of held-out outcomes that its model does not predict. Noise counts."""
    pending_decisions: int
    """Decisions that wait for a reward, a successor or, with `trace`, an earlier decision of their stream."""
    expired_decisions: int
    """Decisions that got `default_reward` or were dropped."""
    advice: list[Advice]
    """What the agent's own counts suggest is wrong. Empty on a healthy run."""
    incarnation: str
    """New whenever the agent is created or replaced."""


@_documented
class Unreadable(TypedDict):
    """An agent that a newer tabq stored."""

    id: str
    """Its name."""
    error: Problem
    """What this version cannot read."""


@_documented
class AgentPage(TypedDict):
    """A page of agents."""

    agents: list[Agent | Unreadable]
    """In the order of their ids."""
    cursor: str | None
    """Send it as `cursor` for the next page. Null on the last."""


@_documented
class ActReply(TypedDict):
    """A chosen action."""

    action: Label
    """The action to take."""
    q: list[float]
    """Each action's value in this state, in the order of the agent's actions."""
    visits: list[int]
    """How often each action was updated in this state. With none, the choice is a guess."""
    probabilities: NotRequired[list[float]]
    """If asked for: the probability with which the policy takes each action."""
    known: bool
    """The agent has experience of this state."""
    explored: bool
    """The random branch was taken. Under a policy that has none: the action is not a best one."""
    probability: float
    """The probability with which the policy chose this action."""
    epsilon: float
    """The probability of the random branch."""


@_documented
class RewardReply(TypedDict):
    """The effect of a call of delayed rewards."""

    applied: int
    """The decisions that this call learned."""
    steps: int
    """The agent's count of transitions afterwards."""
    stored: bool
    """False if the agent is frozen, so that nothing was stored."""
    replayed: bool
    """The call repeated an earlier one, and changed nothing."""


@_documented
class DecideReply(ActReply, RewardReply):
    """A chosen action, and the id under which it waits for its reward."""

    decision_id: str
    """Send it to `reward`."""


@_documented
class Update(TypedDict):
    """The arithmetic of one update."""

    old_q: float
    """The value of the state and action before the update."""
    continuation: float
    """What the algorithm takes the next state to be worth: for Q-learning, its best value. 0 if `terminated`."""
    target: float
    """reward + gamma**duration * continuation. With `average_reward`: reward - rate * duration + continuation."""
    td_error: float
    """target - old_q"""
    new_q: float
    """old_q + alpha * td_error, or `old_q` for a frozen agent."""


@_documented
class StepReply(Update):
    """An update, and the next action."""

    q: list[float]
    """The updated row of `state`."""
    next_action: Label | None
    """The action to take in `next_state`. Null at the end of an episode, as are `probability` and `epsilon`."""
    known: bool | None
    """The agent has experience of `next_state`. Null if no action was chosen."""
    next_q: list[float] | None
    """Each action's value in `next_state`. Null if `terminated`."""
    explored: bool
    """As for `act`, of `next_action`."""
    probability: float | None
    """The probability with which the policy chose `next_action`."""
    epsilon: float | None
    """The probability of the random branch in `next_state`."""
    steps: int
    """The agent's steps after this one."""
    learned: bool
    """False for a frozen agent."""
    replayed: bool
    """The key had been used: the numbers are the original ones, and the rows are current."""


@_documented
class BatchReply(TypedDict):
    """The result of a batch."""

    applied: int
    """How many transitions were learned."""
    steps: int
    """The agent's steps after the batch."""
    replayed: bool
    """The batch had been sent before, so nothing was learned again."""
    rows: list[RowJson]
    """The rows that it updated, as they were committed."""
    policy: NotRequired[list[list[float]]]
    """For each observation of `policy_for`, the probability of each action after the batch."""
    previous_version: str
    """Equal to the `version` that you last saw, unless someone else has written since."""
    version: str
    """Changes with every write to the agent."""
    updates: NotRequired[list[Update]]
    """With `explain`, but not on a replay."""


@_documented
class Failure(TypedDict):
    """A call that failed."""

    error: Problem
    """Why this call failed. The others are unaffected."""


@_documented
class CallsReply(TypedDict):
    """The results of many calls."""

    results: list[StepReply | DecideReply | RewardReply | ActReply | BatchReply | Failure]
    """For each call, in order, the reply that its own route would give."""


@_documented
class Rows(TypedDict):
    """Some rows of a table."""

    rows: list[RowJson]
    """A row has one state's values."""


@_documented
class TablePage(Rows):
    """A page of a table."""

    cursor: str | None
    """Send it as `cursor` for the next page. Null on the last. During learning a row may come twice."""


@_documented
class RowsReply(TablePage):
    """An agent, and some of its rows."""

    agent: Agent
    """The agent when its rows were read."""
    counters: dict[str, float]
    """All of the agent's counters, for an actor's copy."""
    incarnation: str
    """New whenever the agent is created or replaced."""
    service_version: str
    """The version of tabq that answered."""
    lineage: str
    """Stays when the agent is replaced by one with the same fixed settings. A batch may give it as `incarnation`."""
    version: str
    """Changes with every write to the agent."""


@_documented
class PlanReply(TypedDict):
    """The result of a plan."""

    sweeps: int
    """The passes over the model that it took."""
    residual: float
    """The largest change in the last sweep."""
    states: int
    """The states that were solved."""


@_documented
class Point(TypedDict):
    """Means are over the steps since the point before."""

    time: float
    """When its last step was learned, in Unix seconds."""
    steps: int
    """The steps so far."""
    episodes: int
    """The episodes so far."""
    mean_return: float | None
    """The mean sum of rewards of the episodes that ended. Null if none did."""
    mean_reward: float | None
    """The mean reward of a step."""
    duration: float
    """The sum of all durations so far."""
    reward_rate: float | None
    """Reward per unit of duration."""
    mean_abs_td_error: float | None
    """The mean size of a TD error."""
    policy_changes: float | None
    """The fraction of updates that changed a greedy action."""
    epsilon: float
    """Epsilon at its last step. One that differs by state is a mean over recent steps."""


@_documented
class History(TypedDict):
    """A learning curve."""

    points: list[Point]
    """Oldest first."""


@_documented
class AgentWithCurve(Agent):
    """An agent, and its learning curve."""

    curve: dict[str, list[float | None]]
    """For each field of a point of history, a list of its values."""


@_documented
class CurvePage(TypedDict):
    """A page of agents with their curves."""

    agents: list[AgentWithCurve | Unreadable]
    """In the order of their ids."""
    cursor: str | None
    """Send it as `cursor` for the next page. Null on the last."""


@_documented
class Health(TypedDict):
    """The status of a healthy service."""

    status: str
    """Always `ok`, since a service that is not answers with a problem."""


@_documented
class SeedLease(TypedDict):
    """An index leased for a seed."""

    index: int
    """The lowest number that no other holder of this seed has."""


@_documented
class ExperiencePage(TypedDict):
    """Some of an agent's stored transitions."""

    columns: dict[str, list[Any]]
    """For each field of a transition, a list of its values."""
    cursor: str | None
    """Send it for the next page. Null after the last."""
