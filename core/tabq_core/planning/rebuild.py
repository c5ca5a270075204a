"""Building an agent's table anew from its experience: the plan of `dyna_q`, a refit of automatic bins, or a fork.

A rebuilt table depends only on the settings and the transitions. It is built from those up to a scheduled step, and
then learns the later ones one by one. So it is the same whether they came singly or in batches, and however late the
plan ran.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from tabq_core.batches.batch import Batch, find_invalid_transitions, locate_in_list
from tabq_core.batches.experience import encode_batch, pack_record, unpack_records
from tabq_core.errors import Conflict, InvalidRequest
from tabq_core.kernel.average_reward import RateEstimate
from tabq_core.kernel.state import VISITS, Floats, Q
from tabq_core.planning import plans
from tabq_core.planning.dyna import bin_fitting, diagnostics, planner
from tabq_core.planning.dyna.dataset import Dataset
from tabq_core.planning.schedule import find_period, get_checkpoints
from tabq_core.planning.tallies import PackedPage
from tabq_core.schema.settings import FITTED_SETTINGS, Settings, create_settings
from tabq_core.schema.spec import Spec
from tabq_core.tables import learning
from tabq_core.tables.experience_log import check_shapes
from tabq_core.tables.streams import get_trace, put_trace
from tabq_core.tables.table import Table

_EXACT_HORIZON_GAMMA = 0.999  # for a step of mean duration, in place of the average-reward objective
_TILE_HORIZON_GAMMA = 0.99
_CHECKED_STEPS = 2000
_NEVER_DUE = 2**53
# The counters that describe the rows. The others describe the agent's whole life, and a rebuild leaves them.
_REBUILT_COUNTERS = (
    *("states", "pairs_tried", "plans", "planned_at", "plan_due_at", "dynamics_changed_at", "model_error"),
    *("novelty", "clipping", "monitored_steps", "value_bound", "value_peak", "open_traces", "trace_growth"),
    *("reward_rate", *RateEstimate._fields),
)


class _Records:
    """An agent's most recent records, addressed by their numbers."""

    def __init__(self, spec: Spec, records: list[bytes], steps: int) -> None:
        self._spec, self._records, self.first = spec, records, steps - len(records)

    def unpack(self, start: int, end: int) -> Batch:
        raw = unpack_records(self._records[max(0, start - self.first) : end - self.first], self._spec.width)
        if find_invalid_transitions(self._spec, raw).any():
            raise InvalidRequest("settings: the experience lacks `next_action` for SARSA, or has a duration of 0")
        return raw


def rebuild_table(
    spec: Spec, counters: Mapping[str, Any], records: list[bytes], is_forced: bool, timeout: float
) -> Table | None:
    """Build a table from an agent's experience.

    Args:
        spec: The agent's settings.
        counters: Its counters.
        records: Its most recent transitions, up to its `steps`.
        is_forced: Whether to plan from all of them, and not from those up to the last scheduled step.
        timeout: The seconds that value iteration may take.

    Returns:
        A table that has learned all of `records`, for `install_table`; or None if the agent's own should stay.

    Raises:
        InvalidRequest: `is_forced` is set, and the values overflow or the transitions do not suit the settings.
    """
    try:
        return _rebuild(spec, counters, _Records(spec, records, counters["steps"]), is_forced, timeout)
    except InvalidRequest:
        if is_forced:
            raise
        return None


def _rebuild(
    spec: Spec, counters: Mapping[str, Any], records: _Records, is_forced: bool, timeout: float
) -> Table | None:
    steps, period = counters["steps"], find_period(spec, counters["steps"])
    start, end = records.first, steps
    if not is_forced:
        # Records that are evicted before the period ends are left out, so that a late plan equals a prompt one.
        start = max(start, period.end - spec.settings.experience_capacity if spec.is_dyna else 0)
        end = max(period.start, min(start + 1, steps))
    is_new_period = is_forced or counters["plan_due_at"] <= period.start
    window = records.unpack(start, end) if is_new_period else None
    if spec.has_auto_bins and window:
        spec = _fit_spec(spec, window)
    if spec.is_dyna and not is_forced:
        checkpoints = get_checkpoints(period, spec.tilings == 1)
        unchecked = [each for each in checkpoints if max(end + 1, counters["plan_due_at"]) <= each <= steps]
        for checkpoint in reversed(unchecked):
            if spec.tilings == 1 or _is_contradicted(
                spec, records.unpack(max(start, checkpoint - _CHECKED_STEPS), checkpoint)
            ):
                end, window = checkpoint, records.unpack(start, checkpoint)
                break
    if window is None:
        return None
    table, later = (
        _plan(spec, window, start, timeout) if spec.is_dyna and window else _replay(spec, window),
        records.unpack(end, steps),
    )
    episodes = counters["episodes"] - int(later.transitions["ends"].sum())
    known = {"steps": end, "episodes": episodes, "planned_at": end, "plan_due_at": _get_due_step(spec, steps)}
    table.set_counters(table.get_counters() | known)
    table.end_streams("")
    learning.learn(table, _encode(spec, later), locate_in_list)
    return table


