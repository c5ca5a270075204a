"""Reads a Q-table from CSV, in wide form (a column per action) or long form (a row per state and action)."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any

from pydantic_core import from_json

from tabq.agents.learner import Learner
from tabq.offline.fitting.consistency import infer_actions
from tabq.offline.logs import cells
from tabq.offline.logs.cells import Cell, ColumnParser
from tabq.offline.logs.numbers import NumberFormat, infer_number_format, normalize_number
from tabq.offline.logs.roles import ColumnNames, find_indices, format_names, normalize_name
from tabq.offline.logs.sources import LogReadOptions, LogSource, open_log
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.limits import WARM_START_VISITS
from tabq_core.schema.settings import Label
from tabq_core.schema.states import make_hashable

QTable = dict[Any, list[float]]  # by state, with NaN for an unavailable action

_STATE_NAMES = ["state", "states", "obs", "observation"]
_SAMPLE_ROWS = 1000
_NUMBER_INITIALS = tuple("-0123456789")
_SELECT_VALUES = "name the columns of Q-values with --values"
_is_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+][0-9]+)?").fullmatch
# These match normalised names.
_is_q_value = re.compile("q|q?val(ue)?s?|actionvalues?").fullmatch
_is_metadata = re.compile(
    "(unnamed[0-9]+)?|(best|greedy|optimal)(action|q|value)?|policy|argmax|maxq(value)?|statevalue|(n|num|total)?visits?(count)?"
).fullmatch
_is_statistic = re.compile(
    "q?(n|v|values?|counts?|total|sum|mean|avg|average|std|max|min|index|id|updates)(q|value)?|(n|num)?visits.+"
).fullmatch
_is_total = re.compile("(grand|sub)?totals?|sum|mean|average").fullmatch


def load_learner(
    path: Any,
    state: ColumnNames | None = None,
    values: ColumnNames = (),
    text: ColumnNames = (),
    header: ColumnNames = (),
    decimal: str | None = None,
    visits: int = WARM_START_VISITS,
    **settings: Any,
) -> Learner:
    """Creates a learner that holds the Q-table in a file.

    Args:
        path: A CSV or TSV file.
        state: The state columns. An empty name numbers the rows from 0, and None finds them by name.
        values: The columns of Q-values. By default, they are found by name.
        text: The columns to read verbatim.
        header: The names of all columns, for a file without a header.
        decimal: The decimal mark.
        visits: How many updates each value counts as.
        **settings: The learner's settings, except `actions`.

    Returns:
        A new learner.

    Raises:
        InvalidRequest: The file is malformed or ambiguous, or a setting is invalid.
    """
    if "actions" in settings:
        raise InvalidRequest("actions: must be omitted, since a table names its own actions")
    named = {"state": state or _STATE_NAMES, "action": (), "reward": values}
    with open_log(path, LogReadOptions(named, text, header, decimal)) as (log, _):
        if state is not None and not (state or header or values):
            _check_header(log.names)
        reader = _TableReader(log, state, values, text, decimal)
        actions, table = reader.read_wide() if reader.action_index is None else reader.read_long(reader.action_index)
        learner = Learner(actions, **settings)
        learner.set_q(table, visits=visits, binned=True)
        return learner


class _TableReader:
    def __init__(
        self, log: LogSource, state: ColumnNames | None, values: ColumnNames, text: ColumnNames, decimal: str | None
    ) -> None:
        self._log, self._names = log, [normalize_name(name) for name in log.names]
        self._text_indices = find_indices(log.names, text, "--text")
        self._is_export = "best" in log.names and any(name.startswith("visits_") for name in log.names)
        self._is_export &= any(name.startswith("q_") for name in log.names)
        sample = [row for *_, row in islice(log.iter_rows({"state": [0]}), _SAMPLE_ROWS)]
        if not sample:
            raise InvalidRequest("no rows; a table has one for each state")
        indices = [index for index, name in enumerate(log.names) if name or any(row[index].strip() for row in sample)]
        self._state_indices = self._find_state(indices) if state is None else find_indices(log.names, state, "--state")
        selected = find_indices(log.names, values, "--values")
        others = [index for index in indices if index not in self._state_indices]
        self.action_index = self._find_action([index for index in others if index not in selected], selected)
        self._value_indices = selected or self._find_values([index for index in others if index != self.action_index])
        numbers = (row[index] for row in sample for index in self._value_indices)
        self._number_format = infer_number_format(numbers, log.delimiter, decimal)

    def read_wide(self) -> tuple[int | list[Label], QTable]:
        names = [self._log.names[index] for index in self._value_indices]
        if all(name[:2].lower() == "q_" for name in names):
            names = [name[2:] for name in names]
        actions = [
            name if index in self._text_indices or not _is_number(name) else from_json(name)
            for index, name in zip(self._value_indices, names)
        ]
        table: QTable = {}
        for line, state, q in self._parse_rows({}):
            if table.setdefault(state, q) is not q:
                raise InvalidRequest(f"line {line}: duplicate state {truncate_repr(state)}; give each state one row")
        return len(actions) if actions == list(range(len(actions))) else actions, table

    def read_long(self, action_index: int) -> tuple[int | list[Label], QTable]:
        if len(self._value_indices) != 1 or not self._state_indices:
            raise InvalidRequest(
                f"a table with an action column needs a state and one column of values; {_SELECT_VALUES} "
                "or, for a log of steps, use `tabq fit`"
            )
        is_text = action_index in self._text_indices
        parser = ColumnParser(self._number_format, is_text)
        rows: dict[Any, dict[Label, float]] = {}
        locations: dict[Label, str] = {}
        parsers = {action_index: lambda cell: _require_value(cells.read_action(parser.parse(cell), is_text), "action")}
        for line, state, (action, q) in self._parse_rows(parsers):
            if action in rows.setdefault(state, {}):
                raise InvalidRequest(
                    f"line {line}: duplicate action {truncate_repr(action)} for the state {truncate_repr(state)}"
                )
            rows[state][action] = q
            locations.setdefault(action, f"line {line}")
        actions = infer_actions(locations, 0)
        labels = range(actions) if isinstance(actions, int) else actions
        return actions, {state: [row.get(label, math.nan) for label in labels] for state, row in rows.items()}

    def _parse_rows(self, extra_parsers: dict[int, Callable[[Cell], Any]]) -> Iterator[tuple[int, Any, list[Any]]]:
        """Yields each row's line number, its state, and its extra cells followed by its Q-values."""
        parsers: list[tuple[int, Callable[[Cell], Any]]] = [
            *((index, self._create_state_parser(index)) for index in self._state_indices),
            *extra_parsers.items(),
        ]
        value_parsers = [(index, partial(_parse_q_value, self._number_format)) for index in self._value_indices]
        size, all_parsers = len(self._state_indices), parsers + value_parsers
        for number, (line, _, row) in enumerate(self._log.iter_rows({"state": [all_parsers[0][0]]})):
            q = cells.parse_plain_numbers([row[index] for index in self._value_indices], self._number_format)
            # `read_number` refuses a value of 1e308 or more, and reads "-0" as the integer 0.
            if q and not (sum(map(abs, q)) < 1e308 and all(value or math.copysign(1, value) > 0 for value in q)):
                q = None
            parsed: list[Any] = []
            try:
                for index, parse in parsers if q else all_parsers:
                    parsed.append(parse(row[index]))
            except InvalidRequest as error:
                raise error.with_prefix(f"line {line}, column {truncate_repr(self._log.names[index])}: ") from None
            parsed += q or ()
            yield line, make_hashable(parsed[:size] if size > 1 else parsed[0]) if size else number, parsed[size:]

    def _create_state_parser(self, index: int) -> Callable[[Cell], Any]:
        is_text = index in self._text_indices
        parser, types = ColumnParser(self._number_format, is_text, is_exact=not self._is_export), set[type]()

        def parse_state(cell: Cell) -> Any:
            if self._is_export and isinstance(cell, str) and not cell.startswith(_NUMBER_INITIALS):
                return _require_value(_parse_exported_state(cell), "state")
            value = _require_value(parser.parse(cell), "state")
            if isinstance(value, str) and not is_text:
                name = normalize_name(value)
                if _is_total(name) or (types and str not in types and name in ("all", "max", "min", "count")):
                    raise InvalidRequest(
                        f"{truncate_repr(value)} may be a summary row; delete the row or, {cells.TEXT_HINT}"
                    )
            types.add(type(value))
            return value

        return parse_state

    def _find_state(self, indices: list[int]) -> list[int]:
        names = self._names
        named = [index for index in indices if names[index] in _STATE_NAMES]
        if len(named) == 1:
            return named
        # pandas writes an index without names, and reads it back as "Unnamed: 0". A second save adds row numbers.
        unnamed = list(takewhile(lambda index: re.fullmatch("((unnamed|level)[0-9]+)?", names[index]), indices))
        if unnamed and not named:
            return [index for index in unnamed if names[index]] or unnamed
        raise InvalidRequest(
            f"no unique state column among {format_names(self._log.names)}; name it with --state, "
            "or give --state '' if the rows are the states 0, 1, 2 and so on"
        )

    def _find_action(self, indices: list[int], selected: list[int]) -> int | None:
        """Returns the index of the action column of a table in long form, or None for wide form."""
        names = [self._names[index] for index in indices]
        has_q_column = any(map(_is_q_value, names))
        prefixed_count = sum(self._log.names[index][:2].lower() == "q_" for index in indices)
        if len(selected) > 1 or (prefixed_count and not has_q_column) or self._is_export:
            return None
        aliases = ("action", "actions", "act", "a") if has_q_column and len(names) == 2 else ("action", "actions")
        return next((index for index in indices if self._names[index] in aliases), None)

    def _find_values(self, indices: list[int]) -> list[int]:
        names = self._names
        if self.action_index is not None:
            return [index for index in indices if _is_q_value(names[index])] or [
                index for index in indices if not (_is_metadata(names[index]) or re.match("rew|r$", names[index]))
            ]
        prefixed = [index for index in indices if self._log.names[index][:2].lower() == "q_"]
        # A name of punctuation alone, such as "<", is an action. An unnamed column before the state is a row number.
        first_state = min(self._state_indices, default=math.inf)
        found = prefixed or [
            index
            for index in indices
            if not _is_metadata(names[index]) or (not names[index] and (self._log.names[index] or index > first_state))
        ]
        for index in () if self._is_export else found:
            is_north = names[index].removeprefix("q") == "n" and bool({"s", "qs", "y", "qy"} & set(names))
            if not self._log.names[index] or (_is_statistic(names[index]) and not is_north):
                raise InvalidRequest(
                    f"column {truncate_repr(self._log.names[index])} may not be an action; {_SELECT_VALUES}"
                )
        if not found:
            raise InvalidRequest(f"no column for an action among {format_names(self._log.names)}; {_SELECT_VALUES}")
        return found


