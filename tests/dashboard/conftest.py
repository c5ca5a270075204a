"""The dashboard, in a real Chromium. Any console error fails the test that caused it."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.helpers import READ_TOKEN, TOKEN
from tests.support.harness import Service

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=15_000)


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=LOOPBACK_ONLY)


@pytest.fixture(scope="package")
def protected_service(tmp_path_factory):
    """A service with tokens. Each test leaves it empty."""
    options = ["--token", TOKEN, "--read-token", READ_TOKEN]
    with Service(tmp_path_factory.mktemp("protected_service"), None, *options, workers=1) as server:
        yield server


@pytest.fixture
def errors():
    logged = []
    yield logged
    assert logged == []


@pytest.fixture
def page(browser, service, errors):
    with browser.new_context(base_url=service.url) as context:
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda raised: errors.append(str(raised.error)))
        yield context.new_page()
