"""Extracts and imports beside plain loops over the same drivers, with a timer ticking meanwhile: `make bench`."""

import argparse
import csv
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import psycopg
import pymysql

from benchmarks.drain import peak_memory
from benchmarks.nginx import Nginx
from benchmarks.servers import database_server
from tests.support.mariadb import MariaDb
from tests.support.site import Site, orchestration, rest, scheduler
from tests.support.warehouse import Warehouse, extract, import_

_COLUMNS = "(id integer, payer text, amount numeric(12, 2), day date, note text)"
_QUERY = "SELECT * FROM source"


def _fill(warehouse: Warehouse, rows: int) -> None:
    day = {
        "postgresql": "DATE '2026-01-01' + mod(i, 365)",
        "mariadb": "DATE '2026-01-01' + INTERVAL mod(i, 365) DAY",
        "sqlite": "date('2026-01-01', (i % 365) || ' days')",
    }[warehouse.kind]
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
    note = "CASE WHEN i % 10 = 0 THEN NULL ELSE 'invoice ' || i || ', paid' END"
    warehouse.do(
        *(
            f"{verb} {name} {rest}"
            for name in ("source", "t")
            for verb, rest in (("DROP TABLE IF EXISTS", ""), ("CREATE TABLE", _COLUMNS))
        ),
        "SET sql_mode = 'PIPES_AS_CONCAT'" if warehouse.kind == "mariadb" else "SELECT 1",
        f"INSERT INTO source {numbers} SELECT i, 'Payer ' || (i % 150000), i / 100.0, {day}, {note} FROM n",
    )


def _extract_by_hand(connection: Any, path: Path) -> None:
    if isinstance(connection, psycopg.Connection):
        with open(path, "wb") as stored, connection.cursor().copy(f"COPY ({_QUERY}) TO STDOUT CSV HEADER") as copy:
            for line in copy:
                stored.write(line)
        return
    with open(path, "w", newline="") as file:
        cursor, writer = connection.cursor(), csv.writer(file)
        cursor.execute(_QUERY)
        writer.writerow(each[0] for each in cursor.description)
        writer.writerows(cursor)


def _import_by_hand(connection: Any, path: Path) -> None:
    with open(path, newline="") as file:
        next(reader := csv.reader(file))
        if isinstance(connection, psycopg.Connection):
            with connection.cursor().copy("COPY t FROM STDIN") as copy:
                for row in reader:
                    copy.write_row(row)
        elif isinstance(connection, pymysql.Connection):
            connection.cursor().executemany("INSERT INTO t VALUES (%s, %s, %s, %s, %s)", reader)
        else:
            connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", reader)
    connection.commit()


def _timed(connect: Callable[[], Any], work: Callable[[Any, Path], None], path: Path) -> float:
    began = time.monotonic()
    with closing(connect()) as connection:
        work(connection, path)
    return time.monotonic() - began


def _ours(site: Site, identifier: str, rows: int) -> float:
    """From the run's claim to its recorded end."""
    [run] = site.json("start", identifier, "--wait")
    if run["outputs"]["Records"] != str(rows):
        sys.exit(f"{identifier} did not move {rows} rows: {run}")
    began, ended = _span(run)
    return ended - began


def _span(run: dict[str, Any]) -> list[float]:
    return [datetime.fromisoformat(run[name]).timestamp() for name in ("started_at", "ended_at")]


def _round(site: Site, warehouse: Warehouse, connect: Callable[[], Any], rows: int) -> tuple[float, ...]:
    by_hand = site.folder / "by_hand.csv"
    times = [_timed(connect, _extract_by_hand, by_hand), _ours(site, "OUT", rows)]
    for load in (lambda: _timed(connect, _import_by_hand, by_hand), lambda: _ours(site, "IN", rows)):
        warehouse.do("DROP TABLE t", f"CREATE TABLE t {_COLUMNS}", "DROP TABLE IF EXISTS orchestrator_imports")
        times.append(load())
    return tuple(times)


def _workers_peak(node: int) -> float:
    return max(peak_memory(each.pid) for each in psutil.Process(node).children(recursive=True)) / 1e6


def measure(name: str, url: str | None, rows: int, rounds: int) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Nginx(Path(folder)) as nginx,
        closing(Site(folder, nginx.url)) as site,
    ):
        warehouse = Warehouse(site, url)
        ticking = orchestration("TICK", scheduler(every="PT1S"), rest(url="${SERVER}/timed?due={due_at}"))
        site.write(
            warehouse.parts,
            ticking,
            orchestration("OUT", extract(_QUERY, "a.csv")),
            orchestration("IN", import_("a.csv")),
        )
        node = site.spawn("--http", "off")
        _fill(warehouse, rows)

        def connect() -> Any:
            if warehouse.kind == "mariadb":
                login = warehouse.engine.url.translate_connect_args(username="user")
                return pymysql.connect(**login, cursorclass=pymysql.cursors.SSCursor)
            return psycopg.connect(url) if url else sqlite3.connect(site.folder / "warehouse.db")

        times = [
            median(each) for each in zip(*(_round(site, warehouse, connect, rows) for _ in range(rounds)), strict=True)
        ]
        memory = _workers_peak(node.pid)
        _fill(warehouse, rows * 10)
        warehouse.do("DROP TABLE IF EXISTS orchestrator_imports")
        for identifier in ("OUT", "IN"):
            _ours(site, identifier, rows * 10)
        spans = [_span(run) for identifier in ("OUT", "IN") for run in site.runs(identifier)]
        meanwhile = [(due, came) for due, came in nginx.timed_arrivals() if any(a <= due <= b for a, b in spans)]
        latest = max(came - due for due, came in meanwhile)
        ratios = " | ".join(f"{ours:.2f} s, {ours / plain:.2f}" for plain, ours in (times[:2], times[2:]))
        print(
            f"| {name} | {ratios} | {memory:.0f}, {_workers_peak(node.pid):.0f} | {latest * 1000:.0f} ms |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Database | Extract | Import | Worker's MB, and at ten times | Latest timer |\n|---|---|---|---|---|")
    measure("SQLite", None, options.rows, options.rounds)
    with database_server() as postgres:
        measure("PostgreSQL", postgres.new_database(), options.rows, options.rounds)
    with MariaDb() as mariadb:
        measure("MariaDB", mariadb.new_database(), options.rows, options.rounds)


if __name__ == "__main__":
    main()
