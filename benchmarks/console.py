"""The console's pages over a million runs and a batch of 1,000 jobs, and what watching costs a drain: `make bench`."""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from statistics import median

import requests

from benchmarks.batch import layers
from benchmarks.drain import drain
from benchmarks.history import multiply_history
from benchmarks.nginx import Nginx
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import CONFIGURATION, Orchestrator
from orchestrator.accounts import accounts, tokens
from orchestrator.accounts.roles import AccountRole
from orchestrator.model.clock import Clock
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from tests.support.batches import batch, cycle
from tests.support.rabbit import Rabbit
from tests.support.waiting import free_port, until

_MORE = f"""
  <Orchestration><Identifier>WORK</Identifier><rest endpoint="server"><url>/jobs</url><track enabled="false"/></rest>
  </Orchestration>
  <Orchestration><Identifier>LOAD</Identifier><slices start="2026-01-01T00:00" end="2026-01-09T00:00" duration="PT1H"
    keep_pace="false"/><rest endpoint="server"><url>/jobs</url><track enabled="false"/></rest></Orchestration>
  {batch('<application name="ALL"/>', cycle(*layers(1000, 50)))}
</BatchOrchestration>"""
_PAGES = """/ /schedules /orchestrations/rest /runs /runs?state=failed /runs?identifier=rest /runs/500000 /batches
/batches/RSP /batches/RSP?view=graph /batches/RSP?view=gantt /batches/RSP/jobs/J999 /batches/RSP/administration /loads
/loads/LOAD /configuration /revisions/1 /audit /metrics /api/v1/runs /api/v1/status /search?q=4711
/orchestrations/rest/schedule /report?batch=RSP"""
_REFRESH_SECONDS = 3


class Watched(Orchestrator):
    """From its start, a page is fetched at the console's shortest interval."""

    def __init__(self, db: str, token: str, page: str | None) -> None:
        super().__init__(db, CONFIGURATION.replace("</BatchOrchestration>", _MORE))
        self._token, self._page, self._port = token, page, free_port()
        self.environment = {"ORCHESTRATOR_HTTP": f"127.0.0.1:{self._port}"}

    def start(self, folder: Path, broker: str, server: str) -> subprocess.Popen[bytes]:
        process = super().start(folder, broker, server)
        if self._page:
            threading.Thread(target=self._watch, args=(process, self._page), daemon=True).start()
        return process

    def _watch(self, process: subprocess.Popen[bytes], page: str) -> None:
        while process.poll() is None:
            with suppress(requests.ConnectionError):
                self.seconds_for(page)
                time.sleep(_REFRESH_SECONDS)
            time.sleep(0.05)

    def seconds_for(self, page: str) -> float:
        began, headers = time.perf_counter(), {"Authorization": f"Bearer {self._token}"}
        requests.get(f"http://127.0.0.1:{self._port}{page}", headers=headers, timeout=60).raise_for_status()
        return time.perf_counter() - began


def page_times(node: Watched, db: str, rabbit: Rabbit, nginx: Nginx) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name, node.start(Path(name), rabbit.url, nginx.url) as process:
        try:
            until(lambda: "node.ready" in Path(name, "log").read_text(), 120)
            for command in (["batch", "start", "RSP", "--wait"], ["start", "LOAD", "--wait"]):
                subprocess.run(
                    [sys.executable, "-m", "orchestrator", *command, "--db", db], check=True, capture_output=True
                )
            return {page: median(node.seconds_for(page) for _ in range(5)) for page in _PAGES.split()}
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--messages", type=int, default=30_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Store | Median page, ms | Slowest pages, ms | Drain while watched |\n|---|---|---|---|")
    with broker_and_job_server() as servers, database_server() as database, tempfile.TemporaryDirectory() as folder:
        for name, db in (("SQLite", f"{folder}/store.db"), ("PostgreSQL", database.new_database())):
            drain(Orchestrator(db), "rest", 2000, *servers)
            with closing(Store(db, Clock())) as store:
                multiply_history(store, options.runs)
                accounts.add_account(
                    store, actor := Actor("bench", "cli"), "bench", AccountRole.OPERATOR, "not used at all"
                )
                token = tokens.issue_token(store, actor, "bench", "bench", None).token
            pages = page_times(Watched(db, token, None), db, *servers)
            rounds = [
                [drain(Watched(db, token, page), "rest", options.messages, *servers).rate for page in (None, "/")]
                for _ in range(options.rounds)
            ]
            alone, watched = map(median, zip(*rounds, strict=True))
            slowest = ", ".join(f"`{page}` {pages[page] * 1000:.0f}" for page in sorted(pages, key=pages.get)[:-5:-1])
            print(f"| {name} | {median(pages.values()) * 1000:.0f} | {slowest} | {watched / alone:.2f} |", flush=True)


if __name__ == "__main__":
    main()
