"""A learner and an agent on the service give equal results, and `push` and `pull` convert them exactly."""

import copy
import json
import pickle
import random
from dataclasses import asdict

import pytest
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.reference import generate_random_walk, make_transition
from tests.support.replies import STEP, assert_problem

make = input_paths.make

BINS = [{"low": 0, "high": 20, "count": 5}]
CASES = {
    "plain": {},
    "double": {"algorithm": "double_q", "tried_only": True, "initial_q": [1, -0.0, 3]},
    "expected": {"algorithm": "expected_sarsa", "policy": "softmax", "beta": 0.01},
    "wolf": {"algorithm": "wolf_phc", "labels": {"seed": 3, "é": "=1"}},
    "traces": {"trace": 0.9, "policy": "ucb"},
    "tiles": {"algorithm": "sarsa", "bins": BINS, "tilings": 4, "trace": 0.8},
    "average": {"objective": "average_reward", "bins": BINS},
    "planning": {"remember": True, "caution": 1, "gamma": 0.9},
}
each_case = pytest.mark.parametrize("settings", CASES.values(), ids=CASES)


def generate_interleaved_transitions(count, seed=0):
    """Two interleaved streams, each a continuous trajectory, with every field of a transition."""
    source, at = random.Random(seed), {"a": 0, "b": 1}
    log = generate_random_walk(source, count)
    for each in log:
        stream = source.choice("ab")
        each.update(state=at[stream], stream=stream, next_action=0, next_mask=[1, source.randrange(2), 1])
        each.update(duration=source.choice([1, source.uniform(0.5, 2)]), weight=source.choice([1, 2.5]))
        at[stream] = each["next_state"]
    return log


def test_a_learner_has_every_method_of_an_agent_but_delete():
    assert {name for name in dir(tabq.Agent) if name[0] != "_"} - set(dir(tabq.Learner)) == {"address", "delete"}


@each_case
def test_the_same_calls_give_the_same_replies(new_agent, settings):
    def collect_replies(agent):
        log = generate_interleaved_transitions(400)
        found = [agent.step(**each, seed=1) for each in log[:15]]
        result = agent.learn(log[15:], explain=True)
        found += [result.applied, result.steps, result.updates, sorted(result.rows, key=repr)]
        found += [agent.act(state, [1, 0, 1], seed=2) for state in (3, 19.5)]
        found += [agent.probabilities(3), agent.configure(gamma=0.8), agent.actions]
        if settings.get("remember"):
            found.append(agent.plan())
        history = [point | {"time": 0} for point in agent.history()]
        return [
            *found,
            history,
            agent.table(),
            agent.policy(),
            agent.info(),
            input_paths.get_contents(agent, times=False),
        ]

    agent = new_agent(3, **settings)
    assert collect_replies(agent) == collect_replies(tabq.Learner(3, id=agent.id, **settings))


@each_case
def test_every_copy_is_exact_and_continues_identically(client, name, tmp_path, settings):
    original, log = tabq.Learner(3, **settings), generate_interleaved_transitions(700)
    original.learn(log[:600])
    states = list(original.table())[:2] if "bins" in settings else ["preset", "gap"]
    original.set_q(dict(zip(states, [[0.1, -0.0, 5e-324], [None, 1e100 if "bins" in settings else 1e308, -1]])))
    if settings.get("remember"):
        original.plan()
    original.export(path := tmp_path / "learner.jsonl")
    pushed = client.push(name, original)
    copies = [tabq.load(path), tabq.load(str(path)), pickle.loads(pickle.dumps(original)), copy.deepcopy(original)]
    copies += [original.pull(), pushed.pull(), pushed.fork(name + "-fork"), client.import_agent(name + "-file", path)]
    assert [input_paths.get_contents(each) for each in [pushed, *copies]] == [input_paths.get_contents(original)] * 9
    for each in (original, pushed, *copies):
        each.learn(log[600:])
        if settings.get("remember"):
            each.plan()
    assert [input_paths.get_contents(each, times=False) for each in [pushed, *copies]] == [
        input_paths.get_contents(original, False)
    ] * 9


def test_a_seeded_run_is_the_same_here_and_there(new_agent):
    learner = tabq.Learner(4, id=(agent := new_agent(4)).id)
    runs = [tabq.train(each, tabq.envs.GridWorld(), 2500, seed=0) for each in (agent, learner)]
    assert (runs[0].episodes, agent.table()) == (runs[1].episodes, learner.table())


