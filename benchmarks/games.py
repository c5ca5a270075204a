"""The pricing game of examples/algorithmic_pricing.py against its peers, pools, and WoLF-PHC. Needs Linux."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import tabq
from benchmarks import game_peers
from benchmarks.harness import BenchmarkContext, compute_median_ratio, print_table, read_cpu_seconds
from examples.algorithmic_pricing import PRICES, SETTINGS, make_market

PERIODS, ROUNDS = 2_000_000, 5
JAX_BATCHES = 4, 16, 64  # batch sizes; PERIODS is divided among the runs, as JAX's cost per period is constant
POOL_STEPS, POOL_SIZE = 50_000, 20
SEEDS, WOLF_STEPS = 20, (100_000, 200_000, 400_000)
ZERO_SUM = {  # the first player's payoffs, and each player's equilibrium
    "Matching pennies": ([[1, -1], [-1, 1]], [[1 / 2] * 2] * 2),
    "Rock-paper-scissors": ([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], [[1 / 3] * 3] * 2),
    "Unequal pennies": ([[3, -1], [-2, 1]], [[3 / 7, 4 / 7], [2 / 7, 5 / 7]]),
    "Rock wins double": ([[0, -1, 2], [1, 0, -1], [-2, 1, 0]], [[1 / 4, 1 / 2, 1 / 4]] * 2),
}


def run_suite(bench: BenchmarkContext) -> None:
    warnings.simplefilter("ignore", tabq.Advice)
    _measure_pricing(bench)
    _measure_pools()
    _measure_equilibria()


def _time_cpu_interleaved(workloads: Mapping[Any, Callable[[], Any]], other_pids: list[int]) -> dict[Any, list[float]]:
    """Returns the CPU seconds of this process and `other_pids` per round, after one warm-up round."""
    timings: dict[Any, list[float]] = {name: [] for name in workloads}
    for _ in range(ROUNDS + 1):
        for name, workload in workloads.items():
            start_time = time.process_time() + read_cpu_seconds(other_pids)
            workload()
            timings[name].append(time.process_time() + read_cpu_seconds(other_pids) - start_time)
    return {name: timings[1:] for name, timings in timings.items()}


def _measure_pricing(bench: BenchmarkContext) -> None:
    def train_with_tabq(create_firm: Callable[[str], Any]) -> None:
        game = make_market()
        firms = {name: create_firm(name) for name in game.possible_agents}
        tabq.train(firms, game, PERIODS, until_stable=PERIODS, seed=0, progress=False)

    jax = {
        f"JAX vmap, {runs} runs": partial(game_peers.run_jax_batch, PERIODS // runs, runs, 0) for runs in JAX_BATCHES
    }
    workloads = {
        "numba, plain": partial(game_peers.run_plain_numba, PERIODS, 0),
        "numba, tuned": partial(game_peers.run_tuned_numba, PERIODS, 0),
        **jax,
        "tabq, learners": partial(train_with_tabq, lambda _: tabq.Learner(len(PRICES), **SETTINGS)),
        "tabq, agents": partial(train_with_tabq, lambda name: bench.create_agent(len(PRICES), name, **SETTINGS)),
    }
    timings = _time_cpu_interleaved(workloads, [*bench.service.list_worker_pids(), bench.store.process.pid])
    peers = ["numba, plain", "numba, tuned", min(jax, key=lambda name: median(timings[name]))]
    print_table(
        f"Two firms, 15 prices: median of {ROUNDS} runs of {PERIODS:,} periods. The service's and Redis's CPU count",
        ["Loop", "Periods per CPU second", "/ plain numba", "/ tuned numba", "/ best JAX"],
        [
            [name, PERIODS / median(cpu_times), *(compute_median_ratio(timings[peer], cpu_times) for peer in peers)]
            for name, cpu_times in timings.items()
        ],
    )


def _measure_pools() -> None:
    class UncompiledGame(tabq.envs.RepeatedGame):
        def step(self, actions: Any) -> Any:
            return super().step(actions)

    rows, game = [], make_market()
    learner = tabq.Learner(len(PRICES), **SETTINGS)
    pool = tabq.Pool(learner.fork(frozen=True) for _ in range(POOL_SIZE))
    for loop, env, length, steps in [
        ("Stepped", UncompiledGame(game.payoffs), 10, POOL_STEPS),
        *(("Compiled", game, length, min(2000 * length, PERIODS)) for length in (10, 100, 1000)),
    ]:
        play = partial(tabq.train, env=env, steps=steps, max_steps=length, seed=0, progress=False)
        pooled = {"player_0": learner, "player_1": pool}
        timings = _time_cpu_interleaved({"plain": partial(play, learner), "pool": partial(play, pooled)}, [])
        rates = [steps / median(each) for each in timings.values()]
        rows.append([loop, length, *rates, compute_median_ratio(timings["pool"], timings["plain"])])
    header = ["Loop", "Steps in a game", "Plain self-play", f"Against a pool of {POOL_SIZE}", "Times the cost"]
    print_table("Self-play in that game: steps per CPU second", header, rows)


def _measure_equilibria() -> None:
    def iter_policy_errors(matrix: Any, equilibrium: Any, seed: int) -> Iterator[float]:
        game = tabq.envs.RepeatedGame(np.stack([matrix, np.negative(matrix)], axis=-1), memory=0)
        players = {name: tabq.Learner(len(matrix), algorithm="wolf_phc") for name in game.possible_agents}
        for steps in np.diff(WOLF_STEPS, prepend=0):
            tabq.train(players, game, steps, seed=seed, progress=False)
            probabilities = [player.fork(frozen=True).probabilities(0) for player in players.values()]
            yield np.abs(np.subtract(probabilities, equilibrium)).max()

    rows = [
        [name, *np.max([list(iter_policy_errors(*game, seed)) for seed in range(100, 100 + SEEDS)], axis=0)]
        for name, game in ZERO_SUM.items()
    ]
    header = ["Game", *(f"{steps:,} rounds" for steps in WOLF_STEPS)]
    print_table(
        f"WoLF-PHC's defaults: the largest error in any probability, in the worst of {SEEDS} seeds", header, rows
    )
