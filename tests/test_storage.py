"""Extracts, arrivals and imports through S3 and SFTP."""

import getpass
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import requests

from tests.support.installed import needs
from tests.support.site import orchestration
from tests.support.waiting import free_port, is_listening, until
from tests.support.warehouse import extract, import_, numbers

SSHD = "/usr/sbin/sshd"
AT = "file-storage://remote/pay/"


@contextmanager
def listening(port, *command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(port), 60)
            yield
        finally:
            process.kill()


@contextmanager
def s3(site):
    port = free_port()
    with listening(port, sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)):
        requests.put(f"http://127.0.0.1:{port}/test-pay", timeout=30).raise_for_status()
        yield (
            '<Storage name="remote" secret="password"><url>s3://</url><bucket_prefix>test-</bucket_prefix>'
            f"<endpoint>http://127.0.0.1:{port}</endpoint><access_key>id</access_key><region>us-east-1</region></Storage>"
        )


@contextmanager
def sftp(site, tmp_path, is_trusted=True):
    needs(os.path.exists(SSHD), "apt-get install openssh-server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    port = free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    site.put("known_hosts", f"[127.0.0.1]:{port} {(tmp_path / ('host.pub' if is_trusted else 'user.pub')).read_text()}")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host",
        "AuthorizedKeysFile": tmp_path / "user.pub",
    }
    settings |= {"StrictModes": "no", "PidFile": "none", "Subsystem": "sftp internal-sftp", "UsePAM": "no"}
    (tmp_path / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    with listening(port, SSHD, "-D", "-f", tmp_path / "sshd_config"):
        yield (
            f'<Storage name="remote"><url>sftp://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/served</url>'
            f"<bucket_prefix>test-</bucket_prefix><key>{tmp_path}/user</key><known_hosts>known_hosts</known_hosts></Storage>"
        )


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
@pytest.mark.parametrize("kind", ["s3", "sftp"])
def test_an_extract_arrives_and_is_imported_with_its_manifest(warehouse, local, tmp_path, kind):
    warehouse.do("CREATE TABLE t (i integer)")
    with s3(local) if kind == "s3" else sftp(local, tmp_path) as storage:
        out = extract(
            numbers(5000), "in/part [{threadNumber}].csv.zip", '<threads by="i">2</threads>', AT, manifestOption="Y"
        )
        arrivals = f'<on_file stable="PT1S">{AT}*/*.zip</on_file>'
        node = local.serve(
            warehouse.parts,
            storage,
            orchestration("OUT", out),
            orchestration("IN", arrivals, import_("*/*.zip", at=AT, manifestOption="Y")),
        )
        local.cli("start", "OUT")
        assert [run["reason"] for run in local.ended(3, seconds=90)[1:]] == ["loaded 2,500 records from 1 file"] * 2
        node.stop()
    assert warehouse.rows("SELECT count(DISTINCT i), count(*) FROM t") == [(5000, 5000)]
    assert [(each["state"], each["records"]) for each in local.json("threads", 1)] == [("done", 2500)] * 2
    if kind == "sftp":
        assert os.listdir(tmp_path / "served" / "test-pay") == ["in"]
        assert len(os.listdir(tmp_path / "served" / "test-pay" / "in")) == 3


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_nothing_goes_to_a_host_whose_key_is_not_trusted(warehouse, local, tmp_path):
    with sftp(local, tmp_path, is_trusted=False) as storage:
        local.serve(warehouse.parts, storage, orchestration("OUT", extract("SELECT 1 AS i", "a.csv", at=AT)))
        local.cli("start", "OUT")
        until(lambda: local.count("state = 'queued' AND reason LIKE '%Host key is not trusted%'"))
    assert not (tmp_path / "served").exists()


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_a_link_on_an_sftp_server_does_not_lead_out(warehouse, local, tmp_path):
    warehouse.do("CREATE TABLE t (i integer)")
    (tmp_path / "outside.csv").write_text("i\n1\n")
    (tmp_path / "served" / "test-pay").mkdir(parents=True)
    (tmp_path / "served" / "test-pay" / "sub").symlink_to(tmp_path)
    with sftp(local, tmp_path) as storage:
        warehouse.parts += storage
        outcome = warehouse.perform(import_("*/*.csv", at=AT), File="sub/outside.csv")
    assert "a link that leads out" in outcome.reason
