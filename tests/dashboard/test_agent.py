"""One agent's page: its metrics, advice, curves and table."""

import random
import re

from playwright.sync_api import expect

from tests.dashboard.helpers import (
    MARKUP,
    MINUS,
    TIMES,
    allow_errors,
    get_button,
    get_metric,
    get_state_cells,
    hover_at,
    make_terminal_transition,
    trigger_poll,
)


def search_state(page, text):
    page.get_by_label("Find a state").fill(text)
    page.keyboard.press("Enter")


def get_curve_card(page, title):
    return page.locator(".curve", has=page.get_by_role("heading", name=title))


def test_an_agent_shows_its_curves_settings_visits_masks_and_best_action(page, new_agent):
    agent = new_agent(["wait", "passive", "cross", "pray"], alpha=1, gamma=0.75)
    mask = [1, 1, 1, 0]
    agent.learn(
        [make_terminal_transition("open", "wait", -2, mask=mask)] * 3
        + [make_terminal_transition("open", "cross", 5, mask=mask)]
    )
    page.goto(f"/#/agents/{agent.id}")
    cells = [f"{MINUS}2{TIMES}3", "0untried", f"5{TIMES}1", "0masked", "cross"]
    expect(page.locator(".heat tbody td")).to_have_text(cells)
    expect(page.locator(".heat .good.best")).to_have_count(1)
    expect(page.locator(".heat .bad")).to_have_count(1)
    expect(get_metric(page, "Pairs tried")).to_have_text("2 of 4")
    expect(page.locator(".curves h2")).to_have_text(["Return", "TD error", "Policy changes", "Epsilon"])
    expect(page.locator(".chart:not(.empty) canvas")).to_have_count(4)
    expect(page.locator(".definitions:visible")).to_contain_text("gamma0.75")
    expect(page.locator(".advice p")).to_have_count(0)


def test_states_and_labels_stay_text_and_exact(page, new_agent):
    agent = new_agent([MARKUP, 2**63 - 1, 2**63 - 2])
    agent.learn(
        [
            make_terminal_transition(state, 2**63 - 2)
            for state in (MARKUP, {"<b>": [-(2**63)]}, 2**64 - 1, 2**64 - 2, "1", 1)
        ]
    )
    page.goto(f"/#/agents/{agent.id}")
    quoted = '"' + MARKUP.replace('"', '\\"') + '"'
    expect(get_state_cells(page)).to_have_count(6)
    expected = {quoted, '{"<b>":[-9223372036854775808]}', str(2**64 - 1), str(2**64 - 2), '"1"', "1"}
    assert set(get_state_cells(page).all_inner_texts()) == expected
    expect(page.locator(".definitions:visible")).to_contain_text(f"{MARKUP}, {2**63 - 1}, {2**63 - 2}")
    expect(page.locator(".heat td:nth-child(4).best")).to_have_count(6)
    expect(page.locator("main img, main b")).to_have_count(0)

    search_state(page, str(2**64 - 2))
    expect(page.locator(".row-detail h3")).to_have_text([str(2**64 - 2)])


def test_pagination_by_state_and_action_omits_no_state(page, new_agent):
    agent = new_agent(700)
    agent.learn([{"state": step % 50, "action": step, "reward": 1, "next_state": 0} for step in range(50)])
    page.goto(f"/#/agents/{agent.id}")
    seen = []
    while len(seen) < 50:
        expect(page.get_by_text(re.compile(rf"^States {len(seen) + 1}\D"))).to_be_visible()
        seen += get_state_cells(page).all_inner_texts()
        get_button(page, "Next states").press("Enter")
    assert sorted(map(int, seen)) == list(range(50))

    get_button(page, "Next actions").click()
    expect(page.locator(".heat thead th")).to_have_text(["State", *map(str, range(8, 16)), "Best"])
    last_page = get_state_cells(page).all_inner_texts()
    page.reload()
    expect(get_state_cells(page)).to_have_text(last_page)
    expect(page.locator(".heat thead th").nth(1)).to_have_text("8")
    get_button(page, "Previous states").click()
    expect(get_state_cells(page)).to_have_text(seen[38:44])  # a chunk has 22 states: a page of 16, and one of 6


