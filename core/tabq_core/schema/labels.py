"""Labels: the numbers or strings that name actions."""

import math
from typing import Annotated, Any

from pydantic import PlainValidator

from tabq_core import limits
from tabq_core.errors import truncate_repr

Label = int | float | str


def validate_label(value: Any) -> Label:
    """Returns `value` in canonical form, or raises `ValueError` if it is not a label."""
    if type(value) is float and value.is_integer():
        value = int(value)
    if (
        (type(value) is int and abs(value) < 2**63)
        or (type(value) is float and math.isfinite(value))
        or (type(value) is str and len(value) <= 256)
    ):
        return value
    raise ValueError(f"a label is a 64-bit number or a string of up to 256 characters (got {truncate_repr(value)})")


def _validate_labels(value: Any) -> int | list[Label]:
    items = value if type(value) is list else [value]
    if 0 < len(items) <= limits.MAX_ACTIONS:
        labels = [validate_label(item) for item in items]
        if len(set(labels)) < len(labels):
            raise ValueError("a label is given twice")
        if len(labels) > 1 or (type(value) is list and type(labels[0]) is str):
            return labels
        if type(labels[0]) is int and 0 < labels[0] <= limits.MAX_ACTIONS:
            return labels[0]
    raise ValueError(f"must be a count or a list of labels, 1 to {limits.MAX_ACTIONS:,} (got {truncate_repr(value)})")


Labels = Annotated[int | list[Label], PlainValidator(_validate_labels, json_schema_input_type=int | list[Label])]


def expand_labels(labels: Labels) -> list[Label]:
    """Returns the list that a setting of type `Labels` declares. A count declares 0 to count - 1."""
    return list(range(labels)) if isinstance(labels, int) else labels
