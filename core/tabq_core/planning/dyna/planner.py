"""One plan for continuous states: fit a model, and learn the values of tiles from it."""

from itertools import count
from typing import Any

import numpy as np

from tabq_core.kernel.state import CHANGED, MASKED, PRESET, STORED, VISITS, Floats, Q
from tabq_core.planning.dyna.dataset import Dataset
from tabq_core.planning.dyna.model import fit_model
from tabq_core.planning.dyna.simulation import Objective, learn_values
from tabq_core.planning.dyna.tiles import CONTEXT, FIRST_INDEX, TILING, Tiles, count_visits, create_tiles
from tabq_core.schema.bins import EqualBins, Ignored
from tabq_core.schema.encoding import Binning
from tabq_core.schema.spec import Spec
from tabq_core.schema.state_shape import flatten_state
from tabq_core.tables.learning import create_rng_state
from tabq_core.tables.table import Table

_STEPS_PER_TRANSITION, _MIN_STEPS, _MAX_STEPS = 60, 60_000, 300_000
_FULL_SPEED_SIZE = 9  # quantities plus actions; a larger task simulates fewer steps in the same time
_MIN_REPLAY_FRACTION, _MAX_REPLAY_FRACTION = 0.3, 0.6
_FRONTIER_MARGIN = 0.25  # how far beyond the observed range a search for new states may simulate
_NOVELTY_GAMMA = 0.99  # for a step of mean duration


def _get_binning(spec: Spec) -> Binning:
    assert spec.binning
    return spec.binning


def assign_roles(data: Dataset, spec: Spec) -> Dataset:
    """Return `data` with the binned fields as quantities, and the fields without bins as exact ones."""
    indices, binning = count(), _get_binning(spec)

    def number_fields(value: Any) -> Any:
        return list(map(number_fields, value)) if type(value) is list else next(indices)

    state = data.states[0]
    numbered = {name: number_fields(state[name]) for name in state} if type(state) is dict else number_fields(state)
    binned = [flatten_state(index)[0] for index in binning.extract_values(numbered).values()]
    quantities = [field for field, each in zip(binned, binning.dimensions) if not isinstance(each.bin, Ignored)]
    return data.with_roles(quantities, [field for field in range(len(data.columns)) if field not in binned])


def _create_tiles(spec: Spec) -> Tiles:
    grid, offsets = [], []
    for dimension in _get_binning(spec).dimensions:
        if isinstance(bins := dimension.bin, EqualBins):
            grid.append((bins.low, dimension.cell_count / (bins.high - bins.low), 0, dimension.cell_count - 1))
        elif isinstance(bins, Ignored):
            continue
        else:
            grid.append((0, spec.tilings / bins.width, -np.inf, np.inf))  # type: ignore[arg-type,union-attr]
        offsets.append(dimension.offsets)
    return create_tiles(
        np.array(grid, float).reshape(-1, 4), np.array(offsets, int).reshape(-1, spec.tilings), spec.width
    )


def _store_tiles(table: Table, data: Dataset, tiles: Tiles, q: Floats, guide: Floats) -> None:
    binning, used = _get_binning(table.spec), slice(1, len(q))
    coordinates = tiles.coordinates[used]
    indices = np.zeros((len(coordinates), len(binning.dimensions)), np.int64)
    indices[:, [not isinstance(each.bin, Ignored) for each in binning.dimensions]] = coordinates[:, FIRST_INDEX:]
    examples = np.unique(data.contexts, return_index=True)[1]
    templates = {
        each: binning.get_key_templates(data.states[examples[each]]) for each in set(coordinates[:, CONTEXT].tolist())
    }
    tile_names = zip(coordinates[:, CONTEXT].tolist(), coordinates[:, TILING].tolist(), map(tuple, indices.tolist()))
    rows = np.array(table.get_rows([templates[context][tiling] % own for context, tiling, own in tile_names]))
    arrays, visits, mask_ids = table.arrays, tiles.visits[used], tiles.mask_ids[used]
    arrays.cells[rows, Q], arrays.cells[rows, VISITS], arrays.seen[rows] = q[used], visits, visits.sum(axis=1)
    arrays.cells[rows, table.layout.columns["guide"]] = guide[used]
    arrays.masks[rows[mask_ids >= 0]] = data.masks[mask_ids[mask_ids >= 0]]
    arrays.flags[rows] = STORED | CHANGED | PRESET | MASKED * (mask_ids >= 0)
    table.counters["states"], table.counters["pairs_tried"] = len(rows), np.count_nonzero(visits)


def _has_no_signal(data: Dataset) -> bool:
    """Return whether nothing has depended on the state yet: no termination, and one reward for each action."""
    transitions = data.transitions
    first_uses, actions = np.unique(transitions["action"], return_index=True, return_inverse=True)[1:]
    rewards = transitions["reward"]
    return not transitions["terminated"].any() and bool((rewards == rewards[first_uses][actions]).all())


def plan_tiles(table: Table, data: Dataset, gamma: float, reward_rate: float, model_error: float) -> None:
    """Fill an empty table with planned values, and with the real visits and masks.

    Args:
        table: A table with tilings.
        data: The transitions, with the roles that the table's bins give their fields.
        gamma: The discount for a unit of time.
        reward_rate: Times the duration, it is subtracted from each reward.
        model_error: The held-out error. The larger it is, the more rollouts are replayed and not simulated.
    """
    transitions, action_count = data.transitions, table.spec.width
    tiles, rng_state = _create_tiles(table.spec), create_rng_state(len(transitions))
    states = np.column_stack([data.state, data.next_state]).ravel()
    actions = np.column_stack([transitions["action"], np.full(len(transitions), -1)]).ravel()
    mask_ids = np.column_stack([transitions["mask"], transitions["next_mask"]]).ravel().astype(np.int64)
    rows = np.zeros(len(tiles.state_hashes), np.int64)
    count_visits(tiles, data.contexts[states], data.get_values(states), actions, mask_ids, rows)

    step_count = min(max(_STEPS_PER_TRANSITION * len(transitions), _MIN_STEPS), _MAX_STEPS)
    step_count = int(step_count * min(1, (_FULL_SPEED_SIZE / (len(data.quantities) + action_count)) ** 0.7))
    replay_fraction = float(np.interp(model_error, [0, 1], [_MIN_REPLAY_FRACTION, _MAX_REPLAY_FRACTION]))
    objective = Objective(gamma, reward_rate, replay_fraction, False)
    seeks_novelty = table.spec.settings.steers and _has_no_signal(data)
    model = fit_model(data, action_count, _FRONTIER_MARGIN * seeks_novelty, rng_state)
    q = steering_q = learn_values(data, model, tiles, objective, step_count // (3 if seeks_novelty else 1), rng_state)
    if seeks_novelty:
        objective = Objective(_NOVELTY_GAMMA ** (1 / float(transitions["duration"].mean() or 1)), 0.0, 0.0, True)
        steering_q = learn_values(data, model, tiles, objective, 2 * step_count // 3, rng_state)
        q = np.pad(q, ((0, len(steering_q) - len(q)), (0, 0)))
    _store_tiles(table, data, tiles, q, steering_q - q)
