"""The update, against paper arithmetic."""

import math

import pytest
from pytest import approx

import tabq
from tests.support.replies import STEP, assert_problem


def test_a_step_shows_its_arithmetic(preset_agent, post):
    reply = post(preset_agent, "step", STEP | {"greedy": True}).json()
    assert reply == {
        **{"old_q": 2, "continuation": 3, "target": approx(3.2), "td_error": approx(1.2), "new_q": approx(2.12)},
        **{"q": [approx(2.12), 0], "next_action": 1, "next_q": [1, 3], "explored": False, "probability": 1},
        **{"epsilon": 0, "steps": 1, "learned": True, "replayed": False, "known": True},
    }


@pytest.mark.parametrize(
    ("extra", "new_q", "ends"),
    [
        ({"terminated": True}, 1.85, True),
        ({"truncated": True}, 2.12, True),
        ({"terminated": True, "truncated": True}, 1.85, True),
        ({"terminated": True, "next_state": None}, 1.85, True),
        ({"terminated": True, "next_mask": [0, 0]}, 1.85, True),
        ({"next_mask": [1, 0]}, 1.94, False),
        ({"next_mask": [True, False]}, 1.94, False),
        ({"duration": 2}, 2 + 0.1 * (0.5 + 0.81 * 3 - 2), False),
    ],
)
def test_ends_masks_and_durations(preset_agent, post, extra, new_q, ends):
    reply = post(preset_agent, "step", STEP | extra).json()
    assert reply["new_q"] == approx(new_q)
    assert (reply["next_action"] is None) == ends
    assert preset_agent.info().episodes == ends


@pytest.mark.parametrize(
    ("extra", "word"),
    [
        ({"next_mask": [0, 0]}, "next_mask"),
        ({"mask": [0, 1]}, "forbids"),
        ({"mask": [1]}, "mask"),
        ({"mask": [1, 2]}, "mask"),
        ({"mask": "10"}, "mask"),
        ({"action": 1.5}, "[0, 1]"),
        ({"action": "0"}, "[0, 1]"),
        ({"reward": None}, "reward"),
        ({"reward": "NA"}, "reward"),
        ({"reward": True}, "reward"),
        ({"state": None}, "state"),
        ({"next_state": None}, "next_state"),
        ({"next_state": None, "truncated": True}, "next_state"),
        ({"terminated": "no"}, "terminated"),
        ({"duration": 0}, "duration"),
        ({"epsilon": 1.5}, "epsilon"),
        ({"done": True}, "`terminated`"),
        ({"termnated": True}, "did you mean `terminated`"),
    ],
)
def test_a_bad_transition_is_refused_and_changes_nothing(preset_agent, post, extra, word):
    assert_problem(post(preset_agent, "step", STEP | extra), 422, word)
    assert preset_agent.table() == {"A": [2, 0], "B": [1, 3]}
    assert preset_agent.info().steps == 0


@pytest.mark.parametrize("number", [b"NaN", b"1e999", b"-Infinity", b"1" + b"0" * 400])
def test_a_reward_must_be_finite(preset_agent, post, number):
    assert_problem(
        post(preset_agent, "step", b'{"state":"A","action":0,"next_state":"B","reward":%b}' % number), 422, "reward"
    )


def test_an_overflow_undoes_its_whole_batch(new_agent, post):
    agent = new_agent(alpha=1, gamma=1)
    agent.set_q({"B": [1.7e308, 0]})
    for _ in range(3):  # so that the worker holds the rows in its cache
        agent.step("A", 1, 1, terminated=True)
    batch = [{"state": "A", "action": 1, "reward": 5, "terminated": True}, STEP | {"reward": 1e308}]
    assert_problem(post(agent, "transitions", {"transitions": batch}), 422, "transitions[1].reward", "overflows")
    assert agent.step("A", 0, 0, terminated=True).q == [0, 1]
    assert agent.info().steps == 4


def test_a_bad_transition_is_named_by_its_index(preset_agent, post):
    for bad, position in [({"reward": "x"}, "transitions[2].reward"), ({"action": 7}, "transitions[2].action")]:
        assert_problem(post(preset_agent, "transitions", {"transitions": [STEP, STEP, STEP | bad]}), 422, position)
    assert preset_agent.info().steps == 0


def test_a_batch_explains_itself(preset_agent):
    result = preset_agent.learn([STEP, STEP], explain=True)
    assert [update.new_q for update in result.updates] == approx([2.12, 2.228])
    assert result.rows == [tabq.Row("A", [approx(2.228), 0], [10_002, 10_000], None, 0)]
    assert (result.applied, result.steps, preset_agent.learn([]).applied) == (2, 2, 0)


def test_a_terminal_next_state_still_bootstraps_later(preset_agent):
    preset_agent.step("C", 0, 0, "B", terminated=True)
    assert preset_agent.step(**STEP).new_q == approx(2.12)


def test_zero_is_a_value(new_agent):
    agent = new_agent(alpha=0.5, initial_q=[4, 1], gamma=0, epsilon=1)
    result = agent.step(0, 0, 0, 0, epsilon=0)
    assert (result.new_q, result.epsilon, result.next_action) == (2, 0, 0)
    assert agent.step(False, 1, 0, False).q == [2, 0.5]


def test_labels_are_not_indices(new_agent, post):
    agent = new_agent([1, 2, 3], alpha=1)
    assert_problem(post(agent, "step", STEP), 422, "[1, 2, 3]")
    assert agent.step("A", 3, 7, terminated=True).q == [0, 0, 7]


def test_every_digit_is_stored(new_agent):
    agent = new_agent(alpha=1)
    agent.step("new", 0, 0.12345678901234566, terminated=True)
    assert agent.table()["new"][0] == 0.12345678901234566


