"""Every input path gives the table of the reference loop, bit for bit."""

import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reference import get_learned_rows, run_reference_loop

ACTIONS = 3
fractions = st.floats(0.01, 1)
schedules = fractions | st.one_of(
    st.fixed_dictionaries(
        {
            "kind": st.just(kind),
            "start": fractions,
            "end": fractions,
            "per": st.sampled_from(["step", "episode", "visit"]),
        }
        | shape
    )
    for kind, shape in [
        ("linear", {"over": st.integers(1, 20)}),
        ("exponential", {"factor": fractions}),
        ("power", {"exponent": fractions}),
    ]
)
agents = st.fixed_dictionaries(
    {
        "alpha": schedules,
        "epsilon": schedules,
        "gamma": st.floats(0, 1),
        "algorithm": st.sampled_from(["q_learning", "double_q", "expected_sarsa"]),
    },
    optional={"initial_q": st.floats(-10, 10), "beta": schedules, "tried_only": st.booleans()},
)
states = st.sampled_from([0, 1, "a", (0, 1)])
transitions = st.fixed_dictionaries(
    {"state": states, "action": st.integers(0, ACTIONS - 1), "reward": st.floats(-1e6, 1e6), "next_state": states},
    optional={
        "terminated": st.booleans(),
        "truncated": st.booleans(),
        "next_mask": st.lists(st.booleans(), min_size=ACTIONS, max_size=ACTIONS).filter(any),
        "duration": st.floats(0.1, 5),
    },
)


def widen_transition(transition, times):
    wide = transition | {"action": transition["action"] * times}
    return wide | ({"next_mask": wide["next_mask"] * times} if "next_mask" in wide else {})


@pytest.mark.parametrize("times", [1, 25])  # wide rows are searched by NumPy, and stored compressed
@settings(max_examples=80)
@given(agents, st.lists(transitions, min_size=8, max_size=30))
def test_batches_steps_calls_and_the_actor_equal_a_reference_loop(client, times, chosen, log):
    prefix, actions, log = f"exact{uuid.uuid4().hex}:", ACTIONS * times, [widen_transition(each, times) for each in log]
    input_path_results = batch, single, called, acted = [
        client.create_agent(prefix + input_path, actions, **chosen) for input_path in "abcd"
    ]
    updates = batch.learn(log, explain=True).updates
    assert [single.step(**each).new_q for each in log] == [update.new_q for update in updates]
    client.calls({"agent": called, "step": each} for each in log)
    with acted.actor(batch_size=3) as actor:
        for each in log:
            actor.observe(**each)

    expected = run_reference_loop(log, actions, **chosen)
    assert [get_learned_rows(agent) for agent in input_path_results] == [expected] * 4
    assert {state: actor.q(state) for state in expected} == expected
    client.delete_agents(prefix)
