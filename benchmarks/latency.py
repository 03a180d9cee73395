"""How soon an idle worker passes a message on to the job server, and how soon commands answer: `make bench`."""

import queue
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from statistics import median, quantiles

import pika

from benchmarks.servers import broker_and_job_server
from benchmarks.workers import Orchestrator, WithoutThreads, Worker, request
from tests.support.rabbit import Rabbit

_WARMING_UP = 20
# In the second, a node has closed its connection to the job server by the time that the next message comes.
_PAUSES = {"20 ms": [0.02] * 1000, "1 s": [1.0] * 40}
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


def delays(worker: Worker, rabbit: Rabbit, server: str, pauses: list[float]) -> list[float]:
    """In ms, for persistent messages that come one at a time, each after its pause."""
    worker.fill(rabbit, "rest", 0)
    found = []
    with tempfile.TemporaryDirectory() as folder, rabbit.channel() as channel:
        with worker.start(Path(folder), rabbit.url, server) as process:
            try:
                for number, pause in enumerate([0.02] * _WARMING_UP + pauses):
                    time.sleep(pause)
                    properties = pika.BasicProperties(delivery_mode=2, message_id=str(uuid.uuid4()))
                    began = time.perf_counter()
                    channel.basic_publish("", "jobs", request("rest", number), properties)
                    found.append((_arrivals.get(timeout=60) - began) * 1000)
            finally:
                process.terminate()
        worker.verify(Path(folder), len(found))
    return found[_WARMING_UP:]


def seconds_for(*arguments: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    return median(once() for _ in range(7))


def main() -> None:
    print("| Apart | Worker | Median, ms | 95th percentile |\n|---|---|---|---|")
    with broker_and_job_server() as (rabbit, _), ThreadingHTTPServer(("127.0.0.1", 0), _JobServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for apart, worker in product(_PAUSES, (WithoutThreads("aio-pika"), Orchestrator())):
            found = delays(worker, rabbit, f"http://127.0.0.1:{server.server_port}", _PAUSES[apart])
            print(f"| {apart} | {worker.name} | {median(found):.1f} | {quantiles(found, n=20)[-1]:.1f} |", flush=True)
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
