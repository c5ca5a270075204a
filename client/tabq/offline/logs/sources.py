"""Reads column names and rows of cells from delimited text, JSON or a DataFrame."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count, islice, repeat
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import to_json

from tabq.offline.logs.cells import Cell, CellRows
from tabq.offline.logs.json_source import JsonSource, is_blank_or_comment
from tabq.offline.logs.literals import looks_like_literal
from tabq.offline.logs.roles import (
    ColumnNames,
    IndicesByRole,
    NamesByRole,
    find_indices,
    format_names,
    normalize_name,
    score_header,
    split_names,
)
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.schema.states import to_plain_value

CHOICES = {
    "decimal": (".", ","),
    "episode_end": ("terminated", "truncated"),
    "layout": ("before", "after", "lists", "next-step-autoreset", "same-step-autoreset"),
}
_DELIMITERS = ",;\t| "
_PADDING = " \t\xa0\ufeff"  # concatenated logs contain byte-order marks
_FRAME_ROWS = 10_000
_HEAD_LINES = 200  # the number of lines searched for the header


@dataclass(frozen=True)
class LogReadOptions:
    """Options for reading a log.

    Args:
        named: The column names that the caller gave, by role.
        text: The columns to read verbatim.
        header: The names of all columns, for a file without a header.
        decimal: The decimal mark.
        episode_end: How an episode's unflagged last row ends.
        layout: How rows correspond to steps.

    Raises:
        InvalidRequest: An option has an invalid value.
    """

    named: NamesByRole
    text: ColumnNames = ()
    header: ColumnNames = ()
    decimal: str | None = None
    episode_end: str | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        for option, choices in CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                raise InvalidRequest(f"{option}: must be one of {format_names(choices)} (got {truncate_repr(value)})")
        for role, names in self.named.items():
            if not isinstance(names, Iterable):
                hint = "; the discount factor is `gamma`" if role == "discount" else ""
                raise InvalidRequest(
                    f"{role}: must be a column name or a list of them (got {truncate_repr(names)}){hint}"
                )


class DelimitedSource:
    """A CSV-like file, whose delimiter and header line are detected.

    Args:
        file: The open file.
        head: Its first lines.
        options: The read options.
    """

    unit = "line"

    def __init__(self, file: TextIO, head: list[str], options: LogReadOptions) -> None:
        self._file = file
        self.header_line, self.delimiter, self.names = _find_header(head, options)
        first = head[max(self.header_line - 1, 0)]
        lines = [line for line in head[self.header_line :] if self.delimiter in line and not line.startswith("#")]
        self._is_spaced = self.delimiter + " " in first
        # A space after every delimiter belongs to the delimiter. Any other belongs to the cell.
        has_gap = self._is_spaced and all(
            self.delimiter + " " in line for line in lines if line.strip(_DELIMITERS + "\r\n")
        )
        self._gap = re.compile(rf'("[^"]*")|([{self.delimiter}])(?: +(?="){"| " * has_gap})')
        body = self._create_reader(head[self.header_line :])
        sample = [row for row in body if "".join(row).strip() and not row[0].startswith("#")]
        self._normalized_header = [normalize_name(name) for name in self.names if name]
        if sample and all(len(row) == len(self.names) + 1 for row in sample):
            if not any(row[-1].strip() for row in sample):
                self.names.append("")
            elif _has_row_names([row[0] for row in sample], first, self.delimiter):
                self.names.insert(0, "")
        self._first_is_text = 0 in find_indices(self.names, options.text, "--text")

    def _create_reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.delimiter == " ":
            lines = (line.strip() + "\n" for line in lines)
        elif self._is_spaced:
            lines = (self._gap.sub(r"\1\2", line) for line in lines)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.delimiter == " ", strict=strict)

    def iter_rows(self, role_indices: IndicesByRole) -> CellRows:
        """Yields the data rows. `role_indices` needs a state. Raises InvalidRequest for a malformed row."""
        self._file.seek(0)
        reader = self._create_reader(islice(self._file, self.header_line, None), strict=True)
        width, state_index, line, section = len(self.names), role_indices["state"][0], self.header_line + 1, ""
        name = self.names[state_index]
        try:
            for cells in reader:
                is_regular = (
                    len(cells) == width and cells[state_index].strip(_PADDING) not in ("", name) and "#" not in cells[0]
                )
                if is_regular or self._is_data(line, cells):
                    yield line, section, cells
                elif self._is_header(cells):  # concatenated logs
                    section = str(line)
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise InvalidRequest(f"line {line}: {error}; check the quotes in this row") from None

    def _is_header(self, cells: list[str]) -> bool:
        return [normalize_name(cell) for cell in cells if cell.strip(_PADDING)] == self._normalized_header

    def _is_data(self, line: int, cells: list[str]) -> bool:
        if not "".join(cells).strip() or self._is_header(cells):
            return False
        has_all_cells, first = len(cells) == len(self.names), cells[0].lstrip()
        if first.startswith("#") and not self._first_is_text:
            if not has_all_cells or re.match(r"#+( \w|$)", first) or not "".join(cells[1:]).strip():
                return False
            raise InvalidRequest(
                f"line {line}, column {truncate_repr(self.names[0])}: {truncate_repr(first)} could start a "
                "comment or be a value; "
                "put a space after the # of a comment, or name the column in --text"
            )
        if not has_all_cells and not (first.startswith("#") and len(cells) == 1):
            raise InvalidRequest(
                f"line {line}: {len(cells)} cell(s), but the header has {len(self.names)}; give each row a cell "
                f"for every column, and put quotes around cells that contain {self.delimiter!r}"
            )
        return has_all_cells


class FrameSource:
    """A pandas DataFrame. Values keep their types, except that a printed array is parsed as in a file."""

    delimiter, unit, header_line = "", "row", None

    def __init__(self, frame: Any) -> None:
        self._frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
        self.names = list(map(str, self._frame.columns))

    def iter_rows(self, role_indices: IndicesByRole) -> CellRows:
        """Yields the rows, with only the cells in `role_indices` filled."""
        selected = set(chain(*role_indices.values()))
        for start in range(0, len(self._frame), _FRAME_ROWS):
            part = self._frame.iloc[start : start + _FRAME_ROWS]
            columns = [
                self._encode_cells(part.iloc[:, index]) if index in selected else repeat(b"")
                for index in range(len(self.names))
            ]
            yield from zip(count(start), repeat(""), zip(*columns))

    @staticmethod
    def _encode_cells(column: Any) -> list[Cell]:
        return [
            value
            if type(value) is str and looks_like_literal(value)
            else to_json(_to_plain(value), fallback=to_plain_value)
            for value in column.to_numpy(object, na_value=None).tolist()
        ]


def _to_plain(value: Any) -> Any:
    """Converts dates and durations as `state_key` does; `to_json` would format them differently."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return list(map(_to_plain, value))
    if isinstance(value, dict):
        return {name: _to_plain(item) for name, item in value.items()}
    with suppress(TypeError):
        return _to_plain(to_plain_value(value))
    return value


