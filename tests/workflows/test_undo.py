"""What is undone after a failure or a cancellation, in which order, and what an undo that fails leaves to a person."""

from datetime import timedelta

import pytest

from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.monitoring.attention import attention
from orchestrator.runs.polls import record_polls, take_polls
from tests.support.tracking import CANCEL, track
from tests.support.workflows import approval, on_sqlite, step, worker, workflow

pytestmark = on_sqlite
TWO_AND_A_LAST = step("a", undo="UN_A"), step("b", "a", undo="UN_B"), step("last", "b")


@pytest.fixture
def stuck(driver):
    """The undo of `b` has failed, and `a` is not undone yet."""
    driver.begin(*TWO_AND_A_LAST)
    driver.end("a")
    driver.end("b")
    assert (driver.fail("last", reason="HTTP 409"), driver.fail("un_b", reason="HTTP 500")) == (["un_b"], [])
    return driver


def test_parallel_steps_and_items_are_undone_in_the_reverse_of_the_order_in_which_they_ended(driver):
    read = step("read", for_each="fields.Line", undo="UNREAD")
    driver.begin(step("a", undo="UN_A"), read, step("b", undo="UN_B"), step("plain"), step("bad"), Line=[1, 2])
    for name in ("read 2", "b", "plain", "a", "read 1"):
        driver.end(name)
    driver.fail("bad")
    assert driver.run_through() == [["unread 1"], ["un_a"], ["un_b"], ["unread 2"]]
    assert (driver.state(), driver.states()["read"], driver.states()["plain"]) == ("failed", "undone", "succeeded")


def test_an_undo_gets_the_fields_and_the_outputs_of_what_it_undoes(driver):
    read = step("read", "a", for_each="a.List", undo="UNREAD", fields={"Extra": "'e'"})
    driver.begin(step("a"), read, Own="o", N="own")
    driver.end("a", List=[1, 2], Ref="r")
    driver.end("read 1", N=10)
    assert driver.fail("read 2") == ["unread 1"]
    assert driver.fields("unread 1") == {"Own": "o", "Ref": "r", "Extra": "e", "Item": 1, "N": 10}
    assert (driver.end("unread 1"), driver.state()) == ([], "failed")


def test_undoing_waits_for_a_sibling_at_work_and_then_begins_with_it(driver):
    driver.begin(step("a", undo="UN_A"), step("slow", undo="UN_SLOW"), step("bad", undo="UN_BAD"))
    assert (driver.end("a"), driver.fail("bad")) == ([], [])
    assert driver.run_through() == [["slow"], ["un_slow"], ["un_a"]]


def test_nothing_is_undone_in_a_workflow_that_succeeds_despite_a_failure(driver):
    driver.begin(step("a", undo="UN_A"), step("b", "a", on_failure="continue"))
    assert (driver.end("a"), driver.fail("b"), driver.state()) == (["b"], [], "succeeded")


def test_a_step_that_was_skipped_is_not_undone(driver):
    driver.begin(step("a", when="`false`", undo="UN_A"), step("b", "a", undo="UN_B"), step("last", "b"))
    driver.fail("b")
    assert (driver.do("skip-step", 1, "b"), driver.fail("last"), driver.state()) == (["last"], [], "failed")


def test_after_an_undo_a_retry_begins_afresh_with_new_runs_and_keys(driver):
    driver.begin(*TWO_AND_A_LAST)
    first = driver.claims["a"]
    driver.end("a")
    assert (driver.fail("b"), driver.end("un_a")) == (["un_a"], [])
    assert "retry that run to begin it afresh" in driver.refused("retry", driver.run_id("b"))
    assert "begins it afresh" in driver.refused("skip-step", 1, "b")
    assert driver.do("retry", 1) == ["a"]
    assert (driver.run_id("a") != first.run_id, driver.claims["a"].submission_key != first.submission_key) == (
        True,
        True,
    )
    assert "has begun afresh since" in driver.refused("retry", driver.run_id("b"))
    assert (driver.run_through(), driver.state()) == ([["a"], ["b"], ["last"]], "succeeded")


