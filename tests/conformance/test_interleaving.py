"""After any sequence of operations, through any interface, an agent equals the reference loop."""

import copy
import pickle
import uuid

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from pytest import approx

import tabq
from tests.support import input_paths
from tests.support.reference import Plain, get_learned_rows

ACTIONS, STATES = 3, range(4)
BY_VISIT = {"kind": "power", "start": 1, "end": 0.01, "exponent": 0.6, "per": "visit"}
BY_STEP = {"kind": "linear", "start": 0.9, "end": 0.1, "over": 30, "per": "step"}
BY_EPISODE = {"kind": "exponential", "start": 0.8, "end": 0.1, "factor": 0.7, "per": "episode"}

rates = st.sampled_from([1, 0.3, BY_VISIT, BY_STEP, BY_EPISODE])
changes = st.one_of(
    st.fixed_dictionaries({name: values})
    for name, values in {
        "alpha": rates,
        "epsilon": rates,
        "beta": st.none() | rates,
        "gamma": st.sampled_from([0, 0.3, 0.6]),
        "tried_only": st.booleans(),
    }.items()
)


def generate_transition(source):
    def generate_mask(action):
        return [at == action or source.random() < 0.5 for at in range(ACTIONS)]

    action, following = source.randrange(ACTIONS), source.randrange(ACTIONS)
    extras = {
        "mask": generate_mask(action),
        "next_mask": generate_mask(following),
        "duration": source.choice([0.5, 2.5]),
        source.choice(["terminated", "truncated"]): True,
    }
    move = {"state": source.choice(STATES), "action": action, "reward": source.uniform(-9, 9)}
    move |= {"next_state": source.choice(STATES), "next_action": following}
    return move | {field: value for field, value in extras.items() if source.random() < 0.3}


logs = st.builds(
    lambda source, count: [generate_transition(source) for _ in range(count)],
    st.randoms(use_true_random=True),
    st.integers(1, 8),
)


class Interleaving(RuleBasedStateMachine):
    """One actor stays open throughout. Nothing is read between rules, since a read would flush it."""

    def __init__(self, client):
        super().__init__()
        self.client, self.id = client, "machine" + uuid.uuid4().hex
        self.copies, self.actor = [], None

    @initialize(
        kind=st.sampled_from(["remember", "remember", "double_q", "expected_sarsa", "sarsa"]),
        batch_size=st.sampled_from([2, 1000]),
    )
    def create(self, kind, batch_size):
        chosen = {"alpha": BY_VISIT, "epsilon": 0.2, "gamma": 0.5, "initial_q": 1}
        chosen |= {"remember": True} if kind == "remember" else {"algorithm": kind}
        self.plain = Plain(ACTIONS, **chosen)
        self.agent = self.client.create_agent(self.id, ACTIONS, **chosen) if self.client else tabq.Learner(3, **chosen)
        self.actor = self.agent.actor(batch_size=batch_size, flush_seconds=60)

    @rule(log=logs)
    def observe(self, log):
        for each in log:
            self.actor.observe(**each)
            self.plain.learn(each)

    @rule(log=logs, state=st.sampled_from(STATES))
    def observe_and_compare(self, log, state):
        self.observe(log)
        assert self.actor.q(state) == self.plain.q(state)

    @rule(log=logs, input_path=st.sampled_from(["step", "list", "frame"]))
    def write_without_actor(self, log, input_path):
        if self.plain.frozen and input_path != "step":
            with pytest.raises(tabq.Conflict, match="frozen"):
                input_paths.IN_PYTHON[input_path](self.agent, log)
        else:
            input_paths.IN_PYTHON[input_path](self.agent, log)
        for each in log:
            self.plain.learn(each)

    @rule(change=changes)
    def configure(self, change):
        self.agent.configure(**change)
        vars(self.plain).update(change)

    @rule(log=logs, stays_frozen=st.sampled_from([False, False, True]))
    def freeze_and_unfreeze(self, log, stays_frozen):
        self.configure({"frozen": True})
        self.observe(log)
        self.configure({"frozen": stays_frozen})

    @rule(how=st.sampled_from(["fork", "pull", "pickle"]))
    def fork(self, how):
        agent_copy = self.agent.fork(f"{self.id}:{len(self.copies)}") if how == "fork" else self.agent.pull()
        self.copies.append(
            (pickle.loads(pickle.dumps(agent_copy)) if how == "pickle" else agent_copy, copy.deepcopy(self.plain))
        )

    @precondition(lambda self: self.copies and self.client)
    @rule(choice=st.integers(0, 9))
    def roll_back(self, choice):
        agent_copy, plain = self.copies[choice % len(self.copies)]
        if isinstance(agent_copy, tabq.Agent):
            agent_copy.fork(self.id, replace=True)
        else:
            self.client.push(self.id, agent_copy, replace=True)
        self.plain = copy.deepcopy(plain)

    @precondition(lambda self: hasattr(self.plain, "remember") and not self.plain.frozen)
    @rule()
    def plan(self):
        """A plan is exact only to its tolerance, so the reference loop continues from the agent's values."""
        self.agent.plan()
        values = get_learned_rows(self.agent)
        assert values == {state: approx(q, abs=1e-9) for state, q in self.plain.planned(sweeps=100).items()}
        self.plain.first.update(values)

    @rule(state=st.sampled_from(STATES))
    def read(self, state):
        assert self.agent.q(state) == self.actor.q(state) == self.plain.q(state)

    def teardown(self):
        if not self.actor:
            return
        try:
            for agent, plain in [(self.agent, self.plain), *self.copies]:
                info, policy, array = agent.info(), agent.policy(), agent.to_numpy(len(STATES))
                assert (info.steps, info.episodes, get_learned_rows(agent)) == (
                    len(plain.log),
                    plain.episodes,
                    plain.values(),
                )
                assert all(policy[state] == array[state].argmax() == plain.best(state) for state in policy)
            assert [self.actor.q(state) for state in STATES] == list(map(self.plain.q, STATES))
        finally:
            self.actor.close()
            if self.client:
                self.client.delete_agents(self.id)


@pytest.mark.parametrize("on_the_service", [True, False])
def test_any_order_of_calls_agrees_with_a_reference_loop(request, on_the_service):
    client = request.getfixturevalue("client") if on_the_service else None
    run_state_machine_as_test(lambda: Interleaving(client), settings=settings(max_examples=30, stateful_step_count=25))
