"""Enabling, disabling and refreshing, while a day is open."""

import random

import pytest

from orchestrator.batches.tables import batch_executions
from tests.support.api import Api
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job, overview, statuses
from tests.support.console import Console, serving
from tests.support.site import scheduler

APP = '<application name="APP" throttle="1"/>'


@pytest.fixture
def floor(desk):
    return Floor(desk)


def said(desk, *arguments):
    return desk.cli("batch", *arguments).stdout.strip()


def test_a_job_that_is_disabled_in_the_evening_does_not_run_that_night(desk, floor):
    jobs = job("A"), job("B", "A"), job("C", "B", application="APP"), job("D", "C")
    desk.deploy(WORK, batch(APP, cycle(*jobs, more=scheduler(scheduled_time="22:00"))))
    assert said(desk, "disable", "RSP", "A") == "The job A is disabled from now on."
    floor.do("disable", "APP", "--application")
    assert (floor.step(to="2027-01-04T22:00"), floor.run_through()) == (["B"], ["B", "D"])


def test_a_switch_applies_in_the_middle_of_the_night_and_names_the_jobs_that_had_begun(desk, floor):
    jobs = job("A", application="APP"), job("QUEUED", application="APP"), job("LATER", "A", application="APP")
    desk.deploy(WORK, batch(APP, cycle(*jobs, job("LAST", "QUEUED LATER"))))
    assert floor.do("start") == ["A"]
    assert "nothing today for A (it has begun, and is Running)" in said(desk, "disable", "RSP", "APP", "--application")
    assert (floor.step(), floor.run_through()) == ([], ["A", "LAST"])


def test_a_job_that_is_enabled_runs_in_its_place_in_the_order(desk, floor):
    jobs = job("A", enabled="false"), job("B", "A", enabled="false"), job("C", "B"), job("SUN", days="SUN")
    desk.deploy(WORK, batch(cycle(*jobs)))
    floor.do("enable", "A")
    floor.do("disable", "SUN")
    assert "SUN (it runs only on Sunday)" in said(desk, "enable", "RSP", "SUN")
    assert (floor.do("start"), floor.do("enable", "B"), floor.run_through()) == (["A"], [], ["A", "B", "C"])


def test_enabling_takes_back_a_dependant_that_is_only_queued(desk, floor):
    jobs = job("BUSY", application="APP"), job("A", enabled="false"), job("B", "A", application="APP")
    desk.deploy(WORK, batch(APP, cycle(*jobs)))
    assert (floor.do("start"), floor.do("enable", "A"), floor.end("BUSY")) == (["BUSY"], ["A"], [])
    assert floor.run_through() == ["A", "B"]


def test_enabling_holds_back_another_batch_even_through_its_disabled_job(desk, floor):
    down = batch(cycle(job("X", "RSP/A", enabled="false"), job("Y", "X")), name="DOWN")
    desk.deploy(WORK, batch(cycle(job("A", enabled="false"), job("B"))), down)
    assert (floor.do("enable", "A"), floor.do("start", name="DOWN"), floor.do("start")) == ([], [], ["A", "B"])
    assert floor.end("A") == ["Y"]


