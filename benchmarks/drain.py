"""Drains a durable RabbitMQ queue into a job server, beside other workers: `make bench`."""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks.nginx import Nginx
from benchmarks.servers import broker_and_job_server
from benchmarks.workers import Dramatiq, OnASlowDisk, Orchestrator, WithDefaults, WithoutThreads, Worker
from tests.support import rabbit as rabbitmq

_LONGEST_DRAIN_SECONDS = 600


@dataclass(frozen=True)
class Result:
    rate: float
    """From the first job to the last."""
    middle_rate: float
    """Between 10% and 95% drained. This flatters a node, which stores many messages ahead of their jobs."""
    megabytes: float
    """The peaks of its processes, added up."""


def drain(worker: Worker, kind: str, count: int, rabbit: rabbitmq.Rabbit, nginx: Nginx, path: str = "") -> Result:
    worker.fill(rabbit, kind, count)
    before, samples, peak = nginx.jobs_received(), [(time.monotonic(), 0)], 0
    with tempfile.TemporaryDirectory() as folder:
        process = worker.start(Path(folder), rabbit.url, nginx.url + path)
        try:
            while samples[-1][1] < count:
                if process.poll() is not None or samples[-1][0] - samples[0][0] > _LONGEST_DRAIN_SECONDS:
                    sys.exit((Path(folder) / "log").read_text())
                time.sleep(0.05)
                samples.append((time.monotonic(), nginx.jobs_received() - before))
            peak = sum(peak_memory(each.pid) for each in [process, *psutil.Process(process.pid).children(True)])
        finally:
            process.terminate()
            process.wait()
        worker.verify(Path(folder), count)
    if (received := nginx.jobs_received() - before) != count:
        sys.exit(f"{worker.name} sent {received} jobs for {count} messages")
    return Result(*rates_of(samples, count), peak / 1e6)


def peak_memory(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def rates_of(samples: list[tuple[float, int]], count: int) -> tuple[float, float]:
    """Returns the rate and the middle rate of a `Result`."""
    return _rate_between(samples, 1, count), _rate_between(samples, count * 0.10, count * 0.95)


def _rate_between(samples: list[tuple[float, int]], low: float, high: float) -> float:
    (began, first), (ended, last) = (next(each for each in samples if each[1] >= mark) for mark in (low, high))
    return (last - first) / (ended - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    peers: list[Worker] = [Dramatiq(), WithoutThreads("FastStream"), WithoutThreads("aio-pika")]
    ratios = " | ".join(f"Times {each.name}" for each in peers)
    print("In brackets: between 10% and 95% drained.\n")
    print(f"| Jobs | Worker | Jobs/s | {ratios} | MB |\n{'|---' * 7}|")
    with broker_and_job_server() as servers:
        for kind, path in (("rest", ""), ("soap", ""), ("rest", "/slow")):
            workers = [*peers, Orchestrator()]
            if not path:  # Against the slow server, 16 calls at once would only measure that server.
                workers += [WithDefaults(), OnASlowDisk()] if kind == "rest" else [WithDefaults()]
            # The workers take turns, so that a noisy minute falls on all.
            rounds = [
                [drain(each, kind, options.messages, *servers, path) for each in workers] for _ in range(options.rounds)
            ]
            by_worker = list(zip(*rounds, strict=True))
            rates = [
                (median(each.rate for each in some), median(each.middle_rate for each in some)) for some in by_worker
            ]
            jobs = kind.upper() + ", 50 ms" * bool(path)
            for worker, results, (rate, middle) in zip(workers, by_worker, rates, strict=True):
                ratios = " | ".join(f"{rate / peer[0]:.2f} ({middle / peer[1]:.2f})" for peer in rates[: len(peers)])
                memory = max(each.megabytes for each in results)
                print(f"| {jobs} | {worker.name} | {rate:,.0f} ({middle:,.0f}) | {ratios} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
