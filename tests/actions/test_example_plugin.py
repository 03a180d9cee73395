"""The plugin that docs/plugins.md shows, installed by pip."""

import json
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
from lxml import etree

from orchestrator.compiler.reference import generated_files
from tests.support.api import Api
from tests.support.console import Console
from tests.support.site import REPOSITORY, orchestration
from tests.support.waiting import until


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (REPOSITORY / "docs/plugins.md").read_text(), re.DOTALL)[1]


def export(*parts):
    return orchestration("EXPORT", block("xml"), *parts)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel is written here, since a build backend would have to be fetched."""
    folder, project = tmp_path_factory.mktemp("spool"), tomllib.loads(block("toml"))["project"]
    name, version = project["name"].replace("-", "_"), project["version"]
    [(group, entries)] = project["entry-points"].items()
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in entries.items()),
        "RECORD": "",
    }
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", block("python"))
        for file, text in about.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)
    offline = "--quiet", "--no-index", "--disable-pip-version-check"
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", path], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def spool(packages, installed):
    for each in installed.iterdir():
        (packages.folder / each.name).symlink_to(each)
    packages.restart()


def test_check_accepts_its_element(local):
    local.write(export())
    assert local.cli("check").stderr == ""


def test_check_reads_its_settings_like_any_others(local):
    [problem] = local.problems(export().replace("folder>", "fodler>"))
    assert problem.endswith('<spool> has no element <fodler>; did you mean "folder"?')


def test_it_cannot_stand_beside_another_action(local):
    [problem] = local.problems(export("<command><arg>true</arg></command>"))
    assert problem.endswith("keep one of <command> and <spool>")


def test_preview_shows_the_ticket_and_writes_nothing(local):
    local.write(export())
    (local.folder / "tickets").mkdir()
    shown = local.preview("EXPORT", "Region=EU")
    assert (shown["method"], shown["body"]) == ("WRITE", '{"region":"EU"}')
    assert list((local.folder / "tickets").iterdir()) == []


def test_the_printed_schema_has_its_element_and_the_generated_one_does_not(local):
    configuration = etree.XML(local.text_of(export()))
    assert etree.XMLSchema(etree.XML(local.cli("schema").stdout_bytes)).validate(configuration)
    assert not any("spool" in content for content in generated_files().values())


def test_a_daemon_in_its_own_process_runs_it(local):
    local.write(export())
    (local.folder / "tickets").mkdir()
    local.spawn()
    local.cli("start", "EXPORT", "Region=EU")
    [run] = local.ended()
    [ticket] = (local.folder / "tickets").iterdir()
    assert (run["state"], json.loads(ticket.read_text())) == ("succeeded", {"region": "EU"})
    assert local.show(run["id"])["outputs"] == {"Ticket": ticket.name}


def test_its_retry_policy_applies(local):
    local.serve(export('<retry attempts="2" backoff="PT1M"/>'))
    local.cli("start", "EXPORT", "Region=EU")
    until(lambda: "for attempt 2" in (local.runs()[0]["reason"] or ""))
    (local.folder / "tickets").mkdir()
    local.clock.jump(minutes=2)
    assert local.ended()[0]["state"] == "succeeded"
    assert len(list((local.folder / "tickets").iterdir())) == 1


def test_the_console_shows_its_failure_and_retries_it(local):
    console = Console(Api(local, export()))
    local.cli("start", "EXPORT", "Region=EU")
    [run] = local.ended()
    assert "cannot write to tickets" in console.text(f"/runs/{run['id']}")
    (local.folder / "tickets").mkdir()
    console.press(f"/runs/{run['id']}", "Retry")
    local.reaches(run["id"], "succeeded")


def test_an_edit_of_its_settings_is_planned_and_reloaded(local):
    daemon = local.serve(export())
    (local.folder / "other").mkdir()
    local.edit(export().replace("tickets", "other"))
    local.cli("start", "EXPORT", "Region=EU")
    assert local.ended()[0]["state"] == "succeeded"
    daemon.stop()
    local.write(export())
    assert "spool/folder: other -> tickets" in str(local.json("plan", local.config))
