"""`init`, `demo` and the examples, as a newcomer meets them."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import requests
from click.testing import CliRunner

from orchestrator.cli import main
from tests.support.site import REPOSITORY, request
from tests.support.waiting import until


def test_init_writes_a_configuration_that_checks_and_runs_and_overwrites_nothing(local):
    assert "Created the store" in local.cli("init").stderr
    local.cli("check")
    assert [each["identifier"] for each in local.json("next")] == ["HELLO"]
    assert "already exists" in local.cli("init", exit_code=1).stderr
    assert "no node is alive" in local.cli("status").stderr
    local.serve()
    local.cli("start", "HELLO", "--wait")
    assert "info: hello" in local.cli("show", 1).stdout


def test_the_demo_signs_in_to_a_lively_console_and_shows_both_kinds_of_job_arriving(folder, tmp_path):
    output, command = tmp_path / "output", [sys.executable, "-m", "orchestrator", "demo"]
    with output.open("w") as file, subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as demo:
        try:
            link = until(lambda: re.search(r"(http://\S+)/sign-in\?token=\S+\n", output.read_text()))
            with requests.Session() as session:
                assert "What needs a person" in session.get(link[0].strip()).text
                until(lambda: "tablespace PRICES is full" in session.get(link[1]).text, pause=0.5)
                assert "DIM_ACCOUNT.NORTH" in session.get(f"{link[1]}/loads").text
            until(lambda: all(each in output.read_text() for each in ("timer.fired", "SOAP job", "REST job")))
        finally:
            demo.terminate()
    assert demo.returncode == 0, output.read_text()
    assert list(folder.iterdir()) == []


class Demo:
    def __init__(self, folder, output):
        self.config, self._output = folder / "config" / "orchestration.xml", output

    @property
    def printed(self):
        return self._output.read_text()

    def json(self, *arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json", "--config", str(self.config)])
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    def retraining(self, run_id, state):
        """Returns the run once it is in that state, with the states of its steps."""
        [run] = until(lambda: [each for each in self.json("show", run_id) if each["state"] == state], pause=0.2)
        return run, {step["name"]: step["state"] for step in run["steps"]}

    def approval(self):
        [waiting] = until(lambda: self.json("approvals"), pause=0.2)
        return waiting


@pytest.fixture
def demo(tmp_path):
    output, folder = tmp_path / "output", tmp_path / "demo"
    command = [sys.executable, "-m", "orchestrator", "demo", "--folder", folder]
    with output.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            until(lambda: "node.ready" in output.read_text(), seconds=60)
            yield Demo(folder, output)
        finally:
            process.terminate()


def test_the_demos_tour_scores_with_a_better_model_at_once_and_with_a_worse_one_once_it_is_approved(demo):
    start, listing, show, approve = re.findall(r"^  \S*orchestrator (.*)$", demo.printed, re.MULTILINE)[-4:]

    [better, *_] = demo.json(*shlex.split(start))
    run, states = demo.retraining(better["id"], "succeeded")
    assert (states["review"], states["score"]) == ("skipped", "succeeded")
    assert [*run["outputs"]] == ["Model"]
    assert f"line-health-scoring Line=press Model={run['outputs']['Model']}" in demo.printed

    waiting = demo.approval()
    assert demo.json(listing) == [waiting]
    assert "paint shop has an accuracy of 0.87, and the last had 0.91" in waiting["question"]
    assert demo.json(*show.replace("RUN", str(waiting["run_id"])).split())[0]["state"] == "running"
    assert "line-health-scoring Line=paint shop" not in demo.printed

    demo.json(*approve.replace("RUN", str(waiting["run_id"])).split())
    run, states = demo.retraining(waiting["run_id"], "succeeded")
    assert set(states.values()) == {"succeeded"}
    assert [*run["outputs"]] == ["Model", "ApprovedBy"]
    assert f"line-health-scoring Line=paint shop Model={run['outputs']['Model']}" in demo.printed


def test_the_demo_scores_nothing_with_a_refused_model_and_drops_its_data(demo):
    run_id = demo.approval()["run_id"]
    demo.json("refuse", run_id, "review")
    _, states = demo.retraining(run_id, "failed")
    assert (states["review"], states["score"]) == ("failed", "pending")
    assert "DELETE /plant/datasets/paint-shop-" in demo.printed
    assert "line-health-scoring Line=paint shop" not in demo.printed


def test_check_warns_of_nothing_in_the_example_but_its_stand_in_for_the_servers_wsdl(local):
    local.config = REPOSITORY / "config" / "orchestration.xml"
    assert [each["text"].partition(",")[0] for each in local.json("check")] == ["the bundled WSDL is in use"]


def test_every_stock_feature_fires_and_succeeds(local, server, monkeypatch):
    monkeypatch.setenv("JOB_SERVER", server.url)
    for name in ("config", "flows"):
        shutil.copytree(REPOSITORY / name, local.folder / name, ignore=shutil.ignore_patterns(".*"))
    local.config = local.folder / "config" / "orchestration.xml"
    local.clock.set("2027-01-04T00:00")
    local.serve()
    local.clock.set("2027-01-04T06:00")
    stock = {each["identifier"] for each in local.json("next")} - {"SCORING", "READINGS"}
    assert len(stock) == 11
    for identifier in stock:
        assert {run["state"] for run in local.ended(1, identifier)} == {"succeeded"}
    [warranty] = [each for each in list(server.received) if b"PMQ/warranty" in each.body]
    assert warranty.spss_parameters == {"RunDate": "2027-01-04", "Plant": "ALL"}


def test_the_example_of_timers_and_requests_runs_as_its_comments_say(site, server, shared, monkeypatch):
    monkeypatch.setenv("JOB_SERVER", server.url)
    site.put("orchestration.xml", (shared / "examples" / "2-timers-and-requests.xml").read_bytes())
    site.put("flows/invoices.py", (shared / "examples" / "flows" / "invoices.py").read_bytes())
    site.clock.set("2027-01-04T00:50")
    site.serve()
    site.clock.set("2027-01-04T03:00:30")
    assert until(lambda: site.take("PMQ.WARRANTY.TIMER.IN"))[0] == "WTIMER@2027-01-04T02:30:00Z"
    site.send(request("WTIMER", StartDate="2014-02-02"), request("PARAMETRIC"), queue="PMQ.JOBINTEGRATION.IN")
    assert "disabled" in site.rejected()[0]["reason"]
    assert {run["identifier"] for run in site.ended(6) if run["state"] == "succeeded"} == {
        "HSTRAINING",
        "WTIMER",
        "INVOICE",
    }
    soap = {each.xml.findtext(".//{*}jobLocationURI"): each for each in server.received if b"submitJob" in each.body}
    assert soap["spsscr:///PMQ/health-score-training"].spss_parameters == {"Region": "EU"}
    assert soap["spsscr:///PMQ/health-score-training"].xml.findtext(".//{*}notificationEnabled") == "true"
    assert soap["spsscr:///PMQ/warranty"].spss_parameters == {"RunDate": "2014-02-02", "Plant": "ALL"}
    invoice = {"options": {"priority": 5}, "day": "20270103"}
    assert {each.path: each.json for each in server.received if "billing" in each.path} == {
        "/billing/accounts/A-100/jobs": invoice,
        "/billing/accounts/A-200/jobs": invoice,
    }
