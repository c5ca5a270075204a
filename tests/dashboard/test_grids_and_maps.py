"""Visualizations of an agent's states: tiles for a grid, and a map for bins."""

import random
import re

import gymnasium
import pytest
from playwright.sync_api import expect

import tabq
from tests.dashboard.helpers import MINUS, PHONE, get_min_font_size, make_terminal_transition


def get_map_titles(page):
    """Of the map's cells, row by row from the top."""
    cells = page.get_by_label("Best action by state").locator("i")
    expect(cells.first).to_be_visible()
    return cells.evaluate_all("all => all.map(cell => cell.title)")


def test_grid_states_become_tiles(page, new_agent):
    named, numbered = new_agent(["west", "east", "north", "south"]), new_agent(4)
    named.learn([make_terminal_transition([0, 0], "east", 1), make_terminal_transition([1, 2], "north", -1)])
    page.goto(f"/#/agents/{named.id}")
    expect(page.locator(".tile polygon")).to_have_count(8)
    expect(page.locator(".tile .good title")).to_contain_text("[0,0] right")
    expect(page.locator(".tile .bad title")).to_contain_text("[1,2] up")
    expect(page.get_by_text("This assumes that a state is [row, column]")).to_be_visible()
    page.get_by_role("combobox", name="States").select_option("[x, y], y down")
    expect(page.get_by_text("This assumes")).to_be_hidden()

    numbered.learn([make_terminal_transition(state) for state in range(6)])
    page.goto(f"/#/agents/{numbered.id}")
    page.get_by_label("Columns").fill("3")
    expect(page.get_by_text("choose the directions of actions 0 to 3")).to_be_visible()
    expect(page.locator(".tile")).to_have_count(0)
    page.get_by_role("combobox", name="Actions").select_option("left, down, right, up")
    page.reload()
    expect(page.locator(".tile").last).to_have_attribute("transform", "translate(200 100)")
    expect(page.locator(".tile .known title").first).to_contain_text("0 left")


def test_a_labelled_grid_uses_its_layout_and_is_legible(page, new_agent):
    agent = new_agent(4, labels={"columns": 4, "directions": "left,down,right,up"})
    agent.set_q({0: [0.542, 0.499, 0.471, 0.457], 14: [0.5, 0.5, 0.1, 0.1]})
    page.goto(f"/#/agents/{agent.id}")
    clear, tied = page.locator(".tile").first, page.locator(".tile").last
    expect(clear.locator("text:visible")).to_have_text(["0.542", "0.499", "0.471", "0.457"])
    expect(clear.locator(".arrow path")).to_have_attribute("transform", "rotate(270)")
    expect(tied).to_have_attribute("transform", "translate(200 300)")
    expect(tied.locator(".best")).to_have_count(0)
    expect(tied.locator(".tie path")).to_have_count(2)
    assert get_min_font_size(page.locator(".board")) >= 11

    page.set_viewport_size(PHONE)
    expect(clear.locator("text:visible")).to_have_text(["0.542"])
    assert get_min_font_size(page.locator(".board")) >= 11


def test_a_map_shows_two_chosen_dimensions_with_the_others_fixed(page, new_agent):
    bins = {"load": {"width": 0.5}, "price": {"edges": [3]}}
    agent = new_agent(["buy", "sell"], alpha=1, bins=bins)
    agent.learn(
        [make_terminal_transition({"load": 0.2, "price": 1, "shift": "day"}, "buy", 2)] * 2
        + [make_terminal_transition({"load": 0.7, "price": 3, "shift": "day"}, "sell", 5)]
        + [make_terminal_transition({"load": 0.7, "price": 9, "shift": "night"}, "buy", 7)]
    )
    page.goto(f"/#/agents/{agent.id}")
    assert get_map_titles(page) == [
        "load 0 to 0.5, price from 3: not visited",
        "load 0.5 to 1, price from 3: sell, Q = 5",
        "load 0 to 0.5, price below 3: buy, Q = 2",
        "load 0.5 to 1, price below 3: not visited",
    ]
    page.get_by_label("shift at").select_option("night")
    expect(page.get_by_title("load 0.5 to 1, price from 3: buy, Q = 7")).to_have_count(2)
    page.get_by_role("combobox", name="Up").select_option("shift")
    page.get_by_label("price at").select_option("from 3")
    page.reload()
    assert get_map_titles(page)[1::2] == [
        "load 0.5 to 1, shift night: buy, Q = 7",
        "load 0.5 to 1, shift day: sell, Q = 5",
    ]


