"""What an actor observes is stored exactly once or raised: across outages, other writers, threads and processes."""

import multiprocessing
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest

import tabq
from tabq.remote.streaming import sender
from tests.support.harness import wait_until
from tests.support.proxy import Proxy
from tests.support.reference import generate_random_walk, get_learned_rows, run_reference_loop
from tests.support.replies import STEP

FORKING = multiprocessing.get_context("fork")


@pytest.fixture
def proxy(service):
    with Proxy(service.port) as proxy:
        yield proxy


@pytest.fixture
def other_handle(service):
    """The same agent through another client, which does not share this client's sender."""
    return lambda agent: tabq.Client(service.url).agent(agent.id)


def open_with_short_timeout(agent, proxy):
    return tabq.Client(proxy.url, timeout=2, retry_seconds=0).agent(agent.id)


def lose_replies(proxy, count=1000):
    for _ in range(count):
        proxy.drop_reply_to(b"/v1/calls")


def observe_until_refused(actor, log):
    for count, each in enumerate(log):
        try:
            actor.observe(**each)
        except tabq.Error as error:
            return count, error
    raise AssertionError("nothing was raised")


def forget_receipts(store, agent):
    assert store.client.delete(*(f"tabq:{{{agent.id}}}:receipts:{turn}" for turn in (0, 1)))


@pytest.mark.parametrize(
    "settings", [{}, {"remember": True}, {"bins": [{"width": 3}]}, {"bins": [{"width": 3}], "tilings": 2, "trace": 0.9}]
)
def test_after_an_outage_learning_what_is_unsent_stores_each_once(new_agent, proxy, store, settings):
    """The first batch is stored, but its acknowledgement is lost."""
    agent, log = new_agent(3, **settings), generate_random_walk(random.Random(0), 100)
    actor = open_with_short_timeout(agent, proxy).actor(batch_size=10)
    lose_replies(proxy)
    count, error = observe_until_refused(actor, log)
    with pytest.raises(tabq.Unavailable):
        actor.close()
    assert (type(error), len(actor.unsent)) == (tabq.Unavailable, count)
    assert agent.info().steps > 0

    reference_learner, kept = tabq.Learner(3, **settings), pickle.loads(pickle.dumps(actor.unsent))
    reference_learner.learn(log[:count])
    for _ in range(2):
        forget_receipts(store, agent)
        agent.learn(kept)
        assert (agent.info().steps, agent.table()) == (count, reference_learner.table())
        agent.configure(gamma=0.99)


def test_a_copy_of_what_is_unsent_is_not_binned_twice(new_agent, other_handle):
    agent = new_agent(bins=[{"width": 10}])
    actor = agent.actor(flush_seconds=60)
    actor.observe(95, 0, 1, terminated=True)
    with pytest.raises(tabq.InvalidRequest, match="pass that list itself"):
        other_handle(agent).learn(list(actor.unsent))
    other_handle(agent).learn(actor.unsent)
    actor.close()
    assert (list(agent.table()), agent.info().steps) == ([9], 1)


def test_an_actor_that_timed_out_continues_when_the_service_is_back(new_agent, proxy, store):
    agent, log = new_agent(3, alpha=0.5), generate_random_walk(random.Random(1), 200)
    with open_with_short_timeout(agent, proxy).actor(batch_size=10) as actor:
        lose_replies(proxy)
        count, _ = observe_until_refused(actor, log)
        forget_receipts(store, agent)
        proxy._drop_rules.clear()
        wait_until(lambda: agent.info().steps and try_call(actor.flush))
        for each in log[count:]:
            actor.observe(**each)
    expected = run_reference_loop(log, 3, 0.5)
    assert get_learned_rows(agent) == {state: actor.q(state) for state in expected} == expected


def try_call(call):
    with suppress(tabq.Unavailable):
        call()
        return True
    return False


