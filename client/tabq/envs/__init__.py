"""Two small tasks with exact solutions, and games that train in the compiled loop."""

from typing import TYPE_CHECKING

from tabq.envs.tasks import Execution, GridWorld, TaskEnv
from tabq.utils.lazy import create_lazy_getattr

if TYPE_CHECKING:
    from tabq.envs.functional_env import FunctionalEnv
    from tabq.envs.markov_game import MarkovGame
    from tabq.envs.random_matching import RandomMatching
    from tabq.envs.repeated_game import RepeatedGame
    from tabq.envs.tabular import Tabular

__all__ = [
    "Execution",
    "FunctionalEnv",
    "GridWorld",
    "MarkovGame",
    "RandomMatching",
    "RepeatedGame",
    "Tabular",
    "TaskEnv",
]
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "FunctionalEnv": "tabq.envs.functional_env",
        "MarkovGame": "tabq.envs.markov_game",
        "RandomMatching": "tabq.envs.random_matching",
        "RepeatedGame": "tabq.envs.repeated_game",
        "Tabular": "tabq.envs.tabular",
    },
)
