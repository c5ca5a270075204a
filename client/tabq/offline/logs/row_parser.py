"""Parses a log's cells into rows, one column at a time, with a cache of repeated cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice, pairwise, repeat
from operator import add, itemgetter
from typing import Any

from tabq.offline.logs import cells, roles
from tabq.offline.logs.cells import Cell, ColumnParser
from tabq.offline.logs.json_source import JsonSource
from tabq.offline.logs.numbers import infer_number_format
from tabq.offline.logs.sources import LogReadOptions, LogSource
from tabq.training.spaces import has_mask, remove_mask
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.schema.settings import Settings
from tabq_core.schema.states import make_hashable

_NUMERIC_ROLES = ("reward", "duration", "weight")
PARSE_CHUNK_ROWS = 200  # with larger chunks, garbage collection doubles the run time
_SAMPLE_ROWS = 1000
_MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES = 25_000, 2**23


@dataclass(slots=True)
class Row:
    """A parsed row, with None for a missing cell. `TransitionBuilder` sets `next_line`, `run` and `elapsed`."""

    line: int
    episode: str
    step: float | None
    state: Any
    action: Any
    reward: float | None
    next_state: Any
    mask: Any
    next_mask: Any
    duration: float | None
    weight: float | None
    terminated: bool
    ends: bool
    is_first: bool
    cells: Sequence[Cell]
    has_final_state: bool = False
    next_line: int | None = None
    run: int | None = None
    elapsed: float = 0.0


class RowParser:
    """Assigns a log's columns to roles, and parses its rows.

    Args:
        log: The open log.
        options: The read options.
        settings: The agent's settings.
        has_actions: Whether `settings` holds the agent's actions; otherwise the log determines them.

    Raises:
        InvalidRequest: The columns are missing or ambiguous.
    """

    def __init__(self, log: LogSource, options: LogReadOptions, settings: Settings, has_actions: bool) -> None:
        try:
            indices, text_indices = (
                roles.match_columns(log.names, options.named),
                roles.find_indices(log.names, options.text, "--text"),
            )
        except InvalidRequest as error:
            if log.delimiter and roles.score_header(log.names, options.named) < 2:
                error = InvalidRequest(f"{error.detail}. If there is no header, name every column: --header a,b,c")
            raise error.with_prefix(f"{log.unit} {log.header_line}: " if log.header_line else "") from None
        self._log, self.role_indices, self.row_count = log, indices, 0
        if isinstance(log, JsonSource):
            log.choose_layout(indices, options.layout)
        self.lines_are_episodes = isinstance(log, JsonSource) and log.has_list_fields and "next_state" not in indices
        sample = [row for *_, row in islice(log.iter_rows(indices), _SAMPLE_ROWS)]
        self.chunk_rows = max(
            1, min(_MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES * len(sample) // sum(map(len, chain(" ", *sample))))
        )
        numeric = [index for role in _NUMERIC_ROLES for index in indices.get(role, [])]
        self._number_format = infer_number_format(
            (row[index] for row in sample for index in numeric), log.delimiter, options.decimal
        )
        self._labels, self._is_binned = (
            set(settings.action_labels if has_actions else ()),
            settings.bins not in (None, "none"),
        )
        pairs = zip(indices["state"], indices.get("next_state", indices["state"]))
        self.state_is_text = [state in text_indices or next_state in text_indices for state, next_state in pairs]
        self._action_is_text = indices["action"][0] in text_indices
        self._state_parsers = [
            ColumnParser(self._number_format, item, not self._is_binned) for item in self.state_is_text
        ]
        self._action_parser = ColumnParser(self._number_format, self._action_is_text, not self._is_binned)
        self.stream_indices = [
            index for index in roles.find_stream_columns(log.names) if index in indices.get("episode", ())
        ]
        self._boundary_indices = [
            index
            for index in roles.find_boundary_columns(log.names)
            if log.names[index] in self.get_ignored_names() and "episode" not in options.named
        ]
        # Unless the caller names them, masks are in the states' columns if the first state holds one.
        masks_named = bool(options.named.keys() & {"mask", "next_mask"})
        may_embed_mask = sample and not masks_named and self.state_is_text == [False]
        self._has_embedded_masks = bool(may_embed_mask and cells.extract_mask(sample[0][indices["state"][0]]))
        if self._has_embedded_masks:
            indices |= {
                role.replace("state", "mask"): indices[role] for role in ("state", "next_state") if role in indices
            }
        self._expects_masks = masks_named or "mask" in indices
        if "discount" in indices and "discount" not in options.named:
            self._check_discount(sample)

    def _check_discount(self, sample: list[Sequence[Cell]]) -> None:
        """Rejects a `discount` column whose zeros are inside episodes, as those of a price discount are."""
        indices, (discount,) = self.role_indices.get("episode", []), self.role_indices["discount"]
        if indices == self.stream_indices:
            return
        for previous, row in pairwise(sample):
            if previous[discount].strip() in ("0", "0.0", b"0", b"0.0") and all(previous[i] == row[i] for i in indices):
                raise InvalidRequest(
                    f"column {truncate_repr(self._log.names[discount])} is 0 before an episode's last row; "
                    "if 0 marks a "
                    f"termination, name it with --discount; {cells.DISCOUNT_HINT}"
                )

    def get_column_names(self) -> dict[str, list[str]]:
        """Returns the column names of each role."""
        return {role: [self._log.names[index] for index in found] for role, found in self.role_indices.items()}

    def get_ignored_names(self) -> list[str]:
        """Returns the names of the columns that have no role."""
        used = set(chain(*self.role_indices.values()))
        return [name for index, name in enumerate(self._log.names) if name and index not in used]

    def get_source_names(self, role: str) -> list[str]:
        """Returns the columns that supply `role`. A next state or mask may come from the following row."""
        return self.get_column_names().get(role if role in self.role_indices else role.removeprefix("next_"), [])

    def locate(self, role: str, line: int) -> str:
        """Formats `line` and the columns of `role` for an error message."""
        names = self.get_source_names(role)
        return f"{self._log.unit} {line}, column{'s' * (len(names) > 1)} {roles.format_names(names)}"

    def check_boundary(self, previous: Row, row: Row) -> None:
        """Raises InvalidRequest if an ignored column suggests that two rows belong to different episodes."""
        for index in self._boundary_indices:
            if previous.cells[index] != row.cells[index]:
                raise InvalidRequest(
                    f"{self._log.unit} {row.line}, column {truncate_repr(self._log.names[index])}: it "
                    "changes within what "
                    "would be one episode; name every column that identifies an episode with --episode ('' for none), "
                    "or a column of flags with --first or --done"
                )

    def iter_rows(self) -> Iterator[Row]:
        """Yields the parsed rows in file order. Raises InvalidRequest, with the location, for an invalid cell."""
        parsers: dict[str, Callable[..., Any]] = {
            "episode": _parse_episode,
            "step": self._parse_step,
            "state": self._parse_state,
            "action": self._parse_action,
            "mask": self._parse_mask,
            "info": cells.reports_time_limit,
            **dict.fromkeys(_NUMERIC_ROLES, self._parse_number),
            **dict.fromkeys(("terminated", "truncated", "done", "continues", "first"), cells.read_flag),
            "discount": partial(cells.read_discount, number_format=self._number_format),
        }
        sizes = {} if self._is_binned else {"state": None}  # unbounded: the agent stores every state anyway
        parsers = {role: lru_cache(sizes.get(role, 2**14))(parse) for role, parse in parsers.items()}
        end_roles = [role for role in roles.END_ROLES if role in self.role_indices] or ["done"]
        resolve_flags = lru_cache(lambda *flags: _resolve_end_flags(dict(zip(end_roles, flags))))
        rows = self._log.iter_rows(self.role_indices | {"boundary": self._boundary_indices})
        while chunk := list(islice(rows, PARSE_CHUNK_ROWS)):
            lines, sections, table = zip(*chunk)
            self.row_count += len(lines)
            column = partial(self._parse_column, parsers, lines)
            flags = list(map(resolve_flags, *(column(table, role) for role in end_roles)))
            if None in flags:
                location = self.locate("discount", lines[flags.index(None)])
                raise InvalidRequest(
                    f"{location}: 0 marks a termination, but the row is not done; {cells.DISCOUNT_HINT}"
                )
            terminated, ends = zip(*flags)
            # The next state and next mask of a terminated row are not parsed.
            blank = [cells.NULL] * len(self._log.names)
            next_cells = (
                [blank if is_terminal else row for row, is_terminal in zip(table, terminated)]
                if any(terminated)
                else table
            )
            parsed = map(
                Row,
                lines,
                map(add, sections, column(table, "episode")) if "episode" in self.role_indices else sections,
                *(column(table, role) for role in ("step", "state", "action", "reward")),
                column(next_cells, "next_state"),
                column(table, "mask"),
                column(next_cells, "next_mask"),
                *(column(table, role) for role in ("duration", "weight")),
                terminated,
                ends,
                column(table, "first"),
                table,
            )
            yield from map(self._apply_final_state, parsed) if ends != terminated else parsed

    def _apply_final_state(self, row: Row) -> Row:
        """Gives a truncated row the observation that an autoreset replaced, if the log holds it."""
        role = "final_state" if "final_state" in self.role_indices else "info"
        if row.terminated or not row.ends or role not in self.role_indices:
            return row
        parts = [row.cells[index] for index in self.role_indices[role]]
        try:
            if role == "info":
                parts = [cells.extract_final_observation(parts[0])]
            if (state := self._parse_state(*parts)) is None:
                return row
            if role == "info" and self._log.delimiter and any(self.state_is_text) and type(state) is not str:
                raise InvalidRequest("--text needs the final observation in its own column; name it with --final-state")
            row.next_state, row.has_final_state = state, True
            row.next_mask = self._parse_mask(*parts) if self._has_embedded_masks else None
        except InvalidRequest as error:
            raise error.with_prefix(f"{self.locate(role, row.line)}: ") from None
        return row

    def _parse_column(self, parsers: dict[str, Any], lines: Sequence[int], table: Sequence[Any], role: str) -> Any:
        if role not in self.role_indices:
            return repeat(None, len(lines))
        parts = [list(map(itemgetter(index), table)) for index in self.role_indices[role]]
        # Rewards seldom repeat, and the cache of a large table's states is slower than `int`.
        if role == "reward" and (rewards := cells.parse_plain_numbers(parts[0], self._number_format)):
            return rewards
        is_whole_state = role in ("state", "next_state") and len(parts) == 1
        if is_whole_state and (states := self._state_parsers[0].parse_integers(parts[0])):
            return states
        values: list[Any] = []
        try:
            values.extend(map(parsers[role.removeprefix("next_")], *parts))
        except InvalidRequest as error:
            raise error.with_prefix(f"{self.locate(role, lines[len(values)])}: ") from None
        return values

    def _parse_state(self, *parts: Cell) -> Any:
        values = list(map(ColumnParser.parse, self._state_parsers, parts))
        if None in values:
            return None
        state = values if len(values) > 1 else values[0]
        if has_mask(state) and not self.state_is_text[0]:
            if not self._expects_masks:
                raise InvalidRequest(
                    "this observation holds a mask, and the first did not; give it one, or ignore them with --mask ''"
                )
            state = remove_mask(state)
        return make_hashable(state)

    def _parse_action(self, cell: Cell) -> Any:
        if isinstance(cell, str) and cell.strip() in self._labels:
            return cell.strip()
        return cells.read_action(self._action_parser.parse(cell), self._action_is_text)

    def _parse_number(self, cell: Cell) -> float | None:
        return None if cells.is_missing(cell) else cells.read_number(cell, self._number_format)

    def _parse_step(self, cell: Cell) -> float | None:
        """Returns None for a non-numeric step, which is used only to check the order of rows."""
        with suppress(InvalidRequest):
            return self._parse_number(cell)
        return None

    def _parse_mask(self, *parts: Cell) -> tuple[Any, ...] | None:
        if self._has_embedded_masks:
            flags = cells.extract_mask(parts[0])
        elif len(parts) == 1 or all(map(cells.is_missing, parts)):
            flags = cells.read_mask(parts[0])
        else:
            flags = list(map(cells.read_flag, parts))
        if len(flags) == 1 and len(self._labels) != 1:
            raise InvalidRequest(
                "a mask has a flag for each action, and this has one; if the column is 0 where the task ended, "
                "name it with --continues, or else leave it out with --mask ''"
            )
        return tuple(flags) or None


def _resolve_end_flags(flags: dict[str, bool | None]) -> tuple[bool, bool] | None:
    """Returns whether the task terminated and whether the episode ended, or None if `flags`, by role, conflict."""
    terminated, truncated, done, continues, zero_discount, timed_out = map(flags.get, roles.END_ROLES)
    if zero_discount and not truncated and (done is False or continues):
        return None
    truncated, done = bool(truncated or timed_out), bool(done) or continues is False
    if terminated is None:
        terminated = done and not truncated if zero_discount is None else zero_discount
    return terminated, terminated or truncated or done


def _parse_episode(*parts: Cell) -> str:
    if any(map(cells.is_missing, parts)):
        raise InvalidRequest("the episode is missing; fill it in on every row, or leave it out with --episode ''")
    return repr([part.strip() for part in parts])
