"""Dependencies, statuses, and what an operator can do to a job."""

from datetime import timedelta

import pytest

from orchestrator.model.fields import from_json, to_json
from orchestrator.model.messages import JSON, Message
from orchestrator.model.runs import State
from orchestrator.monitoring.schedules import timelines
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job, overview, statuses
from tests.support.features import FLOW, write_files, yielded
from tests.support.site import REQUESTS, orchestration, parameter, request, rest, scheduler
from tests.support.warehouse import sql
from tests.support.workflows import step, with_workers, worker, workflow

DIAMOND = job("A"), job("B"), job("C", "A B"), job("D", "C")


@pytest.fixture
def floor(desk):
    return Floor(desk)


def test_jobs_are_ordinary_runs_that_start_once_all_before_them_have_ended(desk, floor):
    desk.deploy(WORK, batch(cycle(*DIAMOND)))
    assert (floor.do("start"), floor.end("A"), floor.end("B")) == (["A", "B"], [], ["C"])
    assert statuses(desk) == {"A": "Completed", "B": "Completed", "C": "Running", "D": "Pending"}
    assert floor.run_through() == ["C", "D"]
    request, *jobs = desk.runs()
    assert (request["identifier"], request["state"]) == ("RSP.Nightly", "succeeded")
    assert {(run["origin"], run["parent_id"], run["business_date"]) for run in jobs} == {("scheduled", 1, "2027-01-04")}


