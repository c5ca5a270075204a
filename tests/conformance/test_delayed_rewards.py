"""`decide`, `reward` and `end_episode`, on the service and on a learner."""

import io
import json
import random
import time
import tracemalloc
from collections import defaultdict

import pytest

import tabq
from tabq_core import limits
from tabq_core.schema.algorithms import ALGORITHMS
from tabq_core.tables import decision_store

BINS = [{"low": 0, "high": 8, "count": 4}]
SETTINGS = [
    *({"algorithm": name} for name, each in ALGORITHMS.items() if name != "dyna_q" and not each.transition_fields),
    {"objective": "average_reward"},
    {"trace": 0.8},
    {"trace": 0.8, "algorithm": "sarsa", "bins": BINS, "tilings": 4},
    {"remember": True},
    {"experience_capacity": 50, "bins": BINS},
]


@pytest.fixture(params=["service", "learner"])
def create(request, new_agent):
    return new_agent if request.param == "service" else tabq.Learner


def get_counts(agent):
    info = agent.info()
    return info.steps, info.pending_decisions, info.expired_decisions


def read_export(agent):
    agent.export(file := io.BytesIO())
    return file.getvalue()


def get_learned_lines(agent):
    """Returns the export's rows, outcomes and experience."""
    return sorted(line for line in read_export(agent).splitlines()[1:] if "state" in json.loads(line))


def generate_script(seed, is_ordered, is_on_policy):
    """Returns interleaved calls, and their transitions in the order in which they must be learned."""
    rng, calls, learned = random.Random(seed), [], []
    queues, latest, unrewarded = defaultdict(list), {}, {}
    for clock in range(150):
        stream, state, action = rng.choice("abc"), [rng.randrange(8)], rng.randrange(3)
        last, draw, reward = latest.get(stream), rng.random(), rng.uniform(-1, 1)
        body = {"stream": stream, "time": clock / 2}
        if draw < 0.35 and unrewarded:
            transition = unrewarded.pop(decision_id := rng.choice(sorted(unrewarded)))
            transition["reward"], stream = reward, transition["stream"]
            calls.append(("reward", {"decision_id": decision_id, "reward": reward}))
        else:
            if last:
                last[1]["duration"] = (clock - last[0]) / 2
                if rng.random() < 0.5 and unrewarded.pop(last[0], None):
                    last[1]["reward"] = body["previous_reward"] = reward
            if draw > 0.88 and last:
                is_truncated = draw > 0.94 and not is_on_policy
                last[1].update({"truncated": True, "next_state": state} if is_truncated else {"terminated": True})
                calls.append(("end_episode", body | ({"state": state} if is_truncated else {})))
                del latest[stream]
            else:
                mask = [index == action or rng.random() < 0.7 for index in range(3)]
                if last:
                    last[1].update(next_state=state, next_mask=mask, next_action=action if is_on_policy else None)
                unrewarded[clock] = {"state": state, "action": action, "mask": mask, "stream": stream}
                latest[stream] = clock, unrewarded[clock]
                queues[stream].append(unrewarded[clock])
                calls.append(("decide", body | {"state": state, "action": action, "mask": mask, "decision_id": clock}))
        for transition in list(queues[stream]):
            if "reward" in transition and "duration" in transition:
                queues[stream] = [each for each in queues[stream] if each is not transition]
                learned.append(transition)
            elif is_ordered:
                break
    return calls, learned, sum(map(len, queues.values()))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("path", ["learner", "single calls", "ticks", "copies"])
def test_the_table_equals_the_one_that_step_leaves(client, new_agent, settings, path):
    calls, transitions, pending_count = generate_script(
        str(settings), "trace" in settings, settings.get("algorithm") == "sarsa"
    )
    expected = tabq.Learner(3, **settings)
    for transition in transitions:
        expected.step(**transition)
    agent = (tabq.Learner if path == "learner" else new_agent)(3, **settings)
    for start in range(0, len(calls), 40):
        if path == "ticks":
            results = client.calls({"agent": agent, name: body} for name, body in calls[start : start + 40])
            assert {type(result) for result in results} == {tabq.DecideResult, tabq.RewardResult}
            continue
        for name, body in calls[start : start + 40]:
            getattr(agent, name)(**body)
        if path == "copies":
            agent = client.push(agent.id + "p", agent.fork(agent.id + "f").pull().fork())
    assert len(transitions) > 40
    assert get_counts(agent) == (len(transitions), pending_count, 0)
    assert get_learned_lines(agent) == get_learned_lines(expected)


