"""Set values, unavailable actions, last reported masks, and the difference between bin indices and observations."""

import pickle
from datetime import timedelta

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.reference import make_transition

make = input_paths.make
BINS = [{"low": 0, "high": 100, "count": 10}]


@pytest.mark.parametrize("algorithm", ["q_learning", "double_q", "wolf_phc"])
def test_a_warm_start_survives_the_default_schedules(algorithm):
    env, learner = gym.make("FrozenLake-v1"), tabq.Learner(4, algorithm=algorithm)
    learner.set_q(tabq.solve(env))
    tabq.train(learner, env, 1000, seed=0)
    assert tabq.evaluate(learner, env, 1000, seed=0).mean_return > 0.65


@pytest.mark.parametrize(("options", "alpha"), [({}, 0.01), ({"visits": 3}, 0.5), ({"visits": 0}, 1)])
def test_set_values_count_as_visits(make, options, alpha):
    agent = make()
    agent.set_q({"s": [8, None]}, **options)
    assert agent.step("s", 0, 0, terminated=True).new_q == 8 - alpha * 8
    agent.set_q({"s": [8, None]}, visits=0)
    assert (agent.act("s").visits, agent.info().pairs_tried) == ([options.get("visits", 10_000) + 1, 0], 1)


def test_an_unavailable_action_is_never_chosen_and_never_in_a_target(make):
    for agent, give in input_paths.iterate_input_paths(make, 3, alpha=1, gamma=1):
        agent.set_q({"s": [None, -5, -3]})
        give(agent, [make_transition("s", 1, -20), make_transition("s", 2, -20), make_transition("before", 0, 0, "s")])
        assert agent.q("before")[0] == -20
        assert agent.probabilities("s") == [0, 0.5, 0.5]
    with agent.actor(seed=0) as actor:
        assert {actor.act("s", epsilon=1) for _ in range(50)} == {1, 2}
    agent.set_q({"s": [1, 0, 0]})
    assert agent.act("s", greedy=True).action == 0


def test_a_plan_leaves_out_an_unavailable_action(make):
    agent = make(3, remember=True, gamma=1)
    agent.set_q({"s": [None, -5, -3]})
    agent.learn([make_transition("s", 1, -20), make_transition("s", 2, -20), make_transition("before", 0, 0, "s")])
    agent.plan()
    assert agent.q("before")[0] == -20


def test_a_choice_with_no_mask_uses_the_last_reported_one():
    learner = tabq.Learner(6)
    tabq.train(learner, gym.make("Taxi-v4"), 30_000, seed=0)
    for row in learner.rows():
        action = learner.act(row.state, greedy=True).action
        assert row.mask[action] and row.q[action] == row.q[row.best]


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_plan_does_not_lead_toward_untried_pairs(make, gamma):
    """The detour looks free only if its untried action counts as 0."""
    agent = make(remember=True, gamma=gamma)
    agent.learn(
        [make_transition("start", 0, -2), make_transition("start", 1, -1, "detour"), make_transition("detour", 0, -10)]
    )
    agent.plan()
    assert agent.policy() == {"start": 0, "detour": 0}
    assert agent.step("start", 1, -1, "detour").continuation == -10
    assert agent.probabilities("detour") == approx([0.05, 0.95])  # exploration still prefers the untried action


def test_an_undiscounted_plan_converges_while_only_a_costly_loop_is_known(make):
    agent = make(remember=True, gamma=1)
    agent.learn([make_transition("wall", 0, -1, "wall")])
    agent.plan()
    assert agent.q("wall") == [-1, 0]


def test_an_observation_is_never_read_as_a_bin_index(make):
    agent = make(["order", "hold"], bins=BINS)
    rows = agent.learn([make_transition(3, "order", 5), make_transition(35, "hold", 7)]).rows
    policy = agent.policy()
    assert (policy[3], policy[35]) == ("order", "hold")
    assert policy == {0: "order", 3: "hold"}
    assert [policy[pickle.loads(pickle.dumps(row.state))] for row in rows] == [row.best for row in rows]
    assert policy[tabq.mark_bin_indices(3)] == "hold"
    with pytest.raises(tabq.InvalidRequest, match="raw observation"):
        agent.act(rows[0].state)


def test_set_q_tells_observations_from_bin_indices(make):
    agent = make(bins=BINS)
    agent.set_q({35.5: [1, 2], 99: [3, 4]})
    agent.set_q({5: [5, 6]}, binned=True)
    agent.set_q({5: [7, 8]}, binned=False)
    agent.set_q(agent.table())
    assert agent.table() == {3: [1, 2], 9: [3, 4], 5: [5, 6], 0: [7, 8]}
    with pytest.raises(tabq.InvalidRequest, match="binned=True or binned=False"):
        agent.set_q({5: [0, 0]})
    for state in 35.5, 10, -1, (1, 2):
        with pytest.raises(tabq.InvalidRequest, match="must be this agent's bin indices"):
            agent.set_q({state: [0, 0]}, binned=True)


@pytest.mark.parametrize("visits", [0, 10])
def test_the_policy_of_tiles_is_the_greedy_choice(make, visits):
    agent = make(bins=BINS, tilings=4, tried_only=True)
    agent.learn([make_transition(35, 0, 1)])
    agent.set_q({35: [1, 5]}, visits=visits)
    assert agent.q(35) == [1, 5]
    policy = agent.policy()
    assert [policy[x] for x in range(29, 42)] == [agent.act(x, greedy=True).action for x in range(29, 42)] == [1] * 13


@pytest.mark.parametrize("tilings", [1, 4])
def test_a_batch_gives_the_policy_for_raw_observations(new_agent, tilings):
    agent = new_agent(bins=BINS, tilings=tilings, epsilon=0.5)
    body = {"transitions": [make_transition(3, 0, 5), make_transition(35, 1, 7)], "policy_for": [3, 35.5, 80]}
    reply = input_paths.post(agent, "transitions", body)
    assert reply["policy"] == [[0.75, 0.25], [0.25, 0.75], [0.5, 0.5]]
    assert all(row["binned"] for row in reply["rows"])


@pytest.mark.parametrize("duration", [np.timedelta64(2 * 10**9, "ns"), np.timedelta64(2, "s"), timedelta(seconds=2)])
def test_a_step_reads_a_time_span_as_seconds(make, duration):
    agent = make(1, gamma=0.5)
    agent.set_q({"B": [8]})
    assert agent.step("A", 0, 0, "B", duration=duration).target == 2


@pytest.mark.parametrize("visits", [-1, 0.5, None])
def test_set_q_refuses_a_bad_visit_count(visits):
    with pytest.raises(tabq.InvalidRequest, match=r"^visits: must be an integer"):
        tabq.Learner(1).set_q({"s": [1]}, visits=visits)