def test_a_job_whose_dependant_has_gone_ahead_is_enabled_from_the_next_night_and_says_so(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", enabled="false"), job("B", "A", enabled="false"), job("C", "B"))))
    floor.do("start")
    assert "too late for this pass: C has gone ahead" in said(desk, "enable", "RSP", "A")
    assert (floor.step(), floor.run_through(), floor.do("start")) == ([], ["C"], ["A"])


def test_a_switch_applies_to_the_next_pass_of_an_hourly_flow(desk, floor):
    desk.deploy(WORK, batch(hourly(job("H"), job("K", "H"))))
    for switch, expected in [("enable", ["H", "K"]), ("disable", ["K"]), ("enable", ["H", "K"])]:
        floor.do(switch, "H")
        floor.do("start", "Hourly")
        assert floor.run_through() == expected


def test_an_edit_of_enabled_applies_at_once_and_so_does_a_switch_after_a_rename(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B"), job("C"))))
    desk.deploy(WORK, batch(cycle(job("A", enabled="false"), job("B"), job("C"))))
    desk.deploy(WORK, batch(cycle(job("A", enabled="false"), job("B"), job("C"), flow="RENAMED")))
    assert (floor.do("disable", "B"), floor.do("start")) == ([], ["C"])


OFF = {"enabled": "false"}
OLD, NEW, OTHER = job("OLD", application="APP"), job("NEW"), job("OTHER")
APP_OFF = '<application name="APP" enabled="false"/>'
REPLACEMENTS = {
    "a job is added": ((APP, cycle(OLD, OTHER)), (APP, cycle(job("OLD", application="APP", **OFF), NEW, OTHER))),
    "an application is disabled": ((APP, cycle(OLD, OTHER)), (APP_OFF, cycle(OLD, NEW, OTHER))),
    "a job is removed": ((APP, cycle(OLD, job("NEW", **OFF), OTHER)), (APP, cycle(NEW, OTHER))),
    "a flow is added": (
        (APP, cycle(OLD, OTHER)),
        (APP, cycle(job("OLD", application="APP", **OFF), OTHER, more=f'<job_flow name="More">{NEW}</job_flow>')),
    ),
}


@pytest.mark.parametrize("edit", REPLACEMENTS)
def test_an_edit_that_replaces_a_job_waits_as_a_whole_whatever_else_is_switched(desk, floor, edit):
    for parts in REPLACEMENTS[edit]:
        desk.deploy(WORK, batch(*parts))
    assert "from the next day" in said(desk, "status", "RSP")
    assert (floor.do("disable", "OTHER"), floor.do("start"), floor.end("OLD")) == ([], ["OLD"], [])
    assert (overview(desk)["waiting_switches"], floor.do("start")) == ([], ["NEW"])


@pytest.mark.parametrize("edit", REPLACEMENTS)
def test_a_refresh_applies_the_whole_of_an_edit_that_replaces_a_job(desk, floor, edit):
    for parts in REPLACEMENTS[edit]:
        desk.deploy(WORK, batch(*parts))
    assert (floor.do("refresh"), sorted(floor.do("start"))) == ([], ["NEW", "OTHER"])


def test_a_refresh_that_comes_too_late_for_a_new_job_does_not_disable_the_old_one(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("OLD", "A"))))
    floor.do("start")
    desk.deploy(WORK, batch(cycle(job("A"), job("OLD", "A", **OFF), job("NEW", "A"))))
    assert said(desk, "refresh", "RSP").startswith("Nothing was changed; the edits of Nightly/Nightly wait")
    found = overview(desk)
    assert (found["disabled_jobs"], found["waiting_switches"]) == ([], ["disable the job Nightly/Nightly/OLD"])
    assert floor.run_through() == ["A", "OLD"]


@pytest.mark.parametrize("is_switched_first", [True, False])
def test_a_person_can_disable_at_once_the_job_whose_edit_waits(desk, floor, is_switched_first):
    desk.deploy(WORK, batch(cycle(job("OLD"), OTHER, job("LAST", "OTHER"))))
    if is_switched_first:
        floor.do("disable", "OLD")
    desk.deploy(WORK, batch(cycle(job("OLD", **OFF), NEW, OTHER, job("LAST", "OTHER"))))
    if not is_switched_first:
        floor.do("disable", "OLD")
    assert (floor.do("disable", "LAST"), floor.do("start")) == ([], ["OTHER"])
    assert floor.do("enable", "OLD") == ["OLD"]


def test_the_passes_of_an_hourly_flow_follow_a_lone_enabled_and_not_one_that_waits(desk, floor):
    desk.deploy(WORK, batch(hourly(job("OLD"), OTHER)))
    floor.do("start", "Hourly")
    desk.deploy(WORK, batch(hourly(job("OLD"), job("OTHER", **OFF))))
    desk.deploy(WORK, batch(hourly(job("OLD", **OFF), job("OTHER", **OFF), NEW)))
    floor.run_through()
    for _ in range(2):
        assert (floor.do("start", "Hourly"), floor.end("OLD")) == (["OLD"], [])
    assert (floor.step(days=1), floor.do("start", "Hourly")) == ([], ["NEW"])


def test_an_enabled_that_waits_applies_once_the_rest_of_the_edit_is_taken_back(desk, floor):
    for jobs in ([job("OLD")], [job("OLD", **OFF), NEW], [job("OLD", **OFF)]):
        desk.deploy(WORK, batch(cycle(*jobs, OTHER)))
    assert floor.do("start") == ["OTHER"]


def test_a_day_that_an_earlier_release_has_loaded_keeps_its_switches_while_an_edit_waits(desk, floor):
    desk.deploy(WORK, batch(APP_OFF, cycle(OLD, job("OFF", **OFF), job("ON"), OTHER)))
    with desk.store.write() as tx:
        tx.change(batch_executions.update(), parameters=None)
    desk.deploy(WORK, batch(APP, cycle(OLD, job("OFF"), job("ON", **OFF), OTHER, NEW)))
    assert (floor.do("disable", "OTHER"), floor.do("start")) == ([], ["ON"])


