"""What TERM does to a flow: its main thread gets an exception, and its thread pools start no queued task."""

import concurrent.futures
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from orchestrator.actions.processes.tree import has_living_children
from orchestrator.model.tasks import Link

_POLL_SECONDS = 0.02
_OWN_HANDLER_SECONDS = 1


class Stopped(SystemExit):
    """Raised in a flow at TERM. As a SystemExit, it passes `except Exception`, and ends an asyncio loop in order."""


class Stopper:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._has_term = False
        self._is_interrupted = threading.Event()
        self._busy_threads: set[int] = set()
        self._guard_thread_pools()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._has_term = False
        self._is_interrupted.clear()
        previous = signal.signal(signal.SIGTERM, self._on_term)
        try:
            if self._link.is_stopping:
                self._on_term()
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)
            self._is_interrupted.set()
            # The worker is about to exit, which would skip the `finally` blocks of the tasks that have begun.
            while self._link.is_stopping and self._busy_threads:
                time.sleep(_POLL_SECONDS)

    def _on_term(self, *_: object) -> None:
        self._has_term = True
        signal.signal(signal.SIGTERM, lambda *_: None)  # A second TERM must not cut the tidying short.
        # Its children have had TERM too. They go first, since `subprocess.run` answers an exception with KILL.
        deadline = time.monotonic() + self._link.grace / 2
        while self._link.is_stopping and time.monotonic() < deadline and has_living_children():
            time.sleep(_POLL_SECONDS)
        self._is_interrupted.set()
        raise Stopped(128 + signal.SIGTERM)

    @property
    def _is_stopping(self) -> bool:
        return self._has_term or self._link.is_stopping

    @property
    def _has_own_handler(self) -> bool:
        return signal.getsignal(signal.SIGTERM) != self._on_term and not self._has_term

    def _guard_thread_pools(self) -> None:
        """Python keeps no public list of pools, and the end of a `with` block would run all that is queued."""
        submit = ThreadPoolExecutor.submit

        def guarded(pool: ThreadPoolExecutor, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
            is_tidying = self._is_stopping and (self._is_interrupted.is_set() or self._has_own_handler)
            # That subclass pickles its tasks, which the guard would not survive.
            if is_tidying or isinstance(pool, getattr(concurrent.futures, "InterpreterPoolExecutor", ())):
                return submit(pool, task, *args, **kwargs)
            return submit(pool, self._run_unless_stopping, partial(task, *args, **kwargs))

        ThreadPoolExecutor.submit = guarded  # type: ignore[method-assign, assignment]

    def _run_unless_stopping(self, task: Callable[[], Any]) -> Any:
        self._busy_threads.add(threading.get_ident())
        try:
            if not self._is_stopping:
                return task()
        finally:
            self._busy_threads.discard(threading.get_ident())
        # If the main thread met this exception before TERM, then TERM would interrupt its `finally` blocks.
        self._is_interrupted.wait(_OWN_HANDLER_SECONDS if self._has_own_handler else None)
        self._is_interrupted.set()
        raise CancelledError("the flow is being stopped")


_stoppers: dict[Link, Stopper] = {}


def stopper_of(link: Link) -> Stopper:
    """A worker has one, since a pool may outlive a run."""
    if link not in _stoppers:
        _stoppers[link] = Stopper(link)
    return _stoppers[link]