def _is_contradicted(spec: Spec, raw: Batch) -> bool:
    data = planner.assign_roles(Dataset.from_raw_batch(raw), spec)
    return diagnostics.is_surprising(data, spec.width) or diagnostics.find_last_change(data, spec.width) > 0


def install_table(table: Table, rebuilt: Table | None, later_records: list[bytes]) -> None:
    """Give `table` the rows of `rebuilt`, once that has learned the transitions that came while it was built.

    With no `rebuilt`, only the step at which the next plan is due changes.
    """
    if not rebuilt:
        table.counters["plan_due_at"] = _get_due_step(table.spec, table.steps - len(later_records))
        return
    if later_records:
        rebuilt = rebuilt.copy()
        learning.learn(rebuilt, _encode(rebuilt.spec, unpack_records(later_records, table.spec.width)), locate_in_list)
    fitted = {name: getattr(rebuilt.spec.settings, name) for name in FITTED_SETTINGS}
    table.replace_rows(rebuilt, Spec(table.spec.settings.model_copy(update=fitted)))
    for name in rebuilt.streams:
        put_trace(table, name, get_trace(rebuilt, name))
    table.outcomes = rebuilt.outcomes
    table.set_counters(table.get_counters() | {name: rebuilt.counters[name] for name in _REBUILT_COUNTERS})


def summarize_plan(table: Table) -> dict[str, Any]:
    """Return the reply to `plan` for a rebuilt table."""
    return {"sweeps": 0, "residual": 0.0, "states": table.states}


@cache
def compile_planner() -> None:
    """Plan for a tiny task, so that the first real plan need not wait for the compiler."""
    spec = Spec(create_settings({"actions": 1, "algorithm": "dyna_q"}))
    records = [pack_record(b"%d.5" % index, b"0.5", 0, 0.0, False, 1.0, 1.0, -1, None, None, "") for index in range(9)]
    rebuild_table(spec, {"steps": len(records), "episodes": 0}, records, True, 1)


def plan_locally(table: Table, timeout: float = 600, is_forced: bool = False) -> None:
    """Rebuild a table that holds all of its experience."""
    install_table(table, rebuild_table(table.spec, table.get_counters(), table.get_records(), is_forced, timeout), [])


def relearn_table(
    settings: Settings, counters: Mapping[str, Any], points: Floats, records: list[bytes], timeout: float
) -> Table:
    """Return the table of a fork that has learned an agent's `records` again under other `settings`.

    It keeps the agent's `counters` and the `points` of its learning curve.
    """
    records = (
        records[max(0, len(records) - settings.experience_capacity) :] if settings.experience_capacity else records
    )
    table = Table(Spec(settings), {**counters, "experience_start": counters["steps"] - len(records), "state_shape": 0})
    table.arrays.points[: len(points)] = points
    raw = unpack_records(records, table.spec.width)
    if table.spec.has_fixed_shape:
        table.counters["state_shape"] = check_shapes(0, raw, locate_in_list)
    table.experience.append(table.spec, raw, table.steps)
    install_table(table, rebuild_table(table.spec, counters, records, True, timeout), [])
    return table


def _get_due_step(spec: Spec, steps: int) -> int:
    period = find_period(spec, steps)
    if spec.is_dyna:
        return next((each for each in get_checkpoints(period, spec.tilings == 1) if each > steps), period.end)
    # A refit learns only the stored transitions again, so refits stop before one would lose any.
    return period.end if period.end <= spec.settings.experience_capacity else _NEVER_DUE


