"""A repair of one step repeats nothing else, and leaves no later step without what it needs."""

import pytest

from orchestrator.model.runs import State
from orchestrator.runs import repairs
from tests.support.features import FLOW, write_files, yielded
from tests.support.site import orchestration, parameter
from tests.support.workflows import on_sqlite, output, step, wait, worker, workflow

pytestmark = on_sqlite
USES_REF = worker("USE", parameters=[parameter("ref", "Ref", "dynamic")])


@pytest.mark.parametrize("repair", [("retry", "--state", "failed"), ("retry", 1), None], ids=str)
def test_a_dismissed_step_is_sent_again_only_by_its_own_number(desk, driver, repair):
    driver.begin(step("pay"), more="" if repair else '<retry attempts="5" backoff="PT1S"/>')
    driver.fail("pay")
    desk.cli("dismiss", 2, "--comment", "paid by hand")
    assert (driver.do(*repair) if repair else driver.tick(seconds=5)) == []
    assert driver.state() == "failed"
    assert "--state" in (repair or ()) or "retry it by its number, or skip the step" in driver.reason()
    assert driver.do("retry", 2) == ["pay"]


def test_skipping_one_step_does_not_repeat_an_item_that_was_allowed_to_fail(driver):
    driver.begin(step("a"), step("pay", for_each="fields.L", on_failure="continue", parallel=1), L=[1, 2, 3])
    driver.fail("pay 1")
    driver.fail("a")
    driver.end("pay 2")
    assert driver.do("skip-step", 1, "a") == ["pay 3"]
    driver.end("pay 3")
    assert (driver.state(), driver.steps()["pay"]["outputs"]) == ("succeeded", [None, {}, {}])


def test_retrying_one_item_that_was_allowed_to_fail_repeats_no_other(driver):
    driver.begin(step("pay", for_each="fields.L", on_failure="continue"), L=[1, 2, 3])
    driver.fail("pay 1", "pay 2")
    assert driver.do("retry", driver.run_id("pay 1")) == ["pay 1"]
    driver.end("pay 1", "pay 3")
    assert driver.steps()["pay"]["outputs"] == [{}, None, {}]


def test_one_of_several_failed_steps_is_not_retried_alone_and_a_filter_says_so(desk, driver):
    driver.begin(step("a"), step("b"))
    driver.fail("a", "b")
    assert "have failed too" in driver.refused("retry", driver.run_id("a"))
    assert "Leaving out 1 run, such as run 2: other steps" in desk.cli("retry", "--identifier", "A").stderr
    assert driver.do("retry", driver.run_id("a"), driver.run_id("b")) == ["a", "b"]


@pytest.mark.parametrize(
    "reader",
    [step("use", "a"), output("X", "a.Ref"), step("b", "a", when="a.Ref")],
    ids=["parameter", "output", "condition"],
)
@pytest.mark.parametrize("state", [State.UNKNOWN, State.FAILED])
def test_a_step_is_not_counted_as_done_without_an_output_that_is_read(driver, reader, state):
    driver.begin(step("a"), reader, beside=[USES_REF])
    driver.end("a", state=state)
    repair = ("resolve", 2, "--as", "succeeded") if state is State.UNKNOWN else ("skip-step", 1, "a")
    assert "give --output Ref=VALUE" in driver.refused(*repair)
    assert 'has no output "ref"; did you mean "Ref"?' in driver.refused(*repair, "--output", "ref=7")
    driver.do(*repair, "--output", "Ref=7")
    driver.run_through()
    assert driver.state() == "succeeded"


def test_an_item_that_is_skipped_without_outputs_is_left_out_and_the_workflow_says_so(driver):
    driver.begin(step("read", for_each="fields.L"), output("Sum", "sum(read[].N)"), L=[1, 2])
    driver.end("read 1", N=5)
    driver.fail("read 2")
    driver.do("skip-step", 1, "read")
    assert driver.run()["outputs"] == {"Sum": "5"}
    assert "1 of them with items that a person skipped" in driver.reason()
    assert "1 item skipped, such as item 2" in driver.steps()["read"]["reason"]


