"""Validates JSON against a pydantic type, accepting each language's JSON dialect, and formats the errors."""

import difflib
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

from tabq_core import limits
from tabq_core.errors import InvalidRequest, create_field_error, truncate_repr

STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

_VERBATIM = {"state", "next_state", "actions", "mask", "next_mask", "columns", "packed", "observation"}
_MAPPINGS = {"labels", "scores"}  # their names are the caller's own
_LISTS = {"transitions", "calls", "rows", "bins", "q", "states", "visits", "history", "edges", "policy_for"}
_FLAGS = {"terminated", "truncated", "greedy", "explain", "frozen", "remember", "tried_only", "steer"}
_FLAGS |= {"omit_rows", "binned", "probabilities", "replace"}
_ONE_PASS_BYTES = 2**21  # one pass is faster, but holds the document in memory twice
_MAX_FIELDS = 48  # more than any body has, so a cut object is still refused, and quickly
_FIELD_HINTS = {
    "done": "send `terminated` if the task ended, or `truncated` if a time limit cut it short",
    "in_bins": "these came from `actor.unsent`; pass that list itself to `agent.learn`, and not a copy",
    "lambda": "did you mean `trace`?",
    "learning_rate": "did you mean `alpha`?",
    "discount": "did you mean `gamma`?",
}


def read_json(text: bytes) -> Any:
    """Parses `text`, or raises `InvalidRequest`. Large integers stay exact, so they are rejected and not rounded."""
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidRequest(f"broken JSON: {error}", "invalid_json", 400) from None


def validate_json[T](adapter: TypeAdapter[T], text: bytes) -> T:
    """Parses `text`, and then validates it as `validate` does."""
    if len(text) < _ONE_PASS_BYTES:
        with suppress(ValidationError):
            return adapter.validate_json(text)
    return validate(adapter, read_json(text))


def validate[T](adapter: TypeAdapter[T], value: Any) -> T:
    """Returns `value` validated by `adapter`, or raises `InvalidRequest`, whose `field` is the invalid value's path."""
    # Normalizing costs more than validating, so it runs only on failure. It also cuts an object with far too many
    # fields, each of which would get an error of its own.
    if type(value) is not dict or len(value) <= _MAX_FIELDS:
        try:
            return adapter.validate_python(value)
        except ValidationError:
            pass
    try:
        return adapter.validate_python(_normalize_json_dialect(value))
    except ValidationError as error:
        problems = error.errors(include_url=False)
    # A misspelt field is also a missing one, and the misspelling is the more useful error.
    problem = next((each for each in problems if each["type"] == "extra_forbidden"), problems[0])
    invalid = create_field_error(_format_path(problem), _format_reason(problem, adapter))
    if problem["type"] == "too_long" and problem["loc"][-1] in _LISTS - {"bins", "q", "edges"}:
        raise invalid.replace(code="too_large", status=413)
    raise invalid.replace(code="unknown_field") if problem["type"] == "extra_forbidden" else invalid


def _normalize_json_dialect(value: Any, name: str = "") -> Any:
    """R boxes scalars, MATLAB unboxes lists, Lua sends empty for absent, and Godot has only floats."""
    if name in _VERBATIM:
        return value
    if name in _MAPPINGS and type(value) is dict:
        return {field: unbox_scalar(item) for field, item in value.items()}
    if name == "bins" and type(value) is dict and all(type(item) is dict for item in value.values()):
        return {field: _normalize_json_dialect(item) for field, item in islice(value.items(), limits.MAX_ITEMS)}
    if name in _LISTS and type(value) is not bool:
        items = value if type(value) is list else [] if value == {} else [value]
        return (
            items
            if name in ("states", "policy_for") or len(items) > limits.MAX_ITEMS
            else [_normalize_json_dialect(item) for item in items]
        )
    if type(value) is dict:
        present = (field for field, item in value.items() if not _is_absent(field, item))
        return {field: _normalize_json_dialect(value[field], field) for field in islice(present, _MAX_FIELDS)}
    if type(value) is list and len(value) == 1 and name:
        return _normalize_json_dialect(value[0], name)
    if name in _FLAGS and value in (0, 1):
        return bool(value)
    if type(value) is float and value.is_integer() and abs(value) <= 2**63 and str(value) != "-0.0":
        return int(value)
    return 0 if name == "seed" and value == 0 else value


def unbox_scalar(value: Any) -> Any:
    """Returns a NumPy scalar or a one-element list as a Python scalar, and an empty container as None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if type(value) is list and len(value) == 1:
        return value[0]
    return None if type(value) in (list, dict) and not value else value


def _is_absent(field: str, value: Any) -> bool:
    if field in ("done", "mask", "next_mask", "next_state"):  # an export gives the last three, even as null
        return False
    return value is None or (value in ([], {}) and field not in (_VERBATIM | _LISTS) - {"bins"})


def _format_path(problem: ErrorDetails) -> str:
    # The branches of a union are tagged "<like this>", and are no part of the caller's document.
    parts = [part for part in problem["loc"] if not str(part).startswith("<")]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:64]}" for part in parts)
    return path.removeprefix(".") or "body"


def _format_reason(problem: ErrorDetails, adapter: TypeAdapter[Any]) -> str:
    kind, context = problem["type"], problem.get("ctx", {})
    if kind == "missing":
        return "required, but missing or null"
    if kind == "extra_forbidden":
        return "unknown field; " + _suggest_field(str(problem["loc"][-1]), adapter)
    if kind == "too_long":
        return f"over the limit of {context['max_length']:,} items"
    if kind == "value_error":
        return str(context["error"])
    expected = "must be a JSON object" if kind in ("dict_type", "model_type") else problem["msg"]
    return f"{expected.replace('Input should', 'must')} (got {truncate_repr(problem['input'])})"


def _suggest_field(field: str, adapter: TypeAdapter[Any]) -> str:
    if field in _FIELD_HINTS:
        return _FIELD_HINTS[field]
    schema = adapter.json_schema()
    known = {name for each in (schema, *schema.get("$defs", {}).values()) for name in each.get("properties", ())}
    matches = difflib.get_close_matches(field[:64].lower(), known - {field}, 1)
    return f"did you mean `{matches[0]}`?" if matches else "remove it"
