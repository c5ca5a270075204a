"""The adapter to numba: compilation options, including the private ones, and the cache directory."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast, get_origin

import numba
import numpy as np
from platformdirs import user_cache_path

from tabq_core.batches.batch import NO_MASK, TRANSITION_DTYPE
from tabq_core.schema.algorithms import ALGORITHMS
from tabq_core.schema.settings import PolicyName, Settings
from tabq_core.schema.transitions import NO_ACTION

# No kernel allocates, and counting references to a table's arrays would cost several times as much as the update.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# The kernel compiles these in, from modules outside it. A test compares this list with the kernel's imports.
EXTERNAL_CONSTANTS = {
    "TRANSITION_DTYPE": TRANSITION_DTYPE,
    "NO_MASK": NO_MASK,
    "NO_ACTION": NO_ACTION,
    "ALGORITHMS": [algorithm.module for algorithm in ALGORITHMS.values()],
    "PolicyName": PolicyName,
    "Settings": (
        [(name, get_origin(field.annotation) or field.annotation) for name, field in Settings.model_fields.items()],
        Settings.schedules(),
    ),
}

# numba notices a change only in the file of the function that it caches, so each kernel has its own directory.
_KERNEL_PATHS = sorted(Path(__file__).parent.rglob("*.py"))
_EXTERNAL_MODULES = [each.module for each in ALGORITHMS.values() if not each.module.startswith("tabq_core.kernel.")]
_EXTERNAL_PATHS = [Path(cast(Any, find_spec(module)).origin) for module in _EXTERNAL_MODULES]
_SOURCE_CODE = b"".join(path.read_bytes() for path in _KERNEL_PATHS + _EXTERNAL_PATHS)
_SOURCE_DIGEST = sha256(_SOURCE_CODE + repr(EXTERNAL_CONSTANTS).encode()).hexdigest()
_NAME = _SOURCE_DIGEST[:16] + ("-checked" if os.environ.get("NUMBA_BOUNDSCHECK") == "1" else "")
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tabq"), _NAME)


def get_cache_directory(source_directory: Path) -> Path:
    """Returns the cache directory for compiled modules outside the kernel, which may call its functions."""
    source_code = b"".join(path.read_bytes() for path in sorted(source_directory.glob("*.py")))
    return _CACHE / sha256(source_code).hexdigest()[:16]


class JitDecorator:
    """Compiles a function on its first call, with numba's `options`, and caches it in `cache_directory`."""

    def __init__(self, cache_directory: Path, **options: bool) -> None:
        self._cache_directory, self._options = cache_directory, options

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        """Returns a function that Python and compiled functions can call."""
        return cast(F, _jit(function, self._cache_directory, **self._options))

    def kernel_only[F: Callable[..., Any]](self, function: F) -> F:
        """Omits the Python wrapper, which doubles the compile time of a function that takes a table.

        Python must never call the result.
        """
        return cast(F, _jit(function, self._cache_directory, no_cpython_wrapper=True, **self._options))


jit_inline = JitDecorator(_CACHE, forceinline=True)
jit_no_inline = JitDecorator(_CACHE)  # for a long function that most steps do not run


def _jit(function: Callable[..., Any], cache_directory: Path = _CACHE, is_variant: bool = False, **options: Any) -> Any:
    dispatcher: Any = numba.njit(**_OPTIONS, **options)(function)
    # With nowhere to write, each start compiles again. Only a variant's closure is the same at every start.
    if (function.__closure__ is None or is_variant) and _can_write_cache():
        config: Any = numba.config
        previous, config.CACHE_DIR = config.CACHE_DIR, str(cache_directory)
        dispatcher.enable_caching()
        config.CACHE_DIR = previous
    return dispatcher


@cache
def _can_write_cache() -> bool:
    if not _CACHE.exists() and sys.stderr and sys.stderr.isatty():
        print("tabq is compiling its learning rules, for up to half a minute. Later runs reuse them", file=sys.stderr)
    with suppress(OSError):
        _CACHE.mkdir(parents=True, exist_ok=True)
    return os.access(_CACHE, os.W_OK)


def create_example_array(dtype: Any, dimensions: int = 1) -> Any:
    """Returns a one-element array, from which numba infers an argument's type."""
    return np.zeros([1] * dimensions, dtype)


def jit_entry_point(*examples: Any, variant: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator that compiles a function immediately, for exactly the types of `examples`.

    Callers must pass those types: inferring them on each call would cost a microsecond, ten times the call itself.
    A closure over plain values is cached too, if `variant` is an identifier for those values.
    """

    def compile_now(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += variant  # which names its cache files and its symbol
        dispatcher = _jit(function, is_variant=bool(variant))
        entry: Callable[..., Any] = dispatcher.compile(tuple(map(numba.typeof, examples)))
        return entry

    return compile_now
