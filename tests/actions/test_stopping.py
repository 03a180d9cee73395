"""Stopping commands and flows: all of their processes, with grace, and nothing else."""

import os
import shlex
import shutil
import signal
import sys
import textwrap
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.batches import batch, cycle, job, statuses
from tests.support.site import orchestration, request
from tests.support.waiting import is_running, until

TIDY = "trap 'echo tidying; sleep 0.2; touch tidied; exit {status}' TERM\ntouch ready\nsleep 600 & wait"
STUBBORN = "trap '' TERM\necho $$ > ready\nwhile :; do sleep 0.1; done"


def shell(site, text, *more, attributes="", name="JOB"):
    site.put(f"{name}.sh", textwrap.dedent(text))
    return orchestration(name, f"<command {attributes}><arg>sh</arg><arg>{name}.sh</arg></command>", *more)


def flow(site, source, *more, attributes=""):
    head = "import asyncio, os, pathlib, signal, subprocess, time\nHERE = pathlib.Path(__file__).parent\n"
    site.put("work.py", head + textwrap.dedent(source))
    return orchestration("JOB", f"<flow {attributes}>work.py:work</flow>", *more)


def appears(site, name):
    until((site.folder / name).exists)


def pid_in(site, name):
    path = site.folder / name
    return int(until(lambda: path.exists() and path.read_text().strip()))


def cancel_when_ready(site):
    site.cli("start", "JOB")
    appears(site, "ready")
    site.cli("cancel", 1)
    site.ended()
    return site.show(1)


@pytest.fixture
def leftovers():
    """Process ids that a test leaves running on purpose."""
    pids = []
    yield pids
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("status", [0, 1])
def test_a_cancelled_command_tidies_up_and_is_neither_a_success_nor_retried(local, status):
    policy = '<retry on="failed timeout" backoff="PT0.1S"/>'
    local.serve(shell(local, TIDY.format(status=status), policy, attributes='idempotent="true" grace="PT10M"'))
    run = cancel_when_ready(local)
    assert (run["state"], run["attempts"], run["status"], run["log"]) == ("cancelled", 1, status, "tidying")
    assert (local.folder / "tidied").exists()


def test_a_command_that_exits_with_0_at_its_timeout_has_failed(local):
    local.serve(shell(local, TIDY.format(status=0), attributes='timeout="PT3S"'))
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert (run["state"], "stopped at its timeout of 3 s" in run["reason"], run["outputs"]) == ("failed", True, {})
    assert (local.folder / "tidied").exists()


@pytest.mark.parametrize("has_subreaper", [True, False])
def test_every_process_gets_term_and_then_kill_wherever_it_has_moved(local, monkeypatch, has_subreaper):
    if not has_subreaper:
        refusal = "import ctypes, types\nctypes.CDLL = lambda _: types.SimpleNamespace(prctl=lambda *_: -1)"
        monkeypatch.setenv("PYTHONPATH", str(local.put("site/sitecustomize.py", refusal).parent), prepend=os.pathsep)
    local.put(
        "mover.py",
        textwrap.dedent("""
            import os, pathlib, signal, sys, time
            how = sys.argv[1]
            if "session" in how: os.setsid()
            if "group" in how: os.setpgid(0, 0)
            if "orphan" in how and os.fork(): os._exit(0)
            signal.signal(signal.SIGTERM, lambda *_: print(how, flush=True))
            pathlib.Path(how).write_text(str(os.getpid()))
            if "stopped" in how: os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(600)
        """),
    )
    ways = ["group", "orphan", "session", "session-orphan", "session-stopped"]
    lines = "".join(f"{shlex.quote(sys.executable)} mover.py {way} &\n" for way in ways)
    local.serve(shell(local, lines + "touch ready; wait", attributes='grace="PT2S"'))
    local.cli("start", "JOB")
    pids = [pid_in(local, way) for way in ways]
    local.cli("cancel", 1)
    run = local.reaches(1, "cancelled")
    assert (list(filter(is_running, pids)), "KILL after its grace of 2 s" in run["reason"]) == ([], True)
    assert all(way in local.show(1)["log"] for way in ways)


