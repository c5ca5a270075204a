"""Two small tasks with exact solutions, with Gymnasium's `reset` and `step`."""

import random
from typing import Any

from tabq_core import tasks
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr


class TaskEnv:
    """An environment that samples the transition table of `task`. An action is a label in `actions`, or its index."""

    def __init__(self, task: tasks.Task) -> None:
        self.task, self.actions = task, task.actions
        self._random = random.Random()
        self._state: Any = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode, and returns the observation and info. `seed` seeds the random number generator."""
        if seed is not None:
            self._random.seed(int(seed))
        self._state, self._steps = self._random.choice(self.task.starts), 0
        return self._state, self._build_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Applies `action`, and returns the observation, reward, terminated, truncated and info.

        Raises:
            InvalidRequest: If `action` is infeasible, or no episode is in progress.
        """
        if self._state not in self.task.transitions:
            raise InvalidRequest("the episode is over, or has not begun; call reset()")
        index = self.actions.index(action) if action in self.actions else action
        if not (outcomes := self.task.transitions[self._state].get(index)):
            raise create_field_error("action", f"{truncate_repr(action)} is not feasible in state {self._state}")
        draw = self._random.random()
        for probability, self._state, reward, terminated in outcomes:  # noqa: B007 (the last outcome is the fallback)
            if (draw := draw - probability) < 0:
                break
        self._steps += 1
        truncated = not terminated and self._steps >= self.task.time_limit
        return self._state, reward, terminated, truncated, self._build_info()

    def close(self) -> None:
        """Does nothing: the environment holds no resources."""
        pass

    def _build_info(self) -> dict[str, Any]:
        feasible = self.task.transitions.get(self._state, ())
        return {"action_mask": [index in feasible for index in range(len(self.actions))]} if self.task.masked else {}


class GridWorld(TaskEnv):
    """A grid with walls, pits and a goal. States are (row, column); the optimal return is +3."""

    def __init__(self) -> None:
        super().__init__(tasks.create_grid_world())


class Execution(TaskEnv):
    """Selling an inventory before a deadline. States are (periods left, units held).

    Args:
        quantity: The number of units to sell.
        periods: The number of periods until the deadline.
        fill: The scale of the probability that a passive order is filled, from 0 to 1.

    Raises:
        InvalidRequest: If an argument is out of range.
    """

    def __init__(self, quantity: int = 3, periods: int = 5, fill: float = 0.8) -> None:
        if not (quantity >= 1 and periods >= 1 and 0 <= fill <= 1):
            raise InvalidRequest(
                f"quantity and periods must be >= 1, and fill from 0 to 1 (got {quantity}, {periods} and {fill})"
            )
        super().__init__(tasks.create_execution_task(quantity, periods, fill))
