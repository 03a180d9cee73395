"""The core knows no feature, and one feature's fault stalls no other."""

import os
import shutil
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest

from orchestrator.loads import handlers as load_handlers
from tests.support.batches import batch, cycle, job
from tests.support.features import SERVER, THREE_DAYS, calling
from tests.support.site import REPOSITORY, request
from tests.support.waiting import free_port, until

TWO_JOBS = batch(cycle(job("A", starts="JOB"), job("B", "A", starts="JOB")))


@pytest.fixture
def without_loads(tmp_path, monkeypatch):
    """Makes child processes run a copy of the product that lacks `loads/`, its faces and its line of wiring."""
    package = shutil.copytree(REPOSITORY / "orchestrator", tmp_path / "source" / "orchestrator")
    shutil.rmtree(package / "loads")
    for face in ("cli", "web/api", "web/console"):
        (package / face / "loads.py").unlink()
    wiring = package / "features.py"
    wiring.write_text(wiring.read_text().replace('    "loads",\n', ""))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    monkeypatch.chdir(package.parent)


def test_the_product_works_without_its_loads(local, without_loads):
    def command(*arguments):
        line = [sys.executable, "-m", "orchestrator", *arguments, "--config", local.config, "--db", local.db]
        return subprocess.run(line, capture_output=True, text=True, env=os.environ)

    local.write(SERVER, calling("JOB", THREE_DAYS))
    assert "has no element <slices>" in "".join([(refused := command("check")).stdout, refused.stderr])
    local.write(SERVER, calling("JOB"), TWO_JOBS)
    local.spawn("--http", address := f"127.0.0.1:{free_port()}")
    assert command("batch", "start", "RSP").returncode == 0
    assert [run["state"] for run in local.ended(3)] == ["succeeded"] * 3

    local.cli("user", "add", "ops", "--role", "viewer", "--password-stdin", input="correct horse battery\n")
    token = local.json("token", "add", "ops")[0]["token"]
    for path in ("/", "/orchestrations/JOB", "/metrics", "/api/v1/attention", "/api/v1/openapi.json"):
        with urlopen(Request(f"http://{address}{path}", headers={"Authorization": f"Bearer {token}"})) as answer:
            assert b"/loads" not in answer.read()


@pytest.mark.internal_errors
def test_a_feature_that_raises_stalls_no_other_and_catches_up_once_it_is_mended(local, monkeypatch):
    local.serve(
        SERVER, calling("JOB"), calling("LOAD", THREE_DAYS.replace("/>", ' end="2027-01-02T00:00"/>')), TWO_JOBS
    )
    local.clock.set("2027-01-04T10:00")
    local.cli("pause", "JOB")
    local.cli("batch", "start", "RSP")
    with monkeypatch.context() as broken:
        broken.setattr(load_handlers, "advance_loads", lambda *_: 1 / 0)
        broken.setattr(load_handlers._Loads, "wake", lambda *_: None)
        local.send(request("LOAD"))
        local.cli("resume", "JOB")
        local.reaches(1, "succeeded")
        until(lambda: "ZeroDivisionError" in str(local.status()["problems"]))
        assert [run["state"] for run in local.runs("LOAD")] == ["queued"]
    assert [run["state"] for run in local.ended(2, "LOAD")] == ["succeeded"] * 2