def test_a_missing_agent_is_reported_until_it_exists(page, errors, client, name):
    page.goto(f"/#/agents/{name}")
    expect(page.get_by_role("alert")).to_contain_text(name)
    client.create_agent(name, 2)
    trigger_poll(page)
    expect(get_metric(page, "Steps")).to_have_text("0")
    expect(page.get_by_role("alert")).to_have_count(0)
    allow_errors(errors, 404)


def test_a_recreated_agent_resets_the_view(page, errors, client, name):
    old = client.create_agent(name, 20)
    old.learn([make_terminal_transition(0)])
    page.goto(f"/#/agents/{name}")
    get_button(page, "Next actions").click()
    expect(page.locator(".heat thead th").nth(1)).to_have_text("8")
    new = client.create_agent(f"{name}:new", 3, alpha=1)
    new.learn([make_terminal_transition(0, 2, 5)] * 500)
    old.delete()
    new.fork(name)
    page.locator(".metrics dd", has_text="500").first.wait_for()
    assert page.locator(".speed.live").count() == 0
    expect(page.locator(".heat tbody td")).to_have_text(["0untried", "0untried", f"5{TIMES}500", "2"])
    allow_errors(errors, 404)


def test_small_values_show_beside_a_huge_one(page, new_agent):
    agent = new_agent(3, alpha=1)
    agent.learn([make_terminal_transition(0, action, reward) for action, reward in enumerate([0.75, -0.4, -1e9])])
    page.goto(f"/#/agents/{agent.id}")
    expect(page.locator(".heat .value")).to_have_text([f"{q}{TIMES}1" for q in ("0.75", f"{MINUS}0.4", f"{MINUS}1e9")])


def test_the_return_is_a_labelled_mean_over_enough_episodes(page, new_agent):
    agent = new_agent()
    agent.learn(
        [make_terminal_transition(0, reward=0)] * 100
        + [make_terminal_transition(0, reward=1)] * 75
        + [make_terminal_transition(0, reward=0)] * 25
    )
    page.goto(f"/#/agents/{agent.id}")
    expect(get_curve_card(page, "Return").locator("header > *")).to_have_text(
        ["Return", "0.75", "mean of the last 100 episodes"]
    )


def test_a_noisy_curve_is_smoothed_and_a_clean_one_is_not(page, new_agent):
    rng = random.Random(0)
    agent = new_agent(epsilon={"kind": "linear", "start": 1, "end": 0, "over": 100, "per": "step"})
    agent.learn([make_terminal_transition(0, reward=rng.randrange(2)) for _ in range(200)])
    page.goto(f"/#/agents/{agent.id}")

    def read_values(title):
        return [float(hover_at(get_curve_card(page, title), fraction).inner_text()) for fraction in (0.3, 0.5, 0.7)]

    assert all(0.25 < value < 0.75 for value in read_values("Return"))
    epsilons = read_values("Epsilon")
    with page.expect_response(re.compile("/history")):
        page.get_by_label("Smoothing").select_option("None")
    expect(hover_at(get_curve_card(page, "Return"), 0.5)).to_have_text(re.compile("^[01]$"))
    assert read_values("Epsilon") == epsilons


def test_a_task_that_never_ends_shows_its_reward_rate_and_policy_changes(page, new_agent):
    agent = new_agent(objective="average_reward")
    transitions = [{"state": 0, "action": 0, "reward": 2, "next_state": 0, "duration": duration} for duration in (1, 7)]
    agent.learn(transitions * 100)
    page.goto(f"/#/agents/{agent.id}")
    expect(get_curve_card(page, "Reward rate").locator("header strong")).to_have_text(
        "0.5"
    )  # 4 in 8, not the mean of 2 and 2/7
    expect(get_metric(page, "Measured reward rate")).to_have_text(re.compile(r"^\d"))
    expect(get_curve_card(page, "Policy changes").locator("header strong")).to_have_text(re.compile("%$"))


