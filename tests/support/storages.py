"""S3 and SFTP servers on loopback, and a way to stop a process between any two of its steps."""

import getpass
import http.client
import os
import re
import subprocess
import sys
import threading
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import pytest
import requests

from orchestrator.data.addresses import Folder, StorageAddress
from orchestrator.data.storage import host
from orchestrator.data.storage.s3 import InS3
from orchestrator.data.storage.sftp_session import SftpSession
from tests.support.installed import needs
from tests.support.waiting import free_port, is_listening, until

SSHD = "/usr/sbin/sshd"


@contextmanager
def listening(port, *command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(port), 60)
            yield
        finally:
            process.kill()


@contextmanager
def moto():
    port = free_port()
    with listening(port, sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)):
        yield port


def s3_storage(port, url="s3://", prefix="test-"):
    return (
        f'<Storage name="remote" secret="password"><url>{url}</url><bucket_prefix>{prefix}</bucket_prefix>'
        f"<endpoint>http://127.0.0.1:{port}</endpoint><access_key>id</access_key><region>us-east-1</region></Storage>"
    )


@contextmanager
def s3(site):
    """A <Storage> named `remote`, with the bucket `pay`."""
    with moto() as port:
        requests.put(f"http://127.0.0.1:{port}/test-pay", timeout=30).raise_for_status()
        yield s3_storage(port)


class S3Gateway(ThreadingHTTPServer):
    """Stands before moto. It answers a restricted key as AWS documents it, and checks the conditions of a copy."""

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _S3Request)
        self.behind, self.port = behind, self.server_address[1]
        login = {"aws_access_key_id": "id", "aws_secret_access_key": "unused", "region_name": "us-east-1"}
        self.admin = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{behind}", **login)

    def start_afresh(self):
        self.bucket = uuid.uuid4().hex
        self.admin.create_bucket(Bucket=self.bucket)
        # The prefix that may be listed, or None; the methods that are denied; the code that every request gets.
        self.listable, self.denied, self.error = "", set(), None
        self.has_conditions, self.loses_an_answer = True, False
        return self

    def folder(self, name):
        options = {"key": "id", "endpoint_url": f"http://127.0.0.1:{self.port}", "region": "us-east-1"}
        return Folder(StorageAddress("remote", "s3", self.bucket, options, "unused"), f"{self.bucket}/{name}", "")

    def put(self, name, text):
        self.admin.put_object(Bucket=self.bucket, Key=name, Body=text.encode())

    def contents(self):
        names = [each["Key"] for each in self.admin.list_objects_v2(Bucket=self.bucket).get("Contents", ())]
        return {name: self.admin.get_object(Bucket=self.bucket, Key=name)["Body"].read().decode() for name in names}


class _S3Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _ask(self, method, path, body=None, headers=()):
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.behind, timeout=30)) as connection:
            connection.request(method, path, body, {k: v for k, v in dict(headers).items() if k != "Expect"})
            answer = connection.getresponse()
            return answer.status, {name.lower(): value for name, value in answer.getheaders()}, answer.read()

    def _head(self, path):
        return self._ask("HEAD", path, headers={"Authorization": self.headers["Authorization"]})

    def _objection(self):
        rules, url = self.server, urlsplit(self.path)
        bucket, _, key = unquote(url.path)[1:].partition("/")
        if rules.error:
            return 403, rules.error
        if bucket != rules.bucket:
            return None
        if self.command in rules.denied and key:
            return 403, "AccessDenied"
        prefix = parse_qs(url.query).get("prefix", [""])[0]
        if not key and (rules.listable is None or not prefix.startswith(rules.listable)):
            return 403, "AccessDenied"
        if key and self.command in ("GET", "HEAD") and rules.listable != "" and self._head(url.path)[0] == 404:
            return 403, "AccessDenied"
        if not rules.has_conditions and ("If-None-Match" in self.headers or "If-Match" in self.headers):
            return 501, "NotImplemented"
        if etag := self.headers["x-amz-copy-source-if-match"]:
            found = self._head("/" + self.headers["x-amz-copy-source"])[1].get("etag", etag)
            if found != etag or ("If-None-Match" in self.headers and self._head(url.path)[0] == 200):
                return 412, "PreconditionFailed"
        return None

    def _answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if objection := self._objection():
            status, code = objection
            words = re.sub("(?<=.)([A-Z])", r" \1", code)
            headers, body = {}, f"<Error><Code>{code}</Code><Message>{words}</Message></Error>".encode()
        else:
            status, headers, body = self._ask(self.command, self.path, body, self.headers)
        if self.command == "PUT" and self.server.loses_an_answer:
            self.server.loses_an_answer, self.close_connection = False, True
            return
        self.send_response_only(status)
        for name, value in ({"content-length": len(body)} | headers).items():
            if name != "connection":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer


