"""Choosing bins from observed transitions: which fields are quantities, and how wide their bins are."""

from typing import Any

import numpy as np

from tabq_core.kernel.state import Floats
from tabq_core.planning.dyna.dataset import Dataset
from tabq_core.planning.dyna.diagnostics import find_noise_fields, measure_errors
from tabq_core.schema.state_shape import arrange_bins

_BINS_ACROSS = {1: 16, 2: 8, 3: 6, 4: 4, 5: 3, 6: 3}  # by the number of quantities; 2 beyond
MIN_STRETCH = 1.25  # later states go at least this much further than those seen
_MAX_TESTED_FIELDS = 8


def measure_span(values: Any) -> float:
    """Return the range of `values`, without the most extreme 1%."""
    low, high = np.quantile(values, [0.005, 0.995]).tolist()
    return float(high - low or np.ptp(values))


def choose_width(span: float, quantity_count: int, is_tiled: bool) -> float:
    """Return the width of the bins for one of `quantity_count` quantities, whose values cover `span`."""
    return float(f"{span / _BINS_ACROSS.get(quantity_count, 2) / (1 if is_tiled else 2):.2g}")


def fit_bins(data: Dataset, action_count: int, is_tiled: bool) -> tuple[Any, bool]:
    """Choose each field's role and bins.

    Args:
        data: Transitions in which every numeric field is a quantity.
        action_count: The number of actions.
        is_tiled: Whether the bins will have several tilings.

    Returns:
        The value for the setting `bins`, or None if every state stays exact; and whether any field has bins.
    """
    numbers, fields = data.numbers[np.union1d(data.state, data.next_state)], range(len(data.columns))
    is_flag = ((numbers == 0) | (numbers == 1)).all(axis=0)  # as is a field that holds no numbers
    exact = [field for field in fields if is_flag[field]]
    varying = [field for field in fields if not is_flag[field] and np.ptp(numbers[:, field])]
    noise = find_noise_fields(data.with_roles(varying, exact), action_count) if len(varying) > 1 else []
    quantities = [field for field in varying if field not in noise]
    ids = _find_ids(data, quantities, exact, action_count)
    quantities, exact = [field for field in quantities if field not in ids], exact + ids
    if not quantities and not noise:
        return None, False
    bins: list[Any] = [None if field in exact else {"ignore": True} for field in fields]
    for field in quantities:
        values = data.numbers[np.append(data.state, data.next_state), field]
        span = max(MIN_STRETCH * measure_span(values), 1e-9 * float(np.abs(values).max()), 1e-100)
        width = choose_width(span, len(quantities), is_tiled)
        bins[field] = {"width": width if (values % 1).any() else max(1, round(width))}
    return arrange_bins(data.states[0], bins), bool(quantities)


def _is_clearly_lower(errors: Floats, other_errors: Floats) -> bool:
    return bool((errors < 0.5 * other_errors - 0.01).any())


def _find_ids(data: Dataset, fields: list[int], exact: list[int], action_count: int) -> list[int]:
    """Return those of `fields` that hold whole numbers between which a model should not interpolate."""
    numbers = data.numbers[np.union1d(data.state, data.next_state)]
    whole = [field for field in fields if not (numbers[:, field] % 1).any()]
    # One whole number whose values repeat is taken for an id, as a discrete observation is.
    if not whole or (len(fields) == 1 and len(np.unique(numbers[:, fields])) <= len(data.state) / 2):
        return whole

    def measure(ids: list[int]) -> Floats:
        quantities = [field for field in fields if field not in ids]
        return measure_errors(data.with_roles(quantities, exact + ids), fields, action_count)

    errors = measure([])
    if whole == fields and not _is_clearly_lower(errors, measure(whole)):
        return whole  # an exact model is preferred wherever it predicts about as well
    as_ids = {field: measure([field]) for field in whole[:_MAX_TESTED_FIELDS]}
    return [field for field, own in as_ids.items() if _is_clearly_lower(own, errors) > _is_clearly_lower(errors, own)]
