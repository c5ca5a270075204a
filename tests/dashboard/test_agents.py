"""The list of agents, and the chart that compares them."""

from playwright.sync_api import expect

from tests.dashboard.helpers import (
    EMPTY_VALUE,
    allow_errors,
    get_button,
    get_colours,
    get_state_cells,
    hover_at,
    make_terminal_transition,
    trigger_poll,
)


def focus_by_tabbing(page, target):
    expect(target).to_be_visible()
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


def test_a_link_and_back_navigation_restore_the_view(page, errors, client, name):
    ids = [client.create_agent(f"{name}:{index:02}", 2).id for index in range(27)]
    page.goto(f"/#/agents?prefix={name}")
    expect(page.locator(".agents tbody tr")).to_have_count(25)
    expect(page.locator(".chip")).to_contain_text(ids[:8])
    page.get_by_label(f"Compare {ids[1]}").click()
    get_button(page, "Next agents").click()
    page.get_by_label(f"Compare {ids[26]}").click()
    page.get_by_label("Measure").select_option("TD error")

    def expect_view(tab):
        expect(tab.locator(".agents tbody th")).to_have_text(ids[25:])
        expect(tab.locator(".chip")).to_contain_text([ids[0], ids[26], *ids[2:8]])
        expect(tab.get_by_label("Measure")).to_have_value("TD error")
        expect(tab.get_by_label("Filter by prefix")).to_have_value(name)

    other = page.context.new_page()
    other.goto(page.url)
    expect_view(other)
    other.get_by_role("link", name=ids[25]).click()
    other.get_by_role("link", name="Back").click()
    expect_view(other)

    for agent_id in ids[25:]:
        client.agent(agent_id).delete()
    trigger_poll(other)
    expect(other.locator(".agents tbody th")).to_have_text(ids[:25])
    other.get_by_label("Filter by prefix").fill(f"{name}:x")
    expect(other.get_by_text("No agent has this prefix")).to_be_visible()
    allow_errors(errors, 404)


def test_an_invalid_url_parameter_does_not_affect_the_others(page, errors, client, name):
    agent = client.create_agent(name, 2)
    page.goto(f"/#/agents?prefix={name}&after=%)&measure=Retur&smoothing=1&compare={name},{name})")
    expect(page.locator(".agents tbody th")).to_have_text([agent.id])
    expect(page.locator(".chip")).to_have_text([f"{name} (no episodes)", f"{name}) (not found)"])
    page.goto(f"/#/agents/{name}%")
    expect(page.get_by_role("alert")).to_contain_text("an agent's id is")
    allow_errors(errors, 422, 404)


def test_the_legend_shows_what_differs_keeps_its_colours_and_removes_curves(page, client, name):
    prefix = f"{name}:gridworld:q_learning:alpha-0.1:"
    for seed in range(8):
        client.create_agent(f"{prefix}seed-{seed}", 2).learn([make_terminal_transition(0)])
    client.create_agent(f"{name}:other", 2)
    page.goto(f"/#/agents?prefix={prefix}")
    chips = page.locator(".chip")
    expect(chips).to_have_text([f"…seed-{seed}" for seed in range(8)])
    chart = page.locator(".chart").bounding_box()
    assert chips.first.bounding_box()["y"] >= chart["y"] + chart["height"]
    before = get_colours(chips)
    assert len(set(before)) == 8

    page.get_by_label(f"Compare {prefix}seed-2").click()
    expect(chips).to_have_count(7)
    assert get_colours(chips) == before[:2] + before[3:]
    page.get_by_label(f"Compare {prefix}seed-2").click()
    expect(chips).to_have_count(8)

    page.get_by_label("Filter by prefix").fill(f"{name}:other")
    other = page.get_by_label(f"Compare {name}:other")
    expect(other).to_be_disabled()
    get_button(page, f"Remove {prefix}seed-0").click()
    other.click()
    expect(other).to_be_checked()
    get_button(page, "Clear all").click()
    expect(chips).to_have_count(0)


