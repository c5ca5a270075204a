"""From an observation to the keys of its rows: one key, or one for each tiling."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from itertools import count, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.schema.bins import Bin, Bins
from tabq_core.schema.states import encode_state_key, to_plain_value

_LARGEST_CELL = 2**62
_MAX_CACHED_TEMPLATES = 256
_PLAIN_NUMBER_TYPES = frozenset([float, int])


class EncodedState(NamedTuple):
    """An observation's row keys, one per tiling."""

    keys: tuple[bytes, ...]
    clipped: int = 0  # the number, from 1, of the first dimension whose value lay outside its bins; or 0
    raw: bytes = b""  # the observation as canonical JSON, if the agent keeps experience


# An observation's key template in each tiling, each dimension's index in each tiling, and `EncodedState.clipped`.
Tiles = tuple[list[bytes], list[list[int]], int]
Encoder = Callable[[Any, str], EncodedState]  # given an observation and the name of its field


def encode_exact(observation: Any, field: str) -> EncodedState:
    """Encodes an observation without bins. Raises `InvalidRequest`, naming `field`, if it is not a valid state."""
    return EncodedState((encode_state_key(observation, field),))


class _Dimension:
    """One binned value, at `position` in the observation or, if `parent` is set, in the list in that field."""

    def __init__(self, bin: Bin, parent: str | None, position: str | int, tilings: int, stride: int) -> None:
        self.bin, self.parent, self.position = bin, parent, position
        self.path = f"[{position!r}]" if parent is None else f"[{parent!r}][{position}]"
        self.get_cell = bin.cells(tilings)
        self.low, self.high = getattr(bin, "low", -math.inf), getattr(bin, "high", math.inf)
        self.offsets = [tiling * stride % tilings for tiling in range(tilings)]
        self.cell_count = getattr(bin, "count", 0) * tilings  # 0 if unbounded
        self.get_tiles = lru_cache(1024)(self._compute_tiles)

    def _compute_tiles(self, cell: int) -> list[int]:
        if abs(cell) >= _LARGEST_CELL:
            raise OverflowError
        return [(cell + offset) // len(self.offsets) for offset in self.offsets]

    def get_value(self, values: Any) -> Any:
        """Returns this dimension's element of an unpacked observation."""
        return (values if self.parent is None else values[self.parent])[self.position]

    def set_value(self, values: Any, value: int) -> None:
        """Overwrites this dimension's element of an unpacked observation."""
        (values if self.parent is None else values[self.parent])[self.position] = value

    def has_index(self, index: Any, tiling: int) -> bool:
        """Returns whether some value falls in the bin or tile `index` of `tiling`."""
        return type(index) is int and (not self.cell_count or 0 <= index <= self.get_tiles(self.cell_count - 1)[tiling])


class Binning:
    """Encodes an observation by replacing its values with bin indices. A tile's key is `[tiling, indices]`."""

    def __init__(self, bins: Bins, tilings: int) -> None:
        self._bins, self._tilings = bins, tilings
        # Each dimension shifts by an odd stride of its own, so that tiles do not line up along a diagonal.
        strides = (stride for stride in count(1, 2) if math.gcd(stride, tilings) == 1)
        self.dimensions = [_Dimension(*each, tilings, next(strides)) for each in _iterate_bins(bins)]
        self._extract: Callable[[Any, Any, str], Any] = _extract_fields if isinstance(bins, dict) else _extract_list
        self._get_numbers = _create_getter(self.dimensions)
        # A transition's state is usually the previous one's next state.
        self._last_tiles: tuple[Any, Tiles] = None, ([], [], 0)
        self._last_keys: tuple[Tiles | None, EncodedState] = None, EncodedState(())
        # With no exact value inside a binned field, an object's other fields alone determine its templates.
        self._all_binned = isinstance(bins, dict) and all(type(own) is not list or all(own) for own in bins.values())
        self._get_object_templates = lru_cache(_MAX_CACHED_TEMPLATES)(self._encode_object_templates)
        self._templates = []
        self._get_templates = lru_cache(_MAX_CACHED_TEMPLATES)(self._build_templates)
        if isinstance(bins, list) and all(bins):  # then a key is only numbers, and quick to write
            cell = b"%d" if len(bins) == 1 else b"[%b]" % b",".join([b"%d"] * len(bins))
            self._templates = [cell] if tilings == 1 else [b"[%d,%b]" % (index, cell) for index in range(tilings)]

    def __call__(self, observation: Any, field: str) -> EncodedState:
        """Returns the keys of `observation`, or raises `InvalidRequest`, naming `field`."""
        tiles, (last_tiles, state) = self.find_tiles(observation, field), self._last_keys
        if tiles != last_tiles:
            templates, indices, clipped = tiles
            keys = tuple(map(bytes.__mod__, templates, zip(*indices) if indices else repeat(())))
            self._last_keys = tiles, (state := EncodedState(keys, clipped))
        return state

    def find_tiles(self, observation: Any, field: str) -> Tiles:
        """Returns the tiles of `observation`, or raises `InvalidRequest`, naming `field`."""
        values = self._extract(self._bins, observation, field)
        numbers = self._get_numbers(values)
        templates = self._templates or self._find_templates(values, field)
        if not _PLAIN_NUMBER_TYPES.issuperset(map(type, numbers)):  # such a value may be mutable, or compare inexactly
            return self._compute_tiles(numbers, templates, field)
        last_numbers, tiles = self._last_tiles
        if numbers != last_numbers or templates is not tiles[0]:
            self._last_tiles = numbers, (tiles := self._compute_tiles(numbers, templates, field))
        return tiles

    def _compute_tiles(self, numbers: Iterable[Any], templates: list[bytes], field: str) -> Tiles:
        indices: list[list[int]] = []
        clipped = 0
        try:
            for dimension, value in zip(self.dimensions, numbers):
                if type(value) is not float:
                    value = _unbox_number(value)
                if not dimension.low < value < dimension.high:
                    if not -math.inf < value < math.inf:
                        raise ValueError
                    if not (clipped or dimension.low <= value <= dimension.high):
                        clipped = len(indices) + 1
                indices.append(dimension.get_tiles(dimension.get_cell(value)))
        except TypeError, ValueError, OverflowError:
            reason = f"must be a finite number on the scale of its bins (got {truncate_repr(value)})"
            raise create_field_error(field, reason, path=dimension.path) from None
        return templates, indices, clipped

    def get_key_templates(self, observation: Any) -> list[bytes]:
        """Returns the key of a valid `observation` in each tiling, with `%d` for each dimension's index."""
        return self._templates or self._find_templates(self._unpack(observation), "state")

    def _find_templates(self, values: Any, field: str) -> list[bytes]:
        if self._all_binned and len(values) == len(self._bins):
            return self._get_object_templates((), field)
        if self._all_binned:
            exact = tuple([item for item in values.items() if item[0] not in self._bins])
            if all(type(name) is str and type(value) in (str, int) for name, value in exact):
                return self._get_object_templates(exact, field)
        return self._encode_templates(values, field)

    def _encode_object_templates(self, exact_fields: tuple[tuple[str, Any], ...], field: str) -> list[bytes]:
        assert isinstance(self._bins, dict)
        values = {name: [0] * len(own) if type(own) is list else 0 for name, own in self._bins.items()}
        return self._encode_templates(values | dict(exact_fields), field)

    def _encode_templates(self, values: Any, field: str) -> list[bytes]:
        for dimension in self.dimensions:
            dimension.set_value(values, 0)
        return self._get_templates(encode_state_key([0, values], field))

    def _build_templates(self, key: bytes) -> list[bytes]:
        values = json.loads(key)[1]
        marker = next(number for number in count(_LARGEST_CELL) if b"%d" % number not in key)
        for dimension in self.dimensions:
            dimension.set_value(values, marker)
        keys = [encode_state_key([tiling, values] if self._tilings > 1 else values) for tiling in range(self._tilings)]
        return [each.replace(b"%", b"%%").replace(b"%d" % marker, b"%d") for each in keys]

    def extract_values(self, observation: Any) -> dict[str, Any]:
        """Returns the value of each binned dimension of a valid `observation`, by a path such as `[0]`."""
        values = self._unpack(observation)
        return {dimension.path: dimension.get_value(values) for dimension in self.dimensions}

    def is_row_key(self, key: bytes) -> bool:
        """Returns whether some observation is encoded as `key`."""
        try:
            tiling, indices = orjson.loads(key) if self._tilings > 1 else (0, orjson.loads(key))
            values = self._unpack(indices)
        except TypeError, ValueError, InvalidRequest:
            return False
        if tiling not in range(self._tilings) or not all(
            dimension.has_index(dimension.get_value(values), tiling) for dimension in self.dimensions
        ):
            return False
        if self._templates:
            return key == self._templates[tiling] % tuple(values)
        return key == encode_state_key(values if self._tilings == 1 else [tiling, values])

    def _unpack(self, observation: Any) -> Any:
        return self._extract(self._bins, observation, "state")


def _create_getter(dimensions: list[_Dimension]) -> Callable[[Any], tuple[Any, ...]]:
    """Returns a function from an unpacked observation to the values of `dimensions`."""
    if len(dimensions) > 1 and all(each.parent is None for each in dimensions):
        return itemgetter(*(each.position for each in dimensions))
    return lambda values: tuple([each.get_value(values) for each in dimensions])


def _unbox_number(value: Any) -> Any:
    """Unwraps a NumPy value or a list of one. Unlike `unbox_scalar`, it gives a `timedelta64` in seconds."""
    value = to_plain_value(value) if hasattr(value, "tolist") else value
    return value[0] if type(value) is list and len(value) == 1 else value


def _iterate_bins(bins: Any, parent: Any = None) -> Iterator[tuple[Bin, str | None, str | int]]:
    for position in sorted(bins) if isinstance(bins, dict) else range(len(bins)):
        if isinstance(bins[position], list):
            yield from _iterate_bins(bins[position], position)
        elif bins[position]:
            yield bins[position], parent, position


def _extract_fields(bins: dict[str, Any], observation: Any, field: str) -> Any:
    if type(observation) is dict:
        values = observation.copy()
    else:
        values = to_plain_value(observation) if _is_object(observation) else {}
    for name, field_bins in bins.items():
        if name not in values:
            raise create_field_error(
                field,
                f"this agent has bins for the field {name!r}, so send an object that has it "
                f"(got {truncate_repr(observation)})",
            )
        if type(field_bins) is list:
            values[name] = _extract_list(field_bins, values[name], field, f"[{name!r}]")
    return values


def _extract_list(bins: list[Bin | None], observation: Any, field: str, path: str = "") -> Any:
    size = len(bins)
    if getattr(observation, "shape", None) == (size,):
        return observation.tolist()
    values = list(islice(iterate_leaves(observation), size + 1))
    if _is_object(observation) or any(
        _is_object(value) and (index >= size or bins[index]) for index, value in enumerate(values)
    ):
        raise create_field_error(
            field,
            "an object's fields have no order, so a list of bins cannot match them; create the agent with bins by "
            f'field, such as {{"load": {{"width": 0.1}}}}, or send an array (got {truncate_repr(observation)})',
            path=path,
        )
    if len(values) != size:
        reason = f"this agent has bins, so send {size} value(s), one per dimension (got {truncate_repr(observation)})"
        raise create_field_error(field, reason, path=path)
    return values


def _is_object(value: Any) -> bool:
    return type(value) is not float and (isinstance(value, Mapping) or is_dataclass(value))


def iterate_leaves(value: Any) -> Iterator[Any]:
    """Yields the scalars in nested lists, tuples and arrays."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_leaves(item)
    else:
        yield value
