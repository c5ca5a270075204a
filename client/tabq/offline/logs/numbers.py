"""Parses numbers with a decimal point or comma, and optional thousands separators."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tabq_core.errors import InvalidRequest, truncate_repr


def _compile_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    integer_part = (
        rf"[0-9]+|[1-9][0-9]{{0,2}}(?P<group>[{grouping}'\u2019 \xa0\u202f])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*"
    )
    return re.compile(rf"[-+]?(?:(?:{integer_part})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_PATTERNS = {".": _compile_pattern(".", ","), ",": _compile_pattern(",", ".")}


def normalize_number(text: str) -> dict[str, str]:
    """Returns `text` in Python's syntax, for each decimal mark under which it is a valid number."""
    text = text.replace("\u2212", "-")
    return {
        mark: (text.replace(match["group"], "") if match["group"] else text).replace(",", ".")
        for mark, pattern in _PATTERNS.items()
        if (match := pattern.fullmatch(text))
    }


@dataclass(frozen=True)
class NumberFormat:
    """A file's number format.

    Args:
        mark: The decimal mark, or None if it is unknown.
        is_explicit: Whether the caller gave the mark.
    """

    mark: str | None = "."
    is_explicit: bool = False

    def parse_number(self, text: str) -> int | float | None:
        """Parses a number.

        Args:
            text: A stripped cell.

        Returns:
            The number, or None if `text` is not one under either mark.

        Raises:
            InvalidRequest: `text` uses the other mark, or is ambiguous.
        """
        found = normalize_number(text)
        if not found:
            return None
        if self.mark and self.mark not in found:
            raise InvalidRequest(
                f"{truncate_repr(text)} does not have the decimal mark {self.mark!r}; "
                "write all numbers one way, and state the mark with --decimal"
            )
        # An inferred mark may resolve 1,234 to a fraction, but never to 1234.
        if len(set(found.values())) > 1 and not (self.is_explicit or (self.mark and self.mark in text)):
            raise InvalidRequest(
                f"{truncate_repr(text)} could be {' or '.join(found.values())}; "
                "state the decimal mark with --decimal . or --decimal ,"
            )
        normalized = found[self.mark or next(iter(found))]
        return int(normalized) if len(normalized) < 300 and normalized.lstrip("+-").isdigit() else float(normalized)


def infer_number_format(numbers: Iterable[str | bytes], delimiter: str, mark: str | None) -> NumberFormat:
    """Determines a file's number format.

    Args:
        numbers: Sample cells. The first that is valid under only one mark decides.
        delimiter: The file's delimiter.
        mark: The caller's decimal mark, which takes precedence.

    Returns:
        The format.
    """
    for number in () if mark else numbers:
        if isinstance(number, str) and len(marks := normalize_number(number.strip())) == 1:
            return NumberFormat(next(iter(marks)))
    # Locales that delimit with semicolons write 1234 as 1.234.
    return NumberFormat(mark or (None if delimiter == ";" else "."), mark is not None)
