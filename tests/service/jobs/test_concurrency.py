"""Many writers, several workers and replicas."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from pytest import approx

import tabq
from tests.support.harness import Service, wait_until
from tests.support.proxy import Proxy
from tests.support.reference import generate_random_walk, get_learned_rows, run_reference_loop
from tests.support.replies import STEP

WIN = {"state": 0, "action": 0, "reward": 1, "terminated": True}


@pytest.fixture(scope="module")
def urls(service, store, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("replica"), store.url) as replica:
        yield [service.url, replica.url]


def run_concurrently(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_200_concurrent_steps_on_one_cell(new_agent, urls):
    agent = new_agent(alpha=0.01)
    replies = run_concurrently(
        200, lambda n: requests.post(f"{urls[n % 2]}/v1/agents/{agent.id}/step", json=WIN).json()
    )
    assert sorted(reply["steps"] for reply in replies) == list(range(1, 201))
    assert [(row.visits, row.q) for row in agent.rows()] == [([200, 0], [approx(1 - 0.99**200), 0])]


def test_16_writers_over_two_replicas_leave_the_table_of_some_order(new_agent, urls):
    shared = new_agent(3, alpha=0.3, remember=True)

    def write(n):
        client, log, done = tabq.Client(urls[n % 2]), generate_random_walk(random.Random(n), 120), []
        agent = client.agent(shared.id)
        for at in range(0, 120, 6):
            piece = log[at : at + 6]
            if n % 3 == 0:
                done += [(agent.step(**each).steps, [each]) for each in piece]
            elif n % 3 == 1:
                done.append((agent.learn(piece).steps, piece))
            else:
                done.append((client.calls({"agent": agent, "step": each} for each in piece)[-1].steps, piece))
        return done

    pieces = sorted((each for done in run_concurrently(16, write) for each in done), key=lambda each: each[0])
    order = [transition for _, piece in pieces for transition in piece]
    assert get_learned_rows(shared) == run_reference_loop(order, 3, 0.3)
    for row in shared.rows():
        assert row.visits == [sum((t["state"], t["action"]) == (row.state, a) for t in order) for a in range(3)]


def test_one_key_sent_by_many_at_once_applies_once(preset_agent, urls):
    def send(n):
        return requests.post(
            f"{urls[n % 2]}/v1/agents/{preset_agent.id}/step", json=STEP, headers={"Idempotency-Key": "k"}
        )

    replies = [response.json() for response in run_concurrently(24, send)]
    assert [reply["new_q"] for reply in replies] == approx([2.12] * 24)
    assert sum(not reply["replayed"] for reply in replies) == preset_agent.info().steps == 1


def test_a_bad_request_in_a_group_fails_alone(new_agent, urls):
    agent = new_agent(alpha=0.01, gamma=1)
    agent.set_q({"huge": [1.7e308, 0]})
    bodies = [[WIN], [WIN, WIN | {"action": 9}], [WIN, STEP | {"reward": 1e308, "next_state": "huge"}]]
    url = f"{urls[0]}/v1/agents/{agent.id}/transitions"
    statuses = run_concurrently(60, lambda n: requests.post(url, json={"transitions": bodies[n % 3]}).status_code)
    assert statuses == [200, 422, 422] * 20
    assert agent.q(0)[0] == approx(1 - 0.99**20)


def test_a_reply_lost_on_its_way_to_the_client_is_learned_once(preset_agent, service):
    with Proxy(service.port) as proxy:
        agent = tabq.Client(proxy.url).agent(preset_agent.id)
        proxy.drop_reply_to(b"/step")
        result = agent.step(**STEP)
        proxy.drop_reply_to(b"/fork")
        assert agent.fork(agent.id + "-copy").info().steps == 1
    assert (proxy.dropped_count, result.replayed, result.new_q, preset_agent.info().steps) == (2, True, approx(2.12), 1)


def test_a_reply_lost_on_its_way_from_redis_is_learned_once_even_without_a_key(preset_agent, store, tmp_path):
    with Proxy(store.port) as proxy, Service(tmp_path, f"redis://127.0.0.1:{proxy.port}", workers=1) as service:
        replies = []
        for _ in range(4):
            proxy.drop_reply_to(b":undo")  # only a commit names that key
            replies.append(requests.post(f"{service.url}/v1/agents/{preset_agent.id}/step", json=STEP).json())
    assert proxy.dropped_count == preset_agent.info().steps == 4
    assert [(reply["steps"], reply["replayed"]) for reply in replies] == [(n, False) for n in (1, 2, 3, 4)]


def test_a_writer_that_stops_during_its_turn_costs_only_time(preset_agent, store):
    seconds, microseconds = store.client.time()
    key = f"tabq:{{{preset_agent.id}}}:agent"
    store.client.hset(key, mapping={"line": "0" * 16, "turn_began": seconds * 1000 + microseconds // 1000})
    start_time = time.monotonic()
    assert preset_agent.step(**STEP).new_q == approx(2.12)
    assert time.monotonic() - start_time > 0.3
    assert store.client.hget(key, "line") is None


def test_no_batch_starves_behind_steppers(new_agent, urls):
    agent, done = new_agent(3), threading.Event()

    def step(n):
        stepper = tabq.Client(urls[n % 2]).agent(agent.id)
        while not done.is_set():
            stepper.step(**WIN)

    with ThreadPoolExecutor(1) as background:
        stepping = background.submit(run_concurrently, 16, step)
        try:
            wait_until(lambda: agent.info().steps > 50)
            short_timeout_client = tabq.Client(urls[0], retry_seconds=0).agent(agent.id)
            assert [
                short_timeout_client.learn(generate_random_walk(random.Random(n), 5000)).applied for n in range(5)
            ] == [5000] * 5
        finally:
            done.set()
        stepping.result()


def test_recreating_an_agent_under_load_mixes_nothing(client, name, urls):
    done = threading.Event()

    def step(n):
        while not done.is_set():
            try:
                tabq.Client(urls[n % 2]).agent(name).learn([WIN] * (1 + n))
            except tabq.Error as error:  # the agent does not exist yet, or its actions changed twice during the call
                assert isinstance(error, tabq.NotFound) or error.code == "other_settings"

    with ThreadPoolExecutor(1) as background:
        stepping = background.submit(run_concurrently, 6, step)
        try:
            for action_count in range(1, 16):
                agent = client.create_agent(name, action_count, alpha=0.001, initial_q=action_count + 1, replace=True)
                wait_until(lambda agent=agent: agent.info().steps > 20)
                steps = agent.fork(f"{name}:{action_count}").info().steps
                [row] = client.agent(f"{name}:{action_count}").rows()
                assert row.visits == [steps] + [0] * (action_count - 1)
                assert row.q == approx([1 + action_count * 0.999**steps] + [action_count + 1] * (action_count - 1))
        finally:
            done.set()
        stepping.result()


def test_a_cached_copy_reads_missing_rows_only_at_its_own_version(new_agent, urls):
    agent = new_agent(1, alpha=1, gamma=1)
    agent.set_q({state: [state] for state in range(1200)})
    first, second = (tabq.Client(url).agent(agent.id) for url in urls)
    first.configure(gamma=1)  # whichever worker this is, it now knows the version
    assert [first.step(state, 0, 0.5, state + 1).new_q for state in (0, 2, 4)] == [1.5, 3.5, 5.5]
    first.learn([{"state": state, "action": 0, "reward": 1, "next_state": state} for state in range(10, 1200)])
    assert first.q(1199) == [1200]
    second.set_q({1: [100], 7: [200]})
    assert first.step(7, 0, 0.5, 1).td_error == -99.5
