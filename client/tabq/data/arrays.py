"""Converts between callers' arrays or DataFrames, and rows or batches."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tabq.data.binned_states import BinIndices
from tabq.data.codec import check_not_reset_result
from tabq.data.exports import get_visible_values, parse_state_cell
from tabq_core.batches.batch import Batch, FieldLocator, locate_in_columns, locate_in_list
from tabq_core.batches.columns import check_columns, check_records
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr
from tabq_core.schema.bin_indices import are_bin_indices, check_bin_indices
from tabq_core.schema.encoding import EncodedState
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key, to_plain_value
from tabq_core.schema.transitions import as_number

_MAX_CELLS = 200_000_000


def build_batch(spec: Spec, transitions: Any) -> tuple[Batch, FieldLocator]:
    """Validates `transitions`. Returns the batch, and the function that locates a transition in an error."""

    def encode(state: Any, field: str) -> EncodedState:
        check_not_reset_result(state, field)
        return spec.batch_spec.encode(state, field)

    if isinstance(transitions, Batch):
        return transitions, locate_in_list
    if _is_frame(transitions):
        transitions = {str(name): _convert_series(transitions[name]) for name in transitions.columns}
    if isinstance(transitions, Mapping):
        return check_columns(spec, transitions, encode=encode), locate_in_columns
    return check_records(spec, list(transitions), encode), locate_in_list


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "isna")


def _convert_series(series: Any) -> Any:
    if not (missing := series.isna()).any():
        return series
    if series.dtype.kind == "f" and str(series.name).endswith("state") and (series.abs() >= 2**53).any():
        raise InvalidRequest(
            f"columns.{series.name}: its empty cells made pandas round large states; give it the dtype Int64"
        )
    return series.astype(object).where(~missing, None).tolist()


def to_numpy(
    rows: Iterable[dict[str, Any]], spec: Spec, states: int | Sequence[int] | None, masked: bool
) -> NDArray[Any]:
    """Implements `BaseAgent.to_numpy` for `rows`."""
    if spec.tilings > 1:
        raise InvalidRequest(
            "with tilings, a row is a tile and not a state; ask `q` for the observations that you need"
        )
    coordinates, values = [], []
    for row in rows:
        coordinates.append(row["state"] if type(row["state"]) is list else [row["state"]])
        values.append(get_visible_values(row, -math.inf) if masked else row["q"])
    for location in coordinates:
        if (
            not location
            or len(location) != len(coordinates[0])
            or not all(type(index) is int and index >= 0 for index in location)
        ):
            raise InvalidRequest(
                f"an array needs states that are integers from 0 up (got {truncate_repr(location)}); use table()"
            )
    needed = [max(column) + 1 for column in zip(*coordinates)]
    counts = [getattr(bin, "count", 0) for bin in bins] if isinstance(bins := spec.bins, list) else [0]
    shape = np.atleast_1d(states).tolist() if states is not None else counts if all(counts) else needed or [0]
    if needed and (len(shape) != len(needed) or any(have < need for have, need in zip(shape, needed))):
        raise create_field_error("states", f"the table needs at least {needed}")
    if np.prod([*shape, spec.width], dtype=float) > _MAX_CELLS:
        raise InvalidRequest(f"an array of shape {shape} would be too large; use table()")
    array = np.tile(spec.initial_q, (*shape, 1))
    if coordinates:
        array[tuple(np.array(coordinates).T)] = values
    return array


def build_rows(spec: Spec, values: Any, visits: int, binned: bool | None) -> list[dict[str, Any]]:
    """Returns the validated rows for `BaseAgent.set_q`, with None for an unavailable action."""
    if not (hasattr(visits, "__index__") and 0 <= visits <= 2**53):
        raise create_field_error("visits", f"must be an integer from 0 to 2^53 (got {truncate_repr(visits)})")
    pairs: Any
    if _is_frame(values):
        frame = values.set_index("state") if "state" in values.columns else values
        states = frame.index.tolist()
        is_an_export = "best" in frame.columns and "best" not in spec.actions
        binned = True if binned is None and is_an_export else binned
        pairs = zip(
            map(parse_state_cell, states) if is_an_export else states,
            _order_columns(spec, frame).astype(float).to_numpy().tolist(),
        )
    elif hasattr(values, "items"):
        pairs = values.items()
    else:
        try:
            array = np.asarray(values, float)
        except TypeError, ValueError:
            array = np.empty(0)
        if array.ndim < 2 or array.shape[-1] != spec.width:
            raise InvalidRequest(f"set_q: give a mapping, or an array q[state, action] with {spec.width} actions")
        binned = binned is not False
        pairs = zip(np.ndindex(array.shape[:-1]), array.reshape(-1, spec.width).tolist())
    return [
        _identify_row(spec, state, binned, f"rows[{index}].state")
        | _convert_row(spec, q, f"rows[{index}]")
        | {"visit_count": visits}
        for index, (state, q) in enumerate(pairs)
    ]


def _identify_row(spec: Spec, state: Any, binned: bool | None, field: str) -> dict[str, Any]:
    key = encode_state_key(state, field)
    if not spec.bins or binned or isinstance(state, BinIndices):
        check_bin_indices(spec, key, field)
        return {"state": state}
    is_spelled_as_key = orjson.dumps(state, to_plain_value).count(b".") == key.count(b".")  # 3.0 is never an index
    if binned is None and is_spelled_as_key and are_bin_indices(spec, key):
        raise create_field_error(
            field, f"{truncate_repr(state)} could be bin indices or a raw observation; pass binned=True or binned=False"
        )
    spec.encode(state, field)
    return {"observation": state}


def _order_columns(spec: Spec, frame: Any) -> Any:
    """Returns the columns in the order of the actions, if they are named after them."""
    names = {str(name): name for name in frame.columns}
    for prefix in ("", "q_"):
        if all(prefix + str(action) in names for action in spec.actions):
            return frame[[names[prefix + str(action)] for action in spec.actions]]
    return frame


def _convert_row(spec: Spec, q: Any, location: str) -> dict[str, Any]:
    q = q.tolist() if hasattr(q, "tolist") else q
    q = q if isinstance(q, list | tuple | range) else [q]
    if len(q) != spec.width:
        raise InvalidRequest(f"{location}.q: send one value for each of the {spec.width} actions (got {len(q)})")
    if set(map(type, q)) == {float} and math.isfinite(sum(q)):
        return {"q": q}
    return {"q": [None if _is_gap(value) else as_number(value, location + ".q") for value in q]}


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and not value > -math.inf)
