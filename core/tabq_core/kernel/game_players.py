"""How a player acts and learns in the compiled loop. `PlayerState` and its subclass do the same in Python.

A plain player takes the inlined fast path. The general functions are compiled once, and called by every loop.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from tabq_core.batches.batch import NO_MASK, TRANSITION_DTYPE
from tabq_core.kernel import entry_points, stepping
from tabq_core.kernel.compiler import create_example_array, jit_entry_point, jit_inline, jit_no_inline
from tabq_core.kernel.env_tables import COUNTERFACTUAL, PARTICIPANT, EnvTables
from tabq_core.kernel.memory import (
    create_caller,
    create_loader,
    create_record_allocator,
    get_function_address,
    get_value_size,
    store_value,
)
from tabq_core.kernel.numerics import RngState, draw_uniform
from tabq_core.kernel.plain_steps import (
    BEST_ACTION,
    bound_epsilon,
    find_best_action,
    stage_plain_counterfactuals,
    unsigned,
    update_plain,
)
from tabq_core.kernel.rows import get_last_mask, resolve_mask
from tabq_core.kernel.state import (
    DONE,
    FULL,
    LIMIT,
    OVERFLOW,
    WRITTEN,
    Flags,
    Journal,
    KernelState,
    Q,
    Record,
    RowIndices,
)
from tabq_core.schema.transitions import NO_ACTION

TURN = np.dtype(
    [(name, "f8") for name in ("epsilon", "episode_return", "recent_reward")]
    + [(name, "f8") for name in ("reward", "discount", "duration")]  # of the transition under way
    + [(name, "f8") for name in ("cached_duration", "cached_discount")]  # gamma to the power of a duration
    + [(name, "f8") for name in ("epsilon_low", "epsilon_high")]  # bounds, until the table has `bounds_until` steps
    + [(name, "i8") for name in ("observation", "action", "next_action", "stream", "bounds_until")]
    + [(name, "i8") for name in ("select_function", "learn_function")]  # from `get_general_addresses`
    + [(name, "?") for name in ("learns", "is_plain", "has_masks", "is_scripted", "is_pure")]
    + [(name, "?") for name in ("is_waiting", "owes_end", "is_finished")],
    align=True,
)


class Player(NamedTuple):
    """The arrays of one player."""

    table: KernelState
    journal: Journal
    # [observation]: its rows, and whether it lies outside its bins. For a script: its action, or NO_ACTION if unknown.
    states: RowIndices
    cache: NDArray[Any]  # [row]: BEST_ACTION, for a plain player. Python clears it before each call of the loop
    rng_state: RngState


_EXAMPLE_PLAYER = Player(
    entry_points.EXAMPLE_STATE,
    entry_points.EXAMPLE_JOURNAL,
    create_example_array("i4", 2),
    create_example_array(BEST_ACTION),
    entry_points.EXAMPLE_RNG_STATE,
)
_PLAYER_TYPE = numba.typeof(_EXAMPLE_PLAYER)  # type: ignore[no-untyped-call]
PLAYER_WORDS = get_value_size(_PLAYER_TYPE) // 8
load_player = create_loader(_PLAYER_TYPE)
_allocate_transition = create_record_allocator(TRANSITION_DTYPE)
_TURN_TYPE, _MASKS_TYPE = numba.from_dtype(TURN), numba.uint8[:, ::1]
_SELECT_SIGNATURE = numba.int64(numba.int64, _TURN_TYPE, _MASKS_TYPE)
_LEARN_SIGNATURE = numba.int64(
    numba.int64,
    _TURN_TYPE,
    numba.from_dtype(PARTICIPANT),
    numba.int64,
    numba.boolean,
    _MASKS_TYPE,
    numba.from_dtype(COUNTERFACTUAL)[:, ::1],
    numba.int64,
)
_call_select, _call_learn = create_caller(_SELECT_SIGNATURE), create_caller(_LEARN_SIGNATURE)


@jit_entry_point(0, _EXAMPLE_PLAYER)
def store_player(address: int, player: Player) -> None:
    """Writes pointers to the arrays of `player` at `address`. The caller must keep those arrays alive."""
    store_value(address, player)


@jit_no_inline.kernel_only
def _select_general(address: int, turn: Record, masks: Flags) -> int:
    player = load_player(address)
    table, rows, pending_action = player.table, player.states[turn.observation], turn.next_action
    mask = resolve_mask(table, rows, masks[turn.observation]) if turn.has_masks else get_last_mask(table, rows)
    turn.next_action = NO_ACTION
    return stepping.select_action(table, rows, mask, turn.epsilon, player.rng_state, pending_action)


@jit_inline.kernel_only
def select_action(address: int, turn: Record, masks: Flags) -> int:
    """Returns the action at `turn.observation` of the player at `address`."""
    if turn.is_plain:
        player = load_player(address)
        table, row, rng_before = (
            player.table,
            unsigned(player.states[unsigned(turn.observation), 0]),
            player.rng_state[0],
        )
        uniform, fraction = draw_uniform(player.rng_state), draw_uniform(player.rng_state)
        if uniform < bound_epsilon(table, turn, row, uniform):
            return int(fraction * len(table.weights))
        best = find_best_action(table, player.cache, row)
        if table.cells[row, Q, best] > player.cache[row].runner_up:
            return np.int64(best)  # type: ignore[return-value]
        player.rng_state[0] = rng_before
    return int(_call_select(turn.select_function, (address, turn, masks)))


@jit_inline.kernel_only
def _fill_transition(transition: Record, player: Player, turn: Record, terminated: bool, ends: bool) -> None:
    transition.action, transition.reward, transition.terminated, transition.ends = (
        turn.action,
        turn.reward,
        terminated,
        ends,
    )
    transition.duration, transition.weight, transition.next_action, transition.stream = (
        turn.duration,
        1.0,
        NO_ACTION,
        turn.stream,
    )
    transition.clipped = player.states[unsigned(turn.observation), unsigned(player.states.shape[1] - 1)]
    transition.mask = transition.next_mask = NO_MASK


@jit_inline.kernel_only
def _write_entry(journal: Journal, transition: Record, rows: RowIndices, next_rows: RowIndices, masks: Flags) -> int:
    """Journals `transition`. A step counts as written once its real transition is. Returns `DONE` or `FULL`."""
    if len(journal.transitions) == 1:  # nothing reads it
        return DONE
    index = (journal.marks[WRITTEN] + transition.counterfactual_count) & (len(journal.transitions) - 1)
    journal.transitions[index] = transition
    for tiling in range(journal.rows.shape[2]):
        journal.rows[index, 0, tiling], journal.rows[index, 1, tiling] = rows[tiling], next_rows[tiling]
    if transition.mask != NO_MASK:
        next_width = 0 if transition.next_mask == NO_MASK else masks.shape[1]
        stepping.append_masks(journal, index, masks[transition.mask], masks[transition.next_mask, :next_width])
    if not transition.is_counterfactual:
        journal.marks[WRITTEN] += transition.counterfactual_count + 1
    return FULL if journal.marks[WRITTEN] >= journal.marks[LIMIT] else DONE


@jit_no_inline.kernel_only
def _learn_general(
    address: int,
    turn: Record,
    participant: Record,
    opponent_action: int,
    ends: bool,
    masks: Flags,
    counterfactuals: Any,
    index: int,
) -> int:
    """Learns each feasible counterfactual, if there are any, and then the real transition."""
    player, transition, status = load_player(address), _allocate_transition(), DONE
    table, width, tilings = player.table, len(player.table.weights), player.table.features.tilings
    rows, real_next_rows = player.states[turn.observation, :tilings], player.states[participant.observation]
    _fill_transition(transition, player, turn, participant.terminated, ends)
    transition.mask = turn.observation if turn.has_masks else NO_MASK
    transition.opponent_action = opponent_action if table.features.played_column else 0
    for action in range(0 if len(counterfactuals) else width, width + 1):
        if action == turn.action or (action < width and turn.has_masks and not masks[turn.observation, action]):
            continue
        transition.is_counterfactual, observation = action < width, participant.observation
        transition.action, transition.reward, transition.terminated, transition.ends = (
            turn.action,
            turn.reward,
            participant.terminated,
            ends,
        )
        if action < width:
            entry = counterfactuals[index, action]
            transition.action, transition.reward, observation = action, entry.reward, entry.observation
            transition.terminated = transition.ends = entry.terminated
        next_rows = player.states[turn.observation if transition.terminated else observation, :tilings]
        has_next_mask = turn.has_masks and not (transition.terminated or participant.terminated)
        for tiling in range(tilings):
            has_next_mask &= next_rows[tiling] == real_next_rows[tiling]
        transition.next_mask = participant.observation if has_next_mask else NO_MASK
        turn.next_action = stepping.learn_transition(
            table, transition, rows, next_rows, masks, turn.epsilon, player.rng_state
        )
        if turn.next_action == OVERFLOW:
            turn.reward = transition.reward
            return OVERFLOW
        status = _write_entry(player.journal, transition, rows, next_rows, masks)
        transition.counterfactual_count += 1
    if turn.is_plain:
        player.cache[rows[0]].action = 0
    return status


@jit_inline.kernel_only
def learn_turn(address: int, turn: Record, env: EnvTables, index: int, ends: bool) -> int:
    """Learns the transition of player `index`. Returns `DONE`, `FULL`, or `OVERFLOW` with `turn.reward` its cause."""
    participant, player, has_staged = env.participants[index], load_player(address), env.features.has_counterfactuals
    if turn.is_plain and not (has_staged and len(player.journal.transitions) > 1):
        table, transition, discount = player.table, _allocate_transition(), player.table.rule[0].gamma
        _fill_transition(transition, player, turn, participant.terminated, ends)
        rows = player.states[unsigned(turn.observation)]
        next_rows = player.states[unsigned(turn.observation if participant.terminated else participant.observation)]
        if env.features.has_turns and turn.duration != 1.0:
            if turn.duration != turn.cached_duration:
                turn.cached_duration, turn.cached_discount = turn.duration, discount**turn.duration
            discount = turn.cached_discount
        row, next_row = unsigned(rows[0]), unsigned(next_rows[0])
        is_staged = not has_staged or stage_plain_counterfactuals(
            table, player.cache, player.states, row, turn.action, env.counterfactuals[index], discount
        )
        if is_staged and update_plain(table, player.cache, transition, row, next_row, discount, has_staged):
            return _write_entry(player.journal, transition, rows, next_rows, env.masks)
    opponent_action = env.participants[participant.opponent].action
    arguments = address, turn, participant, opponent_action, ends, env.masks, env.counterfactuals, index
    return int(_call_learn(turn.learn_function, arguments))


@cache
def get_general_addresses() -> tuple[int, int]:
    """Compiles the general functions. Returns the values of a turn's `select_function` and `learn_function`."""
    return get_function_address(_select_general, _SELECT_SIGNATURE), get_function_address(
        _learn_general, _LEARN_SIGNATURE
    )
