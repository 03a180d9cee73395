"""Many timers due at once beside APScheduler; how soon an edit is live; and what an idle node costs."""

import argparse
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import psutil
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

from benchmarks.nginx import Nginx
from benchmarks.servers import broker_and_job_server, database_server
from tests.support import rabbit as rabbitmq
from tests.support.distance import Distance
from tests.support.site import Site, orchestration, parameter, rest, scheduler
from tests.support.waiting import until

_started: list[float] = []
_all_started = threading.Event()


def empty_job(total: int) -> None:
    _started.append(time.time())
    if len(_started) == total:
        _all_started.set()


def _soon(seconds: float) -> datetime:
    return (datetime.now(UTC) + timedelta(seconds=seconds)).replace(microsecond=0)


def apscheduler_burst(count: int, *, in_memory: bool) -> float:
    """Seconds from the due instant until the last empty job has started."""
    _started.clear()
    _all_started.clear()
    with tempfile.TemporaryDirectory() as folder:
        store = MemoryJobStore() if in_memory else SQLAlchemyJobStore(f"sqlite:///{folder}/jobs.db")
        peer = BackgroundScheduler(
            jobstores={"default": store}, timezone=UTC, job_defaults={"misfire_grace_time": None}
        )
        peer.start()
        due = _soon(2 + count * (0.0006 if in_memory else 0.003))
        for _ in range(count):
            peer.add_job(empty_job, "cron", [count], hour=due.hour, minute=due.minute, second=due.second)
        assert datetime.now(UTC) < due
        _all_started.wait(300)
        peer.shutdown()
    return max(_started) - due.timestamp()


def our_burst(count: int, rabbit: rabbitmq.Rabbit) -> float:
    """Seconds from the due instant until RabbitMQ has confirmed the last TimeoutRequest."""
    rabbit.delete("firings")
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, rabbit=rabbit)
        try:
            due = _soon(4 + count * 0.001)
            timer = scheduler(cron=f"{due.second} {due.minute} {due.hour} * * *", queue_name="firings")
            site.write(*(orchestration(f"T{number}", timer) for number in range(count)))
            site.spawn()
            time.sleep(due.timestamp() - time.time())
            until(lambda: site.count("true", "keys") == count and not site.count("true", "outbox"), pause=0.02)
            took = time.time() - due.timestamp()
            assert rabbit.depth("firings") == count
        finally:
            site.close()
    return took


def edits(count: int, nginx: Nginx, db: str | None) -> str:
    def parts(version: int) -> list[str]:
        values = [parameter(name, name) for name in "abc"]
        return [
            orchestration("EDITED", "\n" * version, scheduler(scheduled_time=f"3:{version:02}"), rest()),
            orchestration("TICK", scheduler(every="PT1S"), rest(url="${SERVER}/timed?due={due_at}")),
            *(
                orchestration(f"O{n}", scheduler(cron=f"{n % 60} {n % 24} 29 2 *"), rest(*values))
                for n in range(count - 2)
            ),
        ]

    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, nginx.url, db=db)
        try:
            site.write(*parts(0))
            daemon = psutil.Process(site.spawn().pid)
            began, delays = time.time() + 1, []
            for version in range(1, 11):
                text = site.text_of(*parts(version))
                time.sleep(1.33)
                site.config.write_text(text)
                saved = time.monotonic()
                until(lambda number=version: site.count("true", "revisions") > number, pause=0.01)
                delays.append(time.monotonic() - saved)
            late = max(arrived - due for due, arrived in nginx.timed_arrivals() if due >= began)
            site.edit(*(part for part in parts(0) if "TICK" not in part))
            time.sleep(3)
            before = sum(daemon.cpu_times()[:2])
            time.sleep(10)
            idle = (sum(daemon.cpu_times()[:2]) - before) / 10
        finally:
            site.close()
    return f"| {count:,} | {median(delays):.2f} | {max(delays):.2f} | {late * 1000:.0f} | {idle:.2%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timers", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["burst", "edits"])
    options = parser.parse_args()
    count = options.timers
    if options.only != "edits":
        with broker_and_job_server() as (rabbit, _):
            rounds = [
                (
                    apscheduler_burst(count, in_memory=False),
                    apscheduler_burst(count, in_memory=True),
                    our_burst(count, rabbit),
                )
                for _ in range(options.rounds)
            ]
        on_sqlite, in_memory, ours = map(median, zip(*rounds, strict=True))
        print("| Scheduler | Seconds to the last | Ours, as a part of it |\n|---|---|---|")
        for name, took in (
            ("APScheduler, SQLite", on_sqlite),
            ("APScheduler, memory", in_memory),
            ("orchestrator", ours),
        ):
            print(f"| {name} | {took:.2f} | {ours / took:.2f} |", flush=True)
    if options.only != "burst":
        print("\n| Store | Orchestrations | Edit live, median s | Slowest s | Latest timer ms | Idle CPU |")
        print("|---|---|---|---|---|---|")
        with (
            tempfile.TemporaryDirectory() as folder,
            Nginx(Path(folder)) as nginx,
            database_server() as postgres,
            Distance(postgres.port) as distance,
        ):
            for store, size, db in (
                ("SQLite", 100, None),
                ("SQLite", count, None),
                ("PostgreSQL", count, postgres.new_database()),
                ("1 ms away", count, distance.to(postgres.new_database())),
            ):
                print(f"| {store} {edits(size, nginx, db)}", flush=True)


if __name__ == "__main__":
    main()
