"""The same REST job as a DBOS user would write it. With a count, it enqueues that many; without, it works."""

import os
import sys
import threading

from dbos import DBOS, DBOSClient

from benchmarks.by_hand import post_job
from benchmarks.workers import request


@DBOS.step()
def submit(body: str) -> str:
    return post_job(body)


@DBOS.workflow(name="job")
def job(body: str) -> str:
    return submit(body)


def main() -> None:
    DBOS(config={"name": "jobs", "system_database_url": os.environ["DB"], "application_version": "1"})
    DBOS.launch()
    if not sys.argv[1:]:
        DBOS.register_queue("jobs", worker_concurrency=24, polling_interval_sec=0.01)
        threading.Event().wait()
    DBOS.destroy()
    client = DBOSClient(system_database_url=os.environ["DB"])
    for number in range(int(sys.argv[1])):
        client.enqueue({"workflow_name": "job", "queue_name": "jobs"}, request("rest", number))
    client.destroy()


if __name__ == "__main__":
    main()
