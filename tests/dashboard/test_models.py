"""Agents that keep experience, plan, fit their bins, or wait for rewards."""

import random
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.helpers import get_button, get_metric, get_state_cells, make_terminal_transition, trigger_poll


def get_fact(page, name):
    return page.locator(f".model dt:text-is('{name}') + dd")


def get_visit_titles(page):
    expect(page.locator(".map .visited").first).to_be_attached()
    return page.locator(".map .visited").evaluate_all("all => all.map(each => each.title)")


def test_a_dyna_q_agent_shows_its_model_its_fitted_bins_and_its_visits(page, new_agent):
    agent, rng = new_agent(algorithm="dyna_q"), random.Random(0)
    page.goto(f"/#/agents/{agent.id}")
    expect(page.locator(".model")).to_contain_text("has not planned yet")
    expect(get_fact(page, "Bins")).to_have_text("none, so every state is exact")

    states = [{"load": rng.random(), "version": 3.5, "shift": "day" if step % 3 else "night"} for step in range(120)]
    agent.learn([make_terminal_transition(state, rng.randrange(2), state["load"]) for state in states])
    trigger_poll(page)
    expect(page.locator(".model")).to_contain_text("predicts held-out transitions well")
    expect(get_fact(page, "Experience")).to_have_text("120 of at most 100,000 transitions")
    expect(get_fact(page, "Last plan")).to_have_text("at step 100, 20 steps ago")
    width = agent.info().fitted_bins["load"]["width"]
    expect(get_fact(page, "load")).to_have_text(f"width {width}, in 16 tilings")
    expect(get_fact(page, "version")).to_have_text("ignored")
    expect(get_metric(page, "Tiles")).to_be_visible()
    expect(page.get_by_role("combobox", name="Across").locator("option")).to_have_text(["load", "shift"])
    counts = {"day": 0, "night": 0}
    for title in get_visit_titles(page):
        shift, count = re.search(r"shift (\w+):.*\n(\d+) recent", title).groups()
        counts[shift] += int(count)
    assert counts == {"day": 80, "night": 40}


def test_a_model_of_random_rewards_is_not_called_good(page, new_agent):
    agent, rng = new_agent(algorithm="dyna_q"), random.Random(0)
    transitions = [
        {"state": rng.choice("abc"), "action": 0, "reward": rng.random(), "next_state": rng.choice("abc")}
        for _ in range(100)
    ]
    agent.learn(transitions)
    page.goto(f"/#/agents/{agent.id}")
    expect(page.locator(".model")).to_contain_text(re.compile("transitions (in part|poorly)"))


def test_dots_count_the_stored_states_of_the_displayed_slice(page, new_agent):
    bins = [{"low": 0, "high": 3, "count": 3}, {"edges": [5]}, {"width": 10}]
    agent = new_agent(alpha=1, bins=bins, experience_capacity=5)
    states = [[1.5, 9, 1], [0.5, 5, 1], [-7, 6, 2], [2.5, 1, 9], [0.1, 8, 3], [1.5, 1, 11]]  # the first is evicted
    agent.learn([make_terminal_transition(state) for state in states])
    page.goto(f"/#/agents/{agent.id}")
    assert get_visit_titles(page) == [
        "dimension 0 0 to 1, dimension 1 from 5: 0, Q = 1\n3 recent steps",
        "dimension 0 2 to 3, dimension 1 below 5: 0, Q = 1\n1 recent step",
    ]
    expect(page.get_by_text("4 of its latest 5 steps lie in this map")).to_be_visible()


@pytest.mark.parametrize("bins", ["auto", "none"])
def test_a_dyna_q_agent_with_exact_states_has_a_grid_and_a_state_search(page, new_agent, bins):
    agent = new_agent(["up", "right", "down", "left"], algorithm="dyna_q", bins=bins, labels={"columns": 2})
    agent.learn([make_terminal_transition(step % 4, "up") for step in range(100)])
    page.goto(f"/#/agents/{agent.id}?find=3")
    expect(page.locator(".tile")).to_have_count(4)
    expect(page.get_by_text("Found the number 3")).to_be_visible()
    expect(get_metric(page, "States")).to_have_text("4")


def test_a_new_plan_returns_a_later_chunk_to_the_first_page(page, new_agent):
    agent = new_agent(1000, algorithm="dyna_q", bins="none")  # a chunk has 16 rows
    transitions = [make_terminal_transition(step % 40) for step in range(100)]
    agent.learn(transitions)
    page.goto(f"/#/agents/{agent.id}")
    get_button(page, "Next states").click()
    expect(page.get_by_text(re.compile("States 17.32 of 40"))).to_be_visible()
    agent.learn(transitions)
    trigger_poll(page)
    expect(page.get_by_text(re.compile("States 1.16 of 40.*A new plan replaced the rows"))).to_be_visible()
    get_button(page, "Next states").click()
    expect(page.get_by_text(re.compile("States 17.32 of 40, in no particular order$"))).to_be_visible()
    expect(get_state_cells(page)).to_have_count(16)


def test_pending_and_expired_decisions_are_counted(page, new_agent):
    agent = new_agent()
    for stream in "ab":
        agent.decide(0, stream=stream)
    page.goto(f"/#/agents/{agent.id}")
    expect(get_metric(page, "Pending decisions")).to_have_text("2")
    expect(get_metric(page, "Expired decisions")).to_have_text("0")
    agent.configure(reward_timeout=0.001)
    agent.end_episode(stream="a")
    page.reload()
    expect(get_metric(page, "Expired decisions")).to_have_text("2")
    expect(get_metric(page, "Pending decisions")).to_have_text("0")


def test_minimax_q_shows_its_maximin_probabilities(page, new_agent):
    agent = new_agent(algorithm="minimax_q", alpha=1, epsilon=0, bins=[{"width": 1}])
    payoffs = {(0, 0): 3, (0, 1): 0, (1, 0): 0, (1, 1): 1}  # 3 p = 1 - p, so p is 1/4
    agent.learn(
        [make_terminal_transition(0.5, own, reward, opponent_action=other) for (own, other), reward in payoffs.items()]
    )
    for query, detail_count in ("", 0), ("?find=0.5", 1):
        page.goto(f"/#/agents/{agent.id}{query}")
        expect(page.locator(".row-detail")).to_have_count(detail_count)
        expect(page.locator(".heat .probability")).to_have_text(["25%", "75%"])
    expect(page.get_by_text("worst case over the opponent's actions")).to_be_visible()
    expect(page.locator(".map .cells i").first).to_have_attribute("title", re.compile("1: 75%\n0: 25%$"))
