"""Search, reports and rescheduling through the API, and what the console's pages say of them and of repairs."""

import pytest

from tests.support.batches import WORK, batch, cycle, job
from tests.support.console import MARKUP, Console, serving, simple
from tests.support.site import orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until


def parts():
    store = parameter("store", "Store", "dynamic", default="any")
    return [
        WORK,
        *(simple(name) for name in ("FOUND", "MENDED")),
        *(simple(name, scheduler(scheduled_time="23:00")) for name in ("TIMED", "HELD", "EDITED")),
        *(simple(name, path="fail") for name in ("PAYROLL", "NOISY")),
        simple("DOUBT", path="drop"),
        orchestration("SHIP", scheduler(scheduled_time="23:00"), rest(store, url="${SERVER}/ship")),
        batch(cycle(job("A", external="TILLS")), name="SHOP"),
    ]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("node"), *parts(), simple("GONE", path="fail")) as (api, server):
        api.server = server
        yield api


@pytest.fixture(scope="module")
def console(node):
    return Console(node)


def test_a_query_parameter_that_is_unknown_or_repeated_is_refused(node):
    assert 'did you mean "state"?' in node.get("runs?status=failed", status=422)
    assert "only once" in node.get("runs?identifier=A&identifier=B", status=422)
    assert "no query parameter" in node.post("runs?dry_run=true", {"identifier": "FOUND"}, status=422)
    assert node.get("runs?identifier=TIMED&state=failed&state=unknown&since=P1D")["items"] == []


def test_a_value_is_found_page_by_page_and_counted_in_the_report(node, console):
    started = node.post("bulk/runs", {"runs": [{"identifier": "FOUND", "fields": {"Name": MARKUP}}] * 3})
    ids = [each["id"] for each in started["runs"]][::-1]
    node.site.ended(3, "FOUND")

    first = node.get("runs", params={"field": f"Name={MARKUP}", "limit": 2})
    second = node.get("runs", params={"field": f"Name={MARKUP}", "cursor": first["next"]})
    assert ([run["id"] for run in first["items"] + second["items"]], second["next"]) == (ids, None)
    assert [run["id"] for run in node.get("search", params={"q": MARKUP})["runs"]] == ids
    assert node.get("search?q=oun")["orchestrations"] == ["FOUND"]
    assert node.get(f"search?q=%23{ids[0]}")["run"]["id"] == ids[0]
    assert [each["subject"][:6] for each in node.get(f"audit?run_id={ids[0]}")["items"]] == ["3 runs"]
    assert node.get("report?identifier=FOUND")["orchestrations"][0]["succeeded"] == 3
    assert node.request("GET", "report.csv?identifier=FOUND").text.splitlines()[1].startswith("FOUND,3,3,0,")
    assert "2027-01-04: 3 succeeded" in console.text("/report?identifier=FOUND", "outcomes")
    assert console.page("/runs?identifier=FOUND").xpath("//main//script | //main//img") == []


def test_a_firing_is_moved_and_undone_and_only_an_admin_changes_a_schedule(node):
    due = {"due_at": "2027-01-06T23:00:00Z"}
    node.post("timers/TIMED/move", due | {"to": "2027-01-04T20:00:00Z"})
    assert node.get("firings?identifier=TIMED")["items"][0]["change"] == "brought forward"
    assert node.post("timers/TIMED/undo", due) == due

    change = {"settings": {"scheduled_time": "22:00"}, "file_digest": node.get("timers/EDITED/schedule")["file_digest"]}
    node("PATCH", "timers/EDITED/schedule", change, status=403)
    options = {"user": "admin", "headers": {"Idempotency-Key": "once"}}
    saved = [node("PATCH", "timers/EDITED/schedule", change, **options) for _ in range(2)]
    assert saved[0] == saved[1]
    assert "moved" in {each["change"] for each in saved[0]["changes"]}
    stale = change | {"settings": {"scheduled_time": "21:00"}}
    assert "has changed meanwhile" in node("PATCH", "timers/EDITED/schedule", stale, status=409, user="admin")


def test_the_orchestrations_of_a_paused_endpoint_show_as_paused(node, console):
    node.site.cli("pause", "of_HELD")
    assert "paused the endpoint of_HELD" in console.text("/schedules", "line-HELD")
    assert "paused" not in console.text("/schedules", "line-TIMED")


def test_a_flood_of_failures_hides_no_other_job_and_every_rejection_can_be_reached(node, console):
    node.site.send(*[request("PAYROLL")] * 2)
    node.site.send(*[request("NOISY")] * 1005, *[request("MENDD")] * 60)
    until(lambda: node.site.count("identifier = 'NOISY' AND state = 'failed'") == 1005, seconds=100)
    last = node.site.rejected(60)[-1]["id"]
    assert "PAYROLL 2 runs" in console.text("/", "failed-PAYROLL")
    assert "NOISY 1,005 runs" in console.text("/", "failed-NOISY")

    address = console.link(console.link(console.link("/", "All of them", "rejections"), "Next"), f"message {last}")
    console.press(address, "Replay it as corrected", body=request("MENDED").decode())
    [run] = node.site.ended(1, "MENDED")
    assert f"replayed as run {run['id']}, edited, by operator" in console.text(address, "settled")
    assert console.page(address).xpath("//main//button") == []


def test_unknown_runs_are_settled_in_bulk_by_what_the_filter_shows(node, console):
    node.site.send(*(request("DOUBT", Lot=lot) for lot in "aab"))
    node.site.ended(3, "DOUBT")
    address = console.link("/runs?state=unknown&field=Lot%3Da", "Resolve all that match as succeeded…")
    assert console.press(address, "Resolve 2 runs as succeeded") == "Resolved 2 runs as succeeded."
    assert [run["state"] for run in node.site.runs("DOUBT")] == ["succeeded", "succeeded", "unknown"]


def test_a_start_as_its_timer_does_is_refused_with_values_and_shows_them(node, console):
    reply = console.button("/orchestrations/SHIP", "Start as its timer does", **{"field:Store": "Leeds"}).send()
    assert (reply.status_code, "Leeds" in reply.text, node.site.runs("SHIP")) == (409, True, [])


def test_a_cancelled_night_is_on_the_first_page_and_among_the_days_actions(node, console):
    [night] = node.site.json("batch", "start", "SHOP")
    assert "Close the day" not in console.text("/batches/SHOP")
    assert "`" not in console.text(f"/runs/{night['id']}")
    console.press(f"/runs/{night['id']}", "Cancel", comment="tills are down")
    assert "the nightly cycle was cancelled" in console.text("/", "batches")
    assert "tills are down" in console.text("/batches/SHOP", "actions")


def test_the_runs_of_a_removed_orchestration_offer_no_retry_and_stay_on_the_first_page(node, console):
    node.site.send(request("GONE"))
    node.site.ended(1, "GONE")
    stale = console.button("/", "Retry", "failed-GONE")
    with node.site.reloading():
        gone = simple("GONE", path="fail")
        node.site.config.write_text(node.site.config.read_text().replace(gone, ""))
    assert "is removed, so it cannot go" in stale.refused()
    assert "Retry" not in console.text("/", "failed-GONE")
    assert "is removed" in console.text("/", "failed-GONE")
