"""An agent as a file: its export, or its table as CSV."""

import codecs
import csv
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import orjson

from tabq.data.codec import parse_spec
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.schema.validation import read_json

Target = str | os.PathLike[str] | IO[bytes]
ExportReader = Callable[[Callable[[Iterator[bytes]], None]], None]  # an agent's `_read_export`

_WORDS = re.compile(r"[^\W\d][\w ]*")
_READ_AS_A_VALUE = re.compile(
    r"(true|false|na|nan|null|none|inf)$|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\D*\d", re.I
)


def export_agent(read_export: ExportReader, target: Target, format: str | None, masked: bool) -> None:
    """Write an agent's export. A path is replaced only once the whole export has arrived.

    Args:
        read_export: Passes the export's chunks to a function, and does so again if it retries.
        target: A path, or a binary file.
        format: "jsonl" or "csv". None infers it from the path.
        masked: In CSV, whether to omit the values of actions that cannot be chosen.

    Raises:
        InvalidRequest: `format` is unknown, or `target` is not a file in an existing directory.
    """
    format = format or ("csv" if str(target).lower().endswith(".csv") else "jsonl")
    if format not in ("jsonl", "csv"):
        raise InvalidRequest(f"format: must be 'jsonl' or 'csv' (got {truncate_repr(format)})")
    with _open_target(target) as output:
        if format == "jsonl" and output is not target:
            read_export(partial(_overwrite_file, output))
            return
        with open_export(read_export, rows_only=format == "csv") as lines:
            if format == "csv":
                _write_csv(lines, codecs.getwriter("utf-8-sig")(output), masked)  # the mark is how Excel knows UTF-8
            else:
                shutil.copyfileobj(lines, output)


@contextmanager
def open_export(read_export: ExportReader, rows_only: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file that holds an export. With `rows_only`, it may end anywhere after the last row."""
    with tempfile.TemporaryFile() as file:
        read_export(lambda chunks: _overwrite_file(file, _take_rows(chunks) if rows_only else chunks))
        file.seek(0)
        yield file


def _overwrite_file(file: IO[bytes], chunks: Iterator[bytes]) -> None:
    if file.tell():  # after any truncation, ext4 would write the file to disk on closing it
        file.seek(0)
        file.truncate()
    file.writelines(chunks)


def _take_rows(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the `chunks` of an export up to the one that completes its last row."""
    header, line_count = b"", 0
    for chunk in chunks:
        yield chunk
        header += b"" if line_count else chunk
        if not line_count and b"\n" in chunk:
            row_count = orjson.loads(header.partition(b"\n")[0])["states"]
        if (line_count := line_count + chunk.count(b"\n")) and line_count > row_count:
            return


def get_visible_values(row: dict[str, Any], fill_value: Any) -> list[Any]:
    """Return the Q-values of `row`, with `fill_value` for each action that cannot be its `best`."""
    candidates = row.get("candidates") or row["mask"]
    return (
        [value if flag else fill_value for value, flag in zip(row["q"], candidates)] if candidates else list(row["q"])
    )


@contextmanager
def _open_target(target: Target) -> Iterator[IO[bytes]]:
    """An export that fails leaves an earlier file of that name as it was."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidRequest(f"{target}: not a file in a directory that exists")
    with tempfile.TemporaryDirectory(prefix=".tabq-", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        with temporary_path.open("wb") as file:
            yield file
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)


def _write_csv(lines: IO[bytes], text: codecs.StreamWriter, masked: bool) -> None:
    header = orjson.loads(lines.readline())
    labels = parse_spec({"id": "", **header}, ignore_unknown=True).actions
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["state", *(f"{part}_{label}" for part in ("q", "visits") for label in labels), "best"])
    for row in map(orjson.loads, islice(lines, header["states"])):
        values = get_visible_values(row, None) if masked else row["q"]
        writer.writerow([_format_cell(row["state"]), *values, *row["visits"], _format_cell(row["best"])])


def parse_state_cell(cell: Any) -> Any:
    """Return the state that a CSV `cell` encodes."""
    return read_json(cell.encode()) if type(cell) is str and not _WORDS.fullmatch(cell) else cell


def _format_cell(value: Any) -> Any:
    """Text that a spreadsheet might take for a formula, number or date is written as JSON, quotes and all."""
    if type(value) in (int, float):
        return value if abs(value) < 1e15 else f"[{value}]"  # the same state, with no digit rounded away
    if type(value) is str and _WORDS.fullmatch(value) and not _READ_AS_A_VALUE.match(value):
        return value
    return orjson.dumps(value).decode()
