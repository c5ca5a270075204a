"""An agent in memory: all of its rows for a learner, or the cached rows for the service and the actor."""

import time
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, count
from numbers import Number
from typing import Any

import numpy as np
import orjson

from tabq_core import limits
from tabq_core.batches import outcomes
from tabq_core.batches.batch import TRANSITION_DTYPE, Batch
from tabq_core.batches.experience import build_raw_rows, get_record_keys, get_record_range
from tabq_core.errors import InvalidRequest, create_overflow_error
from tabq_core.kernel import entry_points, history, traces
from tabq_core.kernel.numerics import MAX_PARTIALS, RngState
from tabq_core.kernel.policies import AGENT_POLICY
from tabq_core.kernel.state import (
    BLANK_ROW,
    COUNTERS,
    DONE,
    FIRST_ROW,
    FULL,
    LIMIT,
    STORED,
    WRITTEN,
    Journal,
    KernelState,
    Q,
    RowIndices,
)
from tabq_core.kernel.update import ARITHMETIC
from tabq_core.schema.encoding import EncodedState
from tabq_core.schema.spec import Mask, Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.tables.experience_log import ExperienceLog, check_shape
from tabq_core.tables.kernel_layout import get_kernel_layout
from tabq_core.tables.outcome_tallies import tally_outcomes
from tabq_core.tables.tile_rows import TileRowCache

# A state as the kernel takes it: its row in each tiling, and then whether it lay outside its bins.
StateRowIndices = Sequence[int]  # always an array("i")

COUNTER_NAMES: tuple[str, ...] = COUNTERS.names or ()
_STEPS, _STATES = map(COUNTER_NAMES.index, ("steps", "states"))
NEVER = 2**62
_MAX_CACHED_OBSERVATIONS = 1_000_000
_MAX_PLAYERS = 64  # an array has no more axes
_MAX_STREAMS = 3 * limits.MAX_OPEN_STREAMS
ROW_ARRAYS = ("cells", "masks", "seen", "flags")  # the fields of `KernelState` that are indexed by row


def get_history_shift(steps: int) -> int:
    """Returns log2 of the number of steps per point of the learning curve."""
    return (steps >> history.POINT_BITS).bit_length()


def _is_immutable(state: Any) -> bool:
    """Returns whether `state` is immutable. A tensor is hashable, by identity, but may be overwritten."""
    return all(map(_is_immutable, state)) if isinstance(state, tuple) else isinstance(state, (int, str, Number))