def test_an_item_that_has_succeeded_without_its_value_does_not_drop_out_of_a_sum(driver):
    driver.begin(step("read", for_each="fields.L"), step("bill", "read", fields={"Sum": "sum(read[].N)"}), L=[1, 2])
    driver.end("read 1", N=5)
    assert (driver.end("read 2", Ref="x"), driver.state()) == ([], "failed")
    assert 'the item {"Ref":"x"} has no N' in driver.reason()


def test_a_line_without_its_value_does_not_drop_out_of_the_items(driver):
    assert driver.begin(step("read", for_each="fields.L[].Id"), L=[{"Id": 1}, {"id": 2}]) == []
    assert "has no Id" in driver.reason()


def test_a_value_that_cannot_be_stored_fails_its_own_workflow_alone(driver):
    driver.begin(step("a", fields={"Code": "fields.IsOdd && [&fields.A]"}), IsOdd=True)
    assert (driver.state(), driver.start()) == ("failed", ["a"])


@pytest.mark.parametrize("number", ["9" * 4400 + "e0", "9" * 4400 + ".5", "-" + "9" * 4300], ids=len)
def test_a_number_that_could_not_be_read_back_is_rejected_and_stalls_nothing(driver, number):
    driver.deploy(workflow(step("a")))
    driver.send(f'{{"Identifier": "FLOW", "N": {number}}}'.encode())
    assert ("more than 4,000 digits" in driver.rejections()[0], driver.start()) == (True, ["a"])


def test_a_step_whose_flow_yields_a_duplicate_of_failed_work_has_not_succeeded(desk, driver):
    write_files(desk)
    once = {"requests": (yielded("LINE").but(message_id="order-1"),)}
    driver.begin(step("a"), step("b", "a"), beside=[orchestration("A", FLOW), worker("LINE")])
    driver.end("a", outcome=once)
    driver.fail("line")
    driver.start()
    assert driver.end("a", outcome=once) == []
    assert "yielded a duplicate of earlier work, in which run 3 is failed" in driver.reason(4)
    assert (driver.do("retry", 1), driver.end("line")) == (["line"], ["b"])
    driver.end("b")
    assert driver.do("retry", 4) == ["b"]


def test_a_waiting_workflow_follows_a_rename_even_when_was_is_dropped_again(driver):
    def renamed(was):
        return workflow(wait("w", for_="P30D"), step("a", "w", "NEW")), worker("NEW").replace("<Identifier>", was)

    driver.begin(wait("w", for_="P30D"), step("a", "w"))
    driver.deploy(*renamed('<Identifier was="A">'))
    driver.deploy(*renamed("<Identifier>"))
    assert driver.tick(days=31) == ["new"]


def test_plan_and_then_the_reason_say_that_a_waiting_workflow_needs_what_an_edit_removes(desk, driver):
    driver.begin(wait("w", for_="P30D"), step("a", "w"))
    edited = desk.put("edited.xml", desk.text_of(workflow(wait("w", for_="P30D"))))
    assert "1 running workflow may still start it as a step" in desk.cli("plan", edited).stdout
    driver.deploy(workflow(wait("w", for_="P30D")))
    driver.tick(days=31)
    assert 'the orchestration "A" is removed' in driver.reason()


def test_an_undo_is_not_retried_through_an_action_that_has_replaced_the_workflow(driver):
    driver.begin(step("a", undo="UN"), step("b", "a"))
    driver.end("a")
    driver.fail("b")
    driver.fail("un")
    driver.deploy(worker("FLOW"), worker("UN"))
    for repair in (("retry", driver.run_id("un")), ("skip-step", 1, "a")):
        assert "an edit has removed the <workflow>" in driver.refused(*repair)


def test_the_reason_names_the_steps_that_a_fresh_start_would_repeat(driver):
    driver.begin(step("a", undo="UN"), step("charge", "a"), step("ship", "charge"))
    driver.end("a")
    driver.end("charge")
    driver.fail("ship")
    driver.end("un")
    assert driver.reason().endswith('a retry begins it afresh, which repeats "charge"')


@pytest.mark.parametrize("by_filter", [False, True])
def test_an_undone_workflow_with_a_dismissed_step_begins_afresh_only_by_its_number(desk, driver, by_filter):
    driver.begin(step("a", undo="UN"), step("pay", "a"), more="" if by_filter else '<retry backoff="PT1M"/>')
    driver.end("a")
    driver.fail("pay")
    driver.end("un")
    desk.cli("dismiss", driver.run_id("pay"), "--comment", "paid by hand")
    assert (driver.do("retry", "--state", "failed") if by_filter else driver.tick(hours=1)) == []
    assert (driver.state(), driver.do("retry", 1)) == ("failed", ["a"])


