"""Creating, changing, listing, paging and deleting."""

import pytest

import tabq
from tests.support.replies import assert_problem

LINEAR = {"kind": "linear", "start": 1, "end": 0.1, "over": 10, "per": "step"}


def test_put_creates_then_opens_then_names_what_differs(http, name):
    path = f"/v1/agents/{name}"
    created = http("PUT", path, {"actions": 2, "gamma": 0.5})
    assert created.status_code == 201
    assert created.json() == http("GET", path).json()
    for agreeing in ({"actions": [2]}, {"actions": [0, 1], "gamma": None}, created.json()["settings"]):
        assert http("PUT", path, agreeing).status_code == 200
    assert_problem(http("PUT", path, {"actions": 2, "gamma": 0.99}), 409, "gamma", "0.5")
    assert http("DELETE", path).status_code == 204
    assert_problem(http("GET", path), 404, name)
    assert_problem(http("DELETE", path), 404)


@pytest.mark.parametrize(
    "settings",
    [
        *({"actions": actions} for actions in (0, 10_001, [], ["a", "a"], [1, 1.0], True, 2.5, [[0], [1]], None)),
        *({"alpha": alpha} for alpha in (0, 1.1, "0.1", LINEAR | {"end": 0}, LINEAR | {"per": None}, {"kind": "x"})),
        {"epsilon": LINEAR | {"start": 2}},
        {"epsilon": LINEAR | {"factor": 0.5}},
        {"gamma": -0.1},
        {"beta": 2},
        {"initial_q": [1, 2, 3]},
        {"bins": [{"low": -3.4e38, "high": 3.4e38, "count": 4}]},
        {"bins": [{"low": 1, "high": 1, "count": 4}]},
        {"remember": True, "algorithm": "double_q"},
        {"learning_rate": 0.1},
    ],
    ids=str,
)
def test_bad_settings_are_named(http, name, settings):
    assert_problem(http("PUT", f"/v1/agents/{name}", {"actions": 2} | settings), 422, next(iter(settings)))
    assert_problem(http("GET", f"/v1/agents/{name}"), 404)


@pytest.mark.parametrize("agent_id", ["-a", "a b", "a{b}", "a*", "é", "a%0A", "a" * 129])
def test_bad_ids_are_rejected(http, client, agent_id):
    assert_problem(http("PUT", f"/v1/agents/{agent_id}", {"actions": 2}), 422, "id")
    with pytest.raises(tabq.InvalidRequest, match="id"):
        client.agent(agent_id)


def test_patch_changes_only_what_may_change(new_agent):
    agent = new_agent(alpha=0.5, gamma=0.5)
    for _ in range(3):
        agent.step(0, 0, 0, terminated=True)
    assert agent.configure(alpha=1, actions=2).settings["gamma"] == 0.5
    assert agent.step(0, 0, 8, terminated=True).new_q == 8
    for fixed in ({"actions": 3}, {"initial_q": 1}, {"algorithm": "double_q"}, {"remember": True}):
        with pytest.raises(tabq.Conflict, match=next(iter(fixed))):
            agent.configure(**fixed)
    with pytest.raises(tabq.InvalidRequest, match="gamma"):
        agent.configure(gamma=2, alpha=0.1)
    assert agent.info().settings["alpha"] == 1


def test_replace_resets_the_agent_but_not_on_a_typing_error(client, name, store):
    agent = client.create_agent(name, 2)
    for _ in range(3):
        agent.step(0, 1, 1, 0)
    with pytest.raises(tabq.InvalidRequest):
        client.create_agent(name, 2, alpah=1, replace=True)
    assert agent.info().steps == 3
    assert client.create_agent(name, ["x", "y", "z"], alpha=1, replace=True).step(0, "z", 1, 0).q == [0, 0, 1]
    agent.delete()
    assert store.client.keys(f"*{name}*") == []


def test_listing_by_prefix_is_ordered_and_paged(client, http, name):
    ids = [name + suffix for suffix in (":a", ":a-1", ":a.2", ":a1", ":b", "_other")]
    for agent_id in reversed(ids):
        client.create_agent(agent_id, 2)
    found, cursor = [], ""
    while cursor is not None:
        page = http("GET", f"/v1/agents?prefix={name}:&limit=2&cursor={cursor}").json()
        found.append([agent["id"] for agent in page["agents"]])
        cursor = page["cursor"]
    assert found == [ids[:2], ids[2:4], ids[4:5]]
    assert client.agents("*") == []
    assert client.delete_agents(name + ":a") == ids[:4]
    assert [info.id for info in client.agents(name)] == ids[4:]
    with pytest.raises(tabq.InvalidRequest, match="empty"):
        client.delete_agents("")


@pytest.mark.parametrize("limit", [1, 2, 7, 100, 300])
def test_table_pages_keep_to_their_limit_and_miss_nothing_as_the_table_grows(new_agent, http, limit):
    agent = new_agent()
    agent.set_q({state: [state, 0] for state in range(200)})
    seen, cursor = [], ""
    while cursor is not None:
        page = http("GET", f"/v1/agents/{agent.id}/table?limit={limit}&cursor={cursor}").json()
        assert len(page["rows"]) == limit or (len(page["rows"]) < limit and page["cursor"] is None)
        if not seen:
            assert len(list(agent.rows())) == 200
            agent.set_q({state: [0, 0] for state in range(200, 500)})
        seen += [row["state"] for row in page["rows"]]
        cursor = page["cursor"]
    assert set(range(200)) <= set(seen)


def test_a_cursor_from_an_earlier_redis_starts_again(new_agent, http):
    agent = new_agent()
    agent.set_q({state: [0, 0] for state in range(50)})
    assert len(http("GET", f"/v1/agents/{agent.id}/table?cursor=00000000-17-").json()["rows"]) == 50
    for query in ("cursor=nonsense", "limit=0", "limit=x", "limit=10001"):
        assert_problem(http("GET", f"/v1/agents/{agent.id}/table?{query}"), 422, query.split("=")[0])
