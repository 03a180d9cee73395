"""Commands, user exits and file arrivals."""

import asyncio
import json
import sys
import time
from datetime import timedelta

import pytest

from orchestrator.actions.command_task import CommandTask
from orchestrator.actions.processes.workers import Order, Workers
from tests.support.site import orchestration, parameter, request, rest
from tests.support.waiting import until
from tests.support.warehouse import FILES, OUT, import_


def command(*arguments, more="", attributes=""):
    return f"<command {attributes}>{''.join(f'<arg>{each}</arg>' for each in arguments)}{more}</command>"


def test_each_argument_is_passed_as_it_is_and_the_output_and_status_are_kept(local, monkeypatch):
    monkeypatch.setenv("OTHER", "not for commands")
    local.put("key", "hunter2-hunter2")
    script = (
        "import os,sys,json;print(json.dumps([*sys.argv[1:],os.environ['KEY'],os.getenv('OTHER'),os.getcwd()]));exit(3)"
    )
    values = parameter("name", "Name", "dynamic") + parameter("KEY", "key", "secret", in_="env")
    action = command(
        sys.executable, "-c", script, "{name}", "{due_date:%Y} {{name}} {}", more=f"<parameters>{values}</parameters>"
    )
    secrets = '<Secret name="key" file="key"/><Secret name="other" env="OTHER"/>'
    local.serve(secrets, orchestration("JOB", action), orchestration("NONE", command("tar czf x")))
    local.cli("start", "JOB", "Name=$(id); `id` * {x}", "--due", "2020-01-01", "--wait", exit_code=1)
    run = local.show(1)
    assert (run["state"], run["status"], run["reason"]) == ("failed", 3, "the command exited with status 3")
    assert json.loads(run["log"]) == ["$(id); `id` * {x}", "2020 {name} {}", "***", None, str(local.folder)]
    assert "its own <arg>" in local.json("start", "NONE", "--wait", exit_code=1)[0]["reason"]


@pytest.mark.parametrize(
    ("action", "said"),
    [
        (
            command("{p}", more=f"<parameters>{parameter('p', 'P', 'dynamic')}</parameters>"),
            "may not choose the program",
        ),
        (
            command("a", "{p}", more=f"<parameters>{parameter('p', 'key', 'secret')}</parameters>"),
            "give a secret <in>env</in>",
        ),
        (command("a", "{due_dat}"), 'did you mean "due_date"?'),
        (command("a") + rest(), "keep one of <command> and <rest>"),
        ("<flow>f.py:f</flow><after>f.py:f</after>", "there is none"),
        (command("a") + "<on_file>file-storage://none/in/*</on_file>", 'storage "none" is not declared'),
    ],
)
def test_check_names_what_is_wrong(local, action, said):
    local.put("f.py", "def f(context): ...")
    [problem] = local.problems('<Secret name="key" env="KEY"/>', orchestration("JOB", action))
    assert said in problem


def test_exits_run_before_and_after_and_a_failed_one_is_retried_without_the_action(local, server):
    local.put(
        "exits.py",
        "import os\n"
        "def before(context):\n    context.log.info('before', **context.fields)\n"
        "def after(context):\n    os.stat(context.parameters['flag'])\n "
        "   context.log.info('after', **context.fields)\n",
    )
    exits = (
        f"<before>exits.py:before</before><after>exits.py:after</after>"
        f"<parameters>{parameter('flag', local.folder / 'flag')}</parameters>"
    )
    action = rest(parameter("n", "N", "dynamic"), more='<output name="Job">jobId</output><track enabled="false"/>')
    local.serve(
        orchestration("JOB", action, exits, "<then>NEXT</then>"),
        orchestration("NEXT", rest(parameter("job", "Job", "dynamic"))),
    )
    local.send(request(N=5), reply_to="answers")
    assert [(run["step"], run["state"]) for run in local.ended(3)] == [
        ("before", "succeeded"),
        ("action", "succeeded"),
        ("after", "failed"),
    ]
    local.put("flag", "")
    local.cli("retry", 3)
    local.ended(4)
    assert [each.json for each in server.received] == [{"n": "5"}, {"job": "J1"}]
    assert (local.show(1)["log"], local.show(3)["log"]) == ("info: before N=5", "info: after N=5 Job=J1")
    assert [
        b"<State>failed" in local.take("answers")[2],
        b"<Job>J1" in local.take("answers")[2],
        local.take("answers"),
    ] == [True, True, None]


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_a_file_starts_one_run_once_it_has_stopped_growing_whatever_the_nodes(warehouse, local):
    warehouse.do("CREATE TABLE t (id integer)")
    parts = warehouse.parts, orchestration("JOB", f'<on_file stable="PT3S">{OUT}*.csv</on_file>', import_("*.csv"))
    first = local.serve(*parts)
    local.serve()
    path = warehouse.put("a [1].csv", "id\n")
    for number in range(10):
        with path.open("a") as file:
            file.write(f"{number}\n")
        time.sleep(0.4)
    [run] = local.ended()
    assert (run["fields"], run["outputs"]["Records"]) == ({"File": f"{OUT}a [1].csv"}, "10")
    first.stop()
    local.serve()
    warehouse.put("b.csv", "id\n10\n")
    assert [each["fields"]["File"][-5:] for each in local.ended(2)] == ["].csv", "b.csv"]