def test_retrying_one_yielded_run_does_not_resend_its_siblings(desk, driver):
    write_files(desk)
    driver.begin(step("a"), beside=[orchestration("A", FLOW), worker("PAY")])
    driver.end("a", outcome={"requests": (yielded("PAY", Item=1), yielded("PAY", Item=2))})
    driver.fail("pay 1", "pay 2")
    assert "have failed too" in driver.refused("retry", driver.run_id("pay 1"))
    desk.cli("dismiss", driver.run_id("pay 2"))
    assert driver.do("retry", driver.run_id("pay 1")) == ["pay 1"]


def test_steps_of_two_failed_inner_workflows_are_skipped_one_after_the_other(driver):
    inner = workflow(step("a"), step("pay", "a"), name="INNER")
    driver.begin(step("inner", for_each="fields.L"), beside=[inner], L=[1, 2])
    driver.fail("a 1", "a 2")
    assert driver.do("skip-step", 2, "a") + driver.do("skip-step", 3, "a") == []
    assert driver.do("retry", 1) == ["pay 1", "pay 2"]


def test_a_wait_is_not_skipped_without_the_field_of_its_signal_that_is_read(driver):
    steps = wait("paid", match="Key", timeout="PT1H"), step("check", "paid", when="paid.Amount > `500`")
    driver.begin(*steps, Key="k")
    driver.tick(hours=2)
    assert "give --output Amount=VALUE" in driver.refused("skip-step", 1, "paid", "--output", "Amout=900")
    assert driver.do("skip-step", 1, "paid", "--output", "Amount=900") == ["check"]


def test_a_filter_retries_the_items_of_a_workflow_that_two_portions_share(driver, monkeypatch):
    monkeypatch.setattr(repairs, "_PORTION", 2)
    driver.begin(step("pay", for_each="fields.L"), L=[1, 2, 3])
    driver.fail("pay 1", "pay 2", "pay 3")
    assert driver.do("retry", "--identifier", "PAY") == ["pay 1", "pay 2", "pay 3"]


def test_a_minimal_history_keeps_no_value_that_an_inner_workflow_had_kept_for_its_undo(desk, driver):
    minimal = "<history>minimal</history>"
    inner = workflow(step("a", undo="UN"), name="INNER", more=minimal)
    driver.begin(step("inner"), more=minimal, beside=[inner, worker("A", minimal)], Key="k")
    driver.end("a", Ref="r")
    assert [desk.count("fields IS NOT NULL OR outputs IS NOT NULL", each) for each in ("steps", "workflow_items")] == [
        0,
        0,
    ]


@pytest.mark.parametrize("by_filter", [False, True])
def test_a_dismissed_step_of_an_inner_workflow_is_repeated_only_for_that_workflows_number(desk, driver, by_filter):
    inner = workflow(step("a", undo="UN"), step("pay", "a"), name="INNER")
    driver.begin(step("inner"), more="" if by_filter else '<retry backoff="PT1M"/>', beside=[inner])
    driver.end("a")
    driver.fail("pay")
    driver.end("un")
    desk.cli("dismiss", driver.run_id("pay"))
    assert (driver.do("retry", "--state", "failed") if by_filter else driver.tick(hours=1)) == []
    assert (driver.state(), driver.do("retry", 2)) == ("failed", ["a"])


def test_a_step_that_is_dismissed_while_its_workflow_is_undoing_again_is_not_repeated(desk, driver):
    driver.begin(step("a", undo="UN"), step("pay", "a"))
    driver.end("a")
    driver.fail("pay")
    driver.fail("un")
    assert driver.do("retry", 1) == ["un"]
    desk.cli("dismiss", driver.run_id("pay"))
    assert (driver.end("un"), driver.state()) == ([], "failed")


def test_a_step_of_an_inner_workflow_that_the_outer_has_gone_past_cannot_be_skipped(driver):
    inner = workflow(step("a"), step("pay", "a"), name="INNER")
    driver.begin(step("inner", on_failure="continue"), beside=[inner])
    driver.fail("a")
    assert "has gone on without it" in driver.refused("skip-step", 2, "a")
