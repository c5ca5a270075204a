"""Inspects Python functions: the values that they refer to, and whether their result depends on anything else."""

import dis
import pickle
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PURE_BUILTINS = (
    "abs all any bool divmod enumerate float int len list max min range reversed round sorted sum tuple zip"
)
_PURE_ATTRIBUTES = "argmax argmin ceil clip count flatnonzero floor get index item max min nonzero sum tolist"
_PLAIN_TYPES = bool, int, float, str, type(None)
_IMPURE_OPERATIONS = (
    "STORE_GLOBAL",
    "STORE_ATTR",
    "STORE_SUBSCR",
    "STORE_SLICE",
    "DELETE_",
    "IMPORT_",
    "LOAD_BUILD_CLASS",
)


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def get_references(function: FunctionType) -> dict[str, Any]:
    """Returns the global and nonlocal variables that `function` reads, by name."""
    names = [each.argval for each in _iter_instructions(function.__code__) if each.opname == "LOAD_GLOBAL"]
    references = {name: function.__globals__[name] for name in names if name in function.__globals__}
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return references | {name: cell.cell_contents for name, cell in cells}


def snapshot_pure_function(function: Any) -> Any:
    """Returns a comparable snapshot of the data that `function` reads, or None unless it is provably pure.

    A pure function reads only its arguments, plain data and other pure functions, and changes nothing.
    """
    try:
        return _snapshot_value(function)
    except ValueError, RecursionError:
        return None


def _snapshot_value(value: Any) -> Any:
    if type(value) in _PLAIN_TYPES:
        return value
    if type(value) in (tuple, list, dict, set, frozenset, range):
        return list(map(_snapshot_value, value.items() if type(value) is dict else value))
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biuf":
        return pickle.dumps(value)
    if isinstance(value, ModuleType) and value.__name__ in ("math", "numpy"):
        return value.__name__
    if type(value) is not FunctionType:
        raise ValueError("may be impure")
    references = get_references(value)
    data = _snapshot_value([references, value.__defaults__, value.__kwdefaults__])
    names = references.keys() | _PURE_BUILTINS.split()
    for each in _iter_instructions(value.__code__):
        if (
            each.opname.startswith(_IMPURE_OPERATIONS)
            or (each.opname == "STORE_DEREF" and each.argval in value.__code__.co_freevars)
            or (each.opname == "LOAD_GLOBAL" and each.argval not in names)
            or (each.opname == "LOAD_ATTR" and each.argval not in _PURE_ATTRIBUTES.split())
            or (each.opname == "BINARY_OP" and each.argrepr.endswith("="))  # in place, on what may be a shared list
        ):
            raise ValueError("may be impure")
    return [value.__code__, data]
