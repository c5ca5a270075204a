"""In grid soccer minimax-Q approaches a policy that no opponent can exploit, and Q-learning does not.

The game follows Littman, "Markov Games as a Framework for Multi-Agent Reinforcement Learning" (1994). The players move
in a random order on a field of 4 by 5 cells, and one that runs into the other stays where it is and gives up the ball.
The reference is exact: at the equilibrium, the gains of the two best responses add up to 0.

    python examples/soccer.py
"""

from itertools import pairwise, permutations, product

import numpy as np

import tabq

ROWS, COLUMNS, GOAL_ROWS, GAMMA = 4, 5, (1, 2), 0.9
MOVES = (-1, 0), (1, 0), (0, 1), (0, -1), (0, 0)
GOAL_COLUMNS = -1, COLUMNS  # where each player scores
STATES = [(*cells, owner) for cells in permutations(np.ndindex(ROWS, COLUMNS), 2) for owner in (0, 1)]
ALPHA = {"kind": "power", "start": 1, "end": 0, "exponent": 0.6, "per": "visit"}
SETTINGS = {"alpha": ALPHA, "gamma": GAMMA, "epsilon": 0.8}


def play_moves(state, actions, order):
    """Returns the next state, or the number of the player that scored."""
    *cells, owner = state
    for player in order:
        row, column = (position + offset for position, offset in zip(cells[player], MOVES[actions[player]]))
        if player == owner and row in GOAL_ROWS and column in GOAL_COLUMNS:
            return GOAL_COLUMNS.index(column)
        if (row, column) == cells[1 - player]:
            owner = 1 - player
        elif 0 <= row < ROWS and 0 <= column < COLUMNS:
            cells[player] = row, column
    return *cells, owner


def make_game():
    """A game starts in any state. It ends after a goal, and its rewards are the means over the two orders of moves."""
    indices, end = {state: index for index, state in enumerate(STATES)}, len(STATES)
    transitions, rewards = np.zeros((end + 1, 5, 5, end + 1)), np.zeros((end + 1, 5, 5, 2))
    for state, actions, order in product(STATES, np.ndindex(5, 5), ((0, 1), (1, 0))):
        cell, result = (indices[state], *actions), play_moves(state, actions, order)
        transitions[cell][indices.get(result, end)] += 0.5
        if result in (0, 1):
            rewards[cell] += (0.5 - result, result - 0.5)
    return tabq.envs.MarkovGame(transitions, rewards, terminal=[end], max_steps=100)


def run_experiment(checkpoints=(100_000, 1_000_000, 10_000_000)):
    """Returns, for each algorithm, the sum of the players' gains after each number of steps of self-play."""
    game, gains = make_game(), {"minimax_q": [], "q_learning": []}
    for algorithm, results in gains.items():
        players = {name: tabq.Learner(len(MOVES), algorithm=algorithm, **SETTINGS) for name in game.possible_agents}
        for start, end in pairwise((0, *checkpoints)):
            tabq.train(players, game, end - start, seed=0)
            results.append(sum(tabq.exploitability(players, game, GAMMA).values()))
    return gains


if __name__ == "__main__":
    print("Exploitability after 100,000, 1 million and 10 million steps. Reference: 0")
    for name, results in run_experiment().items():
        print(f"{name}: {', '.join(f'{gain:.3f}' for gain in results)}")
