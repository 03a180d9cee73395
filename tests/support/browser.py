"""Steps in a browser whose timers stand still until a test moves them on."""

from playwright.sync_api import expect

from tests.support.api import PASSWORD
from tests.support.waiting import until

expect.set_options(timeout=30_000)


def sign_in(page, address=None, name="operator"):
    if address:
        page.goto(address)
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()


def refresh_until(page, shown):
    until(lambda: page.clock.fast_forward(30_000) or shown.is_visible(), pause=0.1)
