"""Types that mark a state as bin indices, so that it is never read as a raw observation. They equal plain values."""

from typing import Any

from tabq_core.schema.states import make_hashable


class BinIndices:
    """The base of the marked types."""

    __slots__ = ()


class _Integer(BinIndices, int):
    __slots__ = ()


class _Tuple(BinIndices, tuple[Any, ...]):
    __slots__ = ()


class _Fields(BinIndices, dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def mark_bin_indices(indices: Any) -> Any:
    """Marks a state as bin indices, for `table()`, `policy()` and `set_q`.

    Args:
        indices: An integer, a list or tuple, or a dictionary, as a row's `state` holds.

    Returns:
        An equal, hashable value.
    """
    state = make_hashable(indices)
    if isinstance(state, tuple | dict):
        return _Tuple(state) if isinstance(state, tuple) else _Fields(state)
    return _Integer(state) if hasattr(state, "__index__") else state
