"""Loads pickles of earlier releases, which name modules that have since moved.

`tabq` installs the finder below. Every such pickle names a module of `tabq` first, so `pickle.load` needs no help.
"""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED_MODULES = {
    "tabq.agent": "tabq.remote.agent",
    "tabq.learner": "tabq.agents.learner",
    "tabq.transport": "tabq.remote.transport",
    "tabq.uploads": "tabq.remote.streaming.unsent",
    **{f"tabq_core.{name}": f"tabq_core.schema.{name}" for name in ("bins", "schedules", "settings", "spec")},
}


class MovedModuleFinder:
    """An import hook that serves each old module path from its new module."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        """Return a spec if `name` is an old module path."""
        return ModuleSpec(name, self) if name in _MOVED_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python create an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        """Fill `module` with the names that pickles look up in it."""
        target = import_module(_MOVED_MODULES[module.__name__])
        names = vars(module)
        names.update({name: value for name, value in vars(target).items() if not name.startswith("_")})
        if module.__name__ == "tabq_core.spec":  # `model_construct` gives a setting added since its default
            names["Spec"] = lambda old: target.Spec(old.model_construct(old.model_fields_set, **vars(old)))
        elif module.__name__ == "tabq.uploads":  # its batches name a module that is now a package
            vars(import_module("tabq_core.batches"))["Batch"] = _OldBatch


class _OldBatch:
    def __setstate__(self, state: dict[str, Any]) -> None:
        from tabq.remote.streaming.unsent import restore_batch

        batch = restore_batch(state.pop("moves"), **state)
        self.__class__, self.__dict__ = type(batch), vars(batch)  # type: ignore[assignment]
