"""An operation of several requests reports its progress, and a superseded plan stores no stale values."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import tabq
from tests.support.harness import Service
from tests.support.proxy import Proxy
from tests.support.reference import make_transition
from tests.support.replies import STEP

MOST_STATES = 15_000


class Gate(Proxy):
    """Blocks the next request that contains `marker`."""

    marker = None

    def _pop_drop_callback(self, data):
        if self.marker and self.marker in data:
            self.marker = None
            self.reached.set()
            self.opened.wait(30)

    @contextmanager
    def holding(self, marker, work):
        self.reached, self.opened, self.marker = threading.Event(), threading.Event(), marker
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work)
            try:
                assert self.reached.wait(30)
                yield working
            finally:
                self.opened.set()


@pytest.fixture(scope="module")
def gate(store):
    with Gate(store.port) as gate:
        yield gate


@pytest.fixture(scope="module")
def replica(gate, tmp_path_factory):
    """A second service on the same data, with the gate between it and Redis."""
    url = f"redis://127.0.0.1:{gate.port}"
    with Service(tmp_path_factory.mktemp("replica"), url, "--max-states", MOST_STATES, workers=1) as service:
        yield tabq.Client(service.url)


@pytest.fixture
def planner(new_agent):
    agent = new_agent(1, remember=True, gamma=0.5)
    agent.learn([make_transition("landmark", 0, 0, "goal"), make_transition("goal", 0, 8)])
    return agent


@pytest.fixture
def solved(planner, gate, replica):
    """Blocks a plan after it has solved and before it commits, which is when it first sends a state's key."""
    return lambda: gate.holding(b"landmark", replica.agent(planner.id).plan)


def test_a_plan_starts_again_if_gamma_changes(planner, solved):
    with solved() as planning:
        planner.configure(gamma=0.25)
    assert (planning.result().states, planner.q("landmark")) == (2, [2])


def test_a_plan_does_not_overwrite_a_later_one(planner, solved):
    with solved() as planning:
        planner.step("goal", 0, 24, terminated=True)
        planner.plan()
    assert (planning.result().states, planner.q("landmark")) == (2, [8])


@pytest.mark.parametrize("code", ["recreated", "frozen"])
def test_a_plan_stores_nothing_after_a_rollback_or_a_freeze(planner, solved, code):
    with solved() as planning:
        planner.configure(frozen=True) if code == "frozen" else planner.fork(planner.id, replace=True, gamma=0.1)
    assert (planning.exception().code, planner.q("landmark")) == (code, [0])


def ends(states):
    count = len(states)
    return {"state": states, "action": np.zeros(count, int), "reward": np.ones(count), "terminated": np.ones(count)}


def test_learn_says_how_much_it_stored_before_the_limit(replica, name):
    agent = replica.create_agent(name, 2)
    with pytest.raises(tabq.InvalidRequest, match=r"15,000 states\. 0 of the 25,000 transitions were stored"):
        agent.learn(ends(np.arange(25_000)))
    assert agent.info().steps == 0
    with pytest.raises(tabq.InvalidRequest, match="first 150,000 of the 300,000 transitions were stored"):
        agent.learn(ends(np.maximum(0, np.arange(300_000) - 280_000)))
    assert agent.info().steps == 150_000


def test_so_does_set_q(replica, name):
    agent = replica.create_agent(name, 1)
    with pytest.raises(tabq.InvalidRequest, match="first 10,000 of the 25,000 rows were set"):
        agent.set_q(np.ones((25_000, 1)))
    assert agent.info().states == 10_000


def test_an_actor_keeps_what_passed_the_limit(replica, client, name):
    agent = replica.create_agent(name, 2)
    agent.learn(ends(np.arange(MOST_STATES - 15)))
    with pytest.raises(tabq.InvalidRequest, match="15,000 states"), agent.actor(batch_size=10) as actor:
        for state in range(20):
            actor.observe(f"new {state}", 0, 1, terminated=True)
    assert client.agent(name).learn(actor.unsent).steps == MOST_STATES + 5


def test_calls_that_were_done_are_returned_though_a_later_request_fails(preset_agent, service):
    with Proxy(service.port) as proxy:
        proxy.drop_reply_to(b'"last"')
        calls = (
            [{"agent": preset_agent, "step": STEP}] + [{}] * 9999 + [{"agent": preset_agent, "act": {"state": "last"}}]
        )
        results = tabq.Client(proxy.url, retry_seconds=0).calls(calls)
    assert (len(results), results[0].steps, type(results[-1])) == (10_001, 1, tabq.Unavailable)
