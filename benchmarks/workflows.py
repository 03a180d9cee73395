"""Workflows: steps beside DBOS, the gap between steps, a step of many items, and waiting: `make bench`."""

import argparse
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

import psutil
from sqlalchemy import text

from benchmarks.drain import drain, peak_memory
from benchmarks.nginx import Nginx
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import CONFIGURATION, Orchestrator, WithoutThreads, publish, request, start_module
from orchestrator.model.clock import Clock
from orchestrator.store.database import Store
from tests.support.postgres import Postgres
from tests.support.rabbit import Rabbit
from tests.support.site import orchestration
from tests.support.waiting import until

_STEPS = 10
_HIGH = 256
"""The endpoint's concurrency in the drain benchmark."""
_WARMING_UP = 5
_FEW = 100
_LONGEST_SECONDS = 600
_WAITS = (
    '<wait name="first" match="Account" timeout="P30D"/>',
    '<approval name="first" timeout="P2D">Bill {Account}?</approval>',
    '<wait name="first" for="P3D"/>',
)


@dataclass(frozen=True)
class Bench:
    options: argparse.Namespace
    rabbit: Rabbit
    nginx: Nginx
    postgres: Postgres

    def stores(self) -> Iterator[tuple[str, Callable[[], str | None]]]:
        both = ("SQLite", lambda: None), ("PostgreSQL", self.postgres.new_database)
        return (each for each in both if self.options.store in (None, each[0].lower()))


def configuration(*orchestrations: str, is_high: bool = False) -> str:
    """That of the drain benchmark, so that each step does the work of one of its REST jobs."""
    base = CONFIGURATION if is_high else CONFIGURATION.replace(f"<concurrency>{_HIGH}</concurrency>", "")
    return base.replace("</BatchOrchestration>", f"{''.join(orchestrations)}</BatchOrchestration>")


def chain(at_once: int | None = None) -> str:
    steps = "".join(f'<step name="s{n}" starts="rest" after="s{n - 1}"/>' for n in range(1, _STEPS))
    limit = f"<concurrency>{at_once}</concurrency>" if at_once else ""
    return orchestration("chain", limit, f'<workflow><step name="s0" starts="rest"/>{steps}</workflow>')


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: expected {expected}, and found {found}")


def history(store: Store) -> dict[tuple[str, str], int]:
    with store.read() as tx:
        rows = tx.rows(text("SELECT identifier, state, count(*) FROM runs GROUP BY 1, 2"))
    return {(identifier, state): count for identifier, state, count in rows}


