"""Whatever keeps work from going shows in `status`, on the first page, in a metric and as an alert's event."""

import pytest

from orchestrator.model.clock import Timing
from orchestrator.node import dispatcher
from tests.support import rabbit as rabbitmq
from tests.support.api import Api, scrape
from tests.support.installed import needs
from tests.support.site import Site, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import free_port, until

ALERT = '<Alert on="unhealthy endpoint_down" starts="TELL" at_most_every="PT0.1S"/>' + orchestration(
    "TELL", rest(parameter("text", "Reason", "dynamic"), url="${SERVER}/tell")
)
JOB = orchestration("JOB", rest())
SOONER = Timing(health_check_seconds=0.1, lasting_problem_seconds=0.5)


@pytest.fixture
def local(local):
    local.timing = SOONER
    return local


def is_shown_everywhere(api, server, kind, words):
    until(lambda: [each for each in api.site.status()["problems"] if each["kind"] == kind and words in each["reason"]])
    assert words in " ".join(api.site.cli("status").stdout.split())
    assert words in api.request("GET", "/").text
    assert scrape(api)["orchestrator_health_problems", kind] >= 1
    return until(lambda: [each for each in server.received if each.path == "/tell" and words in each.json["text"]])


@pytest.mark.faults
def test_a_memory_alarm_is_not_green(folder, server, tmp_path):
    needs(rabbitmq.programs(), rabbitmq.INSTALL)
    with rabbitmq.Rabbit(tmp_path) as rabbit:
        site = Site(folder, server.url, rabbit)
        site.timing = SOONER
        try:
            api = Api(site, ALERT, orchestration("TICK", scheduler(every="PT1H"), rest()))
            assert (site.status()["ready"], site.status()["problems"]) == (True, [])
            rabbit.control("set_vm_memory_high_watermark", "0")
            site.clock.jump(hours=1)
            assert is_shown_everywhere(api, server, "broker", "low on memory")
            assert not site.status()["ready"]
            rabbit.control("set_vm_memory_high_watermark", "0.4")
            assert site.ended(1, "TICK")[0]["state"] == "succeeded"
            until(lambda: site.status()["ready"] and not scrape(api)["orchestrator_health_problems", "broker"])
        finally:
            site.close()


def test_a_refused_login_to_the_broker_is_not_green(brokered, server, monkeypatch):
    brokered.timing = SOONER
    with monkeypatch.context() as patch:
        patch.setattr(brokered, "rabbit", type("Wrong", (), {"url": brokered.rabbit.url.replace(":guest", ":wrong")}))
        api = Api(brokered, ALERT)
    assert is_shown_everywhere(api, server, "broker", "ACCESS_REFUSED")
    assert not brokered.status()["ready"]


def test_runs_of_a_removed_orchestration_are_shown(local, server):
    local.serve(ALERT, JOB).stop()
    local.cli("start", "JOB")
    assert is_shown_everywhere(Api(local, ALERT), server, "orchestration", "bring it back")


@pytest.mark.parametrize("trigger", [scheduler(every="PT1H"), "<on_file>*.csv</on_file>"], ids=["timer", "file"])
def test_autotrigger_is_missed_once_it_has_something_to_do(local, server, trigger):
    local.serve(ALERT, only="flows")
    assert (local.status()["ready"], local.status()["problems"]) == (True, [])
    local.edit(ALERT, orchestration("JOB", trigger, rest()))
    until(lambda: [each for each in server.received if "no node runs autotrigger" in each.json["text"]])
    assert not local.status()["ready"]


def test_a_node_that_sends_no_jobs_is_not_enough_to_be_ready(local):
    local.serve(JOB, only="autotrigger")
    assert not local.status()["ready"]


def test_a_mail_server_that_is_away_is_shown(local, server):
    mail = (
        f"<url>smtp://127.0.0.1:{free_port()}</url><from>a@example.com</from><to>b@example.com</to><subject>s</subject>"
    )
    api = Api(local, ALERT, orchestration("JOB", f"<email>{mail}<body>b</body></email>"))
    local.send(request())
    assert is_shown_everywhere(api, server, "endpoint", "refused")


def test_polls_that_are_refused_raise_an_alert(local, server):
    server.answer = lambda got: 401 if got.method == "GET" else None
    track = "<job_id>jobId</job_id><track><url>/{job_id}</url><succeeded>done</succeeded></track>"
    api = Api(local, ALERT, endpoint(), orchestration("JOB", rest(url="/", more=track, attributes='endpoint="server"')))
    local.send(request())
    assert is_shown_everywhere(api, server, "endpoint", "check the credentials")


@pytest.mark.internal_errors
def test_a_dispatcher_that_keeps_failing_is_shown(local, monkeypatch):
    local.serve(JOB)
    with monkeypatch.context() as patch:
        patch.setattr(dispatcher, "claim_runs", lambda *_: 1 / 0)
        until(lambda: [each for each in local.status()["problems"] if "ZeroDivisionError" in each["reason"]])
    until(lambda: local.status()["problems"] == [])
