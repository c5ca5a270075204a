"""Acting and learning on a table. Each function returns the API's reply, so the service and a learner agree."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, with_config

from tabq_core.batches.batch import Batch, FieldLocator, estimate_work, locate_error
from tabq_core.errors import Conflict, create_overflow_error
from tabq_core.kernel import entry_points
from tabq_core.kernel.numerics import RngState
from tabq_core.kernel.plain_steps import BEST_ACTION
from tabq_core.kernel.policies import AGENT_POLICY
from tabq_core.kernel.state import VISITS, Flags, Floats, KernelState, Q, RowIndices
from tabq_core.kernel.update import ARITHMETIC
from tabq_core.schema.settings import PLAN_SETTINGS, update_settings
from tabq_core.schema.spec import Mask, Spec
from tabq_core.schema.transitions import NO_ACTION, ValidatedTransition
from tabq_core.schema.validation import STRICT
from tabq_core.tables.counterfactuals import observe_counterfactuals
from tabq_core.tables.experience_log import check_shapes
from tabq_core.tables.table import StateRowIndices, Table

Reply = dict[str, Any]

Choice = tuple[int, bool, float, float]  # the action, whether it explored, its probability, and epsilon
SLICE_WORK = 2_000_000  # between two calls of `pause`, in the units of `estimate_work`
_MAX_ROWS_PER_TRANSITION = 2
NO_CHOICE: Choice = NO_ACTION, False, 0.0, 0.0


@with_config(STRICT)
class ChoiceOptions(TypedDict):
    """The fields that control how an action is chosen."""

    greedy: NotRequired[bool | None]
    """Choose a best action. Wins over `epsilon`."""
    epsilon: NotRequired[Annotated[float, Field(ge=0, le=1)] | None]
    """Choose epsilon-greedily with this value, in place of the agent's own policy."""
    seed: NotRequired[Annotated[int, Field(ge=-(2**63), lt=2**64)] | None]
    """Draw from this seed, the agent's id, its `steps` and the state."""


def create_rng_state(*sources: object) -> RngState:
    """Returns a random generator's state, derived from `sources` or, with none, from the operating system."""
    bits = blake2b(repr(sources).encode(), digest_size=8).digest() if sources else os.urandom(8)
    return np.frombuffer(bytearray(bits), np.uint64)


_unseeded = create_rng_state()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: np.copyto(_unseeded, create_rng_state()))


def check_unfrozen(spec: Spec, agent_id: str) -> None:
    """Raises `Conflict` if the agent is frozen."""
    if spec.settings.frozen:
        raise Conflict(f"agent {agent_id!r} is frozen; set `frozen` to false to change its table", "frozen")


def configure(table: Table, payload: Any) -> None:
    """Applies the changed settings in `payload` to `table`. Raises as `update_settings` does."""
    old, new = table.spec.settings, update_settings(table.spec.settings, payload)
    table.counters["edits"] += any(getattr(old, name) != getattr(new, name) for name in PLAN_SETTINGS)
    table.use(Spec(new))


def act(
    table: Table, agent_id: str, state: StateRowIndices, key: bytes, mask: Mask, request: Mapping[str, Any]
) -> Reply:
    """Chooses an action in `state`. `request` has the fields of `ChoiceOptions`, and optionally `probabilities`.

    A seeded draw depends on `agent_id` and on `key`, the state's key.
    """
    action, explored, epsilon, row = _choose(table, agent_id, state, key, mask, request)
    arrays = table.arrays
    reply = {
        "action": table.spec.actions[action],
        "q": arrays.cells[row, Q].tolist(),
        "visits": list(map(math.ceil, arrays.cells[row, VISITS].tolist())),
        "known": bool(arrays.seen[row]),
        "explored": explored,
        "probability": arrays.weights.item(action),
        "epsilon": epsilon,
    }
    return reply | {"probabilities": arrays.weights.tolist()} if request.get("probabilities") else reply


def get_probabilities(table: Table, state: StateRowIndices) -> list[float]:
    """Returns the probability that the agent's policy takes each action, under the state's last mask."""
    entry_points.explain_choice(table.arrays, state, b"", AGENT_POLICY, _unseeded)
    probabilities: list[float] = table.arrays.weights.tolist()
    return probabilities


def step(
    table: Table, agent_id: str, transition: ValidatedTransition[StateRowIndices], request: Mapping[str, Any]
) -> Reply:
    """Learns `transition`, then chooses the next action. An on-policy algorithm chooses first, to learn from it."""
    choice = NO_CHOICE
    if transition.next_state and table.spec.on_policy:
        choice = _choose_next_action(table, agent_id, transition, transition.next_state, request)
        transition = transition._replace(next_action=choice[0])
    if transition.counterfactuals:
        observe_counterfactuals(table, transition, transition.stream)
    else:  # the service plans only after it has chosen and committed
        table.observe(*transition[:12], may_plan=False)
    if transition.ends:
        choice = NO_CHOICE
    elif transition.next_state and not table.spec.on_policy:
        choice = _choose_next_action(table, agent_id, transition, transition.next_state, request)
    return build_step_reply(table, transition, table.arrays.arithmetic.tolist(), table.steps, choice, replayed=False)