def test_a_step_by_paper_arithmetic(make):
    agent = make(alpha=0.1, gamma=0.9, epsilon=0.5)
    agent.set_q({"A": [2, 0], "B": [1, 3]})
    result = asdict(agent.step(**STEP, greedy=True))
    assert [result[name] for name in ("old_q", "continuation", "target", "td_error")] == approx([2, 3, 3.2, 1.2])
    assert (result["q"], result["next_q"], result["next_action"]) == ([2.12, 0], [1, 3], 1)
    assert (agent.act("A").visits, agent.act("new").visits) == ([10_001, 10_000], [0, 0])
    assert (agent.probabilities("A"), agent.probabilities("A", [0, 1])) == ([0.75, 0.25], [0, 1])
    assert agent.info().states == 2


def test_both_refuse_identically_and_stay_as_they_were(make):
    agent, frozen = make(trace=0.5), make(frozen=True, remember=True)
    agent.step(**STEP)
    before = input_paths.get_contents(agent)
    for code, call in [
        ("unknown_field", lambda: make(learning_rate=0.1)),
        ("invalid_value", lambda: agent.configure(alpha=0.5, gamma=2)),
        ("invalid_value", lambda: agent.act("A", epsilon=2)),
        ("invalid_value", lambda: agent.step(**STEP, epsilon=-1)),
        ("invalid_value", lambda: agent.fork("not an id")),
        ("fixed_setting", lambda: agent.configure(actions=3)),
        ("not_remembering", agent.plan),
        ("overflow", lambda: agent.learn([make_transition("B", 0, 1, "C"), make_transition("C", 0, 1.7e308)])),
        ("frozen", lambda: frozen.learn([STEP])),
        ("frozen", lambda: frozen.set_q({0: [1, 2]})),
        ("frozen", frozen.plan),
    ]:
        with pytest.raises(tabq.Error) as raised:
            call()
        assert raised.value.code == code
    assert (input_paths.get_contents(agent), frozen.step(**STEP).learned, frozen.table()) == (before, False, {})


def test_what_is_returned_is_the_callers_own(make):
    agent = make(alpha=1)
    agent.step(0, 0, 1, terminated=True)
    for values in (agent.q(0), agent.table()[0], agent.to_numpy()[0], agent.actions):
        values[0] = 99
    agent.pull().step(0, 0, 99, terminated=True)
    assert (agent.q(0), agent.actions) == ([1, 0], [0, 1])


def corrupt_entry(at, field, value):
    return "stream", lambda line: line["entries"][at].__setitem__(field, value)


def field(kind, name, value):
    return kind, lambda line: line.update({name: value})


CORRUPTIONS = [
    *(corrupt_entry(at, 3, row) for at in (0, 1) for row in (9, -2, 1e300)),
    *(corrupt_entry(1, 0, action) for action in (2, -1)),
    *(corrupt_entry(0, 0, length) for length in (0, 2, 1e9, -1)),
    corrupt_entry(1, 1, 2),
    corrupt_entry(1, 2, -1),
    *(
        field("stream", "entries", entries)
        for entries in ([], [[0] * 4], [[1, 0, 0], [0, 1, 0]], [[600, 0, 0, 0]] * 601)
    ),
    field("stream", "states", []),
    *(field("q", "mask", mask) for mask in ([False, False], [True], [True] * 3)),
    *(field("q", "visits", visits) for visits in ([1], [-1, 0], [0.5, 0], [2**64, 0])),
    *(field("q", "guide", guide) for guide in ([1], [[1, 2]], [1, None], 1)),
    field("q", "q", []),
    field("q", "twins", [[0, 0], [0, 0]]),
    field("count", "action", 2),
    field("count", "count", 0),
    *(field("count", "next_mask", mask) for mask in ([0, 0], [1], "first")),
    *(field("format", "counters", {"steps": steps}) for steps in (-1, 0, 2, 2**53, 2**64, 1e300, None)),
    field("format", "history", []),
    field("format", "history", [{}] * 257),
]


def test_a_file_with_a_bad_index_or_shape_is_refused_before_the_kernel(http, name, tmp_path):
    learner, path = tabq.Learner(2, trace=0.5, remember=True), tmp_path / "bad.jsonl"
    learner.step(**STEP)
    for kind, corrupt in CORRUPTIONS:
        lines = list(map(json.loads, input_paths.export_to_bytes(learner).splitlines()))
        corrupt(line := next(line for line in lines if kind in line))
        print(line)
        path.write_text("\n".join(map(json.dumps, lines)))
        with pytest.raises(tabq.InvalidRequest, match=f"line {lines.index(line) + 1}"):
            tabq.load(path)
        assert http("POST", f"/v1/agents/{name}/import", path.read_bytes()).status_code in (413, 422)
    assert_problem(http("GET", f"/v1/agents/{name}"), 404)