class Chains(Orchestrator):
    """`drain` counts calls, and each Request makes ten."""

    def fill(self, rabbit: Rabbit, kind: str, count: int) -> None:
        super().fill(rabbit, "chain", count // _STEPS)

    def verify(self, folder: Path, count: int) -> None:
        with closing(Store(self.db_in_use, Clock())) as store:
            check("the runs", history(store), {("chain", "succeeded"): count // _STEPS, ("rest", "succeeded"): count})


class DbosChains:
    name = "DBOS"

    def __init__(self, db: str, at_once: int) -> None:
        self._environment = {"DB": db, "AT_ONCE": str(at_once)}

    def fill(self, rabbit: Rabbit, kind: str, count: int) -> None:
        command = [sys.executable, "-m", "benchmarks.dbos_workflows", str(count // _STEPS), str(_STEPS)]
        subprocess.run(command, env=os.environ | self._environment, check=True, capture_output=True)

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        return start_module(folder, ["benchmarks.dbos_workflows"], {"JOB_SERVER": server} | self._environment)

    verify = WithoutThreads.verify


@dataclass(frozen=True)
class Node:
    process: subprocess.Popen[bytes]
    store: Store
    folder: Path

    def scalar(self, query: str) -> int:
        if self.process.poll() is not None:
            sys.exit((self.folder / "log").read_text())
        with self.store.read() as tx:
            return tx.scalar(text(query))

    def megabytes(self) -> tuple[float, float]:
        """Now, and at its peak."""
        return psutil.Process(self.process.pid).memory_info().rss / 1e6, peak_memory(self.process.pid) / 1e6


@contextmanager
def serving(worker: Orchestrator, folder: Path, rabbit: Rabbit, server: str) -> Iterator[Node]:
    with worker.start(folder, rabbit.url, server) as process, closing(Store(worker.db_in_use, Clock())) as store:
        try:
            until(lambda: "node.ready" in (folder / "log").read_text() or process.poll() is not None, 120)
            yield Node(process, store, folder)
        finally:
            process.terminate()


@contextmanager
def empty_folder_and_queue(rabbit: Rabbit) -> Iterator[Path]:
    publish(rabbit, [])
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def steps(bench: Bench) -> None:
    """From the first call to the last, so that no work is done ahead of the stopwatch."""
    options, new, at_once = bench.options, bench.postgres.new_database, bench.options.at_once
    ours = {
        "default settings": configuration(chain()),
        f"endpoint concurrency {_HIGH}": configuration(chain(), is_high=True),
        f"endpoint concurrency {_HIGH}, {at_once} workflows at once": configuration(chain(at_once), is_high=True),
    }

    def one_round() -> list[float]:
        workers = [(DbosChains(new(), at_once), options.dbos_workflows)]
        workers += [(Chains(new(), each), options.workflows) for each in ours.values()]
        return [drain(each, "rest", count * _STEPS, bench.rabbit, bench.nginx).rate for each, count in workers]

    rates = [median(each) for each in zip(*(one_round() for _ in range(options.rounds or 3)), strict=True)]
    names = [f"DBOS, {at_once} workflows at once", *(f"orchestrator, {each}" for each in ours)]
    print("| Workflows of ten steps, on PostgreSQL | Steps/s | Ratio |\n|---|---|---|")
    for name, rate in zip(names, rates, strict=True):
        print(f"| {name} | {rate:,.0f} | {rate / rates[0]:.1f} |")


class _TimingServer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    calls: queue.SimpleQueue[tuple[float, float, str]] = queue.SimpleQueue()
    """When each came, when its reply was about to be written, and its account."""

    def parse_request(self) -> bool:
        self._arrived = time.perf_counter()
        return super().parse_request()

    def do_POST(self) -> None:
        account = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Account"]
        self.calls.put((self._arrived, time.perf_counter(), account))
        self.wfile.write(
            b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 13\r\n\r\n{"jobId":"1"}'
        )


def gap(bench: Bench) -> None:
    """One workflow at a time, so that the node has nothing else to do."""
    worker, count, gaps = Chains(None, configuration(chain())), _WARMING_UP + bench.options.idle_workflows, []
    with ThreadingHTTPServer(("127.0.0.1", 0), _TimingServer) as server, empty_folder_and_queue(bench.rabbit) as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with serving(worker, folder, bench.rabbit, f"http://127.0.0.1:{server.server_port}"):
            for number in range(count):
                bench.rabbit.publish("jobs", [request("chain", number).encode()], [str(number)])
                calls = [_TimingServer.calls.get(timeout=60) for _ in range(_STEPS)]
                check("the accounts of ten calls", {account for _, _, account in calls}, {f"A-{number}"})
                gaps += [(arrived - replied) * 1000 for (_, replied, _), (arrived, _, _) in pairwise(calls)]
                time.sleep(0.05)
        server.shutdown()
        worker.verify(folder, count * _STEPS)
    check("further calls", _TimingServer.calls.qsize(), 0)
    gaps = gaps[_WARMING_UP * (_STEPS - 1) :]
    print("| From a reply to the next call | Median, ms | 95th percentile |\n|---|---|---|")
    print(f"| Idle, SQLite | {median(gaps):.1f} | {quantiles(gaps, n=20)[-1]:.1f} |")


def fan_out(bench: Bench, db: str | None, count: int, is_high: bool) -> tuple[float, float]:
    """Seconds from the Request's acceptance to the workflow's end, and the node's peak in MB."""
    parallel = f'parallel="{_HIGH}"' if is_high else ""
    step = f'<step name="each" starts="rest" for_each="fields.Accounts" as="Account" {parallel}/>'
    fan = orchestration("fan", f'<workflow>{step}<output name="Count">length(each)</output></workflow>')
    fields = {"Accounts": [f"A-{n}" for n in range(count)], "Day": "2027-01-01", "Plant": "P1"}
    body, worker = json.dumps({"Identifier": "fan"} | fields), Orchestrator(db, configuration(fan, is_high=is_high))
    with empty_folder_and_queue(bench.rabbit) as folder, serving(worker, folder, bench.rabbit, bench.nginx.url) as node:
        before = bench.nginx.jobs_received()
        bench.rabbit.publish("jobs", [body.encode()], ["fan"], content_type="application/json")
        until(lambda: node.scalar("SELECT count(*) FROM runs WHERE id = 1"), 60)
        query = "SELECT max(ended_at - created_at) FROM runs WHERE id = 1"
        microseconds = until(lambda: node.scalar(query), _LONGEST_SECONDS, pause=0.2)
        check("the runs", history(node.store), {("fan", "succeeded"): 1, ("rest", "succeeded"): count})
        check("the outputs", json.loads(node.scalar("SELECT outputs FROM runs WHERE id = 1")), {"Count": count})
        check("the calls", bench.nginx.jobs_received() - before, count)
        return microseconds / 1e6, node.megabytes()[1]


def items(bench: Bench) -> None:
    options, count, sizes = bench.options, bench.options.items, []

    def one_round(new: Callable[[], str | None], is_high: bool) -> tuple[float, float, float]:
        worker = Orchestrator(new(), configuration(is_high=is_high))
        return drain(worker, "rest", count, bench.rabbit, bench.nginx).rate, *fan_out(bench, new(), count, is_high)

    print(f"| Store | Settings | Drain, jobs/s | One step of {count:,} items, items/s | Ratio |\n|---|---|---|---|---|")
    for store, new in bench.stores():
        for is_high, settings in ((False, "default"), (True, f"endpoint concurrency and `parallel` {_HIGH}")):
            rounds = [one_round(new, is_high) for _ in range(options.rounds or 1)]
            plain, seconds, megabytes = map(median, zip(*rounds, strict=True))
            rate = count / seconds
            print(f"| {store} | {settings} | {plain:,.0f} | {rate:,.0f} | {rate / plain:.2f} |", flush=True)
        if options.most_items:
            sizes += [(store, count, seconds, megabytes)]
            sizes += [(store, options.most_items, *fan_out(bench, new(), options.most_items, is_high=True))]
    if sizes:
        print("\n| Store | Items | Seconds | µs for each item | Peak MB |\n|---|---|---|---|---|")
    for store, size, seconds, megabytes in sizes:
        print(f"| {store} | {size:,} | {seconds:.1f} | {seconds / size * 1e6:.0f} | {megabytes:.0f} |")


def memory_while_waiting(bench: Bench, db: str | None, count: int) -> list[tuple[float, float]]:
    """With few, with all, and after a restart. A third each wait for a Signal, for a person and for a time."""
    then = '<step name="then" starts="rest" after="first"/>'
    kinds = (orchestration(f"wait{n}", f"<workflow>{wait}{then}</workflow>") for n, wait in enumerate(_WAITS))
    worker, rabbit, nginx = Orchestrator(db, configuration(*kinds)), bench.rabbit, bench.nginx
    query, before, found = "SELECT count(*) FROM steps WHERE state = 'waiting'", nginx.jobs_received(), []

    def add(node: Node, numbers: range) -> None:
        for some in (numbers[start : start + 5000] for start in range(0, len(numbers), 5000)):
            rabbit.publish("jobs", [request(f"wait{n % len(_WAITS)}", n).encode() for n in some], list(map(str, some)))
        until(lambda: node.scalar(query) >= numbers.stop, _LONGEST_SECONDS, pause=0.5)
        time.sleep(3)  # The node's periodic work counts too.
        check("the waiting workflows", node.scalar(query), numbers.stop)
        found.append(node.megabytes())

    with empty_folder_and_queue(rabbit) as folder:
        with serving(worker, folder, rabbit, nginx.url) as node:
            add(node, range(_FEW))
            add(node, range(_FEW, count))
        with serving(worker, folder, rabbit, nginx.url) as node:
            add(node, range(count, count))
            signal = b"<Signal><Identifier>wait0</Identifier><Name>first</Name><Account>A-0</Account></Signal>"
            rabbit.publish("jobs", [signal], ["signal"])
            until(lambda: node.scalar("SELECT count(*) FROM runs WHERE state = 'succeeded'") == 2, 60)
    check("the calls after one Signal", nginx.jobs_received() - before, 1)
    return found


def waiting(bench: Bench) -> None:
    count = bench.options.waiting
    print(f"| Store | {_FEW} waiting, MB (peak) | {count:,} waiting | After a restart | Ratio |\n|---|---|---|---|---|")
    for store, new in bench.stores():
        few, many, _ = found = memory_while_waiting(bench, new(), count)
        cells = " | ".join(f"{now:.0f} ({peak:.0f})" for now, peak in found)
        print(f"| {store} | {cells} | {many[0] / few[0]:.2f} |", flush=True)


def main() -> None:
    measures = {each.__name__: each for each in (steps, gap, items, waiting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"By default all: {', '.join(measures)}.")
    parser.add_argument("--rounds", type=int, help="By default 3 for `steps`, and 1 for `items`.")
    parser.add_argument("--store", choices=("sqlite", "postgresql"), help="For `items` and `waiting`; by default both.")
    parser.add_argument("--workflows", type=int, default=1_000)
    parser.add_argument("--dbos-workflows", type=int, default=300)
    parser.add_argument("--at-once", type=int, default=24, help="Workflows for DBOS, which does best with 24.")
    parser.add_argument("--idle-workflows", type=int, default=100)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--most-items", type=int, default=100_000, help="0 leaves this size out.")
    parser.add_argument("--waiting", type=int, default=100_000)
    options = parser.parse_args()
    if unknown := [name for name in options.measures if name not in measures]:
        parser.error(f'there is no measure "{unknown[0]}"; choose from {", ".join(measures)}')
    with broker_and_job_server() as servers, database_server() as postgres:
        for name in options.measures or measures:
            measures[name](Bench(options, *servers, postgres))
            print(flush=True)


if __name__ == "__main__":
    main()
