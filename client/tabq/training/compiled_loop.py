"""Runs a session in the compiled loop."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabq.envs.table_env import TableEnv, validate_indices
from tabq.training.player_state import PolicyBinding
from tabq.training.players import Pool, get_members
from tabq.training.session import Session
from tabq.utils.functions import snapshot_pure_function
from tabq_core.errors import create_overflow_error
from tabq_core.kernel.game_loop import EPISODE_RECORD, NEEDS_ACTION, PROGRESS, compile_loop
from tabq_core.kernel.game_players import (
    PLAYER_WORDS,
    TURN,
    Player,
    get_general_addresses,
    store_player,
)
from tabq_core.kernel.plain_steps import BEST_ACTION, PLAIN
from tabq_core.kernel.state import LIMIT, MASKED, OVERFLOW
from tabq_core.schema.transitions import NO_ACTION
from tabq_core.tables.table import NEVER, Table

_MAX_CELLS = 20_000_000  # the rows of all states are allocated at the start
_CHUNK_WORK = 20_000_000  # about 50 ms of values accessed per kernel call; Ctrl-C is handled only between calls
_EPISODE_BUFFER_SIZE = 16_384
_MIN_SPECIALIZED_UPDATES = 500_000  # a shorter run takes the general loop, which spares it a compilation


def can_compile(session: Session, steps: int | None) -> bool:
    """Returns whether the compiled loop supports `session`, and repays its setup cost within `steps` steps."""
    env = session.env
    if not isinstance(env, TableEnv) or not env.has_own_dynamics() or hasattr(env, "action_masks"):
        return False
    members: list[Any] = [member for name in _get_player_names(env) for member in get_members(session.get_player(name))]
    if any(callable(member) and snapshot_pure_function(member) is None for member in members):
        return False
    if any(actor.table.spec.keeps_experience for actor in session.actors.values()):  # it needs each raw state
        return False
    # A journal has spare space for one step of 64 players, or for one player's counterfactuals.
    max_sharing = 1 if env.env_arrays.features.has_counterfactuals else 64
    uses = Counter(id(session.actors[member].table) for member in members if _has_journal(session, member))
    count = env.env_arrays.episode["observation_count"].item() if env.state_count else 0
    is_cost_effective = (
        count <= max(_get_max_steps(session, steps), 10_000) and count * max(env.action_counts) <= _MAX_CELLS
    )
    return is_cost_effective and max(uses.values(), default=0) <= max_sharing


def _has_journal(session: Session, member: Any) -> bool:
    return not callable(member) and member in session.actors and len(session.actors[member].table.journal.rows) > 1


def _get_max_steps(session: Session, steps: int | None) -> int:
    options = session.run_options
    return min(
        steps or NEVER, (options.episodes or NEVER) * min(options.max_steps or NEVER, session.env.time_limit or NEVER)
    )


def _get_player_names(env: Any) -> list[Any]:
    return list(getattr(env, "possible_agents", [0]))


@dataclass
class _Lookup:
    """A binding's entry for each observation, as in `Player.states`."""

    entries: Any
    count: int = 0  # of the observations that are filled in
    script_snapshot: Any = None  # the data that a pure script read to give the entries


