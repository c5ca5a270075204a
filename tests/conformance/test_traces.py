"""Traces, SARSA and average reward: on paper, against a plain loop, and through every path."""

import math
import pickle
import random
from collections import defaultdict
from statistics import fmean

import gymnasium as gym
import pandas as pd
import pytest
from pytest import approx

import tabq
from tests.support.harness import Service

ALPHA = {"kind": "power", "start": 0.5, "end": 0.01, "exponent": 0.5, "per": "visit"}
TILES = {"bins": [{"width": 2}, {"width": 1}], "tilings": 4}
CASES = {
    "watkins": {"trace": 0.8},
    "sarsa": {"algorithm": "sarsa"},
    "sarsa with traces and tiles": {"algorithm": "sarsa", "trace": 0.9, **TILES},
    "average reward with traces and tiles": {"objective": "average_reward", "trace": 0.6, **TILES},
}


def create_transition(state, action, reward, after=None, **others):
    return {"state": state, "action": action, "reward": reward, "next_state": after, "terminated": not after, **others}


def learn_values(transitions, start=None, **settings):
    learner = tabq.Learner(2, **{"alpha": 0.5, "gamma": 0.5, "trace": 0.5} | settings)
    learner.set_q(start or {"A": [0, 0]})
    learner.learn(transitions)
    return dict(learner.table())


def test_each_step_back_gets_gamma_times_lambda_of_the_error():
    table = learn_values(
        [create_transition("A", 0, 0, "B"), create_transition("B", 1, 0, "C"), create_transition("C", 0, 32)]
    )
    assert table == {"A": [1, 0], "B": [0, 4], "C": [16, 0]}


def test_a_long_transition_fades_the_trace_by_its_own_discount():
    assert learn_values([create_transition("A", 0, 0, "B", duration=3), create_transition("B", 0, 32)])["A"] == [1, 0]


def test_exploring_cuts_watkins_trace_and_not_sarsas():
    transitions, start = (
        [create_transition("A", 0, 0, "B", next_action=1), create_transition("B", 1, 32)],
        {"B": [8, 0]},
    )
    assert learn_values(transitions, start) == {"A": [0.5 * 0.5 * 8, 0], "B": [8, 16]}
    assert learn_values(transitions, start, algorithm="sarsa") == {"A": [0 + 0.25 * 16, 0], "B": [8, 16]}


def test_a_second_visit_replaces_the_trace():
    assert learn_values(
        [create_transition("A", 0, 0, "A"), create_transition("A", 0, 0, "B"), create_transition("B", 0, 32)]
    )["A"] == [4, 0]


@pytest.mark.parametrize(
    "first",
    [
        create_transition("A", 0, 0, "B", truncated=True),
        create_transition("A", 0, 0, "elsewhere"),
        create_transition("A", 0, 0, "B", stream="other"),
    ],
)
def test_a_trace_stops_at_an_end_a_gap_or_another_stream(first):
    assert learn_values([first, create_transition("B", 0, 32)])["A"] == [0, 0]


def test_sarsas_step_learns_from_the_action_that_it_returns(new_agent):
    agent = new_agent(algorithm="sarsa", epsilon=1)
    agent.set_q({"B": [3, 7]})
    replies = [agent.step("A", 0, 0, "B", seed=0) for _ in range(12)]
    assert {(reply.next_action, reply.continuation) for reply in replies} == {(0, 3), (1, 7)}
    with pytest.raises(tabq.InvalidRequest, match="next_action"):
        agent.learn([create_transition("A", 0, 0, "B")])


def test_average_reward_by_hand_calculation(new_agent):
    agent = new_agent(1, alpha=0.5, objective="average_reward")
    assert agent.step("A", 0, 8, "B", duration=4).td_error == 8  # the first 30 steps have a rate of 0
    assert agent.step("B", 0, 1, "A", duration=0).new_q == 2.5
    assert agent.info().reward_rate == 9 / 4
    assert agent.step("A", 0, 0, "B", duration=2).td_error == 0 + 2.5 - 4


