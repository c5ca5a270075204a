"""Converts what release 0.1.0 stored or exported to format 2."""

from array import array
from collections.abc import Mapping
from struct import Struct
from typing import Any

import numpy as np

from tabq_core.kernel.history import FIELDS

_NAMES = (
    "steps",
    "episodes",
    "total_reward",
    "finished_reward",
    "total_abs_td_error",
    "pairs_tried",
    "time",
    "epsilon",
)
_COUNTERS, _TALLY = Struct("<QQdddQdd"), Struct("<Qd")
_TWINS, _GUIDE, _MASK = 1, 2, 4  # among a row's flags


def unpack_totals(packed: bytes) -> dict[str, Any]:
    """Return the counters of an agent, or of one point of its history, from their stored bytes."""
    return dict(zip(_NAMES, _COUNTERS.unpack(packed)))


def migrate_counters(old: Mapping[str, Any]) -> dict[str, Any]:
    """Return format 2's counters for the `old` ones."""
    kept = {name: old[name] for name in ("steps", "episodes", "total_reward", "pairs_tried", "time", "epsilon")}
    return kept | {"total_duration": old["steps"], "episode_reward": old["total_reward"] - old["finished_reward"]}


def migrate_history(
    history: list[dict[str, Any]], now: Mapping[str, Any], count: int, shift: int
) -> list[dict[str, Any]]:
    """Return `count` points of `2**shift` steps each, from the running totals in `history` and `now`."""
    by_step = {point["steps"]: point for point in history}
    before: Mapping[str, Any] = dict.fromkeys(_NAMES, 0)
    result = []
    for index in range(1, count + 1):
        after = now if index == count else by_step.get(index << shift, before)
        sums = [after[name] - before[name] for name in ("episodes", "finished_reward", "total_reward", "steps")]
        error = after["total_abs_td_error"] - before["total_abs_td_error"]
        result.append(dict(zip(FIELDS, [*sums, error, None, after["time"], after["epsilon"]])))
        before = after
    return result


def migrate_row(flags: int, body: bytes, width: int) -> tuple[bytes, bytes]:
    """Return a stored row's mask and cells. In format 1, visits were integers and the mask came last."""
    size = 8 * width
    end = size * (2 + 2 * bool(flags & _TWINS) + bool(flags & _GUIDE))
    visits = np.frombuffer(body[size : 2 * size], np.uint64).astype(float).tobytes()
    return body[end : end + width] if flags & _MASK else b"", body[:size] + visits + body[2 * size : end]


def migrate_tallies(page: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Return stored outcome tallies in format 2. Format 1 had a count and a sum, and no spread."""
    if _TALLY.size not in set(map(len, page.values())):
        return page
    return {
        name: array("d", [*_TALLY.unpack(packed), 0]).tobytes() if len(packed) == _TALLY.size else packed
        for name, packed in page.items()
    }


def migrate_export_header(old: dict[str, Any], count: int, shift: int) -> dict[str, Any]:
    """Return format 2's header for the `old` one. `count` and `shift` are as for `migrate_history`."""
    history = migrate_history(old["history"], old["counters"], count, shift)
    return old | {"counters": migrate_counters(old["counters"]), "history": history, "streams": 0}
