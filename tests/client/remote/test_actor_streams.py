"""The sender thread seals an actor's batches at any moment, and each transition keeps its stream."""

import random
import sys
from contextlib import contextmanager

import pytest

import tabq
from tabq_core.kernel import entry_points
from tests.support.reference import make_transition


@contextmanager
def seal_batches_randomly(outbox, count):
    """Seals the batches after about one call in `count`, which is where Python may switch threads."""
    rng = random.Random(0)
    sys.setprofile(lambda *_: rng.randrange(count) or outbox._lock.locked() or outbox.seal_batches())
    try:
        yield
    finally:
        sys.setprofile(None)


def make_transitions(count, get_stream):
    return [
        make_transition(index % 7, 0, index % 3, (index + 1) % 7, truncated=index % 999 == 0, stream=get_stream(index))
        for index in range(count)
    ]


@pytest.mark.parametrize("get_stream", [lambda index: "one", lambda index: index // 2], ids=["one stream", "thousands"])
def test_wherever_a_batch_is_split_the_service_learns_what_a_learner_does(new_agent, get_stream):
    agent, learner, log = new_agent(trace=0.9), tabq.Learner(2, trace=0.9), make_transitions(9000, get_stream)
    learner.learn(log)
    with agent.actor(batch_size=10_000, flush_seconds=60) as actor, seal_batches_randomly(actor._outbox, 1000):
        for each in log:
            actor.observe(**each)
    assert agent.table() == learner.table()


def test_synchronizing_after_streams_were_dropped_stays_inside_the_traces(new_agent, service, monkeypatch):
    """The kernel checks no index, and dropping old streams renumbers the rest."""
    agent, learn, checked = new_agent(trace=0.9), entry_points.learn_batch, []

    def check_and_learn(table, transitions, rows, masks, streams, arithmetic):
        checked.append(len(transitions))
        assert (streams[transitions["stream"]] < len(table.traces)).all()
        return learn(table, transitions, rows, masks, streams, arithmetic)

    monkeypatch.setattr(entry_points, "learn_batch", check_and_learn)
    other = tabq.Client(service.url).agent(agent.id)
    with agent.actor(batch_size=500) as actor:
        for index, each in enumerate(make_transitions(12_000, int)):
            actor.observe(**each, terminated=True)
            if index % 500 == 0:
                other.step(0, 1, 0, terminated=True)
    assert (agent.info().steps, sum(checked) > 0) == (12_024, True)
