"""Quick versions of the examples. docs/examples.md has the full results."""

import runpy

import pytest

import tabq
from tests.support.harness import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run_example(service, client, monkeypatch):
    """`run_example(script, **sizes)` returns the script's table, and checks that it left no agent behind."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("TABQ_URL", service.url)

    def run_script(script, **sizes):
        namespace = runpy.run_path(EXAMPLES / f"{script}.py")
        table = namespace["run_experiment"](**sizes)
        namespace["print_table"](table)
        assert client.agents(namespace["PREFIX"]) == []
        return table

    return run_script


def test_without_a_url_an_example_starts_its_own_service(monkeypatch):
    monkeypatch.delenv("TABQ_URL", raising=False)
    with runpy.run_path(EXAMPLES / "common.py")["open_client"]("example:") as client:
        assert client.agents() == []


def compute_epsilon_greedy_return(env, epsilon):
    """The exact mean return of the grid world's best policy when it still explores."""
    best = {state: q.index(max(q)) for state, q in tabq.solve(env, gamma=0.9).items()}
    values = dict.fromkeys(best, 0.0)
    for _ in range(200):
        for state, outcomes in env.task.transitions.items():
            values[state] = sum(
                (epsilon / 4 + (1 - epsilon) * (action == best[state]))
                * (reward + (0 if terminated else values[next_state]))
                for action, [(_, next_state, reward, terminated)] in outcomes.items()
            )
    return values[0, 0]


def test_optimism_or_a_decaying_epsilon_finds_the_goal(run_example):
    table = run_example("exploration", seeds=1)
    returns = table["last 200 episodes"]
    assert returns["0", "optimistic"] == returns["decaying", "optimistic"] == returns["decaying", "pessimistic"] == 3
    assert table["found the goal"]["0", "pessimistic"] == 0
    exact = compute_epsilon_greedy_return(tabq.envs.GridWorld(), 0.1)
    assert exact == pytest.approx(2.19, abs=0.005)
    assert returns["0.1", "optimistic"] == pytest.approx(exact, abs=0.4)
    assert table["greedy return"]["0.1", "optimistic"] == 3


def test_a_generous_fill_model_inflates_earlier_decisions(run_example):
    table = run_example("execution", steps=50_000)
    for market in ("true", "generous"):
        assert list(table[market, "learned"]) == pytest.approx(list(table[market, "exact"]), abs=0.1)
    error = table["generous", "error"]
    assert error[1, "wait"] == pytest.approx(0, abs=0.01), "no passive order can follow"
    assert error[5, "wait"] == pytest.approx(0.42, abs=0.02)


def test_q_learning_is_greedy_optimal_and_sarsa_has_higher_online_return(run_example):
    table = run_example("cliff_walking", seeds=4)
    online = table["online, episodes 101 to 500"]
    assert table["greedy return"]["q_learning"] == -13
    assert online["q_learning"] == pytest.approx(-50, abs=8)
    assert online["expected_sarsa"] > -25
    assert online["q_learning"] + 10 < online["sarsa"] < online["expected_sarsa"]


def test_double_q_avoids_the_maximisation_bias(run_example):
    early = run_example("maximisation_bias", seeds=80).loc[15:30].mean()
    assert early["q_learning"] > 0.9
    assert early["double_q"] < 0.35


def test_only_hysteretic_learners_reach_the_optimal_payoff(run_example):
    optimal_counts = run_example("climbing_game", seeds=10)[11]
    assert optimal_counts["hysteretic"] >= 9
    assert optimal_counts["independent"] <= 1


def test_self_play_loses_at_most_one_game_in_a_hundred(run_example):
    table = run_example("tic_tac_toe", training_games=20_000, test_games=1000)
    assert table["% lost"].max() <= 1
    assert table["% won"].min() > 80


def test_optimistic_learners_cooperate_first_and_myopic_learners_defect(run_example):
    curves = run_example("prisoners_dilemma", seeds=3, rounds=500)
    assert curves["far-sighted, optimistic"].iloc[0] > 0.6
    assert curves["myopic"].iloc[-1] < 0.15


def test_tiles_and_traces_solve_mountain_car_and_plain_bins_do_not(run_example):
    result = run_example("mountain_car", seeds=1, steps=40_000).loc[0]
    assert result["bins"] < -170
    assert result["settings_for"] > -125


def test_average_reward_is_near_optimal_in_any_time_unit(run_example):
    rates = run_example("admission_queue", seeds=1, hours=5000)[0]
    best = rates["the optimum"]
    assert rates["average_reward, in hours"] == rates["average_reward, in seconds"] > 0.95 * best
    assert max(rates["admit what pays"], rates["discounted, in seconds"]) < 0.8 * best
