"""The evaluation report of `fit`, against arithmetic and against tasks with exact solutions."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from benchmarks.logged_tasks import compute_true_gain, make_execution_task, make_inventory_task
from tests.docs.test_examples import run_example  # noqa: F401

COLUMNS = ["state", "action", "reward", "next_state", "terminated", "truncated"]


def make_frame(rows, columns=COLUMNS):
    return pd.DataFrame(rows, columns=columns)


# Returns of 1 + 4/2 = 3 and of 1 + 0/2 = 1
GOOD = [("A", "go", 1, "B", False, False), ("B", "go", 4, None, True, False)]
POOR = [("A", "go", 1, "B", False, False), ("B", "quit", 0, None, True, False)]


def test_a_log_without_noise(client, name):
    report = client.fit(name, make_frame((GOOD + POOR) * 50), gamma=0.5).report
    assert (report.logged_value, report.value, report.gain) == approx((2, 3, 1))
    # Each score is 0 or 2: a standard error of 0.1005, times the root of 2, times Student's 1.984.
    assert (report.low, report.high) == approx((1 - 0.282, 1 + 0.282), abs=0.001)
    assert (report.verdict, report.thin) == ("better", [])


def test_a_policy_is_no_better_than_itself(client, name):
    report = client.fit(name, make_frame(GOOD * 20), gamma=0.5).report
    assert (report.gain, report.verdict, report.thin) == (approx(0), "unclear", ["A", "B"])


def test_a_truncated_episode_is_bootstrapped(client, name):
    report = client.fit(name, make_frame([("A", "go", 1, "A", False, True)] * 20), gamma=0.9).report
    assert (report.logged_value, report.value) == approx((10, 10))


def test_durations_and_masks(client, name):
    first, columns = ("A", 0, 1, False, 2, [1, 0]), ["state", "action", "reward", "done", "duration", "mask"]
    rows = [first, ("B", 0, 4, True, 1, [1, 0]), ("B", 1, 8, True, 1, [1, 1]), ("B", 0, 4, True, 1, [1, 1])]
    report = client.fit(name, make_frame(rows * 40, columns), gamma=0.5).report
    assert (report.logged_value, report.value) == approx(((2 + 8 + 4) / 3, (2 + 8 + 8) / 3))


def test_noise_is_not_reported_as_gain(client, name):
    """Every state has two episodes, so a policy that was evaluated on its own data would always win."""
    rows = [(state, action, (state + action) % 2, None, True, False) for state in range(300) for action in (0, 1)]
    assert client.fit(name, make_frame(rows)).report.verdict != "better"


@pytest.mark.parametrize("make_task", [make_execution_task, make_inventory_task])
def test_noisy_logs_against_exact_values(client, name, make_task):
    task, behavior_policy = make_task(noisy=True, good=False)
    gains, covered_count = [], 0
    for seed in range(10):
        log = task.sample_log(behavior_policy, 300, seed)
        result = client.fit(f"{name}:{seed}", log, gamma=task.gamma, actions=behavior_policy.shape[1])
        gains.append(compute_true_gain(task, behavior_policy, result.agent, log))
        covered_count += result.report.low <= gains[-1] <= result.report.high
    assert min(gains) > 0
    assert covered_count >= 8


def test_caution_penalizes_a_single_high_sample(client, name):
    log = make_frame(
        [("A", "steady", reward, None, True, False) for reward in (0, 2) * 50] + [("A", "lucky", 2, None, 1, 0)]
    )
    assert client.fit(name, log).agent.policy() == {"A": "steady"}
    assert client.fit(name + ":plain", log, caution=0).agent.policy() == {"A": "lucky"}


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (GOOD * 9, {}, "it takes 10 episodes"),
        (GOOD[:1] * 20 + GOOD[1:] * 20, {}, "do not start where the one before led"),
        (GOOD * 20, {"weight": "reward", "reward": "reward"}, "weighted rows"),
        (GOOD * 20, {"tried_only": False}, "tried_only"),
        ([("A", "go", 0, "A", False, True)] * 20, {"gamma": 1}, "need not end"),
    ],
)
def test_an_insufficient_log_has_no_report(client, name, rows, options, cause):
    result = client.fit(name, make_frame(rows), **options)
    assert result.report is None
    assert cause in result.notes[-1]


def fit_one_step_log(client, name, bin_count, observes_value):
    """The reward rises with x. Action 1 costs 1, and a policy that observes x takes it mostly where x is high."""
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    action = (rng.random(2000) < (np.where(x < 0.5, 0.1, 0.9) if observes_value else 0.5)).astype(int)
    log = pd.DataFrame({"state": x, "action": action, "reward": 10 * x - action, "terminated": True})
    return client.fit(name, log, bins=[{"low": 0, "high": 1, "count": bin_count}]).report


def test_bins_that_hide_what_the_logged_policy_observed(client, name):
    report = fit_one_step_log(client, name, 1, observes_value=True)
    assert (report.verdict, report.low, report.high) == ("unclear", -np.inf, np.inf)
    assert "state[0] predicts the logged action" in report.cause


@pytest.mark.parametrize(("bin_count", "observes_value"), [(2, True), (1, False)])
def test_bins_that_hide_nothing_from_the_report(client, name, bin_count, observes_value):
    report = fit_one_step_log(client, name, bin_count, observes_value)
    assert (report.verdict, report.cause) == ("better", None)
    assert report.low <= 0.5 <= report.high  # action 1 costs 1, and is logged half of the time


def test_a_thermostat_that_switches_inside_its_bins(invoke_cli, name, tmp_path):
    rng, rows, temperature = np.random.default_rng(0), [], 19.0
    for step in range(4000):
        heat = 2 - (temperature > 19.2) - (temperature > 19.7) if rng.random() > 0.1 else rng.integers(3)
        next_temperature = temperature + 0.3 * (heat - 1) + rng.normal(0, 0.2)
        rows.append((temperature, heat, -abs(next_temperature - 19.5), next_temperature, False, step % 100 == 99))
        temperature = next_temperature
    make_frame(rows).to_csv(tmp_path / "log.csv")
    arguments = tmp_path / "log.csv", "--set", 'bins=[{"edges":[19,19.5,20]}]'
    assert "Cause    Within a bin" in invoke_cli("fit", name, *arguments).stdout
    report = json.loads(invoke_cli("fit", name + ":2", *arguments, "--json").stdout)["report"]
    assert (report["verdict"], report["low"]) == ("unclear", None)


def test_an_append_has_no_report(client, name):
    client.fit(name, make_frame(POOR * 20))
    assert "more than this log" in client.fit(name, make_frame(POOR * 20), append=True).notes[-1]


def test_the_command_prints_the_verdict(invoke_cli, name, tmp_path):
    make_frame((GOOD + POOR) * 25).to_csv(tmp_path / "log.csv")
    output = invoke_cli("fit", name, tmp_path / "log.csv", "--gamma", 0.5).stdout
    assert "The fitted policy is better than the logged one." in output
    assert "Gain     +1 (95% interval" in output
    summary = json.loads(invoke_cli("fit", name + ":2", tmp_path / "log.csv", "--caution", 0, "--json").stdout)
    assert summary["report"]["verdict"] == "better"


def test_logged_orders_example(run_example):  # noqa: F811
    row = run_example("logged_orders", sizes=[500]).loc[500, "cautious"]
    assert row.low <= row.truth <= row.high
    assert row.truth > 0
