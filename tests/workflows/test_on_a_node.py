"""Workflows from end to end, with a daemon, real calls and real processes."""

import sys

from aiohttp import web

from tests.support.site import orchestration, parameter, request
from tests.support.waiting import is_running, until
from tests.support.workflows import output, step, with_workers, worker, workflow, xml_signal

TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def command(name, code, *parameters):
    return orchestration(
        name,
        f"<command><arg>{sys.executable}</arg><arg>-Sc</arg><arg>{code}</arg><parameters>{''.join(parameters)}</parameters></command>",
    )


def calls(server):
    return [f"{each.method} {each.path}" for each in list(server.received)]


def serve_the_example(site, server, shared):
    def answer(got):
        if got.path.startswith("/crm/meters"):
            return {"items": [{"id": f"{got.query['customer']}-{number}"} for number in (1, 2)]}
        if got.path == "/crm/readings":
            return {"id": f"R{got.json['meter']}", "kwh": 1500 if got.json["meter"].startswith("large") else 40.5}
        return {"number": f"I-{got.json['customer']}"} if got.path == "/crm/invoices" else None

    server.answer = answer
    text = (shared / "examples" / "workflows.xml").read_text()
    site.put(site.config.name, text.replace("http://127.0.0.1:9080", server.url))
    site.serve()


def waits_at(site, run_id, name):
    site.after_commits(
        lambda: (name, "waiting") in [(each["name"], each["state"]) for each in site.show(run_id)["steps"]]
    )


def test_the_example_bills_after_an_approval_and_ends_with_a_signal(site, server, shared):
    serve_the_example(site, server, shared)
    site.send(request("BILL", Customer="large"))
    site.reaches(1, "running")
    waits_at(site, 1, "review")
    assert [each["question"] for each in site.json("approvals")] == ["Bill large?"]
    site.cli("approve", 1, "review")
    waits_at(site, 1, "paid")
    site.send(xml_signal("paid", "BILL", Customer="large", Amount=80))
    assert site.reaches(1, "succeeded")["outputs"] == {"Invoice": "I-large"}
    assert calls(server) == ["GET /crm/meters?customer=large", *["POST /crm/readings"] * 2, "POST /crm/invoices"]
    assert server.received[-1].json == {"customer": "large", "kwh": 3000}


def test_the_example_takes_back_its_readings_after_a_refusal(local, server, shared):
    serve_the_example(local, server, shared)
    local.cli("start", "BILL", "Customer=large")
    waits_at(local, 1, "review")
    local.cli("refuse", 1, "review")
    local.reaches(1, "failed")
    assert sorted(calls(server)[3:]) == [f"DELETE /crm/readings/Rlarge-{number}" for number in (1, 2)]


def test_the_example_reminds_a_customer_who_does_not_pay(local, server, shared):
    serve_the_example(local, server, shared)
    local.cli("start", "BILL", "Customer=small")
    for name, days in (("paid", 30), ("grace", 3)):
        waits_at(local, 1, name)
        assert calls(server)[-1] == "POST /crm/invoices"
        local.clock.jump(days=days)
    local.reaches(1, "succeeded")
    assert (server.received[-2].json["kwh"], calls(server)[-1]) == (81, "POST /crm/reminders")


def test_a_traceparent_reaches_every_step_item_and_undo_and_the_reason_has_the_words_of_the_server(site, server):
    server.answer = lambda got: (
        web.Response(status=422, text="no such depot") if got.path == "/BAD" else {"N": 1, "Ref": "r", "List": [1, 2]}
    )
    inner = workflow(step("bad"), name="INNER")
    site.serve(
        *with_workers(workflow(step("a"), step("b", "a", for_each="a.List", undo="UN_B"), step("inner", "b")), inner)
    )
    site.send(request("FLOW"), **{"headers": {"traceparent": TRACE}} if site.rabbit else {"traceparent": TRACE})
    assert "no such depot" in site.reaches(1, "failed")["reason"]
    assert [each.path for each in server.received] == ["/A", "/B", "/B", "/BAD", "/UN_B", "/UN_B"]
    assert {each.headers["traceparent"] for each in server.received} == {TRACE}


def test_start_waits_for_a_workflow_and_exits_by_its_state_and_not_by_that_of_its_steps(local, server):
    server.answer = lambda got: 422
    lenient = workflow(step("a", on_failure="continue"), name="LENIENT")
    local.serve(*with_workers(workflow(step("a")), lenient))
    local.cli("start", "FLOW", "--wait", exit_code=1)
    local.cli("start", "LENIENT", "--wait")
    assert [run["state"] for run in local.runs()] == ["failed", "failed", "succeeded", "failed"]


def test_a_flow_reads_one_line_as_it_reads_two_and_a_command_gets_its_outputs(local):
    local.put("code.py", "def count(context):\n    return {'Lines': len(context.list('Line'))}\n")
    echo = command("ECHO", "import os; print(os.environ['LINES'])", parameter("LINES", "Lines", "dynamic", in_="env"))
    steps = step("count"), step("echo", "count"), output("Status", "echo.ExitStatus")
    local.serve(workflow(*steps), orchestration("COUNT", "<flow>code.py:count</flow>"), echo)
    local.send(
        *(request("FLOW").replace(b"</Request>", b"<Line>abc</Line>" * count + b"</Request>") for count in range(3))
    )
    assert [run["outputs"] for run in local.ended(3, "FLOW")] == [{"Status": "0"}] * 3
    logs = {run["parent_id"]: local.show(run["id"])["log"] for run in local.runs("ECHO")}
    assert logs == {1: "0", 2: "1", 3: "2"}


def test_cancelling_a_workflow_stops_its_command_and_then_undoes(local, server):
    server.answer = lambda got: {"N": 1, "Ref": "r", "List": []}
    slow = command("SLOW", "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(600)")
    local.serve(*with_workers(workflow(step("a", undo="UN_A"), step("slow", "a")), slow))
    local.cli("start", "FLOW")
    pid = until(lambda: (path := local.folder / "pid").exists() and path.read_text())
    local.cli("cancel", 1)
    local.reaches(1, "cancelled")
    assert (is_running(pid), calls(server)) == (False, ["POST /A", "POST /UN_A"])


def test_a_file_starts_a_workflow_whose_steps_know_the_file(local, server):
    server.answer = lambda got: {"N": 1, "Ref": "r", "List": []}
    local.put("in/go.flag", "1")
    load = worker("LOAD", parameters=[parameter("file", "File", "dynamic")])
    watch = '<on_file stable="PT0.1S" every="PT0.1S">in/*.flag</on_file>'
    local.serve(*with_workers(workflow(step("a"), step("load", "a"), more=watch), load))
    local.reaches(1, "succeeded")
    assert server.received[-1].json["file"].endswith("in/go.flag")