def test_a_freeze_by_another_client_is_raised_and_loses_nothing(new_agent, other_handle):
    agent, log = new_agent(3, alpha=0.5), generate_random_walk(random.Random(2), 100)
    actor = agent.actor(batch_size=10)
    other_handle(agent).configure(frozen=True)
    count, error = observe_until_refused(actor, log)
    with pytest.raises(tabq.Conflict, match="frozen"):
        actor.close()
    agent.configure(frozen=False)
    agent.learn(actor.unsent)
    assert (error.code, get_learned_rows(agent)) == ("frozen", run_reference_loop(log[:count], 3, 0.5))


def test_after_an_unfreeze_by_another_client_all_is_stored(new_agent, other_handle):
    agent, log = new_agent(3, alpha=0.5, frozen=True), generate_random_walk(random.Random(3), 3000, 1500)
    with agent.actor(batch_size=100) as actor:
        other_handle(agent).configure(frozen=False)
        for each in log:
            actor.observe(**each)
        actor.flush()
        expected = run_reference_loop(log, 3, 0.5)
        assert get_learned_rows(agent) == {state: actor.q(state) for state in expected} == expected


def test_traces_turned_on_by_another_client_have_storage_at_once(new_agent, service):
    """A remote update may arrive during a step that has no stream yet, and the kernel checks no index."""
    agent = new_agent(alpha=0.5)
    with agent.actor(batch_size=1) as actor:
        tabq.Client(service.url).agent(agent.id).configure(trace=0.5)
        actor.observe(**STEP)
        actor.flush()
        actor.sync_remote_state()
        assert len(actor.table.arrays.traces) > 0
        for _ in range(9):
            actor.observe(**STEP)
    assert agent.info().steps == 10


def test_actors_of_several_clients_lose_nothing_of_each_other(new_agent, other_handle):
    agent = new_agent(3)

    def run_worker(seed):
        with other_handle(agent).actor(batch_size=20) as actor:
            for each in generate_random_walk(random.Random(seed), 500):
                actor.observe(**each)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_worker, range(3)))
    assert agent.info().steps == sum(sum(row.visits) for row in agent.rows()) == 1500


def test_closing_under_other_threads_stores_all_that_they_were_not_refused(new_agent):
    for _ in range(5):
        agent, started = new_agent(), threading.Event()
        actor = agent.actor(batch_size=10**5)

        def run_worker(_, actor=actor, started=started):
            count = 0
            with pytest.raises(tabq.Error, match="closed"):
                while True:
                    actor.observe("A", 0, 1, terminated=True)
                    count += 1
                    started.set()
                    time.sleep(0.0001)
            return count

        with ThreadPoolExecutor(3) as pool:
            counts = pool.map(run_worker, range(3))
            started.wait()
            agent.configure(alpha=0.5)
            actor.close()
        assert agent.info().steps == sum(counts)


def use_across_the_fork(actor):
    for call in (lambda: actor.observe(**STEP), lambda: actor.act("A"), lambda: actor.decide("A"), actor.flush):
        with pytest.raises(tabq.Error, match="cannot cross a fork"):
            call()
    assert actor.unsent == []
    actor.close()


def test_across_a_fork_the_first_call_raises_and_the_parent_continues(preset_agent):
    with preset_agent.actor(flush_seconds=60) as actor:
        actor.observe(**STEP)
        (child := FORKING.Process(target=use_across_the_fork, args=[actor])).start()
        child.join()
        actor.observe(**STEP)
    assert (child.exitcode, preset_agent.info().steps) == (0, 2)


def leave_open(agent, count=2500):
    actor = agent.actor(flush_seconds=60)
    for _ in range(count):
        actor.observe("A", 0, 1, terminated=True)