@pytest.mark.parametrize("settings", [{}, {"algorithm": "sarsa"}, {"algorithm": "dyna_q"}, {"bins": "auto"}], ids=str)
def test_previous_reward_is_the_loop_of_step(create, settings):
    agent, expected = create(2, **settings), tabq.Learner(2, **settings)
    states = [[random.Random(index).uniform(0, 1)] if settings else [index % 3] for index in range(130)]
    action = agent.decide(states[0], previous_reward=0).action
    for index in range(1, 130):
        decision = agent.decide(states[index], previous_reward=index % 5, seed=index)
        next_action = decision.action if settings.get("algorithm") == "sarsa" else None
        step = expected.step(states[index - 1], action, index % 5, states[index], next_action=next_action)
        assert (decision.q, decision.known, decision.applied) == (step.next_q, step.known, 1)
        action = decision.action
    assert dict(agent.table()) == dict(expected.table())


def test_each_mistake_has_its_own_error_and_changes_nothing(create):
    agent = create(2, alpha=1, gamma=1)
    agent.set_q({"B": [1.7e308, 0]})
    agent.decide("A", time=5, decision_id="first", action=0)
    agent.decide("B", time=6, decision_id="second")
    agent.reward("second", 1)
    before = get_counts(agent), sorted(read_export(agent).splitlines()[1:])
    for mistake, code in [
        (lambda: agent.reward("second", 2), "already_rewarded"),
        (lambda: agent.decide("C", time=7, previous_reward=2), "already_rewarded"),
        (lambda: agent.reward("third", 1), "unknown_decision"),
        (lambda: agent.reward("d:0:00000000", 1), "unknown_decision"),
        (lambda: agent.reward("first", 9e307), "overflow"),
        (lambda: agent.decide("C", time=4), "time_went_backward"),
        (lambda: agent.end_episode(time=4), "time_went_backward"),
        (lambda: agent.decide("C"), "invalid_value"),
        (lambda: agent.decide("C", time=7, decision_id="first"), "decision_exists"),
        (lambda: agent.decide("C", time=7, decision_id="d:7:00000000"), "invalid_value"),
        (lambda: agent.decide("C", [1, 0], time=7, action=1), "infeasible_action"),
        (lambda: agent.decide("C", stream="other", previous_reward=1), "no_previous_decision"),
        (lambda: agent.decide("C", time=7, reward=1), "unknown_field"),
    ]:
        with pytest.raises(tabq.Error) as caught:
            mistake()
        assert caught.value.code == code
    assert (get_counts(agent), sorted(read_export(agent).splitlines()[1:])) == before


def test_a_repeated_call_is_a_replay_even_after_the_decision_is_learned(create):
    agent = create(100, alpha=0.5)
    first = agent.decide("A", decision_id=17)
    for is_replay in (False, True):
        assert agent.reward("17", 8).replayed is is_replay
    agent.end_episode()
    again = agent.decide("A", decision_id=17)
    assert (again.action, again.replayed, agent.reward(17, 8).replayed) == (first.action, True, True)
    assert (get_counts(agent), agent.q("A")[first.action]) == ((1, 0, 0), 4)


@pytest.mark.parametrize(
    ("default_reward", "table", "counts"),
    [(None, {"B": [2]}, (1, 0, 2)), (-4, {"A": [-4], "B": [2]}, (2, 1, 2))],
)
@pytest.mark.parametrize("trace", [0, 0.5])
def test_an_overdue_decision_gets_the_default_reward_or_is_dropped(create, default_reward, table, counts, trace):
    agent = create(1, alpha=1, gamma=0, trace=trace, default_reward=default_reward)
    first, second, _ = map(agent.decide, "ABC")
    agent.reward(second.decision_id, 2)
    agent.configure(reward_timeout=0.01)
    time.sleep(0.02)
    with pytest.raises(tabq.Conflict, match="has expired"):
        agent.reward(first.decision_id, 1)
    assert (dict(agent.table()), get_counts(agent)) == (table, counts)


def test_reading_the_counts_expires_decisions(create):
    agent = create(1, reward_timeout=0.01)
    agent.decide("A")
    time.sleep(0.02)
    assert get_counts(agent) == (0, 0, 1)


def test_a_rewarded_decision_waits_a_further_week_for_its_successor(monkeypatch):
    learner, start = tabq.Learner(1, reward_timeout=60), time.time()
    learner.reward(learner.decide("A").decision_id, 1)
    for seconds, counts in [(limits.WEEK_SECONDS, (0, 1, 0)), (limits.WEEK_SECONDS + 120, (0, 0, 1))]:
        monkeypatch.setattr(time, "time", lambda seconds=seconds: start + seconds)
        assert get_counts(learner) == counts


