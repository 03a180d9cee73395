"""A form does nothing once what its page showed has changed. One daemon is shared, so each test has its own names."""

import pytest
import requests

from tests.support.api import PASSWORD, Api
from tests.support.batches import WORK, batch, cycle, hourly, job, overview, statuses
from tests.support.console import Console, serving, simple
from tests.support.site import orchestration, parameter, rest, scheduler
from tests.support.waiting import until

OUT_OF_DATE = "page is out of date"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    parts = [
        WORK,
        *(simple(name, scheduler(scheduled_time="03:00")) for name in ("STARTED", "OTHER", "PAUSED", "DEFERRED")),
        simple("DISMISSED", path="fail"),
        simple("LOAD", '<slices start="2027-01-01T00:00" duration="P1D"/>'),
        orchestration(
            "SHIP", rest(parameter("store", "Store", "dynamic"), more='<track enabled="false"/>', url="${SERVER}/ship")
        ),
        batch(cycle(job("NIGHT", external="TILLS")), hourly(job("H")), name="WAITS"),
        batch(cycle(job("BAD", external="TILLS")), name="TOLD"),
        batch(hourly(job("H", external="TILLS")), name="PASSES"),
        batch(cycle(job("A", starts="SHIP")), name="TURNS"),
        batch(cycle(job("A")), name="DAYS"),
        batch('<application name="APP"/>', cycle(job("A", application="APP")), name="SET"),
    ]
    with serving(tmp_path_factory.mktemp("node"), *parts) as (api, _):
        yield api


@pytest.fixture(scope="module")
def console(node):
    return Console(node, "admin")


def test_an_hourly_flow_that_is_started_during_the_night_runs_when_the_day_has_turned(node, console):
    node.site.cli("batch", "start", "WAITS")
    answer = console.press("/batches/WAITS", "Start Hourly")
    node.site.cli("batch", "event", "WAITS", "TILLS")
    [run] = node.site.ended(1, "WAITS.Hourly")
    assert (run["state"], run["business_date"]) == ("succeeded", "2027-01-05")
    assert "it could not begin yet (waiting: the nightly flow" in answer


def test_a_press_of_an_event_frees_the_pass_that_its_page_showed_and_no_other(node, console):
    stale = []
    for count in (1, 2):
        node.site.cli("batch", "start", "PASSES", "Hourly")
        assert all("has moved on" in each.refused() for each in stale)
        first, *stale = (console.button("/batches/PASSES/jobs/H", "TILLS has happened") for _ in range(2))
        first.done()
        assert node.site.ended(count, "PASSES.Hourly")[-1]["state"] == "succeeded"


def test_a_second_press_of_an_event_counts_for_no_other_night(node, console):
    first, second, third = (console.button("/batches/TOLD/jobs/BAD", "TILLS has happened") for _ in range(3))
    first.done()
    assert "has been told of TILLS" in second.refused()
    node.site.cli("batch", "start", "TOLD")
    until(lambda: statuses(node.site, "TOLD") == {"BAD": "Failed"})
    node.site.cli("batch", "skip", "TOLD", "BAD")
    assert "has moved on" in third.refused()
    for command in ("close", "open"):
        node.site.cli("batch", command, "TOLD")
    assert node.get("batches/TOLD/jobs/BAD")["awaited_events"] == ["TILLS"]


def test_two_people_who_press_start_now_start_one_run(node, console):
    first, second = (console.button("/orchestrations/STARTED", "Start") for _ in range(2))
    node.site.cli("start", "OTHER")
    first.done()
    assert 'admin has since done "start"' in second.refused()
    assert len(node.site.runs("STARTED")) == 1


def test_start_now_gives_a_cycle_its_fields_and_never_starts_the_night_after_the_one_shown(node, console):
    path, typed = "/orchestrations/TURNS.Nightly", {"field:Store": "Leeds"}
    first, stale = (console.button(path, "Start with these values", **typed) for _ in range(2))
    refresh = console.button(
        "/batches/TURNS/administration", "Apply the file's edits today, to flows that have not begun"
    )
    first.done()
    node.site.ended(1, "TURNS.Nightly")
    assert node.site.runs("SHIP")[0]["fields"]["Store"] == "Leeds"
    assert all("the day is now 2027-01-05" in press.refused() for press in (stale, refresh))


