"""Parses a single cell as a state, action, number, flag or mask."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from tabq.offline.logs.literals import looks_like_literal, read_literal
from tabq.offline.logs.numbers import NumberFormat, normalize_number
from tabq.training.spaces import MASK_KEY, has_mask
from tabq_core.errors import InvalidRequest, truncate_repr

Cell = str | bytes  # delimited text, or a typed value encoded as JSON
# Each row's line number, section and cells. An episode never spans sections.
CellRows = Iterator[tuple[int, str, Sequence[Cell]]]

NULL = b"null"  # replaces a cell that must not be parsed

TEXT_HINT = "to read the column as it is written, name it in --text"

DISCOUNT_HINT = "if the column means something else, ignore it with --discount ''"

LOST_DIGITS_MESSAGE = (
    "lost digits when it was written as a float; log whole numbers as integers or text (in pandas, as Int64)"
)

_MISSING = {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "None", "null", "NULL", "#N/A"}
_BOOLEANS = {"true": True, "false": False}
_FLAGS = _BOOLEANS | dict.fromkeys(("t", "yes", "y"), True) | dict.fromkeys(("f", "no", "n", ""), False)

_is_abbreviated = re.compile(r"(?:^|[\s,\[(])(?:\.\.\.|…)(?:$|[\s,\])])|^[\[({].*(?:\.\.\.|…)$", re.DOTALL).search
_is_formula_error = re.compile(r"#(?:[A-Z]{3,}(?:/0)?!|NAME\?)|Err:5[0-9]{2}").fullmatch
_find_final_observation = re.compile(r"""['"](?:terminal|final)_obs(?:ervation)?['"]\s*:""").search
_is_json_number = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+(?:e[-+][0-9]+)?)?").fullmatch
_are_naturals = re.compile(r"(?:[1-9][0-9]{0,14}+,|0,)++").fullmatch
_has_only_number_characters = re.compile(r"[-+.e0-9,]+").fullmatch
# Digits that a conversion to a number would alter: 007, a hash such as 12e45, a board such as "100 200".
_is_identifier = re.compile(r"0[0-9]+|[0-9]+[eE][0-9]+|[0-9]{21,}|[0-9]+(?: [0-9]+)+").fullmatch
# An accounting-style negative, or a vector printed with decimal commas.
_is_ambiguous = re.compile(r"\([0-9.]+\)|[\[(]-?[0-9]+,[0-9]+(?:, -?[0-9]+,[0-9]+)+[\])]").fullmatch
_is_rounded = re.compile(r"[1-9][.,][0-9]{4,5}E\+1[1-9]").fullmatch  # as a spreadsheet shows a long number
_is_zero_or_one = re.compile(r"[01](?:[.,]0*)?(?:[eE]\+?0+)?").fullmatch
_find_truncation_flag = re.compile(r"""truncated\\?['"]: ?(?:np\.)?true""", re.IGNORECASE).search
# One form of each pair parses as text and the other does not, so a column must not mix them.
_CONFLICTING_FORMS = {"007": "7", "7": "007", "1:3": "c(1, 3)", "c(1, 3)": "1:3"}
_match_form = re.compile(r"(0[0-9]+$)|([0-9]+$)|(-?[0-9]+:-?[0-9]+$)|(c\()").match


class ColumnParser:
    """Parses the states or actions of one column, in a log or a saved table.

    Args:
        decimals: The file's decimal mark.
        is_text: Whether cells are read verbatim.
        is_exact: Whether a float that has lost integer digits is an error.
    """

    def __init__(self, number_format: NumberFormat, is_text: bool, is_exact: bool = True) -> None:
        self._number_format, self._is_text, self._is_exact = number_format, is_text, is_exact
        self._cell_by_form: dict[Any, str] = {}

    def parse(self, cell: Cell) -> Any:
        """Returns the value of `cell`, or None if it is missing.

        Raises:
            InvalidRequest: The cell is ambiguous, alone or together with an earlier cell.
        """
        if self._is_text:
            return read_verbatim(cell)
        value = read_value(cell, self._number_format)
        if value is not None and isinstance(cell, str) and (other := self._find_conflict(cell, value)) != cell:
            raise InvalidRequest(
                f"{truncate_repr(cell)} and the earlier {truncate_repr(other)} would not be parsed consistently; "
                f"write them one way or, {TEXT_HINT}"
            )
        if self._is_exact and _has_lost_digits(value):
            raise InvalidRequest(f"{truncate_repr(value)} {LOST_DIGITS_MESSAGE}")
        return value

    def parse_integers(self, cells: Sequence[Any]) -> list[int | None] | None:
        """Returns what `parse` would for each of `cells` if all are plain natural numbers or `NULL`, else None."""
        present = [cell for cell in cells if cell is not NULL]
        if self._is_text or self._number_format.mark != "." or not _are_naturals(_join_cells(present)):
            return None
        with suppress(InvalidRequest, ValueError):
            values = [None if cell is NULL else int(cell) for cell in cells]
            self.parse(present[-1])  # which checks and records the form that they share
            return values
        return None

    def _find_conflict(self, cell: str, value: Any) -> str:
        """Returns an earlier cell which, with `cell`, shows that the column is text. Otherwise returns `cell`."""
        text, seen = cell.strip(), self._cell_by_form
        if match := _match_form(text):
            form = list(_CONFLICTING_FORMS)[(match.lastindex or 0) - 1]
            seen[form] = cell
            return seen.get(_CONFLICTING_FORMS[form], cell)
        if text == cell or not isinstance(value, str) or len(seen) > 1000:
            return cell
        # Padding aligns cells on one side. Boards of one width, such as "XO " and " X ", have spaces on either.
        is_indented = cell[0].isspace()
        seen[is_indented, len(cell)] = cell
        opposite = seen.get((not is_indented, len(cell)), cell)
        return opposite if opposite != cell and len(cell) > 2 else seen.setdefault((text, len(cell)), cell)


