"""Searches and a report among a million runs, and what the search index costs the drain."""

import argparse
import tempfile
import time
from contextlib import closing
from datetime import UTC, timedelta
from itertools import count
from statistics import median

from benchmarks.drain import drain
from benchmarks.history import multiply_history, page_time
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import CONFIGURATION, Orchestrator
from orchestrator.model.clock import Clock
from orchestrator.model.runs import State
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.history import runs_numbered
from orchestrator.runs.reports import ReportFilter, report
from orchestrator.store.database import Store

_DEFAULTS = CONFIGURATION.replace("<concurrency>256</concurrency>", "")


class Unindexed(Orchestrator):
    module = "benchmarks.unindexed"


def search_times(store: Store) -> dict[str, float]:
    now, common = store.clock.now(), ("Plant", "P3")
    [old] = runs_numbered(store, [12_345])
    filters = {
        "one run's field": RunFilter(fields=[("Order", "12345")]),
        "a customer's five runs": RunFilter(fields=[("Customer", "4711")]),
        "a value that no run has": RunFilter(fields=[("Customer", "nobody")]),
        "a value of 20,000 old runs": RunFilter(fields=[("Lot", "L1")]),
        "a value of a seventh of all runs": RunFilter(fields=[common]),
        "that and a rare value": RunFilter(fields=[common, ("Customer", "4711")]),
        "that and one of 20,000 old runs": RunFilter(fields=[common, ("Lot", "L1")]),
        "that, `failed`": RunFilter(states=[State.FAILED], fields=[common]),
        "that, a rare name": RunFilter("rare7", fields=[common]),
        "that, over 30 days": RunFilter(since=now - timedelta(days=30), fields=[common]),
        "that, within a day long ago": RunFilter(
            since=old.due_at, until=old.due_at + timedelta(days=1), fields=[common]
        ),
        "that, until long ago": RunFilter(until=old.due_at, fields=[common]),
        "a job id": RunFilter(job_id=old.job_id),
        "a message id": RunFilter(message_id=old.message_id),
        "a user with no runs": RunFilter(user="nobody"),
        "any value": RunFilter(value="4711"),
        "a rare tag": RunFilter(tagged=["rare3", "rare7"]),
        "a common tag": RunFilter(tagged=["rest", "rare7"]),
        "a common tag, over 30 days": RunFilter(since=now - timedelta(days=30), tagged=["rest", "rare7"]),
        "a tag with no runs": RunFilter(tagged=["idle", "unused"]),
        "overdue": RunFilter(is_overdue=True),
    }
    return {name: median(page_time(store, chosen) for _ in range(3)) for name, chosen in filters.items()}


def report_time(store: Store) -> tuple[int, float]:
    began = time.perf_counter()
    runs = sum(each.runs for each in report(store, UTC, ReportFilter()).orchestrations)
    return runs, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="0 leaves the searches out")
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=7, help="0 leaves the drains out")
    options = parser.parse_args()
    with broker_and_job_server() as servers, database_server() as database, tempfile.TemporaryDirectory() as folder:
        files = (f"{folder}/{number}.db" for number in count())
        for name, new_store in (("SQLite", lambda: next(files)), ("PostgreSQL", database.new_database)):
            ratios = []
            for number in range(options.rounds):
                kinds = [Orchestrator, Unindexed][:: 1 if number % 2 else -1]
                rates = {
                    kind: drain(kind(new_store(), _DEFAULTS), "rest", options.messages, *servers).rate for kind in kinds
                }
                ratios.append(rates[Orchestrator] / rates[Unindexed])
            if ratios:
                spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
                print(f"{name}: the drain is {median(ratios):.3f} of that without the index ({spread})", flush=True)
            if options.runs:
                drain(Orchestrator(full := new_store()), "rest", 2000, *servers)
                with closing(Store(full, Clock())) as store:
                    multiply_history(store, options.runs)
                    print(f"\n| Search on {name} | ms |\n|---|---|")
                    for search, seconds in search_times(store).items():
                        print(f"| {search} | {seconds * 1000:.0f} |")
                    runs, seconds = report_time(store)
                    print(f"| A report on {runs:,} runs | {seconds * 1000:.0f} |\n", flush=True)


if __name__ == "__main__":
    main()
