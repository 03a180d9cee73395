"""A workflow is an action like any other, and each of its steps is an ordinary run."""

import json

import pytest

from orchestrator.model.runs import State
from orchestrator.monitoring.attention import attention
from tests.support.batches import batch, cycle, job, statuses
from tests.support.desk import Desk
from tests.support.features import AFTER, BEFORE, FLOW, THREE_DAYS, write_files, yielded
from tests.support.site import orchestration, scheduler
from tests.support.workflows import (
    Driver,
    approval,
    json_request,
    on_sqlite,
    output,
    step,
    wait,
    worker,
    workflow,
    xml_signal,
)

TWO = step("a"), step("b", "a")
UNDONE = step("a", undo="UN_A"), step("b", "a")
RETRY = '<retry attempts="2" backoff="PT1S"/>'
LINKED = 'timezone="UTC" console_url="https://jobs.example.com"'


@pytest.fixture(autouse=True)
def _files(desk):
    write_files(desk)


def states_of(desk, identifier="FLOW"):
    return [run["state"] for run in desk.runs(identifier)]


def throttled(driver, *steps):
    """The jobs ONE and TWO share one slot. The first starts the workflow."""
    jobs = job("ONE", starts="FLOW", application="app"), job("TWO", starts="OTHER", application="app")
    driver.deploy(workflow(*steps), batch('<application name="app" throttle="1"/>', cycle(*jobs)))
    return driver.do("batch", "start", "RSP")


def test_a_firing_is_skipped_while_the_workflow_of_the_last_only_waits(desk, driver):
    driver.deploy(workflow(approval("ok"), step("a", "ok"), more=scheduler(every="PT1M", overlap="skip")))
    assert (driver.tick(minutes=1), driver.tick(minutes=1), states_of(desk)) == ([], [], ["running", "skipped"])
    assert driver.do("approve", 1, "ok") == ["a"]
    assert driver.claims["a"].due_at.isoformat() == "2027-01-04T10:01:00+00:00"


def test_a_firing_waits_for_all_steps_of_the_last(driver):
    driver.deploy(workflow(*TWO, more=scheduler(every="PT1M")))
    assert (driver.tick(minutes=1), driver.tick(minutes=1)) == (["a"], [])
    assert driver.run_through() == [["a"], ["b"]] * 2


def test_a_firing_that_cancels_the_last_starts_when_that_has_been_undone(desk, driver):
    driver.deploy(workflow(*UNDONE, more=scheduler(every="PT1M", overlap="cancel")))
    assert (driver.tick(minutes=1), driver.tick(minutes=1)) == (["a"], [])
    assert driver.run_through() == [["a"], ["un_a"], ["a"], ["b"]]
    assert states_of(desk) == ["cancelled", "succeeded"]


def test_a_firing_that_cancels_the_last_does_not_cancel_an_undo(desk, driver):
    driver.deploy(workflow(*UNDONE, more=scheduler(every="PT1M", overlap="cancel")))
    desk.cli("pause", "UN_A")
    driver.tick(minutes=1)
    driver.end("a")
    assert (driver.fail("b"), driver.tick(minutes=1), driver.tick(minutes=1)) == ([], [], [])
    assert (driver.do("resume", "UN_A"), driver.end("un_a")) == (["un_a"], ["a"])


def test_the_exits_and_then_of_a_workflow_stand_around_all_its_steps(driver):
    driver.begin(*TWO, output("Last", "b.N"), more=f"{BEFORE}{AFTER}<then>NEXT</then>")
    assert (driver.end("flow before", Ref="r"), driver.fields("a")) == (["a"], {"Ref": "r"})
    assert (driver.end("a"), driver.end("b", N=2)) == (["b"], ["flow after"])
    assert driver.fields("flow after")["Last"] == 2
    assert (driver.end("flow after"), driver.fields("next")["Last"]) == (["next"], 2)