@pytest.mark.skipif(sys.platform != "linux", reason="it takes a subreaper")
def test_a_process_that_keeps_forking_into_new_sessions_is_caught(local):
    local.put(
        "hopper.py",
        textwrap.dedent("""
            import fcntl, os, signal, time
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
            open("ready", "w").close()
            end = time.monotonic() + 20
            while time.monotonic() < end:
                time.sleep(0.001)
                if os.fork(): os._exit(0)
                os.setsid()
        """),
    )
    hopping = shell(local, f"env -i {shlex.quote(sys.executable)} hopper.py; sleep 600", attributes='grace="PT0.3S"')
    local.serve(hopping, shell(local, "flock -n lock true", name="PROBE"))
    assert cancel_when_ready(local)["state"] == "cancelled"
    local.cli("start", "PROBE", "--wait")


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="it takes root and setpriv")
def test_a_run_with_a_process_that_cannot_be_killed_is_unknown_and_names_it(local, monkeypatch, tmp_path, leftovers):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec setpriv --bounding-set -kill {sys.executable} "$@"')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    text = "setpriv --reuid 65534 sh -c 'echo other > /dev/stderr; exec sleep 60' & echo $! > pid; wait"
    local.serve(shell(local, text, '<retry on="timeout"/>', attributes='timeout="PT3S" grace="PT0.1S" idempotent="1"'))
    local.cli("start", "JOB")
    leftovers.append(pid := pid_in(local, "pid"))
    [run] = local.ended()
    assert (run["state"], run["attempts"], local.show(1)["log"]) == ("unknown", 1, "other")
    assert f"could not be killed and may still be running: process {pid} (sleep" in run["reason"]


def test_a_timeout_is_retried_only_if_that_is_safe_or_asked_for(local):
    cases = [
        ("", "false", 1),
        ('on="job"', "false", 1),
        ('on="timeout"', "false", 2),
        ('on="failed timeout"', "false", 2),
        ("", "true", 2),
        ('on="submission"', "true", 1),
    ]
    local.put("work.py", "import time\ndef work(context): time.sleep(600)")
    parts, expected = [], []
    for action in ("<command {}><arg>sleep</arg><arg>600</arg></command>", "<flow {}>work.py:work</flow>"):
        for on, idempotent, attempts in cases:
            work = action.format(f'timeout="PT0.5S" idempotent="{idempotent}"')
            parts.append(orchestration(f"J{len(parts)}", work, f'<retry attempts="2" backoff="PT0.1S" {on}/>'))
            expected.append(("failed", attempts))
    parts.append(shell(local, "exit 1", '<retry on="timeout"/>', name=f"J{len(parts)}"))
    local.serve(*parts)
    local.send(*(request(f"J{number}") for number in range(len(parts))))
    assert [(run["state"], run["attempts"]) for run in local.ended(len(parts))] == [*expected, ("failed", 1)]


def test_a_run_that_is_cancelled_during_the_grace_of_its_timeout_is_not_retried(local):
    text = "trap 'touch ready; until [ -e go ]; do sleep 0.05; done; exit 1' TERM\nsleep 600 & wait"
    local.serve(shell(local, text, '<retry on="timeout" backoff="PT0.1S"/>', attributes='timeout="PT3S"'))
    local.cli("start", "JOB")
    appears(local, "ready")
    local.cli("cancel", 1)
    local.put("go", "")
    assert [(run["state"], run["attempts"]) for run in local.ended()] == [("failed", 1)]


@pytest.mark.parametrize(
    "source",
    [
        """
        def work(context):
            try:
                (HERE / "ready").touch()
                while True:
                    try: time.sleep(600)
                    except Exception: pass
            finally:
                subprocess.run(["echo", "tidied"])
        """,
        """
        async def work(context):
            try:
                (HERE / "ready").touch()
                await asyncio.sleep(600)
            finally:
                await asyncio.sleep(0.1)
                print("tidied")
        """,
        """
        from orchestrator import Request
        class Slow(dict):
            def items(self):
                (HERE / "ready").touch()
                time.sleep(600)
        def work(context):
            try:
                yield Request("JOB", Value=Slow())
            finally:
                print("tidied")
        """,
        """
        def work(context):
            script = "trap 'sleep 0.5; echo tidied; exit' TERM; touch ready; sleep 600 & wait"
            subprocess.run(["sh", "-c", script], cwd=HERE)
            print("went on")
        """,
        """
        def work(context):
            signal.signal(signal.SIGTERM, lambda *_: exit(0))
            try:
                (HERE / "ready").touch()
                time.sleep(600)
            finally:
                print("tidied")
                return {"Done": True}
        """,
    ],
    ids=["plain", "async", "between two Requests", "in a subprocess", "with its own handler"],
)
def test_a_cancelled_flow_tidies_up_and_is_neither_a_success_nor_retried(local, source):
    local.serve(flow(local, source, '<retry backoff="PT0.1S"/>'))
    run = cancel_when_ready(local)
    assert (run["state"], run["attempts"], run["log"], run["outputs"]) == ("cancelled", 1, "tidied", {})
    assert "KILL" not in run["reason"]


