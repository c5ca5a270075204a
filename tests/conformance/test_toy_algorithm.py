"""An algorithm defined entirely in this module passes the conformance suite.

It keeps one value per scenario, and values an action by its worst scenario. It must be registered before tabq is
imported, so the suite and its service run in new processes that register it at startup.
"""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from tabq_core.schema.algorithms import Algorithm, TransitionField
from tabq_core.schema.labels import Labels, expand_labels


class ToySettings(BaseModel):
    scenarios: Labels = ["dry", "wet"]
    bonus: int = 1


TOY = Algorithm(
    __name__,
    settings=ToySettings,
    fixed_settings=("scenarios",),
    defaults={"gamma": 0.5},
    columns={"scenario_q": lambda q, settings: [q] * len(expand_labels(settings.scenarios))},
    transition_fields={"scenario": TransitionField("scenarios", "The scenario that occurred.")},
)


@cache
def __getattr__(name):
    """Defers the kernel's import until the kernel asks for the rule."""
    if name != "UPDATE_RULE":
        raise AttributeError(name)
    from tabq_core.kernel.algorithm import UpdateRule
    from tabq_core.kernel.algorithms import q_learning
    from tabq_core.kernel.compiler import jit_inline
    from tabq_core.kernel.state import FIRST_EXTRA_COLUMN, Q

    @jit_inline.kernel_only
    def compute_continuation(table, transition, column, row, mask):
        return q_learning.compute_continuation(table, transition, column, row, mask) + table.rule[0].bonus

    @jit_inline.kernel_only
    def select_column(transition, visits):
        return FIRST_EXTRA_COLUMN + transition.scenario

    @jit_inline.kernel_only
    def store_worst_value(table, transition, row, mask):
        values = table.cells[row, :, transition.action]
        values[Q] = values[FIRST_EXTRA_COLUMN]
        for scenario in range(table.rule[0].scenarios):
            values[Q] = min(values[Q], values[FIRST_EXTRA_COLUMN + scenario])

    return UpdateRule(compute_continuation, select_column, store_worst_value)


if "TOY_ALGORITHM" in os.environ:

    def test_toy_settings_and_fields_reach_the_kernel(new_agent):
        agent = new_agent(2, algorithm="toy", alpha=1, bonus=6)
        assert agent.step("A", 0, 1, "B", scenario="wet").q == [0, 0]  # wet is 1 + 0.5 * 6, and dry is still 0
        assert agent.step("A", 0, 2, "B", scenario="dry").q == [4, 0]

else:

    def test_a_toy_algorithm_passes_the_conformance_suite(tmp_path):
        (tmp_path / "sitecustomize.py").write_text(
            f"from {__name__} import TOY\n"
            "from tabq_core.schema.algorithms import register_algorithm\n"
            "register_algorithm('toy', TOY)\n"
        )
        path = Path(__file__)
        environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{path.parents[2]}", "TOY_ALGORITHM": "1"}
        command = [sys.executable, "-m", "pytest", "-v", "-k", "toy", path, path.with_name("test_algorithms.py")]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr
        assert "test_every_input_path_gives_the_same_agent[toy-plain] PASSED" in result.stdout