class CompiledGame:
    """The kernel's copy of the player states, written before each chunk of steps and read back after it.

    Args:
        session: A session for which `can_compile` is true.
        steps: The run's step limit, if it has one.
        stable_steps: If given, the loop pauses once no greedy action has changed for this many steps.
    """

    def __init__(self, session: Session, steps: int | None, stable_steps: int | None) -> None:
        self.session, self.env, run_options = session, session.env, session.run_options
        self.player_states = [session.get_player_state(name) for name in _get_player_names(self.env)]
        count = len(self.player_states)
        self._turns, self._players = np.zeros(count, TURN), np.zeros((count, PLAYER_WORDS), np.int64)
        self._turns[["select_function", "learn_function"]] = get_general_addresses()
        self._stored: list[Any] = [None] * count  # keeps alive the arrays that `_players` points to
        self._lookups: dict[int, _Lookup] = {}  # by the id of a binding
        self._caches: dict[Table, Any] = {}  # of best actions
        self._observations: list[Any] = []
        self._progress = np.zeros(1, PROGRESS)
        self.progress = self._progress[0]
        self.progress["time_limit"] = min(filter(None, [run_options.max_steps, self.env.time_limit]), default=NEVER)
        self.progress["stable_steps"], self.progress["max_games"] = stable_steps or NEVER, run_options.episodes or NEVER
        self._has_masks = bool(run_options.masks and len(self.env.env_arrays.masks))
        self._is_long = run_options.learning and _get_max_steps(session, steps) * count >= _MIN_SPECIALIZED_UPDATES
        pooled = any(isinstance(session.get_player(name), Pool) for name in _get_player_names(self.env))
        # These need Python code to run between episodes.
        self._returns_each_episode = pooled or bool(run_options.on_episode or run_options.reset_options)
        self.progress["max_records"] = 1 if self._returns_each_episode else _EPISODE_BUFFER_SIZE
        self._records = np.zeros(self.progress["max_records"] + count, EPISODE_RECORD)

    def drive(self) -> Iterator[None]:
        """Plays indefinitely, and yields at `session.pause_at` or when the policy is stable."""
        session, episode = self.session, self.env.env_arrays.episode[0]
        self._begin_episode(session.derive_seed())
        while True:
            if self._returns_each_episode and not (episode["running_matches"] or self.progress["has_stepped"]):
                self._begin_episode(None)
            self._run_chunk()
            if session.run.steps >= session.pause_at or self._is_stable():
                yield
                self._check_scripts()

    def _is_stable(self) -> bool:
        return bool(self.progress["steps"] - self.progress["changed_at"] >= self.progress["stable_steps"])

    def _begin_episode(self, seed: int | None) -> None:
        self.env.reset(seed=seed, options=self.session.run_options.reset_options)
        self._turns["next_action"] = NO_ACTION
        for player in self.player_states:
            player.binding = player.draw_binding()

    def _check_scripts(self) -> None:
        """Forgets a script's actions if a callback has changed the data that it reads."""
        for binding in (player.binding for player in self.player_states if player.binding.script):
            lookup = self._lookups.get(id(binding))
            if lookup and (snapshot := snapshot_pure_function(binding.script)) != lookup.script_snapshot:
                lookup.entries[:], lookup.script_snapshot = NO_ACTION, snapshot

    def _run_chunk(self) -> None:
        session, run, progress, turns = self.session, self.session.run, self.progress, self._turns
        bindings = [player.binding for player in self.player_states]
        self._prepare_players(bindings)
        tables, arrays = [binding.table for binding in bindings], self.env.env_arrays
        work = sum(
            table.spec.values_per_row * table.spec.tilings * (30 if table.spec.traced else 1) + 10 for table in tables
        )
        chunk_steps = _CHUNK_WORK // (work * (10 if arrays.features.has_counterfactuals else 1))
        progress["pause_at"] = min(session.pause_at, run.steps + 1 + chunk_steps)
        has_scripts = any(binding.script for binding in bindings)
        play = compile_loop((has_scripts, arrays.features) if self._is_long and turns["is_plain"].any() else None)
        play(has_scripts, self._players, turns, arrays, self._progress, self._records)
        run.steps = int(progress["steps"])
        self._record_episodes(self._records[: progress["records"]])
        for player, (episode_return, reward) in zip(
            self.player_states, turns[["episode_return", "recent_reward"]].tolist()
        ):
            player.episode_return, player.recent_reward = episode_return, reward
        self.env.check_callback()
        if progress["status"] == OVERFLOW:
            raise create_overflow_error(turns["reward"].item(progress["player"]))
        if progress["status"] == NEEDS_ACTION:
            self._call_script(bindings[progress["player"]], arrays.participants["observation"].item(progress["player"]))

    def _call_script(self, binding: Any, observation: int) -> None:
        mask = self.env.env_arrays.masks[observation].astype(np.int8) if self._has_masks else None
        action = binding.script(self._observations[observation], mask)
        self._lookups[id(binding)].entries[observation] = validate_indices([action], [len(binding.actions)], "action")

    def _prepare_players(self, bindings: list[PolicyBinding]) -> None:
        self.env.reserve_observations()
        self.progress["known_observations"] = count = self.env.env_arrays.episode["observation_count"].item()
        self._observations += map(self.env.get_observation, range(len(self._observations), count))
        fields = [self._prepare_binding(binding) for binding in bindings]
        self._turns[["epsilon", "stream", "learns", "is_scripted", "is_pure"]] = fields
        self._turns[["bounds_until", "cached_duration", "has_masks"]] = 0, 0, self._has_masks
        self._turns["recent_reward"] = [each.recent_reward for each in self.player_states]
        # After all are prepared, since preparing one player may reallocate the arrays of a shared table.
        caches = {binding.table: self._clear_cache(binding.table) for binding in bindings}
        address = self._players.ctypes.data
        for index, (player, binding) in enumerate(zip(self.player_states, bindings)):
            table, stored = binding.table, self._stored[index]
            parts = table.arrays, table.journal, self._lookups[id(binding)].entries, caches[table]
            if stored is None or any(new is not old for new, old in zip(parts, stored)):
                self._stored[index] = parts
                store_player(address + 8 * PLAYER_WORDS * index, Player(*parts, player.rng_state))
        self._turns["is_plain"] = [len(caches[binding.table]) > 0 for binding in bindings]

    def _clear_cache(self, table: Table) -> Any:
        """Returns a cache of best actions that knows none. It has no rows unless the table can take the fast path."""
        has_masks = self._has_masks or np.bitwise_or.reduce(table.arrays.flags) & MASKED
        size = (
            len(table.arrays.flags)
            if table.arrays.features == PLAIN and not (table.counters["plans"] or has_masks)
            else 0
        )
        if table not in self._caches or len(self._caches[table]) != size:
            self._caches[table] = np.zeros(size, BEST_ACTION)
        self._caches[table]["action"] = 0
        return self._caches[table]

    def _prepare_binding(self, binding: PolicyBinding) -> tuple[float, int, bool, bool, bool]:
        table, count = binding.table, len(self._observations)
        if binding.actor:
            binding.actor.hands_off_gil = False  # each pause of this loop prepares all players again
            if binding.actor.needs_sync:
                binding.actor.sync_remote_state()
        if not (lookup := self._lookups.get(id(binding))):
            entries = np.zeros((0, table.spec.tilings + 1), np.int32)
            self._lookups[id(binding)] = lookup = _Lookup(
                entries, 0, binding.script and snapshot_pure_function(binding.script)
            )
        if count > len(lookup.entries):
            lookup.entries = np.pad(lookup.entries, ((0, count), (0, 0)), constant_values=NO_ACTION)
        if count > lookup.count and not binding.script:
            lookup.entries[lookup.count : count] = list(map(binding.find, self._observations[lookup.count :]))
            lookup.count = count
        stream = 0
        if learns := binding.learns:
            if table.written >= table.journal.marks[LIMIT]:
                table.handle_full_journal()
            stream, table.counters["time"] = table.stream(binding.stream), time.time()
        return binding.epsilon, stream, learns, binding.script is not None, lookup.script_snapshot is not None

    def _record_episodes(self, records: Any) -> None:
        session, games = self.session, int(self.progress["games"])
        if self._returns_each_episode:
            for index, _, _, length, episode_return in records.tolist():
                player = self.player_states[index]
                player.episode_return, player.length = episode_return, length
                session.record_episode(player)
            if len(records) and session.run_options.on_episode:
                self._check_scripts()
        elif len(records):
            names = np.array([player.name for player in self.player_states], object)[records["player"]].tolist()
            session.run.episodes.extend_arrays(names, *(records[name] for name in ("game", "step", "return", "length")))
        if games > session.episode_count:
            session.episode_count = games - 1
            session.end_game()