def test_a_skipped_job_keeps_its_place_in_the_order(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A", external="FILE"), job("C", "B"))))
    assert (floor.do("start"), floor.do("skip", "B"), floor.end("A")) == (["A"], [], ["C"])


def test_a_retry_has_a_rerun_number_and_holds_stay(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A"), job("C", "A"))))
    assert (floor.do("hold", "C", "-m", "not yet"), floor.do("start")) == ([], ["A"])
    assert floor.fail("A", reason="HTTP 500", status=500, reply="no space") == []
    failed = floor.why("A")
    assert (failed["status"], failed["failure"], failed["reply"], failed["rerun"]) == ("Failed", "job", "no space", 0)
    assert (floor.do("retry", "A"), floor.at_work["A"].rerun, floor.why("A")["rerun"]) == (["A"], 1, 1)
    assert floor.end("A") == ["B"]
    assert "(not yet)" in floor.why("C")["reason"]
    assert floor.do("release", "C") == ["C"]
    assert [(each["action"], each["comment"]) for each in desk.json("audit")][-1] == ("hold", "not yet")


def test_a_night_that_cannot_go_on_says_what_to_do_beside_its_schedule(desk, floor):
    def advice():
        return timelines(desk.store, desk.do(lambda _, live: live), ["RSP.Nightly"], timedelta(1))[0].advice

    desk.deploy(WORK, batch(cycle(*DIAMOND)))
    assert (floor.do("start"), advice()) == (["A", "B"], None)
    floor.end("A", state=State.UNKNOWN, reason="the connection was lost")
    assert advice() == "resolve the jobs that are System Held"
    floor.end("B", state=State.FAILED, reason="no space")
    assert advice() == "retry or skip the jobs that are Failed, and resolve the jobs that are System Held"


def test_a_job_in_doubt_is_system_held_and_is_neither_skipped_nor_retried_lightly(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", skip_on_error="true"), job("B", "A"))))
    floor.do("start")
    assert floor.end("A", state=State.UNKNOWN, reason="the connection was lost") == []
    held = floor.why("A")
    assert (held["status"], held["failure"]) == ("System Held", "connection")
    assert "orchestrator resolve 2" in floor.refused("skip", "A")
    assert "may have run" in floor.refused("retry", "A")
    desk.cli("resolve", held["run_id"], "--as", "succeeded")
    assert floor.step() == ["B"]


def test_release_skip_is_the_only_action_on_a_skipped_job(desk, floor):
    desk.deploy(WORK, batch(cycle(*DIAMOND)))
    floor.do("start")
    floor.fail("A")
    floor.do("skip", "A", "D")
    for action in ("hold", "release", "skip", "retry", "kill", "run"):
        assert "release-skip can be done to it" in floor.refused(action, "A")
    assert "is skipped" in desk.cli("retry", 2, exit_code=1).stderr
    assert desk.json("retry", "--state", "failed") == []
    floor.do("release-skip", "A", "D")
    assert statuses(desk) == {"A": "Failed", "B": "Running", "C": "Pending", "D": "Pending"}
    assert (floor.end("B"), floor.do("skip", "A")) == ([], ["C"])
    assert "C has gone ahead" in floor.refused("release-skip", "A")


def test_skipping_several_jobs_at_once_starts_none_of_them(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", external="FILE"), job("B", "A"), job("C", "B"))))
    assert (floor.do("start"), floor.do("skip", "A", "B")) == ([], ["C"])


def test_a_killed_job_has_failed_and_is_not_skipped_on_error(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", skip_on_error="true"), job("B", "A"))))
    floor.do("start")
    floor.do("kill", "A")
    assert floor.end("A", state=State.CANCELLED) == []
    assert (floor.why("A")["status"], floor.why("A")["failure"]) == ("Failed", "killed")
    floor.do("retry", "A")
    assert (floor.fail("A"), statuses(desk)["A"]) == (["B"], "Skipped")


def test_one_job_runs_alone_and_its_cycle_does_not_repeat_it(desk, floor):
    desk.deploy(WORK, batch(cycle(*DIAMOND)))
    assert "still waits for A, B" in floor.refused("run", "C")
    assert (floor.do("run", "A"), floor.do("run", "C", "--force"), floor.end("A", "C")) == (["A"], ["C"], [])
    assert (floor.do("start"), floor.run_through()) == (["B"], ["B", "D"])


def test_an_hourly_flow_whose_jobs_were_run_by_hand_runs_again_when_it_is_started(desk, floor):
    desk.deploy(WORK, batch(hourly(job("H"))))
    assert (floor.do("run", "H"), floor.end("H"), floor.do("start", "Hourly")) == (["H"], [], ["H"])
    floor.end("H")
    assert (floor.do("hold", "H"), floor.do("start", "Hourly"), floor.do("release", "H")) == ([], [], ["H"])


def test_a_throttle_holds_retries_too_and_applies_at_once(desk, floor):
    def deploy(throttle):
        jobs = [job(name, application="RI") for name in "ABCDEF"]
        desk.deploy(WORK, batch(f'<application name="RI" throttle="{throttle}"/>', cycle(*jobs, job("FREE"))))

    deploy(1)
    assert sorted(floor.do("start")) == ["A", "FREE"]
    assert [(each["chain"], each["status"]) for each in floor.why("C")["causes"]] == [(["C", "A"], "Running")]
    assert (floor.fail("A"), floor.do("retry", "A"), floor.do("hold", "C")) == (["B"], [], [])
    deploy(2)
    assert (floor.step(), floor.do("throttle", "RI", "3")) == (["A"], ["D"])
    deploy(4)
    assert (floor.step(), floor.do("throttle", "RI", "--none"), floor.do("release", "C")) == (["E"], ["F"], ["C"])


def test_the_run_that_a_hold_withdrew_cannot_be_retried_beside_the_next(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"))))
    desk.cli("batch", "start", "RSP")
    floor.do("hold", "A")
    assert "withdrawn" in desk.cli("retry", 2, exit_code=1).stderr


def test_a_job_waits_for_its_event_and_for_another_batch_on_the_same_business_date(desk, floor):
    rsp = batch(cycle(job("A", "RMS/POST", external="FILE")), first_day="2027-01-05")
    desk.deploy(WORK, rsp, batch(cycle(job("PRE"), job("POST", "PRE")), name="RMS"))
    assert (floor.do("start"), floor.do("event", "FILE")) == ([], [])
    assert "POST of 2027-01-05, which is not loaded in RMS" in floor.why("A")["reason"]
    assert (floor.do("start", name="RMS"), floor.run_through()) == (["PRE"], ["PRE", "POST"])
    floor.do("start", name="RMS")
    floor.fail("PRE", reason="disk full")
    [cause] = floor.why("A")["causes"]
    assert (cause["chain"], cause["reason"]) == (["A", "RMS/POST", "RMS/PRE"], "the job failed: disk full")
    assert (floor.do("skip", "PRE", name="RMS"), floor.end("POST")) == (["POST"], ["A"])


def test_a_disabled_job_still_keeps_its_dependants_behind_another_batch(desk, floor):
    desk.deploy(WORK, batch(cycle(job("X", "UP/P", days="SUN"), job("Y", "X"))), batch(cycle(job("P")), name="UP"))
    assert (floor.do("start"), floor.why("Y")["causes"][0]["chain"]) == ([], ["Y", "X", "UP/P"])
    assert (floor.do("start", name="UP"), floor.end("P")) == (["P"], ["Y"])


def test_a_throttle_outlasts_the_renaming_of_its_application_and_a_hold_the_cancelling_of_its_flow(desk, floor):
    def deploy(name):
        jobs = [job(each, application=name) for each in "ABC"]
        desk.deploy(WORK, batch(f'<application name="{name}" throttle="1"/>', hourly(*jobs)))

    deploy("RI")
    assert (floor.do("hold", "C"), floor.do("start", "Hourly")) == ([], ["A"])
    deploy("RI2")
    assert floor.step() == []
    desk.cli("cancel", 1)
    assert (floor.end("A"), floor.do("start", "Hourly"), floor.run_through()) == ([], ["A"], ["A", "B"])


def test_a_batch_that_is_started_by_another_waits_for_that_ones_date(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", then="RMS"))), batch(cycle(job("X")), name="RMS", first_day="2027-01-03"))
    assert (floor.do("start"), floor.end("A"), floor.do("start", name="RMS"), floor.end("X")) == (
        ["A"],
        [],
        ["X"],
        ["X"],
    )
    assert floor.at_work["X"].context["business_date"] == "2027-01-04"


def test_every_job_says_why_and_the_most_urgent_root_cause_comes_first(desk, floor):
    jobs = job("A"), job("B"), job("E", external="FILE"), job("C", "A B E"), job("D", "C"), job("M", days="TUE")
    desk.deploy(WORK, batch(cycle(*jobs), hourly(job("H"))))
    floor.do("start")
    floor.fail("B", reason="disk full")
    found = {each["name"]: each for each in desk.json("batch", "jobs", "RSP")}
    assert [found[name]["reason"] for name in "ECMH"] == [
        "waiting for the outside event FILE",
        "waiting for A, B, E",
        "it runs only on Tuesday",
        "its cycle has not been started",
    ]
    assert found["D"]["root_cause"] == "B is Failed: the job failed: disk full"
    assert [cause["chain"][-1] for cause in floor.why("D")["causes"]] == ["B", "E", "A"]


def test_a_finished_job_starts_another_batch_once(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", then="RMS"), job("B", then="RMS"))), batch(cycle(job("X")), name="RMS"))
    assert (floor.do("start"), floor.end("A"), floor.end("B"), floor.end("X")) == (["A", "B"], ["X"], [], [])
    assert [run["state"] for run in desk.runs("RMS.Nightly")] == ["succeeded", "skipped"]


def test_a_job_gets_its_arguments_and_the_outputs_before_it_and_none_is_taken_for_another(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", arguments="-a"), job("B"), job("C", "A B", arguments="-c"))))
    assert 'did you mean "jobParams.C"' in floor.refused("start", "--parameters", "jobParams.CC=1")
    floor.do("start", "--parameters", "callerId=ops, jobParams.C= -s 1,2 -d a=b,-x c=d ,correlationId=7")
    floor.end("A", outputs={"rows": 1, "file": "a.csv"})
    floor.end("B", outputs={"rows": 2})
    assert from_json(floor.at_work["C"].fields_json) == {
        "JobName": "C",
        "Arguments": "-s 1,2 -d a=b,-x c=d",
        "file": "a.csv",
        "A": {"rows": 1, "file": "a.csv"},
        "B": {"rows": 2},
    }


def test_a_job_is_over_only_when_all_that_it_started_has_succeeded(desk, floor):
    desk.put("flows.py", "def go(context): ...")
    more = orchestration("PREPARE", "<flow>flows.py:go</flow>") + orchestration("LOAD", rest(parameter("a", "1")))
    desk.deploy(WORK, more, batch(cycle(job("A", starts="PREPARE"), job("B", "A"))))
    floor.do("start")
    yielded = tuple(Message("", to_json({"Identifier": name}), JSON) for name in ("LOAD", "LAOD"))
    assert (floor.end("A", requests=yielded), statuses(desk)["A"]) == ([], "Running")
    assert floor.others[0].context["business_date"] == "2027-01-04"
    desk.finish([floor.others.pop()], State.FAILED)
    assert (floor.step(), statuses(desk)["A"], floor.do("retry", "A")) == ([], "Failed", [])
    desk.finish([floor.others.pop()])
    assert floor.step() == []
    assert "rejection 1" in floor.why("A")["reason"]
    desk.cli("rejected", "discard", 1)
    assert floor.step() == ["B"]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ALL", ["S SKIPPED", "A ERROR", "A COMPLETED", "B SKIPPED_ON_ERROR"]),
        ("FAILED", ["A ERROR", "B SKIPPED_ON_ERROR"]),
        ("NONE", []),
    ],
)
def test_callbacks_go_in_order_as_their_mode_says(desk, floor, mode, expected):
    callback = f'<callback mode="{mode}"><url>${{SERVER}}/back</url></callback>'
    desk.deploy(WORK, batch(callback, cycle(job("S"), job("A"), job("B", "A", skip_on_error="true"))))
    floor.do("skip", "S")
    floor.do("start", "--parameters", "callerId=ops")
    floor.fail("A")
    floor.do("retry", "A")
    floor.end("A")
    floor.fail("B")
    sent = [run["fields"] for run in desk.runs("RSP.callback")]
    assert [f"{each['activityName']} {each['status']}" for each in sent] == expected
    assert all(each["callerId"] == "ops" for each in sent)
    assert overview(desk)["flows"][0]["status"] == "COMPLETED"


def test_a_cycle_that_is_cancelled_with_its_queued_jobs_leaves_them_pending(desk):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A"))))
    desk.cli("batch", "start", "RSP")
    desk.cli("cancel", 1, 2)
    assert statuses(desk) == {"A": "Pending", "B": "Pending"}


def test_a_data_job_that_is_being_retried_keeps_the_run_that_knows_what_it_committed(desk):
    database = '<Database name="db"><url>sqlite:///warehouse.db</url></Database>'
    desk.deploy(database, orchestration("WORK", sql("DELETE FROM t")), batch(cycle(job("A"))))
    floor = Floor(desk)
    floor.do("start")
    floor.fail("A")
    desk.cli("batch", "retry", "RSP", "A")
    assert "cancel that run" in floor.refused("hold", "A")
    desk.cli("cancel", 1)
    assert floor.do("retry", "A") + floor.do("start") == ["A"]
    assert (floor.at_work["A"].run_id, floor.at_work["A"].attempt) == (2, 2)


def test_a_replay_that_turns_out_to_be_a_repeat_frees_the_dependants(desk):
    graph, child = batch(cycle(job("A"), job("B", "A"))), Message(REQUESTS, request("OTHER"), message_id="same")
    desk.deploy(WORK, graph)
    floor = Floor(desk)
    floor.do("start")
    assert floor.end("A", requests=(child,)) == []
    desk.deploy(WORK, orchestration("OTHER", rest()), graph)
    desk.send(child.body, ids=["same"])
    desk.finish(desk.tick())
    desk.cli("rejected", "replay", 1)
    assert floor.step() == ["B"]


def test_a_skip_above_many_layers_of_disabled_jobs_can_be_released(desk):
    after = ["FIRST", *(f"A{layer} B{layer}" for layer in range(40))]
    layers = [job(f"{side}{layer}", after[layer], enabled="false") for layer in range(40) for side in "AB"]
    desk.deploy(WORK, batch(cycle(job("FIRST"), *layers, job("LAST", after[-1]))))
    Floor(desk).do("skip", "FIRST")
    Floor(desk).do("release-skip", "FIRST")
    assert statuses(desk)["FIRST"] == "Pending"


def test_an_event_is_kept_for_the_next_night_although_an_hourly_job_listens_too(desk):
    desk.deploy(WORK, batch(cycle(job("A", external="FILE"), job("B", "A")), hourly(job("H", external="FILE"))))
    floor = Floor(desk)
    floor.do("start")
    floor.do("event", "FILE")
    floor.end("A")
    floor.fail("B")
    floor.do("skip", "B")
    desk.move(hours=7)
    for command in (["event", "FILE"], ["close"], ["open"]):
        floor.do(*command)
    assert floor.do("start") == ["A"]


def test_a_night_that_stands_still_on_a_pause_says_so(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="23:00"))))
    desk.cli("pause", "RSP.Nightly")
    desk.cli("pause", "WORK")
    [line] = timelines(desk.store, desk.do(lambda _, live: live), ["RSP.Nightly"], timedelta(1))
    assert line.paused_work.startswith("it needs WORK, but ")
    assert (floor.step(to="2027-01-04T23:30"), "the night cannot begin" in overview(desk)["advice"]) == ([], True)
    desk.cli("resume", "RSP.Nightly")
    assert (floor.step(), "stands still, since" in overview(desk)["advice"]) == ([], True)
    desk.cli("resume", "WORK")
    assert (floor.step(), overview(desk)["advice"]) == (["A"], None)


def test_a_night_stands_still_once_all_that_its_workflow_has_to_do_is_paused(desk, floor):
    desk.deploy(*with_workers(workflow(step("one"), step("two"))), batch(cycle(job("A", starts="FLOW"))))
    desk.cli("pause", "TWO")
    floor.do("start")
    floor.step()
    assert overview(desk)["advice"] is None
    floor.end("A")
    assert "Nightly stands still, since" in overview(desk)["advice"]


def test_a_night_does_not_stand_still_while_a_call_goes_on_beside_its_paused_workflow(desk):
    write_files(desk)
    parts = with_workers(workflow(step("two")), worker("OTHER"), orchestration("GEN", FLOW))
    desk.deploy(*parts, batch(cycle(job("A", starts="GEN"))))
    desk.cli("pause", "TWO")
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.tick(), requests=[yielded("FLOW"), yielded("OTHER")])
    calls = desk.tick()
    assert (len(calls), overview(desk)["advice"]) == (1, None)
    desk.finish(calls)
    assert "Nightly stands still, since" in overview(desk)["advice"]
