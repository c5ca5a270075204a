"""The conformance suite: every registry entry, through every input path, the actor, export and pickle."""

import io
import pickle
import random

import pytest

import tabq
from tabq_core.schema.algorithms import ALGORITHMS
from tabq_core.schema.settings import create_settings
from tabq_core.schema.spec import Spec
from tests.support.input_paths import IN_PYTHON, OVER_HTTP, export_to_bytes, get_contents
from tests.support.reference import REFERENCE_ALGORITHMS, generate_random_walk, get_learned_rows, run_reference_loop

ACTION_COUNT = 3
FEATURE_SETTINGS = {
    "trace": {"trace": 0.8},
    "tilings": {"tilings": 4, "bins": [{"width": 2}]},
    "remember": {"remember": True},
}
CASES = {
    f"{name}-{feature}": {"algorithm": name, "alpha": 0.3, "epsilon": 0.2} | FEATURE_SETTINGS.get(feature, {})
    for name, algorithm in ALGORITHMS.items()
    for feature in ("plain", *algorithm.supports)
}
BINS = [{"low": 0, "high": 6, "count": 3}]
CASES |= {
    "tried_only": {"algorithm": "double_q", "tried_only": True, "initial_q": [1, -0.0, 3]},
    "softmax": {"algorithm": "expected_sarsa", "policy": "softmax", "beta": 0.01},
    "labels": {"algorithm": "wolf_phc", "labels": {"seed": 3, "é": "=1"}},
    "ucb": {"trace": 0.9, "policy": "ucb"},
    "tiled_trace": {"algorithm": "sarsa", "bins": BINS, "tilings": 4, "trace": 0.8},
    "average_reward": {"objective": "average_reward", "bins": BINS},
    "caution": {"remember": True, "caution": 1, "gamma": 0.9},
}
each_case = pytest.mark.parametrize("settings", CASES.values(), ids=CASES)


def get_extra_fields(settings):
    return Spec(create_settings({"actions": ACTION_COUNT} | settings)).extra_fields


def generate_transitions(settings, count=40):
    """Returns two interleaved trajectories with every field, including those that the algorithm declares."""
    rng, extra_fields = random.Random(0), get_extra_fields(settings)
    transitions = generate_random_walk(rng, count, states=6, actions=ACTION_COUNT)
    for index, (transition, following) in enumerate(zip(transitions, (transitions * 3)[2:])):
        transition |= {"stream": "ab"[index % 2], "weight": rng.choice([1.0, 2.5])}
        transition |= {"next_state": following["state"], "next_action": following["action"]}
        transition |= {field: rng.choice(labels) for field, labels in extra_fields.items()}
        transition["duration"] = rng.choice([1.0, rng.uniform(0.5, 2)])
        transition["next_mask"] = [each == following["action"] or rng.random() < 0.7 for each in range(ACTION_COUNT)]
    for transition in transitions[-2:]:
        transition["truncated"] = True  # an actor ends its traces when it closes
    return transitions


def train_learner(settings, transitions):
    learner = tabq.Learner(ACTION_COUNT, **settings)
    learner.learn(transitions)
    return learner


@each_case
def test_every_input_path_gives_the_same_agent(settings, new_agent):
    transitions = generate_transitions(settings)
    expected = get_contents(train_learner(settings, transitions), times=False)
    assert expected[0]["counters"]["steps"] == len(transitions)
    for path, send in (IN_PYTHON | OVER_HTTP).items():
        agents = [new_agent(ACTION_COUNT, **settings)]
        if path in IN_PYTHON:
            agents.append(tabq.Learner(ACTION_COUNT, **settings))
        for agent in agents:
            send(agent, transitions)
            assert get_contents(agent, times=False) == expected, (path, agent)


@pytest.mark.parametrize("algorithm", REFERENCE_ALGORITHMS)
def test_values_equal_the_reference(algorithm):
    settings = CASES[f"{algorithm}-plain"]
    transitions = generate_transitions(settings)
    expected = run_reference_loop(transitions, ACTION_COUNT, **settings)
    assert get_learned_rows(train_learner(settings, transitions)) == expected


@each_case
def test_learning_continues_after_an_export_a_pickle_a_fork_and_a_pull(settings, new_agent):
    transitions = generate_transitions(settings)
    expected = get_contents(train_learner(settings, transitions), times=False)
    agent = new_agent(ACTION_COUNT, **settings)
    agent.learn(transitions[:25])
    learner = agent.pull()
    for copy in tabq.load(io.BytesIO(export_to_bytes(agent))), pickle.loads(pickle.dumps(learner)), learner.fork():
        copy.learn(transitions[25:])
        assert get_contents(copy, times=False) == expected


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_invalid_transition_is_located_and_changes_nothing(algorithm, new_agent):
    settings = {"algorithm": algorithm}
    transitions, agent = generate_transitions(settings, 3), new_agent(ACTION_COUNT, **settings)
    for field in "state", "action", "reward", "duration", *get_extra_fields(settings):
        invalid = transitions[2] | {field: float("nan") if field == "state" else "invalid"}
        for path, send in (IN_PYTHON if field == "state" else IN_PYTHON | OVER_HTTP).items():
            is_single = path in ("step", "actor", "calls")
            with pytest.raises(tabq.InvalidRequest) as raised:
                send(agent, [invalid] if is_single else [*transitions[:2], invalid])
            error = pickle.loads(pickle.dumps(raised.value))
            assert (error.field, error.index) == (field, None if is_single else 2), path
    assert agent.info().steps == 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_unsupported_features_and_missing_fields_are_refused(algorithm):
    for feature in FEATURE_SETTINGS.keys() - set(ALGORITHMS[algorithm].supports):
        with pytest.raises(tabq.InvalidRequest, match=f"{feature}: needs the algorithm"):
            tabq.Learner(ACTION_COUNT, algorithm=algorithm, **FEATURE_SETTINGS[feature])
    learner = tabq.Learner(ACTION_COUNT, algorithm=algorithm)
    [transition] = generate_transitions({"algorithm": algorithm}, 1)
    for field in ALGORITHMS[algorithm].transition_fields:
        for send in IN_PYTHON.values():
            with pytest.raises(tabq.InvalidRequest, match=field):
                send(learner, [{name: value for name, value in transition.items() if name != field}])
    assert learner.info().steps == 0
