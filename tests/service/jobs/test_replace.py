"""`replace` is atomic: callers see the old agent or the new one, never none and never a mixture."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tabq
from tests.support import input_paths
from tests.support.proxy import Proxy
from tests.support.reference import make_transition
from tests.support.replies import STEP, assert_problem


@pytest.fixture(params=["fork", "import", "push", "HTTP fork", "HTTP import", "tabq fork", "tabq import"])
def put(request, service, http, tmp_path):
    """`put(source, id)` replaces an agent, as another client would."""
    client = tabq.Client(service.url)

    def saved(source):
        source.export(path := tmp_path / "saved.jsonl")
        return path

    def command(*arguments):
        assert input_paths.run_command(service, *arguments, "--replace").exit_code == 0

    def post(path, body):
        assert http("POST", f"/v1/agents/{path}", body).status_code == 201

    return {
        "fork": lambda source, id: client.agent(source.id).fork(id, replace=True),
        "import": lambda source, id: client.import_agent(id, saved(source), replace=True),
        "push": lambda source, id: client.push(id, source.pull(), replace=True),
        "HTTP fork": lambda source, id: post(f"{source.id}/fork", {"id": id, "replace": True}),
        "HTTP import": lambda source, id: post(f"{id}/import?replace=true", input_paths.export_to_bytes(source)),
        "tabq fork": lambda source, id: command("fork", source.id, id),
        "tabq import": lambda source, id: command("import", id, saved(source)),
    }[request.param]


def create_filled_agent(agent, value, states=50):
    agent.set_q({state: [value, value] for state in range(states)})
    return agent


def test_under_a_live_simulator_there_is_always_one_whole_agent(new_agent, client, put):
    live, *checkpoints = (create_filled_agent(new_agent(), value) for value in (1, 2, 3))
    done, seen = threading.Event(), set()

    def simulate():
        while not done.is_set():
            assert live.step("own", 0, 1, terminated=True).learned
            first, last = client.calls({"agent": live, "act": {"state": state}} for state in (0, 49))
            [listed] = client.agents(live.id)
            assert first.q == last.q and listed.states in (50, 51)
            seen.add(first.q[0])

    with ThreadPoolExecutor(1) as pool:
        simulating = pool.submit(simulate)
        try:
            for checkpoint in checkpoints * 3:
                put(checkpoint, live.id)
        finally:
            done.set()
        simulating.result()
    put(checkpoints[0], live.id)
    assert seen <= {1, 2, 3}
    assert input_paths.get_contents(live) == input_paths.get_contents(checkpoints[0])


def test_an_actor_continues_from_the_rolled_back_table(new_agent, put):
    agent = new_agent(alpha=0.5)
    agent.step("A", 0, 8, terminated=True)
    checkpoint = agent.fork(agent.id + "-checkpoint")
    with agent.actor(flush_seconds=60) as actor:
        actor.observe("A", 0, -100, terminated=True)
        actor.observe("later", 0, 2, terminated=True)
        actor.flush()
        put(checkpoint, agent.id)
        actor.observe("A", 0, 8, terminated=True)
        actor.flush()
        assert (actor.q("A"), actor.q("later")) == ([6, 0], [0, 0])
    assert (agent.table(), agent.info().steps) == ({"A": [6, 0]}, 2)


def test_an_actor_is_stopped_by_an_agent_of_another_kind(new_agent, service):
    agent = new_agent(["left", "right"])
    actor = agent.actor(flush_seconds=60)
    actor.observe("A", "left", 1, terminated=True)
    tabq.Client(service.url).push(agent.id, tabq.Learner(["right", "left"]), replace=True)
    with pytest.raises(tabq.Conflict):
        actor.close()
    assert agent.info().steps == 0


def test_an_old_handle_serves_an_agent_of_another_kind(new_agent, service):
    def replaced(**settings):
        agent = new_agent(["left", "right"])
        assert agent.actions == ["left", "right"]
        tabq.Client(service.url).push(agent.id, tabq.Learner(alpha=1, **settings), replace=True)
        return agent

    (agent := replaced(actions=["right", "left"])).learn([make_transition(0, "left", 1)])
    assert agent.q(0) == [0, 1]
    (agent := replaced(actions=3)).learn([make_transition(0, 2, 1)])
    assert agent.q(0) == [0, 0, 1]
    (agent := replaced(actions=3)).set_q([[1, 2, 3]])
    assert agent.q(0) == [1, 2, 3]
    assert replaced(actions=3, initial_q=5).to_numpy(1).tolist() == [[5, 5, 5]]


def test_a_table_of_many_pages_is_never_a_mixture(new_agent, service):
    live, checkpoint = create_filled_agent(new_agent(), 1, 2500), create_filled_agent(new_agent(), 2, 2500)

    class ReplacingMidway(Proxy):
        pages = 0

        def _pop_drop_callback(self, data):
            self.pages += b"/rows" in data
            if self.pages == 2 and b"/rows" in data:
                checkpoint.fork(live.id, replace=True)

    with ReplacingMidway(service.port) as proxy:
        assert tabq.Client(proxy.url).agent(live.id).to_numpy().tolist() == [[2, 2]] * 2500
    rows = live.rows()
    next(rows)
    checkpoint.fork(live.id, replace=True)
    with pytest.raises(tabq.Unavailable, match="replaced"):
        list(rows)


def test_a_retry_from_before_a_rollback_is_not_learned_again(preset_agent, post, name):
    checkpoint = preset_agent.fork(name)
    post(preset_agent, "step", STEP, key="once")
    checkpoint.fork(preset_agent.id, replace=True)
    assert (post(preset_agent, "step", STEP, key="once").json()["replayed"], preset_agent.info().steps) == (True, 0)


def test_a_repeated_replace_does_not_undo_later_steps(preset_agent, post, name):
    checkpoint, body = preset_agent.fork(name), {"id": preset_agent.id, "replace": True}
    for _ in range(2):
        assert post(checkpoint, "fork", body, key="once").status_code == 201
        preset_agent.step(**STEP)
    assert preset_agent.info().steps == 2


def test_a_replace_that_fails_leaves_the_old_agent(preset_agent, new_agent, http, client):
    before, other = input_paths.get_contents(preset_agent), create_filled_agent(new_agent(), 1)
    truncated_export = input_paths.export_to_bytes(other)[:-30]
    assert_problem(
        http("POST", f"/v1/agents/{preset_agent.id}/import?replace=true", truncated_export), 422, "cut short"
    )
    with pytest.raises(tabq.InvalidRequest, match="gamma"):
        other.fork(preset_agent.id, replace=True, gamma=2)
    with pytest.raises(tabq.Conflict, match="give `replace`"):
        client.push(preset_agent.id, other)
    assert input_paths.get_contents(preset_agent) == before


def test_creating_with_replace_never_leaves_a_caller_without_an_agent(new_agent, service):
    live, client, done = new_agent(), tabq.Client(service.url), threading.Event()

    def simulate():
        while not done.is_set():
            live.step(**STEP)

    with ThreadPoolExecutor(1) as pool:
        simulating = pool.submit(simulate)
        try:
            for _ in range(20):
                client.create_agent(live.id, 2, replace=True)
        finally:
            done.set()
        simulating.result()
    assert client.create_agent(live.id, 3, replace=True).info().steps == 0


def test_a_repeated_creation_with_replace_does_not_undo_later_steps(preset_agent, http):
    for _ in range(2):
        assert http("PUT", f"/v1/agents/{preset_agent.id}?replace=true", {"actions": 2}, key="once").status_code == 201
        preset_agent.step(**STEP)
    assert preset_agent.info().steps == 2


def test_a_frozen_checkpoint_does_not_freeze_the_agent_that_it_replaces(preset_agent, name, put):
    checkpoint = preset_agent.fork(name, frozen=True)
    put(checkpoint, preset_agent.id)
    assert preset_agent.step(**STEP).learned
    checkpoint.fork(preset_agent.id, replace=True, frozen=True)
    put(checkpoint, preset_agent.id)
    assert not preset_agent.step(**STEP).learned


def test_the_creating_call_opens_the_agent_after_a_change_and_a_rollback(client, name):
    agent = client.create_agent(name, 2, epsilon=0.2)
    for epsilon in (0.1, 0.05):
        agent.configure(epsilon=epsilon)
    assert client.create_agent(name, 2, epsilon=0.2).info().settings["epsilon"] == 0.05
    agent.fork(name + ":checkpoint").fork(name, replace=True)
    assert client.create_agent(name, 2, epsilon=0.2).info().settings["epsilon"] == 0.05
    with pytest.raises(tabq.Conflict, match="epsilon"):
        client.create_agent(name, 2, epsilon=0.3)
