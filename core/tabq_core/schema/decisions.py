"""The calls of delayed rewards, validated, and the record of one decision."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import Field, with_config

from tabq_core import limits
from tabq_core.errors import create_field_error, truncate_repr
from tabq_core.schema.encoding import EncodedState
from tabq_core.schema.spec import Mask, Spec
from tabq_core.schema.states import encode_state_key
from tabq_core.schema.transitions import (
    EXTRA_FIELDS,
    NO_ACTION,
    as_duration,
    as_label_index,
    as_number,
    as_reward,
    as_stream,
    check_feasible,
)
from tabq_core.schema.validation import STRICT, read_json, unbox_scalar

# An id that tabq makes holds the decision's number, so it needs no index entry.
match_generated_id = re.compile(r"d:([0-9]{1,16}):[0-9a-f]{8}").fullmatch

Index = Annotated[int, Field(ge=0, le=2**53)]
_Indices = Annotated[list[Index], Field(max_length=16)]


@with_config(STRICT)
@dataclass(slots=True)
class DecisionRecord:
    """One decision. Once it is settled, which is learned or dropped, only the fields up to `choice` are kept."""

    id: str
    """Its `decision_id`."""
    reward: float | None = None
    """Its reward, once known."""
    extras: _Indices | None = None
    """The label index of each further transition field that the algorithm declares."""
    is_expired: bool = False
    """It got `default_reward`, or was dropped."""
    choice: list[str | bool | int | float] | None = None
    """With a caller's id: the request's digest, then the action's index, `explored`, `probability` and `epsilon`."""
    state: str | None = None
    """The raw observation, as JSON text. Null once it is settled."""
    action: Index = 0
    """The action's index."""
    mask: str | None = None
    """One byte for each action, in hexadecimal."""
    stream: Annotated[str, Field(max_length=512)] = ""
    """The name of its stream."""
    time: float | None = None
    """The caller's `time`."""
    created_at: float = 0.0
    """When it was stored, in Unix seconds."""
    has_successor: bool = False
    """Another decision followed it, or its episode ended."""
    next_state: str | None = None
    """The successor's raw observation, as JSON text. Null if the episode terminated."""
    next_mask: str | None = None
    """The successor's mask."""
    next_action: Annotated[int, Field(ge=NO_ACTION)] = NO_ACTION
    """For an on-policy algorithm, the index of the successor's action; otherwise -1."""
    duration: float = 1.0
    """The time until its successor."""
    ends: bool = False
    """Its episode ended."""
    is_dropped: bool = False
    """It will be settled without being learned."""
    is_blocked: bool = False
    """With `trace`: an earlier decision of its stream must be learned first."""
    blocks_next: bool = False
    """The decision `next_number` waits for this one."""
    next_number: Index | None = None
    """The number of its stream's next decision."""

    @property
    def is_complete(self) -> bool:
        """Whether it needs no further call."""
        return self.is_dropped or (self.has_successor and self.reward is not None)

    def copy(self) -> DecisionRecord:
        """Returns a shallow copy."""
        return DecisionRecord(*_get_all_fields(self))

    def pack(self) -> bytes:
        """Returns the record as stored: a JSON array of its fields."""
        return orjson.dumps(_get_all_fields(self) if self.state else _get_settled_fields(self))


_FIELD_NAMES = [field.name for field in fields(DecisionRecord)]
_get_all_fields = attrgetter(*_FIELD_NAMES)
_get_settled_fields = attrgetter(*_FIELD_NAMES[: _FIELD_NAMES.index("state")])


class DecisionRequest(NamedTuple):
    """A valid `decide`, `reward` or `end_episode`. Each uses only some of the fields."""

    stream: str | None = None  # None for `reward`
    state: str | None = None  # as JSON text
    mask: Mask = None
    time: float | None = None
    decision_id: str | None = None
    reward: float | None = None
    extras: list[int] | None = None
    action: int = NO_ACTION
    digest: str = ""  # of a `decide` with the caller's id, by which a repeat is recognized


def generate_id(number: int, now: float) -> str:
    """Returns the id of the decision with `number`. The time `now` sets it apart from those of a replaced agent."""
    return f"d:{number}:{int(now * 1e6) % 2**32:08x}"


@lru_cache(512)
def encode_raw_state(spec: Spec, state: str) -> EncodedState:
    """Returns the row keys of the JSON text `state`. Raises `InvalidRequest` if it does not fit the bins."""
    return spec.encode(orjson.loads(state), "state")


