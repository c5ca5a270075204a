"""Many agents in one call."""

from pytest import approx

import tabq
from tests.support.replies import STEP, assert_problem


def test_results_come_in_order_and_a_bad_call_fails_alone(client, preset_agent, new_agent):
    other = new_agent(["x", "y"], alpha=1)
    results = client.calls(
        [
            {"agent": preset_agent, "step": STEP},
            {"agent": other.id, "step": {"state": 0, "action": "y", "reward": 4, "terminated": True}},
            {"agent": preset_agent, "step": STEP | {"action": 5}},
            {"agent": preset_agent, "step": STEP | {"done": True}},
            {"agent": "nobody", "act": {"state": 0}},
            {"agent": preset_agent},
            {"agent": preset_agent, "act": {"state": "A"}},
            {"agent": preset_agent, "step": STEP},
        ]
    )
    assert [results[0].new_q, results[1].q, results[6].q, results[7].new_q] == [2.12, [0, 4], [2.12, 0], approx(2.228)]
    assert [type(each) for each in results[2:6]] == [*[tabq.InvalidRequest] * 2, tabq.NotFound, tabq.InvalidRequest]
    assert "calls[3]: step.done" in results[3].detail


def test_sending_a_body_again_finishes_what_failed(client, http, preset_agent, name):
    body = {"calls": [{"agent": agent, "step": STEP} for agent in (preset_agent.id, name, preset_agent.id)]}
    assert http("POST", "/v1/calls", body, key="tick").json()["results"][1]["error"]["status"] == 404
    late = client.create_agent(name, 2)
    results = http("POST", "/v1/calls", body, key="tick").json()["results"]
    assert [(result["replayed"], result["steps"]) for result in results] == [(True, 1), (False, 1), (True, 2)]
    longer = {"calls": body["calls"] * 2}
    assert_problem(http("POST", "/v1/calls", longer, key="tick"), 422, "Idempotency-Key")
    assert (preset_agent.info().steps, late.info().steps) == (2, 1)


def test_a_calls_request_shares_its_round_trips(client, name, store):
    tick = [{"agent": client.create_agent(f"{name}:{n}", 2), "step": STEP} for n in range(100)]
    client.calls(tick)
    writes = store.client.info("stats")["total_writes_processed"]
    assert {result.steps for result in client.calls(tick)} == {2}
    assert store.client.info("stats")["total_writes_processed"] - writes < 30


def test_a_sweep_in_which_every_agent_has_its_own_settings(client, name):
    gammas = [n / 1200 for n in range(1200)]  # more kinds of settings than a worker keeps parsed
    agents = [client.create_agent(f"{name}:{n}", 2, gamma=gamma, initial_q=1) for n, gamma in enumerate(gammas)]
    for _ in range(2):
        results = client.calls({"agent": agent, "step": STEP | {"reward": 0}} for agent in agents)
        assert [result.target for result in results] == gammas
    client.delete_agents(name)


def test_the_size_of_a_calls_request_is_computed_from_the_agent_as_it_is_now(client, name):
    tick = [{"agent": name, "act": {"state": state}} for state in range(201)]
    client.create_agent(name, 10_000).act(0)
    client.create_agent(name, 2, replace=True)
    assert {len(result.q) for result in client.calls(tick)} == {2}


def test_each_batch_of_a_group_returns_its_rows_as_it_left_them(new_agent, client):
    agent, batch = new_agent(1, alpha=0.5), [{"state": 0, "action": 0, "reward": 8, "terminated": True}]
    results = client.calls([{"agent": agent, "transitions": {"transitions": batch}}] * 3)
    assert [result.rows[0].q for result in results] == [[4], [6], [7]]
