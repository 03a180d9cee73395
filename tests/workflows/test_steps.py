"""When a step starts, and what it is given."""

from decimal import Decimal

import pytest

from tests.support.site import parameter, request
from tests.support.workflows import approval, on_sqlite, output, step, wait, worker, workflow

pytestmark = on_sqlite
LINES = step("read", for_each="fields.Line")


def test_a_join_starts_once_when_the_last_step_before_it_is_done(driver):
    assert driver.begin(step("join", "left right"), step("left"), step("right")) == ["left", "right"]
    assert driver.end("left") == []
    assert driver.end("right") == ["join"]
    assert (driver.end("join"), driver.state()) == ([], "succeeded")
    assert [run["parent_id"] for run in driver.desk.runs()] == [None, 1, 1, 1]


def test_a_join_after_a_skipped_branch_waits_for_the_other_branch_and_then_starts(driver):
    assert driver.begin(step("left", when="fields.Wanted"), step("right"), step("join", "left right")) == ["right"]
    assert driver.states() == {"left": "skipped", "right": "running", "join": "pending"}
    assert driver.run_through() == [["right"], ["join"]]
    assert driver.state() == "succeeded"


def test_a_step_after_a_skipped_one_runs_but_not_before_all_that_the_skipped_one_is_after(driver):
    assert driver.begin(step("a"), step("b", "a", when="`false`"), step("c", "b")) == ["a"]
    assert driver.run_through() == [["a"], ["c"]]


def test_a_workflow_whose_steps_are_all_skipped_succeeds(driver):
    assert driver.begin(step("a", when="fields.No"), approval("b", "a", when="fields.No")) == []
    assert (driver.state(), driver.desk.json("approvals")) == ("succeeded", [])


def test_a_join_after_an_empty_list_waits_for_the_other_branch_and_gets_the_empty_list(driver):
    assert driver.begin(LINES, step("other"), step("join", "read other"), Line=[]) == ["other"]
    assert driver.states()["read"] == "succeeded"
    assert driver.end("other") == ["join"]
    assert driver.fields("join")["read"] == []


def test_items_that_end_out_of_order_give_their_outputs_in_the_order_of_the_list(driver):
    driver.begin(LINES, step("join", "read"), output("All", "read[].N"), Line=[1, 2, 3])
    assert [driver.end(f"read {item}", N=item * 10) for item in (3, 1, 2)] == [[], [], ["join"]]
    assert driver.fields("join")["read"] == [{"N": 10}, {"N": 20}, {"N": 30}]
    driver.end("join")
    assert driver.run()["outputs"] == {"All": ["10", "20", "30"]}


def test_each_item_that_ends_makes_room_for_one_more(driver):
    assert driver.begin(step("read", for_each="fields.Line", parallel=2), Line=[1, 2, 3, 4]) == ["read 1", "read 2"]
    assert [driver.end(name) for name in ("read 2", "read 3", "read 4")] == [["read 3"], ["read 4"], []]
    assert (driver.state(), driver.end("read 1"), driver.state()) == ("running", [], "succeeded")


def test_by_default_a_hundred_items_run_at_a_time(driver):
    assert len(driver.begin(LINES, Line=list(range(101)))) == 100
    assert driver.end("read 7") == ["read 100"]


def test_equal_items_each_get_a_run(desk, driver):
    driver.deploy(workflow(LINES))
    desk.send(request("FLOW").replace(b"</Request>", b"<Line>a</Line>" * 3 + b"</Request>"))
    assert len({claim.submission_key for claim in desk.tick()}) == 3


@pytest.mark.parametrize("count", [1, 2])
def test_for_each_takes_one_line_of_an_xml_request_as_it_takes_two(driver, count):
    driver.deploy(workflow(LINES, step("join", "read", fields={"Count": "length(read)"})))
    lines = "".join(f"<Line><Item>{number}</Item><Sku>S{number}</Sku></Line>" for number in range(count))
    begun = driver.send(f"<Request><Identifier>FLOW</Identifier>{lines}</Request>".encode())
    assert [driver.fields(name)["Sku"] for name in begun] == ["S0", "S1"][:count]
    driver.end(*begun)
    assert driver.fields("join")["Count"] == count


def test_a_for_each_that_is_null_fails_the_step_and_says_why(driver):
    assert driver.begin(LINES, step("join", "read")) == []
    assert (driver.state(), driver.states()) == ("failed", {"read": "failed", "join": "pending"})
    assert 'step "read" failed: for_each "fields.Line" is null' in driver.reason()


def test_the_later_source_of_a_field_wins(driver):
    each = step("b", "a", for_each="fields.Rows", fields={"List": "'field'"})
    own = dict.fromkeys(("Own", "N", "Ref", "List"), "workflow")
    driver.begin(step("a"), each, Rows=[{"Ref": "item", "List": "item"}], **own)
    driver.end("a", N="output", Ref="output", List="output")
    assert driver.fields("b") == {"Own": "workflow", "N": "output", "Ref": "item", "List": "field"}