def test_the_console_names_an_enabled_that_waits_and_offers_to_disable_the_job_now(tmp_path):
    with serving(tmp_path, WORK, batch(cycle(job("OLD")))) as (api, _):
        api.site.edit(WORK, batch(cycle(job("OLD", **OFF), NEW)))
        console, page = Console(api, "admin"), "/batches/RSP/administration"
        assert "other edits: disable the job Nightly/Nightly/OLD" in console.text(page)
        console.press(page, "Disable OLD")
        assert (statuses(api.site), overview(api.site)["waiting_switches"]) == ({"OLD": "Disabled"}, [])


def test_a_switch_that_was_set_while_the_day_was_closed_applies_when_it_is_opened_again(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A"), job("C", "B"))))
    floor.do("start")
    floor.do("close", "--force")
    floor.end("A")
    floor.do("disable", "B")
    assert (floor.do("open", "--date", "2027-01-04"), floor.do("start")) == ([], ["C"])


def test_holds_skips_events_and_arguments_outlast_disabling_refreshing_and_enabling(desk, floor):
    names = ("HELD", "SKIPPED", "TOLD")
    jobs = job("FIRST"), job("HELD"), job("SKIPPED"), job("TOLD", "FIRST", external="FILE"), job("LAST", "SKIPPED HELD")
    desk.deploy(WORK, batch(cycle(*jobs)))
    for command in (("hold", "HELD"), ("skip", "SKIPPED"), ("event", "FILE"), *(("disable", each) for each in names)):
        floor.do(*command)
    desk.deploy(WORK, batch(cycle(*jobs, job("NEW", "LAST"))))
    floor.do("refresh")
    floor.do("enable", "HELD")
    assert floor.do("start", "--parameters", "jobParams.TOLD=-x") == ["FIRST"]
    assert (floor.do("enable", "SKIPPED"), floor.do("enable", "TOLD"), floor.end("FIRST")) == ([], [], ["TOLD"])
    assert '"Arguments":"-x"' in floor.at_work["TOLD"].fields_json
    assert [statuses(desk)[name] for name in names] == ["Hold", "Skipped", "Running"]
    assert (floor.do("release", "HELD"), floor.end("HELD")) == (["HELD"], ["LAST"])


def test_a_hold_on_an_hourly_job_outlasts_the_passes_and_days_in_which_it_is_disabled(desk, floor):
    desk.deploy(WORK, batch(hourly(job("H"), job("K"))))
    assert (floor.do("hold", "H"), floor.do("disable", "H"), floor.do("start", "Hourly")) == ([], [], ["K"])
    floor.end("K")
    assert (floor.step(days=1), floor.do("enable", "H"), floor.do("start", "Hourly")) == ([], [], ["K"])
    assert statuses(desk)["H"] == "Hold"


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_switched_no_job_runs_twice_out_of_order_or_while_it_is_disabled(desk, floor, seed):
    chance, names = random.Random(seed), [f"J{number}" for number in range(16)]
    batch_of = {name: ("RSP", "DOWN")[number % 2] for number, name in enumerate(names)}
    after = {name: chance.sample(names[:number], min(number, 2)) for number, name in enumerate(names)}
    before = {}
    for name in names:
        before[name] = {each for earlier in after[name] for each in (earlier, *before[earlier])}
    jobs = {
        name: job(name, " ".join(f"{batch_of[each]}/{each}" for each in after[name]), application="APP")
        for name in names
    }
    end = job("END", external="NEVER")
    desk.deploy(
        WORK,
        *(
            batch(APP, cycle(*(jobs[name] for name in names if batch_of[name] == each), end), name=each)
            for each in ("RSP", "DOWN")
        ),
    )
    disabled, started = set(), []

    def note(new):
        for name in new:
            assert name not in {*started, *disabled}
            assert not before[name] & floor.at_work.keys()
            assert not any(name in before[each] for each in started)
            started.append(name)

    for step in range(60):
        name = chance.choice(names)
        disabled ^= {name}
        note(floor.do("disable" if name in disabled else "enable", name, name=batch_of[name]))
        if step in (10, 14):
            note(floor.do("start", name="RSP" if step == 14 else "DOWN"))
        if floor.at_work and step % 6 == 0:
            note(floor.end(chance.choice(list(floor.at_work))))
    while floor.at_work:
        note(floor.end(*floor.at_work))
    found = statuses(desk) | statuses(desk, "DOWN")
    assert all(found[name] == ("Completed" if name in started else "Disabled") for name in names)


def test_a_refresh_says_which_flows_it_changed_and_which_it_could_not(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("S", days="SUN")), hourly(job("H"))))
    floor.do("start")
    floor.do("disable", "A")
    assert said(desk, "refresh", "RSP") == "Nothing was changed: 2027-01-04 already matches the configuration."
    desk.deploy(WORK, batch(cycle(job("A"), job("S")), hourly(job("H"))))
    assert said(desk, "refresh", "RSP").startswith("Nothing was changed; the edits of Nightly/Nightly wait")
    desk.deploy(WORK, batch(cycle(job("A"), job("S")), hourly(job("H", arguments="-x"))))
    [done] = desk.json("batch", "refresh", "RSP")
    assert (done["applied"], done["not_applied"]) == (["Hourly/Hourly"], ["Nightly/Nightly"])


