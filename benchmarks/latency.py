"""How soon an idle worker passes a message on to the job server, and how soon commands answer: `make bench`."""

import queue
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median, quantiles

import pika

from benchmarks.deployment import deployed, with_endpoints
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import WithoutThreads, check_history, request
from tests.support.distance import Distance
from tests.support.rabbit import Rabbit

_WARMING_UP = 100
# In the second, a node has closed its connection to the job server by the time that the next message comes.
_PAUSES = {"20 ms": [0.02] * 500, "1 s": [1.0] * 40}
_arrivals: queue.SimpleQueue[float] = queue.SimpleQueue()


class _JobServer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def parse_request(self) -> bool:
        self._arrived = time.perf_counter()
        return super().parse_request()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(
            b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 13\r\n\r\n{"jobId":"1"}'
        )
        _arrivals.put(self._arrived)


def delays(rabbit: Rabbit, pauses: list[float]) -> list[float]:
    """In ms, for persistent messages that come one at a time, each after its pause."""
    found = []
    with rabbit.channel() as channel:
        for number, pause in enumerate([0.02] * _WARMING_UP + pauses):
            time.sleep(pause)
            properties = pika.BasicProperties(delivery_mode=2, message_id=str(uuid.uuid4()))
            body, began = request("rest", number), time.perf_counter()
            channel.basic_publish("", "jobs", body, properties)
            found.append((_arrivals.get(timeout=60) - began) * 1000)
    return found[_WARMING_UP:]


def delays_of_aio_pika(rabbit: Rabbit, server: str, pauses: list[float]) -> list[float]:
    worker = WithoutThreads("aio-pika")
    worker.fill(rabbit, "rest", 0)
    with tempfile.TemporaryDirectory() as folder, worker.start(Path(folder), rabbit.url, server) as process:
        try:
            return delays(rabbit, pauses)
        finally:
            process.terminate()


def delays_of_nodes(
    rabbit: Rabbit, server: str, pauses: list[float], db: str | None = None, nodes: int = 1
) -> list[float]:
    with deployed(with_endpoints(1), rabbit, server, db, nodes) as deployment:
        found = delays(rabbit, pauses)
        deployment.stop()
        check_history(deployment.db, _WARMING_UP + len(pauses))
    return found


def print_delays(rabbit: Rabbit, server: str, far: Callable[[], str]) -> None:
    print("| Apart | Worker | Median, ms | 95th percentile | Times aio-pika |\n|---|---|---|---|---|")
    for apart, pauses in _PAUSES.items():
        found = {
            "aio-pika": delays_of_aio_pika(rabbit, server, pauses),
            "SQLite": delays_of_nodes(rabbit, server, pauses),
            "PostgreSQL 1 ms away": delays_of_nodes(rabbit, server, pauses, far()),
            "The same, three nodes": delays_of_nodes(rabbit, server, pauses, far(), 3),
        }
        for name, each in found.items():
            times = f"{median(each):.1f} | {quantiles(each, n=20)[-1]:.1f}"
            print(f"| {apart} | {name} | {times} | {median(each) / median(found['aio-pika']):.1f} |", flush=True)


def seconds_for(*arguments: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    return median(once() for _ in range(7))


def main() -> None:
    with (
        broker_and_job_server() as (rabbit, _),
        database_server() as postgres,
        Distance(postgres.port) as distance,
        ThreadingHTTPServer(("127.0.0.1", 0), _JobServer) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print_delays(rabbit, f"http://127.0.0.1:{server.server_port}", lambda: distance.to(postgres.new_database()))
        server.shutdown()
    print("\n| Command | Seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        demo = [sys.executable, "-m", "orchestrator", "demo", "--folder", folder, "--seconds", "5"]
        subprocess.run(demo, check=True, capture_output=True)
        print(f"| `python -c 'import sqlalchemy'` | {seconds_for('-c', 'import sqlalchemy'):.2f} |")
        for command in (["--help"], ["check"], ["runs", "--config", f"{folder}/config/orchestration.xml"]):
            print(f"| `{command[0]}` | {seconds_for('-m', 'orchestrator', *command):.2f} |")


if __name__ == "__main__":
    main()