def test_then_starts_only_once_a_failed_workflow_has_been_repaired(driver):
    driver.begin(step("a"), more="<then>NEXT</then>")
    assert (driver.fail("a"), driver.do("retry", 1)) == ([], ["a"])
    assert driver.run_through() == [["a"], ["next"]]


def test_a_step_is_done_when_its_exits_and_its_then_are(driver):
    driver.begin(*TWO, beside=[worker("A", BEFORE, AFTER, "<then>NEXT</then>")])
    assert (driver.end("a before"), driver.end("a", N=1)) == (["a"], ["a after"])
    assert driver.run_through() == [["a after"], ["next"], ["b"]]
    assert driver.fields("b") == {"N": 1}


def test_a_retry_repeats_the_failed_exit_of_a_step_and_not_its_action(driver):
    driver.begin(*TWO, beside=[worker("A", AFTER)])
    driver.end("a", N=1)
    assert (driver.fail("a after"), driver.state(), driver.do("retry", 1)) == ([], "failed", ["a after"])
    assert (driver.end("a after"), driver.fields("b")) == (["b"], {"N": 1})


def test_a_step_whose_action_succeeded_is_undone_even_if_its_exit_fails(driver):
    driver.begin(*UNDONE, beside=[worker("A", AFTER)])
    driver.end("a", N=1)
    assert (driver.fail("a after"), driver.fields("un_a")) == (["un_a"], {"N": 1})


def test_a_step_that_is_a_flow_is_done_when_all_that_it_yields_has_succeeded(driver):
    driver.begin(*TWO, beside=[orchestration("A", FLOW), worker("LINE")])
    assert driver.end("a", N=1, outcome={"requests": (yielded("LINE", Item=1), yielded("LINE", Item=2))}) == [
        "line 1",
        "line 2",
    ]
    assert (driver.end("line 1"), driver.fail("line 2"), driver.state()) == ([], [], "failed")
    assert (driver.do("retry", 1), driver.end("line 2"), driver.fields("b")) == (["line 2"], ["b"], {"N": 1})


def test_a_step_whose_flow_yields_a_request_that_is_rejected_does_not_count_as_done(driver):
    driver.begin(*TWO, beside=[orchestration("A", FLOW)])
    assert driver.end("a", outcome={"requests": (yielded("MISSPELT"),)}) == []
    assert (driver.state(), "is rejected" in driver.reason()) == ("failed", True)


def test_an_inner_workflow_for_each_item_gives_its_outputs_and_is_retried_where_it_stopped(driver):
    inner = workflow(*TWO, output("Sum", "sum([a.N, b.N])"), name="INNER")
    driver.begin(step("inner", for_each="fields.Line"), step("join", "inner"), beside=[inner], Line=[1, 2])
    driver.end("a 1", "a 2", N=1)
    driver.end("b 2", N=20)
    driver.fail("b 1", reason="HTTP 500")
    assert [each for each in ('step "inner"', "item 1", 'step "b"', "HTTP 500") if each not in driver.reason()] == []
    assert driver.do("retry", driver.run_id("b 1")) == ["b 1"]
    assert (driver.end("b 1", N=10), driver.fields("join")["inner"]) == (["join"], [{"Sum": 11}, {"Sum": 21}])


def test_skipping_a_step_of_an_inner_workflow_lets_the_outer_one_go_on(driver):
    driver.begin(step("inner"), step("last", "inner"), beside=[workflow(*TWO, name="INNER")])
    driver.fail("a")
    driver.do("skip-step", 2, "a")
    assert (driver.run_through(), driver.state()) == ([["b"], ["last"]], "succeeded")


def test_a_workflow_holds_its_permit_while_it_waits(desk, driver):
    driver.begin(approval("ok"), step("a", "ok"), more="<concurrency>1</concurrency>")
    driver.start()
    assert states_of(desk) == ["running", "queued"]
    assert (driver.do("approve", 1, "ok"), driver.end("a"), states_of(desk)) == (["a"], [], ["succeeded", "running"])