def test_a_command_gets_the_path_of_the_file_that_arrived(local):
    local.put("files/test_out/a.txt", "content")
    local.serve(
        FILES, orchestration("JOB", f'<on_file stable="PT0.1S">{OUT}*</on_file>', command("cat", "{file_path}"))
    )
    assert local.show(local.ended()[0]["id"])["log"] == "content"


def test_a_command_does_not_get_the_password_of_the_store(local, monkeypatch):
    local.serve(orchestration("JOB", command("sh", "-c", "env > seen")))
    monkeypatch.setenv("ORCHESTRATOR_DB", "postgresql://batch:hunter2@db/jobs")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    monkeypatch.setenv("ORCHESTRATOR_BROKER", "amqp://broker/")
    local.send(request())
    until(lambda: local.count("state = 'succeeded'"))
    seen = (local.folder / "seen").read_text()
    assert ("hunter2" in seen, "amqp://broker/" in seen) == (False, True)


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_the_import_of_a_file_that_arrived_waits_for_the_whole_of_its_manifest(warehouse, local):
    warehouse.do("CREATE TABLE t (i integer)")
    warehouse.put("a.csv", "i\n1\n")
    warehouse.put("a.manifest", '{"files": [{"na')
    arrivals = f'<on_file stable="PT0.1S">{OUT}*.csv</on_file>'
    local.serve(warehouse.parts, orchestration("JOB", arrivals, import_("*.csv", manifestOption="Y")))
    until(lambda: local.count("state = 'queued' AND reason LIKE '%waiting for a manifest%'"))
    warehouse.put("a.manifest", '{"files": [{"name": "a.csv", "records": 1}]}')
    assert local.ended()[0]["state"] == "succeeded"


def test_a_run_that_is_cancelled_during_its_first_exit_does_not_go_on_to_its_action(desk):
    desk.put("exits.py", "def check(context):\n    pass\n")
    desk.deploy(orchestration("JOB", "<before>exits.py:check</before>", rest()))
    desk.send(request())
    at_work = desk.tick()
    desk.cli("cancel", 1)
    desk.finish(at_work)
    assert (desk.claim(), desk.states()) == ([], ["cancelled"])


def test_a_command_does_not_start_once_its_node_has_lost_its_lease(tmp_path):
    async def run():
        workers, task = Workers(), CommandTask(("touch", "ran"), str(tmp_path), {}, (), (0,))
        outcome = await workers.run(Order(task, timedelta(seconds=30), "command", None, may_send=lambda: False))
        await workers.close()
        return outcome.state

    assert (asyncio.run(run()), list(tmp_path.iterdir())) == ("queued", [])


def script(site, text, name="job.sh", mode=0o755):
    site.put(name, text).chmod(mode)
    return f"./{name}"


def test_a_script_can_open_its_output_by_name_and_loses_none_of_it(local):
    lines = (
        "echo 1; echo 2 > /dev/stderr; echo 3 > /dev/stdout; echo 4 | tee /dev/stderr; echo 5 >> /dev/stderr; echo 6"
    )
    local.write(orchestration("JOB", command("sh", "-ec", lines)))
    local.spawn()
    local.cli("start", "JOB", "--wait")
    assert local.show(1)["log"].split() == list("1234456")


