"""The result that a Request asks for with `reply_to`."""

import json

import pytest
from lxml import etree

from tests.support.site import request
from tests.support.tracking import DONE, job, track
from tests.support.waiting import until

pytestmark = pytest.mark.both_stores
OUTPUT = '<output name="Report">report.url</output>'


def test_a_request_with_reply_to_gets_one_result_at_its_end(site, server):
    server.answer_in_turn(500, None, DONE | {"report": {"url": "r&1"}})
    site.serve(job(track() + OUTPUT, outside='<retry backoff="PT0.1S"/>'), "<!-- REPLIES.IN -->")
    if site.rabbit:
        site.rabbit.declare("REPLIES.IN")
    site.send(request(), reply_to="REPLIES.IN", correlation_id="c1")
    _, correlation_id, body = until(lambda: site.take("REPLIES.IN"))
    found = [etree.XML(body).findtext(path) for path in ("Identifier", "State", "JobId", "Outputs/Report")]
    assert (correlation_id, found) == ("c1", ["JOB", "succeeded", "J2", "r&1"])
    site.send(b'{"Identifier": "NONE"}', ids=["m2"], reply_to="REPLIES.IN", content_type="application/json")
    _, correlation_id, body = until(lambda: site.take("REPLIES.IN"))
    assert (correlation_id, json.loads(body)["State"]) == ("m2", "rejected")


def test_a_result_reaches_an_exclusive_queue_and_one_for_a_vanished_queue_holds_up_nothing(brokered, log):
    brokered.serve(job(""))
    brokered.send(request(), reply_to="amq.gen-gone")
    until(lambda: [entry for entry in log if entry["event"] == "result.dropped"])
    with brokered.rabbit.channel() as channel:
        queue = channel.queue_declare("", exclusive=True).method.queue
        brokered.send(request(), reply_to=queue)
        assert b"succeeded" in until(lambda: channel.basic_get(queue)[2])
    until(lambda: brokered.status()["queues"] == [])
