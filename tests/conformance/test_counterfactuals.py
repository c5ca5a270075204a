"""Counterfactual updates, through every input path."""

import random

import pytest

import tabq
from tabq.data.codec import round_trip_json
from tabq_core import limits
from tabq_core.batches.columns import check_records
from tabq_core.batches.packing import pack_batch, unpack_batch
from tests.support.input_paths import IN_PYTHON, OVER_HTTP, get_contents

STEP = {"state": "A", "action": 0, "reward": 8, "next_state": "A"}


def generate_transitions(count=30):
    rng = random.Random(0)

    def draw_outcome():
        return {"reward": rng.random()} | rng.choice([{"terminated": True}, {"next_state": rng.randrange(5)}])

    transitions = []
    for _ in range(count):
        action, *others = rng.sample(range(4), rng.randint(1, 4))
        counterfactuals = [{"action": other} | rng.choice([draw_outcome(), {"reward": 1}]) for other in others]
        mask = [each in (action, *others) or rng.random() < 0.5 for each in range(4)]
        transition = {"state": rng.randrange(3), "action": action, "mask": mask, "duration": rng.choice([1, 2])}
        transitions.append(transition | draw_outcome() | {"counterfactuals": counterfactuals})
    return [*transitions, {"state": 0, "action": 0, "reward": 0, "terminated": True}]


def test_all_targets_use_the_values_from_before_the_step(new_agent):
    others = [{"action": 1, "reward": 20}, {"action": 2, "reward": 4, "next_state": "B"}]
    others.append({"action": 3, "reward": 4, "terminated": True})
    for create in tabq.Learner, new_agent:
        agent = create(4, alpha=0.5, gamma=0.5, initial_q=2)
        agent.set_q({"B": [0, 12, 0, 0]})
        # The targets are 8 + 1, 20 + 1, 4 + 6 and 4.
        assert agent.step(**STEP, counterfactuals=others).q == [5.5, 11.5, 6, 3]
        assert (agent.info().steps, agent.history()[0]["mean_reward"]) == (1, 8)
        result = agent.learn([STEP | {"counterfactuals": others}], explain=True)
        assert (result.applied, [update.target for update in result.updates]) == (1, [8 + 11.5 / 2])


@pytest.mark.parametrize(
    "settings", [{}, {"algorithm": "expected_sarsa"}, {"trace": 0.5, "tilings": 2, "bins": [{"width": 2}]}], ids=str
)
def test_every_input_path_gives_the_same_agent(settings, new_agent):
    transitions, learner = generate_transitions(), tabq.Learner(4, **settings)
    learner.learn(transitions)
    for path, send in (IN_PYTHON | OVER_HTTP).items():
        for agent in [new_agent(4, **settings)] + [tabq.Learner(4, **settings)] * (path in IN_PYTHON):
            send(agent, transitions)
            assert get_contents(agent, times=False) == get_contents(learner, times=False), (path, agent)


def test_a_split_batch_keeps_each_step_whole(monkeypatch):
    transitions, spec = generate_transitions(), tabq.Learner(4)._spec
    batch = check_records(spec, transitions)
    monkeypatch.setattr(limits, "MAX_COLUMN_LENGTH", 5)
    pieces = [unpack_batch(spec, round_trip_json(pack_batch(spec, piece))) for piece in batch.pieces(spec)]
    records = [record for piece in pieces for record in piece.records(spec)]
    assert records == list(batch.records(spec))
    assert [len(each.get("counterfactuals", ())) for each in records] == [
        len(each.get("counterfactuals", ())) for each in transitions
    ]
    incomplete = batch.part(batch.transitions["is_counterfactual"].nonzero()[0][:2])
    with pytest.raises(tabq.InvalidRequest, match="packed"):
        unpack_batch(spec, round_trip_json(pack_batch(spec, incomplete)))


@pytest.mark.parametrize(
    ("counterfactuals", "message"),
    [
        ("text", "must be a list"),
        ([{"action": 1, "reward": 1, "state": 2}], "item 0 must be an object"),
        ([{"action": 0, "reward": 1}], "item 0: action: must differ"),
        ([{"action": 1, "reward": 1}] * 2, "item 1: action: must differ"),
        ([{"action": 2, "reward": 1}], "`mask` forbids 2"),
        ([{"action": 1}], "item 0: reward"),
        ([{"action": 1, "reward": 1.7e308}], "overflow|too large"),
    ],
)
def test_an_invalid_counterfactual_changes_nothing(counterfactuals, message, new_agent):
    agent = new_agent(3, initial_q=[0, -1e308, 0])
    for send in (IN_PYTHON | OVER_HTTP).values():
        with pytest.raises(tabq.InvalidRequest, match=message):
            send(agent, [STEP | {"mask": [1, 1, 0], "counterfactuals": counterfactuals}])
    assert not agent.table()


@pytest.mark.parametrize(
    "settings",
    [{"algorithm": "double_q"}, {"experience_capacity": 10}, {"remember": True}, {"objective": "average_reward"}],
    ids=str,
)
def test_an_unsupported_combination_is_refused(settings):
    for send in IN_PYTHON.values():
        with pytest.raises(tabq.InvalidRequest, match=r"counterfactuals.*: cannot be combined with"):
            send(tabq.Learner(2, **settings), [STEP | {"counterfactuals": [{"action": 1, "reward": 1}]}])