@pytest.mark.parametrize(
    "body",
    [
        "with ThreadPoolExecutor(1) as pool: wait([pool.submit(task, number) for number in range(5)])",
        "wait([POOL.submit(task, number) for number in range(5)])",
        "signal.signal(signal.SIGTERM, lambda *_: exit(0)); wait([POOL.submit(task, number) for number in range(5)])",
        "asyncio.run(in_threads())",
    ],
    ids=["in a with block", "never shut down", "with its own handler", "from asyncio"],
)
def test_a_cancelled_flow_starts_no_queued_task_of_a_thread_pool_and_still_tidies_up(local, body):
    source = f"""
        from concurrent.futures import ThreadPoolExecutor, wait
        POOL = ThreadPoolExecutor(1)
        def task(number):
            try:
                os.write(1, b"began-%d " % number)
                subprocess.run(["sh", "-c", "touch ready; exec sleep 600"], cwd=HERE)
            finally:
                time.sleep(0.2)
                os.write(1, b"ended-%d " % number)
        async def in_threads():
            loop = asyncio.get_running_loop()
            await asyncio.gather(*(loop.run_in_executor(POOL, task, number) for number in range(5)))
        def work(context):
            try:
                {body}
            finally:
                with ThreadPoolExecutor() as tidying:
                    tidying.submit(os.write, 1, b"tidied ")
    """
    local.serve(flow(local, source))
    run = cancel_when_ready(local)
    assert (run["state"], sorted(run["log"].split())) == ("cancelled", ["began-0", "ended-0", "tidied"])
    assert "KILL" not in run["reason"]


def test_a_flow_that_is_stuck_in_c_is_killed_after_its_grace(local):
    source = "def work(context):\n  (HERE / 'ready').touch()\n  sum(range(10**15))"
    local.serve(flow(local, source, attributes='grace="PT0.5S"'))
    assert cancel_when_ready(local)["state"] == "cancelled"


def test_the_processes_of_a_flow_that_crashes_are_stopped(local):
    source = "def work(context):\n  print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid); os._exit(3)"
    local.serve(flow(local, source))
    assert local.json("start", "JOB", "--wait", exit_code=1)[0]["state"] == "unknown"
    assert not is_running(local.show(1)["log"])


def test_a_run_whose_supervisor_is_killed_is_unknown_and_stopped(local):
    local.serve(shell(local, STUBBORN))
    local.cli("start", "JOB")
    psutil.Process(pid := pid_in(local, "ready")).parent().parent().kill()
    assert "supervisor was lost" in local.reaches(1, "unknown")["reason"]
    until(lambda: not is_running(pid))


@pytest.mark.parametrize("kind", ["command", "flow"])
def test_what_a_run_leaves_running_outlives_later_stops_and_the_daemon(local, leftovers, kind):
    local.put(
        "x.sh", "echo $$ > pid; until [ -e go ]; do echo a; sleep 0.05; done; seq 500000 && touch wrote; exec sleep 60"
    )
    text = "if [ -e pid ]; then touch ready; sleep 600; else nohup sh x.sh & fi"
    source = f"def work(context): subprocess.run({text!r}, shell=True, cwd=HERE)"
    local.write(shell(local, text) if kind == "command" else flow(local, source))
    daemon = local.spawn()
    local.cli("start", "JOB", "--wait")
    leftovers.append(pid := pid_in(local, "pid"))
    local.cli("start", "JOB")
    appears(local, "ready")
    local.cli("cancel", 2)
    local.reaches(2, "cancelled")
    assert "a" not in (local.show(2)["log"] or "").split()
    daemon.terminate()
    daemon.wait()
    local.put("go", "")
    appears(local, "wrote")
    assert is_running(pid)