def get_tiles(state, tilings):
    if tilings == 1:
        return [state]
    x, y = state
    return [(n, (math.floor(x / 2 + n / 4), math.floor(y + 3 * n % 4 / 4))) for n in range(4)]


def run_tiled_reference(
    transitions, actions=2, trace=0, algorithm="q_learning", objective="discounted", tilings=1, **_
):
    """A weight and an eligibility for each tile and action, as in the textbook. Gamma is 0.99."""
    weights, visits = defaultdict(float), defaultdict(int)
    eligible, expected = defaultdict(dict), {}
    rate = earned = time = mean_future = reference = 0

    def q(state):
        return [fmean(weights[tile, action] for tile in get_tiles(state, tilings)) for action in range(actions)]

    for count, t in enumerate(transitions, 1):
        here, action, stream, duration = (
            get_tiles(t["state"], tilings),
            t["action"],
            t.get("stream"),
            t.get("duration", 1),
        )
        now, ahead = q(t["state"]), q(t["next_state"])
        future = 0 if t["terminated"] else ahead[t["next_action"]] if algorithm == "sarsa" else max(ahead)
        discount = 0.99**duration if objective == "discounted" else 1
        if objective == "average_reward":  # durations are at most 2, so the horizon is 30
            earned, time = earned + t["reward"], time + duration
            mean_future += (future - mean_future) / min(count, 90)
            reference = mean_future if count <= 30 else reference
            rate = (earned + count * (mean_future - reference) / 30) / time if count > 30 else 0
            if (count - 1) * tilings < 35 * sum(map(bool, visits.values())):
                rate = max(rate, 0)
        error = t["reward"] - rate * duration + discount * future - now[action]
        size = max(0.01, 0.5 / math.sqrt(1 + fmean(visits[tile, action] for tile in here)))
        if expected.get(stream) != here or (algorithm != "sarsa" and now[action] < max(now)):
            eligible[stream] = {}
        for tile in here:
            eligible[stream][tile, action] = 1, size
            visits[tile, action] += 1
        for pair, (share, own_size) in eligible[stream].items():
            weights[pair] += own_size * share * error
        faded = {pair: (share * discount * trace, own) for pair, (share, own) in eligible[stream].items()}
        eligible[stream] = {pair: entry for pair, entry in faded.items() if entry[0] >= 0.01}
        expected[stream] = None if t["terminated"] or t["truncated"] else get_tiles(t["next_state"], tilings)
    return {pair: weights[pair] for pair in visits if visits[pair]}


def get_weights(agent):
    return {(row.state, at): row.q[at] for row in agent.rows() for at, count in enumerate(row.visits) if count}


def generate_interleaved_transitions(count, tiled):
    """Three randomly interleaved streams, which occasionally end or jump."""
    rng, transitions = random.Random(0), []

    def draw_state():
        return (rng.uniform(-2, 2), rng.uniform(0, 1.5)) if tiled else rng.randrange(6)

    positions = {stream: (draw_state(), 0) for stream in "abc"}
    for stream in rng.choices("abc", k=count):
        (state, action), after = positions[stream], (draw_state(), int(rng.random() < 0.8))
        ends = {"terminated": rng.random() < 0.03, "truncated": rng.random() < 0.03}
        others = {"next_action": after[1], "duration": rng.choice([0.5, 1, 2]), "stream": stream}
        transitions.append(create_transition(state, action, rng.uniform(-1, 2), after[0], **ends, **others))
        positions[stream] = (draw_state(), 0) if rng.random() < 0.03 else after
    return transitions


@pytest.fixture(params=CASES)
def case(request):
    """Settings, transitions, and the learner trained on them."""
    settings = CASES[request.param] | {"alpha": ALPHA}
    transitions, learner = generate_interleaved_transitions(150, "bins" in settings), tabq.Learner(2, **settings)
    learner.learn(transitions)
    return settings, transitions, learner


