"""How processor time grows with ten times the input. A ratio of about 10 or less is linear."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import psutil

from tests.support.postgres import Postgres, programs
from tests.support.site import Site, orchestration, parameter, rest
from tests.support.waiting import until

Figures = Iterator[tuple[str, float]]


@contextmanager
def new_site(db: str | None = None) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder, db=db)) as site:
        yield site


def seconds_of(site: Site, *arguments: str, exit_code: int = 0) -> float:
    began = time.process_time()
    site.cli(*arguments, exit_code=exit_code)
    return time.process_time() - began


def write_schema(site: Site, count: int, required_every: int) -> None:
    """A Request with this many fields, and a parameter for each."""
    elements = "".join(
        f'<element name="F{n}" type="string" minOccurs="{int(n % required_every == 0)}"/>' for n in range(1, count + 1)
    )
    site.put(
        "request.xsd",
        '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="Request">'
        f"<complexType><sequence>{elements}</sequence></complexType></element></schema>",
    )
    parameters = (parameter(f"p{n}", f"F{n}", "dynamic", default="0") for n in range(1, count + 1))
    site.write(orchestration("JOB", "<request_schema>request.xsd</request_schema>", rest(*parameters)))


def wide_schema(count: int) -> Figures:
    with new_site() as site:
        write_schema(site, count, required_every=50)
        yield "XSD, 49 of every 50 elements optional: `check`", seconds_of(site, "check")


def optional_schema(count: int) -> Figures:
    with new_site() as site:
        write_schema(site, count, required_every=count + 1)
        seconds = seconds_of(site, "check", exit_code=int(count > 1000))
        yield "XSD, every element optional: `check`, which refuses over 1,000", seconds


def wide_request(count: int) -> Figures:
    """Both the schema of an item and the number of items grow."""
    elements = "".join(f'<element name="F{n}" type="string" minOccurs="0"/>' for n in range(count // 10))
    with new_site() as site:
        site.put(
            "request.xsd",
            '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="Request"><complexType><sequence>'
            f'<element name="Item" maxOccurs="unbounded"><complexType><sequence>{elements}</sequence></complexType>'
            "</element></sequence></complexType></element></schema>",
        )
        site.write(orchestration("JOB", "<request_schema>request.xsd</request_schema>", rest()))
        node = psutil.Process(site.spawn().pid)
        site.cli("pause", "JOB")
        body, began = json.dumps({"Identifier": "JOB", "Item": [{"F0": "x"}] * count}).encode(), used_by(node)
        site.send(*[body] * 10, content_type="application/json")
        until(lambda: site.count("TRUE") == 10, seconds=300, pause=0.1)
        yield "XSD: 10 Requests of n items, each with n/10 optional elements", used_by(node) - began


def wrong_names(count: int) -> Figures:
    numbers = range(count)
    secrets = [f'<Secret name="password_{n}" env="P{n}"/>' for n in numbers]
    variables = [f'<Variable name="REGION_{n}">x</Variable>' for n in numbers]
    configurations = {
        "`<then>`": [orchestration(f"LOAD_{n}", rest(), f"<then>LAOD_{n}</then>") for n in numbers],
        "secrets": [*secrets, orchestration("JOB", rest(*(parameter(n, f"pasword_{n}", "secret") for n in numbers)))],
        "variables": [*variables, orchestration("JOB", rest(*(parameter(n, f"${{REGOIN_{n}}}") for n in numbers)))],
    }
    for what, parts in configurations.items():
        with new_site() as site:
            site.write(*parts)
            yield f"Misspelt {what}: `check`", seconds_of(site, "check", exit_code=1)


def used_by(*processes: psutil.Process) -> float:
    """With their children, living or not."""
    family = [each for process in processes for each in (process, *process.children(recursive=True))]
    return sum(sum(each.cpu_times()[:4]) for each in family)


def watched_folder(count: int, postgres: Postgres | None = None) -> Figures:
    store = "PostgreSQL" if postgres else "SQLite"
    with new_site(postgres and postgres.new_database()) as site:
        watched, full = site.folder / "in", site.folder / "full"
        watched.mkdir()
        for number in range(count):
            site.put(f"full/{number}.csv", "")
        site.write(orchestration("JOB", '<on_file stable="PT0.2S" every="PT1S">in/*.csv</on_file>', rest()))
        site.spawn()
        site.cli("pause", "JOB")
        time.sleep(1.5)  # The worker that lists the folder has to start.

        def seconds_until(condition: Callable[[], bool]) -> float:
            """Of the node, its workers and the database server, which all descend from this process."""
            began = used_by(*psutil.Process().children())
            until(condition, seconds=600, pause=0.5)
            return used_by(*psutil.Process().children()) - began

        os.replace(full, watched)
        yield f"Files arrive, {store}", seconds_until(lambda: site.count("TRUE") >= count)
        end = time.monotonic() + 3
        yield f"Files stay for 3 s, {store}", seconds_until(lambda: time.monotonic() > end)
        os.replace(watched, full)
        watched.mkdir()
        seconds = seconds_until(lambda: site.count("removed_at IS NOT NULL", "arrived_files") == count)
        yield f"Files are removed, {store}", seconds
        assert site.count("TRUE") == count


def report(measure: Callable[[int], Figures], count: int) -> None:
    small = dict(measure(count))
    for what, large in measure(10 * count):
        print(f"| {what} | {count:,} | {small[what]:.2f} | {large:.2f} | {large / small[what]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=3000)
    options = parser.parse_args()
    list(wide_schema(10))  # Imports are not timed.
    print("| Input | n | CPU at n, s | CPU at 10n, s | Ratio |\n|---|---|---|---|---|")
    report(wide_schema, 300)
    report(optional_schema, 200)
    report(wide_request, 300)
    report(wrong_names, 1000)
    report(watched_folder, options.files)
    if programs():
        with Postgres(is_durable=False) as postgres:
            report(lambda count: watched_folder(count, postgres), options.files)


if __name__ == "__main__":
    main()
