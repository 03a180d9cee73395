"""The console over HTTP. Daemons are shared, so a test that changes anything has names of its own."""

from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import requests

from orchestrator.batches.operations.overview import Progress
from orchestrator.batches.states import JobStatus
from orchestrator.model.runs import State, ThreadState
from orchestrator.store import nodes
from orchestrator.web.console import (
    batch_forms,
    batch_pages,
    loads,
    pages,
    rendering,
    report_pages,
    run_forms,
    run_pages,
    schedule_forms,
    schedule_pages,
    workflows,
)
from orchestrator.web.sessions import form_token
from tests.support.api import PASSWORD, Api
from tests.support.batches import WORK, adhoc, batch, cycle, hourly, job, overview, statuses
from tests.support.console import MARKUP, Console, Press, serving, simple, words
from tests.support.site import endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import free_port, until

DAILY = scheduler(scheduled_time="03:00")
SLICES = '<slices start="2027-01-01T00:00" duration="P1D"/>'
EVERY_FORM = {
    f"/do/{name}" for name in run_forms.form | schedule_forms.form | batch_forms.form | loads.form | workflows.form
}
WITH_PAGES = pages, run_pages, schedule_pages, report_pages, batch_pages, loads, workflows
THREE_DAYS = urlencode({"first": "2027-01-01T00:00", "last": "2027-01-03T12:00"})


def start(site, identifier, *arguments):
    return site.json("start", identifier, *arguments)[0]["id"]


def ended(site, run_id, attempts=1):
    def state():
        run = site.show(run_id)
        return run["attempts"] == attempts and run["state"] not in ("queued", "sending", "running") and run["state"]

    return until(state)


def reaches(site, name, **wanted):
    until(lambda: wanted.items() <= statuses(site, name).items())


def sent(server, name):
    return [each for each in server.received if name in each.path or f'"{name}"'.encode() in each.body]


