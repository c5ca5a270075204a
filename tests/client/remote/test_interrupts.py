"""After Ctrl-C, at any moment at which Python could raise it, nothing hangs and nothing learned is lost."""

import gc
import random
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest

from tabq import Client, Learner
from tests.support.harness import ROOT
from tests.support.input_paths import get_contents
from tests.support.reference import generate_random_walk, get_learned_rows, run_reference_loop


def interrupt_at(event_index):
    """Python runs a signal handler on entry to a function, and on return from a C function."""
    event_indices = count()

    def raise_at_event(frame, event, argument):
        if event in ("call", "c_return") and next(event_indices) == event_index:
            raise KeyboardInterrupt  # which also removes the profile function

    sys.setprofile(raise_at_event)


def was_interrupted():
    is_profiling = sys.getprofile()
    sys.setprofile(None)
    return not is_profiling


def run_actor_scenario(client, name):
    log = generate_random_walk(random.Random(0), 3)
    for event_index in count():
        agent, observed = client.create_agent(f"{name}:{event_index}", 3, alpha=0.2), 0
        with suppress(KeyboardInterrupt), agent.actor(batch_size=1) as actor:
            interrupt_at(event_index)
            for each in log:
                actor.observe(**each)
                observed += 1
            actor.flush()
            if not was_interrupted():
                break
        steps = agent.info().steps
        assert steps in (observed, observed + 1), event_index
        assert get_learned_rows(agent) == run_reference_loop(log[:steps], 3, 0.2), event_index
    return event_index


def run_concurrent_call_scenario(client, name):
    agent, other = (client.create_agent(f"{name}:{part}", 2) for part in "ab")
    with agent.actor(batch_size=1) as actor:
        for event_index in count():
            for _ in range(2):  # the second fills the batch
                actor.observe("A", 0, 1, terminated=True)
            with suppress(KeyboardInterrupt):
                interrupt_at(event_index)
                other.info()
                if not was_interrupted():
                    break
    assert agent.info().steps == 2 * (event_index + 1)
    return event_index


def run_scenario(scenario, url, name):
    gc.disable()  # Python ignores a KeyboardInterrupt raised in a finalizer
    print(globals()[scenario](Client(url), name))


@pytest.mark.parametrize("scenario", [run_actor_scenario, run_concurrent_call_scenario])
def test_an_interrupt_at_any_point_loses_nothing(service, name, scenario):
    """Runs in a subprocess with a timeout, since a failure is a deadlock."""
    program = f"from {__name__} import run_scenario; run_scenario({scenario.__name__!r}, {service.url!r}, {name!r})"
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 100


@pytest.mark.parametrize(
    "train_learner", [lambda agent, each: agent.step(**each), lambda agent, each: agent.learn([each])]
)
def test_a_learner_remembers_just_what_it_learned(monkeypatch, gc_disabled, train_learner):
    monkeypatch.setattr("tabq.agents.learner._JOURNAL_CAPACITY", 2)
    log, reference_learner = generate_random_walk(random.Random(0), 3), Learner(3, remember=True)
    expected = [get_contents(reference_learner, times=False)]
    for each in log:
        train_learner(reference_learner, each)
        expected.append(get_contents(reference_learner, times=False))
    for event_index in count():
        learner = Learner(3, remember=True)
        with suppress(KeyboardInterrupt):
            interrupt_at(event_index)
            for each in log:
                train_learner(learner, each)
            if not was_interrupted():
                break
        assert get_contents(learner, times=False) == expected[learner.info().steps], event_index
    assert event_index > 100
