"""`tabq.sweep`."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from unittest.mock import Mock

import gymnasium as gym
import joblib
import numpy as np
import pytest
from distributed import Client as DaskClient
from distributed import LocalCluster
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformReward
from pettingzoo.classic.rps import rps
from pytest import approx

import tabq
from tabq.envs import Execution, GridWorld, RepeatedGame, Tabular
from tests.client.sweeps.envs import SeedRewardEnv
from tests.client.training.test_env_contracts import ConstantRewardEnv
from tests.support import games
from tests.support.games import DILEMMA, assign_players, get_export_contents, make_bandit_payoffs, make_zero_sum_payoffs
from tests.support.harness import build_clean_environment
from tests.support.input_paths import run_command

pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")

GRID = {"alpha": [0.1, 0.5], "epsilon": [0.2]}
DECAYING = {"kind": "linear", "start": 1, "end": 0, "over": 100, "per": "step"}
make_dilemma = partial(RepeatedGame, DILEMMA)


@pytest.fixture(scope="module")
def sequential_runs():
    return tabq.sweep(Execution, GRID, 3, 300).runs


def test_a_record_for_each_run_and_an_interval_for_each_setting():
    sweep = tabq.sweep(SeedRewardEnv, GRID, seeds=[1, 2, 6], steps=5)
    assert [(run["alpha"], run["seed"]) for run in sweep.runs] == [(a, s) for a in (0.1, 0.5) for s in (1, 2, 6)]
    assert sweep.runs[2] == {
        "id": "sweep:alpha-0.1:epsilon-0.2:seed-6",
        "alpha": 0.1,
        "epsilon": 0.2,
        "seed": 6,
        "steps": 5,
        "converged_at": None,
        "mean_return": 6,
        "error": None,
    }
    margin = 4.302653 * (7 / 3) ** 0.5  # the variance is 7, and t is from a table
    interval = {"runs": 3, "mean": 3, "low": approx(3 - margin), "high": approx(3 + margin)}
    assert sweep.summary() == [{"alpha": alpha, "epsilon": 0.2} | interval for alpha in (0.1, 0.5)]
    assert sweep.summary("converged_at")[0]["mean"] is None
    with pytest.raises(tabq.InvalidRequest, match="mean_retrun"):
        sweep.summary("mean_retrun")


@pytest.mark.parametrize(("count", "t"), [(1, None), (2, 12.7062), (10, 2.26216), (1001, 1.96234)])
def test_the_interval_uses_students_t(count, t):
    [row] = tabq.Sweep([], [{"mean_return": value} for value in range(count)]).summary()
    assert row["high"] == (t and approx((count - 1) / 2 + t * ((count + 1) / 12) ** 0.5, rel=1e-5))


def test_a_run_equals_train_and_is_stored_with_its_labels(client, name):
    settings = {"gamma": 0.9, "labels": {"author": "me"}}
    [run] = tabq.sweep(GridWorld, {"alpha": [0.5]}, [7], 9000, settings=settings, client=client, name=name).runs
    labels = client.agent(run["id"]).info().settings["labels"]
    assert labels == {"author": "me", "experiment": name, "seed": 7, "alpha": 0.5, "setup": labels["setup"]}
    scores = {"mean_return": 3, "run_steps": 9000}
    expected_learner = tabq.Learner(GridWorld().actions, alpha=0.5, gamma=0.9, labels=labels, scores=scores)
    tabq.train(expected_learner, GridWorld(), 9000, seed=7)
    assert get_export_contents(client.agent(run["id"])) == get_export_contents(expected_learner)


def test_each_player_has_a_learner_and_a_return_of_its_own(client, name):
    game = partial(RepeatedGame, [[[0, 0], [0, 0], [1, 0]], [[0, 0], [1, 1], [2, 6]]], 0)
    sweep = partial(tabq.sweep, game, {}, 1, 10**5, settings={"gamma": 0}, until_stable=500, max_steps=10)
    [run] = sweep(client=client, name=name).runs
    assert (run["returns"], run["mean_return"]) == (assign_players(20, 60), 40)
    assert 500 < run["converged_at"] == run["steps"] < 5000
    stored = {info.id: info.settings for info in client.agents(name + ":")}
    assert {id: (each["actions"], each["labels"]["player"]) for id, each in stored.items()} == {
        f"{name}:seed-0:player_0": (2, "player_0"),
        f"{name}:seed-0:player_1": (3, "player_1"),
    }
    scores = {"mean_return": 60, "converged_at": run["steps"], "run_steps": run["steps"]}
    assert stored[run["id"] + ":player_1"]["scores"] == scores
    assert sweep(client=client, name=name).runs == sweep(name=name).runs == [run]


def test_learners_start_from_the_environments_own_settings(client, name):
    [run] = tabq.sweep(
        partial(gym.make, "CartPole-v1"), {"trace": [0.5]}, 1, 50, eval_episodes=1, client=client, name=name
    ).runs
    settings = client.agent(run["id"]).info().settings
    assert (settings["tilings"], settings["trace"]) == (tabq.settings_for(gym.make("CartPole-v1"))["tilings"], 0.5)


def test_a_mixed_policy_is_scored_as_it_is_played():
    make_pennies = partial(RepeatedGame, make_zero_sum_payoffs([[1, -1], [-1, 1]]), 0)
    [run] = tabq.sweep(make_pennies, {"algorithm": ["wolf_phc"]}, 1, 50_000).runs
    assert run["returns"]["player_0"] == approx(0, abs=20), "greedy play would win or lose all 1,000 rounds"


def test_keep_best_scores_and_stores_the_best_checkpoint(client, name):
    settings = {
        "alpha": 0.5,
        "gamma": 0,
        "epsilon": 0,
        "initial_q": [10, 2.6],
    }  # step 4 changes the greedy action to the worse one
    sweep = partial(
        tabq.sweep, partial(RepeatedGame, make_bandit_payoffs(2, 1), 0), {}, 1, 4, settings=settings, eval_every=3
    )
    assert [sweep(keep_best=keep).runs[0]["mean_return"] for keep in (False, True)] == [1000, 2000]
    sweep(keep_best=True, client=client, name=name)
    assert [info.steps for info in client.agents(name)] == [3]


def test_custom_scores(client, name):
    def score(learner, env, run):
        return {"twice": np.float32(2 * run.mean_return), "undefined": float("nan")}

    for _ in range(2):
        sweep = tabq.sweep(SeedRewardEnv, {}, [1, 3], 5, score=score, client=client, name=name)
        assert sweep.summary("twice")[0]["mean"] == 4
    with pytest.raises(tabq.Error, match="score: must return a dictionary"):
        tabq.sweep(SeedRewardEnv, {}, 1, 5, score=lambda *_: {"seed": 1})


def test_schedules_lists_and_arrays_as_varied_values(client, name):
    grid = {"epsilon": [DECAYING, DECAYING | {"over": 200}, 1e-5], "initial_q": np.array([[0, 1.5]]), "beta": [None]}
    sweep = tabq.sweep(make_dilemma, grid, 1, 10, client=client, name=name)
    assert [(row["epsilon"], row["initial_q"]) for row in sweep.summary()] == [
        (each, [0, 1.5]) for each in grid["epsilon"]
    ]
    stored = client.agent(sweep.runs[0]["id"] + ":player_0").info().settings
    assert json.loads(stored["labels"]["epsilon"]) == stored["epsilon"] == DECAYING
    equivalent_grid = {
        "beta": [None],
        "initial_q": [(0.0, 1.5)],
        "epsilon": [dict(reversed(DECAYING.items())) | {"end": 0.0}],
    }
    assert tabq.sweep(make_dilemma, equivalent_grid, 1, 10, client=client, name=name).runs == sweep.runs[:1]
    assert len(client.agents(name)) == 6


def test_results_do_not_depend_on_n_jobs(sequential_runs):
    assert len({run["mean_return"] for run in sequential_runs}) > 3
    assert tabq.sweep(lambda: Execution(), GRID, 3, 300, n_jobs=2).runs == sequential_runs


def test_a_backend_without_result_streaming(sequential_runs):
    class NonStreamingBackend(joblib.parallel.ThreadingBackend):
        supports_return_generator = False

    with joblib.parallel_config(NonStreamingBackend(), n_jobs=2):
        assert [run for run in tabq.sweep(Execution, GRID, 5, 300).runs if run["seed"] < 3] == sequential_runs


def test_a_dask_cluster_executes_the_runs(sequential_runs, client, name):
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        DaskClient(cluster) as dask,
        joblib.parallel_config(backend="dask"),
    ):
        sweep = tabq.sweep(Execution, GRID, 3, 300, score=lambda *_: {"pid": os.getpid()}, client=client, name=name)
        assert {run.pop("pid") for run in sweep.runs} <= set(dask.run(os.getpid).values())
    assert [run | {"id": 0} for run in sweep.runs] == [run | {"id": 0} for run in sequential_runs]
    assert len(client.agents(name)) == 6


def test_a_failed_run_does_not_lose_the_rest_and_is_tried_again(client, name, monkeypatch):
    failing_seeds, executed_seeds = {1}, []

    def train_or_fail(*arguments, seed, **options):
        if seed in failing_seeds:
            raise ValueError("no such level")
        executed_seeds.append(seed)
        return tabq.train(*arguments, seed=seed, **options)

    monkeypatch.setattr("tabq.sweeps.trial_runner.train", train_or_fail)
    with pytest.warns(RuntimeWarning, match=f"1 of 3 runs failed. The first was {name}:seed-1: ValueError: no such"):
        sweep = tabq.sweep(SeedRewardEnv, {}, 3, 5, client=client, name=name)
    assert [(run["mean_return"], run["error"]) for run in sweep.runs] == [
        (0, None),
        (None, "ValueError: no such level"),
        (2, None),
    ]
    assert (sweep.summary()[0]["runs"], sweep.summary()[0]["mean"]) == (2, 1)
    failing_seeds.clear()
    executed_seeds.clear()
    resumed = tabq.sweep(SeedRewardEnv, {}, 4, 5, client=client, name=name)
    assert (executed_seeds, [run["mean_return"] for run in resumed.runs]) == ([1, 3], [0, 1, 2, 3])


def test_a_run_that_kills_its_process_does_not_lose_the_rest():
    with pytest.warns(RuntimeWarning, match="its process died"):
        sweep = tabq.sweep(partial(SeedRewardEnv, crash_seed=0), {}, 3, 5, n_jobs=2)
    assert [run["mean_return"] for run in sweep.runs] == [None, 1, 2]


def test_a_killed_sweep_resumes_even_between_the_players_of_a_run(service, client, name):
    script = f"""
