"""Several players."""

import threading

import pytest
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv
from pettingzoo.classic.tictactoe.tictactoe import env as tic_tac_toe
from pettingzoo.utils import BaseWrapper

import tabq


class StaggeredPlayersEnv(ParallelEnv):
    """Each player is active for a range of steps, observes the time, and has its action as the reward."""

    def __init__(self, **shifts):
        self.shifts, self.possible_agents, self.played = shifts, list(shifts), []

    def observation_space(self, agent):
        return Discrete(99)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.now = 0
        return self._look([]), {}

    def step(self, actions):
        self.played.append(actions)
        self.now += 1
        observations = self._look(actions)
        return observations, actions, {name: name not in self.agents for name in actions}, {}, {}

    def _look(self, leaving):
        self.agents = [name for name, (start, end) in self.shifts.items() if start <= self.now < end]
        return dict.fromkeys([*leaving, *self.agents], self.now)


class Scripted(BaseWrapper):
    """Tic-tac-toe in which only the next move of 0, 3, 1, 4, 2 is feasible."""

    def last(self, observe=True):
        observation, *rest = super().last()
        move = [0, 3, 1, 4, 2, 8][observation["observation"].sum()]
        return observation | {"action_mask": [square == move for square in range(9)]}, *rest


def test_players_that_join_and_leave(new_agent):
    players = {"early": new_agent(), "long": new_agent(), "late": new_agent()}
    run = tabq.train(players, StaggeredPlayersEnv(early=(0, 1), long=(0, 3), late=(1, 3)), episodes=1)
    assert [(agent.info().steps, agent.info().episodes) for agent in players.values()] == [(1, 1), (3, 1), (2, 1)]
    assert set(players["late"].table()) == {1, 2}
    assert (run.steps, run["long"].episodes[0]["length"]) == (3, 3)


def test_each_player_has_a_stream_of_its_own_that_repeats(new_agent):
    games = []
    for order in (["a", "b"], ["b", "a"]):
        env = StaggeredPlayersEnv(**dict.fromkeys(order, (0, 50)))
        tabq.train({player: new_agent(epsilon=1) for player in order}, env, episodes=8, seed=0)
        games.append(env.played)
    assert games[0] == games[1]
    assert 150 < sum(actions["a"] == actions["b"] for actions in games[0]) < 250


def test_a_transition_ends_at_the_same_players_next_turn(new_agent):
    first, second = (new_agent(9, alpha=1, gamma=0.5) for _ in range(2))
    run = tabq.train({"player_1": first, "player_2": second}, Scripted(tic_tac_toe()), episodes=3)
    assert (run["player_1"].returns, run["player_2"].returns, run.steps) == ([1] * 3, [-1] * 3, 15)
    assert (first.info().steps, second.info().steps) == (9, 6)
    assert {row.best: row.q[row.best] for row in first.rows()} == {0: 0.25, 1: 0.5, 2: 1}
    assert {row.best: row.q[row.best] for row in second.rows()} == {3: -0.5, 4: -1}
    env = tic_tac_toe()
    env.reset()
    seen = env.last()[0]
    assert first.act(seen["observation"], mask=seen["action_mask"]).q[0] == 0.25


def test_a_shared_table_and_frozen_and_random_opponents(new_agent):
    agent = new_agent(9)
    run = tabq.train(agent, tic_tac_toe(), episodes=100, seed=0)
    assert (agent.info().steps, agent.info().episodes) == (run.steps, 200)
    frozen = agent.fork(agent.id + "-frozen", frozen=True)
    tabq.train({"player_1": agent, "player_2": frozen}, tic_tac_toe(), episodes=20, seed=0)
    assert (frozen.info().episodes, agent.info().episodes) == (200, 220)
    result = tabq.evaluate({"player_1": agent, "player_2": "random"}, tic_tac_toe(), episodes=30, seed=0)
    assert result["player_1"].returns == [-each for each in result["player_2"].returns]  # so no move was illegal
    assert len(result["player_1"].returns) == 30


@pytest.mark.parametrize(("env", "actions"), [(tic_tac_toe(), 9), (StaggeredPlayersEnv(a=(0, 9), b=(0, 9)), 2)])
def test_max_steps_truncates_every_player(new_agent, env, actions):
    agent = new_agent(actions)
    assert tabq.train(agent, env, episodes=2, max_steps=3).steps == 6
    assert agent.info().episodes == 4


def test_a_hundred_players_share_one_thread(new_agent):
    players = {f"p{n}": new_agent() for n in range(100)}
    threads, before = [], threading.active_count()
    env = StaggeredPlayersEnv(**dict.fromkeys(players, (0, 20)))
    tabq.train(players, env, episodes=10, callback=lambda _: threads.append(threading.active_count()))
    assert max(threads) <= before + 1
    assert {agent.info().steps for agent in players.values()} == {200}


@pytest.mark.parametrize("players", [["player_1"], ["player_1", "player_2", "player_3"]])
def test_missing_and_unknown_players_are_named(new_agent, players):
    with pytest.raises(tabq.InvalidRequest, match=r"player_[23]"):
        tabq.train(dict.fromkeys(players, new_agent(9)), tic_tac_toe(), episodes=1)
