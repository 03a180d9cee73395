"""Submit, fault and tracking against SOAP servers that others wrote."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.installed import needs
from tests.support.site import DATA, endpoint, orchestration, parameter
from tests.support.waiting import free_port, is_listening, until

TEXT = "a&b <c> Привет"


@contextmanager
def serving(command):
    port = free_port()
    with subprocess.Popen(command(port), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def php():
    has_soap = shutil.which("php") and "soap" in subprocess.run(["php", "-m"], capture_output=True, text=True).stdout
    needs(has_soap, "apt-get install php-cli php-soap php-xml")
    with serving(lambda port: ["php", "-S", f"127.0.0.1:{port}", DATA / "server.php"]) as url:
        yield url


def job(wsdl, operation, *parameters, id_name="id", job_id="//id", more=""):
    return orchestration(
        "JOB",
        f"""<webservice endpoint="server"><wsdl>{wsdl}</wsdl><operation>{operation}</operation>{more}
          <parameters>{parameter("name", "Name", "dynamic")}{"".join(parameters)}</parameters>
          <job_id>{job_id}</job_id>
          <track every="PT0.1S">
            <operation>status</operation><parameters>{parameter(id_name, "job_id", "context")}</parameters>
            <succeeded>//state = 'DONE'</succeeded><failed>//state = 'ERROR'</failed>
          </track>
          <output name="Seen">//seen</output>
        </webservice>""",
    )


def assert_submit_fault_and_tracking(site):
    [done] = site.json("start", "JOB", f"Name={TEXT}", "Tag=x", "Tag=y", "--wait")
    assert done["outputs"] == {"Seen": f"{TEXT}|x|y"}
    [failed] = site.json("start", "JOB", "Name=doomed", "Tag=x", "--wait", exit_code=1)
    assert (failed["state"], failed["reason"], bool(failed["job_id"])) == ("failed", "the job failed", True)
    [refused] = site.json("start", "JOB", "Name=refused", "Tag=x", "--wait", exit_code=1)
    assert (refused["state"], "SOAP Fault: no such job" in refused["reason"]) == ("failed", True)


@pytest.mark.parametrize("port", ["Soap11", "Soap12"])
def test_php_in_document_style(local, php, port):
    parameters = parameter("delay", 0), parameter("tag", "Tag", "dynamic")
    local.serve(
        endpoint(url=f"{php}/jobs.wsdl"),
        job(DATA / "jobs.wsdl", "submit", *parameters, id_name=".", more=f"<port>{port}</port>"),
    )
    assert_submit_fault_and_tracking(local)


def test_php_in_rpc_encoded_style_with_a_login(local, php, monkeypatch):
    monkeypatch.setenv("PASSWORD", "open sesame")
    login = f"""<auth type="login"><wsdl>{DATA / "encoded.wsdl"}</wsdl><operation>login</operation>
        <parameters>{parameter("user", "batch")}{parameter("password", "password", "secret")}</parameters>
        <token>//token</token></auth>"""
    local.serve(
        '<Secret name="password" env="PASSWORD"/>',
        endpoint(login, url=f"{php}/encoded.wsdl"),
        job(
            DATA / "encoded.wsdl", "launch", parameter("token", "token", "context"), parameter("tag", "Tag", "dynamic")
        ),
    )
    assert_submit_fault_and_tracking(local)
    assert "token-of" not in local.cli("show", 1).stdout


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="spyne does not import on Python 3.12 or later")
def test_spyne_by_its_own_wsdl_which_is_kept_for_when_it_is_down(local):
    with serving(lambda port: [sys.executable, DATA / "spyne_server.py", str(port)]) as url:
        tags = parameter("tags/string", "Tag", "dynamic")
        daemon = local.serve(endpoint(url=url), job(f"{url}/?wsdl", "submit", tags, job_id="//submitResult"))
        assert_submit_fault_and_tracking(local)
        daemon.stop()
    local.serve()
    assert "cannot fetch" in local.cli("check", "--refetch", exit_code=1).stderr
    local.cli("check")
