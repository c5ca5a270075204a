"""Stores a log's steps on disk, with one numbering of states and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabq.utils.spool import Spool
from tabq_core.batches.batch import Batch
from tabq_core.schema.spec import Mask

Records = NDArray[Any]

# The next state is -1 if terminated, and a mask is 0 if absent. `elapsed` is the time since the episode began.
STEP = np.dtype(
    [(name, np.intp) for name in ("episode", "state", "mask", "action", "next_state", "next_mask")]
    + [(name, float) for name in ("reward", "duration", "elapsed")]
)


class StepSpool(Spool[Records]):
    """Chunks of `STEP` records, and the indices of their states and masks."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[bytes, int] = {}
        self.masks: dict[Mask, int] = {None: 0}
        self.last_mask: dict[int, int] = {}  # by state

    def add_batch(self, batch: Batch, episodes: Sequence[int], elapsed: Sequence[float]) -> None:
        """Appends one chunk.

        Args:
            batch: Validated transitions.
            episodes: The episode index of each, from 0.
            elapsed: The time of each since its episode began.
        """
        states = np.array([self.states.setdefault(key, len(self.states)) for key in batch.keys])
        masks = np.array([*(self.masks.setdefault(flags.tobytes(), len(self.masks)) for flags in batch.masks), 0])
        steps = np.empty(len(batch), STEP)
        steps["episode"], steps["elapsed"] = episodes, elapsed
        steps["state"] = states[batch.rows[:, 0, 0]]
        steps["next_state"] = np.where(batch.transitions["terminated"], -1, states[batch.rows[:, 1, 0]])
        for name in ("action", "reward", "duration"):
            steps[name] = batch.transitions[name]
        for name in ("mask", "next_mask"):
            steps[name] = masks[batch.transitions[name]]
        masked = steps[steps["mask"] > 0]
        self.last_mask.update(zip(masked["state"].tolist(), masked["mask"].tolist()))
        self.append(steps)

    def count_arrivals(self) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
        """Returns, by state, whether any step starts there and how many steps end there."""
        is_source, arrival_counts = np.zeros(len(self.states), bool), np.zeros(len(self.states), np.intp)
        for steps in self:
            is_source[steps["state"]] = True
            np.add.at(arrival_counts, steps["next_state"][steps["next_state"] >= 0], 1)
        return is_source, arrival_counts
