"""Query strings. These types both check them and describe them in the OpenAPI document."""

from functools import cache
from typing import Any, Self

from flask import request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from tabq_core import limits
from tabq_core.kernel.history import POINTS
from tabq_core.schema.validation import validate


class Query(BaseModel):
    """The base of query strings."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    @classmethod
    def read(cls) -> Self:
        """Parse the current request's query string. Raises `InvalidRequest` if it is invalid."""
        return validate(cls._get_adapter(), {name: value for name, value in request.args.items() if value})

    @classmethod
    @cache
    def _get_adapter(cls) -> TypeAdapter[Self]:
        return TypeAdapter(cls)

    @classmethod
    def get_parameters(cls) -> dict[str, dict[str, Any]]:
        """Return each parameter's JSON schema, by name."""
        return dict(cls.model_json_schema()["properties"])


class Paging(Query):
    """Selects a page."""

    cursor: str = ""
    """From the page before. Leave it out for the first."""
    limit: int = Field(1000, ge=1, le=limits.MAX_ITEMS)
    """The maximum number of items in the page."""


class TableQuery(Paging):
    """Selects a page of rows."""

    probabilities: bool = False
    """Give each row the probability with which the policy takes each action."""


class AgentsQuery(Paging):
    """Selects a page of agents."""

    prefix: str = ""
    """Only agents whose id starts with this."""


class CurvesQuery(AgentsQuery):
    """Selects a page of agents with their curves."""

    limit: int = Field(1000, ge=1, le=1000)
    """The maximum number of items in the page."""
    points: int = Field(64, ge=1, le=POINTS)
    """The maximum number of points in a curve."""


class ImportQuery(Query):
    """Says whether a new agent may replace an existing one."""

    replace: bool = False
    """Atomically replace an agent with this id."""
