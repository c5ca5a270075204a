"""The exact expected return of a greedy policy in a Gymnasium toy-text task, from its transition table."""

import numpy as np

THRESHOLDS = {"Taxi-v4": 7.5, "FrozenLake-v1": 0.70, "FrozenLake8x8-v1": 0.80, "CliffWalking-v1": -13}
HORIZON = 200  # for a task with no time limit


class Scorer:
    def __init__(self, env):
        task = env.unwrapped
        self.shape = (int(env.observation_space.n), int(env.action_space.n))
        self.horizon, self.initial_distribution = env.spec.max_episode_steps or HORIZON, task.initial_state_distrib
        entries = [(s, a, *each) for s in task.P for a in task.P[s] for each in task.P[s][a]]
        self.state, self.action, self.probability, self.next_state, self.reward, self.terminated = map(
            np.array, zip(*entries)
        )

    def score_agent(self, agent):
        """Ties are broken uniformly, and stored masks are obeyed."""
        q = np.zeros(self.shape)
        for row in agent.rows():
            q[row.state] = np.where(row.mask or True, row.q, -np.inf)
        return self.score_q_table(q)

    def score_q_table(self, q):
        is_greedy = q == q.max(axis=1, keepdims=True)
        weight = (is_greedy / is_greedy.sum(axis=1, keepdims=True))[self.state, self.action] * self.probability
        values = np.zeros(len(q))
        for _ in range(self.horizon):
            values = np.bincount(
                self.state, weight * (self.reward + ~self.terminated * values[self.next_state]), len(q)
            )
        return round(float(self.initial_distribution @ values), 9)
