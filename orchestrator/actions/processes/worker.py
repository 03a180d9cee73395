"""A worker process: it performs tasks, one at a time."""

from __future__ import annotations

import mmap
import os
import pickle
import signal
import threading
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, TextIO

from orchestrator.actions.processes.filters import wait_for_filters
from orchestrator.actions.processes.streams import Streams, StreamsChanged
from orchestrator.actions.processes.tree import ProcessTree
from orchestrator.model import tasks

if TYPE_CHECKING:
    from orchestrator.model.messages import Message
    from orchestrator.model.outcomes import Outcome
    from orchestrator.model.runs import Thread


class Worker:
    """All that a task or its children print goes to descriptor 2, which the daemon keeps as the run's log."""

    def __init__(self, tree: ProcessTree, grace: float, stopping: mmap.mmap, mark: str) -> None:
        """The supervisor sets the byte of `stopping` before it sends any signal."""
        self.grace = grace
        self._tree = tree
        self._stopping = stopping
        # The socket moves to private descriptors, where nothing that a task runs can read or write it.
        self._orders = open(os.dup(0), "rb")  # noqa: SIM115
        self._reports = open(os.dup(0), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._streams = Streams(mark)
        self._noting = threading.Lock()

    @property
    def is_stopping(self) -> bool:
        return bool(self._stopping[0])

    def serve(self) -> None:
        """Performs tasks. Returns after a task that leaves processes running, so that no later stop can kill them."""
        folder = os.getcwd()
        while (order := self._receive()) and not self.is_stopping:
            if self.grace:
                signal.signal(signal.SIGTERM, lambda *_: None)
            self._report(tasks.BEGUN)
            result = self._perform(order)
            is_cut_off = result.is_cut_off or (self.grace and self.is_stopping)
            with suppress(OSError):  # A deployment may have moved it.
                os.chdir(folder)
            self._streams.flush()
            has_left_processes = self._settle_others()
            if is_cut_off:
                # The log stays open for what the other processes print as they stop.
                self._report(tasks.Finished(result, is_cut_off=True))
                break
            self._streams.end_log()
            if self._streams.are_changed:
                self._report(StreamsChanged())
            self._report(tasks.Finished(result, has_left_processes=has_left_processes))
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if self.is_stopping:
                break
            if has_left_processes:
                self._receive()  # The daemon disconnects once it has told the supervisor to spare those processes.
                return
        os._exit(0)

    def log(self, line: str) -> None:
        self._streams.write_line(line)

    def request(self, message: Message) -> None:
        self._report(message)

    def note(self, thread: Thread) -> None:
        with self._noting:
            self._report(thread)
            if not self._receive():
                os._exit(1)

    def settle(self, outcome: Outcome) -> None:
        self._report(tasks.EarlyOutcome(outcome))

    def _settle_others(self) -> bool:
        """Lets the task's other processes pass on its output. Returns whether any are left."""
        if not self._tree.has_others():
            return False
        wait_for_filters(self._tree, self._streams.log.fileno(), lambda: self.is_stopping)
        return self._tree.has_others()

    def _perform(self, order: bytes) -> Outcome | tasks.Exit:
        try:
            task: tasks.Task = pickle.loads(order)
            if getattr(task, "uses_logging", True):
                _set_up_logging(self._streams.for_logging)
            return task.perform(self)
        except Exception as error:
            import traceback

            from orchestrator.model.outcomes import Outcome
            from orchestrator.model.runs import State

            traceback.print_exc(file=self._streams.log)
            return Outcome(State.UNKNOWN, f"an internal error ({type(error).__name__})", is_final=True, is_cut_off=True)

    def _receive(self) -> bytes | None:
        """The daemon's next message, or None once the daemon has disconnected."""
        try:
            head = self._orders.read(tasks.LENGTH.size)
            return self._orders.read(tasks.LENGTH.unpack(head)[0]) if head else None
        except ConnectionError:
            return None

    def _report(self, report: object) -> None:
        try:
            self._reports.write(tasks.framed(report))
            self._reports.flush()
        except ConnectionError:
            os._exit(1)  # The daemon is gone, so nobody would record what the task goes on to do.


@cache
def _set_up_logging(log: TextIO) -> None:
    """Sets up `logging` only for tasks that use it. A command starts sooner without the import."""
    import logging

    logging.basicConfig(stream=log, level=logging.INFO, format="%(levelname)s: %(message)s")
