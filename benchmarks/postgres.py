"""Drains a queue into a job server with the history on PostgreSQL, beside DBOS."""

import argparse
from statistics import median

from benchmarks.drain import drain
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import Dbos, Orchestrator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=40_000)
    parser.add_argument("--dbos-messages", type=int, default=4_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    counts = {Dbos: options.dbos_messages, Orchestrator: options.messages}
    with broker_and_job_server() as servers, database_server() as database:
        rounds = [
            [drain(worker(database.new_database()), "rest", count, *servers).rate for worker, count in counts.items()]
            for _ in range(options.rounds)
        ]
    rates = [median(each) for each in zip(*rounds, strict=True)]
    print("| Worker | Jobs/s | Ratio |\n|---|---|---|")
    for worker, rate in zip(counts, rates, strict=True):
        print(f"| {worker.name} | {rate:,.0f} | {rate / rates[0]:.1f} |")


if __name__ == "__main__":
    main()
