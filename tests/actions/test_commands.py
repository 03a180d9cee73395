"""Commands: their arguments, their output, and scripts that cannot start."""

import asyncio
import json
import os
import signal
import sys
from datetime import timedelta

import pytest

from orchestrator.actions.command.task import CommandTask
from orchestrator.actions.processes.workers import Order, Workers
from tests.support.site import orchestration, parameter, request, rest
from tests.support.waiting import until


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


def test_a_command_does_not_get_the_password_of_the_store(local, monkeypatch):
    local.serve(orchestration("JOB", command("sh", "-c", "env > seen")))
    monkeypatch.setenv("ORCHESTRATOR_DB", "postgresql://batch:hunter2@db/jobs")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    monkeypatch.setenv("ORCHESTRATOR_BROKER", "amqp://broker/")
    local.send(request())
    until(lambda: local.count("state = 'succeeded'"))
    seen = (local.folder / "seen").read_text()
    assert ("hunter2" in seen, "amqp://broker/" in seen) == (False, True)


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


def test_a_worker_runs_one_command_after_another_until_one_leaves_a_process_running(local):
    tell = command("sh", "-c", "echo $PPID $OWN.")
    own = "<parameters>" + parameter("OWN", "mine", in_="env") + "</parameters>"
    local.serve(
        orchestration("TELL", tell),
        orchestration("OWN", command("sh", "-c", "echo $PPID $OWN.", more=own)),
        orchestration("LEAVE", command("sh", "-c", "(sleep 1; echo late) &amp; echo $PPID .")),
    )
    logs = [
        local.show(local.json("start", name, "--wait")[0]["id"])["log"].split()
        for name in ("OWN", "TELL", "LEAVE", "TELL")
    ]
    assert [log[1:] for log in logs] == [["mine."], ["."], ["."], ["."]]
    assert logs[0][0] == logs[1][0] == logs[2][0] != logs[3][0]


def test_a_command_succeeds_after_the_daemon_s_folder_was_moved(local, tmp_path, monkeypatch):
    (folder := tmp_path / "release").mkdir()
    monkeypatch.chdir(folder)
    local.serve(orchestration("JOB", command("true")))
    local.cli("start", "JOB", "--wait")
    folder.rename(tmp_path / "old release")
    assert local.json("start", "JOB", "--wait")[0]["state"] == "succeeded"


def test_a_command_goes_to_another_worker_if_its_own_is_killed_before_it_begins(local):
    local.serve(orchestration("JOB", command("sh", "-c", "echo $PPID | tee -a workers")))
    worker = int(local.show(local.json("start", "JOB", "--wait")[0]["id"])["log"])
    os.kill(worker, signal.SIGSTOP)
    local.cli("start", "JOB")
    local.reaches(2, "sending")
    os.kill(worker, signal.SIGKILL)
    assert [(run["state"], run["attempts"]) for run in local.ended(2)] == [("succeeded", 1)] * 2
    assert len((local.folder / "workers").read_text().split()) == 2
