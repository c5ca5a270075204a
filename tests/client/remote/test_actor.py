"""The actor."""

import random
import signal
import threading
import time

import numpy as np
import pytest

import tabq
from tests.support.harness import wait_until
from tests.support.proxy import Proxy
from tests.support.reference import generate_random_walk, get_learned_rows, run_reference_loop
from tests.support.replies import STEP


@pytest.mark.parametrize("batch_size", [7, 1000])
def test_with_one_writer_both_tables_equal_a_plain_loop(new_agent, batch_size):
    agent, log = new_agent(3, alpha=0.2), generate_random_walk(random.Random(1), 12 * batch_size + 500)
    for half in (log[:300], log[300:]):  # the second actor resumes
        with agent.actor(batch_size=batch_size) as actor:
            for each in half:
                actor.observe(**each)
    expected = run_reference_loop(log, 3, 0.2)
    assert get_learned_rows(agent) == {state: actor.q(state) for state in expected} == expected


def test_a_large_table_is_resumed_lazily_and_exactly(new_agent):
    agent = new_agent(3, alpha=0.5)
    first, second = (
        generate_random_walk(random.Random(2), 20_000, 12_000),
        generate_random_walk(random.Random(3), 3000, 15_000),
    )
    agent.learn(first)
    with agent.actor() as actor:
        assert len(actor.table.index) <= 2000
        for each in second:
            actor.observe(**each)
    expected = run_reference_loop(first + second, 3, 0.5)
    assert get_learned_rows(agent) == {state: actor.q(state) for state in expected} == expected


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
def test_leaving_by_an_exception_flushes(preset_agent, error_type):
    with pytest.raises(error_type), preset_agent.actor(flush_seconds=60) as actor:
        actor.observe(**STEP)
        raise error_type
    assert preset_agent.q("A") == [2.12, 0]
    with pytest.raises(tabq.Error, match="closed"):
        actor.observe(**STEP)


def test_ctrl_c_at_any_moment_loses_and_repeats_nothing(new_agent, gc_disabled):
    log, source = generate_random_walk(random.Random(4), 50_000), random.Random(5)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(25):
            agent, observed = new_agent(3, alpha=0.2), 0
            with pytest.raises(KeyboardInterrupt), agent.actor(batch_size=50) as actor:  # mostly sending or waiting
                signal.setitimer(signal.ITIMER_REAL, source.uniform(0.001, 0.02))
                for each in log:
                    actor.observe(**each)
                    observed += 1
            steps = agent.info().steps
            assert steps in (observed, observed + 1)
            assert get_learned_rows(agent) == run_reference_loop(log[:steps], 3, 0.2)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def test_a_slow_environment_is_stored_soon(preset_agent):
    with preset_agent.actor(flush_seconds=0.05) as actor:
        for steps in (1, 2):
            actor.observe(**STEP)
            assert wait_until(lambda steps=steps: preset_agent.info().steps == steps, 5)


@pytest.mark.parametrize(
    "bad",
    [
        {"action": 2},
        {"reward": float("nan")},
        {"reward": "1"},
        {"reward": 10**400},
        {"reward": 1.7e308, "next_state": "huge"},
        {"next_state": None},
        {"next_mask": [0, 0]},
        {"next_mask": np.array([1, 2], "i1")},
        {"mask": np.array([0, 1])},
        {"terminated": "False"},
        {"duration": -1},
    ],
    ids=lambda bad: str(bad)[:40],
)
def test_a_refused_transition_raises_at_its_own_call(preset_agent, bad):
    preset_agent.set_q({"huge": [1.7e308, 0]})
    with preset_agent.actor() as actor:
        with pytest.raises(tabq.InvalidRequest, match=next(iter(bad))):
            actor.observe(**STEP | bad)
        actor.observe(**STEP)
    assert (preset_agent.q("A"), preset_agent.info().steps) == ([2.12, 0], 1)


def test_when_the_service_is_slow_the_actor_waits_and_drops_nothing(preset_agent, service):
    with Proxy(service.port) as proxy, tabq.Client(proxy.url).agent(preset_agent.id).actor(batch_size=10) as actor:
        proxy.forwarding_enabled.clear()
        observing = threading.Thread(target=lambda: [actor.observe(**STEP) for _ in range(1000)])
        observing.start()
        time.sleep(0.5)
        assert observing.is_alive()
        assert 10 <= len(actor.unsent) <= 20
        proxy.drop_reply_to(b"/v1/calls")
        proxy.forwarding_enabled.set()
        observing.join()
    assert (preset_agent.info().steps, proxy.dropped_count) == (1000, 1)


def test_what_the_service_refuses_later_is_raised_and_kept(preset_agent, client):
    actor = preset_agent.actor(flush_seconds=60)
    actor.observe(**STEP)
    client.create_agent(preset_agent.id, 2, replace=True)
    with pytest.raises(tabq.Conflict, match="created again"):
        actor.close()
    assert (actor.unsent, preset_agent.info().steps) == ([STEP], 0)


@pytest.mark.parametrize("states", [10, 5000])
def test_an_actor_synchronizes_with_other_writers(new_agent, states):
    agent = new_agent(alpha=1)
    with agent.actor() as actor:
        assert actor.q(3) == [0, 0]
        agent.set_q({state: [state, 0] for state in range(states)})
        agent.configure(alpha=0.5)
        for _ in range(3):  # a page of the table with each batch
            actor.observe("own", 1, 8, terminated=True)
            actor.flush()
        assert [actor.q(state)[0] for state in range(states)] == list(range(states))
        assert actor.q("own") == agent.q("own") == [0, 7]


def test_synchronizing_keeps_what_is_not_yet_sent(new_agent, service):
    agent = new_agent(alpha=0.5)
    with Proxy(service.port) as proxy, tabq.Client(proxy.url).agent(agent.id).actor(batch_size=2) as actor:
        agent.set_q({0: [16, 0]})
        proxy.forwarding_enabled.clear()
        for count in range(3):
            actor.observe(0, 0, 0, terminated=True)
            time.sleep(0.1 * (count == 1))  # the first two leave as a batch
        proxy.forwarding_enabled.set()
        assert wait_until(lambda: actor.q(0)[0]) == 2  # 16 halved three times, and never 4


def test_names_give_separate_streams_and_seeds_repeat(new_agent):
    def actions(name):
        with new_agent(100, epsilon=1).actor(seed=0, name=name) as actor:
            return [actor.act(0) for _ in range(20)]

    assert actions("a") == actions("a") != actions("b")


def test_a_frozen_agent_is_greedy_and_sends_nothing(preset_agent):
    preset_agent.configure(frozen=True)
    with preset_agent.actor() as actor:
        actor.observe(**STEP)
        assert ({actor.act("B") for _ in range(30)}, actor.act("B", mask=[1, 0]), actor.q("A")) == ({1}, 0, [2, 0])
