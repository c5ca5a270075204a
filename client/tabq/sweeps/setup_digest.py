"""A sweep's setup: all that determines a result besides the settings and the seed. It labels each stored run."""

import dis
import random
import sys
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from itertools import pairwise
from numbers import Real
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

from tabq.agents.base import BaseAgent
from tabq.sweeps.trial_runner import TrialRunner, open_env
from tabq_core.kernel.env_tables import EnvTables

Leaf = tuple[str, str, str]  # the component's name, the path within the setup, and the value as text

_ENV_SAMPLES, _RESET_SAMPLES = 2, 4
_MAX_NAMED_COMPONENTS = 80  # a label holds 256 characters
_MAX_SEPARATE_ITEMS = 64  # a longer collection is one leaf
_MAX_DEPTH = 40
_IGNORED_ATTRIBUTES = {"spec", "_cached_spec", "metadata", "__doc__", "__module__", "__firstlineno__", "_abc_impl"}
_IGNORED_ATTRIBUTES |= {"_callback", "_context", "_addresses"}  # the compiled code of a FunctionalEnv
# Instances from these modules hold process state, not configuration.
_OPAQUE_PREFIXES = tuple(
    f"{module}."
    for module in "multiprocessing threading _thread subprocess socket _io logging tabq.client".split()  # noqa: SIM905
)
_GENERATOR_TYPES = (random.Random, np.random.Generator, np.random.RandomState)
_ACCUMULATING_METHODS = {"append", "extend", "add", "write"}


class Setup:
    """Digests of the `train` options, the `score` function and each attribute of the environment and its wrappers.

    An attribute that differs between instances or resets is episode state, and is excluded.

    Attributes:
        label: The digest of all components, then a short digest of each, which identifies the ones that changed.
    """

    def __init__(self, runner: TrialRunner) -> None:
        options = {"masks": True, "keep_best": False, "score": runner.score} | runner.options
        options |= ({"players": runner.rivals} if runner.rivals else {}) | (
            {} if runner.evaluates else {"evaluate": False}
        )
        leaves = _find_stable_leaves(runner, runner.make_env, "the environment")
        if options.pop("eval_env", None) is not None:
            leaves = _find_stable_leaves(runner, runner.make_eval_env, "`eval_env`") + leaves
        leaves[:0] = [leaf for name in sorted(options) for leaf in _Walker(f"`{name}`").walk(options[name])]
        components = defaultdict(list)
        for name, *leaf in leaves:
            components[name].append(leaf)
        self._digests = {name: _hash_value((name, values))[:3] for name, values in components.items()}
        self._digests = dict(list(self._digests.items())[:_MAX_NAMED_COMPONENTS])
        self.label = f"{_hash_value(dict(components))[:12]} {''.join(self._digests.values())}"

    def describe_difference(self, stored_label: Any) -> str:
        """Returns a phrase that names the components in which this setup differs from `stored_label`."""
        if not (text := str(stored_label).partition(" ")[2]):
            return "no sweep of this version of tabq stored it"
        stored = {text[start : start + 3] for start in range(0, len(text), 3)}
        changed = [name for name, digest in self._digests.items() if digest not in stored]
        return f"it differs in {', '.join(changed[:8]) or 'an option or a wrapper that is now absent'}"


def _find_stable_leaves(runner: TrialRunner, make_env: Callable[[], Any], label: str) -> list[Leaf]:
    samples = []
    for index in range(_ENV_SAMPLES):
        with open_env(make_env) as env:
            for seed in range(index * _RESET_SAMPLES, (index + 1) * _RESET_SAMPLES):
                with suppress(Exception):  # the runs report an environment that fails
                    env.reset(seed=seed, options=runner.options.get("reset_options"))
                samples.append(set(_Walker(label).walk(env)))
    return sorted(set.intersection(*samples))


def _hash_value(value: Any) -> str:
    return urlsafe_b64encode(sha256(value if isinstance(value, bytes) else ascii(value).encode()).digest()).decode()