def test_the_services_advice_is_shown(page, new_agent, http):
    agent = new_agent()
    agent.learn([{"state": step / 7, "action": 0, "reward": 1, "next_state": (step + 1) / 7} for step in range(3000)])
    advice = http("GET", f"/v1/agents/{agent.id}").json()["advice"]
    assert "states_never_repeat" in [each["code"] for each in advice]
    page.goto(f"/#/agents/{agent.id}")
    expect(page.locator(".advice p")).to_have_text([each["detail"].replace("`", "") for each in advice])


def test_a_mixed_policy_shows_its_probabilities(page, new_agent):
    agent = new_agent(policy="softmax", temperature=1)
    agent.set_q({"A": [0, 1.0986]})  # the log of 3
    page.goto(f"/#/agents/{agent.id}")
    expect(page.locator(".heat .probability")).to_have_text(["25%", "75%"])
    expect(get_curve_card(page, "Epsilon")).to_be_hidden()


def test_a_state_is_found_however_it_is_typed(page, errors, new_agent):
    agent = new_agent()
    digits = "1234567890" * 3
    agent.learn(
        [
            make_terminal_transition(state)
            for state in ("14242", "open ", "shut", [4, 10, 0], digits, {"a": True}, "7", 7)
        ]
    )
    page.goto(f"/#/agents/{agent.id}")
    for typed, found in {
        "14242": ['"14242"'],
        "open ": ['"open "'],
        "shut ": ['"shut"'],
        "(4, 10, False)": ["[4,10,0]"],
        digits: [f'"{digits}"'],
        "{'a': True}": ['{"a":1}'],
        "7": ["7", '"7"'],
    }.items():
        search_state(page, typed)
        expect(page.locator(".row-detail h3")).to_have_text(found)
    search_state(page, "9" * 30)
    expect(page.get_by_text(f'No state is the number {"9" * 30} or the text "{"9" * 30}"')).to_be_visible()
    agent.learn([make_terminal_transition(0)])
    trigger_poll(page)
    expect(get_metric(page, "Steps")).to_have_text("9")
    allow_errors(errors, 422)


def test_long_states_and_actions_show_what_differs_and_one_state_shows_its_whole_row(page, new_agent):
    actions = [f"place_a_limit_order_at_level_{level}" for level in range(20)]
    shared = {"account": "the long name of one trading account", "instrument": "the long name of one instrument"}
    agent = new_agent(actions)
    agent.learn([make_terminal_transition(shared | {"stock": stock}, actions[19]) for stock in (1, 2)])
    page.goto(f"/#/agents/{agent.id}")
    expect(get_state_cells(page)).to_have_text(["stock 1…", "stock 2…"])
    expect(page.locator(".heat thead th")).to_have_text(["State", *(f"…level_{level}" for level in range(8)), "Best"])
    get_state_cells(page).last.get_by_role("button").click()
    expect(page.locator(".row-detail dt")).to_have_text(actions)
    expect(page.locator(".row-detail h3")).to_contain_text('one instrument","stock":2}')
    expect(page.locator(".row-detail dd").last).to_have_class(re.compile("best"))
    get_button(page, "All states").click()
    expect(get_state_cells(page)).to_have_count(2)


def test_an_agent_with_bins_is_searched_by_raw_observation(page, new_agent):
    for tilings in 1, 4:
        agent = new_agent(3, alpha=1, policy="softmax", bins=[{"width": 0.1}] * 2, tilings=tilings)
        agent.learn([make_terminal_transition([-1, -1], 1, 1.0986, mask=[1, 1, 0])])  # ln 3
        page.goto(f"/#/agents/{agent.id}")
        search_state(page, "[-1, -1]")
        expect(page.locator(".row-detail dd")).to_have_text(["0untried25%", f"1.099{TIMES}175%", "0masked0%"])
        search_state(page, "7")
        expect(page.get_by_text(re.compile("2 value"))).to_be_visible()
        get_button(page, "All states").click()
        get_state_cells(page).first.get_by_role("button").click()
        expect(page.locator(".row-detail h3")).to_contain_text("[-10,-10]")
        expect(page.locator(".row-detail .best")).to_contain_text("1.099")
