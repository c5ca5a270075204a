"""The exception hierarchy. The service sends these as problem+json, and the client raises them again."""

import reprlib
from typing import Any, Self


class Error(Exception):
    """The base class of all errors.

    Attributes:
        detail: A message that names the cause and the fix.
        code: A stable identifier, for programs.
        status: The HTTP status.
        field: The name or path of the invalid field, if one field is at fault.
        index: The index of the invalid transition in its batch, if one transition is at fault.
    """

    status = 500
    code = "internal_error"
    field: str | None = None
    index: int | None = None

    def __init__(
        self,
        detail: str,
        code: str | None = None,
        status: int | None = None,
        *,
        field: str | None = None,
        index: int | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail, self.code, self.status = detail, code or self.code, status or self.status
        self.field, self.index = field, index

    def replace(self, **attributes: Any) -> Self:
        """Returns a copy in which `attributes` have new values."""
        current = {name: getattr(self, name) for name in ("detail", "code", "status", "field", "index")}
        return type(self)(**current | attributes)

    def with_prefix(self, prefix: str) -> Error:
        """Returns a copy whose `detail` starts with `prefix`, such as "line 3: "."""
        return self.replace(detail=prefix + self.detail)


class InvalidRequest(Error):
    """A value is invalid. Nothing changed."""

    status = 422
    code = "invalid_value"


class NotFound(Error):
    """There is no such agent."""

    status = 404
    code = "agent_not_found"


class Conflict(Error):
    """The request conflicts with the agent's current state. Nothing changed."""

    status = 409
    code = "conflict"


class Unauthorized(Error):
    """The token is missing or wrong, or the caller's host or origin is not allowed."""

    status = 401
    code = "unauthorized"


class Unavailable(Error):
    """The service or its Redis did not answer. A write may or may not have been stored."""

    status = 503
    code = "unavailable"


def create_field_error(field: str, reason: str, code: str | None = None, *, path: str = "") -> InvalidRequest:
    """Returns an error whose `detail` is "{field}{path}: {reason}". `path` locates an element of the field."""
    return InvalidRequest(f"{field}{path}: {reason}", code, field=field)


def create_too_large_error(detail: str) -> InvalidRequest:
    """Returns the error for a request that exceeds a limit."""
    return InvalidRequest(detail, "too_large", 413)


def create_overflow_error(reward: float) -> InvalidRequest:
    """Returns the error for a transition whose `reward` makes a value overflow."""
    return create_field_error("reward", f"with {reward!r} the update overflows; scale rewards down", "overflow")


def create_agent_exists_error(agent_id: str) -> Conflict:
    """Returns the error for creating an agent whose id is in use."""
    return Conflict(f"agent {agent_id!r} exists; give `replace`, delete it first, or choose another id", "agent_exists")


def truncate_repr(value: Any) -> str:
    """Returns a `repr` of `value` that is short enough for an error message."""
    return reprlib.repr(value)


def create_export_error(detail: str) -> InvalidRequest:
    """Returns the error for a malformed export."""
    return InvalidRequest(detail, "bad_export")
