"""Rows as JSON, which is their form in replies and in export files, and setting their values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson
from pydantic import ConfigDict, Field, with_config

from tabq_core import limits
from tabq_core.errors import Conflict, InvalidRequest, create_field_error
from tabq_core.kernel import entry_points
from tabq_core.kernel.state import (
    CHANGED,
    FIRST_EXTRA_COLUMN,
    MASKED,
    PRESET,
    STORED,
    VISITS,
    Flags,
    Floats,
    Q,
    RowIndices,
)
from tabq_core.schema.bin_indices import check_bin_indices
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.schema.transitions import Action, State
from tabq_core.schema.validation import STRICT
from tabq_core.tables.table import ROW_ARRAYS, Table


@with_config(ConfigDict(STRICT, extra="allow"))  # type: ignore[misc]
class RowJson(TypedDict):
    """Lists are in the order of the agent's actions.

    A row also has what its algorithm keeps: `twins` for Double Q, `policy` and `average_policy` for WoLF-PHC,
    `policy` and `joint_q[opponent action][action]` for minimax-Q, and `guide` with `remember`.
    """

    state: State
    """For an agent with bins, the bin indices; with tilings, `[tiling, bin indices]`."""
    q: list[float]
    """Each action's value."""
    visits: list[Annotated[int, Field(ge=0, le=2**53)]]
    """How often each action was updated."""
    mask: list[bool] | None
    """The last mask reported for this state."""
    best: Action
    """The first best action under that mask."""
    candidates: NotRequired[list[bool]]
    """The actions that `best` is chosen from, where `tried_only` or a plan leaves fewer than the mask does."""
    binned: NotRequired[bool]
    """Present if `state` holds bin indices, and is not an observation."""
    preset: NotRequired[bool]
    """Present if a caller set the values."""
    probabilities: NotRequired[list[float]]
    """If asked for: the probability with which the agent's policy takes each action, under that mask."""


@with_config(STRICT)
class RowValues(TypedDict):
    """The values to set for one state."""

    state: NotRequired[State]
    """The row's own state: for an agent with bins, the bin indices. Send either this or `observation`."""
    observation: NotRequired[State]
    """A raw observation, as `act` takes it. With tilings, this sets each of its tiles."""
    visit_count: NotRequired[Annotated[int, Field(ge=0, le=2**53)]]
    """How many updates each value counts as, for the schedules; 10,000 by default. Visits never decrease."""
    q: Annotated[list[float | None], Field(max_length=limits.MAX_ACTIONS, fail_fast=True)]
    """A value for each action, or null for one that is not available there."""


@with_config(STRICT)
class SetRowsBody(TypedDict):
    """The rows to set."""

    rows: Annotated[list[RowValues], Field(max_length=limits.MAX_ITEMS, fail_fast=True)]
    """Up to 10,000. A state that has no row gets one."""


def rows_to_json(table: Table, rows: Sequence[int] | RowIndices, probabilities: bool = False) -> list[Any]:
    """Returns each of `rows` as a `RowJson`, with its action probabilities if `probabilities` is true."""
    indices = np.asarray(rows, np.int32)
    best, fields = get_row_fields(table, indices, probabilities)
    cells, keys, actions = table.arrays.cells[indices], table.keys, table.spec.actions
    result: list[dict[str, Any]] = [
        {"state": orjson.Fragment(keys[row]), "q": q, "visits": visits, "mask": None, "best": actions[action]}
        for row, q, visits, action in zip(
            indices.tolist(), cells[:, Q].tolist(), cells[:, VISITS].astype(np.int64).tolist(), best.tolist()
        )
    ]
    for name, (values, where) in fields.items():
        for index, value in zip(np.flatnonzero(where).tolist(), values[where].tolist()):
            result[index][name] = value
    return result


