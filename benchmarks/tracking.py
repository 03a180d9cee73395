"""How late timers are, and how much memory a node takes, with and without many tracked jobs."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import quantiles

from benchmarks.drain import peak_memory
from benchmarks.nginx import Nginx
from tests.support.site import Site, endpoint, orchestration, request, rest, scheduler
from tests.support.waiting import until

_TRACK = """<job_id>jobId</job_id>
  <track every="PT5S"><url>/jobs/{job_id}</url><succeeded>state == 'DONE'</succeeded></track>"""


def measure(jobs: int, timers: int, seconds: float, nginx: Nginx) -> str:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, nginx.url)
        tick = rest(url="${SERVER}/timed?due={due_at}")
        try:
            site.write(
                endpoint(),
                orchestration("JOB", rest(url="/jobs", more=_TRACK, attributes='endpoint="server"')),
                *(orchestration(f"T{number}", scheduler(every="PT1S"), tick) for number in range(timers)),
            )
            daemon = site.spawn()
            site.send(*[request()] * jobs)
            until(lambda: site.status()["backlog"]["running"] == jobs, seconds=300, pause=1)
            began, before = time.time(), nginx.jobs_received()
            time.sleep(seconds)
            lateness = [(arrived - due) * 1000 for due, arrived in nginx.timed_arrivals() if due >= began]
            polls = (nginx.jobs_received() - before - len(lateness)) / seconds
            memory = peak_memory(daemon.pid) / 1e6
        finally:
            site.close()
    marks = quantiles(lateness, n=100)
    return f"| {jobs:,} | {max(polls, 0):,.0f} | {len(lateness)} | {marks[49]:.0f} | {marks[98]:.0f} | {memory:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--timers", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    print(
        "| Tracked jobs | Polls/s | Firings | Median ms late | 99th percentile | Peak MB |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder, Nginx(Path(folder)) as nginx:
        for jobs in (0, options.jobs):
            print(measure(jobs, options.timers, options.seconds, nginx), flush=True)


if __name__ == "__main__":
    main()