class _Walker:
    """Flattens an object graph into leaves that are the same in every process."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._visited: dict[tuple[str, int], Any] = {}  # holds each value, so that its id is not reused

    def walk(self, value: Any, component: str = "", path: str = "", ancestors: tuple[int, ...] = ()) -> list[Leaf]:
        component = component or self._label
        if (text := _format_scalar(value)) is not None:
            return [(component, path, text)]
        if id(value) in ancestors or (component, id(value)) in self._visited or len(ancestors) > _MAX_DEPTH:
            return []
        if not isinstance(value, tuple | frozenset):  # whether equal constants are one object is arbitrary
            self._visited[component, id(value)] = value
        children, leaves = _get_children(value), []
        if is_env := hasattr(type(value), "step") and hasattr(type(value), "reset"):
            children = _get_env_arguments(value) | {key: children[key] for key in children.keys() - _IGNORED_ATTRIBUTES}
        for key in sorted(children):
            name = f"{self._label}'s {type(value).__name__}.{key}" if is_env else component
            leaves += self.walk(children[key], name, f"{path}/{key}", (*ancestors, id(value)))
        return (
            [(component, path, _hash_value(leaves))] if len(children) > _MAX_SEPARATE_ITEMS and not is_env else leaves
        )


def _format_scalar(value: Any) -> str | None:
    """Returns None for a value that has children."""
    if isinstance(value, Real):
        return str(int(float(value)) if isinstance(value, float) and value.is_integer() else value)
    if value is None or isinstance(value, str | bytes):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.shape} {_hash_value(value.tobytes())}"
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type) and _is_library(value):
        return value.__qualname__
    return type(value).__name__ if f"{type(value).__module__}.".startswith(_OPAQUE_PREFIXES) else None


def _get_children(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseAgent):  # without the times of its history
        value = [value.info().settings, {repr(row.state): row for row in value.rows()}]
    if isinstance(value, EnvTables):
        value = value._replace(callback=np.empty(0, np.int64))
    value = value.py_func if is_jitted(value) else value
    if isinstance(value, Mapping):
        return {_format_key(key): child for key, child in value.items()}
    if isinstance(value, set | frozenset):
        return dict.fromkeys(map(_format_key, value))
    if isinstance(value, list | tuple):
        return {str(index): child for index, child in enumerate(value)} or {"empty": None}
    if isinstance(value, type | FunctionType | MethodType | CodeType | property | staticmethod | classmethod):
        return _get_code_children(value)
    children = {"class": type(value)} | getattr(value, "__dict__", {})
    if not hasattr(type(value), "step"):
        with suppress(Exception):  # the state of slots and extension types; not every object can be pickled
            reduced = value.__reduce_ex__(4)
            parts = [reduced] if isinstance(reduced, str) else reduced[1:]
            children = {"class": type(value), "state": [list(p) if isinstance(p, Iterator) else p for p in parts]}
    return children


def _format_key(key: Any) -> str:
    """An object as a key is identified by its scalar attributes, since the others may lead back to the collection."""
    if isinstance(key, tuple | frozenset):
        return str((list if isinstance(key, tuple) else sorted)(map(_format_key, key)))
    if (text := _format_scalar(key)) is not None:
        return text
    if " at 0x" not in repr(key):
        return repr(key)
    return str({name: _format_scalar(value) for name, value in getattr(key, "__dict__", {}).items()})


def _get_code_children(value: Any) -> dict[str, Any]:
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if name not in _IGNORED_ATTRIBUTES}
        own = {name: each for name, each in members.items() if isinstance(each, FunctionType) or name[:2] != "__"}
        return own | {"bases": value.__bases__}
    if isinstance(value, CodeType):
        return {"code": value.co_code, "constants": value.co_consts, "names": value.co_names}
    if not isinstance(value, FunctionType):
        return {name: getattr(value, name, None) for name in ("__func__", "__self__", "fget")}
    code = value.__qualname__ if _is_library(value) else value.__code__
    return {"code": code, "defaults": (value.__defaults__, value.__kwdefaults__), "variables": _get_variables(value)}


def _get_variables(function: FunctionType) -> dict[str, Any]:
    """Returns the closure and global variables that `function` reads, except its counters, logs and generators."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    outputs = {"__class__"}
    for load, following in () if _is_library(function) else pairwise(_disassemble(function.__code__)):
        if load.opname == "LOAD_GLOBAL" and load.argval in function.__globals__:
            variables[load.argval] = value = function.__globals__[load.argval]
            if isinstance(value, ModuleType) and following.opname == "LOAD_ATTR" and not _is_library(value):
                variables[f"{load.argval}.{following.argval}"] = getattr(value, following.argval, None)
        is_accumulator = following.opname == "LOAD_ATTR" and following.argval in _ACCUMULATING_METHODS
        if load.opname in ("STORE_GLOBAL", "STORE_DEREF") or (is_accumulator and isinstance(load.argval, str)):
            outputs.add(load.argval)
    return {
        name: variable
        for name, variable in variables.items()
        if name not in outputs and not isinstance(getattr(variable, "__self__", variable), _GENERATOR_TYPES)
    }


def _disassemble(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _disassemble(constant)


def _is_library(definition: Any) -> bool:
    """Whether `definition` belongs to tabq, Python or an installed package, and so is identified by its name."""
    package = str(definition.__name__ if isinstance(definition, ModuleType) else definition.__module__).partition(".")[
        0
    ]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or package in ("tabq", "tabq_core") or "-packages" in file


def _get_env_arguments(env: Any) -> dict[str, Any]:
    spec = getattr(env, "spec", None) if getattr(env, "unwrapped", env) is env else None
    return {"id": getattr(spec, "id", None), **getattr(spec, "kwargs", {})}
