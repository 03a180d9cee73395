"""Scripts that were written for Oracle's POM."""

from tests.support.api import PASSWORD, POM, Api
from tests.support.batches import WORK, adhoc, batch, cycle, hourly, job
from tests.support.site import endpoint, orchestration, parameter
from tests.support.waiting import until

ENGINE = f"{POM}/executionEngine/schedules/RSP"
CALLBACK = "<callback><url>${SERVER}/back</url></callback>"
RSP = batch(
    CALLBACK, cycle(job("A", external="FILE"), job("B", "A")), hourly(job("H"), flow="INTRADAY"), adhoc(job("X"))
)


def test_a_request_goes_through_error_to_completed_with_its_callbacks(site, server):
    api = Api(site, WORK, RSP)
    server.answer = lambda received: 500 if received.json.get("rerun") == "0" and received.json["job"] == "B" else None
    parameters = "callerId=XXX, correlationId=37,jobParams.B=-s20180101 -f Y"
    body = {
        "cycleName": "Nightly",
        "flowName": "Nightly",
        "requestType": "External Request",
        "requestParameters": parameters,
    }
    started = api.post(f"{ENGINE}/execution", body, status=200, headers={"Accept-Version": "16.0"})
    assert started == body | {"processName": None, "value": "1", "executionEngineInfo": "STARTED"}
    assert api.get(f"{ENGINE}/requests/1") == {
        "executionId": "1",
        "scheduleName": "RSP",
        "cycleName": "Nightly",
        "flowName": "Nightly",
        "processName": "ALL",
        "requestParameters": parameters,
        "status": "RUNNING",
    }
    told = [api.post(f"{POM}/schedules/RSP/external/jobs/{name}/status/COMPLETED") for name in ("NONE", "FILE", "FILE")]
    assert told == [{"value": "false"}, {"value": "true"}, {"value": "true"}]
    until(lambda: api.get(f"{ENGINE}/requests/1")["status"] == "ERROR")
    api.post("batches/RSP/jobs/B/actions/retry", {"comment": "mended"})
    until(lambda: api.get(f"{ENGINE}/requests/1")["status"] == "COMPLETED")
    site.ended(6)
    jobs, callbacks = ([each.json for each in server.received if each.path == path] for path in ("/jobs", "/back"))
    assert jobs[-1] == {"job": "B", "args": "-s20180101 -f Y", "date": str(site.clock.now().date()), "rerun": "1"}
    assert [each["status"] for each in callbacks] == ["COMPLETED", "ERROR", "COMPLETED"]
    assert callbacks[1] == {
        "callerId": "XXX",
        "correlationId": "37",
        "processName": "RSP_Nightly",
        "processExecutionId": "1",
        "activityName": "B",
        "activityExecutionId": str(site.runs("WORK")[1]["id"]),
        "status": "ERROR",
        "activityStatus": "ACTIVITY_FAILED",
    }


def test_an_ad_hoc_process_is_named_with_stray_spaces_and_wrong_names_are_refused(local):
    api = Api(local, WORK, RSP)
    body = {"cycleName": "Adhoc", "flowName": "Adhoc", "processName": " FIX "}
    assert "only in ad hoc mode" in api.post(f"{ENGINE}/execution", body, status=409)
    api("PUT", "batches/RSP/adhoc-mode", {"enabled": True})
    found = api.get(f"{ENGINE}/requests/{api.post(f'{ENGINE}/execution', body)['value']}")
    assert (found["flowName"], found["processName"]) == ("Adhoc", "FIX")
    assert "ad hoc mode is on" in api.post(f"{ENGINE}/execution", {"cycleName": "Nightly"}, status=409)
    assert "needs a processName" in api.post(f"{ENGINE}/execution", {"cycleName": "Adhoc"}, status=409)
    assert '"INTRADAY"?' in api.post(f"{ENGINE}/execution", {"cycleName": "Hourly", "flowName": "INTRADY"}, status=409)
    api.post(f"{ENGINE}/execution", {"cycleName": "Weekly"}, status=404)
    api.get(f"{ENGINE}/requests/2", status=404)


def test_our_own_preset_drives_this_api(local, server, monkeypatch):
    monkeypatch.setenv("POM_PASSWORD", PASSWORD)
    api = Api(local, WORK, RSP)
    call = (
        '<rest endpoint="pom" preset="oracle-pom"><schedule>RSP</schedule><cycleName>Hourly</cycleName>'
        f"<flowName>INTRADAY</flowName><parameters>{parameter('jobParams.H', '-f Y')}</parameters></rest>"
    )
    pom = endpoint('<auth type="basic" user="operator" secret="pom"/>', name="pom", url=api.url)
    local.edit(WORK, RSP, '<Secret name="pom" env="POM_PASSWORD"/>', pom, orchestration("REMOTE", call))
    [run] = local.json("start", "REMOTE", "--wait")
    assert (run["reason"], run["account"], server.received[0].json["args"]) == ("the job succeeded", "operator", "-f Y")
    assert run["user"] != "operator"
    assert local.runs("RSP.Hourly")[0]["user"] == "operator"
