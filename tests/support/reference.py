"""The learning rules as one plain loop over dictionaries, sharing no code with tabq."""

import math
from collections import defaultdict
from statistics import fmean

REFERENCE_ALGORITHMS = "q_learning", "double_q", "expected_sarsa", "sarsa"


def evaluate_schedule(schedule, step, episode, visit):
    if not isinstance(schedule, dict):
        return schedule
    n = {"step": step, "episode": episode, "visit": visit}[schedule["per"]]
    start, end = schedule["start"], schedule["end"]
    if schedule["kind"] == "linear":
        return start + (end - start) * (n / schedule["over"]) if n < schedule["over"] else end
    if schedule["kind"] == "exponential":
        return max(end, start * schedule["factor"] ** n)
    return max(end, start / (n + 1) ** schedule["exponent"])


class Plain:
    """Settings are attributes, which may be changed between transitions."""

    def __init__(self, actions, alpha, gamma=0.99, initial_q=0, algorithm="q_learning", **others):
        self.actions, self.alpha, self.gamma, self.algorithm = actions, alpha, gamma, algorithm
        self.initial_q = float(initial_q)
        self.beta, self.epsilon, self.tried_only, self.frozen = None, None, False, False
        vars(self).update(others)
        self.first, self.second = (defaultdict(lambda: [float(initial_q)] * actions) for _ in range(2))
        self.visits, self.masks = defaultdict(lambda: [0] * actions), {}
        self.log, self.episodes, self.has_planned = [], 0, False

    def learn(self, t):
        if self.frozen:
            return
        state, action, after = t["state"], t["action"], t.get("next_state")
        n = self.visits[state][action]
        q, other = (self.second, self.first) if self.algorithm == "double_q" and n % 2 else (self.first, self.second)
        if t.get("mask"):
            self.masks[state] = t["mask"]
        continuation = 0.0
        if not t.get("terminated"):
            if t.get("next_mask"):
                self.masks[after] = t["next_mask"]
            options = self.options(after, self.next_mask(t))
            continuation = best = max(q[after][a] for a in options)
            ties = [a for a in options if q[after][a] == best]
            if self.algorithm == "double_q":
                continuation = other[after][ties[0]]
            if self.algorithm == "sarsa":
                continuation = q[after][t["next_action"]]
            if self.algorithm == "expected_sarsa":
                epsilon = self.get_current_value(self.epsilon, sum(self.visits[after]))
                probability = {a: epsilon / len(options) + (a in ties) * (1 - epsilon) / len(ties) for a in options}
                continuation = math.fsum(probability[a] * q[after][a] for a in options)
        td_error = t["reward"] + self.gamma ** t.get("duration", 1) * continuation - q[state][action]
        q[state][action] += (
            self.get_current_value(self.beta if td_error < 0 and self.beta is not None else self.alpha, n) * td_error
        )
        self.visits[state][action] += 1
        self.episodes += bool(t.get("terminated") or t.get("truncated"))
        self.log.append(t)

    def get_current_value(self, schedule, visit):
        return evaluate_schedule(schedule, len(self.log), self.episodes, visit)

    def next_mask(self, t):
        return t.get("next_mask") or self.masks.get(t["next_state"])

    def options(self, state, mask):
        feasible = [a for a in range(self.actions) if not mask or mask[a]]
        return [a for a in feasible if self.visits[state][a] or not (self.tried_only or self.has_planned)] or feasible

    def q(self, state):
        if self.algorithm == "double_q":
            return [a / 2 + b / 2 for a, b in zip(self.first[state], self.second[state])]
        return list(self.first[state])

    def best(self, state):
        return max(self.options(state, self.masks.get(state)), key=self.q(state).__getitem__)

    def values(self):
        """Of each state that was updated."""
        return {state: self.q(state) for state, visits in self.visits.items() if any(visits)}

    def planned(self, sweeps=300):
        """What `values` should be after a plan: each tried pair is worth the mean of its targets."""
        self.has_planned = bool(self.log)
        by_pair = defaultdict(list)
        for t in self.log:
            by_pair[t["state"], t["action"]].append(t)

        def get_next_pairs(t, pairs):
            following = ((t["next_state"], a) for a in self.options(t["next_state"], self.next_mask(t)))
            return [pair for pair in following if pair in pairs]

        def solve(pairs, unknown_value):
            """With `unknown_value` None, a transition that leaves `pairs` is like the pair's other transitions."""
            q = dict.fromkeys(pairs, 0.0)
            for _ in range(sweeps):
                for pair in pairs:
                    futures = []
                    for t in by_pair[pair]:
                        best = (
                            0 if t.get("terminated") else max(map(q.get, get_next_pairs(t, q)), default=unknown_value)
                        )
                        futures += [] if best is None else [self.gamma ** t.get("duration", 1) * best]
                    q[pair] = fmean(t["reward"] for t in by_pair[pair]) + fmean(futures)
            return q

        known = set(by_pair)
        for _ in by_pair:
            known = {
                pair for pair in known if any(t.get("terminated") or get_next_pairs(t, known) for t in by_pair[pair])
            }
        known_q = solve(known, None)
        state_values = [max(value for (at, _), value in known_q.items() if at == state) for state, _ in known]
        q = solve(by_pair, min([self.initial_q, *state_values]))
        return {state: [q.get((state, a), self.initial_q) for a in range(self.actions)] for state in self.values()}


def run_reference_loop(transitions, actions, alpha, gamma=0.99, **settings):
    """Returns the values of each state that was updated."""
    plain = Plain(actions, alpha, gamma, **settings)
    for transition in transitions:
        plain.learn(transition)
    return plain.values()


def make_transition(state, action, reward, next_state=None, **others):
    ending = {"terminated": True} if next_state is None else {"next_state": next_state}
    return {"state": state, "action": action, "reward": reward, **ending, **others}


def get_learned_rows(agent):
    """Returns the agent's equivalent of `run_reference_loop`: a state that was only ever a next state has no visits."""
    return {row.state: row.q for row in agent.rows() if any(row.visits)}


def generate_random_walk(random, count, states=20, actions=3, name=lambda state: state):
    """Random transitions, with a few ends of each kind."""
    return [
        {
            "state": name(random.randrange(states)),
            "action": random.randrange(actions),
            "reward": random.uniform(-1, 1),
            "next_state": name(random.randrange(states)),
            "terminated": random.random() < 0.05,
            "truncated": random.random() < 0.02,
        }
        for _ in range(count)
    ]
