"""A private MariaDB."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pymysql

from tests.support.waiting import free_port, until

INSTALL = "apt-get install mariadb-server-core mariadb-client-core"


def program():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


class MariaDb:
    """As lenient as old servers are set up, and in a zone with daylight saving."""

    def __init__(self, *, is_durable=True):
        self.port = free_port()
        self._settings = [] if is_durable else ["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="mariadb-"))
        options = ["--no-defaults", f"--datadir={self._folder}/data", "--innodb-log-file-size=32M"]
        options += ["--user=root"] * (os.geteuid() == 0)
        (first := self._folder / "first.sql").write_text(
            "CREATE USER IF NOT EXISTS test@'127.0.0.1' IDENTIFIED BY 'not-shown';\n"
            "GRANT ALL ON *.* TO test@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        subprocess.run(["mariadb-install-db", *options, "--skip-test-db"], check=True, capture_output=True)
        options += [f"--port={self.port}", "--bind-address=127.0.0.1", "--skip-name-resolve", f"--init-file={first}"]
        options += [f"--socket={self._folder}/socket", "--sql-mode=", "--character-set-server=utf8mb4"]
        options += ["--max-recursive-iterations=4294967295", *self._settings]
        environment = os.environ | {"TZ": "America/New_York"}
        self._server = subprocess.Popen([program(), *options], stderr=subprocess.DEVNULL, env=environment)
        until(self._answers, seconds=60, pause=0.05)
        return self

    def __exit__(self, *_):
        self._server.kill()
        self._server.wait()
        shutil.rmtree(self._folder)

    def __getstate__(self):
        return self.__dict__ | {"_server": None}

    def new_database(self):
        name = f"warehouse{uuid.uuid4().hex[:12]}"
        with self._connect() as connection:
            connection.query(f"CREATE DATABASE {name}")
        return f"mysql+pymysql://test:not-shown@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return pymysql.connect(host="127.0.0.1", port=self.port, user="test", password="not-shown")

    def _answers(self):
        assert self._server.poll() is None
        with suppress(pymysql.OperationalError), self._connect():
            return True
        return False
