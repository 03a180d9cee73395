"""What happens where two features meet."""

from datetime import timedelta

import pytest

from orchestrator.model.runs import State
from orchestrator.monitoring.attention import attention
from orchestrator.runs.retention import prune_runs
from tests.support.batches import batch, cycle, hourly, job, statuses
from tests.support.features import (
    AFTER,
    BEFORE,
    FLOW,
    SCHEMA,
    SERVER,
    THREE_DAYS,
    calling,
    steps,
    succeed_in_turn,
    write_files,
    yielded,
)
from tests.support.site import endpoint, orchestration, request, scheduler

ONE_AT_A_TIME = "<concurrency>1</concurrency>"
WITHIN_TWO_SECONDS = "<start_within>PT2S</start_within>"
THROTTLE = '<application name="app" throttle="1"/>'
ORDER = SERVER, calling("ORDER", AFTER, "<then>SHIP</then>"), calling("LINE"), calling("SHIP")


@pytest.fixture(autouse=True)
def _files(desk):
    write_files(desk)


def queued(desk, *arguments):
    return desk.runs(*arguments, "--state", "queued")


def yield_two_lines(desk):
    """Returns the attempts of the two Requests that the `<after>` of an order has yielded."""
    desk.finish(desk.claim(), outputs={"Order": "7"})
    desk.finish(desk.claim(), requests=(yielded("LINE", N=1), yielded("LINE", N=2)))
    return desk.claim()


def test_the_slices_of_a_load_with_a_concurrency_of_one_run_one_at_a_time(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS, ONE_AT_A_TIME))
    desk.cli("start", "LOAD")
    assert succeed_in_turn(desk) == [["LOAD action"]] * 3
    assert desk.states() == ["succeeded"] * 4


def test_a_throttle_covers_the_slices_that_its_jobs_ask_for(desk):
    jobs = (job(name, starts=name, application="app") for name in "AB")
    desk.deploy(SERVER, calling("A", THREE_DAYS), calling("B", THREE_DAYS), batch(THROTTLE, cycle(*jobs)))
    desk.cli("batch", "start", "RSP")
    assert [len(each) for each in succeed_in_turn(desk)] == [1] * 6
    assert set(desk.states()) == {"succeeded"}


def test_failed_firings_that_are_retried_together_run_one_after_another(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(every="PT1M")))
    for _ in range(3):
        desk.finish(desk.tick(minutes=1), State.FAILED)
    desk.cli("retry", "--identifier", "JOB", "--yes")
    for run_id in (1, 2, 3):
        claims = desk.claim()
        assert [claim.run_id for claim in claims] == [run_id]
        desk.finish(claims)


def test_retried_children_run_together_with_those_of_their_own_firing_only(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(every="PT1M"), FLOW))
    for _ in range(2):
        desk.finish(desk.tick(minutes=1), requests=(yielded("JOB"), yielded("JOB")))
        desk.finish(desk.claim(), State.FAILED)
    desk.cli("retry", "--identifier", "JOB", "--yes")
    for run_ids in ([2, 3], [5, 6]):
        claims = desk.claim()
        assert [claim.run_id for claim in claims] == run_ids
        desk.finish(claims)


def test_a_batch_job_whose_fields_do_not_fit_the_schema_fails_unsent(desk):
    jobs = cycle(job("FIRST", starts="COUNT"), job("SECOND", "FIRST", starts="STRICT"))
    desk.deploy(SERVER, orchestration("COUNT", FLOW), calling("STRICT", SCHEMA), batch(jobs))
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim(), outputs={"N": "abc"})
    assert desk.claim() == []
    assert statuses(desk)["SECOND"] == "Failed"
    assert "does not fit number.xsd" in desk.runs("STRICT")[0]["reason"]
    assert "does not fit number.xsd" in desk.cli("batch", "retry", "RSP", "SECOND", exit_code=1).stderr
    assert "does not fit number.xsd" in desk.cli("retry", "--identifier", "STRICT", "--yes", exit_code=1).stderr


def test_a_schema_need_not_declare_the_fields_that_a_batch_adds(desk):
    jobs = cycle(job("FIRST", starts="COUNT"), job("SECOND", "FIRST", starts="STRICT"))
    desk.deploy(SERVER, orchestration("COUNT", FLOW), calling("STRICT", SCHEMA), batch(jobs))
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim(), outputs={"N": "12", "Other": "abc"})
    assert steps(desk.claim()) == ["STRICT action"]


