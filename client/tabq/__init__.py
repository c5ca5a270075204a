"""Tabular Q-learning as a service: the Python client."""

import sys
from typing import TYPE_CHECKING

from tabq import envs
from tabq.client import Client
from tabq.data.binned_states import mark_bin_indices
from tabq.data.results import (
    ActResult,
    Advice,
    AgentInfo,
    DecideResult,
    LearnResult,
    PlanResult,
    RewardResult,
    Row,
    StepResult,
    Update,
)
from tabq.data.state_map import StateMap
from tabq.envs.exact_solver import solve
from tabq.offline.evaluation import Report
from tabq.offline.fitting.result import FitResult
from tabq.pickle_migration import MovedModuleFinder
from tabq.remote.agent import Agent
from tabq.server_process import local_server
from tabq.training.players import Pool
from tabq.training.results import Run
from tabq.utils.lazy import create_lazy_getattr
from tabq_core.errors import Conflict, Error, InvalidRequest, NotFound, Unauthorized, Unavailable
from tabq_core.version import VERSION

if TYPE_CHECKING:
    from tabq.agents.actor import Actor
    from tabq.agents.learner import Learner, load
    from tabq.sweeps.api import sweep
    from tabq.sweeps.results import Sweep
    from tabq.training.analysis import BestResponse, Rollout, best_response, exploitability, rollout
    from tabq.training.api import evaluate, train
    from tabq.training.recipes import settings_for

sys.meta_path.append(MovedModuleFinder())

__version__ = VERSION
__getattr__ = create_lazy_getattr(
    __name__,
    {
        "Actor": "tabq.agents.actor",
        "Learner": "tabq.agents.learner",
        "Sweep": "tabq.sweeps.results",
        "BestResponse": "tabq.training.analysis",
        "Rollout": "tabq.training.analysis",
        "best_response": "tabq.training.analysis",
        "exploitability": "tabq.training.analysis",
        "rollout": "tabq.training.analysis",
        "evaluate": "tabq.training.api",
        "load": "tabq.agents.learner",
        "settings_for": "tabq.training.recipes",
        "sweep": "tabq.sweeps.api",
        "train": "tabq.training.api",
    },
)
__all__ = [
    "ActResult",
    "Actor",
    "Advice",
    "Agent",
    "AgentInfo",
    "BestResponse",
    "Client",
    "Conflict",
    "DecideResult",
    "Error",
    "FitResult",
    "InvalidRequest",
    "LearnResult",
    "Learner",
    "NotFound",
    "PlanResult",
    "Pool",
    "Report",
    "RewardResult",
    "Rollout",
    "Row",
    "Run",
    "StateMap",
    "StepResult",
    "Sweep",
    "Unauthorized",
    "Unavailable",
    "Update",
    "best_response",
    "envs",
    "evaluate",
    "exploitability",
    "load",
    "local_server",
    "mark_bin_indices",
    "rollout",
    "settings_for",
    "solve",
    "sweep",
    "train",
]
