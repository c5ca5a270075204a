"""The kernel functions that Python calls. A `state` is its row in each tiling, followed by its `clipped` flag."""

from array import array
from typing import Any

from numpy.typing import NDArray

from tabq_core.batches.batch import TRANSITION_DTYPE
from tabq_core.kernel import policies, stepping
from tabq_core.kernel.compiler import create_example_array, jit_entry_point
from tabq_core.kernel.numerics import RngState
from tabq_core.kernel.plain_steps import BEST_ACTION, PLAIN, unsigned, update_plain
from tabq_core.kernel.rows import (
    copy_mask,
    get_best_action,
    get_candidate_mask,
    get_last_mask,
    resolve_mask,
    resolve_row,
)
from tabq_core.kernel.state import (
    COUNTERS,
    FULL,
    LIMIT,
    MASKED,
    OVERFLOW,
    RULE,
    STATE_SCRATCH_ROW,
    WRITTEN,
    Features,
    Flags,
    Floats,
    Journal,
    KernelState,
    Q,
    RowIndices,
)
from tabq_core.kernel.update import update

_CELLS, _MASKS, _FLOATS, _STATE = (
    create_example_array(float, 3),
    create_example_array("u1", 2),
    create_example_array(float),
    array("i"),
)
EXAMPLE_STATE = KernelState(
    Features(),
    create_example_array(RULE),
    create_example_array(COUNTERS),
    _CELLS,
    _MASKS,
    _FLOATS,
    create_example_array("u1"),
    _CELLS,
    create_example_array(float, 2),
    *[_FLOATS] * 3,
)
EXAMPLE_JOURNAL = Journal(
    create_example_array(TRANSITION_DTYPE), create_example_array("i4", 3), _MASKS, create_example_array("i8")
)
EXAMPLE_RNG_STATE = create_example_array("u8")


@jit_entry_point(
    EXAMPLE_STATE,
    EXAMPLE_JOURNAL,
    0.0,
    _STATE,
    0,
    0.0,
    _STATE,
    False,
    False,
    b"",
    b"",
    0.0,
    0.0,
    0,
    0,
    0.0,
    EXAMPLE_RNG_STATE,
)
def observe_transition(
    table: KernelState,
    journal: Journal,
    time: float,
    state: RowIndices,
    action: int,
    reward: float,
    next_state: RowIndices,
    terminated: bool,
    ends: bool,
    mask: bytes,
    next_mask: bytes,
    duration: float,
    weight: float,
    next_action: int,
    stream: int,
    epsilon: float,
    rng_state: RngState,
) -> int:
    """Journals and learns one transition. Returns the pending action, `NO_ACTION`, `OVERFLOW` or `FULL`."""
    if journal.marks[WRITTEN] >= journal.marks[LIMIT]:
        return FULL
    index = stepping.append_transition(journal, state, next_state, table.features.tilings)
    transition = journal.transitions[index]
    transition.action, transition.reward, transition.terminated, transition.ends = action, reward, terminated, ends
    transition.duration, transition.weight, transition.next_action, transition.stream = (
        duration,
        weight,
        next_action,
        stream,
    )
    stepping.append_masks(journal, index, mask, next_mask)
    if not table.rule[0].frozen:
        table.counters[0].time = time
    rows, next_rows = journal.rows[index, 0], journal.rows[index, 1]
    result = stepping.learn_transition(table, transition, rows, next_rows, journal.masks, epsilon, rng_state)
    journal.marks[WRITTEN] += result != OVERFLOW
    return result


@jit_entry_point(
    EXAMPLE_STATE,
    EXAMPLE_JOURNAL.transitions,
    EXAMPLE_JOURNAL.rows,
    _MASKS,
    create_example_array("i4"),
    create_example_array(float, 2),
)
def learn_batch(
    table: KernelState,
    transitions: NDArray[Any],
    rows: RowIndices,
    masks: Flags,
    streams: RowIndices,
    arithmetic: Floats,
) -> int:
    """Returns the number of transitions learned, which is fewer than all on overflow. Fills `arithmetic`."""
    for index in range(len(transitions)):
        if not update(
            table, transitions[index], rows[index, 0], rows[index, 1], masks, streams[transitions[index].stream]
        ):
            return index
        if index < len(arithmetic):
            for field in range(len(table.arithmetic)):
                arithmetic[index, field] = table.arithmetic[field]
    return len(transitions)