def build_step_reply(
    table: Table,
    transition: ValidatedTransition[StateRowIndices],
    arithmetic: Sequence[float],
    steps: int,
    choice: Choice,
    replayed: bool,
) -> Reply:
    """Returns the reply to a step. `arithmetic` has the values named in `ARITHMETIC`."""
    old_q, continuation, target, td_error, new_q = arithmetic
    action, explored, probability, epsilon = choice
    chose = action != NO_ACTION
    return {
        "old_q": old_q,
        "continuation": continuation,
        "target": target,
        "td_error": td_error,
        "new_q": new_q,
        "q": table.q(transition.state),
        "next_action": table.spec.actions[action] if chose else None,
        "next_q": table.q(transition.next_state) if transition.next_state else None,
        "known": table.is_known(transition.next_state) if chose and transition.next_state else None,
        "explored": explored,
        "probability": probability if chose else None,
        "epsilon": epsilon if chose else None,
        "steps": steps,
        "learned": replayed or not table.spec.frozen,
        "replayed": replayed,
    }


def get_next_mask(table: Table, transition: ValidatedTransition[StateRowIndices], next_state: StateRowIndices) -> Mask:
    """Returns the mask that the kernel applies to `next_state`, or None for its last reported mask."""
    return transition.next_mask or (transition.mask if next_state[0] == transition.state[0] else None)


def learn(
    table: Table,
    batch: Batch,
    locator: FieldLocator,
    explain: bool = False,
    names: list[bytes] | None = None,
    pause: Callable[[], None] = lambda: None,
    first_index: int = 0,
) -> Reply:
    """Learns a batch in order.

    Args:
        table: The table to update.
        batch: The transitions.
        locator: Formats the path of a transition in an error.
        explain: Whether the reply includes each update's arithmetic.
        names: The batch's outcome keys, if already computed.
        pause: Called between slices of bounded work.
        first_index: The index to report for the batch's first transition.

    Returns:
        The API's reply.

    Raises:
        InvalidRequest: A value would overflow. Earlier transitions stay learned, except inside `table.atomically`.
    """
    if batch.raw and table.spec.has_fixed_shape:
        shape = check_shapes(int(table.counters["state_shape"]), batch.raw, locator, first_index)
    else:
        shape = table.counters["state_shape"]
    rows = np.array(table.get_rows(batch.keys), np.int32).take(batch.rows)
    streams = np.array(table.get_stream_indices(batch.streams), np.int32)
    arithmetic = np.empty((len(batch) if explain else 0, len(ARITHMETIC)))
    table.counters["time"] = time.time()
    slice_length = max(1, SLICE_WORK // estimate_work(table.spec))
    for start in range(0, len(batch), slice_length):
        part = slice(start, start + slice_length)
        transitions = batch.transitions[part]
        learned = _learn_slice(table.arrays, transitions, rows[part], batch.masks, streams, arithmetic[part])
        if learned < len(transitions):
            raise locate_error(
                create_overflow_error(transitions["reward"].item(learned)),
                locator,
                first_index + batch.count_steps(start + learned),
            )
        pause()
    table.counters["state_shape"] = shape
    if table.spec.settings.remember or batch.raw:
        table.remember(batch, names)
    reply: Reply = {"applied": batch.count_steps(), "steps": table.steps, "replayed": False}
    if explain:
        real_updates = arithmetic[~batch.transitions["is_counterfactual"]].tolist()
        reply["updates"] = [dict(zip(ARITHMETIC, numbers)) for numbers in real_updates]
    return reply


def _learn_slice(
    arrays: KernelState,
    transitions: NDArray[Any],
    rows: RowIndices,
    masks: Flags,
    streams: RowIndices,
    arithmetic: Floats,
) -> int:
    """Does what `learn_batch` does, by the fast path for as long as that applies and repays its cache."""
    learned = 0
    if not len(arithmetic) and len(arrays.flags) <= _MAX_ROWS_PER_TRANSITION * len(transitions):
        learned = entry_points.learn_plain_batch(arrays, np.zeros(len(arrays.flags), BEST_ACTION), transitions, rows)
    rest = transitions[learned:], rows[learned:]
    return learned + int(entry_points.learn_batch(arrays, *rest, masks, streams, arithmetic))


def _choose(
    table: Table, agent_id: str, state: StateRowIndices, key: bytes, mask: Mask, request: Mapping[str, Any]
) -> Any:
    epsilon, seed = 0.0 if request.get("greedy") else request.get("epsilon"), request.get("seed")
    rng_state = _unseeded if seed is None else create_rng_state(seed, agent_id, table.steps, key)
    return entry_points.explain_choice(
        table.arrays, state, mask or b"", AGENT_POLICY if epsilon is None else epsilon, rng_state
    )


def _choose_next_action(
    table: Table,
    agent_id: str,
    transition: ValidatedTransition[StateRowIndices],
    state: StateRowIndices,
    request: Mapping[str, Any],
) -> Choice:
    """Chooses the next action. Under SARSA, the transition's own `next_action` takes precedence."""
    key, mask = table.keys[state[0]], get_next_mask(table, transition, state)
    action, explored, epsilon, _ = _choose(table, agent_id, state, key, mask, request)
    if transition.next_action != NO_ACTION and table.spec.on_policy:
        action, explored = transition.next_action, False
    return action, explored, table.arrays.weights.item(action), epsilon
