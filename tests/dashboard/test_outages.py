"""Error reporting when an agent is deleted, or the service stops or stalls."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.dashboard.helpers import (
    allow_errors,
    get_button,
    get_metric,
    make_terminal_transition,
    take_first_step,
    trigger_poll,
)
from tests.support.harness import Service, wait_until
from tests.support.proxy import Proxy


@pytest.fixture
def open_running_agent(page, new_agent):
    """Opens a running agent's page at a route, in a window small enough to scroll."""

    def open_at(url):
        agent = new_agent()
        page.goto(f"{url}/#/agents/{agent.id}")
        expect(get_metric(page, "Steps")).to_have_text("0")
        agent.learn([make_terminal_transition(state) for state in range(500)])
        trigger_poll(page)
        expect(page.locator(".speed.live")).to_be_visible()
        page.keyboard.press("End")
        return agent

    return open_at


def expect_stale(page, cause):
    banner = page.get_by_role("alert")
    expect(banner).to_have_text(re.compile(rf"{cause}.* What you see is from \d"))
    expect(banner).to_be_in_viewport(ratio=1)
    expect(page.locator(".stale .metrics")).to_be_attached()
    expect(page.locator(".speed")).to_be_hidden()


def test_a_deleted_agent_is_marked_as_stale(page, errors, open_running_agent, service):
    agent = open_running_agent(service.url)
    agent.delete()
    trigger_poll(page)
    expect_stale(page, agent.id)
    allow_errors(errors, 404)


def test_a_stopped_service_is_marked_as_stale(page, errors, open_running_agent, store, tmp_path):
    with Service(tmp_path, store.url, workers=1) as stopped_service:
        open_running_agent(stopped_service.url)
        stopped_service.stop(signal.SIGKILL)
    trigger_poll(page)
    expect_stale(page, "cannot be reached")
    allow_errors(errors, "net::ERR_")


def test_a_stalled_proxy_is_noticed_and_then_timed_out_and_the_page_recovers(page, open_running_agent, service):
    with Proxy(service.port) as proxy:
        page.clock.install()
        agent = open_running_agent(proxy.url)
        proxy.forwarding_enabled.clear()
        trigger_poll(page)
        page.clock.fast_forward(3000)
        expect_stale(page, "Waiting for the service")
        page.clock.fast_forward(7000)
        expect_stale(page, "did not answer in 10 s")

        agent.learn([make_terminal_transition(0)])
        proxy.forwarding_enabled.set()
        expect(get_metric(page, "Steps")).to_have_text("501")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator(".stale")).to_have_count(0)


def test_the_playground_resynchronizes_after_a_step_that_timed_out(page, client, service):
    with Proxy(service.port) as proxy:
        page.clock.install()
        page.goto(f"{proxy.url}/#/playground")
        agent = take_first_step(page, client)
        proxy.forwarding_enabled.clear()
        with page.expect_request(re.compile("/step")):
            get_button(page, "Step").click()
        page.clock.fast_forward(10_000)
        expect(page.get_by_role("alert")).to_contain_text("did not answer in 10 s")
        proxy.forwarding_enabled.set()
        wait_until(lambda: agent.info().steps == 2)  # the request that timed out was applied

        get_button(page, "Step").click()
        expect(get_metric(page, "Steps")).to_have_text("3")
        titles = page.locator(".tile title").all_text_contents()
        assert sum(int(title.rpartition(" ")[2]) for title in titles) == 3


def test_the_playground_clears_its_banner_when_the_service_is_back(page, errors, client):
    page.goto("/#/playground")
    take_first_step(page, client)
    get_button(page, "Learn").click()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(get_button(page, "Learn")).to_be_visible()
    page.context.set_offline(False)
    trigger_poll(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    allow_errors(errors, "net::ERR_")
