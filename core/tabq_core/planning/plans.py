"""A table's plan: from its outcomes to the planner's model, and from the solution back to its rows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq_core.batches.outcomes import LAST_MASK
from tabq_core.errors import Conflict
from tabq_core.kernel.state import BLANK_ROW, CHANGED, MASKED, PRESET, Floats, Q
from tabq_core.planning import value_iteration
from tabq_core.planning.model import Model, build_indexed_model
from tabq_core.planning.tallies import PackedPage, Tallies, unpack_tallies
from tabq_core.schema.spec import Mask, Spec
from tabq_core.tables.table import Table

_OPTIMISTIC_TOLERANCE = 1e-6


@dataclass
class Plan:
    """The planned values and exploration bonuses of each tried pair."""

    states: list[bytes]
    # by pair, in the order of their states
    state: NDArray[np.intp]
    action: NDArray[np.intp]
    q: Floats
    guide: Floats
    sweeps: int
    residual: float

    def parts(self, states: int) -> Iterator[Plan]:
        """Yields the plan in parts of at most `states` states."""
        for first in range(0, len(self.states), states):
            pairs = slice(*np.searchsorted(self.state, [first, first + states]))
            some = {name: getattr(self, name)[pairs] for name in ("action", "q", "guide")}
            yield replace(self, states=self.states[first : first + states], state=self.state[pairs] - first, **some)

    def summary(self) -> dict[str, Any]:
        """Returns the fields of the API's reply."""
        return {"sweeps": self.sweeps, "residual": self.residual, "states": len(self.states)}


def check_can_plan(spec: Spec, agent_id: str) -> None:
    """Raises `Conflict` unless the agent has `remember`."""
    if not (spec.settings.remember or spec.rebuilds):
        raise Conflict(
            f"agent {agent_id!r} keeps no outcomes; create one with the algorithm dyna_q, or with `remember` true",
            "not_remembering",
        )


def make_plan(table: Table, outcomes: list[PackedPage], seconds: float) -> Plan:
    """Solves `outcomes` within `seconds`, or raises `Conflict`. `table` needs only its preset and masked rows."""
    deadline = time.monotonic() + seconds
    # Untried actions stay out of the values. Their optimistic initial values only steer exploration.
    settings, model = table.spec.settings, _build_model(table, unpack_tallies(outcomes))
    optimistic = replace(model, untried=model.untried_defaults, unknown=model.unknown[:0])
    if model.undiscounted and not settings.tried_only:
        model = replace(model, exits=optimistic.untried)
    solution = value_iteration.value_iteration(model, deadline)
    guide = np.zeros_like(solution.q)
    if settings.steers:
        optimistic_q = value_iteration.value_iteration(optimistic, deadline, _OPTIMISTIC_TOLERANCE).q
        guide = value_iteration.guide(optimistic, optimistic_q) + (optimistic_q - solution.q) * model.weight
    planned, state = np.unique(model.pair_state, return_inverse=True)
    keys: list[Any] = [model.states[index] for index in planned.tolist()]
    return Plan(keys, state, model.pair_action, solution.q, guide, solution.sweeps, solution.residual)


def store_plan(table: Table, plan: Plan) -> None:
    """Writes the planned values. Visits are unchanged, so none made since the outcomes were read is lost."""
    rows = np.array(table.get_rows(plan.states), np.intp)
    cells = table.arrays.cells
    cells[rows[plan.state], Q, plan.action] = plan.q
    cells[rows[plan.state], table.layout.columns["guide"], plan.action] = plan.guide
    table.arrays.flags[rows] |= CHANGED
    table.counters["plans"] += bool(plan.states)


def _build_model(table: Table, tallies: Tallies) -> Model:
    """Returns the model of the tried actions alone."""
    settings, states = table.spec.settings, tallies.states
    preset_rows = np.flatnonzero(table.arrays.flags[: len(table.keys)] & PRESET).tolist()
    preset_q = {table.keys[row]: table.arrays.cells[row, Q].tolist() for row in preset_rows}
    presets = {state: preset_q[key] for state, key in enumerate(states if preset_q else ()) if key in preset_q}
    masks, initial_q = _resolve_next_masks(table, tallies, states), table.spec.initial_q
    return build_indexed_model(
        tallies.outcomes, states, masks, settings.gamma, initial_q, presets, True, tallies.rank, settings.caution
    )


def _resolve_next_masks(table: Table, tallies: Tallies, states: list[bytes]) -> list[Mask]:
    """Returns the masks, and points each outcome without a next mask at its next state's last mask."""
    masks = {mask: number for number, mask in enumerate(tallies.masks)}
    absent = [masks[mask] for mask in (b"", LAST_MASK) if mask in masks]
    if absent and (table.arrays.flags & MASKED).any():
        next_mask = tallies.outcomes["next_mask"]
        stands_for_last = np.isin(next_mask, absent) & (tallies.outcomes["next_state"] >= 0)
        reached, which = np.unique(tallies.outcomes["next_state"][stands_for_last], return_inverse=True)
        last = table.arrays.masks[[table.index.get(states[state], BLANK_ROW) for state in reached.tolist()]]
        next_mask[stands_for_last] = np.array([masks.setdefault(mask.tobytes(), len(masks)) for mask in last], np.intp)[
            which
        ]
    return [None if mask in (b"", LAST_MASK) else mask for mask in masks]
