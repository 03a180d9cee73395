import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.installed import needs

OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


@pytest.fixture(scope="module")
def browser():
    needs(chromium := shutil.which("chromium"), "apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split())
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 1280, "height": 600}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    # Or moving the clock on would abort the very refresh that a test waits for.
    page.add_init_script("AbortSignal.timeout = () => new AbortController().signal")
    yield page
    page.close()
    assert errors == []
