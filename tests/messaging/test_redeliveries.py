"""A message without an id that is delivered again is never sent twice."""

from orchestrator.messaging.receipts import Fence, accept_deliveries
from orchestrator.model.messages import Message
from tests.support.site import REQUESTS, endpoint, orchestration, parameter, request, rest

CONCURRENCY = 8
JOB = endpoint(f"<concurrency>{CONCURRENCY}</concurrency>") + orchestration(
    "JOB", rest(parameter("n", "N", "dynamic"), url="/jobs", attributes='endpoint="server"')
)


NAMELESS = Message(REQUESTS, request(N=1))
AGAIN = NAMELESS.but(redelivered=True)


def deliver(desk, connection, *messages):
    fence = desk.do(accept_deliveries, connection, Fence(-1), messages)
    return desk.do(accept_deliveries, connection, fence, messages)


def test_twins_are_matched_one_to_one_and_never_sent_by_themselves(desk):
    desk.deploy(JOB)
    deliver(desk, "lost", NAMELESS, NAMELESS)
    deliver(desk, "new", AGAIN, AGAIN, AGAIN, NAMELESS, AGAIN.but(body=request(N=2)))
    assert desk.states() == ["queued", "queued", "unknown", "unknown", "queued", "queued", "queued"]
    assert [claim.run_id for claim in desk.claim()] == [1, 2, 5, 6, 7]


def test_a_connection_whose_message_went_to_another_cannot_commit_it_unchecked(desk):
    desk.deploy(JOB)
    stale = deliver(desk, "slow", NAMELESS.but(body=request(N=0)))
    deliver(desk, "other", AGAIN)
    assert not desk.do(accept_deliveries, "slow", stale, [NAMELESS]).was_passed
    assert len(desk.runs()) == 2