def token_of(console):
    """The session's form token, even if no page has a form for it."""
    [session] = (each.value for each in console.session.cookies if "session" in each.name)
    return form_token(SimpleNamespace(state=SimpleNamespace(session=session)))


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A node with one of every trouble. No test changes it."""
    external = '<scheduler><scheduled_time>10:30</scheduled_time><queue_name consumer="external">OTHER.IN</queue_name>'
    parts = [
        WORK,
        endpoint(name="gone", url=f"http://127.0.0.1:{free_port()}"),
        '<Instance name="NORTH" product="BILLING"/>',
        simple("FAILS", DAILY, "<description>&lt;script&gt;alert(3)&lt;/script&gt;</description>", path="fail"),
        simple("FAILS_OFTEN", path="fail"),
        simple("DROPS", path="drop"),
        simple("PARENT", "<then>FAILS_OFTEN</then>"),
        simple("LOAD", SLICES, path="fail"),
        simple("BAD_STEP", path="fail"),
        orchestration(
            "ASKS", '<workflow><approval name="ask">{Who}?</approval><wait name="told" match="Who"/></workflow>'
        ),
        orchestration("BREAKS", '<workflow><step name="bad" starts="BAD_STEP"/></workflow>'),
        orchestration("LATE", "<deadline>PT1M</deadline>", rest(url="/jobs", attributes='endpoint="gone"')),
        simple("OUTSIDE", "<deadline>PT1M</deadline>", f"{external}</scheduler>"),
        batch(
            '<application name="APP"/>',
            cycle(
                job("FIRST"),
                job("QUICK"),
                job("BAD", "FIRST", application="APP"),
                job("LAST", "BAD QUICK"),
                job("WAITS", external="TILLS"),
            ),
            hourly(job("REFRESH")),
        ),
        batch(cycle(job("NEVER")), name="CLOSED"),
        batch(cycle(job("BAD_BY_HAND")), name="EARLY"),
        batch(cycle(job("BAD_ONCE")), name="REPAIRED"),
    ]
    with serving(tmp_path_factory.mktemp("troubled"), *parts) as (api, _):
        site = api.site
        site.edit(*parts, simple("ADDED"))
        api.runs = {name: start(site, name) for name in ("FAILS", "FAILS_OFTEN", "DROPS", "PARENT", "LATE")}
        api.runs |= {"ASKS": start(site, "ASKS", f"Who={MARKUP}"), "BREAKS": start(site, "BREAKS")}
        site.cli("batch", "run", "RSP", "QUICK")
        reaches(site, "RSP", QUICK="Completed")
        site.cli("batch", "start", "RSP", "--comment", MARKUP)
        site.cli("batch", "close", "CLOSED", "--force")
        site.cli("batch", "run", "EARLY", "BAD_BY_HAND")
        site.cli("batch", "start", "REPAIRED")
        site.cli("pause", "ADDED")
        site.send(f"</textarea>{MARKUP}".encode())
        site.rejected()
        for name, count in {"FAILS": 1, "FAILS_OFTEN": 2, "DROPS": 1, "LOAD": 1, "BREAKS": 1}.items():
            site.ended(count, name)
        reaches(site, "RSP", BAD="Failed")
        reaches(site, "EARLY", BAD_BY_HAND="Failed")
        reaches(site, "REPAIRED", BAD_ONCE="Failed")
        site.cli("batch", "skip", "REPAIRED", "BAD_ONCE")
        with site.store.write() as tx:
            nodes.join(tx, "lost", list(nodes.Role), nodes.EMBEDDED)
            nodes.end_life(tx, "lost", nodes.Life.DEAD)
        site.write(*parts, simple("ADDED"), "<Orchestrtion/>")
        site.clock.jump(minutes=35)
        console = Console(api, "admin")
        until(
            lambda: all(
                console.text("/", part) for part in ("refused-edit", "overdue-runs", "endpoints-are-in-trouble")
            )
        )
        until(lambda: all(console.text("/", part) for part in ("overdue-firings", "queues-that-nobody-reads")))
        yield api


@pytest.fixture(scope="module")
def admin(troubled):
    return Console(troubled, "admin")


@pytest.fixture(scope="module")
def full_pages(troubled):
    """Each page's address, and something that it must say."""
    return {
        "/": "What needs a person",
        "/search?q=FAILS": "Orchestrations FAILS FAILS_OFTEN",
        "/report": "Outcomes by day",
        "/schedules": "at 03:00 every day",
        "/orchestrations/FAILS": "Tue 2027-01-05 03:00:00 UTC Skip it",
        "/orchestrations/FAILS/schedule": "Schedule of FAILS",
        f"/orchestrations/FAILS/backfill?{THREE_DAYS}": "3 firings to run",
        "/runs": "FAILS_OFTEN",
        "/runs/bulk?repair=retry&identifier=FAILS_OFTEN": "Retry 2 runs?",
        f"/runs/{troubled.runs['FAILS']}": "Request POST http://127.0.0.1",
        f"/runs/{troubled.runs['PARENT']}": "It started 1 run",
        f"/runs/{troubled.runs['ASKS']}": "ask waits for an approval",
        f"/runs/{troubled.runs['BREAKS']}": "Skip bad",
        "/approvals": f"ask {MARKUP}?",
        "/orchestrations/ASKS": "a wait for a Signal",
        "/rejections": "message 1",
        "/rejections/1": "Its body",
        "/loads": "LOAD ✕ failed",
        "/loads/LOAD": "Execution log",
        "/loads/LOAD?check=1": "Not all is loaded",
        "/configuration": "revision 2 , live",
        "/revisions/2": "+<Orchestration ><Identifier>ADDED</Identifier>",
        "/audit": "close by force",
        "/batches": "RSP 2027-01-04",
        "/batches/RSP": "Root cause: BAD is Failed",
        "/batches/RSP?view=graph": "✕ BAD",
        "/batches/RSP?view=gantt": "BAD ◆ critical",
        "/batches/CLOSED": "2027-01-04, closed",
        "/batches/REPAIRED": "Close the day",
        "/batches/RSP/jobs/BAD": "Reply the disk is full",
        "/batches/RSP/jobs/LAST": "Root causes",
        "/batches/RSP/jobs/WAITS": "TILLS has happened",
        "/batches/RSP/administration": "APP enabled",
    }


