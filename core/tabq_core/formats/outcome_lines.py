"""The export's lines for remembered outcomes."""

from array import array
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
import orjson
from pydantic import Field, TypeAdapter, with_config
from pydantic_core import from_json

from tabq_core.batches.outcomes import LAST_MASK, REWARD_SUM, SPREAD, WEIGHT, Outcomes, pack_outcome
from tabq_core.errors import create_export_error
from tabq_core.formats import json_columns
from tabq_core.formats.state_keys import KeyChecker, read_key
from tabq_core.planning.tallies import PackedPage
from tabq_core.schema.spec import Spec
from tabq_core.schema.transitions import Action, MaskJson, State
from tabq_core.schema.validation import STRICT, validate_json
from tabq_core.tables.table import Table
from tabq_core.text_columns import TextColumn, join_columns

Positive = Annotated[float, Field(gt=0)]
_TALLY_FIELDS = ("count", "reward_sum", "reward_spread")


@with_config(STRICT)
class _OutcomeJson(TypedDict):
    state: State
    action: Action
    next_state: State  # null if terminated
    next_mask: MaskJson  # "last" for the one last reported
    duration: NotRequired[Positive]
    durations: NotRequired[Annotated[list[list[Positive]], Field(min_length=1, max_length=100)]]  # with their weights
    count: Positive
    reward_sum: float
    reward_spread: NotRequired[Annotated[float, Field(ge=0)]]


_OUTCOME, _DURATION = TypeAdapter[Any](_OutcomeJson), TypeAdapter[float](Positive, config=STRICT)


def write_outcomes(spec: Spec, outcomes: Outcomes) -> bytes:
    """Return the lines for `outcomes`."""
    page = PackedPage(outcomes)
    state, action, next_state, next_mask, duration = page.split_names()
    has_durations, counts = ~duration.is_present, page.sums[:, WEIGHT]
    durations = [orjson.dumps([*page.durations[index].items()]) for index in np.flatnonzero(has_durations).tolist()]
    count_texts = json_columns.format_array(counts)
    # An integer is written without its ".0".
    count_texts.ends[(counts % 1 == 0) & (counts < 2**53)] -= 2
    return json_columns.join_objects(
        {
            "state": state,
            "action": action.map_distinct(lambda index: orjson.dumps(spec.actions[int(index)])),
            "next_state": next_state.replace_empty(b"null"),
            "next_mask": next_mask.map_distinct(_format_next_mask),
            "duration": duration.map_distinct(lambda text: text and orjson.dumps(float(text))),
            "durations": TextColumn.from_list(durations).scatter(has_durations),
            "count": count_texts,
            "reward_sum": json_columns.format_array(page.sums[:, REWARD_SUM]),
            "reward_spread": json_columns.format_array(page.sums[:, SPREAD]),
        }
    )


def read_outcomes(table: Table, lines: TextColumn, checker: KeyChecker) -> Outcomes:
    """Return the outcomes in `lines`.

    Raises:
        ValueError, InvalidRequest: A line is not as `write_outcomes` spells a valid outcome with one duration.
            `read_outcome` then decides.
    """
    spec = table.spec
    columns = json_columns.split_objects(lines, [name for name in _OutcomeJson.__annotations__ if name != "durations"])
    tallies = np.column_stack([json_columns.parse_numbers(columns[name]) for name in _TALLY_FIELDS])
    if (tallies[:, WEIGHT] <= 0).any() or (tallies[:, SPREAD] < 0).any():
        raise ValueError("a count is not positive, or a spread is negative")
    continues = ~columns["next_state"].equals(b"null")
    next_states = columns["next_state"][continues]
    checker.check_keys(columns["state"])
    checker.check_keys(next_states)
    name_fields = (
        columns["action"].map_distinct(lambda text: b"%d" % spec.index(from_json(text))),
        next_states.scatter(continues),
        columns["next_mask"].map_distinct(lambda text: _read_next_mask(spec, from_json(text))),
        columns["duration"].map_distinct(lambda text: b"%r" % _DURATION.validate_json(text)),
    )
    names = join_columns([(b"\xff", columns["state"]), *((b"\n", column) for column in name_fields)])
    return dict(zip(names.split(b"\xff")[1:], tallies.view(f"V{tallies[0].nbytes}").ravel().tolist(), strict=True))


def read_outcome(table: Table, line: bytes) -> tuple[bytes, bytes]:
    """Return the key and the tally of the outcome in `line`. Raises `InvalidRequest` if it does not fit `table`."""
    parsed, spec = validate_json(_OUTCOME, line), table.spec
    durations = parsed.get("durations", [])
    if ("duration" in parsed) == bool(durations) or (durations and set(map(len, durations)) != {2}):
        raise create_export_error(
            "an outcome has either a `duration`, or `durations` as pairs of a duration and its count"
        )
    name = pack_outcome(
        read_key(spec, parsed["state"], "state"),
        spec.index(parsed["action"]),
        b"" if parsed["next_state"] is None else read_key(spec, parsed["next_state"], "next_state"),
        _read_next_mask(spec, parsed["next_mask"]),
        parsed.get("duration"),
    )
    tally = [parsed["count"], parsed["reward_sum"], parsed.get("reward_spread", 0)]
    for pair in durations:
        tally += pair
    return name, array("d", tally).tobytes()


def _format_next_mask(mask: bytes) -> bytes:
    return orjson.dumps("last" if mask == LAST_MASK else list(map(bool, mask)) or None)


def _read_next_mask(spec: Spec, value: Any) -> bytes:
    return LAST_MASK if value == "last" else spec.mask(value, "next_mask") or b""
