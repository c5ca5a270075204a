"""The playground."""

import time

import pytest
from playwright.sync_api import expect

import tabq
from tests.dashboard.helpers import (
    MINUS,
    PHONE,
    allow_errors,
    get_button,
    get_metric,
    get_min_font_size,
    take_first_step,
)
from tests.support.harness import wait_until

TEMPORARY_PREFIX = "tabq-playground:"


def agent_exists(http, agent_id):
    return http("GET", f"/v1/agents/{agent_id}").ok


def open_playground(page, **sliders):
    page.goto("/#/playground")
    for name, value in sliders.items():
        page.locator(f"input#{name}").fill(str(value))


def play_episodes(page, episodes):
    page.get_by_label("Speed").select_option("Fastest")
    get_button(page, "Learn").click()
    wait_until(lambda: int(get_metric(page, "Episodes").inner_text()) >= episodes)
    page.get_by_role("button", name="Step").click()  # which pauses


def test_step_shows_the_arithmetic_of_the_services_update(page, client):
    open_playground(page, alpha=0.25, gamma=0.5, initial=8)
    agent = take_first_step(page, client)
    expect(page.locator(".arithmetic strong")).to_have_text(["8.000", "3.000", f"{MINUS}5.000", "6.750"])
    assert sorted(agent.q((0, 0))) == [6.75, 8, 8, 8]


def test_learn_spreads_value_back_from_the_goal(page, client):
    open_playground(page, alpha=1, epsilon=0)
    agent = take_first_step(page, client)
    page.get_by_label("Speed").select_option("Fastest")
    get_button(page, "Learn").click()
    expect(page.locator(".tile").first.locator(".good.best")).to_be_visible()
    get_button(page, "Pause").click()
    exact = tabq.solve(tabq.envs.GridWorld(), gamma=0.95)
    assert max(agent.q((0, 0))) == pytest.approx(max(exact[0, 0]))


def test_epsilon_and_its_decay_apply_from_now(page, client):
    open_playground(page, decay=0.9)
    agent = take_first_step(page, client)
    play_episodes(page, episodes=3)
    wait_until(lambda: get_metric(page, "Epsilon now").inner_text() == f"{0.8 * 0.9 ** agent.info().episodes:.2f}")
    epsilon = 0.8 * 0.9 ** agent.info().episodes
    assert float(page.locator("input#epsilon").input_value()) == pytest.approx(epsilon, abs=0.005)
    assert float(page.locator("input#epsilon + output").inner_text()) == pytest.approx(epsilon, rel=0.005)
    page.locator("input#decay").fill("1")
    assert float(get_metric(page, "Epsilon now").inner_text()) < 0.6
    page.locator("input#epsilon").fill("1")
    expect(get_metric(page, "Epsilon now")).to_have_text("1.00")
    get_button(page, "Step").click()
    wait_until(lambda: agent.info().settings["epsilon"] == 1)
    expect(page.locator(".update header")).to_contain_text("exploring")


def test_a_pessimistic_initial_value_prevents_exploration(page, client):
    open_playground(page, epsilon=0, initial=-20)
    agent = take_first_step(page, client)
    play_episodes(page, episodes=5)
    raised = [sum(value > -20 for value in agent.q(state)) for state in agent.policy()]
    assert max(raised) == 1  # in each state, only one value rose above `initial_q`


def test_on_a_phone_the_buttons_do_not_move_and_text_is_legible(page):
    page.set_viewport_size(PHONE)
    open_playground(page)
    controls = page.locator(".playback > *")
    before = [control.bounding_box() for control in controls.all()]
    get_button(page, "Learn").click()
    expect(page.get_by_text("Inspect its agent")).to_be_visible()
    assert [control.bounding_box() for control in controls.all()] == before
    get_button(page, "Pause").click()
    assert get_min_font_size(page.locator(".board")) >= 11
    expect(page.locator(".board")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".arithmetic")).to_be_in_viewport(ratio=0.99)


def test_the_api_link_does_not_interrupt_the_run(page, client):
    open_playground(page)
    agent = take_first_step(page, client)
    with page.expect_popup():
        page.get_by_role("link", name="API").click()
    get_button(page, "Step").click()
    expect(get_metric(page, "Steps")).to_have_text("2")
    assert agent.info().steps == 2


def test_a_new_initial_value_works_offline(page, errors, client, http):
    open_playground(page)
    first = take_first_step(page, client)
    page.context.set_offline(True)
    page.locator("input#initial").fill("5")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert set(page.locator(".tile .value text").all_text_contents()) == {"5"}
    page.context.set_offline(False)
    assert take_first_step(page, client).info().settings["initial_q"] == 5
    assert not agent_exists(http, first.id)
    allow_errors(errors, "ERR_INTERNET_DISCONNECTED")


def test_the_playground_deletes_its_own_agents_and_no_others(page, client, http):
    abandoned, in_use = (f"{TEMPORARY_PREFIX}{int(time.time()) - age}-0123abcd" for age in (2 * 86_400, 60))
    users = f"{TEMPORARY_PREFIX}mine"
    for agent_id in (abandoned, in_use, users):
        client.create_agent(agent_id, 2)

    open_playground(page)
    first = take_first_step(page, client)
    get_button(page, "Reset").click()
    expect(get_metric(page, "Steps")).to_have_text("0")
    second = take_first_step(page, client)
    page.goto("about:blank")
    wait_until(lambda: not agent_exists(http, second.id))
    assert [agent_exists(http, each) for each in (first.id, abandoned, in_use, users)] == [False, False, True, True]


def test_the_playground_fits_320_pixels_with_its_longest_numbers(page, client):
    page.set_viewport_size({"width": 320, "height": 640})
    open_playground(page, initial=-20, alpha=0.55)
    take_first_step(page, client)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
