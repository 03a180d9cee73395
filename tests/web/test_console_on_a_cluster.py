"""The console in Chromium, on two nodes with PostgreSQL, on the night on which New York's clocks go back.

The job server's log is the judge. The nodes are shared, so each test has its own names.
"""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
import structlog
from aiohttp import web
from playwright.sync_api import expect
from structlog.testing import LogCapture

from orchestrator.web.listener import listen
from tests.support.api import Api
from tests.support.batches import WORK, batch, cycle, hourly, job, statuses
from tests.support.browser import refresh_until, sign_in
from tests.support.console import Console, simple
from tests.support.job_server import JobServer
from tests.support.site import SKIPPING, Site, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

LONG = "A_VERY_LONG_NAME_" * 4
SECOND_ONE_O_CLOCK = "2027-11-07T01:00:00-05:00"


@pytest.fixture(scope="module")
def cluster(browser, shared_postgres, tmp_path_factory):
    def answer(received):
        is_refused = SECOND_ONE_O_CLOCK in unquote(received.path) or b"wrong" in received.body
        is_first_try = received.path == "/flaky" and not mended
        return web.Response(status=400) if is_refused or is_first_try else None

    new_york = scheduler(scheduled_time="23:00", timezone="America/New_York")
    slices = '<slices start="2027-11-07T00:00" end="2027-11-07T03:00" duration="PT1H" parallel="9"/>'
    untracked = '<track enabled="false"/>'
    customer = parameter("customer", "Customer", "dynamic")
    parts = [
        WORK,
        '<Instance name="NY" product="P" timezone="America/New_York"/>',
        orchestration(
            "LOAD", slices, rest(url="${SERVER}/load?from={slice_start}", more=untracked), attributes='for_each="P"'
        ),
        simple("DEFERRED", new_york, path="deferred"),
        simple("MOVED", new_york, path="moved"),
        simple("EDITED", new_york),
        simple("FLAKY", path="flaky"),
        *(
            orchestration(name, rest(customer, url=f"${{SERVER}}/{name}", more=untracked))
            for name in ("BILL", "TYPED", LONG)
        ),
        batch(cycle(job("LAST", external="TILLS")), name="NIGHT"),
        batch(hourly(job("H")), name="HOURS"),
        batch(cycle(*(job(f"{LONG}{number}{LONG}") for number in range(30))), name=LONG),
    ]
    structlog.configure(processors=[LogCapture()], cache_logger_on_first_use=False)
    with JobServer() as server:
        server.answer, mended = answer, []
        site = Site(tmp_path_factory.mktemp("cluster"), server.url, db=shared_postgres.new_database())
        site.timing = SKIPPING
        try:
            site.clock.set("2027-11-07T12:00:00")
            site.write(*parts, attributes='timezone="Europe/Berlin"')
            api, second = Api(site), listen("127.0.0.1:0")
            site.serve(http=second)
            yield SimpleNamespace(site=site, url=api.url, other=second.url, server=server, mended=mended)
        finally:
            site.close()


def calls(cluster, path):
    return [each for each in list(cluster.server.received) if each.path.startswith(path)]


def press(page, name):
    def accept(question):
        question.accept()

    page.on("dialog", accept)
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_load_state()
    page.remove_listener("dialog", accept)


def test_the_times_of_a_failed_slice_reload_that_slice_though_its_hour_comes_twice(cluster, page):
    cluster.site.ended(4, "LOAD.NY")
    sign_in(page, f"{cluster.url}/loads/LOAD.NY")
    press(page, "Check for gaps")
    expect(page.locator("#proof")).to_contain_text("Not all is loaded")
    start, end = (page.locator(f"#proof td[data-label={name}]").inner_text() for name in ("From", "To"))
    assert (start, end) == ("2027-11-07 01:00:00 EST", "2027-11-07 02:00:00 EST")

    page.get_by_label("Reload from").fill(start.removesuffix(" EST"))
    page.get_by_label("To, in").fill(end)
    press(page, "Reload")
    expect(page.get_by_role("alert")).to_contain_text("comes twice in America/New_York")
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_label("To, in")).to_have_value(end)
    page.get_by_label("Reload from").fill(start)
    press(page, "Reload")
    cluster.site.ended(5, "LOAD.NY")
    assert [SECOND_ONE_O_CLOCK in unquote(each.path) for each in calls(cluster, "/load")[4:]] == [True]


def test_two_people_on_two_nodes_defer_a_firing_once_and_every_page_says_so(cluster, page):
    stale = Console(SimpleNamespace(url=cluster.other, site=cluster.site)).button(
        "/orchestrations/DEFERRED", "Defer 1 h"
    )
    sign_in(page, f"{cluster.url}/orchestrations/DEFERRED")
    press(page, "Defer 1 h")
    assert "page is out of date" in stale.refused()

    expect(page.locator("#schedule")).to_contain_text("2027-11-08 00:00:00 EST ‖ deferred")
    page.goto(f"{cluster.other}/schedules?q=DEFERRED")
    sign_in(page)
    expect(page.locator("#line-DEFERRED [data-label=Next]")).to_contain_text("08 Nov 06:00:00 CET ‖ deferred")
    expect(page.locator("#line-DEFERRED svg")).to_contain_text("deferred, 2027-11-08 06:00:00 CET")


