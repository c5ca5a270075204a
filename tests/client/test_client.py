"""The Python client's retries, errors and concurrency."""

import doctest
import multiprocessing
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx

import tabq
from tests.support.harness import Service, find_free_port
from tests.support.proxy import Proxy
from tests.support.reference import generate_random_walk, get_learned_rows, run_reference_loop
from tests.support.replies import STEP


def test_numpy_values_are_plain_values(client, name):
    agent = client.create_agent(name, np.int64(2), alpha=np.float32(0.5), initial_q=np.array([1, 2]))
    state = {"at": (np.int8(1), np.array([[2.0], [3.0]]))}
    result = agent.step(
        state, np.int64(0), np.float32(0.25), np.array([7]), np.False_, next_mask=np.array([1, 0], "i1")
    )
    assert result.new_q == 1 + 0.5 * (0.25 + 0.99 * 1 - 1)
    assert agent.q({"at": [1, [[2], [3]]]}) == result.q
    with pytest.raises(tabq.InvalidRequest, match=r"transitions\[1\].reward: must be a finite"):
        agent.learn([STEP, STEP | {"reward": np.nan}])
    with pytest.raises(tabq.InvalidRequest, match="epsilon"):
        agent.act(0, epsilon=float("nan"))


def test_a_service_that_was_never_reached_fails_at_once():
    start_time = time.monotonic()
    with pytest.raises(tabq.Unavailable, match="Start one with `tabq-server`"):
        tabq.Client(f"127.0.0.1:{find_free_port()}").agents()
    assert time.monotonic() - start_time < 10  # and not the 60 s of retries


def test_a_restart_goes_unnoticed(store, tmp_path, name):
    with Service(tmp_path, store.url, workers=1) as service:
        agent = tabq.Client(service.url).create_agent(name, 2)
        service.stop()
        restart = threading.Timer(0.3, service.start)
        restart.start()
        assert agent.step(**STEP).steps == 1
        restart.join()


def test_a_silent_service_times_out(preset_agent, service):
    with Proxy(service.port) as proxy:
        agent = tabq.Client(proxy.url, timeout=0.2, retry_seconds=0.3).agent(preset_agent.id)
        proxy.forwarding_enabled.clear()
        with pytest.raises(tabq.Unavailable, match="stopped answering"):
            agent.act("A")


def check_own_replies(agent, state):
    assert [agent.step(state, 0, state + n, terminated=True).new_q for n in range(40)] == [state + n for n in range(40)]


def test_threads_and_forks_each_get_their_own_replies(new_agent):
    agent = new_agent(alpha=1)
    children = [
        multiprocessing.get_context("fork").Process(target=check_own_replies, args=(agent, n)) for n in (100, 200)
    ]
    for child in children:
        child.start()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(check_own_replies, [agent, agent, agent, pickle.loads(pickle.dumps(agent))], [300, 400, 500, 600])
        )
    for child in children:
        child.join()
    assert ([child.exitcode for child in children], agent.info().steps) == ([0, 0], 240)


@pytest.mark.parametrize(
    ("actions", "count", "spelling"), [(3, 25_000, int), (3, 700, lambda n: f"{n:16000}"), (10_000, 250, int)]
)
def test_what_is_too_large_is_checked_whole_and_then_split(new_agent, actions, count, spelling):
    agent, log = new_agent(actions, alpha=0.5), generate_random_walk(random.Random(0), count, 300, name=spelling)
    with pytest.raises(tabq.InvalidRequest, match=rf"transitions\[{count}\].action"):
        agent.learn([*log, STEP | {"action": -1}])
    assert agent.learn(iter(log)).steps == count
    assert get_learned_rows(agent) == run_reference_loop(log, actions, 0.5)


def test_calls_that_touch_too_many_values_are_split_in_order(client, new_agent):
    agent = new_agent(10_000, alpha=1)
    ends = [{"state": state, "action": 0, "reward": state, "terminated": True} for state in range(300)]
    too_large_alone = {"agent": agent, "transitions": {"transitions": ends}}
    *results, error = client.calls([*({"agent": agent, "step": each} for each in ends), too_large_alone])
    assert [(result.new_q, result.steps) for result in results] == [(state, state + 1) for state in range(300)]
    assert (error.code, agent.info().steps) == ("too_large", 300)


def test_a_table_of_integer_states_is_an_array(new_agent):
    agent = new_agent(initial_q=-1)
    agent.set_q({0: [1, 2], 2: [3, 4]})
    assert agent.to_numpy().tolist() == [[1, 2], [-1, -1], [3, 4]]
    assert agent.to_numpy(5).shape == (5, 2)
    agent.set_q({-1: [0, 0]})
    with pytest.raises(tabq.InvalidRequest, match="integers"):
        agent.to_numpy()


def test_a_local_server_starts_and_stops():
    with tabq.local_server() as url:
        assert tabq.Client(url).create_agent("a", 2, alpha=0.1).step(**STEP).new_q == approx(0.05)
    with pytest.raises(tabq.Unavailable):
        tabq.Client(url).agents()


def test_the_example_in_the_docstring_runs(service, monkeypatch):
    monkeypatch.setenv("TABQ_URL", service.url)
    example = doctest.DocTestParser().get_doctest(tabq.Client.__doc__, {"tabq": tabq}, "Client", None, 0)
    results = doctest.DocTestRunner().run(example)
    assert (results.failed, results.attempted) == (0, 5)
