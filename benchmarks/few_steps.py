"""The real steps that `dyna_q` needs, with no setting but the actions and the objective."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import pairwise, product
from statistics import mean, median
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tabq
from benchmarks import few_step_tasks as tasks
from benchmarks.harness import BenchmarkContext, print_table
from benchmarks.planning import count_steps_to_threshold, iter_q_tables
from tests.support.scoring import THRESHOLDS, Scorer

SEEDS, FEW_SEEDS, EVALUATION_SEED = range(10), range(3), 1000
EPISODES, RATE_STEPS = 100, 20_000  # of an evaluation, in a task that ends and in one that does not


class Task(NamedTuple):
    make_env: Callable[[], Any]
    steps: int
    target: float = 0
    objective: str = "discounted"


def limit_steps(simulator: type[tasks.Simulator]) -> Any:
    return gym.wrappers.TimeLimit(simulator(), 300)


CONTROL = {
    "CartPole": Task(partial(gym.make, "CartPole-v1"), 5000, 475),
    "Acrobot": Task(partial(gym.make, "Acrobot-v1"), 10_000, -100),
    "MountainCar": Task(partial(gym.make, "MountainCar-v0"), 10_000, -115),
    "Pendulum": Task(partial(tasks.discretize_actions, "Pendulum-v1", [-2, -1, 0, 1, 2]), 5000, -200),
    "MountainCarContinuous": Task(
        partial(tasks.discretize_actions, "MountainCarContinuous-v0", [-1, -0.5, 0, 0.5, 1]), 20_000, 90
    ),
}
NOISY = {
    each.__name__: Task(each, 10_000, 0, "average_reward") for each in (tasks.Battery, tasks.Routing, tasks.Inventory)
}
UNTUNED = {
    "Puddle": Task(partial(limit_steps, tasks.Puddle), 10_000),
    "Landing": Task(partial(limit_steps, tasks.Landing), 10_000),
    "Maintenance": Task(tasks.Maintenance, 10_000, 0, "average_reward"),
}


def evaluate(learner: tabq.Learner, task: Task, episode_count: int = EPISODES) -> float:
    """Return the greedy policy's mean return or, in a task that never ends, its mean reward."""
    if task.objective == "discounted":
        return tabq.evaluate(learner, task.make_env(), episode_count, seed=EVALUATION_SEED, progress=False).mean_return
    return (
        tabq.evaluate(
            learner, task.make_env(), 1, seed=EVALUATION_SEED, max_steps=RATE_STEPS, progress=False
        ).mean_return
        / RATE_STEPS
    )


def train(
    task: Task, seed: int, checkpoints: Iterable[int], episode_count: int = EPISODES, **settings: Any
) -> list[Any]:
    """Return, at each checkpoint, the evaluation, the reward per step while learning, and the CPU seconds so far."""
    env, results, cpu_seconds = task.make_env(), [], 0.0
    learner = tabq.Learner(
        int(env.action_space.n), **(settings or {"algorithm": "dyna_q", "objective": task.objective})
    )
    for start, end in pairwise([0, *checkpoints]):
        cpu_seconds -= time.process_time()
        tabq.train(learner, env, end - start, seed=seed, progress=False)
        cpu_seconds += time.process_time()
        results.append((evaluate(learner, task, episode_count), learner.info().total_reward / end, cpu_seconds))
    return results


def measure_control() -> None:
    rows = []
    for name, task in CONTROL.items():
        scores, earned, cpu_seconds = zip(*(train(task, seed, [task.steps])[0] for seed in SEEDS))
        near_count = sum(score >= task.target - 0.1 * abs(task.target) for score in scores)
        rows.append(
            [
                name,
                task.steps,
                task.target,
                median(scores),
                min(scores),
                near_count,
                median(earned),
                median(cpu_seconds),
            ]
        )
    header = ["Task", "Steps", "Target", "Median", "Worst", "Within 10%", "Reward per step", "CPU seconds"]
    print_table(f"Greedy return, {len(SEEDS)} seeds", header, rows)


def measure_later_steps() -> None:
    rows = []
    for name, task in CONTROL.items():
        runs = [train(task, seed, [2 * task.steps, 5 * task.steps], 30) for seed in FEW_SEEDS]
        rows.append([name, *(summary(run[index][0] for run in runs) for index in (0, 1) for summary in (median, min))])
    print_table(f"Later, {len(FEW_SEEDS)} seeds", ["Task", "Twice the steps", "Worst", "Five times", "Worst"], rows)


def measure_variants() -> None:
    def measure(task: Task, variant: str) -> float:
        task = task._replace(make_env=lambda make=task.make_env: tasks.transform_states(make(), variant))
        return median(train(task, seed, [task.steps * (1 + (variant == "noise"))], 30)[0][0] for seed in FEW_SEEDS)

    rows = [[name, *(measure(task, each) for each in ("units", "constant", "noise"))] for name, task in CONTROL.items()]
    header = ["Task", "Other units, offsets and order", "A constant field", "A noise field, twice the steps"]
    print_table(f"Other states, median of {len(FEW_SEEDS)} seeds", header, rows)


