"""What a long history costs: the drain beside that of an empty store, and the slowest page of `runs`."""

import argparse
import tempfile
import time
import uuid
from contextlib import closing
from datetime import timedelta
from itertools import count
from statistics import median

from sqlalchemy import insert, select

from benchmarks.drain import drain
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import Orchestrator
from orchestrator.model.clock import Clock
from orchestrator.model.fields import to_json
from orchestrator.model.portions import in_portions
from orchestrator.model.runs import State
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.history import list_runs
from orchestrator.runs.search_index import index_values, indexed_values, sort_log
from orchestrator.runs.tables import keys, runs
from orchestrator.store.database import Store

_PERIOD = timedelta(days=80)
_PORTION = 10_000


def multiply_history(store: Store, total: int) -> None:
    """Copies of a real run, with their own keys and values. One in 100 has a rare name, and one in 1,000 has failed."""
    with store.read() as tx:
        real, began = tx.rows(select(runs).limit(1))[0]._asdict(), tx.now - _PERIOD
    for _ in range(total // _PORTION):
        with store.write() as tx:
            rows = []
            for number in (tx.next_run_id() for _ in range(_PORTION)):
                message, at = str(uuid.uuid4()), began + _PERIOD * (0.99 * number / total)
                name = "rest" if number % 100 else f"rare{number // 100 % 50}"
                rows.append(
                    real
                    | {"id": number, "identifier": name, "state": "succeeded" if number % 1000 else "failed"}
                    | {"job_id": f"job-{number}", "fields": to_json(_fields_of(number)).decode()}
                    | {"message_id": message, "key": f'{name} request ["jobs","{message}"]'}
                    | dict.fromkeys(["due_at", "created_at", "started_at", "ended_at"], at)
                )
            tx.change_each(insert(runs), rows)
            for some in in_portions([row["id"] for row in rows], 1000):
                index_values(tx, indexed_values(tx, some))
            while sort_log(tx):
                pass
            tx.change_each(
                insert(keys), [{"key": row["key"], "run_id": row["id"], "digest": bytes(16)} for row in rows]
            )


def _fields_of(number: int) -> dict[str, str]:
    """One field is a run's own, one is shared by five runs, one by 20,000 in a row, and one by a seventh of all."""
    return {
        "Order": str(number),
        "Customer": str(number % 200_000),
        "Lot": f"L{number // 20_000}",
        "Plant": f"P{number % 7}",
    }


def page_times(store: Store) -> dict[str, float]:
    long_ago = store.clock.now() - _PERIOD * 0.9
    filters = {
        "none": RunFilter(),
        "a rare name": RunFilter("rare7"),
        "`failed`": RunFilter(states=[State.FAILED]),
        "a state with no runs": RunFilter(states=[State.UNKNOWN]),
        "two states": RunFilter(states=[State.FAILED, State.SUCCEEDED]),
        "a common name, `failed`": RunFilter("rest", [State.FAILED]),
        "a rare name, `succeeded`": RunFilter("rare0", [State.SUCCEEDED]),
        "a long period": RunFilter(since=long_ago),
        "a minute long ago": RunFilter(since=long_ago, until=long_ago + timedelta(minutes=1)),
        "a common name, a long period": RunFilter("rest", since=long_ago),
        "a rare name, a long period": RunFilter("rare7", since=long_ago),
        "`failed`, a long period": RunFilter(states=[State.FAILED], since=long_ago),
    }
    return {name: median(page_time(store, chosen) for _ in range(3)) for name, chosen in filters.items()}


def page_time(store: Store, chosen: RunFilter) -> float:
    began = time.perf_counter()
    list(list_runs(store, chosen, 50))
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Store | Empty, jobs/s | Full, jobs/s | Ratio | Median page, ms | Slowest page, ms | Its filter |")
    print("|---|---|---|---|---|---|---|")
    with broker_and_job_server() as servers, database_server() as database, tempfile.TemporaryDirectory() as folder:
        files = (f"{folder}/{number}.db" for number in count())
        for name, new_store in (("SQLite", lambda: next(files)), ("PostgreSQL", database.new_database)):
            full = new_store()
            drain(Orchestrator(full), "rest", 5000, *servers)
            with closing(Store(full, Clock())) as store:
                multiply_history(store, options.runs)
                rounds = [
                    [drain(Orchestrator(db), "rest", options.messages, *servers).rate for db in (new_store(), full)]
                    for _ in range(options.rounds)
                ]
                pages = page_times(store)
            empty_rate, full_rate = (median(each) for each in zip(*rounds, strict=True))
            slowest = max(pages, key=pages.__getitem__)
            rates = f"{empty_rate:,.0f} | {full_rate:,.0f} | {full_rate / empty_rate:.2f}"
            times = f"{median(pages.values()) * 1000:.0f} | {pages[slowest] * 1000:.0f}"
            print(f"| {name} | {rates} | {times} | {slowest} |", flush=True)


if __name__ == "__main__":
    main()
