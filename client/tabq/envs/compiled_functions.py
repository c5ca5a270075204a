"""Compiles the functions of a `FunctionalEnv` into one C callback, which the kernel calls by its address."""

import re
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import serialize
from numba.core import types as untyped_types
from numba.extending import overload
from numba.np.unsafe.ndarray import to_fixed_tuple

from tabq.utils.functions import get_references
from tabq_core.errors import InvalidRequest, create_field_error
from tabq_core.kernel.env_tables import ACTIONS, ACTIVE, OBSERVATIONS, RESET, STATE, STEP
from tabq_core.kernel.memory import create_loader, get_value_size, store_value

FUNCTION_PARAMETERS = "reset", "step", "observe", "active"
# The callback's error codes, after one for an exception in each of FUNCTION_PARAMETERS: -1 to -4.
WRONG_REWARD_COUNT, NON_FINITE_REWARD = -5, -6
_MAX_CACHED_CALLBACKS = 64
_jit: Any = numba.njit
types: Any = untyped_types


class Callback(NamedTuple):
    """The compiled functions of an environment. A shape is a tuple's length, or None for an integer."""

    function: Any
    context_words: int
    dispatchers: dict[str, Any]  # by parameter name, for calls from Python
    state_shape: int | None
    observation_shape: int | None
    frame_shape: tuple[int, int]


_callbacks: dict[Any, Callback] = {}


def create_function_error(parameter: str, function: Any, reason: str) -> InvalidRequest:
    """Returns an error that names `parameter` and the user's `function`."""
    return create_field_error(parameter, f"the function {getattr(function, '__name__', function)!r} {reason}")


def get_callback(functions: dict[str, Any], role_count: int, context: tuple[Any, Any]) -> Callback:
    """Returns the callback for `functions`. Environments that differ only in the values of `params` share one.

    Raises:
        InvalidRequest: A function cannot be compiled, or returns a wrong type.
    """
    sources = {parameter: getattr(function, "py_func", function) for parameter, function in functions.items()}
    for parameter, function in sources.items():
        if not isinstance(function, FunctionType):
            raise create_field_error(parameter, f"must be a plain Python function (got {type(function).__name__})")
    try:
        context_type = numba.typeof(context)  # type: ignore[no-untyped-call]
    except ValueError, TypeError, numba.NumbaError:
        context_type = None
    if context_type is None or "reflected" in str(context_type):
        reason = f"must be numbers and NumPy arrays, alone or in a tuple or named tuple (got {context[1]!r:.80})"
        raise create_field_error("params", reason)
    try:
        key = (
            role_count,
            context_type,
            *((parameter, _fingerprint(function)) for parameter, function in sources.items()),
        )
    except Exception:  # a value that cannot be pickled, or recursion; compiling reports the cause, if there is one
        return _compile_callback(sources, role_count, context_type)
    if key not in _callbacks:
        if len(_callbacks) >= _MAX_CACHED_CALLBACKS:
            del _callbacks[next(iter(_callbacks))]
        _callbacks[key] = _compile_callback(sources, role_count, context_type)
    return _callbacks[key]


def _get_helpers(function: FunctionType) -> dict[str, FunctionType]:
    """Returns the functions that `function` refers to, if they are compiled by numba or defined in its module."""
    return {
        name: getattr(value, "py_func", value)
        for name, value in get_references(function).items()
        if hasattr(value, "py_func") or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    }


def _fingerprint(function: FunctionType) -> Any:
    """Compilation freezes the variables that a function reads, so their values are part of its identity."""
    helpers = _get_helpers(function)
    constants = {name: value for name, value in get_references(function).items() if name not in helpers}
    dumps: Any = serialize.dumps
    return function.__code__, dumps((constants, function.__defaults__)), *map(_fingerprint, helpers.values())