def test_a_script_that_cannot_start_is_explained_by_its_run_and_by_check(local):
    cases = [
        ("#!/bin/sh\r\ntouch ran\r\n", 0o755, "CRLF"),
        ("#!/bin/sh -e\r\ntouch ran\r\n", 0o755, "CRLF"),
        ("#!/usr/bin/env bash\r\ntouch ran\r\n", 0o755, "CRLF"),
        ("#!/opt/none/ksh\ntouch ran\n", 0o755, 'needs the interpreter "/opt/none/ksh"'),
        ("#!/usr/bin/env none-such\ntouch ran\n", 0o755, 'needs the interpreter "none-such"'),
        ("\ufeff#!/bin/sh\ntouch ran\n", 0o755, "without a BOM"),
        ("#!/bin/sh\ntouch ran\n".encode("utf-16"), 0o755, "without a BOM"),
        ("\n#!/bin/sh\ntouch ran\n", 0o755, "does not begin with a #! line"),
        ("#!/bin/sh\ntouch ran\n", 0o644, "chmod +x"),
    ]
    names = [script(local, text, f"{number}.sh", mode) for number, (text, mode, _) in enumerate(cases)]
    local.serve(*(orchestration(f"J{number}", command(name)) for number, name in enumerate(names)))
    local.send(*(request(f"J{number}") for number in range(len(cases))))
    for (*_, said), run, warning in zip(cases, local.ended(len(cases)), local.json("check"), strict=True):
        assert (run["state"], warning["severity"]) == ("failed", "warning")
        assert (said in run["reason"], run["reason"]) == (True, f"cannot run it: {warning['text']}")
    assert not (local.folder / "ran").exists()


def test_a_python_script_runs_in_spite_of_crlf_line_ends(local, tmp_path, monkeypatch):
    (tmp_path / "python3").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    name = script(local, "#!/usr/bin/env python3\r\nimport sys\r\nprint(sys.argv[1:], repr('''\r\n'''))\r\n")
    local.serve(orchestration("JOB", command(name, "a b")))
    local.cli("start", "JOB", "--wait")
    assert (local.show(1)["log"], local.json("check")) == ("['a b'] '\\n'", [])


def test_a_script_beside_the_configuration_is_not_reported_as_missing(local):
    script(local, "#!/bin/sh\n")
    local.serve(orchestration("JOB", command("job.sh")))
    assert "write ./job.sh" in local.json("start", "JOB", "--wait", exit_code=1)[0]["reason"]


def test_commands_and_flows_get_the_limit_on_open_files_that_the_daemon_was_started_with(local, monkeypatch):
    local.put("f.py", "import resource\ndef f(context): print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])")
    limit = command("sh", "-c", "ulimit -Sn; echo $ORCHESTRATOR_OPEN_FILES")
    local.serve(orchestration("JOB", limit), orchestration("FLOW", "<flow>f.py:f</flow>"))
    monkeypatch.setenv("ORCHESTRATOR_OPEN_FILES", "333")
    local.send(request(), request("FLOW"))
    assert [local.show(run["id"])["log"] for run in local.ended(2)] == ["333", "333"]


@pytest.mark.parametrize("kinds", [1, 12])
def test_commands_and_flows_wait_in_the_queue_while_the_node_has_too_few_open_files_for_them(local, kinds):
    waiting = "<arg>sh</arg><arg>-c</arg><arg>until [ -e go ]; do sleep 0.1; done</arg>"
    parts = [orchestration("J0", f'<command concurrency="64">{waiting}</command>')]
    for number in range(1, kinds):
        source = (
            f"import os, time\ndef f(_):\n  while not os.path.exists({str(local.folder / 'go')!r}): time.sleep(0.1)"
        )
        local.put(f"f{number}.py", source)
        parts.append(orchestration(f"J{number}", f"<flow>f{number}.py:f</flow>"))
    local.write(*parts)
    local.spawn(through=["prlimit", "--nofile=96:96"])
    local.send(*(request(f"J{number % kinds}") for number in range(36)))
    until(lambda: [each for each in local.status()["problems"] if each["subject"] == "open files"])
    until(lambda: (local.count("state = 'sending'"), local.count("state = 'queued'")) == (4, 32))
    local.put("go", "")
    assert {(run["state"], run["attempts"]) for run in local.ended(36)} == {("succeeded", 1)}
    assert ("Too many open files" in local.log, "store.unavailable" in local.log) == (False, False)
