"""One message or queue that the broker refuses holds up no other, and none is lost."""

from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pika
import pytest

from orchestrator.node.transport import broker_intake, queue_reader
from orchestrator.timers import lost_firings
from tests.support import rabbit as rabbitmq
from tests.support.installed import needs
from tests.support.site import REQUESTS, Site, orchestration, parameter, request, rest, scheduler
from tests.support.snapshots import on_hold, snapshot
from tests.support.waiting import until

TIMERS = "orchestrator.timers"
JOB = orchestration("JOB", rest(parameter("n", "N", "dynamic"), more='<output name="Echo">echo</output>'))
TICK = orchestration("TICK", scheduler(every="PT1H"), rest(url="${SERVER}/tick"))
STREAM = {"x-queue-type": "stream"}


def numbers(server):
    return sorted(int(each.json["n"]) for each in server.received if each.path == "/jobs")


def send(site, some, **options):
    site.send(*(request(N=number) for number in some), ids=[None] * len(some), **options)


def problems(site):
    return {each["subject"]: each["reason"] for each in site.status()["problems"]}


@contextmanager
def taking(rabbit, queue, **options):
    """Another program consumes the queue."""
    rabbit.declare(queue)
    with rabbit.channel() as channel:
        channel.basic_consume(queue, lambda *_: None, **options)
        yield


def test_a_result_that_is_too_large_is_set_aside_and_can_be_sent_again(folder, server, tmp_path):
    needs(rabbitmq.programs(), rabbitmq.INSTALL)
    server.answer = lambda got: {"echo": "x" * int(got.json["n"])} if got.path == "/jobs" else None
    with rabbitmq.Rabbit(tmp_path, "max_message_size = 4096") as rabbit:
        site = Site(folder, server.url, rabbit)
        try:
            rabbit.declare("ANSWERS")
            site.serve(JOB, TICK)
            site.send(*(request(N=size) for size in (1, 5000, 2)), ids=["a", "b", "c"], reply_to="ANSWERS")
            [refused] = site.rejected()
            assert (refused["queue"], "max size 4096" in refused["reason"]) == ("ANSWERS", True)
            site.clock.jump(hours=1)
            assert site.ended(1, "TICK")[0]["state"] == "succeeded"
            site.cli("rejected", "replay", refused["id"], "--with", site.put("short.xml", "<Result/>"))
            until(lambda: rabbit.depth("ANSWERS") == 3)
            assert sorted(site.take("ANSWERS")[1] for _ in range(3)) == ["a", "b", "c"]
            assert (len(site.runs("JOB")), site.json("rejected", "list")) == (3, [])
        finally:
            site.close()


def test_results_over_which_the_broker_closes_the_connection_hold_up_no_timer(brokered):
    brokered.rabbit.declare("ANSWERS.IN")
    brokered.serve(JOB, TICK, "<!-- ANSWERS.IN -->")
    for number in range(5):
        brokered.send(request(N=number), reply_to=f"amq.rabbitmq.reply-to.abc{number}.def")
    brokered.send(request(N=9), reply_to="ANSWERS.IN")
    brokered.clock.jump(hours=1)
    assert brokered.ended(1, "TICK")[0]["state"] == "succeeded"
    until(lambda: brokered.status()["queues"] == [] and len(brokered.ended(7)) == 7)
    assert (len(brokered.rejected(5)), brokered.rabbit.depth("ANSWERS.IN")) == (5, 1)
    until(lambda: problems(brokered) == {})


