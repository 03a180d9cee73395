"""What a request for a cycle carries, and calls that come late or twice."""

import pytest
from aiohttp import web

from orchestrator.model.fields import from_json
from tests.support.api import POM, Api
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job, overview, statuses
from tests.support.site import orchestration, parameter, request, rest
from tests.support.waiting import until

UNTRACKED = '<track enabled="false"/>'
SHIP = orchestration("SHIP", rest(parameter("store", "Store", "dynamic"), url="${SERVER}/ship", more=UNTRACKED))


@pytest.fixture
def floor(desk):
    return Floor(desk)


def fields(floor, name):
    return from_json(floor.at_work[name].fields_json)


def test_the_fields_of_a_request_reach_the_jobs_from_every_face(local, server):
    lead = rest(url="${SERVER}/lead", more=f'{UNTRACKED}<output name="Store">store</output>')
    parts = SHIP, orchestration("LEAD", lead, "<then>RSP.Hourly</then>"), batch(hourly(job("H", starts="SHIP")))
    server.answer = lambda received: web.json_response({"store": "then"})
    api = Api(local, *parts)
    local.send(request("RSP.Hourly", Store="queue"))
    local.cli("start", "RSP.Hourly", "Store=start")
    local.cli("batch", "start", "RSP", "Hourly", "--field", "Store=batch start")
    api.post("runs", {"identifier": "RSP.Hourly", "fields": {"Store": "runs"}})
    api.post("batches/RSP/requests", {"cycle": "Hourly", "fields": {"Store": "requests"}})
    local.cli("start", "LEAD")
    local.ended(6, "SHIP")
    stores = {each.json["store"] for each in server.received if each.path == "/ship"}
    assert stores == {"queue", "start", "batch start", "runs", "requests", "then"}


