"""The iterated prisoner's dilemma as an experiment: several learners and seeds under one id prefix.

Each player sees the last round. One request plays a round of every match.
"""

import pandas as pd
from common import open_client, print_table

PREFIX = "example-dilemma:"
ACTIONS = ["cooperate", "defect"]
PAYOFFS = {
    ("cooperate", "cooperate"): 3,
    ("cooperate", "defect"): 0,
    ("defect", "cooperate"): 5,
    ("defect", "defect"): 1,
}
LEARNERS = {
    "myopic": {"gamma": 0},
    "far-sighted": {"gamma": 0.9},
    "far-sighted, optimistic": {"gamma": 0.9, "initial_q": 30},  # the value of cooperating for ever
}


def play_rounds(client, partners, rounds):
    """Yields each round's (own action, partner's action) for every player."""
    states = dict.fromkeys(partners, "start")
    # The agent's id is part of each draw, so one seed still gives every player numbers of its own.
    replies = client.calls({"agent": player, "act": {"state": "start", "seed": 0}} for player in partners)
    actions = {player: reply.action for player, reply in zip(partners, replies)}
    for _ in range(rounds):
        moves = {player: (actions[player], actions[partner]) for player, partner in partners.items()}
        replies = client.calls(
            {
                "agent": player,
                "step": {
                    "state": states[player],
                    "action": move[0],
                    "reward": PAYOFFS[move],
                    "next_state": move,
                    "seed": 0,
                },
            }
            for player, move in moves.items()
        )
        states, actions = moves, {player: reply.next_action for player, reply in zip(partners, replies)}
        yield moves


def run_experiment(seeds=10, rounds=2000):
    """The fraction of cooperative moves in each fifth of the run."""
    with open_client(PREFIX) as client:
        partners, learner_names = {}, {}
        for number, (learner, settings) in enumerate(LEARNERS.items()):
            for seed in range(seeds):
                first, second = (
                    client.create_agent(f"{PREFIX}{number}:{seed}:{side}", ACTIONS, alpha=0.1, epsilon=0.05, **settings)
                    for side in "ab"
                )
                partners |= {first: second, second: first}
                learner_names |= {first: learner, second: learner}
        curves = pd.DataFrame(
            {"learner": learner_names[player], "round": number, "cooperated": own == "cooperate"}
            for number, moves in enumerate(play_rounds(client, partners, rounds), 1)
            for player, (own, _) in moves.items()
        )
    curves["rounds"] = pd.cut(curves["round"], range(0, rounds + 1, rounds // 5))
    return curves.pivot_table("cooperated", index="rounds", columns="learner")


if __name__ == "__main__":
    print_table(run_experiment())
