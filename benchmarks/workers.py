"""The contestants: how each is started, and what its messages look like."""

import json
import os
import shlex
import subprocess
import sys
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from sqlalchemy import text

from orchestrator.model.clock import Clock
from orchestrator.store.database import Store
from tests.support.rabbit import Rabbit

PARAMETERS = "".join(
    [
        "<parameter><name>Region</name><value>EU</value></parameter>",
        "<parameter><name>Mode</name><value>full</value></parameter>",
        *(
            f"<parameter><name>{name}</name><value>{name}</value><type>dynamic</type></parameter>"
            for name in ("Account", "Day", "Plant")
        ),
    ]
)
CONFIGURATION = f"""<BatchOrchestration timezone="UTC" request_queue="jobs">
  <Variable name="SERVER" env="JOB_SERVER"/>
  <Endpoint name="server"><url>${{SERVER}}</url><concurrency>256</concurrency></Endpoint>
  <Orchestration>
    <Identifier>rest</Identifier>
    <rest endpoint="server"><url>/jobs</url><parameters>{PARAMETERS}</parameters><job_id>jobId</job_id></rest>
  </Orchestration>
  <Orchestration>
    <Identifier>soap</Identifier>
    <webservice endpoint="server">
      <url>/soap</url><jobLocationURI>spsscr:///job</jobLocationURI><parameters>{PARAMETERS}</parameters>
      <track enabled="false"/>
    </webservice>
  </Orchestration>
</BatchOrchestration>
"""


def request(kind: str, number: int) -> str:
    fields = f"<Account>A-{number}</Account><Day>2027-01-{number % 28 + 1:02}</Day><Plant>P{number % 7}</Plant>"
    return f"<Request><Identifier>{kind}</Identifier>{fields}</Request>"


def start_module(
    folder: Path, arguments: list[str], environment: dict[str, str], under: Sequence[str] = ()
) -> subprocess.Popen[bytes]:
    with open(folder / "log", "wb") as log:
        command = [*under, sys.executable, "-m", *arguments]
        return subprocess.Popen(
            command, env=os.environ | {"ORCHESTRATOR_HTTP": "127.0.0.1:0"} | environment, stdout=log, stderr=log
        )


def publish(rabbit: Rabbit, bodies: list[bytes], **queue_arguments: str) -> None:
    rabbit.delete("jobs")
    rabbit.declare("jobs", **queue_arguments)
    add_to_queue(rabbit, bodies)


def add_to_queue(rabbit: Rabbit, bodies: list[bytes]) -> None:
    for start in range(0, len(bodies), 5000):
        part = bodies[start : start + 5000]
        rabbit.publish("jobs", part, [str(uuid.uuid4()) for _ in part])


def check_history(db: str, count: int, earlier_runs: int = 0) -> None:
    query = text("SELECT state, job_id, count(reply) FROM runs WHERE id > :earlier GROUP BY 1, 2")
    with closing(Store(db, Clock())) as store, store.read() as tx:
        history = [tuple(row) for row in tx.rows(query, earlier=earlier_runs)]
    if history != [("succeeded", "1", count)]:
        sys.exit(f"the history is not whole: {history}")


class Worker(Protocol):
    name: str

    def fill(self, rabbit: Rabbit, kind: str, count: int) -> None: ...

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]: ...

    def verify(self, folder: Path, count: int) -> None: ...


class Orchestrator:
    name = "orchestrator"

    under: Sequence[str] = ()
    module = "orchestrator"

    def __init__(self, db: str | None = None, configuration: str = CONFIGURATION) -> None:
        self._db, self._configuration = db, configuration
        self.environment: dict[str, str] = {}

    def fill(self, rabbit: Rabbit, kind: str, count: int) -> None:
        publish(rabbit, [request(kind, number).encode() for number in range(count)])

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        self.db_in_use = self._db or str(folder / ".orchestrator" / "store.db")
        with closing(Store(self.db_in_use, Clock(), create=True)) as store, store.read() as tx:
            self._earlier_runs = tx.last_run_id
        (config := folder / "orchestration.xml").write_text(self._configuration)
        arguments = ["serve", "--config", str(config), "--db", self.db_in_use, "--broker", broker, "--replace"]
        return start_module(folder, [self.module, *arguments], {"JOB_SERVER": server} | self.environment, self.under)

    def verify(self, folder: Path, count: int) -> None:
        check_history(self.db_in_use, count, self._earlier_runs)


class WithDefaults(Orchestrator):
    name = "orchestrator, with the default concurrency"

    def __init__(self) -> None:
        super().__init__(configuration=CONFIGURATION.replace("<concurrency>256</concurrency>", ""))


class OnASlowDisk(Orchestrator):
    name = "orchestrator, 2 ms added to each fsync"
    under = tuple(
        shlex.split(
            "strace -D -f --seccomp-bpf -o /dev/null -e fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=2ms"
        )
    )


class WithoutThreads:
    """Two processes of `benchmarks.async_jobs`."""

    def __init__(self, name: str) -> None:
        self.name = name

    fill = Orchestrator.fill

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        return start_module(folder, ["benchmarks.async_jobs", self.name], {"JOB_SERVER": server, "BROKER": broker})

    def verify(self, folder: Path, count: int) -> None:
        if "Traceback" in (log := (folder / "log").read_text()):
            sys.exit(log)


class Dbos:
    name = "DBOS"

    def __init__(self, db: str) -> None:
        self._db = db

    def fill(self, rabbit: Rabbit, kind: str, count: int) -> None:
        command = [sys.executable, "-m", "benchmarks.dbos_jobs", str(count)]
        subprocess.run(command, env=os.environ | {"DB": self._db}, check=True, capture_output=True)

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        return start_module(folder, ["benchmarks.dbos_jobs"], {"JOB_SERVER": server, "DB": self._db})

    def verify(self, folder: Path, count: int) -> None:
        """Its jobs are counted at the job server."""


class Dramatiq:
    name = "Dramatiq"

    def fill(self, rabbit: Rabbit, kind: str, count: int) -> None:
        call = {"queue_name": "jobs", "actor_name": kind, "kwargs": {}, "options": {}, "message_timestamp": 0}
        calls = (call | {"args": [request(kind, number)], "message_id": str(uuid.uuid4())} for number in range(count))
        dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs.XQ"}
        publish(rabbit, [json.dumps(each).encode() for each in calls], **dead_letters)

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        arguments = [
            "dramatiq",
            "benchmarks.dramatiq_jobs",
            "--processes",
            "2",
            "--threads",
            "64" if "slow" in server else "4",
        ]
        return start_module(
            folder, arguments, {"JOB_SERVER": server, "BROKER": broker, "dramatiq_queue_prefetch": "128"}
        )

    verify = WithoutThreads.verify