def test_a_curve_has_no_value_past_its_end(page, client, name):
    client.create_agent(f"{name}:long", 2).learn([make_terminal_transition(0, reward=7)] * 100)
    client.create_agent(f"{name}:short", 2).learn([make_terminal_transition(0, reward=3)] * 20)
    page.goto(f"/#/agents?prefix={name}")
    expect(hover_at(page.locator(".chart"), 0.1)).to_have_text(["7", "3"])
    expect(hover_at(page.locator(".chart"), 0.9)).to_have_text(["7", EMPTY_VALUE])


def test_a_slow_agent_has_a_speed_until_its_next_step_is_overdue(page, client, name):
    agent, reference_agent = client.create_agent(f"{name}:slow", 2), client.create_agent(f"{name}:ticker", 2)
    page.clock.install(time=0)
    page.clock.pause_at(10)
    page.goto(f"/#/agents?prefix={name}")
    speed = page.locator(".speed").first
    expect(speed).to_have_text(EMPTY_VALUE)

    def advance_clock(seconds):
        """Waits for the next render, which shows the new step count of `reference_agent`."""
        steps = reference_agent.learn([make_terminal_transition(0)]).steps
        page.clock.fast_forward(seconds * 1000)
        expect(page.locator(".agents tbody tr").last.locator("td").nth(2)).to_have_text(str(steps))

    advance_clock(2)
    expect(speed).to_have_text("none in 2 s")
    agent.learn([make_terminal_transition(0)])
    advance_clock(2)
    expect(speed).to_have_text("0.25")
    advance_clock(2)
    expect(speed).to_have_text("0.25")
    advance_clock(5)
    expect(speed).to_have_text("none in 7 s")
    agent.learn([make_terminal_transition(0)] * 900)
    advance_clock(2)
    expect(speed).to_have_text("100")
    advance_clock(2)
    expect(speed).to_have_text("none in 2 s")


def test_keyboard_navigation_reaches_the_table(page, new_agent, name):
    agent = new_agent()
    agent.learn([make_terminal_transition(state) for state in range(20)])
    page.goto("/")
    focus_by_tabbing(page, page.get_by_label("Filter by prefix"))
    page.keyboard.type(name)
    expect(page.locator(".agents tbody tr")).to_have_count(1)
    link = page.get_by_role("link", name=agent.id)
    focus_by_tabbing(page, link)
    agent.learn([make_terminal_transition(0)])
    trigger_poll(page)
    expect(page.locator(".agents tbody")).to_contain_text("21")
    expect(link).to_be_focused()  # the refresh preserved the focus
    page.keyboard.press("Enter")
    focus_by_tabbing(page, get_button(page, "Next states"))
    page.keyboard.press("Enter")
    expect(get_state_cells(page)).to_have_text(["16", "17", "18", "19"])


def test_an_agent_without_episodes_has_a_note_in_the_legend(page, client, name):
    client.create_agent(f"{name}:a", 2).learn([make_terminal_transition(0)])
    client.create_agent(f"{name}:b", 2).learn([{"state": 0, "action": 0, "reward": 1, "next_state": 0}])
    page.goto(f"/#/agents?prefix={name}")
    expect(page.locator(".chip")).to_have_text([f"{name}:a", f"{name}:b (no episodes)"])
    page.get_by_label("Measure").select_option("Reward per step")
    expect(page.locator(".chip")).to_have_text([f"{name}:a", f"{name}:b"])


def test_the_tooltip_on_a_phone_shows_the_part_of_each_id_that_differs(page, client, name):
    suffixes = [f"{'experimentforpricing' * 2}{index}" for index in range(2)]
    for suffix in suffixes:
        client.create_agent(f"{name}:{suffix}", 2).learn([make_terminal_transition(0)] * 4)
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(f"/#/agents?prefix={name}")
    hover_at(page.locator(".chart"), 0.5)
    names = page.locator(".tooltip span")
    expect(names).to_have_text([f"…{suffix}" for suffix in suffixes])
    assert names.evaluate_all("spans => spans.every(span => span.scrollWidth <= span.clientWidth)")
