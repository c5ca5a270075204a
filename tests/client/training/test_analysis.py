"""`rollout`, `best_response` and `exploitability`, against paper arithmetic."""

import numpy as np
import pytest
from pytest import approx

import tabq
from tabq.envs import FunctionalEnv, MarkovGame, RandomMatching, RepeatedGame
from tests.support.games import DILEMMA, assign_players, make_walk, make_zero_sum_payoffs

COPIERS = assign_players(lambda seen, mask: seen[1], lambda seen, mask: seen[0])


def test_a_forced_defection_starts_a_cycle():
    path = tabq.rollout(COPIERS, RepeatedGame(DILEMMA), 2, (0, 0), {1: {"player_0": 1}})
    assert path.states == [(0, 0), (0, 0), (1, 0)]
    assert (path.actions[1], path.rewards[1]) == (assign_players(1, 0), assign_players(5, 0))
    assert (path.cycle, path.cycle_rewards) == ([(1, 0), (0, 1)], assign_players(2.5, 2.5))


def test_random_or_terminating_play_has_no_cycle():
    assert tabq.rollout("random", RepeatedGame(DILEMMA), 50).cycle == []
    path = tabq.rollout(tabq.Learner(3), make_walk(has_turns=True), 500)
    assert (path.terminated, path.cycle, path.actions[0]) == (True, [], {"player_0": 0})


@pytest.mark.parametrize(("gamma", "action", "value"), [(0.9, 0, 3 / 0.1), (0.2, 1, 5 + 0.2 / 0.8)])
def test_the_best_response_to_tit_for_tat_depends_on_the_discount(gamma, action, value):
    response = tabq.best_response(COPIERS, RepeatedGame(DILEMMA), "player_0", gamma)
    assert (response.policy[0, 0], response.values[0, 0]) == (action, approx(value))
    assert response.gain[0, 0] == approx(value - 3 / (1 - gamma), abs=1e-9)


def test_exploitability_is_zero_only_at_the_equilibrium(new_agent):
    game = RepeatedGame(make_zero_sum_payoffs([[1, -1], [-1, 1]]), 0)
    assert tabq.exploitability(tabq.Learner(2), game) == assign_players(0, 0)
    assert tabq.exploitability(new_agent(2, initial_q=[1, 0]), game, 0.5) == approx(assign_players(0, 4))


def test_tables_and_functions_give_the_same_gains():
    """The players alternate, and a move of 1 earns 1 for its player. The second player's turn ends the game."""

    def step(state, actions, rng, params):
        return state + 1, actions, state == 1

    rewards = np.broadcast_to(np.stack(np.indices((2, 2)), axis=-1), (3, 2, 2, 2))
    transitions = np.broadcast_to(np.array([1, 2, 2])[:, None, None], (3, 2, 2))
    for game in (
        MarkovGame(transitions, rewards, [0.5, 0.5, 0], [2], np.eye(3, 2)),
        FunctionalEnv(
            lambda rng, params: rng.integers(0, 2), step, [2, 2], active=lambda state, player, _: state == player
        ),
    ):
        assert tabq.exploitability(lambda *_: 0, game, 0.5) == approx(assign_players(0.5, 0.75), abs=0.01)
        response = tabq.best_response(lambda *_: 0, game, "player_1", 0.5)
        assert (response.policy, response.gain) == ({1: 1}, {0: 0.5, 1: 1})


def test_invalid_arguments_are_named():
    game = RepeatedGame(DILEMMA)
    for call, message in [
        (lambda: tabq.rollout(COPIERS, game, forced_actions={0: {"player_0": 2}}), "forced_actions: must"),
        (lambda: tabq.rollout(COPIERS, game, forced_actions={0: {"nobody": 0}}), "forced_actions: must"),
        (lambda: tabq.rollout(COPIERS, game, state=(0, 2)), "state: must"),
        (lambda: tabq.rollout(tabq.Learner(3), game), "actions: the agent has"),
        (lambda: tabq.best_response(COPIERS, game, "nobody"), "player: must"),
        (lambda: tabq.exploitability("random", make_walk()), "draws random numbers"),
        (lambda: tabq.exploitability("random", RandomMatching(game, 4)), "game: must"),
    ]:
        with pytest.raises(tabq.InvalidRequest, match=message):
            call()