LogSource = DelimitedSource | JsonSource | FrameSource


@contextmanager
def open_log(source: Any, options: LogReadOptions) -> Iterator[tuple[LogSource, Callable[[], float]]]:
    """Opens a log, and prefixes the path to any InvalidRequest raised in the `with` block.

    Args:
        source: A file path or a pandas DataFrame.
        options: The read options.

    Returns:
        A context manager for the source and a function that returns the fraction read.

    Raises:
        InvalidRequest: The source is empty, unseekable, or not valid UTF-8, gzip or CSV.
    """
    if hasattr(source, "iloc"):
        yield FrameSource(source), lambda: 1.0
        return
    if not isinstance(source, str | PathLike):
        raise InvalidRequest(f"a log is a file's path or a pandas DataFrame (got {type(source).__name__})")
    path = Path(source)
    try:
        with path.open("rb") as raw_file:
            if not raw_file.seekable():
                raise InvalidRequest("a pipe cannot be read twice; save the log to a file")
            content = gzip.GzipFile(fileobj=raw_file) if path.suffix.lower() == ".gz" else raw_file
            with io.TextIOWrapper(content, "utf-8-sig", newline="") as file:
                yield _create_source(file, options), lambda: raw_file.tell() / path.stat().st_size
    except UnicodeDecodeError:
        problem = "not UTF-8 text; save it as CSV, TSV or JSON Lines in UTF-8 (in a spreadsheet, 'CSV UTF-8')"
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        problem = f"not a whole gzip file ({error}); compress it again"
    except csv.Error as error:
        problem = f"{error}; check the quotes in the first rows"
    except InvalidRequest as error:
        problem = error.detail
    else:
        return
    raise InvalidRequest(f"{path}: {problem}", "invalid_log")


def _create_source(file: TextIO, options: LogReadOptions) -> LogSource:
    head = list(islice(file, _HEAD_LINES))
    first = next((line for line in head if not is_blank_or_comment(line)), None)
    if first is None:
        raise InvalidRequest("no header and no rows; a log has a row for each step")
    if options.header or not re.match(r"\s*(\{|\[\s*(\{|$))", first):
        return DelimitedSource(file, head, options)
    return JsonSource(file, is_single_document=first.strip() == "{" or first.lstrip().startswith("["))


def _find_header(head: list[str], options: LogReadOptions) -> tuple[int, str, list[str]]:
    """Returns the line number, delimiter and names of the first line with the best header score."""
    if header_names := split_names([], options.header):
        delimiters = (
            delimiter for _, delimiter, cells in _iter_header_candidates(head) if len(cells) == len(header_names)
        )
        return 0, next(delimiters, ","), header_names

    def rank_candidate(candidate: tuple[int, str, list[str]]) -> tuple[Any, ...]:
        line, delimiter, names = candidate
        # Words in a title or a comment must not outrank a real header.
        is_comment, name_count = head[line - 1][0] == "#", sum(map(bool, names))
        return score_header(names, options.named), delimiter != " ", not is_comment, name_count > 1

    return max(_iter_header_candidates(head), key=rank_candidate)


def _iter_header_candidates(head: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    for line, text in enumerate(head, 1):
        for delimiter in _DELIMITERS:
            content_line = (
                text.strip().removeprefix("# ") if delimiter == " " else text.removeprefix("# ")
            )  # numpy.savetxt
            if delimiter in content_line or delimiter == ",":
                with suppress(csv.Error):
                    names = next(csv.reader([content_line], delimiter=delimiter, skipinitialspace=True), [])
                    yield line, delimiter, [name.strip() for name in names]


def _has_row_names(first_cells: list[str], header: str, delimiter: str) -> bool:
    """Returns whether the extra cell is a row name from R's write.table, rather than a decimal comma."""
    if header.startswith('"'):
        return len(set(first_cells)) == len(first_cells) and (delimiter != "," or first_cells[0] == "1")
    return delimiter != "," and first_cells == [str(number + 1) for number in range(len(first_cells))]
