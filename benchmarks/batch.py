"""A batch cycle beside the plain drain, and how soon a job follows its predecessor: `make bench`."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

from sqlalchemy import text

from benchmarks.drain import drain
from benchmarks.nginx import Nginx
from benchmarks.servers import broker_and_job_server, database_server
from benchmarks.workers import Orchestrator, start_module
from orchestrator.model.clock import Clock
from orchestrator.store.database import Store
from tests.support.batches import batch, cycle, job
from tests.support.site import parameter
from tests.support.waiting import until

_PARAMETERS = "".join(
    [
        parameter("Region", "EU"),
        parameter("Mode", "full"),
        parameter("job", "JobName", "dynamic"),
        parameter("args", "Arguments", "dynamic", default=""),
        parameter("date", "business_date", "context"),
    ]
)
_CONFIGURATION = """<BatchOrchestration timezone="UTC">
  <Endpoint name="server"><url>{server}</url><concurrency>256</concurrency></Endpoint>
  <Orchestration>
    <Identifier>WORK</Identifier>
    <rest endpoint="server">
      <url>{path}</url><parameters>{parameters}</parameters><job_id>jobId</job_id><track enabled="false"/>
    </rest>
  </Orchestration>
  {batch}
</BatchOrchestration>
"""


def layers(count: int, width: int) -> list[str]:
    """Each job follows up to three of the layer before it."""
    chance = random.Random(count)

    def before(number: int) -> str:
        layer = range((number // width - 1) * width, number // width * width) if number >= width else ()
        return " ".join(f"J{each}" for each in chance.sample(layer, min(3, len(layer))))

    return [job(f"J{number}", before(number), application="ALL", arguments="-f Y") for number in range(count)]


def run_cycle(jobs: list[str], nginx: Nginx, db: str | None, path: str = "/jobs") -> float:
    """Jobs a second, from the cycle's beginning to its end."""
    with tempfile.TemporaryDirectory() as name:
        folder, before = Path(name), nginx.jobs_received()
        graph = batch('<application name="ALL" throttle="250"/>', cycle(*jobs))
        (config := folder / "batch.xml").write_text(
            _CONFIGURATION.format(server=nginx.url, path=path, parameters=_PARAMETERS, batch=graph)
        )
        site = ["--config", str(config), "--db", db := db or str(folder / "store.db")]
        with start_module(folder, ["orchestrator", "serve", *site], {}) as process:
            try:
                until(lambda: "node.ready" in (folder / "log").read_text(), 120)
                command = [sys.executable, "-m", "orchestrator", "batch", "start", "RSP", *site]
                subprocess.run(command, check=True, capture_output=True)
                until(lambda: nginx.jobs_received() - before >= len(jobs), 600, pause=0.1)
                time.sleep(0.5)
            finally:
                process.terminate()
        with closing(Store(db, Clock())) as store, store.read() as tx:
            states = tx.rows(text("SELECT state, count(*) FROM runs GROUP BY 1"))
            microseconds = tx.scalar(text("SELECT ended_at - started_at FROM runs WHERE id = 1"))
    if states != [("succeeded", len(jobs) + 1)]:
        sys.exit(f"the history is not whole: {states}")
    return float(len(jobs) / microseconds * 1e6)


def gaps_in_a_chain(nginx: Nginx, db: str | None) -> list[float]:
    """From one job's arrival at a server that answers at once to the next one's, in ms."""
    known = len(nginx.timed_arrivals())
    run_cycle(layers(500, 1), nginx, db, "/timed?due={due_at}")
    arrivals = [arrived for _, arrived in nginx.timed_arrivals()[known:]]
    return [(second - first) * 1000 for first, second in pairwise(arrivals)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    print("| Store | Drain, jobs/s | 5,000 jobs | 20,000 jobs | Gap, median | Gap, p99 |\n|---|---|---|---|---|---|")
    with broker_and_job_server() as (rabbit, nginx), database_server() as postgres:
        for name, new in (("SQLite", lambda: None), ("PostgreSQL", postgres.new_database)):
            results = [
                (
                    drain(Orchestrator(new()), "rest", 20_000, rabbit, nginx).rate,
                    *(run_cycle(layers(count, 250), nginx, new()) for count in (5_000, 20_000)),
                )
                for _ in rounds
            ]
            plain, small, large = map(median, zip(*results, strict=True))
            gaps = gaps_in_a_chain(nginx, new())
            ratios = f"{small / plain:.2f} | {large / plain:.2f}"
            print(f"| {name} | {plain:,.0f} | {ratios} | {median(gaps):.0f} ms | {quantiles(gaps, n=100)[-1]:.0f} ms |")


if __name__ == "__main__":
    main()