def _join_cells(cells: Sequence[Any]) -> str:
    """Returns the text of `cells`, each followed by a comma. It is empty if there are none, or text and JSON."""
    try:
        return ",".join(cells) + "," if isinstance(cells[0], str) else b",".join(cells).decode() + ","
    except TypeError, IndexError:
        return ""


def parse_plain_numbers(cells: Sequence[Any], number_format: NumberFormat) -> list[float] | None:
    """Returns `cells` as floats, which may be infinite, if all are plain decimal numbers, and otherwise None."""
    is_plain = number_format.mark == "." and _has_only_number_characters(_join_cells(cells))
    try:
        return list(map(float, cells)) if is_plain else None
    except ValueError:
        return None


def _has_lost_digits(value: Any) -> bool:
    if type(value) is list:
        return any(map(_has_lost_digits, value))
    return type(value) is float and 2**53 <= abs(value) < 2**64


def read_action(value: Any, is_text: bool) -> Any:
    """Converts a parsed cell to an action label, or to None if it is missing."""
    label = value[0] if type(value) is list and len(value) == 1 else value
    if isinstance(label, list | dict):
        if is_text:
            return to_json(label).decode()
        raise InvalidRequest(f"an action must be a number or text (got {truncate_repr(value)}); {TEXT_HINT}")
    return None if label == "" else int(label) if isinstance(label, int | float) and label % 1 == 0 else label


def is_missing(cell: Cell) -> bool:
    """Returns whether `cell` is empty or a marker such as NA. Raises InvalidRequest for a spreadsheet error."""
    if isinstance(cell, bytes):
        return cell in (b"null", b"NaN", b'""')
    if _is_formula_error(text := cell.strip()):
        raise InvalidRequest(f"{truncate_repr(text)} is a spreadsheet error; correct the formula")
    return text in _MISSING


def read_verbatim(cell: Cell) -> Any:
    """Returns the text or JSON value of `cell` without inferring a type, or None if it is empty."""
    return cell or None if isinstance(cell, str) else None if cell == b"NaN" else from_json(cell)


def read_value(cell: Cell, number_format: NumberFormat) -> Any:
    """Parses a state, a component of one, or an action.

    Args:
        cell: Delimited text, or a JSON value as bytes.
        number_format: The file's number format.

    Returns:
        A JSON-compatible value, or None if the cell is missing.

    Raises:
        InvalidRequest: The cell is malformed, abbreviated or ambiguous.
    """
    if isinstance(cell, bytes):  # JSON has types, so its text stays text
        value = read_verbatim(cell)
        if isinstance(value, str):
            _check_not_abbreviated(value)
        return value
    text = cell.strip()
    if number_format.mark == "." and _is_json_number(text):
        return from_json(text)
    if is_missing(text):
        return None
    if _is_rounded(text):
        raise InvalidRequest(f"{truncate_repr(text)} {LOST_DIGITS_MESSAGE}")
    _check_not_abbreviated(text)
    if looks_like_literal(text):
        return _read_literal_cell(text)
    if _is_identifier(text) or not normalize_number(text):
        return _BOOLEANS.get(text.lower(), text)
    return _read_numeric_value(text, number_format)


def _read_numeric_value(text: str, number_format: NumberFormat) -> Any:
    if "," in text and not number_format.is_explicit:
        raise InvalidRequest(
            f"{truncate_repr(text)} could be a number or text; for a number give --decimal, and {TEXT_HINT}"
        )
    try:
        number = number_format.parse_number(text)
    except InvalidRequest as error:
        raise InvalidRequest(f"{error.detail} or, {TEXT_HINT}") from None
    return text if type(number) is int and number >= 2**64 else number


