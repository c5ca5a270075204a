"""Builds transitions from rows, by determining each row's next state and episode."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

from tabq.offline.logs.autoreset import AUTORESET_LAYOUTS, check_autoreset, remove_autoreset
from tabq.offline.logs.row_parser import Row, RowParser
from tabq_core.errors import InvalidRequest

MAX_ROWS_IN_MEMORY = 20_000
_drop_action = partial(replace, action=None, reward=None)
_LAYOUT_MESSAGE = (
    "only some episodes begin with a state alone; give --layout after if a row holds the state that its action led to, "
    "or else --layout before"
)


class _LatestRows:
    """The latest row of each episode. Any episode can resume later, so overflow spills to disk."""

    def __init__(self) -> None:
        self.recent: dict[str, Row] = {}
        self._database = sqlite3.connect("")  # a temporary file, created lazily
        self._database.execute("CREATE TABLE rows (episode TEXT PRIMARY KEY, row BLOB)")

    def swap_row(self, row: Row) -> Row | None:
        """Stores `row` and returns the previous row of its episode, if any."""
        previous = self.recent.get(row.episode)
        if previous is None and len(self.recent) == MAX_ROWS_IN_MEMORY:
            unfinished = ((name, pickle.dumps(item)) for name, item in self.recent.items() if not item.terminated)
            self._database.executemany("INSERT INTO rows VALUES (?, ?)", unfinished)
            self.recent = {}
        if previous is None and self._database.total_changes:
            for (packed,) in self._database.execute("SELECT row FROM rows WHERE episode = ?", [row.episode]).fetchall():
                self._database.execute("DELETE FROM rows WHERE episode = ?", [row.episode])
                previous = pickle.loads(packed)
        self.recent[row.episode] = row
        return previous

    def iter_unfinished(self) -> Iterator[Row]:
        spilled = (pickle.loads(packed) for (packed,) in self._database.execute("SELECT row FROM rows"))
        return (row for rows in (spilled, self.recent.values()) for row in rows if not row.ends)

    def close(self) -> None:
        self._database.close()


class TransitionBuilder:
    """Builds transitions, and counts episodes, runs of consecutive transitions, and unflagged gaps between runs.

    Args:
        parser: The log's row parser.
        layout: The `layout` option, or None to infer it.
        episode_end: How an unflagged last row ends, or None to infer it.
    """

    def __init__(self, parser: RowParser, layout: str | None, episode_end: str | None) -> None:
        self.episode_count = self.run_count = self.gap_count = 0
        self.layout, self._parser, self._is_explicit = layout, parser, layout is not None
        self.joins_rows = "next_state" not in parser.role_indices
        self._has_episode_ids = bool({"episode", "first"} & parser.role_indices.keys()) or parser.lines_are_episodes
        # If a column flags terminations, an unflagged last row is a truncation.
        lacks_end_flags = (
            self._has_episode_ids and not {"terminated", "done", "continues", "discount"} & parser.role_indices.keys()
        )
        self.last_rows_terminate = self.joins_rows and (episode_end == "terminated" if episode_end else lacks_end_flags)

    def build_transitions(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Fills in each row's next state, run and elapsed time.

        Args:
            rows: The parsed rows, in file order.

        Returns:
            The rows that are complete transitions.

        Raises:
            InvalidRequest: The layout is ambiguous, or rows are out of order.
        """
        if self.layout in AUTORESET_LAYOUTS:
            rows = remove_autoreset(rows, self._parser, self.layout)
        elif not self.joins_rows and self.layout != "before":
            rows = chain(check_autoreset(rows, self._parser), rows)
        if "first" in self._parser.role_indices:
            rows = _split_episodes(rows)
        if not self.joins_rows:
            return self._link_transitions(rows)
        if first := next(rows, None):
            rows = chain([first], rows)
            if self.layout is None and _is_reset(first) and not first.ends:
                self.layout = "after"
        return self._join_rows(self._shift_rows(rows) if self.layout == "after" else rows)

    def _link_transitions(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Assigns runs to rows that have a next-state column."""
        with closing(_LatestRows()) as latest:
            for row in rows:
                if (previous := latest.swap_row(row)) and not previous.ends:
                    if previous.next_state == row.state:
                        _continue_run(previous, row)
                    else:
                        self.gap_count += 1
                if row.ends:
                    self.episode_count += 1
                    del latest.recent[row.episode]
                if row.terminated or not row.ends or row.next_state is not None:
                    yield self._assign_run(row)
            self.episode_count += sum(self._has_episode_ids for _ in latest.iter_unfinished())

    def _join_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Takes each row's next state from the following row of its episode."""
        with closing(_LatestRows()) as latest:
            for row in rows:
                previous = latest.swap_row(row)
                if row.action is None and row.reward is None:  # a final observation
                    if (
                        previous
                        and previous.action is not None
                        and not (previous.terminated or previous.has_final_state)
                    ):
                        self.episode_count += not previous.ends
                        previous.terminated = row.terminated or (
                            self.last_rows_terminate and not row.ends | previous.ends
                        )
                        previous.ends = True
                        yield self._set_next_state(previous, row)
                    row.ends |= self.layout is not None or previous is not None
                    continue
                if previous and not previous.ends:
                    if previous.action is None and previous.reward is None:
                        raise InvalidRequest(f"{self._parser.locate('action', previous.line)}: {_LAYOUT_MESSAGE}")
                    yield self._set_next_state(previous, row)
                    _continue_run(previous, row)
                self.episode_count += row.ends
                if row.terminated or row.has_final_state or row.action is None:  # missing cells are rejected later
                    yield self._assign_run(row)
            for row in (row for row in latest.iter_unfinished() if row.action is not None):
                self.episode_count += self._has_episode_ids or self.last_rows_terminate
                if self.last_rows_terminate:
                    yield self._assign_run(replace(row, terminated=True, ends=True))

    def _shift_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Converts the layout `after` to the layout `before`."""
        with closing(_LatestRows()) as latest:
            for row in rows:
                previous = latest.swap_row(row)
                if previous is None or previous.ends:
                    if not (self._is_explicit or _is_reset(row)):
                        raise InvalidRequest(f"{self._parser.locate('action', row.line)}: {_LAYOUT_MESSAGE}")
                elif _is_reset(row):
                    yield _drop_action(previous)
                else:
                    previous.line, previous.action, previous.reward = row.line, row.action, row.reward
                    previous.duration, previous.terminated, previous.ends = row.duration, row.terminated, row.ends
                    self._check_order(previous, row)
                    yield previous
                    if row.ends and not row.terminated:
                        if row.has_final_state:
                            row.state, row.mask = row.next_state, row.next_mask
                        yield _drop_action(row)
            yield from map(_drop_action, latest.iter_unfinished())

    def _set_next_state(self, previous: Row, row: Row) -> Row:
        if not previous.ends:
            self._check_order(previous, row)
        previous.next_state, previous.next_mask, previous.next_line = row.state, row.mask, row.line
        return self._assign_run(previous)

    def _check_order(self, previous: Row, row: Row) -> None:
        self._parser.check_boundary(previous, row)
        if row.step is not None and previous.step is not None and row.step <= previous.step:
            raise InvalidRequest(
                f"{self._parser.locate('step', row.line)}: step {row.step:g} follows step {previous.step:g} of the "
                "same episode; sort the rows, name the columns that identify episodes with --episode, "
                "or turn this check off with --step ''"
            )

    def _assign_run(self, row: Row) -> Row:
        if row.run is None:
            row.run, self.run_count = self.run_count, self.run_count + 1
        return row


def _split_episodes(rows: Iterable[Row]) -> Iterator[Row]:
    """Starts a new episode at each row that is flagged as first."""
    suffixes: dict[str, str] = {}
    for count, row in enumerate(rows):
        if row.is_first:
            suffixes[row.episode] = f"@{count}"
        row.episode += suffixes.pop(row.episode, "") if row.terminated else suffixes.get(row.episode, "")
        yield row


def _continue_run(previous: Row, row: Row) -> None:
    row.run, row.elapsed = previous.run, previous.elapsed + (previous.duration or 1)


def _is_reset(row: Row) -> bool:
    return row.action is None and not row.reward
