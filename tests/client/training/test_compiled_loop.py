"""The compiled loop and the Python loop produce equal tables."""

import re
import signal
import threading
import tracemalloc
from functools import partial, wraps

import gymnasium as gym
import numpy as np
import pytest

import tabq
from tabq.envs import RepeatedGame, Tabular
from tests.support.games import DILEMMA, assign_players, force_stepped_loop, get_export_contents, make_bandit_payoffs
from tests.support.reference import get_learned_rows, run_reference_loop

pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")

DECAYING = {"kind": "exponential", "start": 1, "end": 0.01, "factor": 0.995, "per": "step"}
KINDS = [
    {},
    {"alpha": 0.3, "epsilon": DECAYING, "initial_q": 2},
    {"algorithm": "double_q"},
    {"algorithm": "expected_sarsa"},
    {"algorithm": "sarsa"},
    {"algorithm": "sarsa", "trace": 0.8},
    {"algorithm": "wolf_phc"},
    {"trace": 0.7},
    {"policy": "softmax"},
    {"policy": "ucb"},
    {"beta": 0.01},
    {"objective": "average_reward"},
    {"tried_only": True},
    {"remember": True},
]


def game(*actions, memory=1):
    return RepeatedGame(np.random.default_rng(0).normal(size=(*actions, len(actions))), memory)


def taxi():
    return Tabular(gym.make("Taxi-v4", is_rainy=True, max_episode_steps=40))


def assert_same_results(env, make_players, steps=1500, make_others=None, **options):
    """Trains twice in a row, so that the second run starts from a trained table."""
    results = []
    for form, players in ((env, make_players()), (force_stepped_loop(env), (make_others or make_players)())):
        runs = [tabq.train(players, form, steps, seed=seed, **options) for seed in (1, 2)]
        runs += [tabq.evaluate(players, form, 3, seed=3, max_steps=20, greedy=greedy) for greedy in (True, False)]
        agents = players.values() if isinstance(players, dict) else [players]
        results.append((runs, [get_export_contents(agent) for agent in agents if hasattr(agent, "export")]))
    assert results[0] == results[1]


def test_the_compiled_loop_does_not_step_and_a_changed_step_is_not_skipped(monkeypatch):
    class TaxedGame(RepeatedGame):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, {name: reward - 1 for name, reward in rewards.items()}, *rest

    assert tabq.evaluate("random", TaxedGame(make_bandit_payoffs(5)), 1, max_steps=10).returns == [40]
    monkeypatch.delattr(tabq.envs.table_env.TableEnv, "_apply_actions")
    assert tabq.evaluate("random", RepeatedGame(make_bandit_payoffs(5)), 1, max_steps=10).returns == [50]
    assert tabq.train(tabq.Learner(11), game(11, 11, memory=2), until_stable=1).converged_at, "14,641 states"


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_one_player_with_masks_and_randomness(settings):
    assert_same_results(taxi(), partial(tabq.Learner, 6, **settings))


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_two_players_with_a_table_each_and_with_one_between_them(settings):
    assert_same_results(
        game(2, 3), lambda: assign_players(tabq.Learner(2, **settings), tabq.Learner(3, **settings)), 600
    )
    assert_same_results(game(3, 3, memory=2), partial(tabq.Learner, 3, **settings), 600, max_steps=7)


def test_three_unlike_players():
    def players():
        return assign_players(
            tabq.Learner(2, algorithm="sarsa"), "random", tabq.Learner(["a", "b", "c", "d"], policy="ucb")
        )

    assert_same_results(game(2, 3, 4), players)
    assert_same_results(game(2, 3, 2), lambda: assign_players(shared := tabq.Learner(2), tabq.Learner(3), shared))


def test_tile_coding():
    bins = [{"low": 0, "high": 4, "count": 2}] * 2
    assert_same_results(game(5, 5), partial(tabq.Learner, 5, bins=bins, tilings=4, trace=0.5))


@pytest.mark.parametrize(
    "options",
    [
        {"masks": False},
        {"max_steps": 9},
        {"steps": None, "episodes": 17},
        {"until_stable": 4},
        {"plan_every": 400},
        {"eval_every": 400},
        {"callback": lambda record: record["episode"] == 11},
        {"callback": lambda record: record["step"] > 500, "every": 33},
    ],
    ids=lambda options: next(reversed(options)),
)
def test_the_options_of_train(options):
    assert_same_results(taxi(), partial(tabq.Learner, 6, remember="plan_every" in options), **options)