def read_number(cell: Cell, number_format: NumberFormat) -> float:
    """Parses a reward, duration, weight or Q-value.

    Args:
        cell: Delimited text, or a JSON value as bytes.
        number_format: The file's number format.

    Returns:
        A finite number.

    Raises:
        InvalidRequest: The cell is not a finite number, or its decimal mark is ambiguous.
    """
    value = _decode_cell(cell)
    if isinstance(value, str):
        number = number_format.parse_number(value)
        value = _read_scalar(value) if number is None else number
    if not isinstance(value, int | float):
        raise InvalidRequest(
            f"{truncate_repr(value)} is not a number; write one such as -0.5, with no unit or brackets"
        )
    if not -1e308 < value < 1e308:
        raise InvalidRequest(f"{truncate_repr(value)} is not a finite number; correct it")
    return float(value)


def read_flag(cell: Cell) -> bool:
    """Returns `cell` as a boolean, false if it is empty. Raises InvalidRequest for any other value."""
    value = _decode_cell(cell)
    if value is None:
        return False
    if isinstance(value, str):
        value = value[0] == "1" if _is_zero_or_one(value) else _FLAGS.get(value.lower(), _read_scalar(value))
    if value not in (0, 1):
        raise InvalidRequest(f"{truncate_repr(value)} is not a flag; write true or false, or 1 or 0")
    return bool(value)


def read_mask(cell: Cell) -> list[Any]:
    """Returns the flags in `cell`, or an empty list if it is missing. `Spec.mask` validates their count."""
    if is_missing(cell):
        return []
    value = _decode_cell(cell)
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if looks_like_literal(value):
        flags = _unbox_value(read_value(value, NumberFormat()))
        return flags if isinstance(flags, list) else [flags]
    items = re.split(r"\s*[\s,;|]\s*", value) if value.strip("01") else list(value)
    if "" in items:
        raise InvalidRequest(f"{truncate_repr(value)} has an empty item; write a flag for each action")
    return [read_flag(item) for item in items]


def extract_mask(cell: Cell) -> list[Any]:
    """Returns the mask embedded in a PettingZoo-style observation `cell`, or an empty list."""
    try:
        value = read_value(cell, NumberFormat())
    except InvalidRequest:  # parsing it as a state reports the error
        return []
    flags = value[MASK_KEY] if has_mask(value) else None
    return flags if isinstance(flags, list) else [] if flags is None else [flags]


def reports_time_limit(cell: Cell) -> bool:
    """Returns whether the `info` in `cell` has a true `TimeLimit.truncated`."""
    return bool(_find_truncation_flag(cell.decode() if isinstance(cell, bytes) else cell))


def read_discount(cell: Cell, number_format: NumberFormat) -> bool | None:
    """Returns whether a dm_env `discount` cell marks a termination, or None if it is missing."""
    if is_missing(cell):
        return None
    with suppress(InvalidRequest):
        if (discount := read_number(cell, number_format)) in (0, 1):
            return discount == 0
    raise InvalidRequest(
        f"must be 0 where the task terminated and 1 elsewhere (got {truncate_repr(_decode_cell(cell))}); "
        f"{DISCOUNT_HINT}"
    )


def extract_final_observation(cell: Cell) -> Cell:
    """Returns, as JSON, the observation that an autoreset wrapper put in an `info` cell, or null."""
    info = _decode_cell(cell)
    text = info if isinstance(info, str) else to_json(info).decode()
    if not (match := _find_final_observation(text)):
        return b"null"
    try:
        return to_json(read_literal(text[match.end() :], is_prefix=True))
    except ValueError as error:
        raise InvalidRequest(f"cannot read the final observation: {error}; write it as JSON") from None


def _check_not_abbreviated(text: str) -> None:
    if ("..." in text or "…" in text) and _is_abbreviated(text):
        raise InvalidRequest(
            f"{truncate_repr(text)} was shortened with '...' when it was printed; "
            f"log whole values, such as array.tolist(), or, {TEXT_HINT}"
        )


def _decode_cell(cell: Cell) -> Any:
    value = _unbox_value(from_json(cell)) if isinstance(cell, bytes) else cell
    return value.strip() if isinstance(value, str) else value


def _unbox_value(value: Any) -> Any:
    return _unbox_value(value[0]) if isinstance(value, list) and len(value) == 1 else value


def _read_scalar(text: str) -> Any:
    """Parses text such as `True`, `[0.5]` or `tensor(0.5)`. Other text is returned unchanged."""
    if looks_like_literal(text) and not _is_ambiguous(text):
        return _unbox_value(_read_literal_cell(text))
    return _BOOLEANS.get(text.lower(), text)


def _read_literal_cell(text: str) -> Any:
    try:
        if _is_ambiguous(text):
            raise ValueError("the notation is ambiguous")
        return read_literal(text)
    except ValueError as error:
        raise InvalidRequest(f"cannot read {truncate_repr(text)}: {error}; write it as JSON or, {TEXT_HINT}") from None