def _encode(spec: Spec, raw: Batch) -> Batch:
    batch = encode_batch(spec, raw)
    batch.raw = None  # these transitions are stored already
    return batch


def _fit_spec(spec: Spec, raw: Batch) -> Spec:
    tilings = spec.settings.tilings
    bins, has_quantities = bin_fitting.fit_bins(Dataset.from_raw_batch(raw), spec.width, tilings > 1)
    fitted = {"fitted_bins": bins, "fitted_tilings": tilings if has_quantities else 1}
    return Spec(Settings.model_validate(spec.settings.model_dump() | fitted))


def _create_learning_table(spec: Spec, **changes: Any) -> Table:
    return Table(Spec(spec.settings.model_copy(update={"frozen": False, **changes})))


def _replay(spec: Spec, raw: Batch, **changes: Any) -> Table:
    table = _create_learning_table(spec, **changes)
    learning.learn(table, _encode(spec, raw), locate_in_list)
    return table


def _plan(spec: Spec, raw: Batch, first_number: int, timeout: float) -> Table:
    """Plan from the transitions since the dynamics last changed."""
    is_tiled = spec.tilings > 1
    data = (
        planner.assign_roles(Dataset.from_raw_batch(raw), spec) if is_tiled else Dataset.from_keys(_encode(spec, raw))
    )
    start = diagnostics.find_last_change(data, spec.width)
    data = data.select(slice(start, None))
    errors = diagnostics.measure_model_errors(data, spec.width)
    rewards, durations = data.transitions["reward"], data.transitions["duration"]
    with np.errstate(all="ignore"):
        mean_reward, mean_duration = float(rewards.mean()), float(durations.mean())
        gamma, rate = spec.settings.gamma, 0.0
        if spec.average_reward:  # a long horizon, with the measured rate subtracted so that values stay small
            gamma = (_TILE_HORIZON_GAMMA if is_tiled else _EXACT_HORIZON_GAMMA) ** (1 / (mean_duration or 1))
            rate = mean_reward / (mean_duration or np.inf)
        if is_tiled:
            table = _create_learning_table(spec)
            planner.plan_tiles(table, data, gamma, rate, float(errors.mean()))
        else:
            table = _solve_exactly(spec, raw.part(slice(start, None)), gamma, rate, timeout)
        cells = table.arrays.cells
        mean_value = float(np.average(cells[:, Q].max(axis=1), weights=cells[:, VISITS].sum(axis=1)))
    if not (np.isfinite(cells).all() and np.isfinite([mean_value, rate]).all()):
        raise InvalidRequest("reward: the planned values overflow; scale rewards down", "overflow")
    counters = {
        "plans": 1,
        "model_error": float(errors.sum() / max(1, int(np.count_nonzero(errors)))),
        "dynamics_changed_at": start and first_number + start,
        "value_bound": float(np.abs(cells[:, Q]).max()),
        "monitored_steps": len(rewards),
    }
    if spec.average_reward:
        counters |= {"reward_rate": rate, "mean_reward": mean_reward, "mean_duration": mean_duration}
        counters |= {"rms_duration": mean_duration, "max_duration": float(durations.max())}
        counters |= {"mean_value": mean_value, "reference_value": mean_value}
    table.set_counters(table.get_counters() | counters)
    return table


def _solve_exactly(spec: Spec, raw: Batch, gamma: float, rate: float, timeout: float) -> Table:
    """Solve the empirical model by value iteration, as a plan with `remember` does."""
    raw.transitions["reward"] -= rate * raw.transitions["duration"]
    raw.transitions["duration"] = raw.transitions["duration"].clip(1e-9 * raw.transitions["duration"].mean() or 1e-9)
    table = _replay(
        spec, raw, remember=True, objective="discounted", gamma=gamma, alpha=Settings.model_fields["alpha"].default
    )
    with suppress(Conflict):  # with no fixed point, as under gamma 1 with a loop that pays, the replayed values stand
        plans.store_plan(table, plans.make_plan(table, [PackedPage(table.outcomes)], timeout))
    table.outcomes = {}
    table.use(_create_learning_table(spec).spec)
    return table
