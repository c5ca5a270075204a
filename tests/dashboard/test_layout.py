"""Every page at a desktop's size and a phone's, light and dark, and once in Firefox."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.firefox import FIREFOX, open_firefox_tab
from tests.dashboard.helpers import PHONE, make_terminal_transition
from tests.support.harness import wait_until


@pytest.fixture
def pages(client, name):
    """Each page's route, and a selector that matches once it has loaded."""
    long_name = "a_name_with_no_place_to_break_" * 2
    for seed in range(2):
        settings = {
            "bins": [{"low": 0, "high": 1, "count": 4}] * 3,
            "labels": {"seed": seed, long_name: long_name * seed},
        }
        agent = client.create_agent(f"{name}:{long_name}{seed}", [long_name, "b"], **settings)
        agent.learn([make_terminal_transition([step / 9, 0.5, 0.5], long_name, step) for step in range(9)])
    return {
        f"agents?prefix={name}": ".chip",
        f"agents/{agent.id}": ".map",
        "experiments": ".experiments a",
        f"experiments?prefix={name}:": ".chip",
        "playground": ".tile",
    }


def test_no_page_is_wider_than_the_screen_and_each_follows_the_theme(page, pages):
    for route, content in pages.items():
        page.goto(f"/#/{route}")
        expect(page.locator(content).first).to_be_visible()
        for size in PHONE, {"width": 1280, "height": 800}:
            page.set_viewport_size(size)
            page.wait_for_function("width => document.documentElement.scrollWidth <= width", arg=size["width"])
        for scheme, background in ("dark", "rgb(19, 26, 35)"), ("light", "rgb(255, 255, 255)"):
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("main .card:visible").first).to_have_css("background-color", background)


@pytest.mark.skipif(not FIREFOX, reason="needs firefox-esr or firefox on PATH")
def test_firefox_draws_every_page_and_keeps_long_integers(service, pages, new_agent, tmp_path):
    agent = new_agent()
    agent.learn([make_terminal_transition(2**64 - 1)])
    with open_firefox_tab(tmp_path) as tab:
        tab.goto(f"{service.url}/#/agents/{agent.id}")
        assert wait_until(lambda: tab.get_texts(".heat tbody th")) == [str(2**64 - 1)]
        for route, content in pages.items():
            tab.goto(f"{service.url}/#/{route}")
            wait_until(lambda content=content: tab.get_texts(content))
            assert tab.get_texts("#problem:not([hidden])") == []
        tab.click("[data-part=step]")
        wait_until(lambda: tab.get_texts(".metrics dd")[0] == "1")
        assert tab.errors == []
