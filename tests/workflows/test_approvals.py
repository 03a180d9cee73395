"""An approval gets one answer, from a person or from its timeout."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.problems import Refusal
from orchestrator.store.audit import Actor
from orchestrator.workflows.steering import answer
from tests.support.workflows import approval, step

ASKING = approval("ok", timeout="PT1H"), step("ship", "ok")


def test_an_approval_shows_its_question_and_passes_on_who_answered_when_and_why(desk, driver):
    driver.begin(
        step("a"), approval("ok", "a", "Bill {Customer} for {N}?", timeout="P2D"), step("ship", "ok"), Customer=7
    )
    assert "has not been reached yet" in driver.refused("approve", 1, "ok")
    driver.end("a", N=80)
    [asked] = desk.json("approvals")
    assert (asked["run_id"], asked["step"], asked["question"]) == (1, "ok", "Bill 7 for 80?")
    assert asked["waits_until"] == "2027-01-06T10:00:00+00:00"
    driver.tick(minutes=5)
    assert (driver.do("approve", 1, "ok", "--comment", "fine"), desk.json("approvals")) == (["ship"], [])
    [entry] = desk.json("audit")
    assert (entry["action"], entry["subject"], entry["comment"]) == ("approve", "run 1, step ok", "fine")
    assert driver.fields("ship") == {
        "Customer": 7,
        "By": entry["user"],
        "At": "2027-01-04T10:05:00+00:00",
        "Comment": "fine",
    }


def test_an_answer_belongs_to_one_run_and_one_step(desk, driver):
    driver.begin(approval("left"), approval("right"), step("a"))
    driver.end("a")
    driver.start()
    driver.do("approve", 3, "right")
    assert [(each["run_id"], each["step"]) for each in desk.json("approvals")] == [
        (1, "left"),
        (1, "right"),
        (3, "left"),
    ]
    assert "is not an <approval>" in driver.refused("approve", 1, "a")


def test_a_refusal_fails_the_step_and_undoes_and_a_retry_asks_again(desk, driver):
    driver.begin(step("a", undo="UN_A"), approval("ok", "a"), step("ship", "ok"))
    driver.end("a")
    assert (driver.do("refuse", 1, "ok", "-m", "too dear"), driver.end("un_a"), driver.state()) == (
        ["un_a"],
        [],
        "failed",
    )
    assert ('step "ok" failed: refused by' in driver.reason(), "too dear" in driver.reason()) == (True, True)
    assert (driver.do("retry", 1), driver.end("a"), len(desk.json("approvals"))) == (["a"], [], 1)


def test_a_refusal_that_may_fail_passes_on_its_comment(driver):
    driver.begin(approval("ok", on_failure="continue"), step("tell", "ok", when="states.ok == 'failed'"))
    assert (driver.do("refuse", 1, "ok", "-m", "no"), driver.fields("tell")["Comment"]) == (["tell"], "no")


def test_an_answer_just_before_the_timeout_stands(driver):
    driver.begin(*ASKING)
    driver.desk.move(minutes=59, seconds=59)
    driver.desk.cli("approve", 1, "ok")
    assert (driver.tick(hours=1), driver.end("ship"), driver.state()) == (["ship"], [], "succeeded")


@pytest.mark.parametrize("is_noticed", [False, True])
def test_an_answer_at_the_timeout_is_too_late_whether_or_not_a_node_has_noticed(desk, driver, is_noticed):
    driver.begin(*ASKING)
    (driver.tick if is_noticed else desk.move)(hours=1)
    assert "nobody answered within PT1H" in driver.refused("approve", 1, "ok")
    assert (driver.tick(), driver.state(), desk.json("audit")) == ([], "failed", [])


def test_a_retry_gives_an_approval_its_whole_timeout_again(driver):
    driver.begin(*ASKING)
    driver.tick(hours=5)
    driver.do("retry", 1)
    driver.tick(minutes=59)
    assert driver.do("approve", 1, "ok") == ["ship"]


def test_two_people_who_answer_at_once_give_one_answer_and_the_second_is_told_whose(desk, driver):
    driver.begin(*ASKING)
    both = Barrier(2)

    def answer_as(name):
        both.wait()
        try:
            return answer(desk.store, Catalog(desk.catalog), Actor(name, "test"), 1, "ok", is_approved=name == "ann")
        except Refusal as refusal:
            return str(refusal)

    with ThreadPoolExecutor(2) as pool:
        to_ann, to_bob = pool.map(answer_as, ["ann", "bob"])
    [entry] = desk.json("audit")
    if entry["user"] == "ann":
        assert (to_ann, "already approved by ann" in to_bob, driver.tick()) == (None, True, ["ship"])
    else:
        assert (to_bob, "already refused by bob" in to_ann, driver.tick()) == (None, True, [])


def test_an_approval_that_was_given_is_not_asked_for_again_after_a_retry(driver):
    driver.begin(*ASKING)
    driver.do("approve", 1, "ok")
    driver.fail("ship")
    assert driver.do("retry", 1) == ["ship"]