def validate_decide(spec: Spec, body: Mapping[str, Any]) -> DecisionRequest:
    """Validates the body of `decide`, or raises `InvalidRequest`."""
    mask = spec.mask(body["mask"]) if "mask" in body else None
    action, decision_id = NO_ACTION, unbox_scalar(body["decision_id"]) if "decision_id" in body else None
    if "action" in body and unbox_scalar(body["action"]) is not None:
        check_feasible(spec, action := spec.index(body["action"]), "action", mask, "mask")
    if decision_id is not None and match_generated_id(decision_id := as_decision_id(decision_id)):
        raise create_field_error("decision_id", f"must not have the form of a generated id (got {decision_id!r})")
    stream = as_stream(body["stream"]) if "stream" in body else ""
    state, time = validate_state(spec, body["state"]), _validate_time(body) if "time" in body else None
    values = stream, state, mask, time, decision_id, *_validate_previous_reward(spec, body), action
    return DecisionRequest(*values, blake2b(repr(values).encode(), digest_size=8).hexdigest() if decision_id else "")


def validate_reward(spec: Spec, body: Mapping[str, Any]) -> DecisionRequest:
    """Validates the body of `reward`, or raises `InvalidRequest`."""
    decision_id, reward = as_decision_id(body["decision_id"]), as_reward(body["reward"])
    return DecisionRequest(decision_id=decision_id, reward=reward, extras=validate_extras(spec, body))


def validate_end_episode(spec: Spec, body: Mapping[str, Any]) -> DecisionRequest:
    """Validates the body of `end_episode`, or raises `InvalidRequest`."""
    state = None if body.get("state") is None else validate_state(spec, body["state"])
    stream, time = as_stream(body.get("stream")), _validate_time(body)
    return DecisionRequest(stream, state, None, time, None, *_validate_previous_reward(spec, body))


def check_extra_fields(values: dict[str, Any]) -> dict[str, Any]:
    """Returns keyword arguments whose names some algorithm declares, or raises `InvalidRequest`."""
    for field in values.keys() - EXTRA_FIELDS.keys():
        raise create_field_error(field, "unknown field; remove it", "unknown_field")
    return values


def as_decision_id(value: Any) -> str:
    """Returns `value` as a decision's id, or raises `InvalidRequest`. A whole number equals its decimal text."""
    name = unbox_scalar(value)
    if type(name) in (int, float) and name % 1 == 0 and abs(name) < (2**64 if type(name) is int else 2**53):
        return str(int(name))
    if isinstance(name, str) and 0 < len(name) <= limits.MAX_DECISION_ID_LENGTH and name.isprintable():
        return str(name)
    raise create_field_error(
        "decision_id",
        f"must be a whole number, or text of 1 to {limits.MAX_DECISION_ID_LENGTH} characters "
        f"(got {truncate_repr(value)})",
    )


def validate_record(spec: Spec, record: DecisionRecord) -> DecisionRecord:
    """Checks an imported record against `spec`, and returns it with canonical states. Raises `InvalidRequest`."""
    as_decision_id(record.id)
    indices = [(record.action, spec.width), (max(record.next_action, 0), spec.width)]
    is_valid = len(record.extras or ()) in (0, len(spec.extra_fields))
    indices += zip(record.extras or (), map(len, spec.extra_fields.values()))
    if (choice := record.choice) is not None:
        is_valid &= list(map(type, choice)) == [str, int, bool, float, float] and choice[1] in range(spec.width)
    if not (is_valid and all(index < count for index, count in indices)):
        raise create_field_error("decision", f"{record.id!r} does not fit this agent's actions")
    for field in ("mask", "next_mask"):
        if (mask := getattr(record, field)) is not None:
            spec.mask(list(bytes.fromhex(mask)) if re.fullmatch("(0[01])+", mask) else mask, field)
    for field in ("state", "next_state"):
        if (state := getattr(record, field)) is not None:
            setattr(record, field, encode_state_key(read_json(state.encode()), field).decode())
    if record.duration:
        as_duration(spec, record.duration)
    return record


def validate_state(spec: Spec, state: Any) -> str:
    """Returns the observation `state` as canonical JSON text, or raises `InvalidRequest`."""
    encode_raw_state(spec, text := encode_state_key(state).decode())
    return text


def _validate_time(body: Mapping[str, Any]) -> float | None:
    return None if unbox_scalar(body.get("time")) is None else as_number(body["time"], "time")


def _validate_previous_reward(spec: Spec, body: Mapping[str, Any]) -> tuple[float | None, list[int] | None]:
    if type(reward := body.get("previous_reward")) is float and math.isfinite(reward):
        return reward, validate_extras(spec, body)
    if (reward := unbox_scalar(reward)) is not None:
        return as_number(reward, "previous_reward"), validate_extras(spec, body)
    for field in EXTRA_FIELDS:
        if unbox_scalar(body.get(field)) is not None:
            raise create_field_error(field, "must come with `previous_reward`, or with `reward`")
    return None, None


def validate_extras(spec: Spec, body: Mapping[str, Any]) -> list[int] | None:
    """Returns the label indices of the algorithm's transition fields in `body`, or raises `InvalidRequest`."""
    if not spec.extra_fields and EXTRA_FIELDS.keys().isdisjoint(body):
        return None
    indices = {field: as_label_index(spec, field, body.get(field)) for field in EXTRA_FIELDS}
    return [indices[field] for field in spec.extra_fields] or None
