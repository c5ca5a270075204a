"""A run's scores as an agent stores them: a list `x` becomes the numbers `x[0]`, `x[1]`, ..., and its length `x[]`."""

from collections.abc import Mapping
from typing import Any

from tabq_core.errors import InvalidRequest, truncate_repr


def flatten_scores(scores: Mapping[Any, Any]) -> dict[str, float]:
    """Returns the result of a `score` function as numbers, without None and NaN, or raises `InvalidRequest`."""
    flat: dict[str, Any] = {}
    for name, value in scores.items():
        if not isinstance(name, str):
            raise InvalidRequest(f"score: each key must be a string (got {truncate_repr(name)})")
        is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
        entries = {f"{name}[{index}]": item for index, item in enumerate(value)} if is_list else {name: value}
        for item in entries.values():
            if item is not None and not (
                hasattr(item, "__float__") and getattr(item, "size", 1) == 1 and not isinstance(item, str)
            ):
                raise InvalidRequest(
                    f"score: {name!r} must be a number or a list of numbers (got {truncate_repr(value)})"
                )
        flat |= entries | ({f"{name}[]": len(entries)} if is_list else {})
    return {name: float(value) for name, value in flat.items() if value is not None and value == value}


def restore_lists(scores: Mapping[str, float]) -> dict[str, Any]:
    """Reverses `flatten_scores`. An item that was left out becomes None."""
    restored: dict[str, Any] = dict(scores)
    for name in (key.removesuffix("[]") for key in scores if key.endswith("[]")):
        restored[name] = [restored.pop(f"{name}[{index}]", None) for index in range(int(restored.pop(f"{name}[]")))]
    return restored
