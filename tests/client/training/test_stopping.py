"""Stopping criteria: `until_stable`, evaluations, the best checkpoint, and callbacks by the step."""

import itertools

import gymnasium as gym
import pytest
from pytest import approx

import tabq
from tabq.envs import RepeatedGame, Tabular
from tests.support.games import DILEMMA, assign_players, force_stepped_loop, get_export_contents, make_bandit_payoffs

pytest_plugins = ["tests.support.game_fixtures"]
pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")

# With rewards 1 and 2, action 0 is worth 5.5, 3.25, 2.125 and 1.5625 after steps 1 to 4, and is then no longer greedy.
FADING = {"alpha": 0.5, "gamma": 0, "epsilon": 0, "initial_q": [10, 2]}


def test_a_run_stops_that_many_steps_after_the_last_change(new_player, wrap_env):
    player = new_player(2, **FADING)
    run = tabq.train(player, wrap_env(RepeatedGame(make_bandit_payoffs(1, 2), 0)), 1000, until_stable=10)
    assert (run.converged_at, run.steps, player.info().steps) == (14, 14, 14)
    assert [point["policy_changes"] for point in player.history()] == [0, 0, 0, 1, *[0] * 10]


@pytest.mark.parametrize(
    ("steps", "stable_steps", "converged_at"), [(13, 10, None), (14, 10, 14), (99, 3, 3), (None, 4, 8)]
)
def test_the_edges_of_until_stable(wrap_env, steps, stable_steps, converged_at):
    run = tabq.train(
        tabq.Learner(2, **FADING),
        wrap_env(RepeatedGame(make_bandit_payoffs(1, 2), 0)),
        steps,
        until_stable=stable_steps,
    )
    assert (run.converged_at, run.steps) == (converged_at, converged_at or steps)


def test_stability_is_of_every_learner_and_every_state(wrap_env):
    players, changes = assign_players(tabq.Learner(2, gamma=0.5), tabq.Learner(2, gamma=0.8)), []
    states, before = [(0, 0), (0, 1), (1, 0), (1, 1)], [0] * 8

    def record_policy(record):
        now = [(q := player.q(state)).index(max(q)) for player in players.values() for state in states]
        changes.extend([record["step"]] * (now != before))
        before[:] = now

    run = tabq.train(
        players, wrap_env(RepeatedGame(DILEMMA)), 10**5, until_stable=60, seed=3, every=1, callback=record_policy
    )
    assert len(changes) > 4
    assert run.converged_at == changes[-1] + 60
    assert max(later - earlier for earlier, later in itertools.pairwise(changes)) <= 60


def test_a_growing_pool_is_no_change(wrap_env):
    learner, pool = tabq.Learner(2, **FADING), tabq.Pool(["random"])
    game = wrap_env(RepeatedGame([[[1, 0]] * 2, [[2, 0]] * 2], 0))

    def add_copy(record):
        pool.add(learner.fork(frozen=True))

    run = tabq.train(assign_players(learner, pool), game, 200, max_steps=1, until_stable=10, every=2, callback=add_copy)
    assert run.converged_at == 14


def test_evaluations_and_the_best_checkpoint(new_player, wrap_env):
    """It takes the action that pays 2, until step 4 makes it prefer the one that pays 1."""
    player = new_player(2, alpha=0.5, gamma=0, epsilon=0, initial_q=[10, 2.6])
    env = wrap_env(RepeatedGame(make_bandit_payoffs(2, 1), 0))
    run = tabq.train(player, env, 4, eval_every=3, keep_best=True, max_steps=10)
    assert run.evaluations == [{"step": 3, "mean_return": 20}, {"step": 4, "mean_return": 10}]
    assert isinstance(run.best, tabq.Learner)
    assert (run.best.q(0), player.q(0)) == ([3, 2.6], [2.5, 2.6])


def test_evaluating_leaves_training_as_it_was(new_player):
    watched, alone = new_player(4), new_player(4)
    run = tabq.train(watched, gym.make("FrozenLake-v1"), 900, seed=0, eval_every=250, eval_episodes=2)
    tabq.train(alone, gym.make("FrozenLake-v1"), 900, seed=0)
    assert [record["step"] for record in run.evaluations] == [250, 500, 750, 900]
    assert get_export_contents(watched) == get_export_contents(alone)


def test_only_the_learners_returns_are_evaluated_and_each_has_its_best():
    game = RepeatedGame([[[[1, 2, 30]]]], 0)
    players = assign_players(tabq.Learner(1), tabq.Learner(1), "random")
    run = tabq.train(players, game, 6, eval_every=3, keep_best=True, max_steps=2)
    assert [record["mean_return"] for record in run.evaluations] == [3, 3]
    assert {name: best.info().steps for name, best in run.best.items()} == assign_players(3, 3)


def test_eval_env_is_where_it_is_evaluated():
    slippery, firm = (Tabular(gym.make("FrozenLake-v1", is_slippery=each)) for each in (True, False))
    learner = tabq.Learner(4, initial_q=1, gamma=0.9)
    run = tabq.train(learner, firm, 20_000, seed=0, eval_every=20_000, eval_env=slippery, eval_episodes=100)
    assert run.evaluations[0]["mean_return"] < 0.3
    assert tabq.evaluate(learner, firm).mean_return == 1


def test_a_callback_by_the_step(new_player, wrap_env):
    player, records = new_player(2, **FADING), []

    def record_call(record):
        records.append(record | {"stored": player.info().steps})
        return record["step"] == 9

    run = tabq.train(
        player, wrap_env(RepeatedGame(make_bandit_payoffs(1, 2), 0)), 100, every=3, callback=record_call, max_steps=4
    )
    assert (run.steps, run.stopped, run.converged_at) == (9, True, None)
    assert [(each["step"], each["stored"], each["episode"]) for each in records] == [(3, 3, 0), (6, 6, 1), (9, 9, 2)]
    assert [each["mean_reward"] for each in records] == approx([1, 5 / 3, 2])


def test_a_setting_changed_in_a_callback_applies_from_the_next_step(new_player, wrap_env):
    player = new_player(1, alpha=0.5, gamma=0)
    tabq.train(
        player,
        wrap_env(RepeatedGame(make_bandit_payoffs(8), 0)),
        3,
        every=2,
        callback=lambda _: not player.configure(alpha=0.25),
    )
    assert player.q(0) == [6.5]  # 4, 6, and a quarter of what is left


def test_reset_options_reach_every_reset(wrap_env):
    learner = tabq.Learner(2, epsilon=1)
    tabq.train(learner, wrap_env(RepeatedGame(DILEMMA)), episodes=20, max_steps=1, reset_options={"state": (1, 0)})
    assert {row.state: sum(row.visits) for row in learner.rows()} == {(1, 0): 40}


@pytest.mark.parametrize(
    "options", [{"keep_best": True}, {"every": 5}, {"until_stable": 0}, {"eval_every": 2.5}, {"until_stable": "9"}]
)
def test_options_that_cannot_work_are_named(options):
    with pytest.raises(tabq.InvalidRequest, match=next(iter(options))):
        tabq.train(tabq.Learner(2), force_stepped_loop(RepeatedGame(DILEMMA)), 10, **options)
