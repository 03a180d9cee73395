"""A Signal reaches the one run that it fits, once, or it is rejected."""

import pytest

from tests.support.features import BEFORE, write_files, yielded
from tests.support.site import request
from tests.support.workflows import json_signal, step, wait, worker, workflow, xml_signal

PAID = wait("paid", match="Key", timeout="P1D"), step("ship", "paid")
PAID_LATER = step("bill"), wait("paid", "bill", match="Key"), step("ship", "paid")
in_both_formats = pytest.mark.parametrize("signal", [xml_signal, json_signal])


@in_both_formats
def test_a_signal_ends_the_wait_of_its_own_run_and_its_fields_are_the_outputs(driver, signal):
    driver.begin(*PAID, Key=1)
    driver.send(request("FLOW", Key=2))
    assert driver.send(signal("paid", Key=2, Amount="80")) == ["ship"]
    assert (driver.run(driver.run_id("ship"))["parent_id"], driver.fields("ship")["Amount"]) == (2, "80")
    assert (driver.states(1)["paid"], driver.rejections()) == ("waiting", [])
    driver.end("ship")
    assert driver.send(signal("paid", Key=1)) == ["ship"]


def test_a_signal_that_comes_before_its_wait_is_kept_for_that_run_alone(driver):
    driver.begin(*PAID_LATER, Key="k")
    assert driver.send(xml_signal("paid", Key="k", Amount=80)) == []
    assert driver.steps()["paid"]["kept_signal"] == {"Key": "k", "Amount": "80"}
    assert (driver.end("bill"), driver.fields("ship")["Amount"]) == (["ship"], "80")
    driver.end("ship")
    assert (driver.start(Key="k"), driver.end("bill")) == (["bill"], [])


def test_a_signal_right_behind_its_request_is_kept(driver):
    driver.deploy(workflow(*PAID))
    assert (driver.send(request("FLOW", Key="k"), xml_signal("paid", Key="k")), driver.rejections()) == (["ship"], [])


def test_a_signal_that_comes_during_the_exit_before_the_workflow_is_kept(desk, driver):
    write_files(desk)
    assert driver.begin(*PAID, more=BEFORE, Key="k") == ["flow before"]
    assert (driver.send(xml_signal("paid", Key="k")), driver.end("flow before")) == ([], ["ship"])


def test_a_kept_signal_outlasts_a_failure_and_a_retry(driver):
    driver.begin(*PAID_LATER, Key="k")
    driver.send(xml_signal("paid", Key="k"))
    driver.fail("bill")
    assert (driver.do("retry", 1), driver.end("bill")) == (["bill"], ["ship"])


def test_a_run_that_has_begun_takes_a_signal_before_one_that_is_queued_behind_it(driver):
    driver.begin(*PAID, more='<concurrency per="Key">1</concurrency>', Key="k")
    driver.start(Key="k")
    driver.send(xml_signal("paid", Key="k", Amount=1), xml_signal("paid", Key="k", Amount=2))
    [rejection] = driver.rejections()
    assert (driver.fields("ship")["Amount"], "run 1 no longer needs" in rejection) == ("1", True)
    driver.send(xml_signal("paid", Key="k", Amount=3, RunId=2))
    assert (driver.end("ship"), driver.fields("ship")["Amount"]) == (["ship"], "3")


def test_a_signal_that_is_too_late_for_a_run_is_not_given_to_the_run_behind_it(driver):
    steps = wait("paid", match="Key", timeout="PT1H", on_failure="continue"), step("remind", "paid")
    driver.begin(*steps, more='<concurrency per="Key">1</concurrency>', Key="k")
    driver.start(Key="k")
    assert driver.tick(hours=2) == ["remind"]
    driver.send(xml_signal("paid", Key="k"))
    assert (len(driver.rejections()), driver.end("remind")) == (1, [])


def test_a_signal_after_the_timeout_is_refused_while_a_sibling_still_runs(driver):
    driver.begin(wait("paid", match="Key", timeout="PT1H"), step("slow"), Key="k")
    driver.tick(hours=2)
    assert "no Signal came within PT1H" in driver.refused("signal", "FLOW", "paid", "Key=k")