class Table:
    """The kernel's arrays for one agent, with the mappings from keys to rows and from streams to traces."""

    on_plan_due: Callable[[Table], None] | None = None  # set by whoever can plan for the table

    def __init__(self, spec: Spec, counters: Mapping[str, float] | None = None) -> None:
        self.spec, self.layout = spec, get_kernel_layout(spec)
        self.index: dict[bytes, int] = {}  # from a key to its row
        self.keys: list[bytes] = [b""] * FIRST_ROW  # and back
        self.streams: OrderedDict[str, int] = OrderedDict()  # from a name to its trace's index, the latest used last
        self._stream_names: list[str] = []  # and back. An actor's sender reads this while `streams` is reordered
        self.outcomes: outcomes.Outcomes = {}
        # While this is a list, batches and their outcome keys wait in it, since their tallies are not loaded yet.
        self.untallied: list[tuple[Batch, list[bytes] | None]] | None = None
        self.decisions: dict[bytes, bytes] = {}  # the fields of a `DecisionStore`
        self._remembered_batches = 0
        self._observation_cache: dict[Any, StateRowIndices] = {}  # 1, 1.0 and True are equal, as their keys are
        self._tile_rows = TileRowCache()
        rows, width = 2 * FIRST_ROW, spec.width
        self.arrays = KernelState(
            features=self.layout.features,
            rule=self.layout.rule,
            counters=np.zeros(1, COUNTERS),
            cells=self.layout.blank[None].repeat(rows, axis=0),
            masks=np.ones((rows, width), np.uint8),
            seen=np.zeros(rows),
            flags=np.zeros(rows, np.uint8),
            traces=np.zeros((0, *self.layout.trace_shape)),
            points=np.zeros((history.POINTS, len(history.FIELDS))),
            weights=np.zeros(width),
            partials=np.zeros(MAX_PARTIALS),
            arithmetic=np.zeros(len(ARITHMETIC)),
        )
        self.counters = self.arrays.counters[0]  # a view, which the kernel's changes show in
        self._counts = self.arrays.counters.view(np.int64).data  # the same, and ten times as quick to read
        if counters:
            self.set_counters(counters)
        self.open_journal(1)

    def set_counters(self, counters: Mapping[str, float]) -> None:
        """Replaces all counters. A missing one becomes 0."""
        self.arrays.counters[0] = tuple([counters.get(name, 0) for name in COUNTER_NAMES])
        self.counters["history_shift"] = get_history_shift(self.steps)

    def get_counters(self) -> dict[str, Any]:
        """Returns all counters by name."""
        return dict(zip(COUNTER_NAMES, self.arrays.counters.item(0)))

    @property
    def steps(self) -> int:
        """The number of transitions learned."""
        return self._counts[_STEPS]

    @property
    def states(self) -> int:
        """The number of stored rows, including those that are not cached."""
        return self._counts[_STATES]

    def use(self, spec: Spec) -> None:
        """Switches to `spec`, whose fixed settings must be the same."""
        self.flush_journal()
        self.spec, self.layout = spec, get_kernel_layout(spec)
        self.arrays = self.arrays._replace(features=self.layout.features, rule=self.layout.rule)

    # Rows

    def find(self, observation: Any, field: str = "state") -> StateRowIndices:
        """Returns the rows of `observation`, adding any that are new. A new row is stored only once it changes."""
        if binning := self.spec.binning:
            raw = self.spec.keeps_experience and encode_state_key(observation, field)
            rows = self._tile_rows.get_state_rows(binning.find_tiles(observation, field), self.get_rows)
            return self.experience.track_state(rows, raw) if raw else rows
        try:
            return self._observation_cache[observation]
        except KeyError, TypeError:
            state = self.spec.encode(observation, field)
        rows = self.get_state_rows(state)
        if not state.raw and len(self._observation_cache) < _MAX_CACHED_OBSERVATIONS and _is_immutable(observation):
            self._observation_cache[observation] = rows
        return rows

    def get_state_rows(self, state: EncodedState) -> StateRowIndices:
        """Returns the rows of `state`, adding any that are new."""
        rows = array("i", [*self.get_rows(state.keys), state.clipped])
        return self.experience.track_state(rows, state.raw) if state.raw else rows

    def peek(self, state: EncodedState) -> StateRowIndices:
        """Returns the rows of `state` for reading. An unknown key maps to the blank row, and allocates nothing."""
        return array("i", [*(self.index.get(key, BLANK_ROW) for key in state.keys), state.clipped])

    def get_rows(self, keys: Sequence[bytes]) -> list[int]:
        """Returns the row of each key, adding any that are new."""
        index = self.index
        try:
            return [index[key] for key in keys]
        except KeyError:
            self.add_missing([key for key in dict.fromkeys(keys) if key not in index])
            return [index[key] for key in keys]

    def add_missing(self, keys: Sequence[bytes]) -> None:
        """Adds a blank row for each of `keys`, which must be new."""
        first, table = len(self.keys), self.arrays
        if (needed := first + len(keys)) > len(table.flags):
            extra_count = max(needed - len(table.flags), len(table.flags) // 2)
            self.arrays = table._replace(
                **{name: _append_blank_rows(getattr(table, name), extra_count) for name in ROW_ARRAYS}
            )
        self.keys += keys
        self.index.update(zip(keys, range(first, needed)))

    def get_stored_rows(self) -> RowIndices:
        """Returns the indices of the stored rows."""
        return (np.flatnonzero(self.arrays.flags[FIRST_ROW:] & STORED) + FIRST_ROW).astype(np.int32)

    def q(self, state: StateRowIndices) -> list[float]:
        """Returns the values of `state`."""
        row = state[0] if self.spec.tilings == 1 else entry_points.average_tiles(self.arrays, state)
        values: list[float] = self.arrays.cells[row, Q].tolist()
        return values

    def is_known(self, state: StateRowIndices) -> bool:
        """Returns whether any row of `state` has a visit."""
        return any(map(self.arrays.seen.item, state[:-1]))

    # Streams

    def stream(self, name: str) -> int:
        """Returns the index of one stream's trace."""
        return self.get_stream_indices([name])[0]

    def get_stream_indices(self, names: Sequence[str]) -> list[int]:
        """Returns the index of each stream's trace. An index is valid only until other streams are requested."""
        if not self.spec.settings.trace:
            return [0] * len(names)
        streams = self.streams
        for name in names:  # first, so that eviction does not drop one of them
            if name in streams:
                streams.move_to_end(name)
        if new := [name for name in dict.fromkeys(names) if name not in streams]:
            self._add_streams(new)
        return [self.streams[name] for name in names]

    def end_streams(self, prefix: str) -> None:
        """Clears the traces of the streams whose names start with `prefix`."""
        self.arrays.traces[
            [index for name, index in self.streams.items() if name.startswith(prefix)], 0, traces.LENGTH
        ] = 0

    def _add_streams(self, names: list[str]) -> None:
        saved, stream_names = self.arrays.traces, self._stream_names
        if len(stream_names) + len(names) > _MAX_STREAMS:
            self.flush_journal()  # the journal names streams by their indices
            live = [(name, index) for name, index in self.streams.items() if saved[index, 0, traces.LENGTH]]
            latest = dict(live[-limits.MAX_OPEN_STREAMS - 1 :]) | dict(
                list(self.streams.items())[-limits.MAX_STREAMS_PER_REQUEST :]
            )
            saved, stream_names = saved[list(latest.values())], list(latest)
            self.streams = OrderedDict(zip(latest, count()))
        first = len(stream_names)
        if first + len(names) > len(saved):
            saved = np.concatenate([saved, np.zeros((max(len(names), first // 2), *self.layout.trace_shape))])
        stream_names += names
        self.arrays, self._stream_names = self.arrays._replace(traces=saved), stream_names
        self.streams.update(zip(names, count(first)))

    # Transitions that come one by one

    def open_journal(self, capacity: int) -> None:
        """Replaces the journal, which must be flushed, with one for at least `capacity` transitions."""
        # Several players may share a table, and the compiled loop checks for space only once a step.
        length = 1 << (capacity + _MAX_PLAYERS + self.spec.width - 1).bit_length() if capacity > 1 else 1
        self.journal = Journal(
            np.zeros(length, TRANSITION_DTYPE),
            np.zeros((length, 2, self.spec.tilings), np.int32),
            np.zeros((2 * length, self.spec.width), np.uint8),
            np.array([0, capacity if self.spec.settings.remember or self.spec.keeps_experience else NEVER]),
        )
        self._capacity, self._flushed_count = capacity, 0

    @property
    def written(self) -> int:
        """The number of transitions written to the journal."""
        return int(self.journal.marks[WRITTEN])

    def observe(
        self,
        state: StateRowIndices,
        action: int,
        reward: float,
        next_state: StateRowIndices | None,
        ends: bool,
        mask: Mask,
        next_mask: Mask,
        duration: float,
        weight: float,
        next_action: int,
        stream: str,
        extras: Sequence[int] = (),
        epsilon: float = AGENT_POLICY,
        rng_state: RngState = entry_points.EXAMPLE_RNG_STATE,
        may_plan: bool = True,
    ) -> int:
        """Learns one transition, given as the fields of `ValidatedTransition`.

        If the algorithm is on-policy and `next_action` is absent, it is drawn with `epsilon` and `rng_state`.
        With `may_plan`, a plan that falls due runs before this returns.

        Returns:
            The pending action to pass to the next `choose_action`, or `NO_ACTION`.

        Raises:
            InvalidRequest: A value would overflow. Nothing changed.
        """
        if self.spec.extra_fields:
            self._write_extras(extras)
        shape = self._write_raw_states(state, next_state or state) if self.spec.keeps_experience else None
        stream_index = self.stream(stream) if self.spec.traced else 0  # first, since it may replace the arrays
        while (
            result := entry_points.observe_transition(
                self.arrays,
                self.journal,
                time.time(),
                state,
                action,
                reward,
                next_state or state,
                next_state is None,
                ends,
                mask or b"",
                next_mask or b"",
                duration,
                weight,
                next_action,
                stream_index,
                epsilon,
                rng_state,
            )
        ) < DONE:
            if result != FULL:
                raise create_overflow_error(reward)
            self.handle_full_journal()
        if shape is not None and not self.spec.frozen:
            self.counters["state_shape"] = shape
            if may_plan:
                self.plan_if_due()
        return result  # type: ignore[no-any-return]

    def _write_extras(self, extras: Sequence[int]) -> None:
        self.ensure_journal_space()
        for name, index in zip(self.spec.extra_fields, extras, strict=True):
            self.journal.transitions[name][self.written % len(self.journal.transitions)] = index

    def _write_raw_states(self, state: Any, next_state: Any) -> int:
        """Puts the raw states beside the journal's next slot, and returns the hash of their shape."""
        self.ensure_journal_space()
        shape = int(self.counters["state_shape"])
        for field, rows in ("state", state), ("next_state", next_state):
            if self.spec.has_fixed_shape:
                shape = check_shape(shape, rows.raw, field)
            if rows[0] == BLANK_ROW:  # the bins changed, and `replace_rows` could not recompute it
                rows[:] = self.find(orjson.loads(rows.raw), field)
        self.experience.journal_states[self.written % len(self.journal.transitions)] = state.raw, next_state.raw
        return shape

    def ensure_journal_space(self) -> None:
        """Returns once the journal has a free slot."""
        while self.written >= self.journal.marks[LIMIT]:
            self.handle_full_journal()

    def handle_full_journal(self) -> None:
        """Frees space in the journal."""
        self.flush_journal()

    def flush_journal(self) -> None:
        """Tallies and stores the journal's pending transitions. Call it before reading `outcomes` or `experience`."""
        spec = self.spec
        if (spec.settings.remember or spec.keeps_experience) and (written := self.written) > self._flushed_count:
            if spec.keeps_experience and not spec.frozen:
                self.experience.append(spec, self.read_raw_journal(self._flushed_count, written), self.steps)
            if spec.settings.remember and not spec.frozen:
                self.outcomes |= self._tally(self.read_journal(self._flushed_count, written), None)
            # No call lies between the two changes, so Ctrl-C comes before both or after both.
            self._flushed_count, self.journal.marks[LIMIT] = written, written + self._capacity

    def remember(self, batch: Batch, names: list[bytes] | None) -> None:
        """Stores the experience and outcomes of `batch`, which completes learning it. `names` are the outcome keys."""
        if batch.raw:
            self.experience.append(self.spec, batch.raw, self.steps)
        if self.spec.settings.remember:
            self.outcomes |= self._tally(batch, names)
        self._remembered_batches += 1

    def _tally(self, batch: Batch, names: list[bytes] | None) -> outcomes.Outcomes:
        if self.untallied is None:
            return tally_outcomes(self.outcomes, batch, names)
        self.untallied.append((batch, names))
        return {}

    def read_journal(self, start: int, end: int) -> Batch:
        """Returns a copy of transitions `start` to `end`, which the ring buffer must still hold."""
        journal = self.journal
        whole = Batch(self.keys, journal.rows, journal.transitions, journal.masks, self._stream_names or [""])
        return whole.part(np.arange(start, end) % len(journal.transitions))

    def read_raw_journal(self, start: int, end: int) -> Batch:
        """Returns what `read_journal` does, as a batch to store or send: raw, if the agent keeps experience."""
        if not self.spec.keeps_experience:
            return self.read_journal(start, end)
        slots = np.arange(start, end) % len(self.journal.transitions)
        keys, rows = build_raw_rows(
            chain.from_iterable(map(self.experience.journal_states.__getitem__, slots.tolist()))
        )
        batch = Batch(keys, rows, self.journal.transitions[slots], self.journal.masks, self._stream_names or [""])
        batch.transitions["clipped"] = False
        return batch.part(slice(None))

    # Experience

    @cached_property
    def experience(self) -> ExperienceLog:
        """The raw transitions. Call `flush_journal` before reading them."""
        return ExperienceLog()

    def get_records(self) -> list[bytes]:
        """Returns the stored transitions of a table that holds all of them, oldest first."""
        self.flush_journal()
        numbers = get_record_range(self.spec, self.counters)
        return list(filter(None, map(self.experience.records.get, get_record_keys(numbers.start, numbers.stop))))

    def plan_if_due(self) -> None:
        """Calls `on_plan_due` if the table should now be rebuilt from its experience."""
        if self.on_plan_due and self.spec.is_plan_due(self.counters):
            self.on_plan_due(self)

    def replace_rows(self, source: Table, spec: Spec) -> None:
        """Takes a copy of the rows of `source`, which has the bins of `spec`, and clears all traces."""
        self.flush_journal()
        layout, index, keys = get_kernel_layout(spec), source.index.copy(), source.keys.copy()
        arrays = self.arrays._replace(
            features=layout.features,
            rule=layout.rule,
            traces=np.zeros((len(self.arrays.traces), *layout.trace_shape)),
            **{name: getattr(source.arrays, name).copy() for name in ROW_ARRAYS},
        )
        journal = self.journal._replace(rows=np.zeros((len(self.journal.rows), 2, spec.tilings), np.int32))
        live_states = list(self.experience.live_states.values())
        for state in live_states:  # the kernel checks no index, so they must be in range even after Ctrl-C
            state[:] = array("i", [BLANK_ROW] * (1 + max(spec.tilings, self.spec.tilings)))
        self.spec, self.layout, self.index, self.keys, self.arrays, self.journal, self._tile_rows = (
            spec,
            layout,
            index,
            keys,
            arrays,
            journal,
            TileRowCache(),
        )
        for state in live_states:
            with suppress(InvalidRequest):
                tile_keys, clipped, _ = spec.encode_bins(orjson.loads(state.raw), "state")
                state[:] = array("i", [*self.get_rows(tile_keys), clipped])

    # Copies

    def copy(self) -> Table:
        """Returns an independent copy."""
        self.flush_journal()
        clone = Table(self.spec)
        clone.index, clone.keys = self.index.copy(), self.keys.copy()
        clone.streams, clone._stream_names = self.streams.copy(), self._stream_names.copy()
        clone.outcomes, clone.experience.records = self.outcomes.copy(), self.experience.records.copy()
        clone.decisions = self.decisions.copy()
        clone.arrays.counters[:] = self.arrays.counters
        arrays = KernelState(self.arrays.features, *map(np.copy, self.arrays[1:]))
        clone.arrays = arrays._replace(counters=clone.arrays.counters)
        return clone

    def snapshot_rows(self, rows: Iterable[int]) -> Callable[[], None]:
        """Returns a function that restores `rows` to their current contents."""
        indices = np.fromiter(rows, np.intp)
        saved = {name: getattr(self.arrays, name)[indices] for name in ROW_ARRAYS}

        def restore() -> None:
            for name, values in saved.items():
                getattr(self.arrays, name)[indices] = values

        return restore

    @contextmanager
    def atomically(self, batch: Batch) -> Iterator[None]:
        """Undoes the learning of `batch` if the block raises, unless it is whole and its outcomes are remembered."""
        rows, stream_indices = (
            self.get_rows(batch.keys),
            self.get_stream_indices(batch.streams) if self.spec.settings.trace else [],
        )
        table = self.arrays
        counters, points, saved = table.counters.copy(), table.points.copy(), table.traces[stream_indices]
        restore = self.snapshot_rows([*rows, *saved[:, :, traces.ROWS :].clip(BLANK_ROW).astype(int).flat])
        remembered = self._remembered_batches
        try:
            yield
        except BaseException:
            if self._remembered_batches == remembered:
                restore()
                table.counters[:], table.points[:], table.traces[stream_indices] = counters, points, saved
            raise


def _append_blank_rows(values: Any, extra_count: int) -> Any:
    return np.concatenate([values, values[BLANK_ROW : BLANK_ROW + 1].repeat(extra_count, axis=0)])