def test_killing_a_batch_job_cancels_the_slices_of_its_load(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS, ONE_AT_A_TIME), batch(cycle(job("J", starts="LOAD"))))
    desk.cli("batch", "start", "RSP")
    first = desk.claim()
    desk.cli("batch", "kill", "RSP", "J")
    desk.finish(first)
    assert (desk.claim(), statuses(desk)) == ([], {"J": "Failed"})
    desk.cli("batch", "retry", "RSP", "J")
    assert succeed_in_turn(desk) == [["LOAD action"]] * 2


def test_a_newer_firing_that_replaces_a_catch_up_takes_over_its_slices(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS, ONE_AT_A_TIME, scheduler(every="PT1M", overlap="cancel")))
    first = desk.tick(minutes=1)
    desk.tick(minutes=1)
    desk.finish(first)
    assert succeed_in_turn(desk) == [["LOAD action"]] * 2
    assert desk.states() == ["cancelled", *["succeeded"] * 4]


def test_check_refuses_a_nightly_job_that_would_wait_for_the_hourly_cycle(desk):
    cycles = batch(cycle(job("N", starts="JOB")), hourly(job("H", starts="OTHER")))
    [problem] = desk.problems(SERVER, calling("JOB", "<then>RSP.Hourly</then>"), calling("OTHER"), cycles)
    assert "N waits for JOB, which waits for RSP.Hourly, which waits for N" in problem


def test_a_cycle_that_a_flow_of_a_job_in_its_way_asks_for_fails_instead_of_waiting_for_ever(desk):
    cycles = batch(cycle(job("N", starts="JOB")), hourly(job("H", starts="OTHER")))
    desk.deploy(SERVER, orchestration("JOB", FLOW), calling("OTHER"), cycles)
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim(), requests=(yielded("RSP.Hourly"),))
    assert (desk.claim(), statuses(desk)["N"]) == ([], "Failed")
    assert "would wait for each other" in desk.runs("RSP.Hourly")[0]["reason"]


def test_a_failure_in_a_cycle_that_an_alert_has_started_raises_no_further_alert(desk):
    alert = '<Alert on="failed" starts="TELL" at_most_every="PT1S"/>'
    cycles = batch(hourly(job("H", starts="BAD", skip_on_error="true")))
    desk.deploy(SERVER, calling("BAD"), calling("TELL", "<then>RSP.Hourly</then>"), alert, cycles)
    desk.cli("start", "BAD")
    for _ in range(10):
        for claim in desk.tick(minutes=1):
            desk.finish([claim], State.FAILED if claim.identifier == "BAD" else State.SUCCEEDED)
    assert (len(desk.runs("TELL")), len(desk.runs("BAD"))) == (1, 2)


def test_firings_with_a_before_do_not_pile_up_behind_a_paused_endpoint(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(every="PT1S", overlap="allow"), BEFORE))
    desk.cli("pause", "server")
    for _ in range(12):
        desk.finish(desk.tick(seconds=1))
    assert len(queued(desk)) == 1
    desk.cli("resume", "server")
    assert succeed_in_turn(desk) == [["JOB before"], ["JOB action"]]


def test_firings_with_a_before_do_not_pile_up_behind_an_endpoint_that_is_down(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(every="PT1S", overlap="allow"), BEFORE))
    desk.down.add("server")
    for _ in range(12):
        desk.finish(desk.tick(seconds=1))
    assert [run["step"] for run in queued(desk)] == ["action", "before"]


def test_a_run_that_began_in_time_finishes_whatever_start_within_says(desk):
    desk.deploy(SERVER, calling("JOB", AFTER, WITHIN_TWO_SECONDS, "<then>NEXT</then>"), calling("NEXT"))
    desk.cli("start", "JOB")
    action = desk.claim()
    desk.cli("pause", "JOB")
    desk.finish(action)
    desk.tick(seconds=10)
    desk.cli("resume", "JOB")
    assert succeed_in_turn(desk) == [["JOB after"], ["NEXT action"]]


