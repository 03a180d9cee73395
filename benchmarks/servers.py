"""The private servers that a benchmark runs against."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.nginx import Nginx
from tests.support import postgres, rabbit


@contextmanager
def broker_and_job_server() -> Iterator[tuple[rabbit.Rabbit, Nginx]]:
    if not rabbit.programs():
        sys.exit(f"run: {rabbit.INSTALL}")
    logging.getLogger("pika").setLevel(logging.CRITICAL + 1)
    with tempfile.TemporaryDirectory() as folder, rabbit.Rabbit(folder) as broker, Nginx(Path(folder)) as nginx:
        yield broker, nginx


def database_server() -> postgres.Postgres:
    return postgres.Postgres() if postgres.programs() else sys.exit(f"run: {postgres.INSTALL}")
