"""A real node, and a stopwatch on each of its faces."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from benchmarks.drain import peak_memory
from benchmarks.nginx import Nginx
from tests.support.rabbit import Rabbit
from tests.support.site import Site
from tests.support.waiting import free_port, until

_LONGEST_SECONDS = 120


class Stage:
    def __init__(self, folder: str, size: int, nginx: Nginx, rabbit: Rabbit | None, db: str | None) -> None:
        self.site = Site(Path(folder), nginx.url, rabbit, db)
        self.size = size
        self.seconds: dict[tuple[str, str], float] = {}
        """By face and step."""
        self._address = f"127.0.0.1:{free_port()}"
        self._session = requests.Session()

    @contextmanager
    def timing(self, face: str, step: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[face, step] = time.perf_counter() - began

    def serve(self, *parts: str) -> None:
        self.site.write(*parts)
        self.site.status()
        with self.timing("node", "start"):
            self._node = self.site.spawn("--http", self._address)
        self.site.cli("user", "add", "bench", "--role", "admin", "--password-stdin", input="not used at all")
        self._session.headers["Authorization"] = f"Bearer {self.site.cli('token', 'add', 'bench').stdout.strip()}"
        # Each face loads its code at its first request.
        for path in ("/audit", "/api/v1/me", "/metrics"):
            self._session.get(f"http://{self._address}{path}", timeout=_LONGEST_SECONDS).raise_for_status()

    @property
    def megabytes(self) -> float:
        return peak_memory(self._node.pid) / 1e6

    def cli(self, *arguments: object, step: str = "") -> None:
        site = ["--config", str(self.site.config), "--db", self.site.db]
        command = [sys.executable, "-m", "orchestrator", *map(str, arguments), *site]
        with self.timing("CLI", step or " ".join(map(str, arguments))):
            done = subprocess.run(command, capture_output=True, text=True, timeout=_LONGEST_SECONDS)
        if done.returncode:
            sys.exit(done.stderr or done.stdout)

    def get(self, *paths: str) -> None:
        for path in paths:
            with self.timing("API" if path.startswith(("/api/", "/metrics")) else "console", path):
                self._session.get(f"http://{self._address}{path}", timeout=_LONGEST_SECONDS).raise_for_status()

    def post(self, path: str, *bodies: object) -> None:
        with self.timing("API", f"POST {path}"):
            for body in bodies:
                reply = self._session.post(f"http://{self._address}/api/v1{path}", json=body, timeout=_LONGEST_SECONDS)
                if not reply.ok:
                    sys.exit(reply.text)

    def send(self, step: str, bodies: list[bytes], state: str = "succeeded", runs: int | None = None) -> None:
        with self.timing("queue", step):
            target = self.count(state) + (runs or len(bodies))
            self.site.send(*bodies)
            self.wait_for(target, state)

    def count(self, state: str) -> int:
        return self.site.count(f"state = '{state}'")

    def wait_for(self, runs: int, state: str = "succeeded") -> None:
        self.wait_until(lambda: self.count(state) >= runs)

    def wait_until(self, condition: Callable[[], object]) -> None:
        until(condition, _LONGEST_SECONDS)

    def close(self) -> None:
        self._session.close()
        self.site.close()
