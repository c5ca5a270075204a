"""Stored transitions as arrays of numbers, and the role that each field of the state has in a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from tabq_core.batches.batch import Batch
from tabq_core.kernel.state import Floats
from tabq_core.planning.dyna.forest import Integers
from tabq_core.schema.state_shape import flatten_state

_MAX_SAMPLES, _MAX_SAMPLE_WORK = 30_000, 500_000  # the work of a regression is samples times fields squared


@dataclass(frozen=True)
class Dataset:
    """Transitions over distinct states.

    A field of the state is a *quantity*, along which a model interpolates; or *exact*, so that its value is part of
    the state's *context*; or else ignored.
    """

    states: list[Any]  # the distinct ones, parsed
    columns: list[tuple[Any, ...]]  # [field][state]
    numbers: Floats  # [state, field]; 0 in a field that holds no numbers
    state: Integers  # for each transition, an index into `states`
    next_state: Integers  # after a termination, the state again
    transitions: NDArray[Any]
    masks: NDArray[np.uint8]
    quantities: tuple[int, ...]
    contexts: Integers  # [state]

    @classmethod
    def from_raw_batch(cls, batch: Batch) -> Self:
        """Read a batch whose keys are raw states of one shape. Every numeric field starts as a quantity."""
        states = orjson.loads(b"[%b]" % b",".join(batch.keys))
        columns = list(zip(*map(flatten_state, states)))
        numeric = [field for field, column in enumerate(columns) if type(column[0]) in (int, float)]
        numbers = np.zeros((len(states), len(columns)))
        for field in numeric:
            numbers[:, field] = columns[field]
        state, next_state = batch.rows[:, :, 0].T.astype(np.int64)
        dataset = cls(states, columns, numbers, state, next_state, batch.transitions, batch.masks, (), state)
        return dataset.with_roles(numeric, [field for field in range(len(columns)) if field not in numeric])

    @classmethod
    def from_keys(cls, batch: Batch) -> Self:
        """Read a batch of one tiling, in which each key is a context of its own."""
        state, next_state = batch.rows[:, :, 0].T.astype(np.int64)
        numbers, contexts = np.zeros((len(batch.keys), 0)), np.arange(len(batch.keys))
        return cls([], [], numbers, state, next_state, batch.transitions, batch.masks, (), contexts)

    def with_roles(self, quantities: Iterable[int], exact_fields: Iterable[int]) -> Self:
        """Return a view in which these fields are quantities, and those exact."""
        ids: dict[bytes, int] = {}
        values = map(orjson.dumps, zip(*(self.columns[field] for field in exact_fields)))
        contexts = np.array([ids.setdefault(each, len(ids)) for each in values] or [0] * len(self.states), np.int64)
        return replace(self, quantities=tuple(quantities), contexts=contexts)

    def select(self, which: Any) -> Self:
        """Return a view of the transitions that the index `which` selects."""
        return replace(self, **{name: getattr(self, name)[which] for name in ("state", "next_state", "transitions")})

    def subsample(self, max_count: int = _MAX_SAMPLES) -> Integers:
        """Return sorted indices of as many random transitions as a model of these quantities has time for."""
        count = min(max_count, max(500, _MAX_SAMPLE_WORK // max(1, len(self.quantities)) ** 2))
        return np.sort(np.random.default_rng(0).permutation(len(self.state))[:count])

    def get_groups(self, action_count: int) -> Integers:
        """Return an id for each transition's context and action."""
        return self.contexts[self.state] * action_count + self.transitions["action"].astype(np.int64)

    def get_values(self, states: Integers) -> Floats:
        """Return `[state, quantity]`."""
        return np.ascontiguousarray(self.numbers[states][:, list(self.quantities)])

    def embed_next_contexts(self) -> Floats:
        """Return two random numbers for each transition's next context, so that a regression can tell them apart."""
        if not self.contexts.any():
            return np.zeros((len(self.state), 0))
        # Numbered by first use, so that transitions outside this view do not affect the draws.
        _, first_uses, ids = np.unique(self.contexts[self.next_state], return_index=True, return_inverse=True)
        return np.random.default_rng(0).standard_normal((len(self.state), 2))[first_uses[ids]]


def compute_scaling(values: Floats) -> Floats:
    """Return `[mean or standard deviation, column]`. A constant column has the deviation 1."""
    if not len(values):
        return np.array([np.zeros(values.shape[1]), np.ones(values.shape[1])])
    magnitudes = np.abs(values).max(axis=0) + 1e-300  # squares of large values would overflow
    means, deviations = (values / magnitudes).mean(axis=0), (values / magnitudes).std(axis=0)
    return np.array([means * magnitudes, np.where(deviations > 1e-14, deviations * magnitudes, 1.0)])


def standardize(values: Floats, scaling: Floats | None = None) -> Floats:
    """Return `values` in standard deviations from the mean, by default their own."""
    means, deviations = compute_scaling(values) if scaling is None else scaling
    return np.asarray((values - means) / deviations)
