"""How large a workflow may be, how it is shown, and how long it is kept."""

from orchestrator.runs.claims import claim_runs
from orchestrator.runs.retention import prune_runs
from orchestrator.workflows.limits import DEEPEST, MOST_ITEMS, MOST_STEPS
from orchestrator.workflows.running import step_endings
from tests.support.features import FLOW, write_files, yielded
from tests.support.site import orchestration
from tests.support.workflows import approval, json_request, on_sqlite, step, wait, with_workers, workflow, xml_signal

TABLES = ("runs", "steps", "workflows", "workflow_items", "workflow_signals", "workflow_definitions")


def prune(desk):
    desk.move(days=200)
    for _ in range(3):
        desk.do(lambda tx, _: prune_runs(tx, tx.now, 0))


@on_sqlite
def test_a_list_beyond_the_limit_fails_its_step_before_any_item_starts(driver):
    assert driver.begin(step("read", for_each="fields.Line"), Line=[0] * (MOST_ITEMS + 1)) == []
    assert "100,001 items; the limit is 100,000" in driver.reason()


def test_a_workflow_with_too_many_steps_is_refused(local):
    steps = (step(f"s{number}", starts="WORK") for number in range(MOST_STEPS + 1))
    [problem] = local.problems(*with_workers(workflow(*steps)))
    assert "1,000" in problem


@on_sqlite
def test_a_workflow_that_a_flow_starts_within_itself_ends_at_the_greatest_depth(desk, driver):
    write_files(desk)
    driver.begin(step("again"), beside=[orchestration("AGAIN", FLOW)])
    for _ in range(DEEPEST):
        driver.end("again", outcome={"requests": (yielded("FLOW"),)})
    assert (driver.at_work, driver.state()) == ({}, "failed")
    assert f"nested {DEEPEST} deep" in desk.runs("FLOW")[-1]["reason"]


def test_outputs_that_together_pass_the_limit_fail_the_step_and_no_further_item_starts(driver, monkeypatch):
    monkeypatch.setattr(step_endings, "MOST_OUTPUT_BYTES", 1500)
    driver.begin(step("read", for_each="fields.Line", parallel=1), step("join", "read"), Line=[1, 2, 3])
    assert [driver.end(f"read {item}", Ref="x" * 1000) for item in (1, 2)] == [["read 2"], []]
    assert (driver.state(), "outputs of its items pass the limit" in driver.reason()) == ("failed", True)


def test_show_prints_the_steps_as_a_tree_with_their_times_and_what_each_waits_for(desk, driver):
    inner = workflow(approval("ok", question="Ship {Key}?"), name="INNER")
    read = step("read", "first", for_each="fields.Line", parallel=2, on_failure="continue")
    driver.begin(
        step("first"), read, step("inner"), step("join", "read inner"), beside=[inner], Key="k", Line=[1, 2, 3, 4, 5]
    )
    driver.tick(seconds=2)
    driver.end("first")
    driver.end("read 1")
    driver.fail("read 2", reason="HTTP 500")
    lines = desk.cli("show", 1).stdout.partition("\nSteps\n")[2].partition("\n\n")[0].splitlines()[1:]
    rows = {line.split("  ")[0]: " ".join(line.split()) for line in lines}
    assert list(rows).index("├ ok") == list(rows).index("inner") + 1
    wanted = {
        "first": ("succeeded", "10:00:00", "2.000 s"),
        "read": ("running", "1 of 5 items done, 2 running, 1 waiting, 1 failed"),
        "├ item 2": ("failed", "HTTP 500"),
        "├ ok": ("waiting", "Ship k?"),
        "join": ("pending", "waits for", "read", "inner"),
    }
    assert [(name, each) for name, words in wanted.items() for each in words if each not in rows[name]] == []


def test_pruning_leaves_a_waiting_workflow_all_that_it_needs(desk, driver):
    driver.begin(step("a", undo="UN_A"), approval("ok", "a"), step("b", "ok", fields={"First": "a.N"}))
    driver.end("a", N=1)
    prune(desk)
    assert (driver.do("approve", 1, "ok"), driver.fields("b")["First"]) == (["b"], 1)
    assert (driver.fail("b"), driver.fields("un_a")) == (["un_a"], {"N": 1})


def test_a_failed_workflow_that_is_still_kept_can_be_retried_though_its_failed_step_is_old(desk, driver):
    driver.begin(step("bad"), step("slow"))
    driver.fail("bad")
    desk.move(days=100)
    cutoff = desk.clock.now()
    desk.move(days=1)
    driver.end("slow")
    desk.do(lambda tx, _: prune_runs(tx, cutoff, 0))
    assert driver.do("retry", 1) == ["bad"]


def test_pruning_removes_all_of_a_workflow_that_has_ended(desk, driver):
    inner = workflow(step("read", for_each="fields.Line", undo="UNREAD"), name="INNER")
    driver.begin(
        step("inner"), step("bad", "inner"), wait("paid", "bad", match="Key"), beside=[inner], Key="k", Line=[1, 2]
    )
    driver.send(xml_signal("paid", Key="k"))
    driver.end("read 1", "read 2")
    driver.fail("bad")
    driver.run_through()
    assert all(desk.count("true", table) for table in TABLES)
    prune(desk)
    assert [table for table in TABLES if desk.count("true", table)] == []


@on_sqlite
def test_few_requests_with_long_lists_begin_in_one_commit_and_the_others_follow(desk, driver):
    driver.deploy(workflow(wait("w", for_="P1D")))
    desk.send(*[json_request(Line=["x" * 100] * 1500)] * 5, content_type="application/json")
    desk.take_in()
    claimed = desk.do(claim_runs, "node", None, {})
    assert (desk.states().count("running"), claimed.has_more) == (2, True)
    driver.tick()
    assert desk.states() == ["running"] * 5
