"""A private PostgreSQL."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.waiting import free_port, until

INSTALL = "apt-get install postgresql"
_FOR_MANY_SHORT_TESTS = "fsync=off", "full_page_writes=off", "autovacuum=off", "jit=off", "max_connections=400"


def programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, *, is_durable=True):
        self.port = free_port()
        self._settings = [] if is_durable else [f"--{each}" for each in _FOR_MANY_SHORT_TESTS]
        self._server = None
        # It refuses to run as root.
        self._as_user = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        if self._as_user:
            shutil.chown(self._folder, "nobody")
        command = [
            programs() / "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--locale=C.UTF-8",
            "-N",
        ]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **self._as_user)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def __getstate__(self):
        return self.__dict__ | {"_server": None}

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        command += self._settings
        self._server = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL, **self._as_user)
        until(self._answers, seconds=60, pause=0.05)

    def crash(self):
        """With no checkpoint, and whatever is being committed."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def run(self, program, *arguments):
        command = [programs() / program, "-h", "127.0.0.1", "-p", str(self.port), "-U", "test", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, **self._as_user)

    def make_standby(self):
        """It receives nothing from now on."""
        self.run("pg_basebackup", "-D", "standby", "--checkpoint=fast", "--no-sync")

    def fail_over(self):
        self.crash()
        shutil.rmtree(self._folder / "data")
        (self._folder / "standby").rename(self._folder / "data")
        self.start()

    def forbid_writing(self):
        """Until its next start."""
        for process in [self._server, *psutil.Process(self._server.pid).children()]:
            subprocess.run(["prlimit", "--fsize=0:", "--pid", str(process.pid)], capture_output=True, **self._as_user)

    def new_database(self, template="template0"):
        name = f"store{uuid.uuid4().hex[:12]}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"postgresql://test:not-shown@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return psycopg.connect(host="127.0.0.1", port=self.port, user="test", dbname="postgres", autocommit=True)

    def _answers(self):
        assert self._server.poll() is None
        with suppress(psycopg.OperationalError), self._connect():
            return True
        return False
