"""Default settings, a database across a network, several nodes, commands and the API: `make bench`."""

import argparse
import asyncio
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from statistics import median

import psycopg
import uvloop
from sqlalchemy import text

from benchmarks.deployment import Cost, configuration, deployed, drain, with_endpoints
from benchmarks.nginx import Nginx
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import add_to_queue
from orchestrator.actions.http.client import HttpClient
from orchestrator.actions.http.connecting import Route
from orchestrator.actions.http.exchange import HttpRequest
from orchestrator.model.clock import Clock
from orchestrator.model.fields import to_json
from orchestrator.store.database import Store
from tests.support.distance import Distance
from tests.support.rabbit import Rabbit

_CLIENTS, _COMMANDS_AT_ONCE, _BULK = 16, 8, 500
_COMMAND = f"""<Orchestration><Identifier>true</Identifier>
    <command concurrency="{_COMMANDS_AT_ONCE}"><arg>/bin/true</arg></command></Orchestration>"""


@dataclass(frozen=True)
class Bench:
    rabbit: Rabbit
    nginx: Nginx
    near: Callable[[], str]
    far: Callable[[], str]
    """Each makes an empty database."""
    count: int
    rounds: int

    def in_turns(self, measures: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
        """Returns the median round of each. They take turns, so that a noisy minute falls on all."""
        rounds = [{name: measure() for name, measure in measures.items()} for _ in range(self.rounds)]
        return {
            name: sorted((each[name] for each in rounds), key=lambda cost: cost.rate)[self.rounds // 2]
            for name in measures
        }

    def drain(self, db: Callable[[], str] | None = None, nodes: int = 1, endpoints: int = 1) -> Cost:
        return drain(self.rabbit, self.nginx, self.count, db() if db else None, nodes, endpoints)


def stores(bench: Bench) -> Iterator[str]:
    """Each setup comes with the one that it is compared to."""
    setups = {
        "SQLite": (bench.drain, "SQLite"),
        "PostgreSQL on the same host": (partial(bench.drain, bench.near), "SQLite"),
        "1 ms away": (partial(bench.drain, bench.far), "SQLite"),
        "1 ms away, three nodes": (partial(bench.drain, bench.far, 3), "1 ms away"),
        "1 ms away, 50 endpoints": (partial(bench.drain, bench.far, 1, 50), "SQLite"),
        "1 ms away, 50 endpoints, three nodes": (partial(bench.drain, bench.far, 3, 50), "1 ms away, 50 endpoints"),
    }
    costs = bench.in_turns({name: measure for name, (measure, _) in setups.items()})
    yield "| Store | Jobs/s | Ratio | Each node's µs a job | Round trips, lock ms and jobs a commit | MB |"
    yield "|---|---|---|---|---|---|"
    for name, (_, other) in setups.items():
        cost, spent = costs[name], ", ".join(f"{each * 1e6:.0f}" for each in costs[name].processor_seconds)
        commit = f"{cost.round_trips:.1f}, {cost.lock_seconds * 1000:.1f}, {cost.jobs_per_commit:.0f}"
        yield f"| {name} | {cost.beside(costs[other])} of {other} | {spent} | {commit} | {cost.megabytes:.0f} |"


def commands(bench: Bench) -> Iterator[str]:
    count = bench.count // 5
    rounds = [(_bare_commands(count), _commands(bench, count).rate) for _ in range(bench.rounds)]
    bare, ours = map(median, zip(*rounds, strict=True))
    yield "| Bare subprocess, commands/s | orchestrator | Ratio |\n|---|---|---|"
    yield f"| {bare:,.0f} | {ours:,.0f} | {ours / bare:.2f} |"


def _bare_commands(count: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(_COMMANDS_AT_ONCE) as threads:
        list(threads.map(partial(subprocess.run, check=True), [["/bin/true"]] * count))
    return count / (time.perf_counter() - began)


def _commands(bench: Bench, count: int) -> Cost:
    succeeded = text("SELECT count(*) FROM runs WHERE state = 'succeeded'")
    with (
        deployed(configuration(_COMMAND), bench.rabbit, bench.nginx.url) as node,
        closing(Store(node.db, Clock())) as store,
    ):

        def done() -> int:
            with store.read() as tx:
                return int(tx.scalar(succeeded))

        with node.frozen():
            add_to_queue(bench.rabbit, [b"<Request><Identifier>true</Identifier></Request>"] * count)
        return node.measure(done, count)


def api(bench: Bench) -> Iterator[str]:
    costs = bench.in_turns(
        {
            "The drain from RabbitMQ": bench.drain,
            f"`POST /runs` from {_CLIENTS} clients": partial(_starts, bench, 1),
            "The same, each with an `Idempotency-Key`": partial(_starts, bench, 1, has_keys=True),
            f"`POST /bulk/runs`, {_BULK} at a time": partial(_starts, bench, _BULK),
        }
    )
    drained = next(iter(costs.values()))
    yield "| Starts | Jobs/s | Of the drain | MB |\n|---|---|---|---|"
    for name, cost in costs.items():
        yield f"| {name} | {cost.beside(drained)} | {cost.megabytes:.0f} |"


def _starts(bench: Bench, in_a_call: int, *, has_keys: bool = False) -> Cost:
    """The rate is that of the jobs' arrival at their server."""
    count = bench.count // 2 // in_a_call * in_a_call
    with deployed(with_endpoints(1), bench.rabbit, bench.nginx.url) as node, ThreadPoolExecutor(1) as thread:
        node.cli("user", "add", "bench", "--role", "operator", "--password-stdin", text="not used at all")
        usual = {"Authorization": f"Bearer {node.cli('token', 'add', 'bench')}", "Content-Type": "application/json"}
        url = f"http://{node.address}/api/v1{'/bulk' if in_a_call > 1 else ''}/runs"

        def call(first: int) -> HttpRequest:
            fields = (
                {"Account": f"A-{each}", "Day": "2027-01-04", "Plant": "P1"} for each in range(first, first + in_a_call)
            )
            starts = [{"identifier": "rest", "fields": each} for each in fields]
            headers = usual | {"Idempotency-Key": str(first)} if has_keys else usual
            return HttpRequest("POST", url, headers, to_json({"runs": starts} if in_a_call > 1 else starts[0]))

        before = bench.nginx.jobs_received()
        calling = thread.submit(
            uvloop.run, _call_all(map(call, range(0, count, in_a_call)), _CLIENTS if in_a_call == 1 else 1)
        )
        return node.measure(
            lambda: (calling.done() and calling.result()) or bench.nginx.jobs_received() - before, count
        )


async def _call_all(calls: Iterator[HttpRequest], clients: int) -> None:
    http, route = HttpClient(), Route(timedelta(minutes=1))

    async def client() -> None:
        for call in calls:
            if (reply := await http.send(call, route)).status != 201:
                sys.exit(reply.text)

    await asyncio.gather(*(client() for _ in range(clients)))
    await http.close()


def _round_trip(url: str) -> float:
    """In ms, at the median."""
    with psycopg.connect(url, autocommit=True) as connection:
        return median(timeit.repeat(lambda: connection.execute("SELECT 1"), number=1, repeat=500)) * 1000


def main() -> None:
    parts = {each.__name__: each for each in (stores, commands, api)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"By default all: {', '.join(parts)}.")
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        servers, postgres = stack.enter_context(broker_and_job_server()), stack.enter_context(database_server())
        distance = stack.enter_context(Distance(postgres.port))

        def far() -> str:
            return distance.to(postgres.new_database())

        print(f"The proxy adds {_round_trip(far()) - _round_trip(postgres.new_database()):.2f} ms to a round trip.")
        print("In brackets: between 10% and 95% drained.\n")
        bench = Bench(*servers, postgres.new_database, far, options.messages, options.rounds)
        for name in options.parts or parts:
            print(*parts[name](bench), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