def test_a_jobs_own_fields_win_over_outputs_and_those_over_the_requests(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A"), job("B", "A", arguments="-b"))))
    desk.cli("start", "RSP.Nightly", "JobName=X", "Arguments=-r", "rows=0", "Site/Town=Leeds", "Flow=Nightly")
    floor.step()
    assert fields(floor, "A") == {"JobName": "A", "Arguments": "-r", "rows": "0", "Site": {"Town": "Leeds"}}
    floor.end("A", outputs={"rows": 7})
    assert fields(floor, "B") == {"JobName": "B", "Arguments": "-b", "rows": 7, "Site": {"Town": "Leeds"}}


def test_fields_outlast_a_refresh_a_retry_and_a_cancellation_but_not_their_pass(desk, floor):
    night = cycle(job("A", starts="SHIP"), job("B", "A", starts="SHIP"))
    desk.deploy(WORK, SHIP, batch(night, hourly(job("H"))))
    floor.do("start", "Hourly", "--field", "Region=North")
    floor.do("start", "--field", "Store=Leeds")
    desk.deploy(
        WORK, SHIP, batch(cycle(job("A", starts="SHIP"), job("B", "A", starts="SHIP"), job("C", "B")), hourly(job("H")))
    )
    assert (floor.do("refresh"), floor.end("H"), floor.fail("A"), floor.do("retry", "A")) == ([], ["A"], [], ["A"])
    assert fields(floor, "A")["Store"] == "Leeds"
    desk.cli("cancel", desk.runs("RSP.Nightly")[0]["id"])
    assert (floor.end("A"), floor.do("start", "--field", "Late=yes")) == ([], ["B"])
    assert fields(floor, "B") == {"JobName": "B", "Store": "Leeds", "Late": "yes"}
    assert (floor.run_through(), floor.do("start", "Hourly"), fields(floor, "H")) == (
        ["B", "C"],
        ["H"],
        {"JobName": "H"},
    )


def test_fields_outlast_a_restart(local, server):
    node = local.serve(SHIP, batch(cycle(job("A", starts="SHIP", external="FILE"))))
    local.send(request("RSP.Nightly", Store="Leeds"))
    until(lambda: overview(local)["flows"][0]["status"] == "RUNNING")
    node.stop()
    local.serve()
    local.cli("batch", "event", "RSP", "FILE")
    assert until(lambda: server.received)[0].json == {"store": "Leeds"}


def test_a_request_that_lacks_or_misspells_a_field_is_refused_before_any_job_runs(desk, floor):
    desk.deploy(WORK, SHIP, batch(cycle(job("A"), job("B", "A", starts="SHIP"))))
    assert "each request for the cycle must give it" in desk.cli("check").stderr
    assert 'the job B needs the field "Store"' in floor.refused("start")
    assert 'did you mean "Store"?' in floor.refused("start", "--field", "Stor=Leeds")
    assert 'did you mean "Flow"?' in floor.refused("start", "--field", "Store=Leeds", "--field", "Flwo=Nightly")
    assert (floor.do("skip", "B"), floor.do("start")) == ([], ["A"])


def test_a_python_flow_gets_a_field_that_only_resembles_one_of_the_cycles_own(desk, floor):
    desk.put("flows.py", "def go(context): return {'Store': 1}")
    graph = batch(cycle(job("A", starts="GO"), job("B", "A", starts="SHIP")))
    desk.deploy(SHIP, orchestration("GO", "<flow>flows.py:go</flow>"), graph)
    assert "BusinessDate" in floor.refused("start", "--field", "BusinesDate=2027-01-04")
    assert (floor.do("start", "--field", "BusinessUnit=7"), fields(floor, "A")["BusinessUnit"]) == (["A"], "7")


def test_arguments_for_a_job_of_another_flow_are_refused(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A")), hourly(job("H"))))
    assert "names no job of Hourly/Hourly" in floor.refused("start", "Hourly", "--parameters", "jobParams.A=-x")


def test_an_hourly_request_for_one_date_is_refused_at_once_if_it_would_wait_for_the_night(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A")), hourly(job("H"))))
    dated = "start", "Hourly", "--date", "2027-01-04"
    assert (floor.do(*dated), floor.do(*dated), floor.do("start")) == (["H"], [], [])
    assert "the day may turn before it can begin" in floor.refused(*dated)
    assert (floor.end("H"), floor.end("H")) == (["H"], ["A"])
    assert "ask without a date" in floor.refused(*dated)


def test_an_hourly_request_that_was_accepted_waits_while_no_day_is_open(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A")), hourly(job("H"))))
    assert (floor.do("start"), floor.do("start", "Hourly"), floor.do("close", "--force")) == (["A"], [], [])
    assert (floor.end("A"), floor.do("open")) == ([], ["H"])


def test_a_repeated_call_for_an_event_frees_no_job_of_the_next_night(local):
    api = Api(local, WORK, batch(cycle(job("A", external="FILE"))))
    first_day, pom = overview(local)["business_date"], f"{POM}/schedules/RSP/external/jobs/FILE/status/COMPLETED"
    api.post(pom)
    local.cli("batch", "start", "RSP", "--wait")
    assert api.post(pom) == {"value": "false"}
    assert "taken as a repeat" in api.post("batches/RSP/events/FILE", status=409)
    api.post("batches/RSP/events/FILE", {"business_date": first_day}, status=409)
    assert api.get("batches/RSP/jobs/A")["awaited_events"] == ["FILE"]
    for path in ("jobs/A/actions/skip", "close"):
        assert "was meant for" in api.post(
            f"batches/RSP/{path}", {"business_date": first_day, "force": True}, status=409
        )


def test_a_command_that_names_its_date_does_nothing_to_the_next_day(desk, floor):
    desk.deploy(WORK, batch(cycle(job("A", external="FILE"))))
    floor.do("start")
    floor.do("skip", "A", "--date", "2027-01-04")
    for command in (("skip", "A"), ("close", "--force")):
        assert "the day is now 2027-01-05" in floor.refused(*command, "--date", "2027-01-04")
    assert statuses(desk) == {"A": "Pending"}
