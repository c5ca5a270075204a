"""The learning curve, from the sums that the kernel keeps for equal intervals of steps."""

import math
from typing import Any

import numpy as np

from tabq_core.kernel.history import (
    ABS_TD_ERROR,
    DURATION,
    EPISODES,
    EPSILON,
    POINTS,
    POLICY_CHANGES,
    RETURNS,
    REWARD,
    TIME,
)
from tabq_core.kernel.state import Floats
from tabq_core.tables.table import get_history_shift


def count_points(steps: int) -> int:
    """Returns the number of points in use after `steps` steps."""
    return -(-steps >> get_history_shift(steps))


def build_curve(points: Floats, steps: int, max_points: int = POINTS) -> dict[str, list[Any]]:
    """Returns a list for each field of the curve. Adjacent points are merged until at most `max_points` remain."""
    count = count_points(steps)
    firsts = np.arange(0, count, -(-count // max_points) or 1)
    lasts = np.append(firsts[1:], count)[: len(firsts)] - 1
    ends = np.minimum((lasts + 1) << get_history_shift(steps), steps)
    lengths = np.diff(ends, prepend=0)
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(points[:count], firsts)
        means = {
            "mean_return": sums[:, RETURNS] / sums[:, EPISODES],
            "mean_reward": sums[:, REWARD] / lengths,
            "reward_rate": sums[:, REWARD] / sums[:, DURATION],
            "mean_abs_td_error": sums[:, ABS_TD_ERROR] / lengths,
            "policy_changes": sums[:, POLICY_CHANGES] / lengths,
        }
    return {
        "time": points[lasts, TIME].tolist(),
        "steps": ends.tolist(),
        "episodes": np.cumsum(sums[:, EPISODES]).astype(np.int64).tolist(),
        "duration": np.cumsum(sums[:, DURATION]).tolist(),
        **{name: [mean if math.isfinite(mean) else None for mean in values.tolist()] for name, values in means.items()},
        "epsilon": points[lasts, EPSILON].tolist(),
    }


def curve_to_records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Returns the result of `build_curve` as one dictionary per point."""
    return [dict(zip(columns, point)) for point in zip(*columns.values())]