def test_a_direct_reply_reaches_its_asker(brokered, log):
    brokered.serve(JOB)
    with brokered.rabbit.channel() as channel:
        replies = channel.consume("amq.rabbitmq.reply-to", auto_ack=True, inactivity_timeout=0.05)
        next(replies)
        channel.basic_publish("", REQUESTS, request(N=1), pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
        assert b"<State>succeeded</State>" in until(lambda: next(replies)[2])
    until(lambda: brokered.status()["queues"] == [])
    assert "result.dropped" not in {entry["event"] for entry in log}


def test_a_queue_that_cannot_be_consumed_costs_the_others_no_delivery(brokered, server):
    brokered.rabbit.declare(REQUESTS, **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    send(brokered, range(1500))
    with taking(brokered.rabbit, TIMERS, exclusive=True):
        brokered.serve(JOB, TICK)
        assert "exclusive" in until(lambda: problems(brokered).get(f"queue {TIMERS}"))
        until(lambda: len(server.received) >= 1500)
    until(lambda: problems(brokered) == {})
    assert (numbers(server), len(brokered.runs())) == (list(range(1500)), 1500)


def test_a_queue_that_may_not_be_read_costs_the_others_no_delivery(brokered, server):
    rabbit = brokered.rabbit
    rabbit.declare(REQUESTS, **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    send(brokered, range(500))
    permit = partial(rabbit.control, "set_permissions", "guest")
    permit(".*", ".*", f"^{REQUESTS}$")
    try:
        brokered.serve(JOB, TICK)
        assert "ACCESS_REFUSED" in until(lambda: problems(brokered).get(f"queue {TIMERS}"))
        brokered.ended(500)
    finally:
        permit(".*", ".*", ".*")
    assert (numbers(server), len(brokered.runs())) == (list(range(500)), 500)


def test_a_stream_is_read_from_its_beginning_and_once_by_several_nodes_and_across_restarts(brokered, server):
    brokered.rabbit.declare(REQUESTS, **STREAM)
    publish_confirmed(brokered, range(700))
    nodes = [brokered.serve(JOB), brokered.serve()]
    publish_confirmed(brokered, range(700, 710))
    brokered.ended(710)
    for node in nodes:
        node.stop()
    publish_confirmed(brokered, range(710, 720))
    brokered.serve()
    brokered.ended(720)
    assert numbers(server) == list(range(720))


def declare_again(site, some, **arguments):
    site.rabbit.delete(REQUESTS)
    site.rabbit.declare(REQUESTS, **STREAM, **arguments)
    publish_confirmed(site, some)


@pytest.mark.parametrize("second", [[20, 21], [0, *range(20, 50)]], ids=["shorter", "with the same first Request"])
def test_a_stream_that_was_declared_again_is_read_from_its_beginning(brokered, server, second):
    sent = []
    for some in (range(20), second):
        declare_again(brokered, some)
        node = brokered.serve(JOB)
        brokered.ended(len(sent := [*sent, *some]))
        node.stop()
    assert numbers(server) == sorted(sent)


def test_a_stream_that_begins_as_before_and_is_shorter_is_shown_until_it_is_known_to_be_new(
    brokered, server, monkeypatch
):
    monkeypatch.setattr(queue_reader, "_LAGGING_SECONDS", 0.2)
    declare_again(brokered, range(5))
    node = brokered.serve(JOB)
    brokered.ended(5)
    node.stop()
    declare_again(brokered, [0, 10])
    brokered.serve()
    assert "lacks offset 4" in until(lambda: problems(brokered).get(f"queue {REQUESTS}"))
    publish_confirmed(brokered, [11, 12, 13])
    brokered.ended(10)
    assert numbers(server) == [0, 0, 1, 2, 3, 4, 10, 11, 12, 13]
    until(lambda: problems(brokered) == {})


def test_a_stream_of_many_segments_raises_no_alarm(brokered, server):
    declare_again(brokered, range(300), **{"x-stream-max-segment-size-bytes": 2000})
    brokered.serve(JOB)
    brokered.ended(300)
    assert (numbers(server), brokered.json("rejected", "list")) == (list(range(300)), [])


def test_what_a_stream_drops_while_it_is_being_read_is_shown(brokered, server):
    declare_again(brokered, [0], **{"x-stream-max-segment-size-bytes": 2000, "x-max-length-bytes": 10_000})
    brokered.serve(JOB)
    brokered.ended()
    with brokered.store.write():  # The node can acknowledge nothing meanwhile.
        publish_confirmed(brokered, range(1, 1200))
    until(lambda: numbers(server)[-1] == 1199)
    brokered.ended()
    assert len(set(numbers(server))) == len(numbers(server)) < 1200
    assert "before they were read" in brokered.rejected()[0]["reason"]


def test_what_a_stream_drops_before_its_first_message_is_read_is_shown(brokered, server):
    declare_again(brokered, range(300), **{"x-stream-max-segment-size-bytes": 2000, "x-max-length-bytes": 10_000})
    brokered.serve(JOB)
    assert "the offsets 0 to" in until(lambda: brokered.json("rejected", "list"))[0]["reason"]


def test_a_stream_is_read_again_when_the_store_goes_back_and_each_request_runs_once(brokered, server):
    declare_again(brokered, [0])
    node = brokered.serve(JOB)
    brokered.ended(1)
    restore = snapshot(brokered.db)
    publish_confirmed(brokered, [1, 2])
    brokered.ended(3)
    brokered.cli("pause", "JOB")
    publish_confirmed(brokered, [3])
    until(lambda: brokered.runs("--state", "queued"))
    restore()
    on_hold(brokered)
    for name in ("backup", "JOB"):
        brokered.cli("resume", name)
    until(lambda: len(server.received) == 4)
    node.stop()
    brokered.serve()
    publish_confirmed(brokered, [4])
    brokered.ended(5)
    assert numbers(server) == [0, 1, 2, 3, 4]


def publish_confirmed(site, some):
    """A stream takes no transactions."""
    with site.rabbit.channel() as channel:
        channel.confirm_delivery()
        for number in some:
            channel.basic_publish("", REQUESTS, request(N=number))


@pytest.mark.parametrize("value", [b"\xff\xfe\x00id", b"a\0b", rb"\xff", bytes(range(1, 256))])
@pytest.mark.parametrize("given_as", ["correlation_id", "message_id"])
def test_a_binary_id_comes_back_byte_for_byte(brokered, value, given_as):
    brokered.rabbit.declare("ANSWERS.IN")
    brokered.serve(JOB, "<!-- ANSWERS.IN -->")
    with brokered.rabbit.channel() as channel:
        channel.basic_publish(
            "", REQUESTS, request(N=1), pika.BasicProperties(reply_to="ANSWERS.IN", **{given_as: value})
        )
    returned = until(lambda: brokered.take("ANSWERS.IN"))[1]
    assert (returned if isinstance(returned, bytes) else returned.encode()) == value


def test_a_message_whose_headers_cannot_be_decoded_is_kept_as_a_rejection(brokered, monkeypatch):
    headers = {}
    for _ in range(40):
        headers = {"deeper": headers}
    brokered.rabbit.declare(REQUESTS)
    with monkeypatch.context() as patch:
        patch.setattr("pika.data._MAX_FIELD_NESTING_DEPTH", 100)  # Other publishers have no such limit.
        brokered.send(request(N=1), headers=headers)
    brokered.serve(JOB)
    [rejection] = brokered.rejected()
    assert ("headers are nested" in rejection["reason"], rejection["body"]) == (True, request(N=1).decode())


def test_a_firing_that_vanishes_from_its_queue_still_runs_once(brokered, server, log, monkeypatch):
    for module in (lost_firings, broker_intake):
        monkeypatch.setattr(module, "RETURN_WITHIN", timedelta(seconds=1))
    brokered.serve(JOB, TICK, only="autotrigger")
    brokered.clock.jump(hours=1)
    until(lambda: [entry for entry in log if entry["event"] == "timer.fired"] and not brokered.status()["queues"])
    message_id, _, body = until(lambda: brokered.take(TIMERS))
    brokered.serve(only="flows")
    assert [run["state"] for run in brokered.ended()] == ["succeeded"]
    assert "timer.recovered" in {entry["event"] for entry in log}
    brokered.send(body, request(N=1), queue=TIMERS, ids=[message_id, "after it"])
    assert [run["identifier"] for run in brokered.ended(2)] == ["TICK", "JOB"]


def test_a_firing_that_vanished_does_not_run_after_a_newer_one(brokered, server, log, monkeypatch):
    brokered.serve(JOB, TICK, only="autotrigger")
    brokered.clock.jump(hours=1)
    until(lambda: [entry for entry in log if entry["event"] == "timer.fired"] and not brokered.status()["queues"])
    until(lambda: brokered.take(TIMERS))
    brokered.serve(only="flows")
    brokered.clock.jump(hours=1)
    brokered.ended()
    monkeypatch.setattr(broker_intake, "RETURN_WITHIN", timedelta(seconds=1))
    assert [run["state"] for run in brokered.ended(2)] == ["succeeded", "skipped"]
