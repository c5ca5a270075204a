"""Transposes transitions into chunks of columns."""

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import Any

from tabq.offline.logs.cells import TEXT_HINT
from tabq.offline.logs.row_parser import PARSE_CHUNK_ROWS, Row, RowParser
from tabq.offline.logs.transition_builder import TransitionBuilder
from tabq_core.errors import InvalidRequest

Columns = dict[str, list[Any]]  # by the fields of a `Row`

_BASE_FIELDS = ("state", "action", "reward", "next_state", "terminated", "ends", "line", "next_line", "run", "elapsed")
_MISSING_HINTS = dict.fromkeys(("state", "action"), f" or, {TEXT_HINT}") | {"reward": "", "weight": ""}
_MISSING_HINTS["next_state"] = ", or mark the row in a column named `terminated` if the task ended there"


def read_columns(parser: RowParser, builder: TransitionBuilder) -> Iterator[Columns]:
    """Reads all transitions with a nonzero weight.

    Args:
        parser: The log's row parser.
        builder: The log's transition builder.

    Yields:
        Chunks of up to `parser.chunk_rows` transitions.

    Raises:
        InvalidRequest: A required cell is missing or invalid.
    """
    transitions = builder.build_transitions(parser.iter_rows())
    if "weight" in parser.role_indices:
        transitions = (row for row in transitions if row.weight != 0)
    optional = [name for name in ("mask", "next_mask", "duration", "weight") if parser.get_source_names(name)]
    while columns := _transpose_rows(islice(transitions, parser.chunk_rows), [*_BASE_FIELDS, *optional]):
        for name, hint in _MISSING_HINTS.items():
            for index, value in enumerate(columns[name] if None in columns.get(name, ()) else ()):
                if value is None and not (name == "next_state" and columns["terminated"][index]):
                    location = locate_cell(parser, columns, name, index)
                    raise InvalidRequest(f"{location}: the {name.replace('_', ' ')} is missing; fill it in{hint}")
        yield columns


def _transpose_rows(rows: Iterator[Row], names: list[str]) -> Columns:
    columns: Columns = {}
    while chunk := list(islice(rows, PARSE_CHUNK_ROWS)):
        for name in names:
            columns.setdefault(name, []).extend(map(attrgetter(name), chunk))
    return columns


def locate_cell(parser: RowParser, columns: Columns, field: str, index: int) -> str:
    """Formats the source location of `columns[field][index]` for an error message."""
    return parser.locate(field, (field.startswith("next_") and columns["next_line"][index]) or columns["line"][index])
