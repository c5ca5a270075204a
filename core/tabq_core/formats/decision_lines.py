"""The export lines of the section `decisions`. Each has one field's `kind`, `key` and `value`."""

import re
from typing import Annotated, Any, Literal, TypedDict

import orjson
from pydantic import Field, TypeAdapter, with_config

from tabq_core.errors import create_field_error, truncate_repr
from tabq_core.schema.buffers import trim_buffer
from tabq_core.schema.decisions import DecisionRecord, Index, as_decision_id, validate_record
from tabq_core.schema.spec import Spec
from tabq_core.schema.validation import STRICT, validate_json
from tabq_core.tables.decision_store import RECORD
from tabq_core.tables.table import Table


@with_config(STRICT)
class _LineJson(TypedDict):
    kind: Literal["record", "id", "stream", "tombstone"]
    key: Annotated[str, Field(max_length=512)]
    value: Any


_LINE, _NUMBER = TypeAdapter(_LineJson), TypeAdapter[int](Index)
_RECORD, _TOMBSTONE = TypeAdapter(DecisionRecord), TypeAdapter[tuple[int, str]](tuple[Index, str])


def field_to_json(spec: Spec, field: bytes, packed: bytes) -> dict[str, Any]:
    """Return the object on the export line of `field`."""
    kind, _, key = field.decode().partition(" ")
    value = orjson.loads(packed)
    return {"kind": kind, "key": key, "value": DecisionRecord(*value) if field.startswith(RECORD) else value}


def read_field(table: Table, line: bytes) -> tuple[bytes, bytes]:
    """Validate an export line, and return its field and value. Raises `InvalidRequest`."""
    parsed = validate_json(_LINE, line)
    kind, key, value = parsed["kind"], parsed["key"], orjson.dumps(parsed["value"])
    if kind in ("record", "tombstone") and not re.fullmatch("0|[1-9][0-9]{0,15}", key):
        raise create_field_error("key", f"must be a whole number for a {kind} (got {truncate_repr(key)})")
    if kind == "record":
        value = read_record(table.spec, value).pack()
    elif kind == "tombstone":
        number, decision_id = validate_json(_TOMBSTONE, value)
        value = orjson.dumps([number, as_decision_id(decision_id)])
    else:
        value = b"%d" % validate_json(_NUMBER, value)
    return f"{kind} {key}".encode(), trim_buffer(value)


def read_record(spec: Spec, text: bytes) -> DecisionRecord:
    """Return the record in the JSON object `text`, or raise `InvalidRequest`."""
    return validate_record(spec, validate_json(_RECORD, text))
