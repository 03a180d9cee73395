"""A backlog of large messages neither fills a node's memory nor holds up its other writes."""

import time

from orchestrator.messaging import outbox
from orchestrator.messaging.posting import outgoing, post
from orchestrator.messaging.rabbitmq.backpressure import Backpressure
from orchestrator.model.messages import Message
from orchestrator.node.transport import broker_intake, queue_reader
from tests.support.site import orchestration, request, rest


def test_large_messages_are_read_and_committed_a_few_at_a_time(brokered, monkeypatch):
    accept, count, groups, waiting = queue_reader.accept_deliveries, Backpressure.count, [], [0]

    def slowly(tx, revision, consumer, fence, messages, read):
        groups.append(len(messages))
        time.sleep(0.03)
        return accept(tx, revision, consumer, fence, messages, read)

    def counted(backpressure, size):
        waiting.append(waiting[-1] + size)
        count(backpressure, size)

    monkeypatch.setattr(queue_reader, "accept_deliveries", slowly)
    monkeypatch.setattr(Backpressure, "count", counted)
    monkeypatch.setattr(broker_intake, "REVIEW_SECONDS", 1)
    brokered.serve(orchestration("JOB", rest())).stop()
    brokered.send(*(request(N=number, Text="x" * 300_000) for number in range(200)))
    brokered.serve()
    assert {run["state"] for run in brokered.ended(200)} == {"succeeded"}
    assert (max(groups), max(waiting) < 10_000_000) == (2, True)


def test_large_messages_in_one_queue_of_the_outbox_hold_up_no_other_queue(desk):
    desk.deploy(orchestration("JOB", rest()))
    with desk.store.write() as tx:
        post(tx, [outgoing(Message(queue, b"x" * size)) for queue, size in [("a", 300_000)] * 5 + [("b", 10)] * 2])
        assert [each.queue for each in outbox.oldest(tx, bool).values()] == ["a", "b", "b"]