@pytest.fixture(scope="module")
def every_form(admin, full_pages, node):
    forms = [form for path in full_pages for form in admin.page(path).forms if form.action in EVERY_FORM]
    found = {form.action: Press(admin, form.action, form.form_values()) for form in forms}
    assert {dict(press.values)["form_token"] for press in found.values()} == {token_of(admin)}
    # A node whose file is refused does not offer to save a schedule, so that form comes from another.
    other, path = Console(node, "admin"), "/orchestrations/TWICE/schedule"
    preview = other.button(path, "Show what would change", **{"new:scheduled_time": "04:00"})
    save = other.button(f"{path}?{urlencode(preview.values)}", "Save this change")
    found[save.action] = Press(admin, save.action, save.values).changed(form_token=token_of(admin))
    assert found.keys() == EVERY_FORM
    return found


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    fields = parameter("day", "StartDate", "dynamic"), parameter("plant", "Plant", "dynamic", default="ALL")
    parts = [
        WORK,
        '<Instance name="NORTH" product="BILLING"/>',
        orchestration("REGIONAL", rest(), attributes='for_each="BILLING"'),
        orchestration("WITH_FIELDS", rest(*fields, url="${SERVER}/WITH_FIELDS")),
        *(simple(name, DAILY, path=name) for name in ("TWICE", "PAUSED", "SKIPPED", "DEFERRED", "FILLED", "MENDED")),
        *(simple(name, path=f"fail/{name}") for name in ("RETRIED", "DISMISSED", "MANY", "SWAPPED", "PAGED")),
        *(simple(name, path=f"drop/{name}") for name in ("RESOLVED", "RESENT", "DOUBTS")),
        simple("CANCELLED"),
        simple("STUCK", SLICES, path="fail/STUCK"),
        simple("LOAD", SLICES, path="LOAD"),
        batch(cycle(job("BAD_A"), job("SLOW"), job("HELD", "BAD_A"), job("TOLD", external="TILLS")), name="STEERED"),
        batch(cycle(job("BAD_B"), job("EVENT", "BAD_B", external="TILLS")), name="TURNED"),
        batch(cycle(job("NIGHT")), hourly(job("BAD_C"), job("ONCE")), name="PASSES"),
        batch(cycle(job("NIGHT")), hourly(job("AGAIN")), name="STARTED"),
        batch(cycle(job("BAD_D")), hourly(job("BEHIND")), name="QUEUED"),
        batch('<application name="APP"/>', cycle(job("A"), job("B", application="APP")), adhoc(job("C")), name="SET"),
    ]
    with serving(tmp_path_factory.mktemp("node"), *parts) as (api, server):
        api.server = server
        yield api


@pytest.fixture(scope="module")
def console(node):
    return Console(node)


@pytest.mark.both_stores
def test_every_page_of_a_new_installation_says_that_it_is_empty(local):
    console = Console(Api(local, simple("JOB")))
    for path, said in {
        "/": "Nothing does",
        "/schedules?q=other": "No orchestration matches",
        "/orchestrations/JOB": "It has not run yet",
        "/runs": "No runs match",
        "/approvals": "No approval is waiting",
        "/runs/bulk?repair=retry": "Retry 0 runs?",
        "/batches": "The configuration has no <Batch>",
        "/loads": "No orchestration that matches has slices",
        "/configuration": "There are none",
        "/audit?before=1": "Nobody has done anything yet",
    }.items():
        assert said in console.text(path)


def test_every_page_shows_what_has_happened(admin, full_pages):
    for path, said in full_pages.items():
        assert said in admin.text(path), path
    shapes = {tuple(path.split("?")[0].split("/")[1::2]) for path in full_pages}
    known = [path for each in WITH_PAGES for path in each.PAGES if path != "/report.csv"]
    assert shapes == {tuple(path.split("/")[1::2]) for path in known}