def test_a_pool_and_a_chosen_start():
    def players():
        past = [tabq.Learner(2, initial_q=values, frozen=True) for values in ([0, 1], [1, 0])]
        return assign_players(learner := tabq.Learner(2), tabq.Pool([*past, "random", learner]))

    assert_same_results(game(2, 2), players, max_steps=5, reset_options={"state": (1, 0)})


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_agents_on_the_service_learn_what_learners_do(new_agent, settings):
    assert_same_results(
        game(2, 2),
        lambda: assign_players(new_agent(**settings), new_agent(**settings)),
        300,
        lambda: assign_players(tabq.Learner(2, **settings), tabq.Learner(2, **settings)),
    )


@pytest.mark.parametrize(("make_env", "actions"), [(taxi, 6), (partial(game, 3, 3), 3)], ids=["masks", "shared"])
def test_a_run_of_many_batches_reaches_the_service_whole(new_agent, make_env, actions):
    agent, learner = new_agent(actions), tabq.Learner(actions)
    returns = [tabq.train(each, make_env(), 330_001, seed=0).returns for each in (agent, learner)]
    assert returns[0] == returns[1]
    assert get_export_contents(agent) == get_export_contents(learner)


def test_the_values_are_those_of_a_reference_loop():
    """A stepped run shows the actions, which a compiled run with the same seed makes too."""
    settings, seen = {"alpha": 0.2, "gamma": 0.9}, []
    env = force_stepped_loop(game := RepeatedGame(DILEMMA))
    env.step = lambda actions: seen.append((game.state(), actions)) or game.step(actions)
    tabq.train(assign_players(tabq.Learner(2, **settings), "random"), env, 500, seed=0)
    tabq.train(assign_players(learner := tabq.Learner(2, **settings), "random"), game, 500, seed=0)
    steps = [(state, *actions.values()) for state, actions in seen]
    transitions = [
        {"state": state, "action": own, "reward": DILEMMA[own][other][0], "next_state": (own, other)}
        for state, own, other in steps
    ]
    assert get_learned_rows(learner) == run_reference_loop(transitions, 2, **settings)


def test_an_overflow_is_refused_and_the_steps_before_it_are_kept(new_agent):
    for agent in (tabq.Learner(1, alpha=1, gamma=1), new_agent(1, alpha=1, gamma=1)):
        with pytest.raises(tabq.InvalidRequest, match=r"5e\+307"):
            tabq.train(agent, RepeatedGame(make_bandit_payoffs(5e307), 0), 10)
        assert (agent.info().steps, agent.q(0)) == (3, [1.5e308])


@pytest.mark.parametrize("on_the_service", [False, True])
def test_ctrl_c_ends_an_endless_run_and_keeps_what_was_learned(new_agent, gc_disabled, on_the_service):
    new = partial(new_agent if on_the_service else tabq.Learner, 2, gamma=0.9)
    tabq.train(assign_players(new(), new()), env := game(2, 2), 1)  # compiled by now
    players, reference_players = (
        assign_players(new(), new()),
        assign_players(tabq.Learner(2, gamma=0.9), tabq.Learner(2, gamma=0.9)),
    )
    interrupt_timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])

    def reset(**arguments):
        interrupt_timer.start()
        return RepeatedGame.reset(env, **arguments)

    env.reset = wraps(env.reset)(reset)
    with pytest.raises(KeyboardInterrupt):
        tabq.train(players, env, 10**9, seed=0)
    steps = players["player_0"].info().steps
    tabq.train(reference_players, game(2, 2), steps, seed=0)
    assert steps < 10**8
    assert [get_export_contents(each) for each in players.values()] == [
        get_export_contents(each) for each in reference_players.values()
    ]


def test_the_progress_bar_moves_and_changes_nothing(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown, quiet = tabq.Learner(2), tabq.Learner(2)
    tabq.train(shown, game(2, 2), 400_000, seed=0, progress=True)
    assert {"25", "100"} <= set(re.findall(r"(\d+)%", capsys.readouterr().err))
    tabq.train(quiet, game(2, 2), 400_000, seed=0)
    assert get_export_contents(shown) == get_export_contents(quiet)


def test_an_episodes_record_takes_under_fifty_bytes():
    learner, env = tabq.Learner(2), RepeatedGame(make_bandit_payoffs(1, 1), 0)
    tabq.train(learner, env, 1)
    tracemalloc.start()
    run = tabq.train(learner, env, episodes=50_000, max_steps=2)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 50 * 50_000
    assert run.episodes[-1] == {"agent": "player_0", "episode": 49_999, "step": 100_000, "return": 2, "length": 2}
