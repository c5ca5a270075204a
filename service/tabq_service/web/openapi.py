"""The OpenAPI document, made from the routes and the types that validate them."""

import inspect
from types import get_original_bases
from typing import Any, is_typeddict

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import TypedDictSchema

from tabq_core.schema.settings import AGENT_ID_PATTERN
from tabq_core.version import VERSION
from tabq_service.web.openapi_examples import DEFAULT_AGENT, DEFAULT_PARAMETERS, EXAMPLES, Example
from tabq_service.web.problems import MEDIA_TYPE
from tabq_service.web.replies import Problem
from tabq_service.web.routing import Route

_INTRODUCTION = """\
An **agent** is a table of Q-values and the settings by which it learns. Create one, ask it to `act`, and tell it what
happened with `step`.

Every request below holds an example. Run them from top to bottom with **Execute**: they make an agent named `demo`,
use it, and delete it. If the service has a token, first press **Authorize** and give it.

Further examples show `dyna_q`, automatic bins, counterfactuals and `minimax_q`, each with an agent of its own, such as
`demo:dyna`. To follow one, run each request that lists that name, and select it for both `id` and the body.
"""
# The page shows the operations in this order, in which their examples work. One that is not named comes last.
_SECTIONS = {
    "Agents": ["create_agent", "get_agent", "configure_agent", "list_agents"],
    "Learning": ["act", "step", "learn", "calls", "plan", "lease_seed"],
    "Delayed rewards": ["decide", "reward", "end_episode", "adopt_decisions"],
    "Tables and curves": ["get_table", "set_rows", "read_rows", "get_experience", "get_history", "list_curves"],
    "Copies": ["export_agent", "import_agent", "fork_agent"],
    "Deleting": ["delete_agent"],
}
_LAST_SECTION = "The service"
_COUNTERFACTUAL_DESCRIPTIONS = {
    "action": "An action that was not taken.",
    "reward": "What it would have earned.",
    "next_state": "Where it would have led.",
    "terminated": "It would have ended the task.",
}
_ID = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "The agent's name. Give the agents of one experiment a common prefix, such as `exp3:`.",
    "schema": {"type": "string", "pattern": f"^{AGENT_ID_PATTERN}$"},
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat within 5 minutes applies nothing. The same key with another body is refused.",
    "schema": {"type": "string", "maxLength": 255},
}
_TOKEN = {
    "type": "http",
    "scheme": "bearer",
    "description": "The server's `--token`, if it has one. Its `--read-token` may read and `act`, and change nothing.",
}


class _InheritingDescriptions(GenerateJsonSchema):
    """pydantic reads a TypedDict's own docstrings only, and not those of the fields that it inherits."""

    def typed_dict_schema(self, schema: TypedDictSchema) -> JsonSchemaValue:
        json_schema = super().typed_dict_schema(schema)
        for base in filter(is_typeddict, get_original_bases(schema["cls"])):
            for name, field in TypeAdapter(base).json_schema(schema_generator=type(self))["properties"].items():
                json_schema["properties"][name].setdefault("description", field.get("description"))
        return json_schema


def build_document(routes: list[Route]) -> dict[str, Any]:
    """Returns the OpenAPI 3.1 document that describes `routes`."""
    body_types = dict.fromkeys([Problem, *(each for route in routes for each in (route.body, route.reply))])
    references, definitions = TypeAdapter.json_schemas(
        [(body_type, "validation", TypeAdapter(body_type)) for body_type in body_types if isinstance(body_type, type)],
        ref_template="#/components/schemas/{model}",
        schema_generator=_InheritingDescriptions,
    )
    # Under SkipValidation, pydantic inlines the schema of creation, with its defaults and its required `actions`.
    fork_fields = definitions["$defs"]["ForkBody"]["properties"]
    fork_fields["settings"] = {
        "$ref": "#/components/schemas/SomeSettings",
        "description": fork_fields["settings"]["description"],
    }

    for body_name in "Transition", "StepBody":
        counterfactual = definitions["$defs"][body_name]["properties"]["counterfactuals"]["items"]
        for field_name, field in counterfactual["properties"].items():
            field["description"] = _COUNTERFACTUAL_DESCRIPTIONS[field_name]

    def build_content(body_type: Any, media_type: str = "application/json") -> dict[str, Any]:
        if isinstance(body_type, str):
            return {body_type: {"schema": {"type": "string", "format": "binary"}}}
        return {media_type: {"schema": references[body_type, "validation"]}} if body_type else {}

    paths: dict[str, dict[str, Any]] = {}
    failure = {"description": "A problem", "content": build_content(Problem, MEDIA_TYPE)}
    unauthorized = failure | {
        "description": "The service has a token: press Authorize, or send `Authorization: Bearer`"
    }
    for route in sorted(routes, key=_get_display_index):
        name = route.view.__name__
        summary, _, description = (inspect.getdoc(route.view) or "").partition("\n\n")
        success = {"description": "Done", "content": build_content(route.reply)}
        error_responses = ({} if route.public else {"401": unauthorized}) | {"4XX": failure, "5XX": failure}
        operation = paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": name,
            "tags": [next((section for section, names in _SECTIONS.items() if name in names), _LAST_SECTION)],
            "summary": summary,
            "description": description,
            "parameters": _build_parameters(route),
            "responses": {str(status): success for status in route.statuses} | error_responses,
            "security": [] if route.public else [{"token": []}, {}],
        }
        if route.body:
            body = build_content(route.body)
            if examples := _get_examples(name):
                body["application/json"]["examples"] = {
                    agent_id: {"value": example.body, "description": example.description}
                    for agent_id, example in examples.items()
                }
            operation["requestBody"] = {"required": True, "content": body}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "tabq",
            "version": VERSION,
            "summary": "Tabular Q-learning as a service",
            "description": _INTRODUCTION,
        },
        "tags": [{"name": section} for section in [*_SECTIONS, _LAST_SECTION]],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": _TOKEN},
        },
    }


def _get_examples(operation: str) -> dict[str, Example]:
    """Returns the examples of `operation`, by the id of their agent."""
    return {agent_id: examples[operation] for agent_id, examples in EXAMPLES.items() if operation in examples}


def _build_parameters(route: Route) -> list[dict[str, Any]]:
    values = {"id": DEFAULT_AGENT} | DEFAULT_PARAMETERS.get(route.view.__name__, {})
    examples: dict[str, dict[str, Any]] = {name: {"example": value} for name, value in values.items()}
    if len(agent_ids := dict.fromkeys([DEFAULT_AGENT, *_get_examples(route.view.__name__)])) > 1:
        examples["id"] = {"examples": {agent_id: {"value": agent_id} for agent_id in agent_ids}}
    query = [
        {"name": name, "in": "query", "description": schema.get("description"), "schema": schema}
        for name, schema in route.query.items()
    ]
    parameters: list[dict[str, Any]] = [_ID] * ("{id}" in route.path) + [_KEY] * route.keyed + query
    return [each | examples.get(each["name"], {}) for each in parameters]


def _get_display_index(route: Route) -> int:
    named = [name for names in _SECTIONS.values() for name in names]
    return named.index(route.view.__name__) if route.view.__name__ in named else len(named)