def run_in_processes(agent):
    children = [FORKING.Process(target=leave_open, args=[agent]) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()


def run_in_pool(agent):
    with FORKING.Pool(2) as pool:
        pool.map(leave_open, [agent] * 3)


def run_in_executor(agent):
    with ProcessPoolExecutor(2, FORKING) as pool:
        list(pool.map(leave_open, [agent] * 3))


@pytest.mark.parametrize("run", [run_in_processes, run_in_pool, run_in_executor])
def test_an_actor_left_open_in_a_child_stores_all(preset_agent, run):
    with preset_agent.actor():  # so that the children inherit a sender, without its thread
        run(preset_agent)
    assert preset_agent.info().steps == 7500


def observe_forever(agent):
    actor = agent.actor()
    while True:
        actor.observe(**STEP)


def test_a_child_with_an_actor_can_still_be_terminated(preset_agent):
    (child := FORKING.Process(target=observe_forever, args=[preset_agent])).start()
    try:
        wait_until(lambda: preset_agent.info().steps)
        child.terminate()
        child.join(20)
        assert child.exitcode == -15
    finally:
        child.kill()


def block_while_another_thread_is_signaled(agent):
    """The same state as when SIGTERM arrives just before a pool's worker waits for its next task."""
    leave_open(agent)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()
    FORKING.Semaphore(0).acquire()


def run_in_grandchild(agent):
    with agent.actor():
        (child := FORKING.Process(target=block_while_another_thread_is_signaled, args=[agent])).start()
        child.join(20)
        child.kill()
    sys.exit(-child.exitcode)


@pytest.mark.parametrize(("run", "exit_code"), [(block_while_another_thread_is_signaled, -15), (run_in_grandchild, 15)])
def test_sigterm_ends_a_child_whose_blocked_main_thread_it_did_not_interrupt(preset_agent, run, exit_code):
    (child := FORKING.Process(target=run, args=[preset_agent])).start()
    child.join(30)
    child.kill()
    assert (child.exitcode, preset_agent.info().steps) == (exit_code, 2500)


def decide_and_wait(agent, connection, is_locked):
    warnings.showwarning = lambda message, *_: connection.send(str(message))
    warnings.simplefilter("always")
    sender._TERMINATION_SECONDS = 0.2 if is_locked else 10
    actor = agent.actor()
    decision = actor.decide("A")
    actor.end_episode()
    with actor._lock if is_locked else nullcontext():
        connection.send(decision.decision_id)
        time.sleep(30)


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_terminated_child_hands_over_its_decisions_or_warns(preset_agent, is_locked):
    reader, writer = FORKING.Pipe(duplex=False)
    (child := FORKING.Process(target=decide_and_wait, args=[preset_agent, writer, is_locked])).start()
    writer.close()
    try:
        decision_id = reader.recv()
        child.terminate()
        child.join(20)
        assert child.exitcode == -15
    finally:
        child.kill()
    if is_locked:
        assert "1 pending decisions may not be stored" in reader.recv()
    else:
        preset_agent.reward(decision_id, 1)
        assert preset_agent.info().steps == 1


PROGRAM = """
import multiprocessing, sys, threading, tabq
def work(agent_id, then_freeze=False):
    actor = tabq.Client(sys.argv[1]).agent(agent_id).actor(flush_seconds=60)
    if then_freeze:
        tabq.Client(sys.argv[1]).agent(agent_id).configure(frozen=True)
    for _ in range(7 if then_freeze else 2500):
        actor.observe("A", 0, 1, terminated=True)
def after_the_main_thread():
    threading.main_thread().join()
    work(sys.argv[2])
work(sys.argv[2])
child = multiprocessing.get_context("fork").Process(target=work, args=[sys.argv[3], True])
child.start()
child.join()
threading.Thread(target=after_the_main_thread).start()
sys.exit(3)
"""


def test_at_the_end_of_a_program_all_is_stored_or_the_loss_is_reported(new_agent, service):
    agent, frozen = new_agent(), new_agent()
    command = [sys.executable, "-c", PROGRAM, service.url, agent.id, frozen.id]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, agent.info().steps) == (3, 5000), result.stderr
    assert "7 transitions unsent" in result.stderr and "Traceback" not in result.stderr


def draw_actions(agent, barrier):
    with agent.actor(seed=0) as actor:
        barrier.wait(60)
        return tuple(actor.act(0) for _ in range(20))


def test_actors_with_one_seed_in_two_processes_draw_differently_and_repeat(new_agent):
    agent = new_agent(100, epsilon=1)
    with FORKING.Manager() as manager, FORKING.Pool(2) as pool:
        first, second = (set(pool.starmap(draw_actions, [(agent, manager.Barrier(2))] * 2, 1)) for _ in range(2))
    assert len(first) == 2 and first == second