import os, tabq
class CrashingClient(tabq.Client):
    def push(self, id, *args, **kwargs):
        if id.endswith("seed-1:player_1"):
            os.kill(os.getpid(), 9)
        return super().push(id, *args, **kwargs)
tabq.sweep(lambda: tabq.envs.RepeatedGame({DILEMMA}), {{}}, 3, 500, client=CrashingClient(), name="{name}")
"""
    killed = subprocess.run([sys.executable, "-c", script], env=build_clean_environment(TABQ_URL=service.url))
    assert (killed.returncode, len(client.agents(name))) == (-signal.SIGKILL, 3)
    first = client.agent(f"{name}:seed-0:player_0").history()
    assert (
        tabq.sweep(make_dilemma, {}, 3, 500, client=client, name=name).runs
        == tabq.sweep(make_dilemma, {}, 3, 500, name=name).runs
    )
    assert [info.steps for info in client.agents(name)] == [500] * 6
    assert client.agent(f"{name}:seed-0:player_0").history() == first, "its times show that it was not run again"


def make_lake_factory(**arguments):
    return partial(gym.make, "FrozenLake-v1", **arguments)


@pytest.mark.parametrize(
    ("make_env", "change", "message"),
    [
        (make_lake_factory(), {"steps": 21}, "differs in `steps`"),
        (make_lake_factory(), {"max_steps": 3}, "`max_steps`"),
        (make_lake_factory(), {"settings": {"gamma": 0.5}}, "gamma: the agent has 0.99, not 0.5"),
        (make_lake_factory(), {"score": fmean}, "`score`"),
        (make_lake_factory(), {"make_env": make_lake_factory(is_slippery=False)}, "is_slippery"),
        (make_lake_factory(), {"make_env": lambda: Tabular(make_lake_factory()())}, "environment"),
        (make_dilemma, {"make_env": partial(make_dilemma, memory=2)}, "environment"),
        (make_dilemma, {"make_env": partial(RepeatedGame, np.square(DILEMMA))}, "environment"),
        (Execution, {"make_env": partial(Execution, fill=0.5)}, "environment"),
    ],
)
def test_a_run_with_a_different_setup_is_neither_reused_nor_deleted(client, name, make_env, change, message):
    sweep = partial(tabq.sweep, make_env=make_env, grid={}, seeds=1, steps=20, client=client, name=name)
    first, stored = sweep().runs, client.agents(name)
    with pytest.raises(tabq.Conflict, match=message):
        sweep(seeds=2, **change)
    assert (sweep(steps=20.0).runs, client.agents(name)) == (first, stored)


@dataclass
class Config:
    reward: float


class ConfiguredEnv(ConstantRewardEnv):
    def __init__(self, config):
        super().__init__(length=2)
        self.config, self.token, self.generator = config, os.urandom(8), np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        self.start = int(self.generator.integers(1000))
        return super().reset(seed=seed)


gym.register("Configured-v0", ConfiguredEnv)


def make_env_class(value):
    class LocalEnv(ConstantRewardEnv):
        def step(self, action):
            return 0, value, True, False, {}

    return LocalEnv


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda n: {"make_env": lambda: gym.make("Configured-v0", config=Config(n))}, "ConfiguredEnv.config"),
        (lambda n: {"make_env": lambda: ConfiguredEnv({"prices": np.full(3, n)})}, "ConfiguredEnv.config"),
        (lambda n: {"make_env": lambda: ConstantRewardEnv(n)}, "ConstantRewardEnv.length"),
        (lambda n: {"make_env": lambda: TimeLimit(ConstantRewardEnv(), n)}, "TimeLimit"),
        (
            lambda n: {"make_env": lambda: TransformReward(make_lake_factory()(), lambda reward: n * reward)},
            "TransformReward.func",
        ),
        (lambda n: {"make_env": lambda: rps.parallel_env(max_cycles=n)}, "max_cycles"),
        (lambda n: {"make_env": lambda: SyncVectorEnv([lambda: ConstantRewardEnv(n)])}, "ConstantRewardEnv.length"),
        (lambda n: {"make_env": make_env_class(n)}, "LocalEnv.class"),
        (lambda n: {"make_env": GridWorld, "score": lambda *_: {"value": n}}, "in `score`"),
        (lambda n: {"make_env": GridWorld, "score": [lambda *_: {"a": 1}, lambda *_: {"a": 2}][n - 2]}, "in `score`"),
    ],
)
def test_a_changed_setup_is_refused_by_name(client, name, make_arguments, message):
    sweep = partial(tabq.sweep, grid={}, seeds=1, steps=5, eval_episodes=1, client=client, name=name)
    expected = sweep(**make_arguments(2)).runs
    with pytest.raises(tabq.Conflict, match=message):
        sweep(**make_arguments(3))
    assert sweep(**make_arguments(2)).runs == expected


def test_a_setup_with_cycles_generators_and_an_eval_env_resumes(client, name):
    class Node:
        pass

    generator = np.random.default_rng()

    class GraphEnv(ConstantRewardEnv):
        def __init__(self):
            self.action_space = gym.spaces.Discrete(4)
            self.length, self.nodes = 2, [Node() for _ in range(30)]
            for index, node in enumerate(self.nodes):
                vars(node).update(index=index, neighbours=self.nodes[:], reachable=set(self.nodes))

        def step(self, action):
            generator.random()
            return super().step(action)

    sweep = partial(tabq.sweep, GraphEnv, {}, 1, 5, client=client, name=name)
    assert sweep(eval_env=Tabular(make_lake_factory()())).runs == sweep(eval_env=Tabular(make_lake_factory()())).runs
    with pytest.raises(tabq.Conflict, match="`eval_env`'s"):
        sweep(eval_env=Tabular(make_lake_factory(is_slippery=False)()))


def test_a_changed_variable_of_another_module_is_refused(client, name, monkeypatch):
    sweep = partial(tabq.sweep, GridWorld, {}, 1, 5, score=lambda *_: {"size": len(games.DILEMMA)})
    sweep(client=client, name=name)
    monkeypatch.setattr(games, "DILEMMA", [])
    with pytest.raises(tabq.Conflict, match="`score`"):
        sweep(client=client, name=name)


def test_a_callback_that_keeps_a_log_does_not_change_the_setup(client, name):
    records = []
    for seed_count in (1, 2):
        tabq.sweep(
            SeedRewardEnv, {}, seed_count, 5, callback=lambda each: records.append(each), client=client, name=name
        )
    assert len(records) == 10


def test_the_setup_is_the_same_in_another_process(service, client, name):
    script = f"""
