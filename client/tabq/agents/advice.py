"""Advice as a warning."""

import inspect
import traceback
import warnings

from tabq.data.results import Advice

_INTERNAL_PACKAGES = ("tabq", "contextlib")


def warn_advice(code: str, detail: str) -> None:
    """Issues an `Advice` warning, attributed to the first stack frame outside tabq."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    level = next((depth for depth, package in enumerate(packages) if package not in _INTERNAL_PACKAGES), 0)
    warnings.warn(Advice(code, detail), stacklevel=level + 1)
