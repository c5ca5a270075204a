"""The export's lines for rows."""

import math
from typing import Any

import numpy as np
import orjson
from pydantic import TypeAdapter

from tabq_core.errors import create_export_error, truncate_repr
from tabq_core.formats import json_columns
from tabq_core.formats.state_keys import KeyChecker, read_key
from tabq_core.kernel.state import FIRST_ROW, MASKED, PRESET, STORED, VISITS, Floats, Q, RowIndices
from tabq_core.schema.states import encode_state_key
from tabq_core.schema.validation import validate_json
from tabq_core.tables.rows import RowJson, get_row_fields
from tabq_core.tables.table import Table
from tabq_core.text_columns import TextColumn

_TOLERANCE = 1e-6  # relative, for accumulated rounding errors
_ROW = TypeAdapter[Any](RowJson)
_FIELDS = ("state", "q", "visits", "mask", "best", "preset", "candidates", "binned")
_POLICIES = ("policy", "average_policy")


def write_rows(table: Table, rows: RowIndices) -> bytes:
    """Return the lines for the `rows` of `table`."""
    best, fields = get_row_fields(table, rows)
    distinct_best, best_codes = np.unique(best, return_inverse=True)
    labels = [orjson.dumps(table.spec.actions[action]) for action in distinct_best.tolist()]
    texts = {name: json_columns.format_array(values[where]).scatter(where) for name, (values, where) in fields.items()}
    columns = {
        "state": TextColumn.from_list(list(map(table.keys.__getitem__, rows.tolist()))),
        "q": json_columns.format_array(table.arrays.cells[rows, Q]),
        "visits": json_columns.format_array(table.arrays.cells[rows, VISITS].astype(np.int64)),
        "mask": texts.pop("mask").replace_empty(b"null"),
        "best": TextColumn.from_list(labels)[best_codes],
    }
    return json_columns.join_objects(columns | texts)


def read_rows(blank: Table, lines: TextColumn, checker: KeyChecker) -> tuple[Table, RowIndices]:
    """Return a table of the rows in `lines`, for an agent like `blank`, and their indices.

    Raises:
        ValueError, InvalidRequest: A line is not as `write_rows` spells a valid row. `read_row` then decides.
    """
    table, width = Table(blank.spec), blank.spec.width
    columns = json_columns.split_objects(lines, [*_FIELDS, *table.layout.columns])
    checker.check_keys(columns["state"])
    table.add_missing(columns["state"].to_list())
    for label in columns["best"].factorize()[0].to_list():
        table.spec.index(orjson.loads(label))
    if {*columns["preset"].factorize()[0].to_list(), *columns["binned"].factorize()[0].to_list()} - {b"", b"true"}:
        raise ValueError("`preset` or `binned` is not true")
    json_columns.parse_flags(columns["candidates"][columns["candidates"].is_present], width)

    rows = slice(FIRST_ROW, len(table.keys))
    cells, masks = table.arrays.cells[rows], table.arrays.masks[rows]
    cells[:, Q] = json_columns.parse_numbers(columns["q"], (width,))
    cells[:, VISITS] = json_columns.parse_counts(columns["visits"], width)
    for name, column in table.layout.columns.items():
        where = columns[name].is_present if name == "guide" else slice(None)
        cells[where, column] = json_columns.parse_numbers(columns[name][where], table.layout.blank[column].shape)
    is_masked = ~columns["mask"].equals(b"null")
    masks[is_masked] = json_columns.parse_flags(columns["mask"][is_masked], width)
    if not masks.any(axis=1).all() or not _is_clearly_consistent(cells, table.layout.columns):
        raise ValueError("a mask is empty, or an algorithm's columns may be inconsistent")
    table.arrays.seen[rows] = cells[:, VISITS].sum(axis=1)
    table.arrays.flags[rows] = STORED | MASKED * is_masked | PRESET * columns["preset"].is_present
    return table, table.get_stored_rows()


@np.errstate(all="ignore")
def _is_clearly_consistent(cells: Floats, columns: dict[str, Any]) -> bool:
    """Return whether all rows pass `_check_algorithm_columns` with half its tolerance."""
    errors = [np.abs(cells[:, columns[name]].sum(axis=1) - 1) for name in _POLICIES if name in columns]
    errors += [-cells[:, columns[name]] for name in _POLICIES if name in columns]
    if "twins" in columns:
        twins = cells[:, columns["twins"]]
        errors.append(np.abs((twins / 2).sum(axis=1) - cells[:, Q]) / np.abs(twins).max(axis=1, initial=1e-300))
    return all((error <= _TOLERANCE / 2).all() for error in errors)


def read_row(table: Table, line: bytes) -> tuple[bytes, RowJson]:
    """Return the key and the row in `line`. Raises `InvalidRequest` if it does not fit `table`."""
    parsed, width, columns = validate_json(_ROW, line), table.spec.width, table.layout.columns
    table.spec.mask(parsed["mask"])
    is_valid = len(parsed["q"]) == len(parsed["visits"]) == width and columns.keys() - {"guide"} <= parsed.keys()
    for name in parsed.keys() - RowJson.__annotations__.keys():
        is_valid = is_valid and name in columns and _has_shape(parsed[name], table.layout.blank[columns[name]].shape)
    if not is_valid:
        raise create_export_error(f"the row does not fit an agent of {width} actions and this algorithm")
    _check_algorithm_columns(parsed)
    # Earlier releases let `set_q` store a row under any key, and their exports must still open.
    is_only_preset = parsed.get("preset") and not any(parsed["visits"])
    key = encode_state_key(parsed["state"]) if is_only_preset else read_key(table.spec, parsed["state"], "state")
    return key, parsed


def _check_algorithm_columns(row: dict[str, Any]) -> None:
    for name in _POLICIES:
        if name in row and (min(row[name]) < -_TOLERANCE or abs(sum(map(float, row[name])) - 1) > _TOLERANCE):
            raise create_export_error(f"{name}: must be probabilities that sum to 1 (got {truncate_repr(row[name])})")
    for q, first, second in zip(row["q"], *row.get("twins", ([], []))):
        if abs(first / 2 + second / 2 - q) > _TOLERANCE * max(abs(first), abs(second), 1e-300):
            raise create_export_error(f"q: must be the mean of `twins` (got {q} for {first} and {second})")


def _has_shape(value: Any, shape: tuple[int, ...]) -> bool:
    if not shape:
        return (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**1023)
    return type(value) is list and len(value) == shape[0] and all(_has_shape(item, shape[1:]) for item in value)
