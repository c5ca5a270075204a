"""Games with turns, populations, functions and counterfactuals: compiled, stepped, and against paper arithmetic."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import tabq
from tabq.envs import FunctionalEnv, MarkovGame, RandomMatching, RepeatedGame, Tabular
from tabq.training import compiled_loop
from tests.client.training.test_compiled_loop import DECAYING, assert_same_results
from tests.support.games import (
    DILEMMA,
    assign_players,
    force_stepped_loop,
    get_export_contents,
    make_random_game,
    make_walk,
    make_zero_sum_payoffs,
)

pytestmark = pytest.mark.filterwarnings("ignore::tabq.Advice")

GAMES = {
    "deterministic": partial(make_random_game, False),
    "stochastic": partial(make_random_game, True, observations=np.arange(24).reshape(6, 2, 2) % 5, max_steps=9),
    "turns": partial(make_random_game, True, active=np.arange(12).reshape(6, 2) % 3 > 0, max_steps=5),
    "functions": make_walk,
    "function turns": partial(make_walk, has_turns=True),
    "one round population": lambda: RandomMatching(RepeatedGame(np.arange(18).reshape(3, 3, 2) % 5, 0), 6),
    "repeated population": lambda: RandomMatching(RepeatedGame(np.arange(18).reshape(3, 3, 2) % 5), 4),
    "function population": lambda: RandomMatching(make_walk(), 4),
    "turn population": lambda: RandomMatching(GAMES["turns"](), 6),
}
each_loop = pytest.mark.parametrize("wrap", [force_stepped_loop, lambda env: env], ids=["stepped", "compiled"])
SIMULTANEOUS = [name for name in GAMES if "turn" not in name]


def create_players(game, create=tabq.Learner, **settings):
    return {name: create(3, **settings) for name in game.possible_agents}


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.parametrize(
    "settings", [{"epsilon": DECAYING}, {"algorithm": "sarsa", "trace": 0.8}], ids=["plain", "sarsa"]
)
def test_the_compiled_loop_equals_stepping(name, settings):
    game = GAMES[name]()
    assert_same_results(game, partial(create_players, game, **settings), 200, max_steps=7)
    assert_same_results(game, partial(tabq.Learner, 3, **settings), 100, max_steps=7, callback=lambda record: False)


@pytest.mark.parametrize("name", SIMULTANEOUS)
@pytest.mark.parametrize(("algorithm", "counterfactual"), [("q_learning", True), ("minimax_q", False)])
def test_counterfactuals_and_minimax_equal_stepping(name, algorithm, counterfactual):
    game = GAMES[name]()
    players = partial(create_players, game, algorithm=algorithm)
    assert_same_results(game, players, 100, max_steps=7, counterfactual=counterfactual)


def test_counterfactuals_respect_masks():
    taxi = Tabular(gym.make("Taxi-v4", is_rainy=True))
    assert_same_results(taxi, partial(tabq.Learner, 6, initial_q=3), 400, counterfactual=True)


@pytest.mark.parametrize(("name", "counterfactual"), [("turn population", False), ("functions", True)])
def test_the_specialized_loop_equals_stepping(name, counterfactual, monkeypatch):
    monkeypatch.setattr(compiled_loop, "_MIN_SPECIALIZED_UPDATES", 0)
    game = GAMES[name]()
    players = partial(create_players, game, alpha=0.2, epsilon=DECAYING)
    assert_same_results(game, players, 1000, counterfactual=counterfactual)


@pytest.mark.parametrize(
    ("kind", "algorithm", "counterfactual"),
    [("turn population", "q_learning", False), ("functions", "q_learning", True), ("stochastic", "minimax_q", False)],
)
def test_agents_on_the_service_learn_what_learners_do(kind, algorithm, counterfactual, new_agent):
    game = GAMES[kind]()
    groups = [create_players(game, create, algorithm=algorithm) for create in (new_agent, tabq.Learner)]
    for players in groups:
        tabq.train(players, game, 5000, seed=0, counterfactual=counterfactual)
    assert [*map(get_export_contents, groups[0].values())] == [*map(get_export_contents, groups[1].values())]


@each_loop
def test_a_transition_runs_to_the_next_turn(wrap):
    game = MarkovGame([[[1]], [[0]]], [[[[1, 10]]], [[[2, 20]]]], [1, 0], active=[[1, 0], [0, 1]])
    players = assign_players(*(tabq.Learner(1, alpha=1, gamma=0.5, initial_q=8) for _ in range(2)))
    run = tabq.train(players, wrap(game), 3, max_steps=3)
    assert players["player_0"].table() == {0: [1 + 0.5 * 2 + 0.25 * 8]}  # its second move is cut off between turns
    assert players["player_1"].table() == {1: [20 + 0.5 * 10 + 0.25 * 8]}
    assert run.returns == [4, 40]


def test_counterfactual_learning_updates_every_action():
    learner = tabq.Learner(2, alpha=1, gamma=0)
    tabq.train(assign_players(learner, lambda *_: 0), RepeatedGame(DILEMMA, 0), 1, counterfactual=True)
    assert (learner.q(0), learner.info().steps) == ([3, 5], 1)


def test_minimax_learns_the_equilibrium_against_a_random_player():
    learner = tabq.Learner(2, algorithm="minimax_q", opponent_actions=3, gamma=0)
    game = RepeatedGame(make_zero_sum_payoffs([[3, -1, 9], [-2, 1, 9]]), 0)
    tabq.train(assign_players(learner, "random"), game, 20_000, seed=0)
    assert learner.fork(frozen=True).probabilities(0) == pytest.approx([3 / 7, 4 / 7], abs=1e-6)


def test_unsupported_games_are_refused():
    class TaxedGame(RepeatedGame):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, {name: reward - 1 for name, reward in rewards.items()}, *rest

    minimax = partial(tabq.Learner, 3, algorithm="minimax_q")
    for learner, game, counterfactual, message in [
        (tabq.Learner(3), GAMES["turns"](), True, "every player moves"),
        (tabq.Learner(4), gym.make("FrozenLake-v1"), True, "counterfactual: needs"),
        (tabq.Learner(2), TaxedGame(DILEMMA), True, "changes the game's"),
        (tabq.Learner(2, remember=True), RepeatedGame(DILEMMA), True, "cannot be combined with `remember`"),
        (minimax(), GAMES["turns"](), False, "two players that move at once"),
        (minimax(opponent_actions=2), make_walk(), False, r"has 3 actions \(got 2\)"),
        (tabq.Learner(2), RandomMatching(RepeatedGame(DILEMMA), 4), False, "max_steps: required"),
    ]:
        with pytest.raises(tabq.InvalidRequest, match=message):
            tabq.train(learner, game, 10, counterfactual=counterfactual)
        assert learner.info().steps == 0


def test_only_a_pure_script_is_tabulated(monkeypatch):
    game, replies, history = RepeatedGame(DILEMMA), [0, 1], []

    def tit_for_tat(observation, mask):
        return replies[observation[0]]

    def swap_replies(record):
        replies.reverse()

    def grim_trigger(observation, mask):
        history.append(observation[0])
        return max(history)

    def create_pair():
        replies.sort()
        return assign_players(tabq.Learner(2), tit_for_tat)

    assert_same_results(game, create_pair, 200, callback=swap_replies, every=30)
    assert_same_results(game, create_pair, 200, callback=swap_replies, max_steps=9)
    monkeypatch.delattr(tabq.envs.table_env.TableEnv, "_apply_actions")
    tabq.train(create_pair(), game, 100)
    for script in grim_trigger, lambda *_: int(random.random() < 0.001):
        with pytest.raises(AttributeError, match="_apply_actions"):
            tabq.train(assign_players(tabq.Learner(2), script), game, 100)


@each_loop
def test_a_failing_function_is_named_and_earlier_steps_are_kept(wrap):
    def advance(state, actions, rng, params):
        return state + 1, params[state], False

    for rewards, message in ([1.0, 1.0], "raised IndexError.* in state 2"), ([1, 1, np.nan], "must return 1 finite"):
        learner, env = tabq.Learner(1), FunctionalEnv(lambda rng, params: 0, advance, [1], np.array(rewards))
        with pytest.raises(tabq.InvalidRequest, match=f"step: the function 'advance' {message}"):
            tabq.train(learner, wrap(env), 10)
        assert learner.info().steps == 2