def test_an_undo_that_fails_stops_the_undoing_and_needs_a_person(desk, stuck):
    assert (stuck.tick(days=1), stuck.state()) == ([], "failed")
    assert stuck.states() == {"a": "succeeded", "b": "undo failed", "last": "failed"}
    assert [each for each in ('undo of step "b"', "HTTP 500", "HTTP 409") if each not in stuck.reason()] == []
    assert "FLOW" in [group.identifier for group in attention(desk.store, desk.catalog).failed]


def test_retrying_a_failed_undo_only_goes_on_undoing(stuck):
    stuck.do("retry", stuck.run_id("un_b"))
    assert (stuck.run_through(), stuck.state()) == ([["un_b"], ["un_a"]], "failed")


def test_skipping_a_failed_undo_goes_on_with_the_next(stuck):
    assert "only the step whose undo has failed" in stuck.refused("skip-step", 1, "a")
    stuck.do("skip-step", 1, "b")
    assert (stuck.run_through(), stuck.state()) == ([["un_a"]], "failed")


def test_retrying_a_workflow_whose_undo_failed_finishes_undoing_and_then_begins_afresh(stuck):
    stuck.do("retry", 1)
    assert (stuck.run_through(), stuck.state()) == ([["un_b"], ["un_a"], ["a"], ["b"], ["last"]], "succeeded")


def test_an_undo_that_is_unknown_holds_up_the_next(driver):
    driver.begin(*TWO_AND_A_LAST)
    driver.end("a")
    driver.end("b")
    driver.fail("last")
    assert (driver.end("un_b", state=State.UNKNOWN), driver.state()) == ([], "running")
    assert driver.do("resolve", driver.run_id("un_b"), "--as", "succeeded") == ["un_a"]


def test_a_cancellation_waits_for_a_call_on_its_way_and_undoes_that_too(desk, driver):
    driver.begin(*TWO_AND_A_LAST, approval("ok"))
    driver.end("a")
    assert (driver.do("cancel", 1), driver.state(), desk.json("approvals")) == ([], "running", [])
    assert (driver.run_through(), driver.state()) == ([["b"], ["un_b"], ["un_a"]], "cancelled")


def test_a_cancellation_has_a_tracked_job_cancelled_on_its_server_before_it_undoes(desk, driver):
    driver.begin(step("a", undo="UN_A"), step("long", "a"), beside=[worker("LONG", more=track() + CANCEL)])
    driver.end("a")
    driver.end("long", state=State.RUNNING, outcome={"job_id": "J", "track_for": timedelta(days=1)})
    assert driver.do("cancel", 1) == []
    [poll] = desk.do(lambda tx, _: take_polls(tx, "node", ["server"], lambda _: 9))
    assert poll.cancelled_by
    desk.do(record_polls, [(poll, Outcome(State.CANCELLED, "cancelled on its server"))])
    assert (driver.tick(), driver.end("un_a"), driver.state()) == (["un_a"], [], "cancelled")


def test_a_cancellation_does_not_stop_the_undoing(driver):
    driver.begin(*TWO_AND_A_LAST)
    driver.end("a")
    driver.end("b")
    driver.fail("last")
    driver.do("cancel", 1)
    assert (driver.run_through(), driver.state()) == ([["un_b"], ["un_a"]], "cancelled")


def test_a_cancelled_workflow_with_nothing_to_undo_goes_on_where_it_was_when_it_is_retried(driver):
    driver.begin(step("a"), step("b", "a"))
    driver.do("cancel", 1)
    assert (driver.end("a"), driver.state(), driver.do("retry", 1)) == ([], "cancelled", ["b"])


