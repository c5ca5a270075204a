"""Whole-log consistency checks on the spelling of actions and states."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from tabq_core import limits
from tabq_core.errors import InvalidRequest, truncate_repr
from tabq_core.schema.settings import Label, create_settings

_MASK_ORDER_HINT = "list the actions in the mask's order with --actions"


def infer_actions(first_locations: dict[Label, str], mask_width: int) -> int | list[Label]:
    """Determines a new agent's actions.

    Args:
        first_locations: Where each action first occurs, for error messages.
        mask_width: The length of the log's masks, or 0.

    Returns:
        A count, or the sorted labels.

    Raises:
        InvalidRequest: A label is invalid, duplicates another's spelling, or has no index in the mask.
    """
    known: dict[Any, Label] = {}
    for label, location in first_locations.items():
        try:
            create_settings({"actions": [label, "other" if label != "other" else 0]})
            if (
                earlier := known.setdefault(label if not isinstance(label, str) else _fold_value(label), label)
            ) != label:
                raise InvalidRequest(
                    f"{truncate_repr(label)} and the earlier {truncate_repr(earlier)} look like one action; "
                    "write them one way, or list both in --actions"
                )
            if mask_width and label not in range(mask_width):
                raise InvalidRequest(
                    f"the mask does not say which flag is for {truncate_repr(label)}; {_MASK_ORDER_HINT}"
                )
        except InvalidRequest as error:
            raise error.with_prefix(f"{location}: ") from None
    labels = sorted(first_locations, key=lambda label: (isinstance(label, str), label))
    if mask_width and labels[0] != 0:
        raise InvalidRequest(f"action 0 never occurs, so the mask may count from 0 or from 1; {_MASK_ORDER_HINT}")
    if mask_width or labels == list(range(len(labels))):
        return mask_width or len(labels)
    if len(labels) > 1 or isinstance(labels[0], str):
        return labels
    if isinstance(labels[0], int) and 0 < labels[0] < limits.MAX_ACTIONS:  # one number alone would be a count
        return labels[0] + 1
    raise InvalidRequest(f"the only action is {labels[0]}; list all the actions with --actions")


def check_unmatched_states(unmatched_keys: Iterable[bytes], states: Iterable[bytes]) -> None:
    """Rejects a next state that matches a state only after normalisation.

    Args:
        unmatched_keys: The keys of next states that are no row's state.
        states: The keys of the rows' states.

    Raises:
        InvalidRequest: Such a pair exists.
    """
    key_by_form = {_fold_value(from_json(key)): key for key in unmatched_keys}
    for key in states if key_by_form else ():
        if unmatched := key_by_form.get(_fold_value(from_json(key))):
            raise InvalidRequest(
                f"the next state {truncate_repr(from_json(unmatched))} is no row's state, but "
                f"{truncate_repr(from_json(key))} is; "
                "write them one way, give fractions `bins` or, if they do differ, name the state's column in --text"
            )


def check_similar_states(states: Iterable[bytes]) -> None:
    """Raises InvalidRequest if two of the keys in `states` may be spellings of one text."""
    text_by_form: dict[Any, str] = {}
    for text in (from_json(key) for key in states if key.startswith(b'"')):
        if (earlier := text_by_form.setdefault(_fold_value(text), text)) != text:
            raise InvalidRequest(
                f"the states {truncate_repr(earlier)} and {truncate_repr(text)} differ only in case, "
                "spacing or Unicode form; "
                "write them one way or, if they do differ, name the state's column in --text"
            )


def _fold_value(value: Any) -> Any:
    """Normalises case, padding, a final full stop, Unicode form, type, and floats to 6 digits."""
    if isinstance(value, list | dict):
        return tuple(map(_fold_value, value if isinstance(value, list) else map(list, value.items())))
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", text).casefold().strip())
