"""What a failure stops, and how a person lets the workflow go on."""

from orchestrator.model.runs import State
from tests.support.workflows import approval, on_sqlite, output, step, wait, worker, workflow

pytestmark = on_sqlite
LINES = step("read", for_each="fields.Line")


def test_after_a_failure_the_siblings_at_work_finish_and_nothing_new_starts(driver):
    driver.begin(step("bad"), step("slow"), step("next", "slow"))
    assert (driver.fail("bad"), driver.state()) == ([], "running")
    assert (driver.end("slow"), driver.state()) == ([], "failed")
    assert driver.states() == {"bad": "failed", "slow": "succeeded", "next": "pending"}


def test_after_a_failed_item_no_further_item_starts(driver):
    driver.begin(step("read", for_each="fields.Line", parallel=2), Line=[1, 2, 3])
    assert (driver.fail("read 1"), driver.end("read 2"), driver.state()) == ([], [], "failed")
    assert driver.do("retry", 1) == ["read 1", "read 3"]


def test_a_failure_withdraws_a_queued_run_and_a_retry_sends_it(desk, driver):
    driver.deploy(workflow(step("bad"), step("held")))
    desk.cli("pause", "HELD")
    assert (driver.start(), driver.fail("bad"), driver.do("resume", "HELD")) == (["bad"], [], [])
    assert (driver.state(), desk.runs("HELD")[0]["state"]) == ("failed", "cancelled")
    assert (driver.do("retry", 1), len(desk.runs("HELD"))) == (["bad", "held"], 1)


def test_a_failure_closes_approvals_and_waits_and_a_retry_opens_them_again(desk, driver):
    driver.begin(step("bad"), approval("ok"), wait("paid", match="Key"), Key="k")
    driver.fail("bad")
    assert (driver.states(), desk.json("approvals")) == ({"bad": "failed", "ok": "pending", "paid": "pending"}, [])
    assert "its workflow has stopped" in driver.refused("approve", 1, "ok")
    driver.do("retry", 1)
    assert driver.states() == {"bad": "running", "ok": "waiting", "paid": "waiting"}


def test_a_step_fails_only_after_its_own_retries(driver):
    flaky = worker("FLAKY", '<retry attempts="2" backoff="PT1S"/>')
    driver.begin(step("flaky"), step("a"), step("b", "a"), beside=[flaky])
    assert (driver.fail("flaky"), driver.end("a"), driver.end("b")) == ([], ["b"], [])
    assert (driver.tick(minutes=1), driver.fail("flaky"), driver.state()) == (["flaky"], [], "failed")


def test_a_step_that_may_fail_counts_as_done_and_its_state_can_be_read(driver):
    branches = (step(state, "a", when=f"states.a == '{state}'") for state in ("failed", "succeeded"))
    driver.begin(step("a", on_failure="continue"), *branches)
    assert (driver.fail("a"), driver.end("failed"), driver.state()) == (["failed"], [], "succeeded")
    assert "has gone on without it" in driver.refused("retry", driver.run_id("a"))


def test_all_items_of_a_step_that_may_fail_run_and_the_failed_ones_are_null(driver):
    read = step("read", for_each="fields.Line", parallel=1, on_failure="continue")
    driver.begin(read, step("join", "read", fields={"Was": "states.read"}), Line=[1, 2, 3])
    assert (driver.end("read 1", N=1), driver.fail("read 2")) == (["read 2"], ["read 3"])
    driver.end("read 3", N=3)
    assert (driver.fields("join")["read"], driver.fields("join")["Was"]) == ([{"N": 1}, None, {"N": 3}], "failed")


def test_the_reason_names_the_step_the_item_and_the_words_of_the_server(driver):
    driver.begin(LINES, Line=["M-1", "M-2", "M-3"])
    driver.fail("read M-2", reason="HTTP 422", reply='{"error": "no such meter"}')
    driver.fail("read M-3", reason="HTTP 500")
    driver.end("read M-1")
    assert [
        each for each in ('"read"', "item 2", "M-2", "HTTP 422", "no such meter") if each not in driver.reason()
    ] == []


def test_a_retry_runs_only_the_items_that_failed_with_the_values_that_they_had(driver):
    driver.begin(step("a"), step("read", "a", for_each="a.List"), step("join", "read"))
    driver.end("a", List=[1, 2, 3], Ref="r")
    first = driver.run_id("read 2"), driver.fields("read 2")
    driver.end("read 1", "read 3", N=0)
    driver.fail("read 2")
    assert driver.do("retry", 1) == ["read 2"]
    assert (driver.run_id("read 2"), driver.fields("read 2")) == first
    assert (driver.end("read 2", N=2), driver.fields("join")["read"]) == (["join"], [{"N": 0}, {"N": 2}, {"N": 0}])


def test_retrying_the_run_of_a_failed_step_retries_its_workflow(driver):
    driver.begin(step("a"), step("b", "a"))
    driver.fail("a")
    assert (driver.do("retry", driver.run_id("a")), driver.state()) == (["a"], "running")
    assert (driver.run_through(), driver.state()) == ([["a"], ["b"]], "succeeded")


def test_a_failed_step_can_be_retried_while_its_siblings_are_still_at_work(driver):
    driver.begin(step("bad"), step("a"), step("b", "a"), step("slow"))
    assert (driver.fail("bad"), driver.end("a")) == ([], [])
    assert driver.do("retry", driver.run_id("bad")) == ["b", "bad"]