def test_retrying_a_cancelled_workflow_whose_undo_failed_only_finishes_undoing(driver):
    driver.begin(*TWO_AND_A_LAST)
    driver.do("cancel", 1)
    assert (driver.end("a"), driver.fail("un_a"), driver.state()) == (["un_a"], [], "failed")
    driver.do("retry", 1)
    assert (driver.run_through(), driver.state()) == ([["un_a"]], "cancelled")


def test_an_inner_workflow_that_has_succeeded_is_undone_by_the_undo_of_its_step_if_that_has_one(driver):
    inner = workflow(step("a", undo="UN_A"), name="INNER")
    driver.begin(step("inner", undo="UN_INNER"), step("last", "inner"), beside=[inner])
    driver.end("a")
    driver.fail("last")
    assert driver.run_through() == [["un_inner"]]


def test_an_outer_workflow_does_not_undo_until_the_failed_undo_of_an_inner_one_is_repaired(driver):
    inner = workflow(step("a", undo="UN_A"), step("bad", "a"), name="INNER")
    driver.begin(step("first", undo="UN_FIRST"), step("inner", "first"), beside=[inner])
    driver.end("first")
    driver.end("a")
    assert (driver.fail("bad"), driver.fail("un_a"), driver.state()) == (["un_a"], [], "running")
    assert "run 3 of INNER, whose undo has failed" in driver.reason()
    driver.do("retry", 3)
    assert (driver.run_through(), driver.state()) == ([["un_a"], ["un_first"]], "failed")


def test_cancelling_an_outer_workflow_undoes_the_inner_one_first(driver):
    inner = workflow(step("a", undo="UN_A"), approval("ok", "a"), name="INNER")
    driver.begin(step("first", undo="UN_FIRST"), step("inner", "first"), beside=[inner])
    driver.run_through()
    driver.do("cancel", 1)
    assert (driver.run_through(), driver.state(3), driver.state()) == (
        [["un_a"], ["un_first"]],
        "cancelled",
        "cancelled",
    )


def test_an_undo_may_be_a_workflow(driver):
    driver.begin(step("a", undo="BACK"), step("bad", "a"), beside=[workflow(step("x"), step("y", "x"), name="BACK")])
    driver.do("cancel", 1)
    assert (driver.run_through(), driver.state()) == ([["a"], ["x"], ["y"]], "cancelled")


@pytest.fixture
def branch(driver):
    """Two workflows deep, a step has succeeded between two of the outermost one, whose last step has then failed."""
    inner = workflow(step("b", undo="UNB"), name="INNER", more="<history>minimal</history>")
    beside = [workflow(step("inner"), name="MIDDLE"), inner]
    driver.begin(
        step("a", undo="UNA"),
        step("middle", "a"),
        step("c", "middle", undo="UNC"),
        step("d", "c"),
        beside=beside,
        Key="k",
    )
    driver.end("a")
    driver.end("b", Ref="r")
    driver.end("c")
    assert (driver.fail("d"), driver.end("unc")) == (["unc"], ["unb"])
    return driver


def test_the_steps_of_an_inner_workflow_are_undone_in_their_turn_if_its_step_has_no_undo(branch):
    assert branch.fields("unb") == {"Key": "k", "Ref": "r"}
    assert (branch.run_through(), branch.state()) == ([["unb"], ["una"]], "failed")
    assert branch.steps()["middle"]["steps"][0]["steps"][0]["state"] == "undone"
    branch.do("retry", 1)
    assert branch.run_through() == [["a"], ["b"], ["c"], ["d"]]


@pytest.mark.parametrize("way_on", ["retry", "skip"])
def test_the_failed_undo_of_such_a_step_is_repaired_like_any_other(branch, way_on):
    branch.fail("unb")
    assert 'the undo of step "b" of run 4 failed' in branch.reason()
    branch.do(*{"retry": ("retry", branch.run_id("unb")), "skip": ("skip-step", 4, "b")}[way_on])
    assert (branch.run_through(), branch.state()) == ([["unb"]] * (way_on == "retry") + [["una"]], "failed")
