"""Seeded transitions."""

import csv
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import tabq


def generate_trajectory(
    count: int, states: int, actions: int = 6, make_state: Callable[[int], Any] = int
) -> list[dict[str, Any]]:
    """Each next state is uniformly random, which is the worst case for the rows that a batch touches."""
    rng = random.Random(0)
    path = [make_state(rng.randrange(states)) for _ in range(count + 1)]
    return [
        {"state": state, "action": rng.randrange(actions), "reward": rng.random(), "next_state": next_state}
        for state, next_state in pairwise(path)
    ]


def generate_all_pairs(states: int, actions: int) -> Iterator[dict[str, Any]]:
    """Yields one transition per state-action pair. None terminates, so convergence is as slow as gamma allows."""
    rng = random.Random(0)
    for state in range(states):
        for action in range(actions):
            yield {"state": state, "action": action, "reward": rng.random(), "next_state": rng.randrange(states)}


def learn_in_batches(agent: tabq.Agent, transitions: Iterator[dict[str, Any]]) -> tabq.Agent:
    while batch := list(islice(transitions, 10_000)):
        agent.learn(batch)
    return agent


def write_log(path: Path, transitions: Iterable[dict[str, Any]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["state", "action", "reward", "next_state"])
        writer.writerows(each.values() for each in transitions)