def test_retrying_all_failed_runs_sends_each_step_once(driver):
    driver.begin(LINES, Line=[1, 2])
    driver.fail("read 1", "read 2")
    assert driver.do("retry", "--state", "failed", "--yes") == ["read 1", "read 2"]
    assert (driver.end("read 1", "read 2"), driver.state(), driver.run()["attempts"]) == ([], "succeeded", 2)


def test_a_retry_takes_a_corrected_expression(driver):
    driver.begin(step("a"), step("read", "a", for_each="fields.Lnie"), Line=[1])
    driver.end("a")
    driver.deploy(workflow(step("a"), step("read", "a", for_each="fields.Line")))
    assert (driver.state(), driver.do("retry", 1)) == ("failed", ["read 1"])


def test_a_retry_keeps_its_graph_if_an_edit_has_changed_the_steps(driver):
    driver.begin(step("a"), step("old", "a"))
    driver.fail("a")
    driver.deploy(workflow(step("a"), step("new", "a")), worker("OLD"))
    driver.do("retry", 1)
    assert driver.run_through() == [["a"], ["old"]]


def test_a_workflow_waits_for_an_unknown_step_and_neither_undoes_nor_repeats(driver):
    driver.begin(step("a", undo="UNDO"), step("lost", "a"), step("bad", "a"), more='<retry backoff="PT1S"/>')
    driver.end("a")
    driver.fail("bad", is_final=True)
    assert (driver.lose_the_node(), driver.tick(days=3), driver.state()) == ([], [], "running")
    assert driver.states()["lost"] == "unknown"
    assert f"run {driver.run_id('lost')} of LOST, which is unknown" in driver.reason()
    assert driver.do("resolve", driver.run_id("lost"), "--as", "failed") == ["undo"]


def test_an_unknown_step_that_is_resolved_passes_on_the_outputs_that_it_is_given(driver):
    driver.begin(step("a"), step("read", "a", for_each="a.List"))
    driver.lose_the_node()
    given = "--output", "Ref=r", "--outputs-json", '{"List": [1, 2]}'
    assert driver.do("resolve", 2, "--as", "succeeded", *given) == ["read 1", "read 2"]
    assert driver.fields("read 1") == {"Ref": "r", "Item": 1}


def test_an_unknown_item_keeps_its_place_among_those_in_parallel(driver):
    driver.begin(step("read", for_each="fields.Line", parallel=1), Line=[1, 2])
    assert driver.end("read 1", state=State.UNKNOWN) == []
    assert (driver.do("retry", 2), driver.end("read 1")) == (["read 1"], ["read 2"])


def test_outputs_are_refused_for_a_run_that_is_resolved_as_failed(driver):
    driver.begin(step("a"))
    driver.end("a", state=State.UNKNOWN)
    assert "only a run that has succeeded" in driver.refused("resolve", 2, "--as", "failed", "--output", "N=1")
    assert driver.state(2) == "unknown"


def test_a_skipped_step_passes_on_the_outputs_that_it_is_given_and_is_audited(desk, driver):
    driver.begin(step("a"), step("b", "a"), output("Was", "states.a"))
    driver.fail("a")
    assert driver.do("skip-step", 1, "a", "--output", "Ref=r", "--outputs-json", '{"N": 5}', "-m", "by phone") == ["b"]
    assert driver.fields("b") == {"Ref": "r", "N": 5}
    assert (driver.end("b"), driver.run()["outputs"]) == ([], {"Was": "skipped"})
    assert [(each["subject"], each["comment"]) for each in desk.json("audit")] == [("run 1, step a", "by phone")]


def test_items_are_skipped_one_by_one_and_the_workflow_goes_on_after_the_last(driver):
    driver.begin(LINES, step("join", "read"), Line=[1, 2, 3])
    driver.end("read 2", N=2)
    driver.fail("read 1", "read 3")
    assert "no item 2 that has failed" in driver.refused("skip-step", 1, "read", "--item", 2)
    assert (driver.do("skip-step", 1, "read", "--item", 3, "--outputs-json", '{"N": 3}'), driver.state()) == (
        [],
        "failed",
    )
    assert driver.do("skip-step", 1, "read", "--item", 1, "--outputs-json", '{"N": 1}') == ["join"]
    assert driver.fields("join")["read"] == [{"N": 1}, {"N": 2}, {"N": 3}]


def test_only_a_failed_step_of_a_workflow_can_be_skipped(driver):
    driver.begin(step("first"), step("second", "first"))
    assert "only a step that has failed" in driver.refused("skip-step", 1, "first")
    assert "only a step that has failed" in driver.refused("skip-step", 1, "second")
    assert 'did you mean "first"' in driver.refused("skip-step", 1, "frist")
    assert "the workflow of run 1" in driver.refused("skip-step", 2, "first")
    assert "there is no run 9" in driver.refused("skip-step", 9, "first")


def test_cancelling_the_run_of_one_step_fails_the_workflow(desk, driver):
    driver.deploy(workflow(step("a"), step("b", "a")))
    desk.cli("pause", "A")
    driver.start()
    assert (driver.do("cancel", 2), driver.state()) == ([], "failed")
    assert 'step "a" failed: run 2 of A was cancelled' in driver.reason()