def test_a_name_that_two_predecessors_give_is_read_with_the_name_of_the_step(driver):
    join = worker("JOIN", parameters=[parameter(name, f"{name}/N", "dynamic") for name in "ab"])
    driver.begin(step("a"), step("b"), step("join", "a b"), beside=[join])
    driver.end("a", N=1, Ref="only a")
    driver.end("b", N=2)
    fields = driver.fields("join")
    assert (fields["a"]["N"], fields["b"]["N"], fields["Ref"], "N" in fields) == (1, 2, "only a", False)


def test_fields_come_only_from_direct_predecessors_but_an_expression_reads_any_earlier_step(driver):
    driver.begin(step("a"), step("b", "a"), step("c", "b", fields={"First": "a.Ref", "Was": "states.a"}))
    driver.end("a", Ref="r")
    driver.end("b", N=2)
    assert driver.fields("c") == {"N": 2, "First": "r", "Was": "succeeded"}


def test_a_field_or_an_output_that_is_null_is_left_out(driver):
    driver.begin(step("a", fields={"Gone": "fields.Absent"}), output("Gone", "a.Ref"), output("Kept", "a.N"))
    assert driver.fields("a") == {}
    driver.end("a", N=0)
    assert driver.run()["outputs"] == {"Kept": "0"}


def test_as_names_the_field_of_an_item_and_an_expression_reads_the_item(driver):
    read = step("read", for_each="fields.Line", as_="Row", fields={"Item": "item.Sku"})
    assert driver.begin(read, Line=[{"Sku": "x"}, {"Sku": "y"}], Other="kept") == ["read x", "read y"]
    assert driver.fields("read y") == {"Other": "kept", "Row": {"Sku": "y"}, "Item": "y"}


def test_an_item_gets_its_list_only_if_a_parameter_names_that_and_no_large_field_that_it_does_not_read(driver):
    whole = worker("WHOLE", parameters=[parameter("all", "Line", "dynamic"), parameter("text", "Text", "dynamic")])
    driver.begin(LINES, step("whole", for_each="fields.Line"), beside=[whole], Line=[1, 2], Text="x" * 5000)
    assert (driver.fields("read 1").keys(), driver.fields("whole 1").keys()) == ({"Item"}, {"Item", "Line", "Text"})


def test_outputs_keep_their_numbers_and_lists(driver):
    driver.begin(step("a"), step("b", "a", when="a.N > `9`", fields={"Sum": "sum(a.List)"}))
    assert driver.end("a", N=10, List=[0.1, 0.2]) == ["b"]
    assert driver.fields("b") == {"N": 10, "List": [Decimal("0.1"), Decimal("0.2")], "Sum": Decimal("0.3")}


def test_the_text_of_an_xml_request_counts_as_numbers_and_truth_values(driver):
    conditions = {"more": "fields.Sum > `9`", "less": "fields.Sum < `9`", "yes": "fields.Yes", "no": "fields.No"}
    driver.deploy(workflow(*(step(name, when=when) for name, when in conditions.items())))
    assert driver.send(request("FLOW", Sum=10, Yes="true", No="false")) == ["more", "yes"]


def test_an_expression_that_cannot_be_worked_out_fails_its_own_run_only(driver):
    assert driver.begin(step("a", fields={"Sum": "sum(fields.List)"}), List=["x"]) == []
    assert (driver.state(), 'step "a" failed' in driver.reason()) == ("failed", True)
    assert driver.start(List=[1]) == ["a"]


def test_a_wait_for_a_time_ends_at_that_time_and_not_before(driver):
    driver.begin(step("a"), wait("pause", "a", for_="PT1H"), step("b", "pause"))
    driver.tick(minutes=30)
    driver.end("a")
    assert driver.steps()["pause"]["waits_until"] == "2027-01-04T11:30:00+00:00"
    assert (driver.tick(minutes=59, seconds=59), driver.tick(seconds=1)) == ([], ["b"])


def test_a_run_keeps_its_graph_through_an_edit_and_the_next_run_takes_the_new_one(driver):
    driver.begin(step("a"), step("old", "a", fields={"Says": "'old'"}), output("Of", "'old'"))
    driver.deploy(workflow(step("new"), output("Of", "'new'")), worker("A"), worker("OLD"))
    assert (driver.start(), driver.end("a"), driver.fields("old")) == (["new"], ["old"], {"Says": "old"})
    driver.run_through()
    assert [run["outputs"] for run in driver.desk.runs("FLOW")] == [{"Of": "old"}, {"Of": "new"}]


def test_a_step_whose_orchestration_an_edit_has_removed_waits_until_it_is_back(driver):
    driver.begin(step("a"), step("b", "a"))
    driver.deploy(workflow(step("a")))
    assert driver.end("a") == []
    assert '"B" is removed' in driver.steps()["b"]["reason"]
    driver.deploy(workflow(step("a")), worker("B"))
    assert driver.tick() == ["b"]


def test_a_run_under_way_finishes_when_an_edit_replaces_its_workflow_with_a_call(driver):
    driver.begin(step("a"), step("b", "a"))
    driver.deploy(*map(worker, ("FLOW", "A", "B")))
    assert (driver.run_through(), driver.state()) == ([["a"], ["b"]], "succeeded")