def test_a_later_firing_is_skipped_undone_and_brought_forward_and_the_page_keeps_its_place(cluster, page):
    which = "2027-11-10 23:00:00 EST"
    sign_in(page, f"{cluster.url}/orchestrations/MOVED")
    page.get_by_role("button", name=f"Skip it, {which}").scroll_into_view_if_needed()
    assert (top := page.evaluate("scrollY")) > 0
    press(page, f"Skip it, {which}")
    assert page.evaluate("scrollY") == top
    expect(page.get_by_role("status")).to_have_text(f"Skipped the firing of {which}.")
    page.clock.fast_forward(10_000)
    expect(page.locator("#notice")).to_have_count(0)

    press(page, f"Undo, {which}")
    page.get_by_label(f"New time, {which}").fill(cluster.site.clock.now().isoformat())
    press(page, f"Move, {which}")
    [run] = cluster.site.ended(1, "MOVED")
    assert (run["state"], run["due_at"], len(calls(cluster, "/moved"))) == ("succeeded", "2027-11-11T05:00:00+01:00", 1)


def test_an_admin_sees_the_firings_move_and_saves_the_schedule(cluster, page):
    before = cluster.site.config.read_text()
    sign_in(page, f"{cluster.other}/orchestrations/EDITED", "admin")
    page.get_by_role("link", name="Change its schedule").click()
    page.get_by_label("scheduled_time").fill("21:45")
    press(page, "Show what would change")
    expect(page.locator("#proposal")).to_contain_text("Sun 2027-11-07 23:00:00 EST -> Sun 2027-11-07 21:45:00 EST")
    assert cluster.site.config.read_text() == before
    press(page, "Save this change")

    expect(page.locator("#schedule")).to_contain_text("2027-11-07 21:45:00 EST")
    assert "23:00".join(cluster.site.config.read_text().split("21:45")) == before
    assert [each["user"] for each in cluster.site.json("audit", "--action", "reschedule")] == ["admin"]


def test_a_bulk_retry_that_is_sent_twice_at_once_gives_the_same_answer_twice(cluster):
    cluster.site.send(*[request("FLAKY")] * 60)
    cluster.site.ended(60, "FLAKY")
    cluster.mended.append(True)
    form = Console(cluster).button("/runs/bulk?repair=retry&identifier=FLAKY", "Retry 60 runs")
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: form.send(allow_redirects=False), range(3)))
    assert [unquote(*each.cookies.values()) for each in replies] == ["Retried 60 runs."] * 3
    assert {run["state"] for run in cluster.site.ended(60, "FLAKY")} == {"succeeded"}
    assert len(calls(cluster, "/flaky")) == 120


def test_a_customers_failed_run_is_found_and_retried_with_a_corrected_field(cluster, page):
    cluster.site.send(request("BILL", Customer="wrong-4711"))
    [run] = cluster.site.ended(1, "BILL")
    sign_in(page, f"{cluster.url}/audit")
    page.get_by_role("searchbox", name="Search").fill("WRONG-4711")
    press(page, "Search")
    page.locator("#by-value").get_by_role("link", name=str(run["id"]), exact=True).click()
    page.get_by_text("Correct its fields").click()
    page.get_by_label("Customer").fill("4711")
    press(page, "Retry with these fields")

    cluster.site.reaches(run["id"], "succeeded")
    assert [each.json["customer"] for each in calls(cluster, "/BILL")] == ["wrong-4711", "4711"]
    expect(page.locator("#actions")).to_contain_text('Customer = "4711" (was "wrong-4711")')


def test_what_was_typed_outlasts_the_end_of_the_session(cluster, page):
    sign_in(page, f"{cluster.url}/orchestrations/TYPED")
    page.get_by_label("Customer").fill("a long name")
    page.context.clear_cookies()
    press(page, "Start with these values")
    expect(page.locator("#typed")).to_contain_text("a long name")
    sign_in(page)
    assert calls(cluster, "/TYPED") == []
    press(page, "Start with these values")
    assert until(lambda: calls(cluster, "/TYPED"))[0].json == {"customer": "a long name"}


def test_a_jobs_page_stays_on_its_day_when_an_event_from_the_list_ends_the_night(cluster, page):
    cluster.site.cli("batch", "start", "NIGHT")
    sign_in(page, f"{cluster.url}/batches/NIGHT/jobs/LAST")
    Console(cluster).press("/batches/NIGHT", "TILLS has happened")
    refresh_until(page, page.get_by_role("heading", name="LAST Completed"))
    assert statuses(cluster.site, "NIGHT") == {"LAST": "Pending"}
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


def test_an_hourly_job_is_skipped_between_two_passes(cluster, page):
    cluster.site.cli("batch", "start", "HOURS", "Hourly", "--wait")
    sign_in(page, f"{cluster.url}/batches/HOURS")
    press(page, "Skip H in its next pass")
    cluster.site.cli("batch", "start", "HOURS", "Hourly", "--wait")
    page.reload()
    expect(page.locator("#passes [data-label=Jobs]")).to_have_text(["1 Skipped", "1 Completed"])
    assert len([each for each in calls(cluster, "/jobs") if each.json["job"] == "H"]) == 1


@pytest.mark.parametrize("width", [1280, 360])
def test_long_names_push_nothing_off_the_screen_and_stay_apart(cluster, page, width):
    cluster.site.cli("start", LONG, f"Customer=wrong{LONG}", "--wait", exit_code=1)
    page.set_viewport_size({"width": width, "height": 700})
    sign_in(page, cluster.url)
    paths = (
        "/",
        "/runs",
        "/schedules",
        "/report",
        "/batches",
        f"/batches/{LONG}",
        f"/batches/{LONG}/administration",
        "/audit",
        "/orchestrations/DEFERRED",
    )
    for path in paths:
        page.goto(cluster.url + path)
        edges = page.locator("td, button, .button").evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")
        assert max(edges) <= width, path
    page.goto(f"{cluster.url}/batches/{LONG}?view=graph")
    assert len(set(page.locator("#graph text").all_text_contents())) == 30