@pytest.mark.parametrize(
    ("part", "said", "remedy"),
    [
        ("failed-runs", "HTTP 400 Bad Request", "Retry"),
        ("failed-runs", "FAILS_OFTEN 2 runs", "Retry all…"),
        ("runs-in-doubt", "DROPS", "It succeeded"),
        ("approvals", f"of ASKS ask {MARKUP}?", "Approve"),
        ("overdue-runs", "LATE", "Cancel"),
        ("overdue-firings", "its firing of 2027-01-04 10:30:00 UTC never started", "Start or backfill"),
        ("rejections", "1 rejected message", "Replay"),
        ("refused-edit", "orchestration.xml:", "Read it again now"),
        ("dead-nodes", "lost last heard of", "Dismiss"),
        ("endpoints-are-in-trouble", "gone", "Try it now"),
        ("queues-that-nobody-reads", "OTHER.IN nobody reads it, and 1 is waiting", "See or pause what fills it"),
        ("batches", "BAD RSP, 2027-01-04 ✕ Failed", "Skip"),
        ("batches", "BAD_BY_HAND EARLY", "Retry"),
        ("batches", "no day is open", "CLOSED"),
    ],
)
def test_the_first_page_shows_each_trouble_with_its_remedy(admin, part, said, remedy):
    section = admin.page("/").get_element_by_id(part)
    assert said in words(section)
    assert remedy in map(words, section.iter("button", "a"))


def test_the_links_of_the_first_page_and_of_a_batch_lead_somewhere(admin):
    for link in {link for path in ("/", "/batches/RSP") for link in admin.page(path).xpath("//main//a/@href")}:
        admin.page(link)


def test_the_graph_the_ring_and_the_gantt_chart_follow_the_jobs(admin):
    def boxes(query):
        graph = admin.page(f"/batches/RSP?view=graph{query}").get_element_by_id("graph")
        return {box.findtext("title"): int(box.find("rect").get("x")) for box in graph.iter("a")}

    left = boxes("")
    assert left["FIRST: Completed"] < left["BAD: Failed"] < left["LAST: Pending"]
    assert boxes("&focus=BAD").keys() == {"FIRST: Completed", "BAD: Failed", "LAST: Pending"}
    assert boxes("&status=Failed").keys() == {"BAD: Failed"}
    page = admin.page("/batches/RSP?view=gantt&critical=on")
    assert page.xpath("//circle/title/text()") == ["2 Pending", "2 Completed", "1 Failed"]
    assert page.xpath("//*[@id='jobs']//tbody//a/text()") == ["FIRST", "BAD"]


def test_every_state_has_a_sign_besides_its_colour():
    sign = rendering._TEMPLATES.filters["sign"]
    assert all(sign(word) for word in (*State, *ThreadState, *Progress))
    assert len(set(map(sign, JobStatus))) == len(JobStatus)


def test_text_from_replies_messages_comments_and_addresses_stays_text(admin, troubled, full_pages):
    query = urlencode(dict.fromkeys(("q", "identifier", "focus"), MARKUP))
    for path in (*full_pages, f"/schedules?{query}", f"/runs?{query}", f"/batches/RSP?{query}"):
        assert admin.page(path).xpath("//body//script | //*[@onerror]") == [], path
    for path in (f"/runs/{troubled.runs['FAILS']}", "/batches/RSP/jobs/BAD", "/rejections/1", "/audit", "/batches/RSP"):
        assert MARKUP in admin.text(path)
    assert "default-src 'self'" in admin.session.get(admin.url).headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/nowhere", 404),
        ("/runs/999999", 404),
        ("/batches/RSP?cycle=Other", 404),
        ("/batches/RSP?date=1999-01-01", 404),
        ("/loads/FAILS", 404),
        ("/runs/99999999999999999999", 409),
        ("/runs?state=lost", 409),
        ("/runs?since=soon", 409),
        ("/runs/bulk?repair=retry&state=succeeded", 409),
        ("/orchestrations/FAILS/backfill", 409),
    ],
)
def test_a_wrong_address_is_explained(admin, path, status):
    assert "This cannot be shown" in words(admin.page(path, status))


def test_a_stranger_sees_and_changes_nothing(troubled, full_pages, every_form):
    stranger, before = Console(troubled, None), troubled.site.count("true", "audit")
    for path in full_pages:
        assert words(stranger.page(path, 401).find(".//h1")) == "Sign in to orchestrator"
    for press in every_form.values():
        assert "nothing was changed" in Press(stranger, press.action, press.values).refused(401)
    assert troubled.site.count("true", "audit") == before