def test_a_map_of_one_dimension_respects_masks(page, new_agent):
    agent = new_agent(alpha=1, bins=[{"low": -1, "high": 1, "count": 2}])
    agent.learn([make_terminal_transition(-0.5, 1, -3, mask=[0, 1])])
    page.goto(f"/#/agents/{agent.id}")
    assert get_map_titles(page) == [f"dimension 0 {MINUS}1 to 0: 1, Q = {MINUS}3", "dimension 0 0 to 1: not visited"]


def test_a_tiled_agents_map_agrees_with_act(page, new_agent):
    agent = new_agent(["left", "right"], bins=[{"low": 0, "high": 24, "count": 4}] * 2, tilings=4)
    agent.learn(
        [make_terminal_transition([x, y], "left" if x < 12 else "right", 1 + y) for x in range(24) for y in range(24)]
    )
    page.goto(f"/#/agents/{agent.id}")
    shown = get_map_titles(page)
    assert len(shown) == 24 * 24
    for title, state, action in (shown[0], [0.5, 23.5], "left"), (shown[-1], [23.5, 0.5], "right"):
        words, _, value = title.partition(", Q = ")
        assert words == f"dimension 0 {state[0]}, dimension 1 {state[1]}: {action}"
        assert float(value) == pytest.approx(max(agent.act(state, greedy=True).q), rel=1e-3)


@pytest.mark.parametrize("bounds", [(-1.2, 0.6), (1000, 1000.07)])
def test_every_cell_of_a_tiled_map_equals_act_at_the_displayed_numbers(page, client, new_agent, bounds):
    rng = random.Random(0)
    agent = new_agent(3, bins=[{"low": bounds[0], "high": bounds[1], "count": 9}] * 2, tilings=6)
    states = [[rng.uniform(*bounds), rng.uniform(*bounds)] for _ in range(3000)]
    agent.learn([make_terminal_transition(state, rng.randrange(3), rng.random()) for state in states])
    page.goto(f"/#/agents/{agent.id}")
    pattern = re.compile(r"dimension 0 (\S+), dimension 1 (\S+): (\d),")
    cells = [pattern.match(title.replace(MINUS, "-")).groups() for title in get_map_titles(page)]
    assert len({(x, y) for x, y, _ in cells}) == 27 * 27
    calls = [{"agent": agent.id, "act": {"state": [float(x), float(y)], "greedy": True}} for x, y, _ in cells]
    assert [reply.action for reply in client.calls(calls)] == [int(action) for _, _, action in cells]


def test_a_map_spans_the_elements_of_an_array_field(page, new_agent):
    agent = new_agent(alpha=1, bins={"position": [{"width": 1}, {"width": 2}]})
    agent.learn([make_terminal_transition({"position": [0.5, 3]}, 1, 4)])
    page.goto(f"/#/agents/{agent.id}")
    assert get_map_titles(page) == ["position[0] 0 to 1, position[1] 2 to 4: 1, Q = 4"]


def test_grids_and_maps_show_the_probabilities_of_a_mixed_policy(page, new_agent):
    grid = new_agent(["up", "right", "down", "left"], policy="softmax")
    grid.set_q({(0, 0): [0, 0, 0, 1.9459]})  # ln 7
    page.goto(f"/#/agents/{grid.id}")
    expect(page.locator(".tile .probability")).to_have_text(["10%", "10%", "10%", "70%"])
    for tilings in 1, 2:
        agent = new_agent(policy="softmax", bins=[{"low": 0, "high": 1, "count": 1}], tilings=tilings)
        agent.set_q({0.01: [0, 1.0986]})  # ln 3
        page.goto(f"/#/agents/{agent.id}")
        assert get_map_titles(page)[0].endswith("\n1: 75%\n0: 25%")


@pytest.mark.parametrize("wrap", [lambda env: env, tabq.envs.Tabular], ids=["plain", "tabular"])
def test_a_stored_frozen_lake_sweep_has_its_layout(page, client, name, wrap):
    def make_env():
        return wrap(gymnasium.make("FrozenLake-v1", desc=["SFF", "FFG"]))

    tabq.sweep(make_env, {"alpha": [0.5]}, seeds=1, steps=300, n_jobs=1, client=client, name=name)
    page.goto(f"/#/agents/{name}:alpha-0.5:seed-0")
    expect(page.get_by_label("Columns")).to_have_value("3")
    expect(page.locator(".tile").first.locator("title")).to_contain_text(["0 left", "0 down", "0 right", "0 up"])
