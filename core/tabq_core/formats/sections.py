"""The registry of sections: the keyed collections that make up an agent besides its settings, counters and curve.

The export format and the service's store both iterate over `SECTIONS`, so a new section is one entry there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
import orjson
from pydantic import Field, TypeAdapter, with_config

from tabq_core.batches import experience
from tabq_core.formats import decision_lines, format_1, outcome_lines, row_lines
from tabq_core.formats.state_keys import KeyChecker
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.schema.transitions import State, Transition, validate_transition
from tabq_core.schema.validation import STRICT, validate_json
from tabq_core.tables.experience_log import check_shape
from tabq_core.tables.rows import copy_rows, put_rows
from tabq_core.tables.streams import Trace, get_trace, put_trace, validate_trace
from tabq_core.tables.table import Table
from tabq_core.text_columns import TextColumn

BULK_PAGE_FACTOR = 4  # a page of short fields may have this many times the section's page size


@dataclass(frozen=True)
class Section:
    """A mapping from fields to non-empty byte strings. In Redis it is one hash, and in an export one line per field.

    Attributes:
        name: Names the Redis key, the `Table` attribute that holds the fields, and the count in an export's header.
            It must not start with another section's name.
        write_lines: Converts a page to its lines in an export.
        from_json: Validates an export line, and returns its field and value.
        read_lines: Returns the page in many lines, faster than `from_json` does. It may raise `ValueError` or
            `InvalidRequest` for any lines, which then go to `from_json`.
        migrate: Converts a page that an earlier release stored in Redis.
    """

    name: str
    write_lines: Callable[[Spec, Any], bytes]
    from_json: Callable[[Table, bytes], tuple[Any, Any]]
    read_lines: Callable[[Table, TextColumn, KeyChecker], Any] | None = None
    migrate: Callable[[dict[bytes, bytes]], dict[bytes, bytes]] = lambda page: page

    def get_fields(self, table: Table) -> dict[Any, Any]:
        """Return the fields that `table` holds. The dict is created on first use, and changed in place."""
        fields: dict[Any, Any] = vars(table).setdefault(self.name, {})
        return fields

    def get_page_size(self, spec: Spec) -> int:
        """Return the number of fields to read or write at a time."""
        return get_page_size(1)

    def count_fields(self, table: Table) -> int:
        """Return the number of fields in `table`."""
        return len(self.get_fields(table))

    def paginate(self, table: Table) -> Iterator[Any]:
        """Return the fields of `table`, a page at a time."""
        items, size = iter(self.get_fields(table).items()), BULK_PAGE_FACTOR * self.get_page_size(table.spec)
        return iter(lambda: dict(islice(items, size)), {})

    def build_page(self, spec: Spec, fields: dict[Any, Any]) -> Any:
        """Return the page of `fields`, which are results of `from_json`."""
        return fields

    def put_page(self, table: Table, page: Any) -> None:
        """Add the fields of `page` to `table`."""
        self.get_fields(table).update(page)


class _RowSection(Section):
    """Rows are held in the table's arrays. A page is a table and the indices of some of its rows."""

    def get_page_size(self, spec: Spec) -> int:
        return get_page_size(spec.values_per_row)

    def count_fields(self, table: Table) -> int:
        return len(table.get_stored_rows())

    def paginate(self, table: Table) -> Iterator[Any]:
        rows, size = table.get_stored_rows(), BULK_PAGE_FACTOR * self.get_page_size(table.spec)
        return ((table, rows[first : first + size]) for first in range(0, len(rows), size))

    def build_page(self, spec: Spec, fields: dict[Any, Any]) -> Any:
        table = Table(spec)
        return table, np.array(put_rows(table, fields), np.int32)

    def put_page(self, table: Table, page: Any) -> None:
        source, rows = page
        copy_rows(source, rows, table)


