"""Each preset against a server that answers in the vendor's shapes."""

from aiohttp import web

from tests.support.job_server import xml_response
from tests.support.site import endpoint, orchestration, parameter
from tests.support.waiting import until

FAST = '<track every="PT0.05S"/>'
OWN = f"<parameters>{parameter('A', '1')}{parameter('B', 'B', 'dynamic')}</parameters>"


def preset(name, settings, tag="rest"):
    return orchestration("JOB", f'<{tag} preset="{name}"><url>${{SERVER}}/</url>{settings}{OWN}{FAST}</{tag}>')


def run(site, *fields):
    site.cli("start", "JOB", *(fields or ["B=2"]))
    return site.ended()[-1]


def test_spss_over_rest_where_ended_alone_is_not_success(local, server):
    local.serve(
        preset("spss", "<jobLocationURI>spsscr:///A/job</jobLocationURI><notificationEnabled>1</notificationEnabled>")
    )
    for success, state in (("true", "succeeded"), (True, "succeeded"), ("false", "failed"), (None, "failed")):
        server.answer_in_turn(
            web.Response(text="The job was submitted. The execution ID is 0a-1"),
            {"executionState": "RUNNING"},
            {"executionState": "ENDED", "executionSuccess": success},
        )
        assert run(local)["state"] == state
    submission, poll = server.received[:2]
    assert (submission.path, poll.path) == (
        "/process/rest/job/submitJobWithOptions",
        "/process/rest/job/getExecutionDetails?executionID=0a-1",
    )
    options = {
        "setNotificationEnabled": "true",
        "jobParameterValue": [{"Name": "A", "Value": "1"}, {"Name": "B", "Value": "2"}],
    }
    assert submission.json == {"jobLocationURI": "spsscr:///A/job", "jobOptions": options}


def test_spss_over_soap_tracks_and_cancels(local, server):
    local.serve(preset("spss", "<jobLocationURI>j</jobLocationURI>", "webservice"))
    assert run(local)["state"] == "succeeded"
    server.answer_in_turn(None, xml_response('<d executionState="ENDED" executionSuccess="false"/>'))
    assert run(local)["reason"] == "the job failed: ENDED"
    server.answer = lambda got: (
        None if b"submitJob" in got.body else xml_response("<executionState>RUNNING</executionState>")
    )
    local.cli("start", "JOB", "B=2")
    job_id = local.reaches(3, "running")["job_id"]
    local.cli("cancel", 3)
    local.reaches(3, "cancelled")
    assert [each.xml.findtext(".//{*}executionID") for each in server.received if b"cancelExecution" in each.body] == [
        job_id
    ]
    assert {
        each.xml.findtext("{*}Header/{http://xml.spss.com/ws/headers}client-accept-language")
        for each in server.received
    } == {"en-US"}


def test_oracle_pom_where_error_is_not_final(local, server):
    status = "ERROR"
    server.answer = lambda got: {"value": "42"} if got.method == "POST" else {"status": status}
    local.serve(preset("oracle-pom", "<schedule>RSP</schedule><cycleName>Nightly</cycleName>"))
    local.cli("start", "JOB", "B=-s2018 -f Y")
    until(lambda: local.runs()[0]["reason"] == "the job has not ended: ERROR")
    status = "COMPLETED"
    local.reaches(1, "succeeded")
    submission, poll = server.received[:2]
    base = "/ProcessServices/services/private/executionEngine/schedules/RSP"
    assert (submission.path, poll.path, poll.headers["Accept-Version"]) == (
        f"{base}/execution",
        f"{base}/requests/42",
        "16.0",
    )
    assert submission.json == {
        "cycleName": "Nightly",
        "flowName": "Nightly",
        "requestType": "External Request",
        "requestParameters": "A=1,B=-s2018 -f Y",
    }
    assert "cannot be carried in requestParameters" in run(local, "B=x,C=3")["reason"]


def test_oracle_utilities_where_ended_may_mean_failed(local, server):
    local.serve(preset("oracle-utilities", "<batchControl>CM-EXTR</batchControl><threadCount>2</threadCount>"))
    for job, code, state in (("ED  ", 40, "succeeded"), ("ED", "30", "failed"), ("CA ", None, "failed")):
        server.answer_in_turn(
            {"F1SubmitJob": {"jobDetails": {"batchJobId": "77"}}},
            {"jobDetails": {"batchJobStatus": "ST", "runStatus": 30}},
            {"jobDetails": {"batchJobStatus": job, "runStatus": code}},
        )
        assert run(local)["state"] == state
    extra = [
        {"batchParameterName": "A", "batchParameterValue": "1"},
        {"batchParameterName": "B", "batchParameterValue": "2"},
    ]
    details = {"batchControl": "CM-EXTR", "threadCount": 2, "batchJobExtraParameter": extra}
    assert server.received[0].json == {"F1SubmitJob": {"jobDetails": details}}
    assert [each.path for each in server.received[1:3]] == ["/rest/apis/common/batch/batchJobSubmission/77"] * 2


def test_oracle_utilities_reads_every_status_in_the_shape_of_oracles_reference(local, server):
    def details(job, code):
        return {"F1-GetBatchJobDetails": {"batchJobId": "77", "jobStatus": f"{job}  "} | code}

    def status(code):
        return {"runStatus": f"{code}  "}

    unfinished = [details("PD", {}), details("ED", {}), details("ED", status(20))]
    unfinished += [details(job, status(code)) for job in ("ST", "PC") for code in (20, 30, 40, 50)]
    local.serve(preset("oracle-utilities", "<batchControl>CM-EXTR</batchControl>"))
    for last, reason in (
        (details("ED", status(40)), "the job succeeded"),
        (details("ED", status(30)), "the job failed: ED, run status 30"),
        (details("ED", status(50)), "the job failed: ED, run status 50"),
        (details("CA", {}), "the job failed: CA"),
    ):
        server.received.clear()
        server.answer_in_turn({"F1SubmitJob": {"jobDetails": {"batchJobId": "77"}}}, *unfinished, last)
        said = " ".join(run(local)["reason"].split()).replace(" ,", ",")
        assert (said, len(server.received)) == (reason, len(unfinished) + 2)
        unfinished = []


def test_whatever_a_preset_sets_can_be_overridden(local):
    own = f"""<rest preset="oracle-pom" endpoint="server"><url whole="true">/other</url>
        <schedule>S</schedule><cycleName>Adhoc</cycleName><processName>P</processName><track enabled="false"/>
        <parameters into="">
          {parameter("requestType", "Mine")}{parameter("Accept-Version", "19.0", in_="header")}
        </parameters></rest>"""
    local.write(endpoint(url="http://127.0.0.1:9/base"), orchestration("JOB", own))
    shown = local.preview()
    assert (shown["url"], shown["headers"]["Accept-Version"]) == ("http://127.0.0.1:9/base/other", "19.0")
    assert shown["body"] == '{"cycleName":"Adhoc","flowName":"Adhoc","processName":"P","requestType":"Mine"}'
