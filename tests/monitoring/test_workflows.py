"""What needs a person, `status` and the metrics, where there are workflows."""

import pytest

from orchestrator.model.runs import State
from orchestrator.monitoring import attention as module
from orchestrator.monitoring.attention import attention
from orchestrator.monitoring.gauges import gauges
from orchestrator.monitoring.health import Kind
from tests.support.api import Api, scrape
from tests.support.features import SERVER, calling
from tests.support.site import orchestration, request
from tests.support.waiting import until

WORK = SERVER, calling("A"), calling("B"), calling("UNDO")


def workflow(identifier, *steps, more=""):
    return orchestration(identifier, more, f"<workflow>{''.join(steps)}</workflow>")


def step(name, more=""):
    return f'<step name="{name.lower()}" starts="{name}" {more}/>'


def failed(desk):
    return [(group.identifier, group.count) for group in attention(desk.store, desk.catalog).failed]


def test_a_failed_step_is_listed_while_its_workflow_runs_and_then_the_workflow_stands_for_it(desk):
    desk.deploy(*WORK, workflow("FLOW", step("A"), step("B")))
    desk.cli("start", "FLOW")
    first, second = desk.tick()
    desk.finish([first], State.FAILED)
    assert failed(desk) == [("A", 1)]
    desk.finish([second])
    assert failed(desk) == [("FLOW", 1)]
    desk.cli("dismiss", 1)
    assert failed(desk) == []


def test_a_failure_that_its_workflow_has_gone_past_needs_nobody(desk):
    desk.deploy(*WORK, workflow("FLOW", step("A", 'on_failure="continue"'), '<wait name="rest" after="a" for="P1D"/>'))
    desk.cli("start", "FLOW")
    desk.finish(desk.tick(), State.FAILED)
    assert (desk.states(), failed(desk)) == (["running", "failed"], [])


def test_many_failed_items_do_not_hide_their_workflow_or_older_failures(desk, monkeypatch):
    monkeypatch.setattr(module, "MOST_RUNS", 3)
    desk.deploy(*WORK, workflow("FLOW", step("A", 'for_each="`[1, 2, 3, 4]`"')))
    desk.cli("start", "B")
    desk.cli("start", "FLOW")
    desk.finish(desk.tick(), State.FAILED)
    assert failed(desk) == [("FLOW", 1), ("B", 1)]


def test_a_workflow_that_waits_for_a_dismissed_failed_undo_still_needs_a_person(desk):
    inner = workflow("INNER", step("A", 'undo="UNDO"'), step("B", 'after="a"'))
    desk.deploy(*WORK, inner, workflow("OUTER", step("INNER")))
    desk.cli("start", "OUTER")
    for state in (State.SUCCEEDED, State.FAILED, State.FAILED):
        desk.finish(desk.tick(), state)

    def about_outer():
        return [each.reason for each in attention(desk.store, desk.catalog).others if each.subject == "run 1 of OUTER"]

    assert (failed(desk), about_outer()) == ([("INNER", 1)], [])
    desk.cli("dismiss", 2)
    assert about_outer() == ["it waits for run 2 of INNER, whose undo has failed; repair that run"]


def test_waiting_for_weeks_and_waiting_for_a_key_are_no_problems(desk):
    per_key = '<concurrency per="Customer">1</concurrency>'
    desk.deploy(*WORK, workflow("FLOW", '<wait name="paid" match="Customer"/>', more=per_key))
    for _ in range(2):
        desk.cli("start", "FLOW", "Customer=7")
    desk.tick()
    desk.tick(weeks=6)
    desk.join("later")
    found = gauges(desk.store, desk.catalog)
    assert (found.status.backlog["running"], found.status.backlog["queued"], found.overdue) == (1, 1, 0)
    assert [each for each in found.status.problems if each.kind is not Kind.ROLE] == []
    assert [(each.queued, each.running) for each in found.status.endpoints] == [(0, 0)]
    assert attention(desk.store, desk.catalog).is_empty


@pytest.mark.both_stores
def test_waiting_approvals_need_a_person_and_are_a_gauge_until_they_are_answered(local):
    asks = [workflow(name, '<approval name="review">Bill {Customer}?</approval>') for name in ("ASK", "IDLE")]
    api = Api(local, *WORK, *asks)
    local.send(request("ASK", Customer="7"))

    def waiting():
        return {key[1]: count for key, count in scrape(api).items() if key[0] == "orchestrator_waiting_approvals"}

    until(lambda: waiting() == {"ASK": 1, "IDLE": 0})
    found = api.get("attention")
    assert (found["waiting_approvals"], [each["question"] for each in found["approvals"]]) == (1, ["Bill 7?"])
    local.cli("approve", 1, "review")
    assert (waiting(), api.get("attention")["approvals"]) == ({"ASK": 0, "IDLE": 0}, [])
