"""`actor.decide`, for rewards that come late."""

import time
from itertools import permutations

import pytest
from pytest import approx

import tabq
from tests.support import access_control
from tests.support.reference import get_learned_rows, run_reference_loop


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_each_decision_is_learned_when_its_reward_comes(new_agent, order):
    agent, rewards = new_agent(1, alpha=0.5, gamma=0.5), [8, 4, 2]
    transitions = [
        {"state": "A", "next_state": "B", "duration": 2},
        {"state": "B", "next_state": "C", "duration": 1},
        {"state": "C", "terminated": True},
    ]
    with agent.actor() as actor:
        decisions = [actor.decide(state, time=clock) for state, clock in zip("ABC", [10, 12, 13])]
        actor.end_episode()
        assert agent.info().steps == 0
        for at in order:
            decisions[at].reward(rewards[at])
    assert get_learned_rows(agent) == run_reference_loop(
        [transitions[at] | {"action": 0, "reward": rewards[at]} for at in order], 1, 0.5, 0.5
    )


def test_a_decision_waits_for_the_next_one_in_its_stream_and_uses_its_mask():
    learner = tabq.Learner(2, alpha=1, gamma=0.5)
    learner.set_q({"B": [100, 6], "X": [50, 50]})
    with learner.actor() as actor:
        actor.decide("A", [1, 0], stream="north").reward(1)
        actor.decide("X", stream="south")
        assert learner.info().steps == 0
        assert actor.decide("B", [0, 1], stream="north").action == 1
    assert (learner.q("A"), learner.info().steps) == ([1 + 0.5 * 6, 0], 1)


def test_sarsa_learns_from_the_next_decisions_action():
    learner = tabq.Learner(2, algorithm="sarsa", alpha=1, gamma=1, epsilon=1)
    learner.set_q({"B": [3, 7]})
    with learner.actor(seed=0) as actor:
        for n in range(10):
            actor.decide(n, [1, 0], stream=n).reward(0)
            action = actor.decide("B", stream=n).action
            assert actor.q(n)[0] == [3, 7][action]


def test_an_episode_that_is_cut_short_still_bootstraps():
    learner = tabq.Learner(1, alpha=1, gamma=0.5)
    learner.set_q({"B": [8]})
    with learner.actor() as actor:
        actor.decide("A", time=5).reward(1)
        actor.end_episode("B", time=7)
        actor.decide("A", time=0)
    assert (learner.q("A"), learner.info().episodes) == ([1 + 0.25 * 8], 1)


@pytest.mark.parametrize("objective", ["discounted", "average_reward"])
def test_two_decisions_at_one_moment_take_no_time(new_agent, objective):
    agent = new_agent(1, alpha=1, gamma=0.5, objective=objective)
    agent.set_q({"B": [8]})
    with agent.actor() as actor:
        actor.decide("A", time=3).reward(1)
        actor.decide("B", time=3)
    assert agent.q("A") == [9]
    assert not agent.info().reward_rate


def test_a_mistake_is_refused_and_loses_nothing():
    learner = tabq.Learner(1, alpha=1, gamma=0.5)
    with learner.actor() as actor:
        first = actor.decide("A", time=5)
        for mistake, words in [
            (lambda: first.reward(float("nan")), "finite"),
            (lambda: actor.decide("B", time=4), "before the last"),
            (lambda: actor.decide("B"), "all of a stream's decisions"),
        ]:
            with pytest.raises(tabq.InvalidRequest, match=words):
                mistake()
        first.reward(2)
        with pytest.raises(tabq.Conflict, match="already has its reward"):
            first.reward(3)
        last = actor.decide("B", time=6)
    assert dict(learner.table()) == {"A": [2]}
    last.reward(1)
    learner.end_episode(stream=last.stream)
    assert dict(learner.table()) == {"A": [2], "B": [1]}


def test_average_reward_alone_solves_access_control():
    best, learner = access_control.compute_optimal_rate(), tabq.Learner(2, objective="average_reward")
    with learner.actor(seed=0) as actor:
        access_control.simulate_decisions(actor, 20_000, seed=0, duration=3600)
    assert best > access_control.compute_exact_rate(learner.policy()) > 0.95 * best
    info = learner.info()
    assert info.reward_rate * 3600 == approx(info.total_reward / info.steps, rel=0.05)


@pytest.mark.filterwarnings("error")
def test_closing_actors_leave_their_decisions_with_the_agent():
    learner, decisions = tabq.Learner(1, alpha=1), []
    for _ in range(200):
        with learner.actor() as actor:
            decisions.append(actor.decide("s"))
            decisions[-1].reward(1)
    assert (learner.info().steps, learner.info().pending_decisions) == (0, 200)
    for decision in decisions:
        learner.end_episode(stream=decision.stream)
    assert (learner.info().steps, learner.info().pending_decisions, learner.q("s")) == (200, 0, [1])


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_agent_continues_the_trace_of_a_closed_actor(new_agent, is_remote):
    agent = (new_agent if is_remote else tabq.Learner)(1, alpha=1, gamma=0.5, trace=1)
    with agent.actor() as actor:
        first, second, third = map(actor.decide, "ABC")
        actor.end_episode()
        first.reward(0)
        third.reward(8)
    assert (agent.info().steps, agent.info().pending_decisions) == (1, 2)
    assert agent.reward(second.decision_id, 0).applied == 2
    assert dict(agent.table()) == {"A": [2], "B": [4], "C": [8]}


def test_an_actor_hands_over_more_decisions_than_one_request_holds(new_agent):
    agent = new_agent(1, alpha=1, gamma=0, trace=0.5)
    with agent.actor() as actor:
        first = actor.decide(0)
        for state in range(1, 2500):
            actor.decide(state).reward(state)
        actor.end_episode()
    assert agent.reward(first.decision_id, 0).applied == 2500
    assert dict(agent.table()) == {state: [state] for state in range(2500)}


def test_a_failed_handover_warns(new_agent):
    agent = new_agent()
    with pytest.warns(tabq.Advice, match="1 pending decisions may not be stored") as caught, agent.actor() as actor:
        actor.decide("s")
        agent.configure(frozen=True)
    assert caught[0].filename == __file__


def test_an_actor_of_a_frozen_agent_stores_nothing():
    learner = tabq.Learner(2, frozen=True, initial_q=[0, 1])
    with learner.actor() as actor:
        (decision := actor.decide("s")).reward(1)
        actor.end_episode()
    assert (decision.action, learner.info().pending_decisions, learner.info().steps) == (1, 0, 0)


def test_an_actors_expired_decisions_are_counted_by_the_agent():
    learner = tabq.Learner(1, reward_timeout=0.01)
    with learner.actor() as actor:
        decision = actor.decide("A")
        time.sleep(0.02)
        with pytest.raises(tabq.Conflict, match="has expired"):
            decision.reward(1)
    assert (learner.info().pending_decisions, learner.info().expired_decisions) == (0, 1)
