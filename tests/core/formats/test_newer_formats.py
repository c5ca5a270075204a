"""An agent that a newer tabq wrote fails alone, and is left as it is."""

import json

import pytest

import tabq
from tabq_core.kernel.state import COUNTERS
from tests.support import input_paths
from tests.support.replies import STEP, assert_problem


def add_setting(**changes):
    return "settings", lambda stored: json.dumps(json.loads(stored) | changes)


NEWER = {
    "format": ("format", lambda stored: "3"),
    "setting": add_setting(momentum=0.9),
    "value": add_setting(algorithm="retrace"),
    "counter": ("counters", lambda stored: stored.ljust(COUNTERS.itemsize, b"\0") + b"\1"),
}


@pytest.fixture(params=NEWER)
def newer(request, client, store, name):
    """The middle one of three agents. It is restored afterwards, so that other tests can list all agents."""
    agents = [client.create_agent(f"{name}:{letter}", 2) for letter in "abc"]
    client.calls({"agent": agent, "step": STEP} for agent in agents)
    key, (field, change) = f"tabq:{{{agents[1].id}}}:agent", NEWER[request.param]
    stored = store.client.hget(key, field)
    store.client.hset(key, mapping={field: change(stored), "version": "0123456789abcdef"})
    written = store.client.hgetall(key)
    yield agents[1]
    assert store.client.hgetall(key) == written
    store.client.hset(key, field, stored)


def test_each_call_to_it_is_rejected(newer):
    calls = [newer.info, newer.table, newer.history, newer.pull, newer.actor, newer.delete, lambda: newer.q("A")]
    for call in [*calls, lambda: newer.step(**STEP), lambda: newer.learn([STEP]), lambda: newer.configure(alpha=1)]:
        with pytest.raises(tabq.Conflict, match="newer tabq") as error:
            call()
        assert error.value.code == "newer_format"


def test_listings_calls_and_commands_continue(newer, client, http, service, name):
    listed = client.agents(name)
    assert [info.error["code"] if info.error else info.steps for info in listed] == [1, "newer_format", 1]
    assert ["curve" in each for each in http("GET", f"/v1/curves?prefix={name}").json()["agents"]] == [
        True,
        False,
        True,
    ]
    first, error, last = client.calls({"agent": info.id, "step": STEP} for info in listed)
    assert (first.steps, error.code, last.steps) == (2, "newer_format", 2)
    for options in ([], ["--json"]):
        result = input_paths.run_command(service, "agents", "--prefix", name, *options)
        assert (result.exit_code, f"{name}:c" in result.output, "newer tabq" in result.output) == (0, True, True)
    result = input_paths.run_command(service, "delete", "--prefix", name)
    assert (result.exit_code, "2 were deleted and 1 left" in result.output) == (1, True)
    assert [info.id for info in client.agents(name)] == [newer.id]


def test_a_newer_export_is_rejected(preset_agent, http, name, tmp_path):
    (path := tmp_path / "newer.jsonl").write_bytes(
        input_paths.export_to_bytes(preset_agent).replace(b'"version":2', b'"version":3')
    )
    assert_problem(http("POST", f"/v1/agents/{name}/import", path.read_bytes()), 422, "newer")
    with pytest.raises(tabq.InvalidRequest, match="newer"):
        tabq.load(path)
