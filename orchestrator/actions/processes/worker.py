"""A worker process: it performs tasks, one at a time."""

from __future__ import annotations

import mmap
import os
import pickle
import signal
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING

from orchestrator.actions.command_task import CommandTask
from orchestrator.actions.processes.tree import ProcessTree
from orchestrator.model import tasks

if TYPE_CHECKING:
    from orchestrator.model.messages import Message
    from orchestrator.model.outcomes import Outcome
    from orchestrator.model.runs import Thread


class Worker:
    """All that a task or its children print goes to descriptor 2, which the daemon keeps as the run's log."""

    def __init__(self, tree: ProcessTree, grace: float, stopping: mmap.mmap) -> None:
        """The supervisor sets the byte of `stopping` before it sends any signal."""
        self.grace = grace
        self._tree = tree
        self._stopping = stopping
        # The socket moves to private descriptors, where nothing that a task runs can read or write it.
        self._orders = open(os.dup(0), "rb")  # noqa: SIM115
        self._reports = open(os.dup(0), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._log = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        self._noting = threading.Lock()

    @property
    def is_stopping(self) -> bool:
        return bool(self._stopping[0])

    def serve(self) -> None:
        """Returns after a task that has left processes running, so that no later task's stop can reach them."""
        sys.stdout = sys.stderr = self._log
        folder = os.getcwd()
        while (order := self._receive()) and not self.is_stopping:
            if self.grace:
                signal.signal(signal.SIGTERM, lambda *_: None)
            result = self._perform(order)
            is_cut_off = result.is_cut_off or (self.grace and self.is_stopping)
            os.chdir(folder)
            os.set_blocking(2, True)  # Programs such as ssh and node switch that off, for all who share the pipe.
            self._log.flush()
            if is_cut_off:
                # The log stays open, for what the other processes say as they stop.
                self._report(tasks.Finished(result, is_cut_off=True))
                break
            os.write(2, tasks.END_OF_LOG)
            has_left_processes = self._tree.has_others()
            self._report(tasks.Finished(result, has_left_processes=has_left_processes))
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if has_left_processes:
                self._receive()  # The daemon hangs up once it has told the supervisor to leave them alone.
                return
            if self.is_stopping:
                break
        os._exit(0)

    def log(self, line: str) -> None:
        print(line, file=self._log)

    def request(self, message: Message) -> None:
        self._report(message)

    def note(self, thread: Thread) -> None:
        with self._noting:
            self._report(thread)
            if not self._receive():
                os._exit(1)

    def settle(self, outcome: Outcome) -> None:
        self._report(tasks.Settled(outcome))

    def _perform(self, order: bytes) -> Outcome | tasks.Exit:
        try:
            task: tasks.Task = pickle.loads(order)
            if not isinstance(task, CommandTask):
                _set_up_logging()
            return task.perform(self)
        except Exception as error:
            import traceback

            from orchestrator.model.outcomes import Outcome
            from orchestrator.model.runs import State

            traceback.print_exc(file=self._log)
            return Outcome(State.UNKNOWN, f"an internal error ({type(error).__name__})", is_final=True, is_cut_off=True)

    def _receive(self) -> bytes | None:
        """None once the daemon has hung up."""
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
def _set_up_logging() -> None:
    """A command has no use for it, and starts sooner without the import."""
    import logging

    logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
