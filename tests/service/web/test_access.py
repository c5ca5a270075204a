"""Tokens, hosts and origins."""

import pytest
import requests

import tabq
from tests.support.harness import Service
from tests.support.replies import STEP, assert_problem

ALLOWED = "https://sim.example"


@pytest.fixture(scope="module")
def guarded(store, tmp_path_factory):
    options = ["--token", "s3cret", "--read-token", "r3ader", "--allow-origins", ALLOWED]
    with Service(tmp_path_factory.mktemp("guarded"), store.url, *options, workers=1) as service:
        yield service


@pytest.mark.parametrize("sent", ["", "Bearer", "Bearer s3cre", "Bearer s3cret2", "Basic s3cret", "Bearer é"])
def test_every_route_with_data_needs_the_token(guarded, preset_agent, sent):
    paths = requests.get(guarded.url + "/openapi.json").json()["paths"]
    assert requests.get(guarded.url + "/healthz").json() == {"status": "ok"}
    for path in paths.keys() - {"/healthz"}:
        for method in paths[path]:
            url = guarded.url + path.format(id=preset_agent.id)
            assert_problem(requests.request(method, url, json=STEP, headers={"Authorization": sent}), 401, "token")


def test_the_client_sends_its_token(guarded, preset_agent, monkeypatch):
    with pytest.raises(tabq.Unauthorized):
        tabq.Client(guarded.url).agents()
    monkeypatch.setenv("TABQ_TOKEN", "s3cret")
    assert tabq.Client(guarded.url).agent(preset_agent.id).q("A") == [2, 0]


def test_the_read_token_reads_and_acts(guarded, preset_agent, tmp_path):
    client = tabq.Client(guarded.url, "r3ader")
    agent = client.agent(preset_agent.id)
    assert (agent.act("B", greedy=True).action, agent.table(), agent.history()) == (1, preset_agent.table(), [])
    assert client.calls([{"agent": agent, "act": {"state": "A", "greedy": True}}])[0].action == 0
    assert [each.id for each in client.agents(preset_agent.id)] == [preset_agent.id]
    agent.export(tmp_path / "copy.jsonl")
    headers = {"Authorization": "Bearer r3ader"}
    rows = requests.post(f"{guarded.url}/v1/agents/{agent.id}/rows", json={"states": ["A"]}, headers=headers)
    assert rows.json()["rows"][0]["q"] == [2, 0]
    assert requests.get(guarded.url + "/metrics", headers=headers).status_code == 200


def test_the_read_token_changes_nothing(guarded, preset_agent):
    before, headers = (preset_agent.info(), preset_agent.table()), {"Authorization": "Bearer r3ader"}
    act = {"agent": preset_agent.id, "act": {"state": "A"}}
    writes = [{"step": STEP}, {"transitions": {"transitions": [STEP]}}, {"step": [STEP], "act": None}]
    for write in writes:
        body = {"calls": [act, {"agent": preset_agent.id, **write}]}
        assert_problem(requests.post(guarded.url + "/v1/calls", json=body, headers=headers), 403, "only read")
    for path, methods in requests.get(guarded.url + "/openapi.json").json()["paths"].items():
        for method in methods.keys() - {"get"}:
            if not path.endswith(("/act", "/rows", "/calls")):
                url = guarded.url + path.format(id=preset_agent.id)
                assert_problem(requests.request(method, url, json=STEP, headers=headers), 403, "only read")
    assert (preset_agent.info(), preset_agent.table()) == before


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://other.example"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
    + [{"Host": host} for host in ("rebound.example:8700", "localhost.example", "127.0.0.1.example")],
)
def test_a_page_on_another_site_can_neither_read_nor_write(preset_agent, post, http, headers):
    assert_problem(post(preset_agent, "step", STEP, **headers), 403, next(iter(headers)))
    assert_problem(http("GET", "/v1/agents", **headers), 403)
    assert "Access-Control-Allow-Origin" not in http("OPTIONS", "/v1/calls", **headers).headers
    assert preset_agent.info().steps == 0


@pytest.mark.parametrize("host", ["localhost:8700", "[::1]:8700", "192.0.2.1", "LOCALHOST"])
def test_the_services_own_pages_may_call_it(preset_agent, post, host):
    assert post(preset_agent, "step", STEP, Host=host, Origin=f"http://{host}").status_code == 200


def test_allow_lists(store, tmp_path, guarded):
    with Service(tmp_path, store.url, "--allow-hosts", "tabq, proxy", "--allow-origins", ALLOWED, workers=1) as service:
        response = requests.get(service.url + "/v1/agents?limit=1", headers={"Host": "proxy:80", "Origin": ALLOWED})
    assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (200, ALLOWED)
    requested = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "Idempotency-Key"}
    preflight = requests.options(guarded.url + "/v1/calls", headers={"Origin": ALLOWED, **requested})
    assert preflight.status_code == 200
    assert "Idempotency-Key" in preflight.headers["Access-Control-Allow-Headers"]
    refused = requests.get(guarded.url + "/v1/agents", headers={"Origin": ALLOWED})
    assert (refused.status_code, refused.headers["Access-Control-Allow-Origin"]) == (401, ALLOWED)
