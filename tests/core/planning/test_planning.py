"""Planning from remembered outcomes."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from statistics import fmean

import gymnasium as gym
import pytest
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.harness import Service
from tests.support.reference import generate_random_walk, make_transition
from tests.support.scoring import Scorer

make = input_paths.make


def test_a_plan_is_the_fixed_point_of_the_outcomes(new_agent):
    agent = new_agent(remember=True, gamma=0.9)
    agent.learn(
        [
            make_transition("A", 0, 1, "B"),
            make_transition("A", 0, 3, "B"),
            make_transition("A", 0, 5),
            make_transition("B", 0, 2),
            make_transition("B", 1, 6),
        ]
    )
    agent.learn([make_transition("C", 0, 0, "B", next_mask=[1, 0])])
    agent.step("C", 1, 0, "B", duration=2, truncated=True, next_mask=[1, 1])
    agent.step("loop", 0, 1, "loop")
    assert agent.plan().states == 4
    expected = {"A": [3 + 2 / 3 * 0.9 * 6, 0], "B": [2, 6], "C": [0.9 * 2, 0.81 * 6], "loop": [10, 0]}
    assert agent.table() == {state: approx(q) for state, q in expected.items()}
    assert agent.info().steps == 8


@pytest.mark.parametrize(
    ("settings", "preset", "value"),
    [({}, None, -4), ({"initial_q": 5}, None, -4), ({"tried_only": True}, None, -4), ({"tried_only": True}, [9, 2], 2)],
)
def test_an_untried_action_counts_as_it_does_in_an_update(new_agent, settings, preset, value):
    agent = new_agent(remember=True, gamma=1, **settings)
    agent.learn([make_transition("A", 0, 0, "B"), make_transition("B", 0, -4)])
    if preset:
        agent.set_q({"B": preset})
    agent.plan()
    assert agent.q("A")[0] == agent.step("A", 0, 0, "B").continuation == value


@pytest.mark.parametrize("tried_only", [False, True])
def test_a_slowly_settling_model_satisfies_bellmans_equation(new_agent, tried_only):
    masks = cycle([[1, 1, 1], [1, 0, 1], [0, 1, 0]])
    log = [
        each | {"terminated": False, "next_mask": next(masks)}
        for each in generate_random_walk(random.Random(0), 500, 60)
    ]
    agent, reference_agent = (new_agent(3, remember=True, gamma=0.999, tried_only=tried_only) for _ in range(2))
    for each in (agent, reference_agent):
        each.learn(log)
        each.plan()
    rows = {row.state: row for row in agent.rows()}

    def continuation(t):
        row = rows[t["next_state"]]
        feasible = [action for action in range(3) if t["next_mask"][action]]
        tried = [action for action in feasible if row.visits[action] and tried_only]
        return max(row.q[action] for action in tried or feasible)

    for state, action in {(t["state"], t["action"]) for t in log}:
        seen = [t for t in log if (t["state"], t["action"]) == (state, action)]
        targets = [t["reward"] + 0.999 * continuation(t) for t in seen]
        assert rows[state].q[action] == approx(sum(targets) / len(seen), abs=1e-9)
    assert reference_agent.table() == agent.table()


def test_a_plan_that_cannot_converge_says_why_and_writes_nothing(new_agent):
    agent = new_agent(remember=True, gamma=1, alpha=0.5)
    agent.step(0, 0, 1, 0)
    with pytest.raises(tabq.Conflict, match="gamma 1"):
        agent.plan()
    assert agent.q(0) == [0.5, 0]


def test_a_plan_is_bounded_in_time_and_its_worker_continues_answering(store, tmp_path, name):
    with Service(tmp_path, store.url, "--plan-seconds", 2, workers=1) as service, ThreadPoolExecutor(1) as pool:
        agent = tabq.Client(service.url).create_agent(name, 2, remember=True, gamma=1 - 1e-12)
        agent.learn(make_transition(state, 0, 1, (state + 1) % 3000) for state in range(3000))
        planning, answered = pool.submit(agent.plan), 0
        while not planning.done():
            answered += agent.step(0, 1, 0, terminated=True).learned
        assert answered > 20
        with pytest.raises(tabq.Conflict, match="time ran out"):
            planning.result()


def test_what_arrives_during_a_plan_is_kept(new_agent):
    agent, done = new_agent(3, remember=True), threading.Event()
    agent.learn(generate_random_walk(random.Random(0), 10_000, 3000))

    def write():
        count = 0
        while not done.is_set():
            agent.step("counted", 0, count := count + 1, terminated=True)
        return count

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for _ in range(3):
                agent.plan()
        finally:
            done.set()
    count = writing.result()
    agent.plan()
    assert sum(sum(row.visits) for row in agent.rows()) == 10_000 + count
    assert agent.q("counted")[0] == (count + 1) / 2


@pytest.mark.parametrize(("steer", "expected"), [(True, [0.05, 0.95]), (False, [0.95, 0.05])])
def test_steering_heads_for_what_is_little_known_further_on(make, steer, expected):
    """Both actions of `fork` were tried alike. The bonus beyond them is 0.002 against 0.02, and outweighs 0.005."""
    agent = make(remember=True, gamma=0.9, epsilon=0.1, steer=steer)
    agent.learn([make_transition("fork", 0, 0, "known"), make_transition("fork", 1, 0, "rare")])
    agent.learn(
        [make_transition("known", action, 1) for action in (0, 1)] * 100
        + [make_transition("rare", action, 0.995) for action in (0, 1)]
    )
    agent.plan()
    assert (agent.q("fork"), agent.probabilities("fork")) == (approx([0.9, 0.8955]), approx(expected))
    with agent.actor(seed=0) as actor:
        assert fmean(actor.act("fork") for _ in range(500)) == approx(expected[1], abs=0.04)


def test_with_gamma_one_plans_wait_for_a_way_to_the_end(make):
    agent, env = make(4, gamma=1, remember=True, tried_only=True), gym.make("CliffWalking-v1")
    tabq.train(agent, env, 6000, seed=0, plan_every=1500)
    assert (agent.info().steps, tabq.evaluate(agent, env, 1).returns) == (6000, [-13])


def test_so_they_do_in_the_command(service, client, name):
    options = "--env CliffWalking-v1 --gamma 1 --set tried_only=true --plan-every 1500 --steps 6000 --seed 0"
    assert input_paths.run_command(service, "train", name, *options.split()).exit_code == 0
    assert max(client.agent(name).q(36)) == -13


def test_agents_that_cannot_plan_say_so(new_agent):
    assert new_agent(remember=True).plan().states == 0
    with pytest.raises(tabq.Conflict, match="frozen"):
        new_agent(remember=True, frozen=True).plan()
    with pytest.raises(tabq.Conflict, match="remember"):
        tabq.train(new_agent(4), tabq.envs.GridWorld(), steps=10**6, plan_every=10**5)


def test_planning_learns_taxi_in_a_few_thousand_steps_and_repeats_exactly(new_agent):
    env, agents = gym.make("Taxi-v4"), [new_agent(6, remember=True) for _ in range(2)]
    for agent in agents:
        tabq.train(agent, env, steps=7000, seed=0, plan_every=200, masks=False)
    assert Scorer(env).score_agent(agents[0]) >= 7.5
    assert agents[0].table() == agents[1].table()