def test_a_command_succeeds_while_what_it_left_floods_its_output(local, leftovers):
    unblock = f"{shlex.quote(sys.executable)} -c 'import os; os.set_blocking(1, False)'"
    flood = "while :; do seq 100000; done 2> /dev/null & echo $! > pid"
    local.serve(shell(local, f"{flood}\n{unblock}"))
    local.cli("start", "JOB")
    leftovers.append(pid_in(local, "pid"))
    assert local.ended()[0]["state"] == "succeeded"


@pytest.mark.parametrize(
    ("through", "ending"),
    [
        ("tee -a some.log", ""),
        ("sleep 0.3; tee -a some.log", ""),
        ("(sleep 0.3; cat) | tee -a some.log", ""),
        ("sleep 0.3; tee -a some.log", "kill -KILL $$"),
        ("sleep 0.3; tee -a some.log", "nohup sleep 60 & echo $! >> pids"),
    ],
)
def test_output_that_is_still_in_a_filter_when_its_script_ends_is_kept(local, leftovers, through, ending):
    local.put("job.sh", f"exec > >({through}) 2>&1\necho out; echo error >&2\n{ending}")
    pids = local.put("pids", "")
    local.serve(orchestration("JOB", '<command concurrency="2"><arg>bash</arg><arg>job.sh</arg></command>'))
    local.send(*[request()] * 6)
    runs = local.ended(6)
    leftovers.extend(map(int, pids.read_text().split()))
    assert [local.show(run["id"])["log"] for run in runs] == ["out\nerror"] * 6
    assert all(map(is_running, leftovers))


def test_a_filter_that_never_ends_lives_on_and_does_not_hold_its_run_open(local, leftovers):
    local.serve(shell(local, "echo unread | sleep 600 & echo $! > pid"))
    local.cli("start", "JOB")
    leftovers.append(pid := pid_in(local, "pid"))
    assert (local.ended()[0]["state"], is_running(pid)) == ("succeeded", True)


def test_a_script_that_signals_its_own_process_group_ends_as_it_says(local):
    local.serve(shell(local, "sleep 600 & trap '' TERM; kill 0"))
    local.cli("start", "JOB", "--wait")


def test_no_process_of_the_daemons_stays_once_its_commands_and_what_they_left_have_ended(local, tmp_path):
    def of_the_daemon():
        found = psutil.process_iter(["environ"])
        return [each.pid for each in found if (each.info["environ"] or {}).get("SITE") == str(tmp_path)]

    local.write(shell(local, "sleep 0.3 &"), shell(local, "true", name="PLAIN"))
    daemon = local.spawn(environment={"SITE": str(tmp_path)})
    for name in ("PLAIN", "JOB"):  # The second takes the first one's worker, which would stay for a minute.
        local.cli("start", name, "--wait")
    until(lambda: of_the_daemon() == [daemon.pid], 10)


def test_the_end_of_a_drain_stops_a_command_with_grace_before_the_daemon_exits(local):
    local.write(shell(local, TIDY.format(status=0), '<retry on="failed timeout"/>'))
    daemon = local.spawn("--drain", "0")
    local.cli("start", "JOB")
    appears(local, "ready")
    daemon.terminate()
    assert daemon.wait() == 0
    run = local.show(1)
    assert (local.folder / "tidied").exists()
    assert (run["state"], run["attempts"], run["status"], run["log"]) == ("unknown", 1, 0, "tidying")
    assert run["reason"] == "its node was stopped; the command was stopped; it may be partly done"


@pytest.mark.parametrize(("cause", "state"), [("cancel", "cancelled"), ("timeout", "failed")])
def test_a_run_that_is_within_its_grace_when_the_drain_ends_keeps_its_outcome_and_its_log(local, cause, state):
    # JOB tidies up until the end of the drain has stopped LAST.
    text = "trap 'touch stopping; until [ -e tidied ]; do sleep 0.05; done; echo done; exit 3' TERM\n"
    attributes = f'grace="PT1M" timeout="{"PT3S" if cause == "timeout" else "PT1H"}"'
    job = shell(local, text + "touch begun; sleep 600 & wait", attributes=attributes)
    local.write(job, shell(local, TIDY.format(status=0), name="LAST"))
    daemon = local.spawn("--drain", "0")
    local.send(request(), request("LAST"))
    appears(local, "ready")
    appears(local, "begun")
    if cause == "cancel":
        local.cli("cancel", 1)
    appears(local, "stopping")
    daemon.terminate()
    assert daemon.wait() == 0
    run = local.show(1)
    assert (run["state"], run["status"], run["log"], cause in run["reason"]) == (state, 3, "done", True)


