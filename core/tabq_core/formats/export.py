"""Export format 2: a header line, a line for each field of each section, and an end line."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import numpy as np
import orjson
from pydantic import BeforeValidator, Field, TypeAdapter, with_config

from tabq_core import limits
from tabq_core.errors import Error, InvalidRequest, create_export_error, truncate_repr
from tabq_core.formats import format_1
from tabq_core.formats.line_reader import LineReader
from tabq_core.formats.sections import BULK_PAGE_FACTOR, SECTIONS, Section, get_persistent_sections
from tabq_core.formats.state_keys import KeyChecker
from tabq_core.kernel.history import FIELDS, POINTS
from tabq_core.kernel.state import COUNTERS, Floats
from tabq_core.schema.settings import Settings, create_settings
from tabq_core.schema.spec import Spec
from tabq_core.schema.validation import STRICT, read_json, unbox_scalar, validate
from tabq_core.tables.history import count_points
from tabq_core.tables.table import Table, get_history_shift

NAME, VERSION = "tabq-export", 2
DERIVED_COUNTERS = ("states", "history_shift")
_END = {"end": True}

# The header always counts these sections. It counts any other, under the section's name, only if that has fields.
_COUNT_FIELDS = {"rows": "states", "outcomes": "outcomes", "streams": "streams"}

Page = tuple[str, Any]  # a section's name, and some of its fields
Count = Annotated[int, Field(ge=0, le=2**53)]


@dataclass
class Contents:
    """An agent without its sections, and the number of fields in each."""

    settings: Settings
    counters: dict[str, Any] = field(default_factory=dict)
    points: Floats = field(default_factory=lambda: np.empty(0))
    sizes: dict[str, int] = field(default_factory=dict)


def _parse_count(value: Any) -> Any:
    """Unbox the header's `states`, which `validate` wraps in a list because of its name."""
    value = unbox_scalar(value)
    return int(value) if type(value) is float and value.is_integer() else value


@with_config(STRICT)
class _HeaderJson(TypedDict):
    format: str
    version: int
    settings: dict[str, Any]
    counters: dict[str, int | float]
    history: Annotated[list[dict[str, float | None]], Field(max_length=POINTS)]
    states: Annotated[Count, BeforeValidator(_parse_count)]
    outcomes: Count
    streams: Annotated[int, Field(ge=0, le=32 * limits.MAX_STREAMS_PER_REQUEST)]


_HEADER, _SIZES = TypeAdapter(_HeaderJson), TypeAdapter(dict[str, Count])


def export_table(table: Table) -> Iterator[bytes]:
    """Return the chunks of the export of `table`, which must hold the whole agent."""
    table.flush_journal()
    sizes = {name: section.count_fields(table) for name, section in SECTIONS.items()}
    pages = ((name, page) for name, section in SECTIONS.items() for page in section.paginate(table))
    return write_export(Contents(table.spec.settings, table.get_counters(), table.arrays.points, sizes), pages)


def import_table(chunks: Iterable[bytes]) -> Table:
    """Return the table in the export `chunks`. Raises `InvalidRequest` if it is malformed or incomplete."""
    contents, pages = read_export(chunks)
    table = Table(Spec(contents.settings), contents.counters | {"states": contents.sizes["rows"]})
    table.arrays.points[: len(contents.points)] = contents.points
    for name, page in pages:
        SECTIONS[name].put_page(table, page)
    if any(section.count_fields(table) != contents.sizes[section.name] for section in get_persistent_sections()):
        raise create_duplicate_error()
    return table


def create_duplicate_error() -> InvalidRequest:
    """Return the error for an export in which a section repeats a field."""
    return create_export_error("a state or an outcome is in the file twice; export the agent again")


def write_export(contents: Contents, pages: Iterable[Page]) -> Iterator[bytes]:
    """Yield the chunks of an export. `pages` must be in the order of `SECTIONS`."""
    spec = Spec(contents.settings)
    yield _encode_line(
        {
            "format": NAME,
            "version": VERSION,
            "settings": contents.settings.model_dump(),
            "counters": {name: value for name, value in contents.counters.items() if name not in DERIVED_COUNTERS},
            **{
                _COUNT_FIELDS.get(name, name): size
                for name in SECTIONS
                if (size := contents.sizes.get(name, 0)) or name in _COUNT_FIELDS
            },
            # A sum that overflowed only draws a curve, and is written as null.
            "history": [
                dict(zip(FIELDS, sums)) for sums in contents.points[: count_points(contents.counters["steps"])].tolist()
            ],
        }
    )
    for section_name, page in pages:
        if page:
            yield SECTIONS[section_name].write_lines(spec, page)
    yield _encode_line(_END)