def test_a_paused_load_with_start_within_loses_no_slice(desk):
    desk.deploy(SERVER, calling("LOAD", '<slices start="2027-01-02T00:00" duration="P1D"/>', WITHIN_TWO_SECONDS))
    desk.cli("pause", "LOAD")
    desk.tick()
    desk.tick(seconds=10)
    desk.cli("resume", "LOAD")
    assert succeed_in_turn(desk) == [["LOAD action"]] * 2
    assert desk.states() == ["succeeded"] * 2


def test_a_concurrency_of_one_lets_one_whole_run_go_at_a_time(desk):
    desk.deploy(SERVER, calling("JOB", BEFORE, AFTER, ONE_AT_A_TIME))
    desk.send(*[request()] * 3)
    assert succeed_in_turn(desk) == [["JOB before"], ["JOB action"], ["JOB after"]] * 3


def test_a_throttle_of_one_lets_one_whole_job_go_at_a_time(desk):
    jobs = (job(name, starts="JOB", application="app") for name in "AB")
    desk.deploy(SERVER, calling("JOB", BEFORE), batch(THROTTLE, cycle(*jobs)))
    desk.cli("batch", "start", "RSP")
    assert succeed_in_turn(desk) == [["JOB before"], ["JOB action"]] * 2


def test_then_waits_for_the_requests_of_an_after_and_does_not_start_if_one_fails(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    good, bad = yield_two_lines(desk)
    desk.finish([good])
    desk.finish([bad], State.FAILED)
    assert (desk.claim(), desk.runs("SHIP")) == ([], [])
    assert "<then> waits for" in desk.runs("ORDER")[1]["reason"]


def test_then_starts_once_with_its_outputs_when_the_failed_request_is_repaired(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    good, bad = yield_two_lines(desk)
    desk.finish([good])
    desk.finish([bad], State.FAILED)
    desk.cli("retry", bad.run_id)
    assert succeed_in_turn(desk) == [["LINE action"], ["SHIP action"]]
    assert desk.runs("SHIP")[0]["fields"] == {"Order": "7"}
    assert "waits" not in desk.runs("ORDER")[1]["reason"]


def test_then_waits_for_a_rejected_request_until_it_is_discarded(desk):
    desk.deploy(SERVER, orchestration("JOB", FLOW, "<then>SHIP</then>"), calling("SHIP"))
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=(yielded("MISSPELT"),))
    assert desk.claim() == []
    desk.cli("rejected", "discard", 1)
    assert steps(desk.claim()) == ["SHIP action"]


def test_a_batch_job_waits_for_a_then_that_waits_for_requests(desk):
    desk.deploy(*ORDER, calling("LAST"), batch(cycle(job("A", starts="ORDER"), job("B", "A", starts="LAST"))))
    desk.cli("batch", "start", "RSP")
    desk.finish(yield_two_lines(desk))
    assert succeed_in_turn(desk) == [["SHIP action"], ["LAST action"]]


def test_then_is_not_lost_if_an_edit_removes_the_after_during_the_action(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    action = desk.claim()
    desk.deploy(SERVER, calling("ORDER", "<then>SHIP</then>"), calling("SHIP"))
    desk.finish(action, followers=("SHIP",))
    assert steps(desk.claim()) == ["SHIP action"]


def test_what_a_cancelled_run_would_start_by_succeeding_is_cancelled_and_can_be_retried(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    action = desk.claim()
    desk.cli("cancel", 1)
    desk.finish(action)
    assert (desk.claim(), desk.states()) == ([], ["succeeded", "cancelled"])
    desk.cli("retry", 2)
    assert succeed_in_turn(desk) == [["ORDER after"], ["SHIP action"]]


def test_the_action_of_a_started_job_with_a_before_goes_ahead_of_waiting_requests(desk):
    desk.deploy(endpoint(ONE_AT_A_TIME), calling("JOB"), calling("URGENT", BEFORE))
    desk.send(*[request()] * 30)
    first = desk.tick()
    desk.cli("start", "URGENT")
    desk.finish(desk.claim())
    desk.finish(first)
    assert steps(desk.claim()) == ["URGENT action"]


def test_then_fails_unstarted_if_a_yielded_duplicate_has_not_succeeded(desk):
    desk.deploy(SERVER, orchestration("JOB", FLOW, "<then>SHIP</then>"), calling("LINE"), calling("SHIP"))
    line = (yielded("LINE").but(message_id="line 1"),)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=line)
    desk.finish(desk.claim(), State.FAILED)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=line)
    assert desk.claim() == []
    assert "earlier work, in which run 2 is failed" in desk.runs("SHIP", "--state", "failed")[0]["reason"]


def test_then_fails_unstarted_if_a_later_step_of_a_yielded_duplicate_has_failed(desk):
    desk.deploy(SERVER, orchestration("JOB", FLOW, "<then>SHIP</then>"), calling("LINE", BEFORE), calling("SHIP"))
    line = (yielded("LINE").but(message_id="line 1"),)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=line)
    desk.finish(desk.claim())
    desk.finish(desk.claim(), State.FAILED)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=line)
    assert desk.claim() == []
    assert "in which run 3 is failed" in desk.runs("SHIP", "--state", "failed")[0]["reason"]


