"""The contestants: how each is started, and what its messages look like."""

import json
import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

_PARAMETERS = "".join(
    [
        "<parameter><name>Region</name><value>EU</value></parameter>",
        "<parameter><name>Mode</name><value>full</value></parameter>",
        *(
            f"<parameter><name>{name}</name><value>{name}</value><type>dynamic</type></parameter>"
            for name in ("Account", "Day", "Plant")
        ),
    ]
)
_CONFIGURATION = f"""<BatchOrchestration timezone="UTC" request_queue="jobs">
  <Variable name="SERVER" env="JOB_SERVER"/>
  <Endpoint name="server"><url>${{SERVER}}</url><concurrency>256</concurrency></Endpoint>
  <Orchestration>
    <Identifier>rest</Identifier>
    <rest endpoint="server"><url>/jobs</url><parameters>{_PARAMETERS}</parameters><job_id>jobId</job_id></rest>
  </Orchestration>
  <Orchestration>
    <Identifier>soap</Identifier>
    <webservice endpoint="server">
      <url>/soap</url><jobLocationURI>spsscr:///job</jobLocationURI><parameters>{_PARAMETERS}</parameters>
      <track enabled="false"/>
    </webservice>
  </Orchestration>
</BatchOrchestration>
"""


def request(kind: str, number: int) -> str:
    fields = f"<Account>A-{number}</Account><Day>2027-01-{number % 28 + 1:02}</Day><Plant>P{number % 7}</Plant>"
    return f"<Request><Identifier>{kind}</Identifier>{fields}</Request>"


def _start(folder: Path, arguments: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    with open(folder / "log", "wb") as log:
        command = [sys.executable, "-m", *arguments]
        return subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)


class Orchestrator:
    name = "orchestrator"
    queue_arguments: dict[str, str] = {}  # noqa: RUF012

    def message(self, kind: str, number: int) -> bytes:
        return request(kind, number).encode()

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        (folder / "orchestration.xml").write_text(_CONFIGURATION)
        arguments = ["orchestrator", "serve", "--config", str(folder / "orchestration.xml"), "--broker", broker]
        return _start(folder, arguments, {"JOB_SERVER": server})

    def verify(self, folder: Path, count: int) -> None:
        with closing(sqlite3.connect(folder / ".orchestrator" / "store.db")) as store:
            history = store.execute("SELECT state, job_id, count(reply) FROM runs GROUP BY 1, 2").fetchall()
        if history != [("succeeded", "1", count)]:
            sys.exit(f"the history is not whole: {history}")


class Dramatiq:
    name = "Dramatiq"
    queue_arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs.XQ"}  # noqa: RUF012

    def message(self, kind: str, number: int) -> bytes:
        call = {"queue_name": "jobs", "actor_name": kind, "args": [request(kind, number)], "kwargs": {}, "options": {}}
        return json.dumps(call | {"message_id": str(uuid.uuid4()), "message_timestamp": 0}).encode()

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        arguments = ["dramatiq", "benchmarks.dramatiq_jobs", "--processes", "2", "--threads", "4"]
        return _start(folder, arguments, {"JOB_SERVER": server, "BROKER": broker, "dramatiq_queue_prefetch": "128"})

    def verify(self, folder: Path, count: int) -> None:
        if "Traceback" in (log := (folder / "log").read_text()):
            sys.exit(log)
