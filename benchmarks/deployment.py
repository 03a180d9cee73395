"""Nodes with the default settings, and what they cost."""

import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.drain import peak_memory, rates_of
from benchmarks.nginx import Nginx
from benchmarks.workers import PARAMETERS, add_to_queue, check_history, publish, request, start_module
from orchestrator.model.clock import Clock
from orchestrator.store.database import Store
from tests.support.rabbit import Rabbit
from tests.support.waiting import free_port, until

_LONGEST_SECONDS = 120


def with_endpoints(count: int) -> str:
    """Each has one orchestration, and the default concurrency."""
    parts = (
        f'<Endpoint name="server{each}"><url>${{SERVER}}</url></Endpoint>'
        f'<Orchestration><Identifier>rest{each or ""}</Identifier><rest endpoint="server{each}"><url>/jobs</url>'
        f"<parameters>{PARAMETERS}</parameters><job_id>jobId</job_id></rest></Orchestration>"
        for each in range(count)
    )
    return configuration("".join(parts))


def configuration(parts: str) -> str:
    variable = '<Variable name="SERVER" env="JOB_SERVER"/>'
    return f'<BatchOrchestration timezone="UTC" request_queue="jobs">{variable}{parts}</BatchOrchestration>'


@dataclass(frozen=True)
class Cost:
    rate: float
    middle_rate: float
    processor_seconds: list[float]
    """Each node's, as a part of each job."""
    round_trips: float
    """For each commit."""
    lock_seconds: float
    """For each commit."""
    jobs_per_commit: float
    megabytes: float

    def beside(self, other: "Cost") -> str:
        """Returns two cells: the rates, and their ratios to those of the other."""
        rates = f"{self.rate:,.0f} ({self.middle_rate:,.0f})"
        return f"{rates} | {self.rate / other.rate:.2f} ({self.middle_rate / other.middle_rate:.2f})"


class Deployment:
    def __init__(self, folder: Path, db: str, nodes: Sequence[subprocess.Popen[bytes]], address: str) -> None:
        self.folder, self.db, self.nodes, self.address = folder, db, nodes, address

    def cli(self, *arguments: str, text: str | None = None) -> str:
        command = [sys.executable, "-m", "orchestrator", *arguments, "--db", self.db]
        return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout.strip()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        for node in self.nodes:
            node.send_signal(signal.SIGSTOP)
        yield
        for node in self.nodes:
            node.send_signal(signal.SIGCONT)

    def measure(self, done: Callable[[], int], count: int) -> Cost:
        """Waits for the jobs, and stops the nodes."""
        before, samples = self._processor_seconds(), [(time.monotonic(), 0)]
        while samples[-1][1] < count:
            if samples[-1][0] - samples[0][0] > _LONGEST_SECONDS:
                sys.exit("".join(self._logs()))
            time.sleep(0.05)
            samples.append((time.monotonic(), done()))
        spent = [(now - then) / count for then, now in zip(before, self._processor_seconds(), strict=True)]
        peak = max(peak_memory(node.pid) for node in self.nodes)
        self.stop()
        if not all("node.stopped" in log for log in self._logs()):
            sys.exit("".join(self._logs()))
        commits, trips, locked = (
            sum(float(found) for log in self._logs() for found in re.findall(rf"node\.stopped.* {name}=(\S+)", log))
            for name in ("commits", "round_trips", "lock_seconds")
        )
        return Cost(*rates_of(samples, count), spent, trips / commits, locked / commits, count / commits, peak / 1e6)

    def stop(self) -> None:
        for node in self.nodes:
            node.send_signal(signal.SIGCONT)
            node.terminate()
        for node in self.nodes:
            node.wait()

    def is_ready(self) -> bool:
        if any(node.poll() is not None for node in self.nodes):
            sys.exit("".join(self._logs()))
        return all("node.ready" in log for log in self._logs())

    def _logs(self) -> list[str]:
        return [(self.folder / str(number) / "log").read_text() for number in range(len(self.nodes))]

    def _processor_seconds(self) -> list[float]:
        return [sum(psutil.Process(node.pid).cpu_times()[:2]) for node in self.nodes]


@contextmanager
def deployed(text: str, rabbit: Rabbit, server: str, db: str | None = None, nodes: int = 1) -> Iterator[Deployment]:
    publish(rabbit, [])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (config := folder / "orchestration.xml").write_text(text)
        db, addresses = (
            db or str(folder / ".orchestrator" / "store.db"),
            [f"127.0.0.1:{free_port()}" for _ in range(nodes)],
        )
        Store(db, Clock(), create=True).close()
        started: list[subprocess.Popen[bytes]] = []
        deployment = Deployment(folder, db, started, addresses[0])
        stack.callback(deployment.stop)
        for number, address in enumerate(addresses):
            (own := folder / str(number)).mkdir()
            arguments = ["serve", "--config", str(config), "--db", db, "--broker", rabbit.url, "--http", address]
            started.append(start_module(own, ["orchestrator", *arguments], {"JOB_SERVER": server}))
        until(deployment.is_ready, 60, pause=0.05)
        yield deployment


def drain(rabbit: Rabbit, nginx: Nginx, count: int, db: str | None = None, nodes: int = 1, endpoints: int = 1) -> Cost:
    """All the nodes are ready before the queue is filled, and begin together."""
    with deployed(with_endpoints(endpoints), rabbit, nginx.url, db, nodes) as deployment:
        before = nginx.jobs_received()
        with deployment.frozen():
            bodies = [request(f"rest{number % endpoints or ''}", number).encode() for number in range(count)]
            add_to_queue(rabbit, bodies)
        cost = deployment.measure(lambda: nginx.jobs_received() - before, count)
        check_history(deployment.db, count)
    if (received := nginx.jobs_received() - before) != count:
        sys.exit(f"{received} jobs were sent for {count} messages")
    return cost
