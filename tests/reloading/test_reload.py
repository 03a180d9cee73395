"""Edits apply with no restart, and bad ones change nothing."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from orchestrator.compiler import watch
from tests.support.job_server import HANG
from tests.support.site import REPOSITORY, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import until

# Python runs `sitecustomize` in every process, the daemon's and its children's.
SEGMENTATION_FAULT = """
import ctypes
from lxml import etree

parse = etree.fromstring
etree.fromstring = lambda text, *more, **named: ctypes.string_at(0) if b"BAD" in text else parse(text, *more, **named)
"""


def job(version, **options):
    return orchestration("JOB", rest(parameter("version", version)), **options)


def version_sent(site, server):
    site.cli("start", "JOB", "--wait")
    return server.received[-1].json["version"]


def test_a_new_orchestration_gets_its_timer_and_its_queue_at_once(site, server):
    site.serve(job(1))
    site.edit(job(1), orchestration("NEW", scheduler(every="PT1S", queue_name="NEW.IN"), rest(url="${SERVER}/new")))
    assert until(lambda: server.received)[0].path == "/new"


def test_a_save_in_place_or_by_rename_applies(local, server):
    local.serve(job(1))
    local.edit(job(2))
    assert version_sent(local, server) == "2"
    with local.reloading():
        local.put("orchestration.xml.tmp", local.text_of(job(3))).replace(local.config)
    assert version_sent(local, server) == "3"


def test_a_swapped_link_applies_as_in_a_kubernetes_config_map(local, server):
    for version in (1, 2, 3):
        local.put(f"..v{version}/orchestration.xml", local.text_of(job(version)))
    (local.folder / "..data").symlink_to("..v1")
    local.config.symlink_to("..data/orchestration.xml")
    local.serve()
    for version in (2, 3):
        with local.reloading():
            (local.folder / "..next").symlink_to(f"..v{version}")
            os.replace(local.folder / "..next", local.folder / "..data")
        assert version_sent(local, server) == str(version)


def test_a_change_that_sends_no_event_is_found_by_the_poll(local, server, monkeypatch):
    monkeypatch.setattr(watch.Watcher, "on_any_event", lambda *_: None)
    local.serve(job(1))
    local.edit(job(2))
    assert version_sent(local, server) == "2"


def test_included_files_come_and_go(local, server):
    local.serve("<Include>jobs/*.xml</Include>")
    with local.reloading():
        included = local.put("jobs/a.xml", job(1))
    assert version_sent(local, server) == "1"
    with local.reloading():
        included.unlink()
    assert 'no orchestration has the Identifier "JOB"' in local.cli("start", "JOB", exit_code=1).stderr


def test_an_edited_wsdl_applies(local, server):
    wsdl = (REPOSITORY / "schemas" / "spss.wsdl").read_text()
    local.put("own.wsdl", wsdl)
    soap = "<webservice><url>${SERVER}</url><wsdl>own.wsdl</wsdl><jobLocationURI>a</jobLocationURI></webservice>"
    local.serve(orchestration("JOB", soap))
    with local.reloading():
        local.put("own.wsdl", wsdl.replace('soapAction=""', 'soapAction="new"'))
    local.cli("start", "JOB")
    assert until(lambda: server.received)[0].headers["SOAPAction"] == '"new"'


def test_half_a_file_leaves_the_old_revision_live_and_the_rest_makes_one_reload(site, server):
    site.serve(job(1))
    whole = site.text_of(job(2))
    site.config.write_text(whole[:-40])
    assert "orchestration.xml:2: not well-formed" in until(lambda: site.status()["config_error"])
    assert (site.status()["revision"], site.status()["ready"], version_sent(site, server)) == (1, True, "1")
    with site.reloading(), site.config.open("a") as file:
        file.write(whole[-40:])
    until(lambda: site.status()["config_error"] is None)
    assert (site.status()["revision"], version_sent(site, server)) == (2, "2")


def test_a_deleted_file_changes_nothing_and_putting_it_back_clears_the_error(local, server):
    local.serve(job(1))
    local.config.unlink()
    assert "cannot read" in until(lambda: local.status()["config_error"])
    assert version_sent(local, server) == "1"
    local.write(job(1))
    until(lambda: local.status()["config_error"] is None)
    assert local.status()["revision"] == 1


@pytest.mark.parametrize(("without", "why"), [("", "is removed"), ('enabled="false"', "is disabled")])
def test_queued_runs_of_a_removed_or_disabled_orchestration_wait_and_say_so(site, server, without, why):
    action = rest(url="/", attributes='endpoint="server"')
    one_at_a_time = endpoint("<concurrency>1</concurrency>")
    server.answer_in_turn(HANG)
    site.serve(one_at_a_time, orchestration("JOB", action))
    site.send(request(), request())
    until(lambda: server.received and len(site.runs()) == 2)
    site.edit(one_at_a_time, orchestration("JOB", action, attributes=without) if without else "")
    server.release()
    site.reaches(1, "succeeded")
    assert [(run["state"], why in run["reason"]) for run in site.runs()[1:]] == [("queued", True)]
    site.edit(orchestration("JOB", rest(url="${SERVER}/moved")))
    site.reaches(2, "succeeded")
    assert [each.path for each in server.received] == ["/", "/moved"]


def test_a_renamed_queue_is_still_read_long_after(site, server):
    site.serve(job(1), attributes='request_queue="OLD.IN"').stop()
    site.send(request(), queue="OLD.IN")
    site.serve(job(1), attributes='request_queue="NEW.IN"').stop()
    site.clock.jump(days=30)
    site.serve()
    site.send(request(), queue="NEW.IN")
    site.send(request(), queue="OLD.IN")
    assert [run["state"] for run in site.ended(3)] == ["succeeded"] * 3
    assert site.status()["former_queues"] == ["OLD.IN"]


def test_a_former_queue_is_forgotten_once_it_is_deleted(brokered):
    brokered.serve(job(1), attributes='request_queue="OLD.IN"')
    brokered.edit(job(1), attributes='request_queue="NEW.IN"')
    until(lambda: "NEW.IN" in brokered.rabbit.control("list_consumers"))
    brokered.rabbit.delete("OLD.IN")
    until(lambda: brokered.status()["former_queues"] == [])
    assert "OLD.IN" not in brokered.rabbit.control("list_queues")


def test_a_crash_while_compiling_refuses_the_edit_and_spares_the_daemon(local, server):
    local.put("hooks/sitecustomize.py", SEGMENTATION_FAULT)
    local.write(job(1))
    daemon = local.spawn(environment={"PYTHONPATH": str(local.folder / "hooks")})
    local.put("crash.xml", orchestration("BAD", rest()))
    local.write(job(1), "<Include>crash.xml</Include>")
    said = until(lambda: local.status()["config_error"])
    assert ("SIGSEGV" in said, said.endswith("crash.xml"), daemon.poll()) == (True, True, None)
    local.cli("start", "JOB", "--wait")
    with local.reloading():
        local.put("crash.xml", orchestration("GOOD", rest()))
    local.cli("start", "GOOD", "--wait")


def test_hup_reloads_and_term_drains(site, server):
    server.answer_in_turn(HANG)
    site.write(job(1))
    daemon = site.spawn()
    with site.reloading():
        site.write(job(2))
        daemon.send_signal(signal.SIGHUP)
    site.send(request())
    until(lambda: server.received)
    daemon.terminate()
    until(lambda: "node.draining" in site.log)
    server.release()
    assert daemon.wait(20) == 0
    assert ([run["state"] for run in site.runs()], site.status()["nodes"]) == (["succeeded"], [])


def test_serve_exits_with_1_on_a_configuration_that_does_not_load(local):
    local.write("<Orchestration/>")
    assert local.popen("serve").wait(30) == 1
    assert "orchestration.xml:2: <Orchestration> lacks <Identifier>" in local.log
    assert not (local.folder / ".orchestrator").exists()


def test_half_a_flow_file_and_a_briefly_missing_include_do_not_go_live(local):
    local.put("f.py", whole := "def f(context):\n    print(1)\n    print(2)\n")
    included = local.put("jobs/a.xml", orchestration("JOB", "<flow>../f.py:f</flow>"))
    local.serve("<Include>jobs/*.xml</Include>")
    with local.reloading():
        local.put("f.py", whole[:29])
        included.rename(local.folder / "away")
        time.sleep(1.5)
        (local.folder / "away").rename(included)
        local.put("f.py", whole + "    print(3)\n")
    local.cli("start", "JOB", "--wait")
    assert (local.status()["revision"], local.show(1)["log"]) == (2, "1\n2\n3")


def test_the_store_outlives_a_swap_of_the_configurations_folder(local):
    for release in ("r1", "r2"):
        local.put(f"{release}/config/orchestration.xml", local.text_of(job(release)))
    link = local.folder / "current"
    said = []
    for release in ("r1", "r2"):
        link.unlink(missing_ok=True)
        link.symlink_to(release)
        command = [sys.executable, "-m", "orchestrator", "serve", "--config", link / "config" / "orchestration.xml"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            said.append(daemon.stderr.readline())
            daemon.kill()
        shutil.rmtree(local.folder / release)
    assert "Created the store" in said[0]
    assert "Created the store" not in said[1]