def read_export(chunks: Iterable[bytes]) -> tuple[Contents, Iterator[Page]]:
    """Parse an export's header, and return it with an iterator over the pages.

    Args:
        chunks: The export's bytes, split anywhere.

    Raises:
        InvalidRequest: The header is malformed. The iterator raises it for a malformed or incomplete remainder.
    """
    lines = LineReader(chunks)
    line_number, line = next(lines, (1, b""))
    try:
        header = read_json(line)
    except InvalidRequest as error:
        if error.code != "invalid_json":
            raise
        if NAME.encode() in line and next(lines, None):
            raise create_export_error(f"line {line_number}: {error.detail.replace(' line 1 ', ' ')}") from None
        header = None
    if type(header) is not dict or header.get("format") != NAME:
        raise create_export_error(
            "line 1: this is not a whole tabq export; make one with `tabq export AGENT`, as JSON Lines. "
            "`tabq import` also takes a Q-table, in a file whose name ends in .csv"
        )
    if (version := header.get("version")) not in (1, VERSION):
        is_newer = isinstance(version, int) and version > VERSION
        cause = (
            "the file needs a newer one"
            if is_newer
            else f"`version` must be such a number (got {truncate_repr(version)})"
        )
        raise create_export_error(f"line 1: this tabq reads export formats 1 and {VERSION}; {cause}")
    try:
        contents = _parse_header(header)
    except Error as error:
        raise error.with_prefix("line 1: ") from None
    return contents, _read_pages(contents, lines)


def _parse_header(header: dict[str, Any]) -> Contents:
    try:
        steps = int(header["counters"]["steps"])
        if header["version"] == 1:
            header = format_1.migrate_export_header(header, count_points(steps), get_history_shift(steps))
    except KeyError, TypeError, ValueError, OverflowError:
        raise create_export_error("counters: they or the history are incomplete; export the agent again") from None
    sizes = validate(_SIZES, {name: header.pop(name, 0) for name in SECTIONS if name not in _COUNT_FIELDS})
    parsed: Any = validate(_HEADER, header)
    sizes |= {name: parsed[count_field] for name, count_field in _COUNT_FIELDS.items()}
    counters = dict.fromkeys(COUNTERS.names or (), 0)
    for name, value in parsed["counters"].items():
        is_integer = name in counters and COUNTERS[name].kind == "i"
        if (
            name not in counters
            or (is_integer and not (0 <= value <= 2**53 and value % 1 == 0))
            or abs(value) >= 2**1024
        ):
            raise create_export_error(
                f"counters.{name[:64]}: {'out of range' if name in counters else 'unknown to this tabq'}"
            )
        counters[name] = int(value) if is_integer else float(value)  # type: ignore[assignment]
    if len(parsed["history"]) != count_points(steps):
        raise create_export_error(f"history: {steps:,} steps need {count_points(steps)} points; export the agent again")
    points = np.array([[point.get(name) for name in FIELDS] for point in parsed["history"]], float)
    return Contents(create_settings(parsed["settings"]), counters, points.reshape(-1, len(FIELDS)), sizes)


def _read_pages(contents: Contents, lines: LineReader) -> Iterator[Page]:
    table = Table(Spec(contents.settings))
    checker = KeyChecker(table.spec)
    for name, section in SECTIONS.items():
        remaining = contents.sizes[name]
        while remaining:
            page, line_count = _read_page(section, table, lines, remaining, checker)
            yield name, page
            remaining -= line_count
    line_number, line = next(lines, (0, b""))
    if not orjson.dumps(_END).startswith(last := b"".join(line.split())):
        raise create_export_error(
            f'line {line_number}: the export should end here, with {{"end":true}}; export the agent again'
        )
    if last != orjson.dumps(_END):
        raise _create_truncated_error()
    if extra := next(lines, None):
        raise create_export_error(f"line {extra[0]}: the export had already ended; import one agent at a time")


def _read_page(
    section: Section, table: Table, lines: LineReader, max_count: int, checker: KeyChecker
) -> tuple[Any, int]:
    """Return the next page of `section`, and its number of lines, which is from 1 to `max_count`."""
    page_size = section.get_page_size(table.spec)
    if section.read_lines and len(block := lines.peek_lines(min(max_count, BULK_PAGE_FACTOR * page_size))):
        with suppress(ValueError, InvalidRequest):
            page = section.read_lines(table, block, checker)
            lines.skip_lines(block)
            return page, len(block)
    fields, line_count = {}, min(max_count, page_size)
    for _ in range(line_count):
        line_number, line = next(lines, (0, b""))
        try:
            name, value = section.from_json(table, line)
        except Error as error:
            is_last = next(lines, None) is None
            raise (_create_truncated_error() if is_last else error.with_prefix(f"line {line_number}: ")) from None
        fields[name] = value
    return section.build_page(table.spec, fields), line_count


def _create_truncated_error() -> InvalidRequest:
    return create_export_error("the file was cut short, or lines are missing; export the agent again")


def _encode_line(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