@contextmanager
def s3_gateway():
    with moto() as behind, S3Gateway(behind) as gateway, closing(gateway.admin):
        threading.Thread(target=gateway.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield gateway
        finally:
            gateway.shutdown()


class Disk:
    """A storage whose files are in a folder of this host, whether or not they are reached over SFTP."""

    def __init__(self, root, options=None):
        self.root, self.options = root, options
        self.address = StorageAddress("remote", "sftp" if options else "", str(root), options or {})

    def folder(self, name):
        return Folder(self.address, f"{self.root}/{name}", "")

    def put(self, name, text):
        """As a careful sender does, by a rename."""
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (upload := path.with_name(".upload")).write_text(text)
        return upload.replace(path)

    def contents(self):
        paths = (os.path.join(top, name) for top, _, names in os.walk(self.root, followlinks=True) for name in names)
        return {os.path.relpath(path, self.root): (self.root / path).read_text() for path in paths}


def _ssh_login(keys, port, is_trusted=True):
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name], check=True)
    trusted = (keys / ("host.pub" if is_trusted else "user.pub")).read_text()
    (keys / "known_hosts").write_text(f"[127.0.0.1]:{port} {trusted}")
    files = {"key": str(keys / "user"), "known_hosts": str(keys / "known_hosts")}
    return {"host": "127.0.0.1", "port": port, "username": getpass.getuser()} | files


@contextmanager
def sshd(keys, refused="", is_trusted=True):
    """The options to log in with. It refuses those requests, such as `mkdir,posix-rename`."""
    needs(os.path.exists(SSHD), "apt-get install openssh-server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    login = _ssh_login(keys, port := free_port(), is_trusted)
    settings = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": keys / "host", "AuthorizedKeysFile": keys / "user.pub"}
    settings |= {"StrictModes": "no", "PidFile": "none", "UsePAM": "no"}
    settings["Subsystem"] = "sftp internal-sftp" + f" -P {refused}" * bool(refused)
    (keys / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    with listening(port, SSHD, "-D", "-f", keys / "sshd_config"):
        yield login


@contextmanager
def sftp_without_extensions(keys):
    """The options to log in with."""
    import asyncssh
    from fsspec.asyn import get_loop, sync

    login = _ssh_login(keys, free_port())
    settings = {"server_host_keys": [str(keys / "host")], "authorized_client_keys": str(keys / "user.pub")}

    async def listen():
        return await asyncssh.listen("127.0.0.1", login["port"], sftp_factory=True, **settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncssh.sftp.SFTPServerHandler, "_extensions", [])
        server = sync(get_loop(), listen)
        try:
            yield login
        finally:
            get_loop().call_soon_threadsafe(server.close)


def sftp_storage(login, root):
    return (
        f'<Storage name="remote"><url>sftp://{login["username"]}@127.0.0.1:{login["port"]}{root}</url>'
        f"<bucket_prefix>test-</bucket_prefix><key>{login['key']}</key>"
        f"<known_hosts>{login['known_hosts']}</known_hosts></Storage>"
    )


@contextmanager
def sftp(site, tmp_path, is_trusted=True, refused=""):
    """A <Storage> named `remote`, whose bucket `pay` is the folder served/test-pay."""
    with sshd(tmp_path, refused, is_trusted) as login:
        yield sftp_storage(login, tmp_path / "served")


class Killed(BaseException):
    pass


_SFTP_CHANGES = ("put", "mkdir", "rmdir", "rename", "posix_rename", "remove")
_STEPS = [
    *((os, name, lambda *_: True) for name in ("rename", "link", "unlink", "mkdir", "rmdir", "fsync")),
    (host, "_renamed_by_linux", lambda *_: True),
    (SftpSession, "call", lambda _, request, *more: request in _SFTP_CHANGES),
    (InS3, "call", lambda _, request, *more: request != "head_object"),
]


@contextmanager
def before_step(number, event=None):
    """Runs `event` before this thread's change to a storage with that number, from 0. Yields whether it has, as a list.

    Without an event the process is as good as killed there: that change and every later one raise Killed.
    """
    reached, taken, thread = [], [], threading.current_thread()

    def interrupted(real, is_change):
        def step(*arguments, **options):
            if threading.current_thread() is thread and is_change(*arguments):
                taken.append(real)
                if len(taken) > number and not event:
                    reached.append(True)
                    raise Killed
                if len(taken) == number + 1:
                    reached.append(True)
                    event()
            return real(*arguments, **options)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for owner, name, is_change in _STEPS:
            patch.setattr(owner, name, interrupted(getattr(owner, name), is_change))
        try:
            yield reached
        except Killed:
            assert reached
