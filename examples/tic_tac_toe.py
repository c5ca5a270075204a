"""One table plays both sides of PettingZoo's tic-tac-toe, and then meets a random player."""

import pandas as pd
from common import open_client, print_table
from pettingzoo.classic.tictactoe.tictactoe import raw_env

import tabq

PREFIX = "example-tic-tac-toe:"
OUTCOMES = {"won": 1, "drawn": 0, "lost": -1}


def evaluate_against_random(agent, env, player, games):
    players = dict.fromkeys(env.possible_agents, "random") | {player: agent}
    returns = tabq.evaluate(players, env, episodes=games, seed=0)[player].returns
    return {f"% {outcome}": 100 * returns.count(reward) / games for outcome, reward in OUTCOMES.items()}


def run_experiment(training_games=50_000, test_games=5000):
    env = raw_env()  # the wrappers only check for illegal moves, which masks rule out, and they are slow
    with open_client(PREFIX) as client:
        agent = client.create_agent(PREFIX + "both-sides", 9, gamma=0.9, initial_q=0.5, epsilon=0.3)
        tabq.train(agent, env, episodes=training_games, seed=0)
        return pd.DataFrame(
            {player: evaluate_against_random(agent, env, player, test_games) for player in env.possible_agents}
        ).T


if __name__ == "__main__":
    print_table(run_experiment())
