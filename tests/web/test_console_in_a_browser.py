"""The console in Debian's Chromium. A page's timers stand still, and go on when the test says so."""

import pytest
from playwright.sync_api import expect

from tests.support.batches import WORK, batch, cycle, job, statuses
from tests.support.browser import refresh_until, sign_in
from tests.support.console import MARKUP, serving, simple
from tests.support.site import orchestration, parameter, rest
from tests.support.waiting import until


@pytest.fixture(scope="module")
def node(browser, tmp_path_factory):
    chain = [job(f"J{number}", f"J{number - 1}" if number else "") for number in range(40)]
    parts = [
        WORK,
        batch(cycle(job("FIRST"), job("BAD_PRICES", "FIRST"), job("LAST", "BAD_PRICES")), name="SHOP"),
        *(batch(cycle(*chain), name=name) for name in ("PLACE", "TYPED", "MOVED", "GRAPH")),
        batch(cycle(*chain, job("BAD_FAR", "J39")), name="FAR"),
        orchestration("GREET", rest(parameter("name", "Name", "dynamic"), url="${SERVER}/greet")),
        simple("REFUSED", path="fail"),
        orchestration(
            "ORDER",
            '<workflow><approval name="review">Send it to {Customer}?</approval>'
            '<step name="name" starts="REFUSED" after="review"/>'
            '<wait name="paid" after="name" match="Customer"/><output name="Amount">paid.Amount</output></workflow>',
        ),
    ]
    with serving(tmp_path_factory.mktemp("node"), *parts) as (api, server):
        api.server = server
        yield api


def click_once_it_has_settled(page, button):
    """A form that a refresh has moved is out of reach for a second, which passes only when the test says so."""
    until(lambda: page.clock.fast_forward(1000) or is_within_reach(button))
    button.click()


def is_within_reach(button):
    return button.evaluate("button => getComputedStyle(button).pointerEvents") != "none"


def test_an_operator_finds_a_failed_job_reads_why_skips_it_and_sees_the_batch_finish(node, page):
    sent_before = len(node.server.received)
    sign_in(page, node.url)
    node.site.cli("batch", "start", "SHOP")
    refresh_until(page, failed := page.get_by_role("link", name="BAD_PRICES"))
    failed.click()
    expect(page.locator("pre")).to_have_text(f"the disk is full {MARKUP}")
    page.get_by_label("Comment").fill("yesterday's prices will do")
    page.once("dialog", lambda question: question.dismiss())
    page.get_by_role("button", name="Skip BAD_PRICES").click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Skip BAD_PRICES").click()
    expect(page.get_by_role("status")).to_have_text("Skipped BAD_PRICES.")
    page.get_by_role("link", name="SHOP, Nightly").click()
    page.wait_for_load_state()
    refresh_until(page, page.get_by_role("row", name="Nightly Completed"))
    expect(page.locator("#actions")).to_contain_text("yesterday's prices will do")
    assert statuses(node.site, "SHOP") == {"FIRST": "Completed", "BAD_PRICES": "Skipped", "LAST": "Completed"}
    assert [each.json["job"] for each in node.server.received[sent_before:]] == ["FIRST", "BAD_PRICES", "LAST"]


def test_a_refresh_keeps_the_focus_the_scrolling_and_a_half_typed_filter(node, page):
    sign_in(page, f"{node.url}/batches/PLACE")
    page.get_by_label("Job or application").fill("half a na")
    (link := page.get_by_role("link", name="J30", exact=True)).focus()
    top = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    node.site.cli("batch", "hold", "PLACE", "J39")
    refresh_until(page, page.get_by_role("button", name="Release J39"))
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.get_by_label("Job or application")).to_have_value("half a na")


def test_a_failure_far_into_a_graph_is_one_click_away(node, page):
    node.site.cli("batch", "run", "FAR", "BAD_FAR", "--force")
    until(lambda: statuses(node.site, "FAR")["BAD_FAR"] == "Failed")
    sign_in(page, f"{node.url}/batches/FAR?view=graph")
    page.locator("#graph").scroll_into_view_if_needed()
    expect(page.locator("#graph .bad")).not_to_be_in_viewport()
    page.get_by_role("link", name="✕ BAD_FAR").first.click()
    expect(page.locator("#graph .bad")).to_be_in_viewport()


def test_a_refresh_keeps_the_graph_where_it_was_scrolled_to(node, page):
    sign_in(page, f"{node.url}/batches/GRAPH?view=graph")
    page.locator("#graph").evaluate("graph => graph.scrollLeft = 2000")
    node.site.cli("batch", "hold", "GRAPH", "J10")
    refresh_until(page, page.locator("#graph .held"))
    assert page.locator("#graph").evaluate("graph => graph.scrollLeft") == 2000