def test_no_form_is_taken_without_its_sessions_token_or_from_another_site(troubled, every_form):
    other, before = Console(troubled, "admin"), troubled.site.count("true", "audit")
    for press in every_form.values():
        assert "not from this session" in press.changed(form_token=None).refused(403)
        assert "not from this session" in Press(other, press.action, press.values).refused(403)
        assert press.send(headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert troubled.site.count("true", "audit") == before


def test_a_viewer_is_offered_no_change_and_can_make_none(troubled, full_pages, every_form):
    viewer, before = Console(troubled, "viewer"), troubled.site.count("true", "audit")
    offered = {action for path in full_pages for action in viewer.page(path).xpath("//form[@method='post']/@action")}
    assert offered == {"/sign-out"}
    check = urlencode(viewer.button("/loads/LOAD", "Check for gaps").values)
    assert "2027-01-01 00:00:00 UTC 2027-01-02 00:00:00 UTC ✕ failed" in viewer.text(f"/loads/LOAD?{check}", "proof")
    token = token_of(viewer)
    for action in EVERY_FORM - offered:
        assert "needs the role" in Press(viewer, action, every_form[action].values).changed(form_token=token).refused(
            403
        )
    assert troubled.site.count("true", "audit") == before


def test_signing_in_leads_back_to_the_page_and_signing_out_ends_the_session(node):
    console = Console(node, None)
    sign_in = console.button("/runs?state=failed", "Sign in", status=401, name="viewer", password=PASSWORD)
    assert "do not fit" in sign_in.changed(password="wrong").refused(401)
    assert sign_in.changed(back="//elsewhere.example").send(allow_redirects=False).headers["Location"] == "/"
    assert sign_in.send().url == f"{node.url}/runs?state=failed"
    cookies = console.session.cookies.get_dict()
    assert requests.get(f"{node.url}/api/v1/runs", cookies=cookies).status_code == 401
    assert requests.get(node.url, cookies=cookies).status_code == 200
    console.button("/", "Sign out").send()
    assert requests.get(node.url, cookies=cookies).status_code == 401


def test_start_now_asks_for_the_dynamic_parameters_and_leaves_a_blank_one_its_default(node, console):
    path = "/orchestrations/WITH_FIELDS"
    assert console.page(path).xpath("//input[@required]/@name") == ["q", "field:StartDate"]
    assert "Started run" in console.press(path, "Start with these values", **{"field:StartDate": "2027-02-03"})
    assert until(lambda: sent(node.server, "WITH_FIELDS"))[0].json == {"day": "2027-02-03", "plant": "ALL"}


def test_a_double_click_starts_one_run(node, console):
    press = console.button("/orchestrations/TWICE", "Start", comment="for the auditors")
    assert press.done() == press.done()
    assert "key" in press.changed(key=None).refused()
    [run] = node.site.runs("TWICE")
    assert f"operator console 127.0.0.1 start run {run['id']} for the auditors" in console.text("/audit")


def test_an_orchestration_and_an_instance_are_paused_and_resumed(node, console):
    def paused():
        return {each["subject"] for each in node.site.status()["pauses"]} & {"orchestration PAUSED", "tag NORTH"}

    console.press("/schedules?q=PAUSED", "Pause PAUSED")
    console.press("/configuration", "Pause", "instances")
    assert paused() == {"orchestration PAUSED", "tag NORTH"}
    console.press("/orchestrations/PAUSED", "Resume")
    console.press("/configuration", "Resume", "instances")
    assert paused() == set()


def test_a_stale_page_neither_skips_nor_defers_a_later_firing(node, console):
    skip, defer = (console.button("/orchestrations/SKIPPED", label) for label in ("Skip it", "Defer 1 h"))
    assert console.press("/orchestrations/SKIPPED", "Skip it") == "Skipped the firing of 2027-01-05 03:00:00 UTC."
    assert 'has since done "skip" on timer SKIPPED, firing 2027-01-05 03:00:00 UTC' in skip.refused()
    assert 'has since done "skip" on timer SKIPPED, firing 2027-01-05 03:00:00 UTC' in defer.refused()
    assert [run["state"] for run in node.site.runs("SKIPPED")] == ["skipped"]
    coming = node.site.json("next", "SKIPPED")[0]
    assert (coming["due_at"][:10], coming["notes"]) == ("2027-01-06", [])


def test_a_firing_is_deferred_and_can_be_deferred_further(console):
    said = "Deferred the firing of 2027-01-05 03:00:00 UTC until"
    assert console.press("/orchestrations/DEFERRED", "Defer 1 h") == f"{said} 2027-01-05 04:00:00 UTC."
    assert console.press("/orchestrations/DEFERRED", "Defer 15 min") == f"{said} 2027-01-05 04:15:00 UTC."


def test_a_backfill_runs_the_firings_that_it_showed_once(node, console):
    first, stale = (console.button(f"/orchestrations/FILLED/backfill?{THREE_DAYS}", "Run 3 firings") for _ in range(2))
    assert first.done() == first.done() == "Started 3 firings."
    assert "changed meanwhile" in stale.refused()
    assert [run["due_at"][8:10] for run in node.site.ended(3, "FILLED")] == ["01", "02", "03"]


def test_a_failed_run_is_retried_from_the_first_page_but_not_from_a_stale_one(node, console):
    ended(node.site, run := start(node.site, "RETRIED"))
    stale = console.button(f"/runs/{run}", "Retry")
    console.press("/", "Retry", "failed-RETRIED")
    assert ended(node.site, run, attempts=2) == "failed"
    assert "another attempt" in stale.refused()
    assert "Attempt 2" in console.text(f"/runs/{run}")
    assert len(sent(node.server, "RETRIED")) == 2


def test_a_dismissed_run_leaves_the_first_page(node, console):
    ended(node.site, run := start(node.site, "DISMISSED"))
    console.press("/", "Dismiss", "failed-DISMISSED")
    assert "DISMISSED" not in console.text("/")
    assert "Dismissed by operator" in console.text(f"/runs/{run}")


def test_a_load_stays_on_the_first_page_when_its_failed_slice_is_dismissed(node, console):
    node.site.ended(1, "STUCK")
    assert console.text("/", "loads-cannot-go-on") == ""
    console.press("/", "Dismiss", "failed-STUCK")
    assert "STUCK its slice from 2027-01-01 00:00:00 UTC is failed" in console.text("/", "loads-cannot-go-on")
    console.press(console.link("/", "Retry or reload it"), "Retry")
    until(lambda: len(sent(node.server, "STUCK")) == 2)


def test_a_run_in_doubt_is_resolved_and_a_stale_page_cannot_then_send_it_again(node, console):
    ended(node.site, run := start(node.site, "RESOLVED"))
    stale = console.button(f"/runs/{run}", "Send again")
    console.press("/", "It failed", "unknown-RESOLVED")
    assert "no longer unknown" in stale.refused()
    assert node.site.show(run)["state"] == "failed"


def test_what_was_found_of_one_attempt_does_not_resolve_the_next(node, console):
    ended(node.site, run := start(node.site, "RESENT"))
    stale = console.button(f"/runs/{run}", "It failed")
    console.press(f"/runs/{run}", "Send again")
    assert ended(node.site, run, attempts=2) == "unknown"
    assert "another attempt" in stale.refused()


def test_queued_runs_are_cancelled_singly_and_in_bulk(node, console):
    node.site.cli("pause", "CANCELLED")
    first, _, _ = (start(node.site, "CANCELLED") for _ in range(3))
    console.press(f"/runs/{first}", "Cancel")
    counted = console.link("/runs?identifier=CANCELLED&state=queued", "Cancel all that match…")
    press = console.button(counted, "Cancel 2 runs")
    start(node.site, "CANCELLED")
    press.done()
    assert [run["state"] for run in node.site.runs("CANCELLED")] == ["cancelled"] * 3 + ["queued"]


def test_a_bulk_retry_takes_the_runs_that_it_counted_and_no_later_ones(node, console):
    runs = [start(node.site, "MANY") for _ in range(2)]
    node.site.ended(2, "MANY")
    press = console.button(console.link("/", "Retry all…", "failed-MANY"), "Retry 2 runs")
    ended(node.site, start(node.site, "MANY"))
    assert press.done() == "Retried 2 runs."
    assert [ended(node.site, run, attempts=2) for run in runs] == ["failed"] * 2
    assert [run["attempts"] for run in node.site.runs("MANY")] == [2, 2, 1]


def test_a_bulk_retry_that_is_sent_twice_sends_no_job_twice(node, console):
    ended(node.site, run := start(node.site, "DOUBTS"))
    counted = console.link("/runs?identifier=DOUBTS&state=unknown", "Retry all that match…")
    assert "will run twice" in console.text(counted)
    press, stale = (console.button(counted, "Retry 1 run") for _ in range(2))
    assert press.done() == "Retried 1 run."
    assert ended(node.site, run, attempts=2) == "unknown"
    assert press.done() == "Retried 1 run."
    assert "changed since they were counted" in stale.refused()
    assert ended(node.site, run, attempts=2) == "unknown"
    assert len(sent(node.server, "DOUBTS")) == 2


def test_a_bulk_repair_lists_only_the_runs_that_it_counted(node, console):
    first, second = (start(node.site, "SWAPPED") for _ in range(2))
    node.site.ended(2, "SWAPPED")
    console.press(f"/runs/{second}", "Dismiss")
    assert console.page("/runs/bulk?repair=dismiss&identifier=SWAPPED").xpath("//tr/@id") == [f"run-{first}"]


def test_older_runs_are_reached_with_the_same_filter(node, console, monkeypatch):
    monkeypatch.setattr(run_pages, "PAGE", 2)
    runs = [f"run-{start(node.site, 'PAGED')}" for _ in range(3)][::-1]
    path = "/runs?identifier=PAGED&since=2027-01-04T09:00"
    assert console.page(path).xpath("//tr/@id") == runs[:2]
    assert console.page(console.link(path, "Older")).xpath("//tr/@id") == runs[2:]


def test_a_rejected_message_is_corrected_once_and_another_discarded(node, console):
    node.site.send(request("MENDD"), b"rubbish")
    misspelt, rubbish = (f"/rejections/{each['id']}" for each in node.site.rejected(2))
    assert "still cannot be used" in console.button(misspelt, "Replay it as it is").refused()
    assert (
        "My &lt;long&gt; edit" in console.button(misspelt, "Replay it as corrected", body="My <long> edit").send().text
    )
    first, stale = (console.button(misspelt, "Replay it as corrected", body=request("MENDED")) for _ in range(2))
    assert "Replayed it as run" in first.done()
    assert "already replayed" in stale.refused()
    console.press(rubbish, "Discard")
    assert node.site.json("rejected", "list") == []
    assert len(node.site.runs("MENDED")) == 1


def test_a_dead_node_is_dismissed(node, console):
    with node.site.store.write() as tx:
        nodes.join(tx, "lost", list(nodes.Role), nodes.EMBEDDED)
        nodes.end_life(tx, "lost", nodes.Life.DEAD)
    console.press("/", "Dismiss", "dead-nodes")
    assert console.text("/", "dead-nodes") == ""


def test_an_endpoint_that_is_back_can_be_tried_at_once(local, server):
    server.stop()
    console = Console(Api(local, simple("JOB")))
    run = start(local, "JOB")
    until(lambda: console.text("/", "endpoints-are-in-trouble"))
    server.start()
    console.press("/", "Try it now")
    local.reaches(run, "succeeded")
    assert local.count("action = 'reload'", "audit") == 1


def test_a_range_of_slices_is_loaded_again_once(node, console):
    node.site.ended(3, "LOAD")
    press = console.button("/loads/LOAD", "Reload", start="2027-01-02T00:00", end="2027-01-03T00:00")
    assert press.done() == "Asked to reload 1 slice, from 2027-01-02 00:00:00 UTC to 2027-01-03 00:00:00 UTC."
    node.site.ended(4, "LOAD")
    press.done()
    assert [run["slice_start"][8:10] for run in node.site.ended(4, "LOAD")] == ["01", "02", "03", "02"]


def test_the_jobs_of_a_batch_are_steered_and_each_action_is_shown_with_its_comment(node, console):
    path = "/batches/STEERED"
    assert console.press(path, "Hold HELD", comment="ask Ana first") == "Held HELD."
    assert statuses(node.site, "STEERED")["HELD"] == "Hold"
    assert console.press(path, "Skip TOLD") == "Skipped TOLD."
    assert statuses(node.site, "STEERED")["TOLD"] == "Skipped"
    assert console.press(path, "Release skip TOLD") == "Took back the skip of TOLD."
    assert statuses(node.site, "STEERED")["TOLD"] == "Pending"
    console.press(path, "Start Nightly", comment="early tonight")
    reaches(node.site, "STEERED", BAD_A="Failed", SLOW="Running")
    console.press(path, "Retry BAD_A")
    console.press(f"{path}/jobs/TOLD", "TILLS has happened")
    reaches(node.site, "STEERED", BAD_A="Completed", TOLD="Completed", HELD="Hold")
    console.press(path, "Release HELD")
    reaches(node.site, "STEERED", HELD="Completed")
    console.press(path, "Kill SLOW", comment="it hangs")
    assert all(each in console.text(path, "actions") for each in ("ask Ana first", "early tonight", "it hangs"))


def test_a_page_of_yesterday_does_nothing_to_today(node, console):
    path = "/batches/TURNED"
    stale = [console.button(path, label) for label in ("Skip EVENT", "Start Nightly")]
    stale.append(console.button(f"{path}/jobs/EVENT", "TILLS has happened"))
    node.site.cli("batch", "start", "TURNED")
    reaches(node.site, "TURNED", BAD_B="Failed")
    for label in ("Skip EVENT", "Skip BAD_B"):
        console.press(path, label)
    stale.append(console.button(path, "Close the day"))
    for label in ("Close the day", "Open the next day"):
        console.press(path, label)
    assert all("2027-01-05" in press.refused() for press in stale)
    assert statuses(node.site, "TURNED") == {"BAD_B": "Pending", "EVENT": "Pending"}
    assert "BAD_B ↷ Skipped" in console.text(f"{path}?date=2027-01-04", "jobs")


def test_a_page_of_an_earlier_pass_neither_repeats_a_job_nor_skips_its_next(node, console):
    path = "/batches/PASSES?cycle=Hourly"
    run = console.button(path, "Run ONCE")
    console.press(path, "Start Hourly")
    reaches(node.site, "PASSES", BAD_C="Failed", ONCE="Completed")
    skip = console.button(path, "Skip BAD_C")
    console.press(path, "Retry BAD_C")
    reaches(node.site, "PASSES", BAD_C="Completed")
    assert "has moved on" in run.refused()
    assert "has moved on" in skip.refused()
    assert len(sent(node.server, "ONCE")) == 1


def test_two_people_who_start_the_same_flow_run_it_once(node, console):
    first, second = (console.button("/batches/STARTED", "Start Hourly") for _ in range(2))
    first.done()
    reaches(node.site, "STARTED", AGAIN="Completed")
    assert "has moved on" in second.refused()
    console.press("/batches/STARTED", "Start Hourly")
    assert len(node.site.ended(2, "STARTED.Hourly")) == 2


def test_two_people_who_start_a_flow_that_has_to_wait_queue_it_once(node, console):
    node.site.cli("batch", "start", "QUEUED")
    first, second = (console.button("/batches/QUEUED", "Start Hourly") for _ in range(2))
    first.done()
    assert "asked for already" in second.refused()
    assert [run["state"] for run in node.site.runs("QUEUED.Hourly")] == ["queued"]


def test_only_an_admin_disables_while_an_operator_throttles_and_sets_the_mode(node, console):
    path, admin = "/batches/SET/administration", Console(node, "admin")
    disable, token = admin.button(path, "Disable A"), dict(console.button(path, "Set").values)["form_token"]
    assert "admin" in Press(console, disable.action, disable.values).changed(form_token=token).refused(403)
    disable.done()
    admin.press(path, "Disable APP")
    console.press(path, "Set", limit="3")
    console.press("/batches/SET", "Turn ad hoc mode on")
    assert statuses(node.site, "SET") == {"A": "Disabled", "B": "Disabled", "C": "Pending"}
    assert "Nothing was changed" in console.press(path, "Apply the file's edits today, to flows that have not begun")
    admin.press(path, "Enable APP")
    found = overview(node.site, "SET")
    assert (found["adhoc_mode"], found["applications"]) == (True, [{"name": "APP", "enabled": True, "throttle": 3}])
