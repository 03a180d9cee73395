"""What becomes of an attempt whose node has died, or whose outcome is not known."""

from orchestrator.model.runs import State
from orchestrator.node import rescue
from tests.support.site import endpoint, orchestration, parameter, request, rest

CONCURRENCY = 8
JOB = endpoint(f"<concurrency>{CONCURRENCY}</concurrency>") + orchestration(
    "JOB", rest(parameter("n", "N", "dynamic"), url="/jobs", attributes='endpoint="server"')
)


def test_a_dead_node_claims_nothing_and_cannot_settle_a_later_attempt(desk):
    desk.deploy(JOB)
    desk.send(request(N=1))
    first = desk.tick()
    desk.do(rescue.declare_dead, "node", beats=0)
    desk.cli("retry", 1)
    assert desk.claim() == []
    desk.join("other")
    desk.claim("other")
    desk.finish(first, State.FAILED)
    assert [(each["state"], each["owner"]) for each in desk.show(1)["history"]] == [
        ("failed", "node"),
        ("sending", "other"),
    ]


def test_a_late_success_stops_a_retry_that_has_not_begun(desk):
    desk.deploy(JOB)
    desk.send(request(N=1))
    first = desk.tick()
    desk.do(rescue.declare_dead, "node", beats=0)
    desk.cli("retry", 1)
    desk.finish(first)
    assert desk.states() == ["succeeded"]


def test_cancelling_the_retry_of_an_unknown_run_does_not_erase_the_doubt(desk):
    desk.deploy(JOB)
    desk.send(request(N=1))
    desk.finish(desk.tick(), State.UNKNOWN)
    desk.cli("retry", 1)
    desk.cli("cancel", 1)
    assert desk.states() == ["unknown"]
    assert 'Identifier ""' in desk.cli("retry", "--identifier", "", "--state", "unknown", exit_code=1).stderr