def test_the_concurrency_of_an_orchestration_covers_the_items_that_start_it(driver):
    driver.begin(
        step("read", for_each="fields.Line"), beside=[worker("READ", "<concurrency>2</concurrency>")], Line=[1, 2, 3]
    )
    assert driver.run_through() == [["read 1", "read 2"], ["read 3"]]


def test_a_batch_job_holds_one_slot_of_a_throttle_for_all_its_steps_and_waits(desk, driver):
    assert throttled(driver, step("a"), step("b"), approval("ok", "a b")) == ["a", "b"]
    assert driver.end("a", "b") == []
    assert driver.do("approve", desk.runs("FLOW")[0]["id"], "ok") == ["other"]
    assert statuses(desk)["ONE"] == "Completed"


def test_retrying_a_batch_job_waits_for_the_throttle_and_runs_only_what_did_not_succeed(desk, driver):
    throttled(driver, *TWO)
    assert (driver.end("a"), driver.fail("b"), statuses(desk)["ONE"]) == (["b"], ["other"], "Failed")
    assert driver.do("batch", "retry", "RSP", "ONE") == []
    assert (driver.run_through(), set(statuses(desk).values())) == ([["other"], ["b"]], {"Completed"})


def test_killing_a_batch_job_undoes_its_steps_before_it_frees_the_throttle(desk, driver):
    throttled(driver, *UNDONE)
    driver.do("batch", "kill", "RSP", "ONE")
    assert (driver.run_through(), statuses(desk)["ONE"]) == ([["a"], ["un_a"], ["other"]], "Failed")
    driver.do("batch", "retry", "RSP", "ONE")
    assert driver.run_through() == [["a"], ["b"]]


def test_the_steps_of_a_batch_job_have_its_business_date_and_the_next_job_has_its_outputs(driver):
    driver.deploy(
        workflow(step("a"), output("Sum", "a.N")), batch(cycle(job("ONE", starts="FLOW"), job("TWO", "ONE", "OTHER")))
    )
    driver.do("batch", "start", "RSP")
    assert driver.claims["a"].context["business_date"] == "2027-01-04"
    assert (driver.end("a", N=5), driver.fields("other")["Sum"]) == (["other"], 5)


def test_each_slice_of_a_workflow_gives_its_steps_its_bounds_and_is_retried_where_it_stopped(desk, driver):
    driver.deploy(workflow(*TWO, more=THREE_DAYS))
    desk.cli("start", "FLOW")
    desk.finish(desk.claim())
    first, *others = desk.claim()
    assert [claim.context["slice_start"][:10] for claim in (first, *others)] == [
        "2027-01-01",
        "2027-01-02",
        "2027-01-03",
    ]
    desk.finish(others)
    desk.finish([first], State.FAILED)
    desk.claim()
    assert [each["start"][:10] for each in desk.json("slices", "status")[0]["failed"]] == ["2027-01-01"]
    assert (driver.do("retry", first.run_id), driver.end("b")) == (["b"], [])
    assert desk.json("slices", "status")[0]["last_sync"][:10] == "2027-01-04"


def test_a_step_that_starts_a_load_waits_for_its_slices(desk, driver):
    driver.deploy(workflow(*TWO), worker("A", THREE_DAYS))
    desk.send(json_request(), content_type="application/json")
    first, *others = desk.tick()
    desk.finish(others)
    assert (len(others), driver.tick()) == (2, [])
    desk.finish([first])
    assert driver.tick() == ["b"]


def test_a_workflow_that_waits_past_its_deadline_is_overdue_and_goes_on(desk, driver):
    driver.begin(
        approval("ok"),
        step("a", "ok"),
        more="<deadline>PT1H</deadline>",
        beside=['<Alert on="overdue" starts="TELL"/>'],
    )
    assert (driver.tick(minutes=59), driver.tick(minutes=2), driver.fields("tell")["Subject"]) == ([], ["tell"], "FLOW")
    assert [group.identifier for group in attention(desk.store, desk.catalog).overdue] == ["FLOW"]
    assert driver.do("approve", 1, "ok") == ["a"]


