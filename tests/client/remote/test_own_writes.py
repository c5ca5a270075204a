"""A client sees what its actors have observed, and they see what it changes, from that step on."""

import json

import gymnasium as gym
import pytest

import tabq
from tests.client.training.test_gymnasium import Recorder
from tests.support import input_paths
from tests.support.reference import Plain, get_learned_rows
from tests.support.replies import STEP

make = input_paths.make


def taxi(compiled):
    return tabq.envs.Tabular(gym.make("Taxi-v4")) if compiled else gym.make("Taxi-v4")


@pytest.mark.parametrize("compiled", [False, True])
def test_a_callback_sees_every_step_so_far(make, compiled):
    """Each read is the first in its callback, so that no earlier read has flushed the actor."""
    agent, seen = make(6), []
    readers = [
        lambda: agent.fork(agent.id + "-fork").info().steps,
        lambda: agent.info().steps,
        lambda: json.loads(input_paths.export_to_bytes(agent).splitlines()[0])["counters"]["steps"],
        lambda: agent.pull().info().steps,
        lambda: agent.history()[-1]["steps"],
        lambda: sum(sum(row.visits) for row in agent.rows()),
    ]
    tabq.train(agent, taxi(compiled), 596 * len(readers), every=596, callback=lambda _: seen.append(readers.pop(0)()))
    assert seen == [596 * count for count in range(1, 7)]


def test_evaluating_in_a_callback_plays_the_table_of_that_step(make):
    def scores(agent):
        found = []

        def evaluate_agent(record):
            found.append(tabq.evaluate(agent, tabq.envs.GridWorld(), 3, seed=0).returns)

        tabq.train(agent, tabq.envs.GridWorld(), 900, seed=0, every=298, callback=evaluate_agent)
        return found

    (stopped := tabq.Learner(4)), (found := scores(make(4)))
    tabq.train(stopped, tabq.envs.GridWorld(), 596, seed=0)
    assert found[1] == tabq.evaluate(stopped, tabq.envs.GridWorld(), 3, seed=0).returns
    assert found == scores(tabq.Learner(4))


def test_every_handle_and_route_of_a_client_sees_its_actors_steps(client, new_agent, name):
    agent = new_agent(1, alpha=1)
    readers = [
        lambda: client.agents(agent.id)[0].total_reward,
        lambda: client.agent(agent.id).info().total_reward,
        lambda: client.calls([{"agent": agent.id, "act": {"state": 0}}])[0].visits[0],
        lambda: client.push(name, agent).info().steps,
        lambda: agent.act(0).visits[0],
        lambda: agent.learn([]).steps,
    ]
    with agent.actor(flush_seconds=60) as actor:
        for steps, read_steps in enumerate(readers, 1):
            actor.observe(0, 0, 1, terminated=True)
            assert read_steps() == steps


def test_a_new_alpha_applies_from_the_next_step(make):
    agent, env, plain = make(6, alpha=0.5), Recorder(gym.make("Taxi-v4")), Plain(6, 0.5)
    tabq.train(agent, env, 599, seed=0, every=300, callback=lambda _: agent.configure(alpha=0.125) is None)
    for step, each in enumerate(env.log, 1):
        plain.alpha = 0.5 if step <= 300 else 0.125
        plain.learn(each)
    assert get_learned_rows(agent) == plain.values()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_new_epsilon_applies_from_the_next_step(make, compiled):
    env = gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False)  # only action 2 changes the state
    agent, visits = make(4, epsilon=1, alpha=1, gamma=0.5), []

    def reduce_epsilon(record):
        visits.append(agent.act(0).visits)
        agent.configure(epsilon=0)

    tabq.train(agent, tabq.envs.Tabular(env) if compiled else env, 600, seed=0, every=300, callback=reduce_epsilon)
    assert min(visits[0]) > 40
    assert [after - before for before, after in zip(*visits)] == [0, 0, 300, 0]


def test_an_actor_sees_set_values_and_plans_at_its_next_call(make):
    agent = make(alpha=0.5, remember=True)
    with agent.actor() as actor:
        actor.observe("A", 0, 8, terminated=True)
        agent.set_q({"B": [0, 1]})
        assert (actor.act("B", greedy=True), actor.q("A")) == (1, [4, 0])
        agent.plan()
        assert actor.q("A") == [8, 0]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_run_learns_all_but_the_steps_for_which_it_was_frozen(make, compiled):
    agent = make(6)

    def switch(record):
        agent.configure(frozen=record["step"] == 100)

    tabq.train(agent, taxi(compiled), 450, every=100, callback=switch)
    assert agent.info().steps == 350


def test_an_actor_that_saw_the_agent_frozen_stores_all_after_unfreezing(make):
    agent = make(frozen=True)
    with agent.actor() as actor:
        actor.observe(**STEP)
        agent.configure(frozen=False)
        for _ in range(3000):
            actor.observe(**STEP)
    assert agent.info().steps == 3000


@pytest.mark.parametrize(
    "players", [lambda make: make(4, frozen=True), lambda make: "random"], ids=["frozen", "random"]
)
def test_a_run_in_which_nobody_can_learn_is_rejected(make, players):
    with pytest.raises(tabq.InvalidRequest, match=r"nobody can learn.*frozen=False.*evaluate"):
        tabq.train(players(make), tabq.envs.GridWorld(), 10)


def test_a_game_or_command_in_which_nobody_can_learn_is_rejected(new_agent, service):
    frozen = new_agent(tabq.envs.GridWorld().actions, frozen=True)
    result = input_paths.run_command(service, "train", frozen.id, "--env", "GridWorld", "--steps", 10)
    assert (result.exit_code, "nobody can learn" in result.output) == (1, True)
    game = tabq.envs.RepeatedGame([[[0, 0]] * 2] * 2)
    with pytest.raises(tabq.InvalidRequest, match="nobody can learn"):
        tabq.train({"player_0": tabq.Pool([new_agent(frozen=True)]), "player_1": lambda *_: 0}, game, 10)


def test_actors_with_one_seed_draw_differently_and_the_program_repeats(make):
    def run_program():
        with make(100, epsilon=1).actor(seed=0) as first, make(100, epsilon=1).actor(seed=0) as second:
            return [[actor.act(0) for _ in range(20)] for actor in (first, second)]

    first, second = run_program()
    assert first != second
    assert run_program() == [first, second]


def test_a_second_run_with_one_seed_draws_differently_and_the_program_repeats(make):
    def run_program():
        agent, envs = make(6, epsilon=1), [Recorder(gym.make("Taxi-v4")) for _ in range(2)]
        for env in envs:
            tabq.train(agent, env, 30, seed=0, masks=False)
        return [(env.log[0]["state"], [each["action"] for each in env.log]) for env in envs]

    first, second = run_program()
    assert (first[0] != second[0], first[1] != second[1]) == (True, True)
    assert run_program() == [first, second]
