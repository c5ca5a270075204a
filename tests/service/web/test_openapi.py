"""The OpenAPI document, and the service against it."""

import subprocess
from urllib.parse import urlencode

import pytest

import tabq
from tabq_service.web.openapi_examples import EXAMPLES
from tests.support.harness import BIN, Service


def list_operations(document):
    """Returns the operations in the order of Swagger UI: by tag, and then in document order."""
    sections = [tag["name"] for tag in document["tags"]]
    operations = [(method, path, each) for path, item in document["paths"].items() for method, each in item.items()]
    return sorted(operations, key=lambda entry: sections.index(entry[2]["tags"][0]))


def iterate_fields(schema, path):
    """Yields every property of `schema` and of its nested schemas."""
    if isinstance(schema, dict):
        yield from ((f"{path}.{name}", field) for name, field in schema.get("properties", {}).items())
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else []:
        yield from iterate_fields(inner, path)


def test_every_operation_parameter_and_field_is_explained(http):
    document = http("GET", "/openapi.json").json()
    parts = [
        field for name, schema in document["components"]["schemas"].items() for field in iterate_fields(schema, name)
    ]
    for method, path, operation in list_operations(document):
        assert operation["summary"], (method, path)
        parts += [(f"{method} {path} {parameter['name']}", parameter) for parameter in operation["parameters"]]
    assert len(parts) > 150
    assert [name for name, part in parts if not part.get("description")] == []


def get_example(part, name):
    return part.get("examples", {}).get(name, {}).get("value", part.get("example") if name == "demo" else None)


def run_examples(http, name):
    """Sends each example called `name` twice, in the order shown, and returns each operation's last response."""
    replies = {}
    for method, path, operation in list_operations(http("GET", "/openapi.json").json()) * 2:
        values = {"path": {}, "query": {}}
        for parameter in operation["parameters"]:
            if (value := get_example(parameter, name)) is not None:
                values[parameter["in"]][parameter["name"]] = value
        if name != "demo" and not values["path"]:
            continue
        body = get_example(operation.get("requestBody", {}).get("content", {}).get("application/json", {}), name)
        if operation["operationId"] == "import_agent":
            body = replies["export_agent"].content
        url = f"{path.format(**values['path'])}?{urlencode(values['query'])}"
        reply = replies[operation["operationId"]] = http(method, url, body)
        assert reply.ok, reply.text
    return replies


def test_the_examples_work_twice_in_the_order_shown(http, client):
    replies = run_examples(http, "demo")
    assert not any("error" in result for result in replies["calls"].json()["results"])
    assert client.delete_agents("demo") == ["demo:imported", "demo:v1"]


def test_the_further_examples_do_what_their_descriptions_say(http, client):
    replies = {name: run_examples(http, name) for name in EXAMPLES if name != "demo"}
    choice, fork = (replies["demo:dyna"][operation].json() for operation in ("act", "fork_agent"))
    assert (choice["known"], choice["action"]) == (False, 1)
    assert (fork["settings"]["algorithm"], fork["experience"]) == ("q_learning", 3)
    assert replies["demo:auto-bins"]["get_experience"].json()["columns"]["state"] == [[-0.52, 0.003]]
    assert replies["demo:counterfactual"]["step"].json()["q"] == [0.5, 2]
    assert replies["demo:minimax"]["read_rows"].json()["rows"][0]["probabilities"] == pytest.approx([0.3, 0.7])
    assert client.delete_agents("demo") == ["demo:relearned"]


def test_the_settings_of_a_fork_are_all_optional(http):
    schemas = http("GET", "/openapi.json").json()["components"]["schemas"]
    settings = schemas[schemas["ForkBody"]["properties"]["settings"]["$ref"].rpartition("/")[2]]
    assert "required" not in settings
    assert [name for name, field in settings["properties"].items() if "default" in field] == []


def test_the_docs_page_loads_no_external_resource(http):
    for path in ("/docs", "/docs/"):
        page = http("GET", path)
        assert page.status_code == 200
        assert "https://" not in page.text
    assert http("GET", "/docs/swagger-ui-bundle.js").status_code == 200
    assert http("GET", "/openapi.json").json()["openapi"] == "3.1.0"


def test_seeded_fuzzing_finds_no_500_and_no_reply_outside_the_schema(tmp_path):
    # A fixed id, so that requests get past the 404 and reach the agent.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.id" = "demo"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--seed", "1", "--max-examples", "40", "--phases", "examples,fuzzing"]
    with Service(tmp_path / "service", workers=1) as service:
        agent = tabq.Client(service.url).create_agent("demo", 2, remember=True)
        # PUT and DELETE run last, since they can replace or remove the agent.
        for selection in ("--exclude-method-regex", "--include-method-regex"):
            command = [BIN / "schemathesis", "run", service.url + "/openapi.json", *options, selection, "PUT|DELETE"]
            result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
            assert result.returncode == 0, result.stdout[-5000:]
            if selection == "--exclude-method-regex":
                assert agent.info().steps > 0
    assert "Traceback" not in service.log.read_text()