def test_start_within_does_not_apply_to_the_steps_of_a_workflow_that_began_in_time(driver):
    driver.begin(wait("pause", for_="PT1H"), step("a", "pause"), more="<start_within>PT1M</start_within>")
    assert driver.tick(hours=1) == ["a"]


def test_a_failed_workflow_raises_an_alert_with_its_reason(driver):
    driver.deploy(workflow(*TWO), '<Alert on="failed" for="FLOW" starts="TELL"/>', attributes=LINKED)
    driver.start()
    assert driver.fail("a", reason="HTTP 500") == ["tell"]
    told = driver.fields("tell")
    assert (told["Link"], 'step "a"' in told["Reason"], "HTTP 500" in told["Reason"]) == (
        "https://jobs.example.com/runs/1",
        True,
        True,
    )


def test_a_waiting_approval_raises_one_alert_with_its_question_and_a_link(driver):
    driver.deploy(
        workflow(approval("ok", question="Bill {Key}?")), '<Alert on="approval" starts="TELL"/>', attributes=LINKED
    )
    assert driver.start(Key="k") == ["tell"]
    told = driver.fields("tell")
    assert (told["Event"], told["Link"], "Bill k?" in told["Reason"]) == (
        "approval",
        "https://jobs.example.com/runs/1",
        True,
    )
    assert (driver.end("tell"), driver.tick(days=1)) == ([], [])


def test_a_workflow_that_an_alert_starts_raises_no_further_alert(desk, driver):
    alert = '<Alert on="failed" starts="FLOW" at_most_every="PT1S"/>'
    driver.deploy(workflow(step("a")), worker("BAD"), alert)
    driver.start("BAD")
    assert (driver.fail("bad"), driver.fail("a"), driver.tick(hours=1), states_of(desk)) == (["a"], [], [], ["failed"])


def test_a_pause_holds_the_workflows_that_have_not_begun_and_not_those_under_way(desk, driver):
    driver.begin(*TWO)
    desk.cli("pause", "FLOW")
    assert (driver.start(), driver.run_through(), states_of(desk)) == ([], [["a"], ["b"]], ["succeeded", "queued"])
    assert driver.do("resume", "FLOW") == ["a"]


def test_a_workflow_with_minimal_history_keeps_no_values_but_passes_on_its_outputs(desk, driver):
    minimal = "<history>minimal</history>"
    content = step("a", for_each="fields.Line", undo="UN_A"), approval("ok", "a", "{Secret}?"), output("All", "a[].N")
    driver.begin(
        *content, more=f"{minimal}<then>NEXT</then>", beside=[worker("A", minimal)], Line=[1], Secret="private"
    )
    driver.end("a 1", N="private")
    assert (driver.do("approve", 1, "ok"), driver.fields("next")["All"]) == (["next"], ["private"])
    assert "private" not in json.dumps([driver.run(1), driver.run(2)])
    assert desk.count("fields IS NOT NULL OR outputs IS NOT NULL", "workflow_items") == 0


def test_a_step_with_minimal_history_still_passes_on_its_outputs_and_is_undone_with_them(driver):
    driver.begin(*UNDONE, beside=[worker("A", "<history>minimal</history>")], Key="k")
    assert (driver.end("a", N=1), driver.fail("b")) == (["b"], ["un_a"])
    assert driver.fields("b") == driver.fields("un_a") == {"Key": "k", "N": 1}


