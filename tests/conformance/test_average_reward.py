"""The average-reward objective under default schedules, and bounded values under both objectives."""

import io
import json
import math
import random

import gymnasium as gym
import pytest
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.reference import make_transition


def get_advice_codes(agent):
    return [each["code"] for each in agent.info().advice]


def get_largest_value(agent):
    return max(abs(value) for row in agent.rows() for value in row.q)


@pytest.mark.parametrize("night", [0, 1, 960, 1e6, 1e12])
def test_the_rate_of_a_cycle_with_one_long_duration(night):
    learner = tabq.Learner(1, objective="average_reward")
    learner.learn(
        [make_transition(at, 0, 1, (at + 1) % 480, duration=night if at == 479 else 1) for at in range(480)] * 10
    )
    assert learner.info().reward_rate == approx(480 / (479 + night))
    assert get_largest_value(learner) < 2 * 480
    assert get_advice_codes(learner) == []


def run_shop(choose, observe, steps, seed):
    """Three servers, and customers who pay 1 or 8. Every 480th step lasts a night. Returns the reward per step."""
    source, state, total = random.Random(seed), (0, 1, False), 0
    for step in range(1, steps + 1):
        (busy, price, is_closing), action = state, choose(state)
        reward = price if action and busy < 3 else 0
        busy = 0 if is_closing else sum(source.random() > 0.1 for _ in range(busy + bool(reward)))
        next_state = busy, source.choice([1, 8]), step % 480 == 479
        observe(state, action, reward, next_state, duration=960 if is_closing else 1)
        state, total = next_state, total + reward
    return total / steps


@pytest.mark.parametrize("seed", range(3))
def test_a_queue_with_a_night_earns_nearly_as_much_as_the_threshold_rule(seed):
    def evaluate(choose):
        return run_shop(choose, lambda *_, **__: None, 10_000, 99)

    learner = tabq.Learner(2, objective="average_reward")
    with learner.actor(seed=seed) as actor:
        run_shop(actor.act, actor.observe, 50_000, seed)
    assert evaluate(dict(learner.policy()).get) > 0.9 * evaluate(lambda state: state[1] == 8)


def test_pendulum_without_episodes_swings_up():
    env = gym.make("Pendulum-v1").unwrapped
    bins = [{"low": -math.pi, "high": math.pi, "count": 12}, {"low": -8, "high": 8, "count": 12}]
    learner, rewards = tabq.Learner([-2, -1, 0, 1, 2], bins=bins, tilings=8, objective="average_reward"), []

    def observe():
        return [(env.state[0] + math.pi) % (2 * math.pi) - math.pi, env.state[1]]

    env.reset(seed=0)
    with learner.actor(seed=0) as actor:
        for step in range(82_000):
            state = observe()
            action = actor.act(state, greedy=step >= 80_000)
            rewards.append(env.step([action])[1])
            if step < 80_000:
                actor.observe(state, action, rewards[-1], observe())
    assert sum(rewards[-2000:]) / 2000 > -0.2
    assert min(rewards) <= learner.info().reward_rate <= 0


def make_walk(source, count, state_count, draw_reward, draw_duration):
    states = [source.randrange(state_count) for _ in range(count + 1)]
    actions = [source.randrange(2) for _ in states]
    return {
        "state": states[:-1],
        "action": actions[:-1],
        "next_state": states[1:],
        "next_action": actions[1:],
        "reward": [draw_reward() for _ in range(count)],
        "duration": [draw_duration() for _ in range(count)],
    }


@pytest.mark.parametrize("trace", [0.99, 1])
@pytest.mark.parametrize("state_count", [3, 20, 200])
def test_sarsa_with_a_long_trace_stays_bounded(trace, state_count):
    source, learner = random.Random(0), tabq.Learner(2, objective="average_reward", algorithm="sarsa", trace=trace)
    learner.learn(make_walk(source, 20_000, state_count, source.random, lambda: 1))
    assert learner.info().reward_rate == approx(0.5, abs=0.02)
    assert get_largest_value(learner) < 100


@pytest.mark.parametrize("objective", ["discounted", "average_reward"])
@pytest.mark.parametrize("seed", range(40))
def test_default_settings_stay_bounded_for_any_spread_of_rewards_and_durations(objective, seed):
    source = random.Random(seed)

    def make_sampler(signs):
        scale, decades, outlier_rate = (source.choice(each) for each in ([1e-6, 1, 1e6], [0, 3, 9], [0.001, 0.05, 1]))
        return lambda: (
            source.choice(signs) * scale * 10 ** (source.uniform(-1, 1) * decades * (source.random() < outlier_rate))
        )

    signs, learner = source.choice([[1], [-1], [-1, 1]]), tabq.Learner(2, objective=objective)
    walk = make_walk(source, 4000, source.choice([1, 5, 300]), make_sampler(signs), make_sampler([1]))
    learner.learn(walk)
    pairs = list(zip(walk["reward"], walk["duration"]))
    if objective == "discounted":
        bound = max(abs(reward) / -math.expm1(duration * math.log(0.99)) for reward, duration in pairs)
    else:
        bound = 2 * sum(map(abs, walk["reward"]))  # all rewards, and the same again as the cost of time
        rates = [reward / duration for reward, duration in pairs]
        assert min(rates) - 1e-9 * abs(min(rates)) <= learner.info().reward_rate <= max(rates) + 1e-9 * abs(max(rates))
    assert get_largest_value(learner) <= bound * (1 + 1e-6)
    assert "diverging" not in get_advice_codes(learner)


@pytest.mark.parametrize("objective", ["discounted", "average_reward"])
def test_values_beyond_the_rewards_raise_advice_unless_they_were_set(objective):
    learner = tabq.Learner(1, objective=objective, alpha=0.5)
    learner.step("A", 0, 1, "A")
    head, row, end = input_paths.export_to_bytes(learner).splitlines()
    row = json.dumps(json.loads(row) | {"q": [1e9]}).encode()
    diverged = tabq.load(io.BytesIO(b"\n".join([head, row, end])))
    learner.set_q({"A": [1e9]})
    for each in learner, diverged:
        each.step("A", 0, 1, "A")
    assert (get_advice_codes(learner), get_advice_codes(diverged)) == ([], ["diverging"])
