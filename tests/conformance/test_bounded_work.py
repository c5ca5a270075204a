"""Any request within the limits takes bounded work, and many interleaved streams leave one table."""

import random

import numpy as np
import pytest

import tabq
from tabq.data.arrays import build_batch
from tabq_core import limits
from tabq_core.kernel import entry_points, traces
from tabq_core.tables import learning
from tests.support import input_paths
from tests.support.reference import get_learned_rows

make = input_paths.make


def make_chain(count, state_count, action_count, stream_count=1):
    steps = np.arange(count)
    states = steps // stream_count + steps % stream_count * 7
    return {
        "state": states % state_count,
        "next_state": (states + 1) % state_count,
        "action": states % action_count,
        "next_action": (states + 1) % action_count,
        "reward": np.ones(count),
        "stream": steps % stream_count,
    }


@pytest.mark.parametrize("seed", range(12))
def test_the_work_of_a_slice_and_of_a_request_is_bounded(seed, monkeypatch):
    """Counts the trace entries that the kernel really holds, and not the estimate of them."""
    source = random.Random(seed)
    tilings = source.choice([1, 1, 8, 64])
    width = min(source.choice([2, 100, 1000, 10_000]), limits.MAX_ACTIONS // tilings)
    settings = {"algorithm": "sarsa", "trace": source.choice([0, 0.5, 0.9, 0.99, 1]), "gamma": 1}
    table = tabq.Learner(width, bins=[{"width": 1}], tilings=tilings, **settings)._table()
    slices, learn = [], entry_points.learn_batch

    def measure(arrays, transitions, *others):
        count = learn(arrays, transitions, *others)
        entry_count = arrays.traces[:, 0, traces.LENGTH].max(initial=0)
        slices.append((count, width * tilings + entry_count * (tilings if tilings > 1 else width / 4)))
        return count

    monkeypatch.setattr(entry_points, "learn_batch", measure)
    batch, locate = build_batch(table.spec, make_chain(2000, 600, width))
    for piece in batch.pieces(table.spec):
        slices.clear()
        piece.check_size(table.spec)
        learning.learn(table, piece, locate)
        assert all(count * work <= learning.SLICE_WORK for count, work in slices)
        assert sum(count * work for count, work in slices) <= limits.MAX_WORK
    assert table.steps == 2000


def test_a_wide_batch_with_long_traces_is_split_by_the_client_and_refused_whole(new_agent):
    settings, columns = {"algorithm": "sarsa", "trace": 0.99}, make_chain(2000, 500, 1000)
    agent, learner = new_agent(1000, **settings), tabq.Learner(1000, **settings)
    with pytest.raises(tabq.InvalidRequest, match="split the batch"):
        input_paths.post(agent, "transitions", {"columns": {name: column.tolist() for name, column in columns.items()}})
    assert agent.learn(columns).applied == learner.learn(columns).applied == 2000
    assert get_learned_rows(agent) == get_learned_rows(learner)


def test_streams_up_to_the_limit_leave_one_table_by_every_route(make, name, client):
    settings, count = {"algorithm": "sarsa", "trace": 0.9}, limits.MAX_OPEN_STREAMS - 1  # an actor counts as one
    columns = make_chain(3 * count, 50, 2, count)
    records = [dict(zip(columns, values)) for values in zip(*(column.tolist() for column in columns.values()))]
    expected, by_batch, by_actor = tabq.Learner(2, **settings), make(**settings), make(**settings)
    for record in records:
        expected.step(**record)
    by_batch.learn(columns)
    with by_actor.actor() as actor:
        for record in records:
            actor.observe(**record)
    assert get_learned_rows(by_batch) == get_learned_rows(by_actor) == get_learned_rows(expected)
    assert input_paths.get_contents(client.push(name, expected).pull()) == input_paths.get_contents(expected)


def test_more_streams_than_the_limit_raise_advice(make):
    agent = make(algorithm="sarsa", trace=0.9, gamma=0.9)
    agent.learn(make_chain(5000, 50, 2, 5000))
    assert [each["code"] for each in agent.info().advice] == ["too_many_streams"]