def _jit_with_helpers(function: FunctionType, dispatchers: dict[FunctionType, Any]) -> Any:
    """Returns a dispatcher for `function` in which it and its helpers check array bounds."""
    if function not in dispatchers:
        variables = dict(function.__globals__)
        cells = {
            name: CellType(cell.cell_contents)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())
        }
        clone = FunctionType(function.__code__, variables, None, function.__defaults__, tuple(cells.values()))
        dispatchers[function] = _jit(boundscheck=True, forceinline=True)(clone)
        for name, helper in _get_helpers(function).items():
            variables[name] = cells.get(name, CellType()).cell_contents = _jit_with_helpers(helper, dispatchers)
    return dispatchers[function]


def _compile_function(parameter: str, dispatcher: Any, *argument_types: Any) -> Any:
    """Returns the type of the function's result."""
    try:
        dispatcher.compile(argument_types)
    except Exception as error:  # numba raises many types
        cause = re.sub(r"\x1b\[[0-9;]*m|Failed in nopython mode pipeline.*\n", "", str(error)).strip()[:1000]
        raise create_function_error(parameter, dispatcher, f"cannot be compiled by numba: {cause}") from None
    return dispatcher.overloads[argument_types].signature.return_type


def _get_shape(parameter: str, dispatcher: Any, value_type: Any) -> int | None:
    parts = list(value_type) if isinstance(value_type, types.BaseTuple) else [value_type]
    if not parts or not all(isinstance(part, types.Integer | types.Boolean) for part in parts):
        noun = "an observation" if parameter == "observe" else "a state"
        reason = f"must return {noun} that is an integer or a tuple of integers (got {value_type})"
        raise create_function_error(parameter, dispatcher, reason)
    return len(parts) if isinstance(value_type, types.BaseTuple) else None


def _check_step_result(step: Any, result: Any, state_shape: int | None) -> None:
    numbers = types.Integer | types.Float | types.Boolean
    if not (
        isinstance(result, types.BaseTuple)
        and len(result) == 3
        and isinstance(result[2], types.Integer | types.Boolean)
    ):
        raise create_function_error("step", step, f"must return (next_state, rewards, terminated) (got {result})")
    if _get_shape("step", step, result[0]) != state_shape:
        expected = f"a tuple of {state_shape} integers" if state_shape else "an integer"
        raise create_function_error(
            "step", step, f"must return a state that is {expected}, as reset does (got {result[0]})"
        )
    rewards = result[1]
    is_sequence = isinstance(rewards, types.List) or (isinstance(rewards, types.Array) and rewards.ndim == 1)
    parts = [rewards.dtype] if is_sequence else rewards if isinstance(rewards, types.BaseTuple) else [rewards]
    if not all(isinstance(part, numbers) for part in parts):
        raise create_function_error(
            "step", step, f"must return rewards that are a number for each player (got {rewards})"
        )


def _write_values(target: Any, values: Any, start: int) -> int:
    """Copies as much of a number, tuple, list or array as fits into `target[start:]`. Returns its end index."""
    raise NotImplementedError("only compiled code can call this")


@overload(_write_values, jit_options={"forceinline": True}, strict=False)
def _select_writer(target: Any, values: Any, start: Any) -> Any:
    def write_number(target: Any, values: Any, start: int) -> int:
        if start < len(target):
            target[start] = values
        return start + 1

    def write_sequence(target: Any, values: Any, start: int) -> int:
        for value in values:
            start = _write_values(target, value, start)
        return start

    def write_mixed_tuple(target: Any, values: Any, start: int) -> int:
        return _write_values(target, values[1:], _write_values(target, values[0], start))

    if isinstance(values, types.BaseTuple) and not len(values):
        return lambda target, values, start: start
    if isinstance(values, types.Tuple | types.NamedTuple):
        return write_mixed_tuple
    return write_sequence if isinstance(values, types.IterableType) else write_number