def test_two_people_who_reload_a_range_load_it_once_more(node, console):
    node.site.ended(3, "LOAD")
    typed = {"start": "2027-01-02T00:00", "end": "2027-01-03T00:00"}
    first, second = (console.button("/loads/LOAD", "Reload", **typed) for _ in range(2))
    first.done()
    node.site.ended(4, "LOAD")
    assert OUT_OF_DATE in second.refused()


def test_a_stale_page_neither_ends_nor_replaces_someone_elses_pause(node, console):
    pause = console.button("/orchestrations/PAUSED", "Pause", until="2027-01-04T23:00")
    node.site.cli("pause", "PAUSED")
    resume = console.button("/orchestrations/PAUSED", "Resume")
    node.site.cli("resume", "PAUSED")
    node.site.cli("pause", "PAUSED", "--comment", "stocktaking")
    assert all("(stocktaking)" in press.refused() for press in (pause, resume))


def test_two_people_who_defer_a_firing_defer_it_once(console):
    first, second = (console.button("/orchestrations/DEFERRED", "Defer 1 h") for _ in range(2))
    first.done()
    assert OUT_OF_DATE in second.refused()


def test_a_stale_page_does_not_retry_a_run_that_has_been_dismissed(node, console):
    node.site.cli("start", "DISMISSED")
    [run] = node.site.ended(1, "DISMISSED")
    retry = console.button(f"/runs/{run['id']}", "Retry")
    node.site.cli("dismiss", run["id"], "--comment", "do NOT resend")
    assert "do NOT resend" in retry.refused()


def test_a_stale_page_does_not_open_a_further_day(node, console):
    node.site.cli("batch", "close", "DAYS", "--force")
    stale = console.button("/batches/DAYS", "Open the next day")
    node.site.cli("batch", "open", "DAYS")
    node.site.cli("batch", "close", "DAYS", "--force")
    assert OUT_OF_DATE in stale.refused()


@pytest.mark.parametrize(
    ("path", "label", "before", "meanwhile"),
    [
        ("", "Release A", "hold SET A", ["release SET A", "hold SET A"]),
        ("", "Turn ad hoc mode off", "adhoc SET on", ["adhoc SET off", "adhoc SET on"]),
        ("/administration", "Enable A", "disable SET A", ["enable SET A", "disable SET A"]),
        ("/administration", "Set", "throttle SET APP 5", ["throttle SET APP 1"]),
    ],
)
def test_a_stale_page_does_not_undo_what_someone_has_set_since(node, console, path, label, before, meanwhile):
    node.site.cli("batch", *before.split())
    stale = console.button(f"/batches/SET{path}", label)
    for command in meanwhile:
        node.site.cli("batch", *command.split())
    as_set = overview(node.site, "SET")
    assert "look at it again" in stale.refused()
    assert overview(node.site, "SET") == as_set


def test_sign_out_in_an_older_tab_ends_the_present_session(node):
    console = Console(node)
    older = console.button("/", "Sign out")
    older.send()
    console.button("/", "Sign in", status=401, name="operator", password=PASSWORD).send()
    cookies = console.session.cookies.get_dict()
    assert older.send(headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert requests.get(node.url, cookies=cookies).status_code == 200
    older.send()
    assert requests.get(node.url, cookies=cookies).status_code == 401


def test_sign_out_says_so_when_the_browser_sends_a_password_by_itself(node):
    console = Console(node, None)
    console.session.auth = b"viewer", PASSWORD.encode()
    assert "still signed in" in console.button("/", "Sign out").refused()


@pytest.mark.both_stores
def test_only_an_action_on_the_very_same_name_makes_a_page_stale(local):
    console = Console(Api(local, *map(simple, ("A_B", "AXB", "a_b", "A_B2"))))
    first, second = (console.button("/orchestrations/A_B", "Pause") for _ in range(2))
    for name in ("AXB", "a_b", "A_B2"):
        local.cli("pause", name)
    first.done()
    assert OUT_OF_DATE in second.refused()
