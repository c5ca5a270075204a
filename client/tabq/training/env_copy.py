"""Deep copies of environments."""

import copy
import io
import pickle
from types import FunctionType
from typing import Any


class _CopyInspector(pickle.Pickler):
    """Visits every object that a deep copy would contain, and collects the EzPickle instances."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.ez_pickles: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if not any(base.__name__ == "EzPickle" for base in type(value).__mro__):
            return NotImplemented
        self.ez_pickles.append(value)
        return object, (), vars(value)

    def persistent_id(self, value: Any) -> int | None:
        if hasattr(type(value), "fileno"):
            raise TypeError(f"it holds an open {type(value).__name__}")
        return id(value) if isinstance(value, type | FunctionType) else None  # deepcopy does not copy these


def copy_env(env: Any) -> Any:
    """Returns a deep copy of `env`.

    Raises:
        TypeError: If `env` holds a file descriptor, which the copy would close when it is garbage-collected.
    """
    inspector = _CopyInspector()
    inspector.dump(env)
    # An EzPickle copies itself from its constructor's arguments, which loses attributes that were set later.
    memo = {id(original): object.__new__(type(original)) for original in inspector.ez_pickles}
    for original in inspector.ez_pickles:
        vars(memo[id(original)]).update(copy.deepcopy(vars(original), memo))
    return copy.deepcopy(env, memo)
