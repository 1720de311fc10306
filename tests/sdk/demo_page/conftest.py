import shutil

import pytest

from tests.sdk.cameras import PATIENCE
from tests.sdk.demo_page.screens import DESKTOP


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs Chromium; see .ci/streams")
    playwright.expect.set_options(timeout=1000 * PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page and waits for its first frame. An error in a script fails the test."""
    from playwright.sync_api import expect

    errors = []

    def open_page(demo, screen=DESKTOP, **device):
        page = browser.new_page(viewport={"width": screen[0], "height": screen[1]}, **device)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(demo.url)
        expect(page.locator("#status")).to_have_text("Live")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not errors