@jit_entry_point(EXAMPLE_STATE, create_example_array(BEST_ACTION), EXAMPLE_JOURNAL.transitions, EXAMPLE_JOURNAL.rows)
def learn_plain_batch(table: KernelState, cache: NDArray[Any], transitions: NDArray[Any], rows: RowIndices) -> int:
    """Learns transitions until one needs `learn_batch`, and returns their number. `cache` has a zero for each row."""
    rule, plain_table = table.rule[0], KernelState(PLAIN, *table[1:])
    if table.features != PLAIN or rule.frozen or table.counters[0].plans:
        return 0
    for index in range(len(transitions)):
        transition, row, next_row = transitions[index], unsigned(rows[index, 0, 0]), unsigned(rows[index, 1, 0])
        has_mask = (max(transition.mask, transition.next_mask) >= 0) | (
            (table.flags[row] | table.flags[next_row]) & MASKED != 0
        )
        has_counterfactuals = transition.is_counterfactual | (transition.counterfactual_count != 0)
        if has_mask | has_counterfactuals | (transition.duration != 1.0) | (transition.weight != 1.0):
            return index
        if not update_plain(plain_table, cache, transition, row, next_row, rule.gamma, False):
            return index
    return len(transitions)


@jit_entry_point(EXAMPLE_STATE, _STATE, b"", 0.0, EXAMPLE_RNG_STATE, 0)
def choose_action(
    table: KernelState, state: RowIndices, mask: bytes, epsilon: float, rng_state: RngState, pending_action: int
) -> int:
    """Returns an action index. An empty `mask` means the last one reported for `state`."""
    return stepping.select_action(table, state, resolve_mask(table, state, mask), epsilon, rng_state, pending_action)


@jit_entry_point(EXAMPLE_STATE, _STATE, b"", 0.0, EXAMPLE_RNG_STATE)
def explain_choice(
    table: KernelState, state: RowIndices, mask: bytes, override: float, rng_state: RngState
) -> tuple[int, bool, float, int]:
    """Returns the action, whether it explored, epsilon and the row. Leaves the probabilities in `table.weights`."""
    row, mask_index = resolve_row(table, state, STATE_SCRATCH_ROW), resolve_mask(table, state, mask)
    action, explored = policies.choose_action(table, row, mask_index, override, rng_state)
    if override == policies.AGENT_POLICY and table.features.policy != policies.EPSILON_GREEDY:
        q = table.cells[row, Q]
        explored = q[action] < q[get_best_action(q, table.masks[get_candidate_mask(table, row, mask_index)])]
    policies.compute_action_probabilities(table, row, mask_index, override)
    return action, explored, policies.get_epsilon(table, row, override), row


@jit_entry_point(EXAMPLE_STATE, _STATE)
def find_best_action(table: KernelState, state: RowIndices) -> int:
    """Returns the first greedy action under the state's last mask."""
    row = resolve_row(table, state, STATE_SCRATCH_ROW)
    return get_best_action(
        table.cells[row, Q], table.masks[get_candidate_mask(table, row, get_last_mask(table, state))]
    )


@jit_entry_point(EXAMPLE_STATE, _STATE)
def average_tiles(table: KernelState, state: RowIndices) -> int:
    """Returns a scratch row that holds the mean of the state's tiles."""
    return resolve_row(table, state, STATE_SCRATCH_ROW)


@jit_entry_point(
    EXAMPLE_STATE, create_example_array("i4"), create_example_array("i4"), _MASKS, create_example_array(float, 2)
)
def evaluate_rows(
    table: KernelState, rows: RowIndices, best: RowIndices, allowed: Flags, probabilities: Floats
) -> None:
    """Fills `best`, `allowed` and `probabilities` (which may be empty) for each row, under its last mask."""
    for index, row in enumerate(rows):
        copy_mask(table.masks[get_candidate_mask(table, row, int(row))], allowed[index])
        best[index] = get_best_action(table.cells[row, Q], allowed[index])
        if index < len(probabilities):
            policies.compute_action_probabilities(table, int(row), int(row), policies.AGENT_POLICY)
            for action in range(len(table.weights)):
                probabilities[index, action] = table.weights[action]