def test_then_fails_unstarted_if_a_yielded_duplicate_has_a_rejected_request(desk):
    desk.deploy(SERVER, orchestration("JOB", FLOW, "<then>SHIP</then>"), orchestration("LINE", FLOW), calling("SHIP"))
    line = (yielded("LINE").but(message_id="line 1"),)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=line)
    desk.finish(desk.claim(), requests=(yielded("NOTHING"),))
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=line)
    assert desk.claim() == []
    assert "run 2 has a rejected Request" in desk.runs("SHIP", "--state", "failed")[0]["reason"]


def test_then_starts_if_a_yielded_duplicate_is_the_leaders_own_ancestor(desk):
    desk.deploy(SERVER, orchestration("DIR", FLOW), orchestration("FILE", FLOW, "<then>SHIP</then>"), calling("SHIP"))
    link = (yielded("DIR").but(message_id="dir 1"),)
    desk.cli("start", "DIR")
    desk.finish(desk.claim(), requests=link)
    desk.finish(desk.claim(), requests=(yielded("FILE", N=1), yielded("FILE", N=2)))
    desk.finish(desk.claim()[:1], requests=link)
    assert steps(desk.claim()) == ["SHIP action"]


def test_then_starts_if_a_yielded_duplicate_is_a_cycle_whose_failed_job_was_skipped(desk):
    jobs = batch(cycle(job("A", starts="LINE")))
    desk.deploy(SERVER, orchestration("JOB", FLOW, "<then>SHIP</then>"), calling("LINE"), calling("SHIP"), jobs)
    night = (yielded("RSP.Nightly").but(message_id="night 1"),)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=night)
    desk.finish(desk.claim(), State.FAILED)
    desk.cli("batch", "skip", "RSP", "A")
    succeed_in_turn(desk)
    desk.cli("start", "JOB")
    desk.finish(desk.claim(), requests=night)
    assert steps(desk.claim()) == ["SHIP action"]


def test_then_follows_each_slice_of_a_load_and_not_the_run_that_catches_up(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS, "<then>SHIP</then>"), calling("SHIP"))
    desk.cli("start", "LOAD")
    assert succeed_in_turn(desk) == [["LOAD action"] * 3, ["SHIP action"] * 3]
    desk.cli("start", "LOAD")
    assert succeed_in_turn(desk) == []


def test_a_newer_firing_cancels_the_then_that_waits_for_the_runs_which_it_replaces(desk):
    timer = scheduler(every="PT1M", overlap="cancel")
    desk.deploy(SERVER, orchestration("JOB", timer, FLOW, "<then>SHIP</then>"), calling("LINE"), calling("SHIP"))
    desk.cli("pause", "LINE")
    for _ in range(3):
        desk.finish(desk.tick(minutes=1), requests=(yielded("LINE"),))
    assert [run["state"] for run in desk.runs("SHIP")] == ["cancelled"] * 2
    assert "<then>" not in str(attention(desk.store, desk.catalog).others)


def test_a_flow_that_pages_under_its_former_name_has_a_then_for_each_page_at_once(desk):
    page = orchestration("PAGE", FLOW, "<then>SHIP</then>").replace("<Identifier>", '<Identifier was="OLD">')
    desk.deploy(SERVER, page, calling("SHIP"))
    desk.cli("start", "PAGE")
    desk.finish(desk.claim(), requests=(yielded("OLD"),))
    assert sorted(steps(desk.claim())) == ["PAGE flow", "SHIP action"]