def measure_against_plain(named_tasks: dict[str, Task]) -> None:
    """Plain Q-learning gets the best of several tile widths and objectives, chosen after 100,000 steps on one seed."""
    rows = []
    for name, task in named_tasks.items():
        recipe = tabq.settings_for(task.make_env())
        widths = [each["width"] for each in recipe["bins"]] if "bins" in recipe else [4, 2, 2]
        horizons = [
            {"gamma": 0.9},
            {"gamma": 0.99},
            *[{"objective": task.objective}] * (task.objective != "discounted"),
        ]
        candidates = [
            {"bins": [{"width": width * factor} for width in widths], "tilings": 16, **horizon}
            for factor, horizon in product((1, 2), horizons)
        ]
        best = max(candidates, key=lambda settings: train(task, 0, [100_000], **settings)[0][0])
        plain = [train(task, seed, [10_000, 100_000], **best) for seed in FEW_SEEDS]
        scores, earned, _ = zip(*(train(task, seed, [task.steps])[0] for seed in SEEDS))
        plain_scores = [median(run[index][0] for run in plain) for index in (0, 1)]
        rows.append(
            [name, median(scores), min(scores), *plain_scores, median(earned), median(run[0][1] for run in plain)]
        )
    header = ["Task", "dyna_q, 10,000", "Worst", "Plain, 10,000", "Plain, 100,000", "Earned, dyna_q", "Earned, plain"]
    print_table(f"Against plain Q-learning: {len(SEEDS)} seeds, and {len(FEW_SEEDS)} for plain", header, rows)


def measure_discrete() -> None:
    def count_steps(name: str, seed: int, **settings: Any) -> int:
        env = gym.make(name)
        with closing(
            iter_q_tables(tabq.Learner(env.action_space.n, **settings), env, seed, "remember" in settings)
        ) as tables:
            return count_steps_to_threshold(THRESHOLDS[name], Scorer(env), tables)

    contenders = {"algorithm": "dyna_q"}, {"remember": True}
    rows = [
        [name, *(round(median(count_steps(name, seed, **each) for seed in SEEDS)) for each in contenders)]
        for name in ("Taxi-v4", "FrozenLake8x8-v1")
    ]
    print_table("Steps to a near-optimal policy", ["Task", "dyna_q", "remember, with a plan every 100"], rows)


def measure_change() -> None:
    def make_reversed() -> tasks.Thermostat:
        env = tasks.Thermostat()
        env.is_reversed = True
        return env

    def count_steps(seed: int, **settings: Any) -> int:
        learner = tabq.Learner(5, **settings)
        tabq.train(learner, tasks.Thermostat(), 5000, seed=seed, progress=False)
        for steps in range(250, 20_001, 250):
            tabq.train(learner, make_reversed(), 250, seed=seed, progress=False)
            if (
                tabq.evaluate(learner, make_reversed(), 1, seed=0, max_steps=2000, progress=False).mean_return
                >= 0.95 * optimum
            ):
                return steps
        return 20_000

    env = make_reversed()  # the optimal action brings the expected temperature nearest to 20
    env.reset(seed=0)
    optimum = sum(env.step(min(4, max(0, round(2 + (0.9 * env.temperature - 18.4) / 0.8))))[1] for _ in range(2000))
    contenders = {"dyna_q": {"algorithm": "dyna_q"}} | {
        f"Plain, gamma {gamma}": {"bins": [{"width": 1}], "tilings": 16, "gamma": gamma} for gamma in (0.5, 0.9, 0.99)
    }
    rows = [
        [name, round(median(count_steps(seed, **settings) for seed in SEEDS))] for name, settings in contenders.items()
    ]
    print_table(
        "Steps to 95% of the optimum, after a thermostat's actions are reversed at step 5,000", ["Agent", "Steps"], rows
    )


def measure_latency(bench: BenchmarkContext) -> None:
    """Steps of Acrobot, whose tables are the largest, over HTTP, in turn with those of a plain agent."""

    def time_steps(agent: tabq.Agent, step_count: int) -> list[Any]:
        env, plain, seconds = gym.make("Acrobot-v1"), bench.client.create_agent("plain", 3, replace=True), []
        state, action = env.reset(seed=0)[0], 0
        for index in range(step_count):
            next_state, reward, terminated, truncated, _ = env.step(action)
            start = time.perf_counter()
            plain.step(index % 500, action, reward, (index + 1) % 500)
            middle = time.perf_counter()
            action = agent.step(state, action, reward, next_state, terminated, truncated).next_action or 0
            seconds.append((middle - start, time.perf_counter() - middle))
            state = env.reset()[0] if terminated or truncated else next_state
        plain_ms, dyna_ms = 1000 * np.array(seconds).T
        return [
            float(each)
            for each in (median(plain_ms), median(dyna_ms) / median(plain_ms), mean(dyna_ms - plain_ms), max(dyna_ms))
        ]

    agent = bench.client.create_agent("dyna", 3, algorithm="dyna_q", replace=True)
    rows = [["The first 10,000 steps", *time_steps(agent, 10_000)]]
    experience = agent.experience()
    for _ in range(9):
        agent.learn(experience)
    rows.append(["10,000 steps at full capacity", *time_steps(agent, 10_000)])
    header = ["Run", "Median plain step, ms", "Median ratio", "Mean extra ms", "Longest step, ms"]
    print_table("One `step` over HTTP", header, rows)
    stored_bytes = bench.store.client.memory_usage("tabq:{dyna}:experience", samples=0)
    print(f"\nRedis holds {stored_bytes / 100_000:.0f} bytes for each transition of six numbers.")


def run_suite(bench: BenchmarkContext) -> None:
    measure_control()
    measure_later_steps()
    measure_variants()
    measure_against_plain(NOISY)
    measure_against_plain(UNTUNED)
    measure_discrete()
    measure_change()
    measure_latency(bench)