def test_a_command_that_outlasts_the_drain_and_its_grace_is_killed_and_recorded(local):
    local.write(shell(local, f"echo begun\n{STUBBORN}", attributes='grace="PT3S"'))
    daemon = local.spawn("--drain", "0")
    local.cli("start", "JOB")
    pid = pid_in(local, "ready")
    daemon.terminate()
    assert (daemon.wait(), is_running(pid)) == (0, False)
    run = local.show(1)
    assert (run["state"], run["log"].split()[0], "KILL after its grace" in run["reason"]) == ("unknown", "begun", True)


def test_an_idempotent_flow_that_the_end_of_a_drain_stops_keeps_its_log_and_is_run_again(local):
    source = """
        def work(context):
            if not (HERE / "ready").exists():
                try:
                    (HERE / "ready").touch()
                    time.sleep(600)
                finally:
                    print("tidied")
    """
    local.write(flow(local, source, attributes='idempotent="true"'))
    daemon = local.spawn("--drain", "0")
    local.cli("start", "JOB")
    appears(local, "ready")
    daemon.terminate()
    assert (daemon.wait(), local.show(1)["log"]) == (0, "tidied")
    local.serve()
    assert local.reaches(1, "succeeded")["attempts"] == 2


@pytest.mark.faults
def test_the_daemons_death_stops_commands_with_grace_but_before_another_node_could_repeat_them(local):
    stubborn = shell(local, STUBBORN.replace("ready", "pid"), attributes='grace="PT1H"', name="STUBBORN")
    local.write(shell(local, TIDY.format(status=0)), stubborn)
    daemon = local.spawn()
    local.send(request(), request("STUBBORN"))
    appears(local, "ready")
    pid = pid_in(local, "pid")
    started = psutil.Process(daemon.pid).children(recursive=True)
    daemon.kill()
    died_at = time.monotonic()
    appears(local, "tidied")
    until(lambda: not is_running(pid))
    assert time.monotonic() - died_at < 10
    until(lambda: not any(is_running(each.pid) for each in started))


def test_an_idempotent_command_that_the_end_of_a_drain_stops_is_run_again(local):
    local.write(shell(local, "[ -e ready ] || { touch ready; sleep 600; }", attributes='idempotent="true"'))
    daemon = local.spawn("--drain", "0")
    local.cli("start", "JOB")
    appears(local, "ready")
    daemon.terminate()
    daemon.wait()
    local.serve()
    assert local.reaches(1, "succeeded")["attempts"] == 2


@pytest.mark.parametrize("stop", ["a drain", "a kill within the grace of its timeout"])
def test_skip_on_error_does_not_pass_a_job_that_was_stopped_from_outside(local, stop):
    text = "trap 'touch stopping; until [ -e go ]; do sleep 0.05; done; exit' TERM\ntouch ready; sleep 600 & wait"
    pay = shell(local, text, attributes="" if stop == "a drain" else 'timeout="PT2S"')
    jobs = job("PAY", starts="JOB", skip_on_error="true"), job("BANK", "PAY", starts="JOB")
    local.write(pay, batch(cycle(*jobs)))
    daemon = local.spawn("--drain", "0")
    local.cli("batch", "start", "RSP")
    appears(local, "ready")
    if stop == "a drain":
        daemon.terminate()
    appears(local, "stopping")
    if stop != "a drain":
        local.cli("batch", "kill", "RSP", "PAY")
    local.put("go", "")
    until(lambda: statuses(local)["PAY"] != "Running")
    assert (statuses(local)["PAY"] != "Skipped", statuses(local)["BANK"]) == (True, "Pending")


@pytest.mark.parametrize(
    "first", ["sys.stdout.reconfigure(encoding='ascii')", "logging.root.handlers[0].stream.close()"]
)
def test_the_threads_that_a_flow_leaves_finish_their_work(local, first):
    source = f"""
        import logging, sys
        from concurrent.futures import ThreadPoolExecutor
        def work(context):
            {first}
            pool = ThreadPoolExecutor(1)
            pool.submit(time.sleep, 0.5)
            pool.submit((HERE / "done").touch)
    """
    local.serve(flow(local, source))
    local.cli("start", "JOB", "--wait")
    appears(local, "done")
