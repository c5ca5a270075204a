"""The kinds of bin. Each divides one dimension into cells, with `parts` cells per bin."""

import math
from bisect import bisect_right
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Discriminator, Field, Tag, model_validator

from tabq_core import limits
from tabq_core.schema.validation import STRICT

CellOf = Callable[[float], int]


def _create_grid(origin: float, step: Fraction) -> CellOf:
    """Returns a function from a value to its cell. An edge, taken in decimal, belongs to the upper cell."""
    start, scale = Fraction(repr(origin)), float(1 / step)
    tolerance = 1e-9 + 1e-15 * abs(origin) * scale

    @lru_cache(4096)
    def edge(index: int) -> float:
        return float(start + index * step)

    def get_cell(value: float) -> int:
        position = (value - origin) * scale
        cell, margin = math.floor(position), tolerance + 1e-15 * abs(position)
        if margin < position - cell < 1 - margin:
            return cell
        nearest = round(position)
        return nearest - (value < edge(nearest))

    return get_cell


class EqualBins(BaseModel):
    """Equal bins between two limits. Values outside them fall in the first or the last."""

    model_config = STRICT

    low: float
    """Where the first bin begins."""
    high: float
    """Where the last bin ends."""
    count: int = Field(ge=1, le=2**31)
    """How many bins there are."""

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if not (-1e30 < self.low < self.high < 1e30 and self.high - self.low > 1e-200):
            raise ValueError("bins need the limits that values really reach, with `low` below `high`")
        return self

    def cells(self, parts: int) -> CellOf:
        """Returns a function from a value to its cell's index, with `parts` cells per bin."""
        low, high, count = self.low, self.high, self.count * parts
        inside = _create_grid(low, (Fraction(repr(high)) - Fraction(repr(low))) / count)
        return lambda value: (
            0 if value <= low else cell if value < high and (cell := inside(value)) < count else count - 1
        )


class Edges(BaseModel):
    """Bins between the edges given, with one more below the first and one above the last."""

    model_config = STRICT

    edges: list[Annotated[float, Field(gt=-1e30, lt=1e30)]] = Field(min_length=1, max_length=limits.MAX_ITEMS)
    """In rising order. A value on an edge goes up."""

    @model_validator(mode="after")
    def _check_increasing(self) -> Self:
        if any(below >= above for below, above in pairwise(self.edges)):
            raise ValueError("edges must rise")
        return self

    @property
    def count(self) -> int:
        """The number of bins."""
        return len(self.edges) + 1

    def cells(self, parts: int) -> CellOf:
        """Returns a function from a value to its cell's index, with `parts` cells per bin."""
        edges = self.edges

        def get_cell(value: float) -> int:
            index = bisect_right(edges, value)
            if index in (0, len(edges)):
                return index and (index + 1) * parts - 1
            fraction = (value - edges[index - 1]) / (edges[index] - edges[index - 1])
            return index * parts + min(int(fraction * parts), parts - 1)

        return get_cell


class Width(BaseModel):
    """Bins of one width, with no limits: a value's bin is floor(value / width)."""

    model_config = STRICT

    width: float = Field(gt=1e-200, lt=1e30)
    """The width of a bin."""

    def cells(self, parts: int) -> CellOf:
        """Returns a function from a value to its cell's index, with `parts` cells per bin."""
        return _create_grid(0.0, Fraction(repr(self.width)) / parts)


class Ignored(BaseModel):
    """One bin for every value, so that the field has no effect."""

    model_config = STRICT

    ignore: Literal[True]
    """Always true."""

    def cells(self, parts: int) -> Callable[[float], int]:
        """Returns a function that maps every value to cell 0."""
        return lambda value: 0


def _get_kind(value: Any) -> str:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return next((f"<{kind}>" for kind in ("edges", "width", "ignore") if kind in fields), "<equal>")


Bin = Annotated[
    Annotated[EqualBins, Tag("<equal>")]
    | Annotated[Edges, Tag("<edges>")]
    | Annotated[Width, Tag("<width>")]
    | Annotated[Ignored, Tag("<ignore>")],
    Discriminator(_get_kind),
]
_SIZE = Field(min_length=1, max_length=limits.MAX_DIMENSIONS)
_List = Annotated[list[Bin | None], _SIZE, Tag("<list>")]
_Field = Annotated[
    Annotated[Bin, Tag("<bin>")] | _List, Discriminator(lambda value: "<list>" if isinstance(value, list) else "<bin>")
]
Bins = Annotated[
    _List | Annotated[dict[str, _Field], _SIZE, Tag("<fields>")],
    Discriminator(lambda value: "<fields>" if isinstance(value, dict) else "<list>"),
]
BinsSetting = Annotated[
    Annotated[Bins, Tag("<given>")] | Annotated[Literal["auto", "none"], Tag("<text>")],
    Discriminator(lambda value: "<text>" if isinstance(value, str) else "<given>"),
]
