"""Converts an agent's settings to the kernel's records and row layout."""

from typing import Any, get_args
from weakref import WeakKeyDictionary

import numpy as np

from tabq_core.kernel import traces
from tabq_core.kernel.schedules import convert_schedule
from tabq_core.kernel.state import FIRST_EXTRA_COLUMN, RULE, Features, Floats
from tabq_core.schema.algorithms import ALGORITHMS
from tabq_core.schema.settings import PolicyName
from tabq_core.schema.spec import Spec


class KernelLayout:
    """The kernel's `features` and `rule` for `spec`, and the columns of its rows."""

    def __init__(self, spec: Spec) -> None:
        settings, algorithm = spec.settings, ALGORITHMS[spec.settings.algorithm]
        self._declared = dict(algorithm.columns) | (
            {"guide": lambda q, _: np.zeros_like(q)} if settings.remember or spec.is_dyna else {}
        )
        self._settings = settings
        q = np.array(spec.initial_q, float)
        self.blank = np.vstack([q, np.zeros_like(q), *self.create_extra_columns(q)])  # [column, action] of a new row
        self.columns: dict[str, int | slice] = {}  # the column indices of each declared name
        index = FIRST_EXTRA_COLUMN
        for name, values in zip(self._declared, self.create_extra_columns(q)):
            self.columns[name] = index if values.ndim == 1 else slice(index, index + len(values))
            index += len(np.atleast_2d(values))
        self.trace_shape = 1 + spec.max_trace_length, traces.ROWS + spec.tilings

        fields: dict[str, Any] = dict(settings) | {
            "beta": settings.alpha if settings.beta is None else settings.beta,
            "epsilon": settings.epsilon if settings.policy == "epsilon_greedy" and not settings.frozen else 0.0,
        }
        self.features = Features(
            algorithm=list(ALGORITHMS).index(settings.algorithm),
            policy=get_args(PolicyName).index("epsilon_greedy" if settings.frozen else settings.policy),
            played_column=self.columns.get(algorithm.policy_column, 0),  # type: ignore[arg-type]
            tilings=spec.tilings,
            traced=spec.traced,
            tried_only=settings.tried_only,
            steers=settings.steers and not settings.frozen,
            average_reward=spec.average_reward,
            on_policy=spec.on_policy,
            default_action=-1 if settings.default_action is None else spec.index(settings.default_action),
        )
        self.rule = np.array([tuple(_convert_setting(name, fields[name]) for name in RULE.names or ())], RULE)

    def create_extra_columns(self, q: Floats) -> list[Floats]:
        """Returns the initial values of the declared columns, for a row with the values `q`."""
        return [np.array(initialize(q, self._settings), float) for initialize in self._declared.values()]


def _convert_setting(name: str, value: Any) -> Any:
    return convert_schedule(value) if RULE[name].names else len(value) if isinstance(value, list) else value


_layouts: WeakKeyDictionary[Spec, KernelLayout] = WeakKeyDictionary()


def get_kernel_layout(spec: Spec) -> KernelLayout:
    """Returns the cached layout of `spec`."""
    return _layouts.get(spec) or _layouts.setdefault(spec, KernelLayout(spec))
