"""Ten REST steps as a DBOS user would write them. With a count, it enqueues that many workflows; without, it works."""

import os
import sys
import threading

from dbos import DBOS, DBOSClient

from benchmarks.by_hand import post_job
from benchmarks.workers import request


@DBOS.step()
def submit(body: str) -> str:
    return post_job(body)


@DBOS.workflow(name="chain")
def chain(body: str, steps: int) -> None:
    for _ in range(steps):
        submit(body)


def main() -> None:
    DBOS(config={"name": "chains", "system_database_url": os.environ["DB"], "application_version": "1"})
    DBOS.launch()
    if not sys.argv[1:]:
        DBOS.register_queue("chains", worker_concurrency=int(os.environ["AT_ONCE"]), polling_interval_sec=0.01)
        threading.Event().wait()
    DBOS.destroy()
    client = DBOSClient(system_database_url=os.environ["DB"])
    count, steps = map(int, sys.argv[1:])
    for number in range(count):
        client.enqueue({"workflow_name": "chain", "queue_name": "chains"}, request("rest", number), steps)
    client.destroy()


if __name__ == "__main__":
    main()