class _StreamSection(Section):
    """Traces are held in the table's arrays, and expire from Redis. A page maps stream names to traces."""

    def get_page_size(self, spec: Spec) -> int:
        return get_page_size(spec.width)

    def get_fields(self, table: Table) -> dict[Any, Any]:
        return {name: trace for name in table.streams if (trace := get_trace(table, name))}

    def put_page(self, table: Table, page: dict[Any, Any]) -> None:
        for name, trace in page.items() if table.spec.settings.trace else ():
            put_trace(table, name, trace)


class _ExperienceSection(Section):
    """A field is a transition's number."""

    def get_fields(self, table: Table) -> dict[Any, Any]:
        return table.experience.records


def get_page_size(width: int) -> int:
    """Return the number of rows of `width` actions in a page, which blocks neither Redis nor a worker for long."""
    return max(1, min(1000, 50_000 // width))


def create_line_writer(to_json: Callable[[Spec, Any, Any], Any]) -> Callable[[Spec, Any], bytes]:
    """Return a section's `write_lines`, given a function from a field and its value to the object on its line."""
    return lambda spec, page: b"".join(
        [orjson.dumps(to_json(spec, *item), option=orjson.OPT_APPEND_NEWLINE) for item in page.items()]
    )


def get_persistent_sections() -> list[Section]:
    """Return the sections that have a Redis hash of their own, `ROWS` first."""
    return [section for section in SECTIONS.values() if section is not STREAMS]


@with_config(STRICT)
class _StreamJson(TypedDict):
    stream: Annotated[str, Field(max_length=512)]
    states: list[State]
    entries: list[list[float]]


@with_config(STRICT)
class _RecordJson(Transition):
    number: Annotated[int, Field(ge=0, le=2**53)]
    stream: NotRequired[Annotated[str, Field(max_length=512)]]


_RECORD, _STREAM = TypeAdapter[Any](_RecordJson), TypeAdapter[Any](_StreamJson)


def _stream_to_json(spec: Spec, name: str, trace: Trace) -> dict[str, Any]:
    return {"stream": name, "states": list(map(orjson.Fragment, trace.keys)), "entries": trace.entries.tolist()}


def _read_stream(table: Table, line: bytes) -> tuple[str, Trace]:
    parsed = validate_json(_STREAM, line)
    return parsed["stream"], validate_trace(
        table, [encode_state_key(state) for state in parsed["states"]], parsed["entries"]
    )


def _record_to_json(spec: Spec, number: bytes, record: bytes) -> dict[str, Any]:
    fields = experience.record_to_json(spec, record)
    return {"number": int(number)} | {name: value for name, value in fields.items() if value is not None}


def _read_record(table: Table, line: bytes) -> tuple[bytes, bytes]:
    parsed = validate_json(_RECORD, line)
    number, stream = parsed.pop("number"), parsed.pop("stream", "")
    transition = validate_transition(table.spec, encode_state_key, **parsed)
    if table.spec.has_fixed_shape:
        for field, key in ("state", transition.state), ("next_state", transition.next_state or transition.state):
            table.counters["state_shape"] = check_shape(table.counters["state_shape"], key, field)
    numbers = attrgetter("action", "reward", "ends", "duration", "weight", "next_action")(transition)
    masks = (mask and list(mask) for mask in (transition.mask, transition.next_mask))
    return b"%d" % number, experience.pack_record(
        transition.state, transition.next_state or b"", *numbers, *masks, stream
    )


ROWS = _RowSection("rows", lambda spec, page: row_lines.write_rows(*page), row_lines.read_row, row_lines.read_rows)
OUTCOMES = Section(
    "outcomes",
    outcome_lines.write_outcomes,
    outcome_lines.read_outcome,
    outcome_lines.read_outcomes,
    format_1.migrate_tallies,
)
STREAMS = _StreamSection("streams", create_line_writer(_stream_to_json), _read_stream)
EXPERIENCE = _ExperienceSection("experience", create_line_writer(_record_to_json), _read_record)
DECISIONS = Section("decisions", create_line_writer(decision_lines.field_to_json), decision_lines.read_field)
# In the order of an export's lines. Append new sections.
SECTIONS: dict[str, Section] = {section.name: section for section in (ROWS, OUTCOMES, STREAMS, EXPERIENCE, DECISIONS)}