def test_a_frozen_agent_stores_nothing_and_no_transition_spans_the_gap(create):
    agent = create(2, alpha=1, gamma=0, initial_q=[0, 1])
    agent.decide("A")
    agent.configure(frozen=True)
    before = read_export(agent)
    decision = agent.decide("B", previous_reward=5)
    assert (decision.action, decision.stored, agent.reward(decision.decision_id, 1).stored) == (1, False, False)
    assert read_export(agent) == before
    agent.configure(frozen=False)
    agent.decide("C", previous_reward=6, action=0)
    agent.end_episode(previous_reward=7)
    assert (dict(agent.table()), get_counts(agent)) == ({"C": [7, 1]}, (1, 0, 1))


def test_a_fork_with_other_bins_keeps_the_pending_decisions(create, name):
    agent = create(1, alpha=1, gamma=0, bins=BINS, experience_capacity=10)
    agent.decide([1])
    decision = agent.decide([7], previous_reward=1)
    agent.end_episode()
    fork = agent.fork(name, bins=[{"width": 1}])
    fork.reward(decision.decision_id, 3)
    assert (fork.q([7]), fork.q([6]), get_counts(fork), get_counts(agent)) == ([3], [0], (2, 0, 0), (1, 1, 0))


def test_past_the_cap_only_a_decision_that_settles_another_is_accepted(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENDING_DECISIONS", 3)
    learner = tabq.Learner(1)
    for state in "ABC":
        learner.decide(state)
    with pytest.raises(tabq.Conflict, match="limit of 3 pending"):
        learner.decide("D")
    assert (learner.decide("D", previous_reward=1).applied, get_counts(learner)) == (1, (1, 3, 0))


def test_settled_decisions_take_bounded_space(client, new_agent):
    agent, count = new_agent(1), limits.DECISION_TOMBSTONES + 1000
    for start in range(0, count, 500):
        bodies = [{"state": 0, "previous_reward": 0, "decision_id": n} for n in range(start, start + 500)]
        client.calls({"agent": agent, "decide": body} for body in bodies)
    assert agent.reward(1000, 0).replayed
    with pytest.raises(tabq.NotFound):
        agent.reward(0, 0)
    field_count = json.loads(read_export(agent).splitlines()[0])["decisions"]
    assert field_count <= 3 * (limits.DECISION_TOMBSTONES + decision_store.BATCH_SIZE + 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"action":0', b'"action":2'),
        (b'"next_action":-1', b'"next_action":2'),
        (b'"mask":null', b'"mask":"01"'),
        (b'"mask":null', b'"mask":"xy"'),
        (b'"state":"1"', b'"state":"{"'),
        (b'"duration":1.0', b'"duration":-1.0'),
        (b'"choice":null', b'"choice":[]'),
        (b'"key":"0"', b'"key":"x"'),
        (b'"value":0', b'"value":"x"'),
    ],
)
def test_a_malformed_decision_in_an_export_is_refused(old, new):
    learner = tabq.Learner(2)
    learner.decide(1, action=0)
    header, rest = read_export(learner).split(b"\n", 1)
    with pytest.raises(tabq.InvalidRequest, match=r"line \d"):
        tabq.load(io.BytesIO(header + b"\n" + rest.replace(old, new)))


def test_the_opponents_action_comes_with_the_reward(create):
    settings = {"algorithm": "minimax_q", "opponent_actions": ["x", "y"]}
    agent, expected = create(2, **settings), tabq.Learner(2, **settings)
    first = agent.decide("A", action=0)
    agent.decide("B", action=1)
    for mistake in lambda: agent.reward(first.decision_id, 1), lambda: agent.decide("C", opponent_action="x"):
        with pytest.raises(tabq.InvalidRequest, match="opponent_action"):
            mistake()
    agent.end_episode(previous_reward=4, opponent_action="x")
    agent.reward(first.decision_id, 1, opponent_action="y")
    with agent.actor() as actor:
        last = actor.decide("C", [1, 0])
        last.reward(2, opponent_action="y")
    agent.end_episode(stream=last.stream)
    expected.step("B", 1, 4, terminated=True, opponent_action="x")
    expected.step("A", 0, 1, "B", opponent_action="y")
    expected.step("C", 0, 2, terminated=True, mask=[1, 0], opponent_action="y")
    assert get_learned_lines(agent) == get_learned_lines(expected)


def test_a_stored_decision_takes_little_memory():
    (agent := tabq.Learner(2)).decide(0)
    tracemalloc.start()
    for _ in range(200):
        agent.decide(0, previous_reward=1)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 200 * 1000


def test_a_loaded_decision_takes_little_memory():
    agent, file = tabq.Learner(2), io.BytesIO()
    for stream in range(1000):
        agent.decide(0, stream=stream)
    agent.export(file)
    file.seek(0)
    tracemalloc.start()
    loaded = tabq.load(file)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < loaded.info().pending_decisions * 1000
