"""A service that has tokens, and one that is empty."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

import tabq
from tests.dashboard.helpers import (
    READ_TOKEN,
    TOKEN,
    allow_errors,
    get_button,
    get_metric,
    make_terminal_transition,
    submit_token,
    take_first_step,
)
from tests.support.harness import build_clean_environment


@pytest.fixture
def admin_client(protected_service, errors):
    client = tabq.Client(protected_service.url, token=TOKEN)
    yield client
    for agent in client.agents():
        client.agent(agent.id).delete()
    allow_errors(errors, 401, 403)


def test_an_empty_service_asks_for_its_token_and_shows_commands_that_work(page, protected_service, admin_client):
    page.goto(protected_service.url)
    for token, is_error_shown in (("wrong", False), (TOKEN, True)):
        expect(page.get_by_label("Token", exact=True)).to_be_focused()
        expect(page.get_by_text("refused that token")).to_be_visible(visible=is_error_shown)
        page.keyboard.type(token + "\n")
    expect(page.get_by_role("heading", name="No agents yet")).to_be_visible()
    expect(page.get_by_text("export TABQ_TOKEN=")).to_be_visible()
    expect(page.get_by_text(".venv/bin/python")).to_be_visible()
    for width in range(320, 800, 40):
        page.set_viewport_size({"width": width, "height": 640})
        assert page.get_by_text("pip install .").evaluate("code => code.getClientRects().length") == 1
    assert TOKEN not in page.content() + page.url

    shell, python = page.locator("pre").all_inner_texts()
    for command in (["sh", "-ec", shell], [sys.executable, "-c", python]):
        subprocess.run(command, env=build_clean_environment(TABQ_TOKEN=TOKEN), check=True)
    page.reload()
    page.get_by_role("link", name="first").click()
    expect(get_metric(page, "Steps")).to_have_text("2")


def test_forgetting_the_token_first_deletes_the_playgrounds_agent(page, protected_service, admin_client):
    page.goto(protected_service.url)
    submit_token(page, TOKEN)
    page.get_by_role("link", name="Playground", exact=True).click()
    take_first_step(page, admin_client)
    with page.expect_event("load"):
        get_button(page, "Forget token").click()
    assert list(admin_client.agents()) == []
    get_button(page, "Step").click()
    expect(page.get_by_role("dialog")).to_be_visible()


def test_the_read_token_opens_all_pages_and_the_playground_reports_a_403(page, protected_service, admin_client):
    admin_client.create_agent("exp:tiled", 2, bins=[{"low": 0, "high": 1, "count": 2}], tilings=2).learn(
        [make_terminal_transition(0.3)]
    )
    page.goto(f"{protected_service.url}/#/experiments")
    submit_token(page, READ_TOKEN)
    page.get_by_role("link", name="exp", exact=True).click()
    get_button(page, "1 run").click()
    page.get_by_role("link", name="exp:tiled").click()
    expect(page.get_by_label("Best action by state")).to_be_visible()
    page.get_by_role("link", name="Playground").click()
    get_button(page, "Step").click()
    expect(page.get_by_role("alert")).to_contain_text("give the server's --token")