def _compile_callback(sources: dict[str, Any], role_count: int, context_type: Any) -> Callback:
    jitted: dict[FunctionType, Any] = {}
    dispatchers = {parameter: _jit_with_helpers(function, jitted) for parameter, function in sources.items()}
    (rng_type, params_type), reset, step = context_type, dispatchers["reset"], dispatchers["step"]
    state_shape = observation_shape = _get_shape("reset", reset, _compile_function("reset", reset, *context_type))
    state_type = types.UniTuple(types.int64, state_shape) if state_shape else types.int64
    result = _compile_function("step", step, state_type, types.int64[::1], rng_type, params_type)
    _check_step_result(step, result, state_shape)
    if observe := dispatchers.get("observe"):
        result = _compile_function("observe", observe, state_type, types.int64, params_type)
        observation_shape = _get_shape("observe", observe, result)
    if active := dispatchers.get("active"):
        result = _compile_function("active", active, state_type, types.int64, params_type)
        if not isinstance(result, types.Boolean | types.Integer):
            raise create_function_error("active", active, f"must return a boolean (got {result})")
    frame_shape = OBSERVATIONS + role_count, max(state_shape or 1, observation_shape or 1, role_count)
    return Callback(
        _create_c_function(dispatchers, role_count, state_shape, frame_shape, create_loader(context_type)),
        get_value_size(context_type) // 8 + 1,
        dispatchers,
        state_shape,
        observation_shape,
        frame_shape,
    )


@_jit  # type: ignore[untyped-decorator]
def store_context(address: int, rng: Any, params: Any) -> None:
    """Writes the arguments that a callback passes to the functions at `address`."""
    store_value(address, (rng, params))


def _create_c_function(
    dispatchers: dict[str, Any],
    role_count: int,
    state_shape: int | None,
    frame_shape: tuple[int, int],
    load_context: Any,
) -> Any:
    reset, step, observe_count = dispatchers["reset"], dispatchers["step"], role_count * ("observe" in dispatchers)
    active_count, unused = role_count * ("active" in dispatchers), _jit(lambda state, player, params: 0)
    observe, active = dispatchers.get("observe", unused), dispatchers.get("active", unused)
    carray = numba.carray  # type: ignore[attr-defined]
    read_state = _jit(forceinline=True)(
        (lambda values: to_fixed_tuple(values, state_shape)) if state_shape else (lambda values: values[0])  # type: ignore[call-arg]
    )

    def run_functions(context: int, frame_pointer: Any, rewards_pointer: Any, mode: int) -> int:
        rng, params = load_context(context)
        frame, rewards = carray(frame_pointer, frame_shape), carray(rewards_pointer, role_count)
        code, terminated, reward_count = -1, False, role_count
        try:
            if mode == RESET:
                _write_values(frame[STATE], reset(rng, params), 0)
            elif mode == STEP:
                code = -2
                result = step(read_state(frame[STATE]), frame[ACTIONS, :role_count], rng, params)
                _write_values(frame[STATE], result[0], 0)
                reward_count, terminated = _write_values(rewards, result[1], 0), result[2] != 0
            state, code = read_state(frame[STATE]), -3
            for role in range(observe_count):
                _write_values(frame[OBSERVATIONS + role], observe(state, role, params), 0)
            code = -4
            for role in range(active_count):
                frame[ACTIVE, role] = not terminated and active(state, role, params) != 0
        except Exception:
            return code
        is_finite = True
        for role in range(role_count if mode == STEP else 0):
            is_finite &= np.isfinite(rewards[role])
        return WRONG_REWARD_COUNT if reward_count != role_count else int(terminated) if is_finite else NON_FINITE_REWARD

    signature = types.int64(types.int64, types.CPointer(types.int64), types.CPointer(types.float64), types.int64)
    return numba.cfunc(signature)(run_functions)


@_jit  # type: ignore[untyped-decorator]
def sample_states(reset: Any, rng: Any, params: Any, count: int) -> list[Any]:
    """Returns `count` results of the compiled function `reset`."""
    return [reset(rng, params) for _ in range(count)]
