"""One module per algorithm, and the compiled dispatch to them by registry index."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tabq_core.kernel.compiler import jit_inline
from tabq_core.schema.algorithms import ALGORITHMS


def _create_branch(index: int, function: Callable[..., Any], fallback: Callable[..., Any]) -> Callable[..., Any]:
    @jit_inline.kernel_only
    def call(algorithm: int, arguments: tuple[Any, ...]) -> Any:
        return function(*arguments) if algorithm == index else fallback(algorithm, arguments)

    return call


def _create_dispatcher(name: str) -> Callable[[int, tuple[Any, ...]], Any]:
    """Builds a chain of branches, since compiled code cannot index a list of functions."""
    functions = [getattr(import_module(algorithm.module).UPDATE_RULE, name) for algorithm in ALGORITHMS.values()]
    first = functions[0]
    chain = jit_inline.kernel_only(lambda algorithm, arguments: first(*arguments))
    for index, function in enumerate(functions):
        if function is not first:
            chain = _create_branch(index, function, chain)
    return chain


compute_continuation = _create_dispatcher("compute_continuation")
select_column = _create_dispatcher("select_column")
run_after_update = _create_dispatcher("after_update")
