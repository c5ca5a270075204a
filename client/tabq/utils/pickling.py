"""Keeps module paths out of pickles, so that they still load after a module moves."""

from pkgutil import resolve_name
from typing import Any


class PublicName(str):
    """A callable for `__reduce__` to return. It stands for the attribute of `tabq` with this dotted name."""

    def __call__(self, *arguments: Any) -> Any:
        """Call the attribute, as `copy.copy` does."""
        return resolve_name(f"tabq:{self}")(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"tabq:{self}",)