def test_a_flow_that_pages_by_yielding_itself_has_a_then_for_each_page_at_once(desk):
    desk.deploy(SERVER, orchestration("PAGE", FLOW, "<then>SHIP</then>"), calling("SHIP"))
    desk.cli("start", "PAGE")
    desk.finish(desk.claim(), requests=(yielded("PAGE"),))
    assert sorted(steps(desk.claim())) == ["PAGE flow", "SHIP action"]


@pytest.mark.parametrize("order", [1, -1])
def test_then_is_cancelled_if_a_request_that_was_cancelled_succeeds_first_or_last(desk, order):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    lines = yield_two_lines(desk)
    desk.cli("cancel", lines[0].run_id)
    for line in lines[::order]:
        desk.finish([line])
    assert (desk.claim(), desk.runs("SHIP")[0]["state"]) == ([], "cancelled")


def test_a_then_that_a_dismissed_request_holds_up_needs_a_person_who_can_cancel_or_start_it(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    good, bad = yield_two_lines(desk)
    desk.finish([good])
    desk.finish([bad], State.FAILED)
    desk.cli("dismiss", bad.run_id)
    assert "cancel run 2" in str(attention(desk.store, desk.catalog).others)
    desk.cli("cancel", 2)
    assert (desk.claim(), desk.states()[1:]) == ([], ["succeeded", "succeeded", "failed", "cancelled"])
    desk.cli("retry", 5, bad.run_id)
    assert succeed_in_turn(desk) == [["LINE action", "SHIP action"]]


def test_pruning_keeps_a_waiting_then_as_long_as_its_batch_keeps_the_runs(desk):
    desk.deploy(*ORDER, batch(cycle(job("A", starts="ORDER"))))
    desk.cli("batch", "start", "RSP")
    desk.finish(yield_two_lines(desk), State.FAILED)
    desk.move(days=200)
    desk.do(lambda tx, _: prune_runs(tx, tx.now, 0))
    desk.cli("batch", "retry", "RSP", "A")
    assert succeed_in_turn(desk) == [["LINE action"] * 2, ["SHIP action"]]


def test_pruning_keeps_a_waiting_then_while_any_run_that_holds_it_up_is_recent(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    lines = yield_two_lines(desk)
    desk.finish(lines, State.FAILED)
    cutoff = desk.do(lambda tx, _: tx.now) + timedelta(days=1)
    desk.move(days=29)
    desk.cli("retry", lines[1].run_id)
    desk.finish(desk.claim(), State.FAILED)
    desk.do(lambda tx, _: prune_runs(tx, cutoff, 0))
    desk.cli("retry", *(line.run_id for line in lines))
    assert succeed_in_turn(desk) == [["LINE action"] * 2, ["SHIP action"]]


def test_pruning_removes_a_waiting_then_with_the_runs_that_hold_it_up(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    desk.finish(yield_two_lines(desk), State.FAILED)
    desk.move(days=200)
    desk.do(lambda tx, _: prune_runs(tx, tx.now, 0))
    assert (desk.runs(), desk.count("true", "steps")) == ([], 0)


def test_a_newer_firing_leaves_running_the_slices_that_the_older_one_started_through_then(desk):
    timer = scheduler(every="PT1M", overlap="cancel")
    desk.deploy(
        SERVER, orchestration("JOB", timer, FLOW, "<then>LOAD</then>"), calling("LOAD", THREE_DAYS, ONE_AT_A_TIME)
    )
    desk.finish(desk.tick(minutes=1))
    first = desk.claim()
    desk.finish([*desk.tick(minutes=1), *first])
    succeed_in_turn(desk)
    assert [run["state"] for run in desk.runs("LOAD")] == ["cancelled", *["succeeded"] * 4]


def test_cancelling_a_catch_up_leaves_the_slices_that_fell_due_by_themselves(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS.replace("false", "true"), ONE_AT_A_TIME))
    first = desk.tick()
    desk.cli("start", "LOAD")
    desk.claim()
    desk.cli("cancel", 4)
    desk.finish(first)
    assert succeed_in_turn(desk) == [["LOAD action"]] * 2


def test_queued_runs_go_on_when_an_edit_removes_their_exits(desk):
    desk.deploy(SERVER, calling("JOB", BEFORE, AFTER, ONE_AT_A_TIME, "<then>SHIP</then>"), calling("SHIP"))
    desk.send(request(), request())
    desk.finish(desk.tick())
    desk.finish(desk.claim(), outputs={"Order": "7"})
    desk.deploy(SERVER, calling("JOB", ONE_AT_A_TIME, "<then>SHIP</then>"), calling("SHIP"))
    assert sorted(steps(desk.claim())) == ["JOB action", "SHIP action"]
    assert desk.runs("SHIP")[0]["fields"] == {"Order": "7"}


@pytest.mark.parametrize("state", [State.FAILED, State.UNKNOWN])
def test_a_before_that_is_removed_and_then_retried_becomes_the_action_with_a_key_of_its_own(desk, state):
    desk.deploy(SERVER, calling("JOB", BEFORE))
    desk.cli("start", "JOB")
    (before,) = desk.claim()
    desk.finish([before], state)
    desk.deploy(SERVER, calling("JOB"))
    desk.cli("retry", before.run_id)
    (action,) = desk.claim()
    assert steps([action]) == ["JOB action"]
    assert action.submission_key != before.submission_key


def test_an_after_that_is_removed_while_it_runs_and_fails_does_not_stop_the_timer(desk):
    settings = scheduler(every="PT1M", overlap="skip"), '<retry attempts="3" backoff="PT10S"/>'
    desk.deploy(SERVER, calling("JOB", AFTER, *settings))
    desk.finish(desk.tick(minutes=1))
    after = desk.claim()
    desk.deploy(SERVER, calling("JOB", *settings))
    desk.finish(after, State.FAILED)
    assert steps(desk.tick(minutes=1)) == ["JOB action"]


def test_a_step_of_a_disabled_orchestration_gives_up_its_place_under_the_throttle(desk):
    jobs = batch(
        THROTTLE, cycle(job("A", starts="JOB", application="app"), job("B", starts="OTHER", application="app"))
    )
    desk.deploy(SERVER, calling("JOB", AFTER), calling("OTHER"), jobs)
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim())
    desk.deploy(SERVER, calling("JOB", AFTER, attributes='enabled="false"'), calling("OTHER"), jobs)
    assert steps(desk.claim()) == ["OTHER action"]


def test_the_after_of_an_orchestration_that_is_removed_during_its_action_waits_for_its_return(desk):
    desk.deploy(*ORDER)
    desk.cli("start", "ORDER")
    action = desk.claim()
    desk.deploy(SERVER, calling("SHIP"))
    desk.finish(action, followers=("SHIP",), has_after=True)
    assert desk.claim() == []
    desk.deploy(*ORDER)
    assert succeed_in_turn(desk) == [["ORDER after"], ["SHIP action"]]


def test_discarding_a_rejection_starts_nothing_in_a_cancelled_cycle(desk):
    desk.deploy(
        SERVER, orchestration("JOB", FLOW, "<then>SHIP</then>"), calling("SHIP"), batch(cycle(job("A", starts="JOB")))
    )
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim(), requests=(yielded("MISSPELT"),))
    desk.cli("cancel", 1)
    desk.cli("rejected", "discard", 1)
    assert (desk.claim(), desk.runs("SHIP")[0]["state"]) == ([], "cancelled")


def test_resolving_a_run_starts_nothing_in_a_cancelled_cycle(desk):
    desk.deploy(*ORDER, batch(cycle(job("A", starts="ORDER"))))
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim(), State.UNKNOWN)
    desk.cli("cancel", 1)
    desk.cli("resolve", 2, "--as", "succeeded")
    assert (desk.claim(), desk.states()) == ([], ["cancelled", "succeeded", "cancelled"])


@pytest.mark.parametrize(
    "parts",
    [
        (calling("JOB", SCHEMA, "<on_file>in/*</on_file>"),),
        (calling("JOB", SCHEMA), '<Alert on="failed" starts="JOB"/>'),
        (calling("JOB", SCHEMA), batch(cycle(job("A", starts="JOB"), more=scheduler(every="P1D")))),
    ],
    ids=["file", "alert", "batch"],
)
def test_check_refuses_a_schema_that_requires_a_field_which_the_source_never_gives(desk, parts):
    write_files(desk, is_required=True)
    [problem] = desk.problems(SERVER, *parts)
    assert 'requires the field "N"' in problem
