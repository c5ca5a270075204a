"""The calls of delayed rewards. Each function returns the API's reply, so the service and a learner agree."""

from collections.abc import Mapping
from typing import Any

from tabq_core.schema.decisions import DecisionRequest, encode_raw_state
from tabq_core.schema.transitions import NO_ACTION
from tabq_core.tables import learning
from tabq_core.tables.decisions import DecisionTracker
from tabq_core.tables.learning import Choice, Reply
from tabq_core.tables.table import Table

FROZEN_DECISION_ID = "frozen"


class _Chooser:
    """Chooses in a request's state, and keeps the reply of `act`."""

    def __init__(self, table: Table, agent_id: str, request: DecisionRequest, options: Mapping[str, Any]) -> None:
        self.table, self.agent_id, self.request, self.options = table, agent_id, request, options
        self.reply: Reply = {}

    def __call__(self) -> Choice:
        table, request = self.table, self.request
        state = encode_raw_state(table.spec, request.state or "")
        self.reply = reply = learning.act(
            table, self.agent_id, table.peek(state), state.keys[0], request.mask, self.options
        )
        if request.action != NO_ACTION:
            return request.action, False, table.arrays.weights.item(request.action), reply["epsilon"]
        return table.spec.indices[reply["action"]], reply["explored"], reply["probability"], reply["epsilon"]


def decide(tracker: DecisionTracker, agent_id: str, request: DecisionRequest, options: Mapping[str, Any]) -> Reply:
    """Chooses an action and stores the decision. `options` are as in `act`. Raises as `DecisionTracker` does."""
    table, steps = tracker.table, tracker.table.steps
    choose = _Chooser(table, agent_id, request, options)
    if table.spec.frozen:
        decision_id, choice = request.decision_id or FROZEN_DECISION_ID, choose()
    else:
        decision_id, choice = tracker.decide(request, choose)
    if not choose.reply:
        choose()
    action, explored, probability, epsilon = choice
    chosen = {"action": table.spec.actions[action], "explored": explored, "probability": probability}
    return {"decision_id": decision_id, **choose.reply, **chosen, "epsilon": epsilon, **describe_call(tracker, steps)}


def reward(tracker: DecisionTracker, agent_id: str, request: DecisionRequest, options: Mapping[str, Any]) -> Reply:
    """Gives a decision its reward. The arguments are those of `decide`."""
    steps = tracker.table.steps
    if not tracker.table.spec.frozen:
        tracker.reward(request)
    return describe_call(tracker, steps)


def end_episode(tracker: DecisionTracker, agent_id: str, request: DecisionRequest, options: Mapping[str, Any]) -> Reply:
    """Ends a stream's episode. The arguments are those of `decide`."""
    table, steps = tracker.table, tracker.table.steps
    if not table.spec.frozen:
        tracker.end_episode(request, _Chooser(table, agent_id, request, options))
    return describe_call(tracker, steps)


def describe_call(tracker: DecisionTracker, previous_steps: int) -> Reply:
    """Returns the fields that every reply has, for a call that began at `previous_steps`."""
    table = tracker.table
    applied, stored = table.steps - previous_steps, not table.spec.frozen
    return {"applied": applied, "steps": table.steps, "stored": stored, "replayed": tracker.is_replay}