def get_row_fields(
    table: Table, rows: RowIndices, probabilities: bool = False
) -> tuple[RowIndices, dict[str, tuple[Any, Any]]]:
    """Returns the best action of each of `rows`, and by optional `RowJson` field its values and which rows have it."""
    best, allowed, action_probabilities = _evaluate_rows(table, rows, probabilities)
    masks, flags, everywhere = table.arrays.masks[rows], table.arrays.flags[rows], np.ones(len(rows), bool)
    fields = {"mask": (masks.view(bool), flags & MASKED > 0), "preset": (everywhere, flags & PRESET > 0)}
    if table.spec.settings.tried_only or table.counters["plans"]:
        fields["candidates"] = allowed.view(bool), (allowed != masks).any(axis=1)
    if table.spec.bins:
        fields["binned"] = everywhere, everywhere
    for name, column in table.layout.columns.items():
        values = table.arrays.cells[rows, column]
        fields[name] = values, values.any(axis=1) if name == "guide" else everywhere
    if probabilities:
        fields["probabilities"] = action_probabilities, everywhere
    return best, fields


def compute_greedy_policy(table: Table) -> dict[int, int]:
    """Returns each stored row's first best action."""
    rows = table.get_stored_rows()
    return dict(zip(rows.tolist(), _evaluate_rows(table, rows)[0].tolist()))


def _evaluate_rows(table: Table, rows: RowIndices, probabilities: bool = False) -> tuple[RowIndices, Flags, Floats]:
    best, allowed = np.empty(len(rows), np.int32), np.empty((len(rows), table.spec.width), np.uint8)
    action_probabilities = np.empty((len(rows) if probabilities else 0, table.spec.width))
    entry_points.evaluate_rows(table.arrays, np.ascontiguousarray(rows), best, allowed, action_probabilities)
    return best, allowed, action_probabilities


def put_rows(table: Table, payload: Mapping[bytes, Any]) -> list[int]:
    """Overwrites rows with `RowJson` values, by key, and returns their indices. A wrong length raises `ValueError`."""
    if new := [key for key in payload if key not in table.index]:
        Table.add_missing(table, new)  # and not a subclass's, which would fetch them
    rows, arrays, values = table.get_rows(list(payload)), table.arrays, list(payload.values())
    cells = table.layout.blank[None].repeat(len(rows), axis=0)
    for name, column in {"q": Q, "visits": VISITS, **table.layout.columns}.items():
        if present := [index for index, row in enumerate(values) if name in row]:
            cells[present, column] = np.array([values[index][name] for index in present], float).reshape(
                cells[present, column].shape
            )
    arrays.cells[rows], arrays.seen[rows], arrays.masks[rows] = cells, cells[:, VISITS].sum(axis=1), 1
    arrays.flags[rows] = [STORED | MASKED * bool(row["mask"]) | PRESET * bool(row.get("preset")) for row in values]
    if masked := [index for index, row in enumerate(values) if row["mask"]]:
        arrays.masks[[rows[index] for index in masked]] = [values[index]["mask"] for index in masked]
    return rows


def copy_rows(source: Table, rows: RowIndices, target: Table) -> None:
    """Overwrites or adds the rows of `target` that have the keys of the `rows` of `source`."""
    target_rows = np.array(target.get_rows(list(map(source.keys.__getitem__, rows.tolist()))), np.intp)
    for name in ROW_ARRAYS:
        getattr(target.arrays, name)[target_rows] = getattr(source.arrays, name)[rows]


class RowUpdate(NamedTuple):
    """Validated values for one row, and the visit count that they represent."""

    q: Floats  # NaN for an action that is not available
    visits: int


