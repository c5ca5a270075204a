"""Locators and actions shared by the dashboard tests."""

from playwright.sync_api import expect

MARKUP = '<img src=x onerror="document.title=1">'
MINUS, TIMES, EMPTY_VALUE = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}", "\N{EN DASH}"
PHONE = {"width": 390, "height": 844}
TOKEN, READ_TOKEN = "open-sesame", "only-looking"


def make_terminal_transition(state, action=0, reward=1, **fields):
    return {"state": state, "action": action, "reward": reward, "terminated": True, **fields}


def allow_errors(errors, *texts):
    """Chromium logs every failed request, even one that the page handles."""
    errors[:] = [error for error in errors if not any(str(text) in error for text in texts)]


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_metric(page, name):
    return page.locator(f".metrics dt:text-is('{name}') + dd")


def get_state_cells(page):
    return page.locator(".heat tbody th")


def trigger_poll(page):
    """A page polls immediately on `visibilitychange`, so a test need not wait for the interval."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def submit_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def get_colours(chips):
    return chips.locator(".swatch").evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)")


def get_min_font_size(area):
    """Returns the smallest rendered font size, in pixels, of the visible SVG text in `area`."""
    return area.locator("text:visible").evaluate_all(
        "all => Math.min(...all.map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"
    )


def hover_at(chart, fraction):
    area = chart.locator(".u-over")
    size = area.bounding_box()
    area.hover(position={"x": (size["width"] - 1) * fraction, "y": size["height"] / 2})
    return chart.locator(".tooltip strong")


def take_first_step(page, client):
    get_button(page, "Step").click()
    expect(get_metric(page, "Steps")).to_have_text("1")
    return client.agent(page.get_by_text("Inspect its agent").get_attribute("href").rpartition("/")[2])