def _check_header(names: Sequence[str]) -> None:
    """Rejects a first row that could hold Q-values, unless it is the header 0, 1, 2 that pandas writes."""
    is_numeric = all(_is_unavailable(name) or normalize_number(name) or name.lower() == "inf" for name in names)
    if is_numeric and [name for name in names if name] != list(map(str, range(sum(map(bool, names))))):
        raise InvalidRequest("the first row may be a header or values; name the actions with --header")


def _require_value(value: Any, role: str) -> Any:
    if value is None:
        raise InvalidRequest(f"the {role} is missing; fill it in or, {cells.TEXT_HINT}")
    return value


def _parse_exported_state(cell: str) -> Any:
    """Parses a cell that `export` wrote: a word verbatim, and anything else as JSON."""
    try:
        return cells.read_verbatim(cell.encode() if cell.startswith(('"', "[", "{")) else cell)
    except ValueError as error:
        raise InvalidRequest(f"broken JSON ({error})") from None


def _is_unavailable(cell: Cell) -> bool:
    return cells.is_missing(cell) or cell.strip().lower() in ("-inf", "-infinity", b"-infinity")


def _parse_q_value(number_format: NumberFormat, cell: Cell) -> float:
    if _is_unavailable(cell):
        return math.nan
    try:
        return cells.read_number(cell, number_format)
    except InvalidRequest as error:
        raise InvalidRequest(f"{error.detail}. If the column is not an action, {_SELECT_VALUES}") from None