def check_values(spec: Spec, rows: Sequence[Mapping[str, Any]]) -> dict[bytes, RowUpdate]:
    """Validates `RowValues`, and returns them by key. A row that several observations share gets their mean."""
    if spec.rebuilds:
        reason = "the table of dyna_q, or of automatic bins, is rebuilt from experience, so set values would be lost"
        raise Conflict(f"{reason}; start it with `learn` of earlier transitions", "rebuilt_table")
    updates: dict[bytes, RowUpdate] = {}
    counts: Counter[bytes] = Counter()
    for index, row in enumerate(rows):
        if len(row["q"]) != spec.width:
            raise InvalidRequest(
                f"rows[{index}].q: send one value for each of the {spec.width} actions (got {len(row['q'])})"
            )
        keys = _get_keys(spec, row, f"rows[{index}]")
        if any(value is not None for value in row["q"]):
            q = np.array(row["q"], float)
            for key in keys:
                counts[key] = count = counts[key] + 1 if "observation" in row else 1
                mean = q if count == 1 else updates[key].q + (q - updates[key].q) / count
                updates[key] = RowUpdate(mean, row.get("visit_count", limits.WARM_START_VISITS))
    return updates


def _get_keys(spec: Spec, row: Mapping[str, Any], field: str) -> tuple[bytes, ...]:
    if ("state" in row) == ("observation" in row):
        raise create_field_error(field, "must have exactly one of `state` and `observation`")
    if "observation" in row:
        return spec.encode(row["observation"], f"{field}.observation").keys
    key = encode_state_key(row["state"], f"{field}.state")
    check_bin_indices(spec, key, f"{field}.state")
    return (key,)


def set_values(table: Table, updates: Mapping[bytes, RowUpdate]) -> None:
    """Writes `updates`, and resets each row's algorithm-specific columns to match."""
    rows, width = np.array(table.get_rows(list(updates)), np.int32), table.spec.width
    arrays, eligible = table.arrays, _evaluate_rows(table, rows)[1]
    q = np.array([update.q for update in updates.values()], float).reshape(-1, width)
    visits = np.array([update.visits for update in updates.values()], float)
    has_value, cells, masks, flags = ~np.isnan(q), arrays.cells[rows], arrays.masks[rows], arrays.flags[rows]
    highest, lowest = np.fmax.reduce(q, axis=1, keepdims=True), np.fmin.reduce(q, axis=1, keepdims=True)

    is_full = has_value.all(axis=1)
    is_restored = is_full & (flags & PRESET > 0)  # an action that an earlier call left out is available again
    masks[is_restored] = 1
    flags[is_restored] &= ~np.uint8(MASKED)
    # Other gaps are the row's own, as `to_numpy` shows them.
    has_new_gaps = ~is_full & (has_value != eligible).any(axis=1)
    masks[has_new_gaps] = has_value[has_new_gaps]
    flags[has_new_gaps] |= MASKED
    flags[is_full | has_new_gaps] |= PRESET
    # If a later mask allows an action that has no value, it is not preferred.
    must_lower = has_new_gaps[:, None] & ~has_value & (cells[:, Q] >= highest)
    np.copyto(cells[:, Q], np.nextafter(lowest, -np.finfo(float).max), where=must_lower)
    np.copyto(cells[:, Q], q, where=has_value)
    for row_cells in cells if table.layout.columns else ():
        row_cells[FIRST_EXTRA_COLUMN:] = np.vstack(table.layout.create_extra_columns(row_cells[Q]))

    has_visits = visits > 0
    table.counters["pairs_tried"] += np.count_nonzero((has_value & (cells[:, VISITS] == 0))[has_visits])
    np.maximum(cells[:, VISITS], visits[:, None] * has_value, out=cells[:, VISITS])
    arrays.seen[rows[has_visits]] = cells[has_visits, VISITS].sum(axis=1)
    if table.layout.features.played_column:  # its step sizes are now too small to leave a uniform policy
        is_best = (q == highest)[has_visits]
        for column in (column for name, column in table.layout.columns.items() if name.endswith("policy")):
            cells[has_visits, column] = is_best / is_best.sum(axis=1, keepdims=True)
    table.counters["states"] += np.count_nonzero(flags & STORED == 0)
    arrays.cells[rows], arrays.masks[rows], arrays.flags[rows] = cells, masks, flags | STORED | CHANGED
    table.counters["value_bound"] = np.abs(arrays.cells[rows, Q]).max(initial=table.counters["value_bound"])
    table.counters["edits"] += 1