@pytest.mark.parametrize(("state", "outputs"), [("succeeded", {"Sum": 2}), ("failed", None)])
def test_a_request_gets_one_result_when_its_workflow_has_ended(desk, driver, state, outputs):
    driver.deploy(workflow(*TWO, output("Sum", "b.N")))
    driver.send(json_request(), reply_to="REPLIES", correlation_id="c")
    assert (driver.end("a"), desk.take("REPLIES")) == (["b"], None)
    driver.end("b", state=State(state), N=2)
    _, correlation_id, body = desk.take("REPLIES")
    result = json.loads(body)
    assert (correlation_id, result["State"], result.get("Outputs") or None) == ("c", state, outputs)
    assert desk.take("REPLIES") is None


def test_the_retry_policy_of_a_workflow_repeats_only_what_failed_and_gives_up_at_its_limit(driver):
    driver.begin(*TWO, more=RETRY)
    driver.end("a")
    assert (driver.fail("b"), driver.state(), driver.tick(minutes=1)) == ([], "queued", ["b"])
    assert (driver.fail("b"), driver.tick(hours=1), driver.state()) == ([], [], "failed")


def test_the_retry_policy_of_a_workflow_begins_afresh_after_an_undo(driver):
    driver.begin(*UNDONE, more=RETRY)
    driver.end("a")
    assert (driver.fail("b"), driver.end("un_a"), driver.tick(minutes=1)) == (["un_a"], [], ["a"])


@pytest.mark.parametrize("cause", ["refusal", "cancellation", "final", "unsafe", "undo"])
def test_the_retry_policy_of_a_workflow_does_not_repeat_what_must_not_be_repeated(driver, cause):
    driver.begin(step("a", undo="UN_A"), step("b", "a"), approval("ok", "a"), more=RETRY)
    driver.end("a")
    match cause:
        case "refusal" | "cancellation":
            driver.do(*("refuse", 1, "ok") if cause == "refusal" else ("cancel", 1))
        case "final" | "unsafe":
            driver.fail("b", is_final=cause == "final", is_unsafe_to_repeat=cause == "unsafe")
        case "undo":
            driver.fail("b")
            driver.fail("un_a")
    driver.run_through()
    assert (driver.tick(hours=1), driver.state()) == ([], "cancelled" if cause == "cancellation" else "failed")


@pytest.mark.parametrize("addressed", ["FLOW", "NEW"])
def test_a_run_under_way_follows_a_rename_of_its_workflow_and_of_what_its_steps_start(driver, addressed):
    driver.begin(wait("paid", match="Key"), step("a", "paid", undo="UN_A"), step("b", "a"), Key="k")
    renamed = workflow(wait("paid", match="Key"), step("a", "paid", "A2", undo="UN_A2"), step("b", "a"), name="NEW")
    names = {"NEW": "FLOW", "A2": "A", "UN_A2": "UN_A"}
    text = renamed + worker("A2") + worker("UN_A2")
    for new, old in names.items():
        text = text.replace(f"<Identifier>{new}<", f'<Identifier was="{old}">{new}<')
    driver.deploy(text)
    assert driver.send(xml_signal("paid", addressed, Key="k")) == ["a2"]
    assert (driver.end("a2"), driver.fail("b"), driver.run()["identifier"]) == (["b"], ["un_a2"], "NEW")


@on_sqlite
def test_a_workflow_in_a_restored_backup_sends_nothing_until_a_person_says_so(desk, driver, tmp_path):
    driver.begin(*TWO, wait("pause", for_="PT1M"), step("c", "pause"), approval("ok"))
    desk.cli("store", "backup", tmp_path / "copy.db")
    restored = Driver(Desk(desk.folder, str(tmp_path / "copy.db"), node="other"), "other")
    try:
        assert (restored.tick(hours=1), restored.state(), restored.states()["a"]) == ([], "running", "unknown")
        assert (restored.do("resolve", 2, "--as", "succeeded"), restored.do("approve", 1, "ok")) == ([], [])
        assert restored.do("resume", "backup") == ["b", "c"]
        assert (restored.end("b", "c"), restored.state()) == ([], "succeeded")
    finally:
        restored.desk.close()
