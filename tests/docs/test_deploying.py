"""Releases in folders of their own: the steps of docs/deploying.md, and the ways to end up with two stores."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.site import REPOSITORY, Site, orchestration, parameter, request, rest
from tests.support.waiting import until

pytestmark = pytest.mark.deployment

STAGE = '<Variable name="STAGE" env="STAGE">test</Variable>'
REPORT = orchestration("REPORT", "<command><arg>./report</arg></command>")


@pytest.fixture
def releases(local):
    for number in (1, 2):
        local.put(f"releases/{number}/orchestration.xml", local.text_of(REPORT, orchestration("JOB", rest())))
        local.put(f"releases/{number}/report", f"#!/bin/sh\necho release {number}\n").chmod(0o755)
    local.db = str(local.folder / ".orchestrator-current" / "store.db")
    return local


def lead(site, release, link="current"):
    (site.folder / link).unlink(missing_ok=True)
    (site.folder / link).symlink_to(f"releases/{release}")


def serve_briefly(folder, *arguments, has_pwd=True, **options):
    """Returns what it said until it was ready, or had ended."""
    environment = {name: value for name, value in os.environ.items() if name != "PWD"}
    environment |= {"PWD": str(folder)} if has_pwd else {}
    command = [sys.executable, "-m", "orchestrator", "serve", "--config", "orchestration.xml", *arguments]
    said = ""
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, **options) as daemon:
        while "node.ready" not in said and (line := daemon.stderr.readline()):
            said += line
        daemon.terminate()
    return said


def stores(site):
    return sorted(str(path.relative_to(site.folder)) for path in site.folder.rglob("*.db"))


def release_that_runs(site):
    [run] = site.json("start", "REPORT", "--wait")
    return site.show(run["id"])["log"]


def test_the_steps_of_the_manual_deploy_and_roll_back(releases, server):
    first, deploy, roll_back = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs" / "deploying.md").read_text(), re.S)
    changed = releases.text_of(REPORT, orchestration("JOB", rest(url="${SERVER}/v2")))
    releases.put("releases/2/orchestration.xml", changed)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def perform(steps):
        script = "\n".join([*re.findall("export .*", first), steps])
        with open(releases.folder / "daemon.log", "a") as log:
            subprocess.run(
                ["sh", "-ec", script], cwd=releases.folder, env=environment, stdout=log, stderr=log, check=True
            )

    perform(f"{first}echo $! > pid")
    try:
        until(lambda: "node.ready" in releases.log)
        for number, (steps, release) in enumerate([("", 1), (deploy, 2), (roll_back, 1)], 1):
            perform(steps)
            releases.send(request(), request(), ids=["once", f"new {number}"])
            releases.ended(number + 1, "JOB")
            assert release_that_runs(releases) == f"release {release}"
    finally:
        with suppress(ProcessLookupError):
            os.kill(int((releases.folder / "pid").read_text()), 9)
    assert [each.path for each in server.received] == ["/jobs", "/jobs", "/v2", "/jobs"]
    assert stores(releases) == [".orchestrator-current/store.db"]


@pytest.mark.parametrize("had_pwd", [True, False])
def test_a_supervisor_that_sets_only_the_working_folder_gets_the_same_store(releases, had_pwd):
    for release, has_pwd in ((1, had_pwd), (2, False)):
        lead(releases, release)
        assert "node.ready" in serve_briefly(releases.folder / "current", has_pwd=has_pwd)
    assert stores(releases) == [".orchestrator-current/store.db"]


@pytest.mark.parametrize(("link", "has_pwd"), [("current", True), ("current", False), ("live", True), ("live", False)])
def test_a_store_in_an_earlier_release_is_not_passed_over(releases, link, has_pwd):
    assert "node.ready" in serve_briefly(releases.folder / "releases" / "1")
    lead(releases, 2, link)
    said = serve_briefly(releases.folder / link, has_pwd=has_pwd)
    assert stores(releases) == ["releases/1/.orchestrator/store.db"]
    shutil.move(*re.search(r"move (.*) to (.*), or name", said).groups())
    assert "node.ready" in serve_briefly(releases.folder / link, has_pwd=has_pwd)
    assert stores(releases) == [f".orchestrator-{link}/store.db"]


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("prod", "app-1.{}"),
        ("live", "v{}"),
        ("payroll-current", "payroll-{}"),
        ("live", "colour_{}x"),
        ("current", "releases/{}/app"),
        ("srv/app/current", "../../opt/releases/{}"),
    ],
)
def test_no_layout_of_releases_gets_a_second_store(local, link, target):
    path, said = local.folder / link, []
    path.parent.mkdir(parents=True, exist_ok=True)
    for release in (1, 2):
        local.put(os.path.normpath(path.parent / target.format(release) / "orchestration.xml"), local.text_of(REPORT))
        path.unlink(missing_ok=True)
        path.symlink_to(target.format(release))
        said.append(serve_briefly(path, has_pwd=False))
    assert ("node.ready" in said[0], "another release has one" in said[1], len(stores(local))) == (True, True, 1)


def test_another_deployment_in_the_next_folder_gets_its_own_store(local):
    for name in ("PAYROLL", "BILLING"):
        local.put(f"data/{name}/orchestration.xml", local.text_of(orchestration(name, rest())))
    assert "node.ready" in serve_briefly(local.folder / "data" / "PAYROLL")
    (local.folder / "billing").symlink_to("data/BILLING")
    assert "node.ready" in serve_briefly(local.folder / "billing")


def test_a_release_that_is_served_before_the_link_is_swapped_makes_no_store(releases):
    lead(releases, 1)
    serve_briefly(releases.folder / "current")
    assert "another release has one" in serve_briefly(releases.folder / "releases" / "2")
    assert stores(releases) == [".orchestrator-current/store.db"]


def test_a_relative_db_is_not_made_again_in_each_release(releases):
    for release, expected in ((1, "node.ready"), (2, "another release has one")):
        lead(releases, release)
        assert expected in serve_briefly(releases.folder / "current", "--db", "jobs.db")
    releases.put("releases/2/jobs.db", "")
    assert "node.ready" in serve_briefly(releases.folder / "current", "--db", "jobs.db")


def test_a_link_beside_which_nothing_can_be_written_is_refused_until_the_folder_is_there(releases):
    # Without this capability, root is bound by a folder's mode as others are.
    bound = ["setpriv", "--bounding-set=-dac_override", sys.executable] if os.geteuid() == 0 else [sys.executable]
    command = [*bound, "-m", "orchestrator", "serve", "--config", releases.folder / "current" / "orchestration.xml"]
    lead(releases, 1)
    releases.folder.chmod(0o555)
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    releases.folder.chmod(0o755)
    assert (refused.returncode, "would be left behind" in refused.stderr, stores(releases)) == (1, True, [])
    (releases.folder / ".orchestrator-current").mkdir()
    releases.folder.chmod(0o555)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        assert "Created the store" in daemon.stderr.readline()
        daemon.kill()
    releases.folder.chmod(0o755)
    assert stores(releases) == [".orchestrator-current/store.db"]


def test_a_second_store_in_a_release_is_not_preferred_silently(releases):
    lead(releases, 1)
    serve_briefly(releases.folder / "current")
    Site(releases.folder / "releases" / "2").store.close()
    lead(releases, 2)
    assert "there are two stores" in serve_briefly(releases.folder / "current")


def test_nodes_that_are_restarted_one_at_a_time_move_to_the_new_releases_programs(releases):
    def start(release):
        releases.config = releases.folder / "releases" / str(release) / "orchestration.xml"
        return releases.serve()

    nodes = [start(1), start(1)]
    for release, before in ((2, 1), (1, 2)):
        for position, expected in enumerate((before, release)):
            nodes[position].stop()
            nodes[position] = start(release)
            assert release_that_runs(releases) == f"release {expected}"


def test_a_release_that_is_started_before_the_old_one_stops_goes_live_when_that_has_gone(releases):
    nodes = []
    for release in ("1", "2"):
        releases.config = releases.folder / "releases" / release / "orchestration.xml"
        nodes.append(releases.serve())
    assert release_that_runs(releases) == "release 1"
    with releases.reloading():
        nodes[0].stop()
    assert release_that_runs(releases) == "release 2"


def test_a_restart_without_the_daemons_variables_is_refused(local, monkeypatch):
    local.write(STAGE, orchestration("JOB", rest(parameter("stage", "${STAGE}"))))
    with monkeypatch.context() as patch:
        patch.setenv("STAGE", "live")
        assert "node.ready" in serve_briefly(local.folder)
    assert "took STAGE from its environment" in serve_briefly(local.folder)
    assert "node.ready" in serve_briefly(local.folder, "--replace")


def test_apply_moves_to_a_release_with_the_same_xml(releases):
    releases.config = releases.folder / "releases" / "1" / "orchestration.xml"
    releases.serve()
    assert "live revision already" in releases.cli("apply").stdout
    releases.config = releases.folder / "releases" / "2" / "orchestration.xml"
    assert "now revision 2" in releases.cli("apply").stdout
    assert (release_that_runs(releases), releases.status()["file"]) == ("release 2", str(releases.config))


def test_apply_from_a_shell_without_the_daemons_variables_is_refused(local, server, monkeypatch):
    job = orchestration("JOB", rest(parameter("stage", "${STAGE}")))
    local.write(STAGE, job)
    local.spawn(environment={"STAGE": "live"})
    assert "the value of STAGE" in local.cli("apply", exit_code=1).stderr
    monkeypatch.setenv("STAGE", "live")
    local.config = local.put("next.xml", local.text_of(STAGE, '<Variable name="B" env="REGION">eu</Variable>', job))
    assert "REGION, which is new" in local.cli("apply", exit_code=1).stderr
    local.cli("start", "JOB", "--wait")
    monkeypatch.setenv("STAGE", "other")
    local.cli("apply", "--replace")
    local.cli("start", "JOB", "--wait")
    assert [each.json["stage"] for each in server.received] == ["live", "other"]


def test_two_links_to_one_release_never_share_a_store(releases):
    for link in ("prod", "staging"):
        lead(releases, 1, link)
    assert "node.ready" in serve_briefly(releases.folder / "prod")
    refusal = serve_briefly(releases.folder / "staging")
    releases.put(re.search(r"create the empty file (.*)", refusal)[1], "")
    for link in ("staging", "prod"):
        assert "node.ready" in serve_briefly(releases.folder / link)
    assert all((releases.folder / each).stat().st_size for each in stores(releases))
    assert stores(releases) == [".orchestrator-prod/store.db", ".orchestrator-staging/store.db"]


@pytest.mark.parametrize("release", ["jobs-1.4", "jobs/1.4", "payroll-1.4"])
def test_links_of_one_name_in_two_folders_never_share_a_store(local, release):
    local.put(f"opt/{release}/orchestration.xml", local.text_of(REPORT))
    prod, test = links = [local.folder / "srv" / stage / "jobs" for stage in ("prod", "test")]
    for link in links:
        link.parent.mkdir(parents=True)
        link.symlink_to(local.folder / "opt" / release)
    assert "node.ready" in serve_briefly(prod)
    local.put(re.search(r"create the empty file (.*)", serve_briefly(test))[1], "")
    assert "node.ready" in serve_briefly(test)
    assert all(link.with_name(".orchestrator-jobs").joinpath("store.db").stat().st_size for link in links)


@pytest.mark.parametrize("order", [("current", "shortcut"), ("shortcut", "current")])
def test_a_shortcut_to_the_link_leads_to_the_same_store(releases, order):
    lead(releases, 1)
    (releases.folder / "shortcut").symlink_to("current")
    for link in order:
        assert "node.ready" in serve_briefly(releases.folder / link)
    assert stores(releases) == [f".orchestrator-{order[0]}/store.db"]


def test_a_release_that_renames_its_file_gets_no_second_store_before_the_link_is_swapped(local):
    for file in ("jobs-1.4/old.xml", "jobs-1.5/orchestration.xml"):
        local.put(f"opt/{file}", local.text_of(REPORT))
    (local.folder / "opt" / "jobs").symlink_to("jobs-1.4")
    local.put("opt/.orchestrator-jobs/store.db", "")
    assert "another release has one" in serve_briefly(local.folder / "opt" / "jobs-1.5")


def test_a_link_whose_name_begins_like_another_has_its_own_store(local):
    for name in ("payroll-reports", "payroll"):
        local.put(f"opt/{name}-1.0/orchestration.xml", local.text_of(orchestration(name, rest())))
        (local.folder / "opt" / name).symlink_to(f"{name}-1.0")
        assert "node.ready" in serve_briefly(local.folder / "opt" / name)


def test_a_release_that_moves_its_configuration_gets_no_second_store(releases):
    lead(releases, 1)
    serve_briefly(releases.folder / "current")
    releases.put("releases/3/config/orchestration.xml", releases.text_of(REPORT))
    lead(releases, 3)
    assert "another release has one" in serve_briefly(releases.folder / "current" / "config")
    assert stores(releases) == [".orchestrator-current/store.db"]


def test_a_link_to_another_program_does_not_make_its_neighbours_releases(local):
    local.put("opt/jdk-21/release", "")
    (local.folder / "opt" / "current").symlink_to("jdk-21")
    for name in ("prod", "test"):
        local.put(f"opt/{name}/orchestration.xml", local.text_of(orchestration("JOB", rest())))
        assert "node.ready" in serve_briefly(local.folder / "opt" / name)