def test_the_page_waits_for_a_comment_says_so_and_enter_presses_none_of_several_buttons(node, page):
    sign_in(page, f"{node.url}/batches/TYPED/jobs/J5")
    (comment := page.get_by_label("Comment")).fill("not before nine")
    comment.press("Enter")
    comment.blur()
    assert statuses(node.site, "TYPED")["J5"] == "Pending"
    node.site.cli("batch", "skip", "TYPED", "J5")
    refresh_until(page, page.get_by_text("Not refreshed while you use a form"))
    expect(comment).to_have_value("not before nine")
    comment.clear()
    comment.blur()
    refresh_until(page, page.get_by_role("button", name="Release skip J5"))


def test_a_button_that_has_just_moved_cannot_be_pressed(node, page):
    sign_in(page, f"{node.url}/batches/MOVED")
    button = page.get_by_role("button", name="Hold J1", exact=True)
    assert is_within_reach(button)
    node.site.cli("batch", "hold", "MOVED", "J39")
    page.clock.fast_forward(30_000)
    expect(page.get_by_role("button", name="Release J39")).to_be_visible()
    assert not is_within_reach(button)
    page.clock.fast_forward(1000)
    assert is_within_reach(button)


def test_an_operator_starts_a_workflow_approves_it_skips_its_failed_step_and_signals_it_on_a_phone(node, page):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, f"{node.url}/orchestrations/ORDER")
    page.get_by_label("Customer").fill(MARKUP)
    page.get_by_role("button", name="Start with these values").click()
    expect(page.get_by_role("status")).to_contain_text("Started run")
    page.wait_for_load_state()
    refresh_until(page, approve := page.get_by_role("button", name="Approve review"))
    expect(page.locator("#approve-review")).to_contain_text(f"Send it to {MARKUP}?")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    click_once_it_has_settled(page, approve)
    expect(page.get_by_role("status")).to_contain_text("Approved review of run")
    page.wait_for_load_state()
    refresh_until(page, skip := page.get_by_role("button", name="Skip name"))
    page.once("dialog", lambda question: question.accept())
    click_once_it_has_settled(page, skip)
    expect(page.get_by_role("status")).to_contain_text("skipped name")
    page.wait_for_load_state()
    refresh_until(page, page.locator("#step-paid", has_text="waits for a Signal"))
    page.get_by_label("Other fields").fill("Amount=80\nBank=North")
    click_once_it_has_settled(page, page.get_by_role("button", name="Send paid"))
    assert node.site.ended(1, "ORDER")[0]["outputs"] == {"Amount": "80"}


def test_the_page_says_when_the_node_does_not_answer_and_fits_a_phone(node, page):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, node.url)
    for path in ("/schedules", "/batches/SHOP", "/batches/GRAPH?view=graph", "/configuration", "/revisions/1"):
        page.goto(node.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.goto(node.url)
    page.context.set_offline(True)
    refresh_until(page, page.get_by_text("This page is out of date"))


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "UTF-16"])
def test_a_correction_keeps_its_letters_and_the_publishers_own_correction_is_a_repeat(node, page, encoding):
    text = f'\n<?xml version="1.0" encoding="{encoding}"?>' if encoding != "UTF-16" else "\n"
    text += "\n<Request>\n<Identifier>GRET</Identifier>\n<Name>Müller</Name>\n</Request>\n"
    node.site.send(text.encode(encoding), ids=[encoding])
    sign_in(page, f"{node.url}/rejections/{node.site.rejected()[0]['id']}")
    (body := page.get_by_label("Body")).fill(body.input_value().replace("GRET", "GREET"))
    page.get_by_role("button", name="Replay it as corrected").click()
    expect(page.get_by_role("status")).to_contain_text("Replayed it as run")
    node.site.send(text.replace("GRET", "GREET").encode(encoding), b"last", ids=[encoding, "last"])
    [last] = until(lambda: [each for each in node.site.rejected() if each["body"] == "last"])
    node.site.cli("rejected", "discard", last["id"])
    assert node.site.json("rejected", "list") == []
    [run] = [run for run in node.site.ended(1, "GREET") if run["message_id"] == encoding]
    assert run["fields"] == {"Name": "Müller"}


def test_sign_out_works_in_a_tab_from_an_earlier_session(node, browser):
    with browser.new_context() as context:
        older, newer = context.new_page(), context.new_page()
        sign_in(older, f"{node.url}/runs/bulk?repair=retry")
        newer.goto(node.url)
        newer.get_by_role("button", name="Sign out").click()
        expect(newer.get_by_label("Password")).to_be_visible()
        sign_in(newer, node.url)
        older.get_by_role("button", name="Sign out").click()
        expect(older.get_by_label("Password")).to_be_visible()
        newer.reload()
        expect(newer.get_by_label("Password")).to_be_visible()
