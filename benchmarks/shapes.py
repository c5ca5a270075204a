"""tabq's own cost per step for each kind of state, rule and option, in `train`, `learn` and `step`."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

import tabq
from benchmarks.harness import BenchmarkContext, print_table, time_interleaved

STATES, TRAIN_STEPS, ROUNDS = 500, 10_000, 5
_BINS = [{"low": 0, "high": 1, "count": 5}] * 4


def _make_board(n: int, shape: tuple[int, ...], values: int = 2) -> Any:
    return np.random.default_rng(n).integers(values, size=shape, dtype=np.int8)


def _make_point(n: int) -> Any:
    return np.random.default_rng(n).random(4, np.float32)


@dataclass
class Shape:
    make_state: Callable[[int], Any] = int
    settings: dict[str, Any] = field(default_factory=dict)
    actions: int = 6
    masked: bool = False


SHAPES = {
    "integer states, 6 actions, the defaults": Shape(),
    "text states": Shape(lambda n: f"room {n}, holding the key"),
    "tuple states": Shape(lambda n: (n // 25, n // 5 % 5, n % 5)),
    "dictionary states": Shape(lambda n: {"level": n // 25, "index": n % 25}),
    "3x3x2 boards": Shape(lambda n: _make_board(n, (3, 3, 2))),
    "8x8 boards": Shape(lambda n: _make_board(n, (8, 8), 3)),
    "4 binned dimensions": Shape(_make_point, {"bins": _BINS}),
    "bins by field": Shape(lambda n: {"class": "abc"[n % 3], "price": n / 7}, {"bins": {"price": {"width": 5}}}),
    "4 dimensions, 16 tilings": Shape(_make_point, {"bins": _BINS, "tilings": 16}),
    "the same, with `trace` 0.9": Shape(_make_point, {"bins": _BINS, "tilings": 16, "trace": 0.9}),
    "masks": Shape(masked=True),
    "2 actions": Shape(actions=2),
    "100 actions": Shape(actions=100),
    "1,000 actions": Shape(actions=1000),
    "Double Q": Shape(settings={"algorithm": "double_q"}),
    "Expected SARSA": Shape(settings={"algorithm": "expected_sarsa"}),
    "SARSA with `trace` 0.9": Shape(settings={"algorithm": "sarsa", "trace": 0.9}),
    "WoLF-PHC": Shape(settings={"algorithm": "wolf_phc"}),
    "average reward": Shape(settings={"objective": "average_reward"}),
    "UCB": Shape(settings={"policy": "ucb"}),
    "hysteretic": Shape(settings={"beta": 0.01}),
    "softmax": Shape(settings={"policy": "softmax"}),
    "`tried_only`": Shape(settings={"tried_only": True}),
    "`remember`": Shape(settings={"remember": True}),
}


class PrecomputedEnv:
    """An environment of negligible cost, so that tabq dominates the timing. Each action has 3 outcomes."""

    def __init__(self, shape: Shape) -> None:
        infos = [
            {"action_mask": _make_board(n, (shape.actions,)) | np.eye(shape.actions, dtype=np.int8)[0]}
            for n in range(STATES)
        ]
        self.results = [
            (shape.make_state(n), n % 7 - 3.0, n % 100 == 99, False, infos[n] if shape.masked else {})
            for n in range(STATES)
        ]
        self.random, self.state_index = random.Random(0).random, 0

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        self.state_index = int(self.random() * STATES)
        return self.results[self.state_index][0], self.results[self.state_index][4]

    def step(self, action: int) -> Any:
        self.state_index = (self.state_index * 7 + action * 31 + int(self.random() * 3)) % STATES
        return self.results[self.state_index]

    def sample_log(self, count: int) -> list[dict[str, Any]]:
        transitions, state = [], self.reset()[0]
        for _ in range(count):
            next_state, reward, terminated, _, info = self.step(0)
            end_fields = {"terminated": terminated} | ({"next_mask": info["action_mask"]} if info else {})
            transition = {"state": state, "action": 0, "reward": reward, "next_state": next_state, "next_action": 0}
            transitions.append(transition | end_fields)
            state = next_state
        return transitions


def _build_workloads(bench: BenchmarkContext, index: int, shape: Shape) -> dict[str, Callable[[], Any]]:
    env, agent = PrecomputedEnv(shape), bench.create_agent(shape.actions, f"shape:{index}", **shape.settings)
    learner, log = tabq.Learner(shape.actions, **shape.settings), env.sample_log(10_000)
    columns = {field: [each[field] for each in log] for field in log[0]}
    return {
        "environment": lambda: [env.step(0) for _ in range(TRAIN_STEPS)],
        "train": lambda: tabq.train(agent, env, TRAIN_STEPS, progress=False),
        "learner": lambda: tabq.train(learner, env, TRAIN_STEPS, progress=False),
        "learn": lambda: agent.learn(columns),
        "step": lambda: [agent.step(**each) for each in log[:50]],
    }


def run_suite(bench: BenchmarkContext) -> None:
    workloads = {
        (name, path): workload
        for index, (name, shape) in enumerate(SHAPES.items())
        for path, workload in _build_workloads(bench, index, shape).items()
    }
    timings = time_interleaved(workloads, ROUNDS)

    def compute_step_microseconds(name: str, path: str, steps: int) -> float:
        env_timings = timings[name, "environment"] if path in ("train", "learner") else [0.0] * ROUNDS
        return 1e6 * median(total - overhead for total, overhead in zip(timings[name, path], env_timings)) / steps

    paths = {"learner": TRAIN_STEPS, "train": TRAIN_STEPS, "learn": 10_000, "step": 50}
    print_table(
        f"Microseconds per step, with the environment's own time taken off: median of {ROUNDS} rounds",
        ["Case", "`train`, a learner", "`train`, the service", "`learn`, 10,000 as columns", "`step`"],
        [[name, *(compute_step_microseconds(name, *path) for path in paths.items())] for name in SHAPES],
    )