import gymnasium as gym, tabq
from pettingzoo.classic.tictactoe.tictactoe import env
def make_vector():
    return gym.make_vec("Taxi-v4", 2, "async", {{"context": "fork"}})
for index, make_env in enumerate([env, make_vector, lambda: gym.make("CartPole-v1")]):
    score = lambda *_: {{"member": "a" in {{"a", "b", "c"}}}}
    tabq.sweep(make_env, {{}}, 1, 5, eval_episodes=1, score=score, client=tabq.Client(), name=f"{name}-{{index}}")
"""
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], env=build_clean_environment(TABQ_URL=service.url), check=True)
    assert len(client.agents(name)) == 4


@pytest.mark.parametrize("error", [tabq.Unavailable("no reply"), tabq.Conflict("full", "too_many_states")])
def test_results_are_kept_when_storing_fails(client, name, monkeypatch, error):
    monkeypatch.setattr(tabq.Client, "push", Mock(side_effect=error))
    with pytest.warns(RuntimeWarning, match="2 of 2 runs were not stored"):
        sweep = tabq.sweep(SeedRewardEnv, {}, [1, 3], 5, client=client, name=name)
    assert [(run["mean_return"], run["error"][:10]) for run in sweep.runs] == [(1, "not stored"), (3, "not stored")]
    monkeypatch.undo()
    for agent_id, learner in sweep.unstored.items():
        client.push(agent_id, learner)
    assert len(client.agents(name)) == 2
    assert tabq.sweep(SeedRewardEnv, {}, [1, 3], 5, client=client, name=name).summary() == sweep.summary()


@pytest.mark.parametrize("value", ["A", "1.5", [1, "2"], np.ones((2, 2)), {"mean": 1}])
def test_a_non_numeric_score_is_rejected_by_name(value):
    with pytest.raises(tabq.InvalidRequest, match="score: 'grade' must be a number"):
        tabq.sweep(SeedRewardEnv, {}, 1, 5, score=lambda *_: {"grade": value})


def test_an_unrelated_agent_is_not_overwritten(client, name):
    client.create_agent(f"{name}:seed-0", 4)
    with pytest.raises(tabq.Conflict, match="is not this sweep's run"):
        tabq.sweep(GridWorld, {}, 1, 5, client=client, name=name)


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"grid": {"alpha": 0.1}}, "alpha: must be a list"),
        ({"grid": {"epsilon": DECAYING}}, "epsilon: must be a list"),
        ({"grid": {"algorithm": "sarsa"}}, "algorithm: must be a list"),
        ({"grid": {"alpha": []}}, "alpha: must be a list"),
        ({"grid": {"alpha": [1, 1.0]}}, "twice"),
        ({"grid": {"alpha": [0.1, 7]}}, "alpha"),
        ({"grid": {"alhpa": [0.1]}}, "alhpa"),
        ({"grid": [0.1]}, "varied settings"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [0.5]}, "seed"),
        ({"seeds": [None]}, "seed"),
        ({"gamma": 0.9}, "gamma: no such option"),
        ({"seed": 0}, "Give `seeds`"),
        ({"name": "my experiment"}, "name"),
        ({"name": "n" * 125}, "name: too long"),
        ({"client": tabq.Client()}, "name"),
        ({"make_env": GridWorld()}, "a function that makes one"),
        ({"steps": None}, "give `steps` or `episodes`"),
        ({"until_stable": -1}, "until_stable"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(invalid_arguments, message):
    executed_seeds = []
    with pytest.raises(tabq.InvalidRequest, match=message):
        tabq.sweep(
            **{"make_env": partial(SeedRewardEnv, reset_seeds=executed_seeds), "grid": {}, "steps": 5}
            | invalid_arguments
        )
    assert not executed_seeds


def test_the_command_prints_a_table_and_shares_its_runs_with_python(service, client, name):
    command = partial(run_command, service)
    arguments = [
        "sweep",
        name,
        "--env",
        "FrozenLake-v1",
        "--env-arg",
        "is_slippery=false",
        "--tabular",
        "--max-steps",
        50,
    ]
    arguments += ["--vary", "algorithm=sarsa,q_learning", "--vary", f"epsilon=0.1,{json.dumps(DECAYING)}", "--seed", 4]
    arguments += ["--seeds", 2, "--steps", 9000, "--gamma", 0.9, "--set", "initial_q=1", "--jobs", 1]
    table = command(*arguments).stdout.splitlines()
    assert table[0].split() == ["algorithm", "epsilon", "runs", "mean", "return", "95%", "low", "high"]
    assert table[4].split() == ["q_learning", "0.1", "2", "1", "1", "1"]
    sweep = tabq.sweep(
        lambda: Tabular(make_lake_factory(is_slippery=False)()),
        {"algorithm": ["sarsa", "q_learning"], "epsilon": [0.1, DECAYING]},
        [4, 5],
        9000,
        settings={"gamma": 0.9, "initial_q": 1},
        max_steps=50,
        client=client,
        name=name,
    )
    assert json.loads(command(*arguments, "--json").stdout) == {"runs": sweep.runs, "summary": sweep.summary()}
    assert len(client.agents(name)) == 8
    rejected = command(*arguments, "--no-masks")
    assert (rejected.exit_code, f"tabq delete --prefix {name}:" in rejected.stderr) == (1, True)


def test_the_command_lists_the_runs_that_failed(service, name, monkeypatch):
    monkeypatch.setitem(tabq.cli.training._BUILT_IN, "SeedReward", SeedRewardEnv)
    result = run_command(
        service, "sweep", name, "--env", "SeedReward", "--env-arg", "error_seed=1", "--seeds", 3, "--steps", 5, "-j", 1
    )
    assert (result.exit_code, result.stdout.splitlines()[2].split()[:2]) == (1, ["2", "1"])
    assert result.stderr.splitlines()[1:] == [f"{name}:seed-1: ValueError: no such level"]