def get_results(agent):
    return get_weights(agent), agent.info().reward_rate


def test_the_table_is_the_reference_loops(case):
    settings, transitions, learner = case
    assert get_weights(learner) == approx(run_tiled_reference(transitions, **settings), abs=1e-12)


def send_steps(agent, transitions):
    for each in transitions:
        agent.step(**each)


def send_batches(agent, transitions):
    for first in range(0, len(transitions), 7):
        agent.learn(transitions[first : first + 7])


def send_columns(agent, transitions):
    agent.learn(pd.DataFrame(transitions[:60]))
    agent.learn(pd.DataFrame(transitions[60:]).to_dict("list"))


def send_by_actor(agent, transitions):
    with agent.actor(batch_size=11) as actor:
        for each in transitions:
            actor.observe(**each)


@pytest.mark.parametrize("path", [send_steps, send_batches, send_columns, send_by_actor])
def test_every_path_leaves_the_same_table(case, new_agent, path):
    settings, transitions, learner = case
    for agent in new_agent(**settings), tabq.Learner(2, **settings):
        path(agent, transitions)
        assert get_results(agent) == get_results(learner)


def test_a_trace_continues_through_batched_calls_a_fork_a_pull_a_pickle_and_a_push(case, client, new_agent, name):
    settings, transitions, learner = case
    agent = new_agent(**settings)
    client.calls({"agent": agent, "step": each} for each in transitions[:30])
    agent = agent.fork(name)
    agent.learn(transitions[30:60])
    pulled = agent.pull()
    pulled.learn(transitions[60:90])
    pulled = pickle.loads(pickle.dumps(pulled))
    pulled.learn(transitions[90:120])
    agent = client.push(name, pulled, replace=True)
    agent.learn(transitions[120:])
    assert get_results(agent) == get_results(learner)


def test_a_trace_continues_across_replicas_and_a_restart(store, new_agent, tmp_path):
    settings, transitions = (
        CASES["sarsa with traces and tiles"] | {"alpha": ALPHA},
        generate_interleaved_transitions(120, tiled=True),
    )
    agent = new_agent(**settings)
    for half in transitions[:60], transitions[60:]:
        with Service(tmp_path, store.url, workers=1) as replica:
            doors = agent, tabq.Client(replica.url).agent(agent.id)
            for at, each in enumerate(half):
                doors[at % 3 > 0].step(**each)
    assert get_weights(agent) == approx(run_tiled_reference(transitions, **settings), abs=1e-12)


class Recorder(gym.Wrapper):
    def reset(self, **options):
        self.log = getattr(self, "log", [])
        self.state, info = self.env.reset(**options)
        return self.state, info

    def step(self, action):
        if self.log:
            self.log[-1]["next_action"] = action
        result = after, reward, terminated, truncated, _ = self.env.step(action)
        self.log.append(
            create_transition(self.state, action, reward, after, terminated=terminated, truncated=truncated)
        )
        self.state = after
        return result


@pytest.mark.parametrize("algorithm", ["q_learning", "sarsa"])
def test_train_learns_from_the_actions_that_it_takes(new_agent, algorithm):
    settings = {"actions": 4, "alpha": ALPHA, "algorithm": algorithm, "trace": 0.5}
    agent, env = new_agent(**settings), Recorder(gym.make("CliffWalking-v1"))
    tabq.train(agent, env, episodes=2, seed=0)
    assert get_weights(agent) == approx(run_tiled_reference(env.log, **settings), abs=1e-9)


def test_the_unit_of_time_drops_out():
    hours, seconds = (tabq.Learner(2, objective="average_reward", trace=0.5) for _ in range(2))
    transitions = generate_interleaved_transitions(500, tiled=False)
    hours.learn(transitions)
    seconds.learn([each | {"duration": 3600 * each["duration"]} for each in transitions])
    assert get_weights(seconds) == approx(get_weights(hours), abs=1e-9)
    assert seconds.info().reward_rate * 3600 == approx(hours.info().reward_rate)
