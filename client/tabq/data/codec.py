"""Encodes request bodies, and decodes problem+json as errors."""

import json
from collections.abc import Iterator
from typing import Any

import orjson
from pydantic import ValidationError

from tabq_core.errors import Conflict, Error, InvalidRequest, NotFound, Unauthorized, Unavailable, create_field_error
from tabq_core.schema.settings import Settings
from tabq_core.schema.spec import Spec
from tabq_core.schema.states import PASSTHROUGH_OPTIONS, to_plain_value
from tabq_core.schema.validation import read_json
from tabq_core.version import describe_mismatch

_CLASSES: dict[int, type[Error]] = {401: Unauthorized, 403: Unauthorized, 404: NotFound, 409: Conflict}
_CLASSES |= dict.fromkeys((408, 429, 502, 503, 504), Unavailable)


def encode_json(body: Any) -> bytes:
    """Returns `body` as JSON. Raises `InvalidRequest` for a non-finite number or an unsupported type."""
    try:
        text = orjson.dumps(body, to_plain_value, PASSTHROUGH_OPTIONS)
        if b"null" in text:  # which is also how orjson writes NaN and infinity
            _check_finite(body)
    except TypeError as error:
        raise InvalidRequest(f"cannot be sent as JSON: {error.__cause__ or error}") from None
    return text


def check_not_reset_result(state: Any, field: str = "state") -> None:
    """Raises `InvalidRequest` if `state` is the `(observation, info)` pair that Gymnasium's `reset` returns."""
    if type(state) is tuple and len(state) == 2 and type(state[1]) is dict:
        raise create_field_error(
            field,
            "this looks like the pair that `reset` returns; write `state, info = env.reset()`. "
            "If it really is the state, send it as a list",
        )


def round_trip_json(value: Any) -> Any:
    """Returns `value` as the service would parse it."""
    return read_json(encode_json(value))


def parse_spec(described: dict[str, Any], ignore_unknown: bool = False) -> Spec:
    """Returns the spec in an agent's description. An unknown setting raises `Conflict`, unless `ignore_unknown`."""
    payload = described["settings"]
    try:
        return Spec(
            Settings(**{name: payload[name] for name in payload if name in Settings.model_fields or not ignore_unknown})
        )
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise Conflict(
            f"agent {described['id']!r} has a `{name}` that needs a newer tabq here", "newer_format"
        ) from None


def _check_finite(body: Any) -> None:
    try:
        json.dumps(
            body, allow_nan=False, default=lambda value: 0 if type(value) is orjson.Fragment else to_plain_value(value)
        )
    except ValueError:
        raise create_field_error(next(_find_non_finite(body, ""), "body"), "must be a finite number") from None


def _find_non_finite(value: Any, path: str) -> Iterator[str]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _find_non_finite(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _find_non_finite(item, f"{path}[{index}]")
    elif isinstance(value, float) and value - value != 0:
        yield path


def get_error_class(status: int) -> type[Error]:
    """Returns the exception class for an HTTP `status`."""
    return _CLASSES.get(status, InvalidRequest if status < 500 else Error)


def parse_error(problem: dict[str, Any]) -> Error:
    """Returns the error in a problem+json object. If the service is another release, it names both versions."""
    status, detail = problem["status"], problem["detail"]
    if (mismatch := describe_mismatch(service=problem.get("service_version"))) and mismatch not in detail:
        detail += f". Note that {mismatch}"
    return get_error_class(status)(
        detail, problem["code"], status, field=problem.get("field"), index=problem.get("index")
    )