def test_the_api_switches_at_once_and_says_what_it_changed(local):
    api = Api(local, WORK, batch(APP, cycle(job("A"), job("B", application="APP"))))
    options = {"user": "admin", "headers": {"Idempotency-Key": "once"}}
    for _ in range(2):
        assert api("PUT", "batches/RSP/jobs/A/enabled", {"enabled": False}, **options)["changed_jobs"] == ["A"]
    api("PUT", "batches/RSP/applications/APP/enabled", {"enabled": False}, user="admin")
    assert statuses(local) == {"A": "Disabled", "B": "Disabled"}
    assert api.post("batches/RSP/refresh")["applied"] == []


def test_a_removed_batch_is_listed_for_as_long_as_its_jobs_go_on(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A"))))
    floor.do("start")
    desk.deploy(WORK)
    assert "let them end, or cancel run 1" in overview(desk)["advice"]
    assert [each["name"] for each in desk.json("batch", "status")] == ["RSP"]
    assert (floor.run_through(), desk.json("batch", "status")) == (["A", "B"], [])


@pytest.mark.parametrize("renamed", [{"flow": "Night"}, {"name": "Night"}])
def test_a_job_stays_disabled_or_held_when_its_flow_or_cycle_is_renamed(desk, floor, renamed):
    jobs = job("OFF"), job("HELD"), job("TOLD", external="FILE")
    desk.deploy(WORK, batch(cycle(*jobs)))
    for step in (("disable", "OFF"), ("hold", "HELD"), ("event", "FILE")):
        floor.do(*step)
    desk.deploy(WORK, batch(cycle(*jobs, **renamed)))
    floor.do("refresh")
    assert (floor.do("start"), floor.end("TOLD"), floor.do("release", "HELD")) == (["TOLD"], [], ["HELD"])
    assert (floor.end("HELD"), floor.do("start")) == ([], ["HELD"])
    assert "disabled by" in floor.why("OFF")["reason"]


@pytest.mark.parametrize("renamed", [{"name": "Night", "flows": ("N", "S")}, {"name": "Nightly", "flows": ("A", "B")}])
def test_jobs_of_one_name_keep_their_own_switches_across_a_rename(desk, floor, renamed):
    def night(name, flows):
        first = f'<job_flow name="{flows[0]}">{job("PAY", arguments="north")}</job_flow>'
        return batch(cycle(job("PAY", arguments="south"), name=name, flow=flows[1], more=first))

    desk.deploy(WORK, night("Nightly", ("N", "S")))
    floor.do("disable", "N/PAY")
    desk.deploy(WORK, night(**renamed))
    floor.do("refresh")
    assert floor.do("start") == ["PAY"]
    assert [run["fields"]["Arguments"] for run in desk.runs("WORK")] == ["south"]


def test_a_job_that_is_cut_in_one_edit_and_pasted_in_the_next_stays_disabled(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("OFF")), hourly(job("H"))))
    floor.do("disable", "OFF")
    for pasted in ("", job("OFF")):
        desk.deploy(WORK, batch(cycle(job("A")), hourly(job("H"), pasted)))
    floor.do("refresh")
    assert floor.do("start", "Hourly") == ["H"]


@pytest.mark.parametrize("is_running", [False, True])
def test_an_hourly_flow_that_is_renamed_and_renamed_back_runs_once_a_pass_and_keeps_its_hold(desk, floor, is_running):
    for flow in ("Hourly", "Renamed", "Hourly"):
        desk.deploy(WORK, batch(hourly(job("PAY"), job("HELD"), flow=flow)))
        floor.do("refresh")
        if not (requests := desk.runs("RSP.Hourly")):
            floor.do("hold", "HELD")
        elif is_running:
            desk.cli("cancel", max(each["id"] for each in requests))
            floor.step()
        assert (floor.do("start", "Hourly"), floor.end("PAY")) == (["PAY"], [])
        if not is_running:
            desk.cli("cancel", max(each["id"] for each in desk.runs("RSP.Hourly")))
            floor.step()
