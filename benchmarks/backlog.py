"""A node's memory when publishers are far ahead of the job server."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.drain import peak_memory
from benchmarks.servers import broker_and_job_server
from benchmarks.workers import CONFIGURATION, Orchestrator
from tests.support.waiting import until

_SLOW = CONFIGURATION.replace("<concurrency>256</concurrency>", "<rate per='PT1S'>20</rate>")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backlogs", type=int, nargs="*", default=[20_000, 200_000])
    print("| Messages published | Jobs submitted | Peak MB |\n|---|---|---|")
    with broker_and_job_server() as (rabbit, nginx):
        for count in parser.parse_args().backlogs:
            worker, before = Orchestrator(configuration=_SLOW), nginx.jobs_received()
            worker.fill(rabbit, "rest", count)
            with tempfile.TemporaryDirectory() as folder, worker.start(Path(folder), rabbit.url, nginx.url) as node:
                try:
                    until(lambda: rabbit.depth("jobs") == 0, seconds=600, pause=1)
                    time.sleep(2)
                    peak = peak_memory(node.pid) / 1e6
                finally:
                    node.terminate()
            print(f"| {count:,} | {nginx.jobs_received() - before:,} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
