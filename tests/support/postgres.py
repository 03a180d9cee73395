"""A private PostgreSQL."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg

from orchestrator.model.clock import Clock
from orchestrator.store.database import Store
from tests.support.waiting import free_port, until

INSTALL = "apt-get install postgresql"


def programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._numbers = count()
        self._server = self._pattern = None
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

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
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

    def new_store(self):
        """A copy is much faster than the migrations."""
        if not self._pattern:
            Store(url := self.new_database(), Clock(), create=True).close()
            self._pattern = url.rpartition("/")[2]
        return self.new_database(self._pattern)

    def new_database(self, pattern="template0"):
        name = f"store{next(self._numbers)}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {pattern}")
        return f"postgresql://test:not-shown@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return psycopg.connect(host="127.0.0.1", port=self.port, user="test", dbname="postgres", autocommit=True)

    def _answers(self):
        assert self._server.poll() is None
        with suppress(psycopg.OperationalError), self._connect():
            return True
        return False
