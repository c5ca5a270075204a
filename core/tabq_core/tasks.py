"""The tables of two small tasks. The Python environments and the dashboard's playground both play them."""

from dataclasses import dataclass
from typing import Any

Result = tuple[float, Any, float, bool]  # probability, next state, reward, terminated
TransitionTable = dict[Any, dict[int, list[Result]]]  # by state, then by feasible action: the form of Gymnasium's `P`


@dataclass
class Task:
    """A small task's action names, initial states and transition table."""

    actions: list[str]
    starts: list[Any]
    transitions: TransitionTable
    time_limit: int
    masked: bool = False
    picture: tuple[str, ...] = ()


_GRID = (
    "S....",
    ".#.#.",
    "...#.",
    "X.X#G",
)
_DIRECTIONS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
_TERMINAL_REWARDS = {"G": 10.0, "X": -10.0}


def create_grid_world() -> Task:
    """Returns a grid where each move costs 1. The goal (G) pays 10 and a pit (X) costs 10; both terminate."""
    cells = {(r, c): cell for r, line in enumerate(_GRID) for c, cell in enumerate(line) if cell != "#"}

    def get_results(row: int, column: int, down: int, right: int) -> list[Result]:
        to = (row + down, column + right) if (row + down, column + right) in cells else (row, column)
        return [(1.0, to, _TERMINAL_REWARDS.get(cells[to], 0.0) - 1, cells[to] in _TERMINAL_REWARDS)]

    transitions = {
        position: {action: get_results(*position, *direction) for action, direction in enumerate(_DIRECTIONS.values())}
        for position, cell in cells.items()
        if cell not in _TERMINAL_REWARDS
    }
    return Task(list(_DIRECTIONS), [(0, 0)], transitions, time_limit=100, picture=_GRID)


_HALF_SPREAD = 1.0  # earned on a unit that sells passively, and paid on one that crosses
_RESTING_COST = 0.5  # of showing an order for a period
_IMPACT = 0.5  # of crossing with n units at once, times n * (n - 1)
_RISK = 0.1  # of holding n units through a period, times n * n


def create_execution_task(quantity: int, periods: int, fill: float) -> Task:
    """Each period: wait, rest one unit, or cross with one. At the deadline, cross with all that is left.

    The market thickens toward the deadline, where a resting order fills with probability `fill`.
    """

    def create_result(left: int, held: int, probability: float, cash: float) -> Result:
        return probability, (left - 1, held), cash - _RISK * held**2, held == 0

    transitions: TransitionTable = {}
    for held in range(1, quantity + 1):
        transitions[0, held] = {2: [(1.0, (0, 0), -_HALF_SPREAD * held - _IMPACT * held * (held - 1), True)]}
        for left in range(1, periods + 1):
            probability = fill / left
            filled = create_result(left, held - 1, probability, _HALF_SPREAD - _RESTING_COST)
            transitions[left, held] = {
                0: [create_result(left, held, 1.0, 0.0)],
                1: [filled, create_result(left, held, 1 - probability, -_RESTING_COST)],
                2: [create_result(left, held - 1, 1.0, -_HALF_SPREAD)],
            }
    starts = [(periods, held) for held in range(1, quantity + 1)]
    return Task(["wait", "passive", "cross"], starts, transitions, time_limit=periods + 1, masked=True)