def test_a_signal_that_came_during_a_before_goes_once_to_its_own_workflow(desk, driver):
    write_files(desk)
    audit = workflow(wait("paid", match="Key"), step("audit", "paid"), name="OTHER")
    driver.begin(*PAID, more=BEFORE, beside=[audit], Key="k")
    driver.send(xml_signal("paid", Key="k", Amount=1))
    desk.cli("pause", "FLOW")
    assert driver.end("flow before", outcome={"requests": (yielded("OTHER", Key="other"),)}) == []
    driver.send(xml_signal("paid", Key="k", Amount=2))
    assert (driver.do("resume", "FLOW"), driver.fields("ship")["Amount"]) == (["ship"], "1")
    assert len(driver.rejections()) == 1


@pytest.mark.parametrize(
    "body",
    [
        b'{"Identifier": "FLOW", "name": "Paid", "Key": "k"}',
        b'{"Identifier": "FLOW", "Signal": {"Name": "paid"}, "Key": "k"}',
        b"<Request><Identifier>FLOW</Identifier><Name>paid</Name><Key>k</Key></Request>",
    ],
)
def test_a_signal_that_is_wrongly_wrapped_does_not_start_the_workflow_again(desk, driver, body):
    driver.begin(*PAID, Key="k")
    driver.send(body)
    assert (len(desk.runs()), "looks like the Signal" in driver.rejections()[0]) == (1, True)


@in_both_formats
def test_a_signal_that_is_delivered_again_does_not_reach_the_next_run(driver, signal):
    driver.begin(*PAID, Key="k")
    assert driver.send(*[signal("paid", Key="k")] * 2, ids=["m", "m"]) == ["ship"]
    driver.end("ship")
    driver.start(Key="k")
    assert (driver.send(signal("paid", Key="k"), ids=["m"]), driver.rejections()) == ([], [])
    assert driver.send(signal("paid", Key="k", Amount=1), ids=["m"]) == []
    assert "with another body" in driver.rejections()[0]
    assert driver.do("rejected", "replay", 1) == ["ship"]


def test_a_second_signal_for_one_wait_is_rejected_and_does_not_replace_the_first(driver):
    driver.begin(*PAID_LATER, Key="k")
    driver.send(xml_signal("paid", Key="k", Amount=1))
    driver.send(xml_signal("paid", Key="k", Amount=2))
    driver.end("bill")
    assert (driver.fields("ship")["Amount"], len(driver.rejections())) == ("1", 1)


@in_both_formats
def test_a_signal_that_fits_no_run_is_rejected_with_the_reason(driver, signal):
    driver.begin(*PAID, Key="k")
    wrong = {
        'Key "other"': signal("paid", Key="other"),
        'did you mean "paid"': signal("piad", Key="k"),
        'the field "Key"': signal("paid", Amount=1),
        "has no <workflow>": signal("paid", "SHIP", Key="k"),
        'did you mean "FLOW"': signal("paid", "FLOWS", Key="k"),
    }
    assert driver.send(*wrong.values()) == []
    assert [words for words, reason in zip(wrong, driver.rejections(), strict=True) if words not in reason] == []


@in_both_formats
def test_a_signal_that_fits_several_runs_is_rejected_unless_it_names_one(driver, signal):
    driver.begin(*PAID, Key="k")
    driver.start(Key="k")
    assert driver.send(signal("paid", Key="k")) == []
    assert "fits several runs: 1, 2" in driver.rejections()[0]
    assert driver.send(signal("paid", Key="k", RunId=2)) == ["ship"]
    assert (driver.states(1)["paid"], "RunId" in driver.fields("ship")) == ("waiting", False)


def test_a_rejected_signal_can_be_replayed_once_its_run_exists(driver):
    driver.deploy(workflow(*PAID))
    driver.send(xml_signal("paid", Key="k", Amount=80))
    assert driver.start(Key="k") == []
    assert (driver.do("rejected", "replay", 1), driver.fields("ship")["Amount"]) == (["ship"], "80")
    assert driver.rejections() == []


def test_a_signal_after_the_timeout_is_not_lost(driver):
    driver.begin(*PAID, Key="k")
    driver.tick(days=1)
    assert 'step "paid" failed: no Signal came within P1D' in driver.reason()
    assert (driver.send(xml_signal("paid", Key="k")), len(driver.rejections())) == ([], 1)
    assert (driver.do("retry", 1), driver.do("rejected", "replay", 1)) == ([], ["ship"])


