"""Times workloads for `benchmarks.regression`, under the interpreter of the checkout that is measured.

It uses only the documented API, so that it runs against any release. For each workload name on standard input, it
runs the workload and prints the elapsed seconds.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tabq

ACTION_COUNT = 6


def generate_columns(row_count: int, state_count: int) -> dict[str, np.ndarray]:
    """Returns a seeded random walk, with an episode end after every 100 transitions."""
    rng = np.random.default_rng(0)
    states = rng.integers(state_count, size=row_count + 1)
    return {
        "state": states[:-1],
        "action": rng.integers(ACTION_COUNT, size=row_count),
        "reward": rng.random(row_count),
        "next_state": states[1:],
        "terminated": np.arange(row_count) % 100 == 99,
    }


def build_workloads(client: tabq.Client, directory: Path) -> dict[str, Callable[[], Any]]:
    """Creates the agents and inputs, and returns the workloads by name."""
    taxi, car = gym.make("Taxi-v4"), gym.make("MountainCar-v0")
    game = tabq.envs.RepeatedGame([[[3, 3], [0, 5]], [[5, 0], [1, 1]]])
    tiled_settings = tabq.settings_for(car)
    columns = generate_columns(10_000, 500)
    rows = [dict(zip(columns, row)) for row in zip(*(column.tolist() for column in columns.values()))]
    log_path = directory / "log.csv"
    log_path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *map(dict.values, rows)]) + "\n")
    train_agent, step_agent, batch_agent = (client.create_agent(id, ACTION_COUNT) for id in ("train", "step", "batch"))
    tick = [{"agent": client.create_agent(f"tick:{n}", ACTION_COUNT).id, "step": rows[n]} for n in range(100)]
    plan_agent = client.create_agent("plan", ACTION_COUNT, remember=True)
    plan_agent.learn(generate_columns(30_000, 3000))

    def train_players(players: Any, env: Any, steps: int) -> None:
        tabq.train(players, env, steps, seed=0, progress=False)

    return {
        "Learner training on Taxi": lambda: train_players(tabq.Learner(ACTION_COUNT), taxi, 10_000),
        "Compiled loop on a repeated game": lambda: train_players(
            {player: tabq.Learner(2) for player in game.possible_agents}, game, 500_000
        ),
        "Training through the service": lambda: train_players(train_agent, taxi, 10_000),
        "Single HTTP step": lambda: [step_agent.step(**row) for row in rows[:100]],
        "Tick of 100 calls": lambda: [client.calls(tick) for _ in range(5)],
        "Batch of 10,000 as arrays": lambda: [batch_agent.learn(columns) for _ in range(10)],
        "Learner step with tiles and traces": lambda: train_players(tabq.Learner(**tiled_settings), car, 3000),
        "plan": plan_agent.plan,
        "fit": lambda: client.fit("fit", log_path, gamma=0.9, progress=False).agent.delete(),
    }


def main() -> None:
    warnings.simplefilter("ignore", tabq.Advice)
    with tempfile.TemporaryDirectory() as directory, tabq.local_server() as url, tabq.Client(url) as client:
        workloads = build_workloads(client, Path(directory))
        print(*workloads, sep="\t", flush=True)
        for line in sys.stdin:
            start_time = time.perf_counter()
            workloads[line.strip()]()
            print(time.perf_counter() - start_time, flush=True)


if __name__ == "__main__":
    main()