def test_a_key_makes_a_repeat_harmless(preset_agent, post):
    first = post(preset_agent, "step", STEP, key="k").json()
    preset_agent.set_q({"B": [5, 3]})
    assert post(preset_agent, "step", STEP, key="k").json() == first | {"replayed": True, "next_q": [5, 3]}
    assert_problem(post(preset_agent, "step", STEP | {"reward": 1}, key="k"), 422, "Idempotency-Key")
    assert_problem(post(preset_agent, "transitions", {"transitions": [STEP]}, key="k"), 422, "Idempotency-Key")
    assert preset_agent.q("A")[0] == approx(2.12)


@pytest.mark.parametrize("key", [None, ""])
def test_without_a_key_a_repeat_is_a_new_transition(preset_agent, post, key):
    assert [post(preset_agent, "step", STEP, key=key).json()["new_q"] for _ in range(2)] == approx([2.12, 2.228])


def test_a_replay_survives_freezing(preset_agent, post):
    post(preset_agent, "transitions", {"transitions": [STEP]}, key="k")
    preset_agent.configure(frozen=True)
    reply = post(preset_agent, "transitions", {"transitions": [STEP]}, key="k").json()
    assert (reply["replayed"], reply["steps"], reply["rows"][0]["q"]) == (True, 1, [approx(2.12), 0])


def test_a_frozen_agent_acts_greedily_and_learns_nothing(preset_agent):
    for _ in range(3):
        preset_agent.step("C", 0, 0, terminated=True)
    preset_agent.configure(frozen=True)
    result = preset_agent.step(**STEP, next_mask=[1, 1])
    assert (result.learned, result.new_q, result.next_action, result.epsilon, result.steps) == (False, 2, 1, 0, 3)
    assert preset_agent.act("A", epsilon=1).explored
    for write in (lambda: preset_agent.learn([STEP]), lambda: preset_agent.set_q({"A": [0, 0]})):
        with pytest.raises(tabq.Conflict, match="frozen"):
            write()
    assert preset_agent.table() == {"A": [2, 0], "B": [1, 3], "C": [0, 0]}


def test_a_row_keeps_the_last_mask_reported(preset_agent):
    preset_agent.step(**STEP, next_mask=[1, 0])
    preset_agent.step("B", 0, 0, "unseen", next_mask=[0, 1])
    assert preset_agent.policy() == {"A": 0, "B": 0, "unseen": 1}
    assert preset_agent.act("B", greedy=True).action == 0
    assert preset_agent.act("B", [1, 1], greedy=True).action == 1


def test_double_q_alternates_and_values_with_the_other_table(new_agent):
    agent = new_agent(algorithm="double_q", alpha=1, gamma=1)
    for action, reward in [(0, 4), (0, -2), (1, 1), (1, 6)]:  # the tables at B are [4, 1] and [-2, 6]
        agent.step("B", action, reward, terminated=True)
    assert agent.q("B") == [1, 3.5]
    assert [agent.step("A", 0, 0, "B").continuation for _ in range(2)] == [-2, 1]
    assert agent.q("A") == [-0.5, 0]


@pytest.mark.parametrize(
    ("policy", "expectation"),
    [
        ({"epsilon": 0.2}, 0.1 * 1 + 0.9 * 3),
        ({"policy": "softmax", "temperature": 2}, (1 + 3 * math.e) / (1 + math.e)),
    ],
)
def test_expected_sarsa_uses_the_stored_policy(new_agent, policy, expectation):
    agent = new_agent(algorithm="expected_sarsa", **policy)
    agent.set_q({"B": [1, 3]})
    assert agent.step(**STEP, epsilon=1).continuation == approx(expectation)


def test_beta_is_the_step_size_for_negative_errors(new_agent):
    agent = new_agent(alpha=0.5, beta=0.1)
    assert [agent.step(0, 0, reward, terminated=True).new_q for reward in (10, -5)] == [5, 4]


def test_tried_only_leaves_out_untried_actions(new_agent):
    agent = new_agent(3, alpha=1, gamma=1, tried_only=True)
    agent.step("B", 1, -4, terminated=True)
    assert (agent.act("B", greedy=True).action, agent.policy()["B"]) == (1, 1)
    assert agent.step("A", 0, 0, "B").continuation == -4
    assert agent.step("A", 0, 0, "B", next_mask=[1, 0, 1]).continuation == 0
    agent.set_q({"B": [0, -4, 2]})
    assert agent.step("A", 0, 0, "B").continuation == 2


def test_with_durations_the_fast_job_wins(new_agent):
    agent = new_agent(["fast", "slow"], alpha=1, gamma=0.99)
    jobs = [{"action": "fast", "reward": 1}, {"action": "slow", "reward": 5, "duration": 10}]
    agent.learn([job | {"state": 0, "next_state": 0} for job in jobs] * 3000)
    assert agent.q(0) == approx([100, 5 + 0.99**10 * 100])


def test_bins_clip_and_are_applied_once(new_agent, post):
    agent = new_agent(alpha=1, bins=[{"low": 0, "high": 1, "count": 4}])
    for value, index in [(-5, 0), (0, 0), (0.5, 2), (1, 3), ([7], 3), (3.4e38, 3)]:
        assert agent.learn([{"state": value, "action": 0, "reward": 1, "terminated": True}]).rows[0].state == index
    agent.set_q({1: [8, 9]}, binned=True)
    assert agent.q(0.3) == [8, 9]
    for state in ("x", [1, 2], [None]):
        assert_problem(post(agent, "act", {"state": state}), 422, "bins")