def test_a_signal_at_the_timeout_is_rejected_even_if_no_node_has_noticed_the_timeout(desk, driver):
    driver.begin(wait("paid", match="Key", timeout="P1D", on_failure="continue"), step("remind", "paid"), Key="k")
    desk.move(days=1)
    assert driver.send(xml_signal("paid", Key="k")) == ["remind"]
    assert (driver.states()["paid"], len(driver.rejections())) == ("failed", 1)


def test_a_signal_for_a_run_that_is_being_cancelled_is_rejected(driver):
    driver.begin(*PAID_LATER, Key="k")
    driver.do("cancel", 1)
    assert (driver.send(xml_signal("paid", Key="k")), driver.state(), len(driver.rejections())) == ([], "running", 1)


def test_a_cancelled_run_takes_no_signal_while_its_failed_undo_is_retried(driver):
    driver.begin(step("a", undo="UN_A"), wait("paid", "a", match="Key"), Key="k")
    driver.end("a")
    assert (driver.do("cancel", 1), driver.fail("un_a"), driver.do("retry", 1)) == (["un_a"], [], ["un_a"])
    driver.send(xml_signal("paid", Key="k"))
    assert len(driver.rejections()) == 1


def test_a_wait_may_match_on_an_output_from_the_time_that_it_begins(driver):
    driver.begin(step("bill"), wait("paid", "bill", match="Ref"), step("ship", "paid"))
    driver.send(xml_signal("paid", Ref="r"))
    assert (driver.end("bill", Ref="r"), len(driver.rejections())) == ([], 1)
    assert driver.do("rejected", "replay", 1) == ["ship"]


def test_a_wait_matches_on_the_own_field_of_the_workflow_before_an_output(driver):
    driver.begin(step("bill"), wait("paid", "bill", match="Ref"), step("ship", "paid"), Ref="own")
    driver.end("bill", Ref="output")
    assert (driver.send(xml_signal("paid", Ref="output")), driver.send(xml_signal("paid", Ref="own"))) == ([], ["ship"])


def test_a_wait_matches_on_the_own_field_of_the_workflow_even_if_two_predecessors_give_that_name(driver):
    driver.begin(step("a"), step("b"), wait("paid", "a b", match="Ref"), step("ship", "paid"), Ref="own")
    driver.end("a", "b", Ref="output")
    assert driver.send(xml_signal("paid", Ref="own")) == ["ship"]


def test_a_wait_that_nothing_could_match_fails(driver):
    driver.begin(*PAID)
    assert (driver.state(), 'field "Key"' in driver.reason()) == ("failed", True)


def test_a_signal_reaches_a_wait_that_an_edit_has_removed(driver):
    driver.begin(*PAID, Key="k")
    driver.deploy(workflow(step("other")), worker("SHIP"))
    assert driver.send(xml_signal("paid", Key="k")) == ["ship"]


def test_the_command_sends_a_signal_once_for_each_id_and_refuses_one_that_fits_no_run(desk, driver):
    driver.begin(*PAID, Key="k")
    assert 'Key "other"' in driver.refused("signal", "FLOW", "paid", "Key=other")
    command = "signal", "FLOW", "paid", "Key=k", "--fields-json", '{"Amount": 80}', "--message-id", "m"
    assert (driver.do(*command), driver.fields("ship")["Amount"]) == (["ship"], 80)
    assert (driver.start(Key="k"), driver.do(*command), driver.rejections()) == ([], [], [])
    assert desk.json("audit")[-1]["subject"] == "run 1, step paid"


@pytest.mark.parametrize(
    ("order", "amounts", "rejected"),
    [("R1R2", ["1", "2"], 0), ("R12R", ["1", None], 1), ("1R2R", ["2", None], 1), ("1R", [None], 1)],
)
def test_requests_and_signals_that_come_together_are_matched_as_if_one_at_a_time(driver, order, amounts, rejected):
    driver.deploy(workflow(PAID[0]))
    driver.send(
        *(request("FLOW", Key="k") if each == "R" else xml_signal("paid", Key="k", Amount=each) for each in order)
    )
    outputs = [driver.steps(run_id)["paid"]["outputs"] or {} for run_id in range(1, len(amounts) + 1)]
    assert ([each.get("Amount") for each in outputs], len(driver.rejections())) == (amounts, rejected)
