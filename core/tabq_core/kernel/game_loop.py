"""The compiled training loop. It makes the same choices and updates, in the same order, as the Python loop.

The players are the rows of one array, each with pointers to its table, so their number does not affect compilation.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq_core.kernel.compiler import create_example_array, jit_entry_point, jit_inline
from tabq_core.kernel.env_tables import (
    EXAMPLE_ENV_TABLES,
    FUNCTIONAL,
    REPEATED,
    EnvFeatures,
    EnvTables,
    Indices,
    advance_matches,
    begin_episode,
    count_players,
)
from tabq_core.kernel.game_players import PLAYER_WORDS, TURN, learn_turn, load_player, select_action
from tabq_core.kernel.state import DONE, OVERFLOW, Record
from tabq_core.schema.transitions import NO_ACTION

PROGRESS = np.dtype(
    [(name, "i8") for name in ("steps", "pause_at", "changed_at", "stable_steps", "time_limit")]
    + [(name, "i8") for name in ("games", "max_games", "records", "max_records", "known_observations")]
    + [(name, "i8") for name in ("status", "player")]  # why the loop returned, and the player that caused it
    + [("has_stepped", "?")],  # the environment has made a step from which the players have yet to learn
    align=True,
)
EPISODE_RECORD = np.dtype([(name, "i8") for name in ("player", "game", "step", "length")] + [("return", "f8")])
NEEDS_ROWS, NEEDS_ACTION = -4, -5  # statuses: Python must look up new observations, or call a script


@jit_inline.kernel_only
def _get_address(players: Indices, index: int) -> int:
    return np.int64(players.ctypes.data) + index * PLAYER_WORDS * 8  # type: ignore[return-value]


@jit_inline.kernel_only
def _needs_python(has_scripts: bool, players: Indices, turns: NDArray[Any], env: EnvTables, run: Record) -> bool:
    """Returns whether an observation or a scripted action is unknown, or a function failed, and sets the status."""
    episode = env.episode[0]
    if env.features.kind == FUNCTIONAL and (episode.error or episode.observation_count > run.known_observations):
        run.status = NEEDS_ROWS
        return True
    for index in range(count_players(env) if has_scripts and not run.has_stepped else 0):
        participant, actions = env.participants[index], load_player(_get_address(players, index)).states
        moves = turns[index].is_scripted and participant.active and not participant.terminated
        if moves and actions[participant.observation, 0] == NO_ACTION:
            run.status, run.player = NEEDS_ACTION, index
            return True
    return False


@jit_inline.kernel_only
def _act_all(has_scripts: bool, players: Indices, turns: NDArray[Any], env: EnvTables) -> None:
    for index in range(count_players(env)):
        participant, turn = env.participants[index], turns[index]
        if env.features.is_population:
            turn.is_finished = participant.terminated
        if (env.features.is_population and turn.is_finished) or (env.features.has_turns and not participant.active):
            participant.action = 0
            continue
        address, turn.observation = _get_address(players, index), participant.observation
        if has_scripts and turn.is_scripted:
            actions = load_player(address).states
            turn.action = actions[turn.observation, 0]
            if not turn.is_pure:
                actions[turn.observation, 0] = NO_ACTION
        else:
            turn.action = select_action(address, turn, env.masks)
        participant.action = turn.action
        if env.features.has_turns:
            turn.reward, turn.discount, turn.duration, turn.is_waiting = 0.0, 1.0, 0.0, True


@jit_inline.kernel_only
def _extend_turn(turn: Record, participant: Record, gamma: float, ends: bool) -> bool:
    """Adds a step to the transition under way, if there is one. Returns whether that completes it."""
    if not turn.is_waiting:
        return False
    turn.reward += turn.discount * participant.reward
    turn.discount *= gamma
    turn.duration += 1.0
    is_complete: bool = participant.active or participant.terminated
    turn.is_waiting = not (is_complete or ends)
    turn.owes_end |= ends and not is_complete
    return is_complete


@jit_inline.kernel_only
def _learn_all(players: Indices, turns: NDArray[Any], env: EnvTables, run: Record, records: NDArray[Any]) -> None:
    episode = env.episode[0]
    for index in range(count_players(env)):
        participant, turn = env.participants[index], turns[index]
        if env.features.is_population and turn.is_finished:
            continue
        address = _get_address(players, index)
        player = load_player(address)
        ends = participant.terminated | (episode.length == run.time_limit)
        is_complete, owes_end = True, False
        if env.features.has_turns:
            gamma = 1.0 if player.table.features.average_reward else player.table.rule[0].gamma
            is_complete = _extend_turn(turn, participant, gamma, ends)
            owes_end, turn.owes_end = turn.owes_end, turn.owes_end and not is_complete
        else:
            turn.reward, turn.duration = participant.reward, 1.0
        if turn.learns and is_complete:
            status = learn_turn(address, turn, env, index, ends | owes_end)
            if status != DONE:
                run.status, run.player = status, index
                if status == OVERFLOW:
                    return
            if player.table.counters[0].changed_at == player.table.counters[0].steps:
                run.changed_at = run.steps
        turn.episode_return += participant.reward
        turn.recent_reward += participant.reward
        if ends:
            record = records[run.records]
            record.player, record.game, record.step, record.length = index, run.games, run.steps, episode.length
            record["return"], turn.episode_return, turn.next_action = turn.episode_return, 0.0, NO_ACTION
            run.records += 1


@jit_inline.kernel_only
def _should_pause(run: Record) -> bool:
    is_due = (run.steps >= run.pause_at) | (run.steps - run.changed_at >= run.stable_steps)
    return bool(is_due | (run.status != DONE) | (run.records >= run.max_records) | (run.games >= run.max_games))


@cache
def compile_loop(constants: tuple[bool, EnvFeatures] | None) -> Callable[..., None]:
    """Returns the loop, specialized on `has_scripts` and the features in `constants`, or else the general one.

    It runs until `_should_pause` or `_needs_python`. `records` needs space for one step past `max_records`.
    """
    is_general = constants is None
    constant_has_scripts, env_features = constants or (False, EnvFeatures(REPEATED, 1))

    def play(has_scripts: bool, players: Indices, turns: Any, tables: EnvTables, progress: Any, records: Any) -> None:
        has_scripts = has_scripts if is_general else constant_has_scripts
        env = EnvTables(tables.features if is_general else env_features, *tables[1:])
        episode, run = env.episode[0], progress[0]
        run.status, run.records = DONE, 0
        while run.has_stepped or not _should_pause(run):
            if not run.has_stepped and not episode.running_matches:
                begin_episode(env, False)
            if _needs_python(has_scripts, players, turns, env, run):
                return
            if not run.has_stepped:
                _act_all(has_scripts, players, turns, env)
                advance_matches(env)
                run.has_stepped = True
                if _needs_python(has_scripts, players, turns, env, run):
                    return
            run.steps, run.has_stepped = run.steps + 1, False
            _learn_all(players, turns, env, run, records)
            if episode.length == run.time_limit or not episode.running_matches:
                run.games, episode.running_matches = run.games + 1, 0

    variant = "_".join(str(int(value)) for value in (is_general, constant_has_scripts, *env_features))
    arrays = create_example_array("i8", 2), create_example_array(TURN), EXAMPLE_ENV_TABLES
    outputs = create_example_array(PROGRESS), create_example_array(EPISODE_RECORD)
    return jit_entry_point(False, *arrays, *outputs, variant=variant)(play)
