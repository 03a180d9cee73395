"""The program of a worker process: it performs tasks, one at a time."""

import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback

from orchestrator.model import tasks
from orchestrator.model.messages import Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State, Thread


class Worker:
    """All that a task or its children print goes to descriptor 2, which the daemon keeps as the run's log."""

    def __init__(self) -> None:
        self.requests = 0
        # The pipes move to private descriptors, where nothing that a task runs can read or write them.
        self._orders = open(os.dup(0), "rb")  # noqa: SIM115
        self._reports = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._log = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        self._heard: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._noting = threading.Lock()

    def serve(self) -> None:
        sys.stdout = sys.stderr = self._log
        logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
        threading.Thread(target=self._listen, daemon=True).start()
        folder = os.getcwd()
        while True:
            outcome = self._perform(self._heard.get())
            os.chdir(folder)
            self._log.flush()
            os.write(2, tasks.END_OF_LOG)
            self._report(outcome)

    def log(self, line: str) -> None:
        print(line, file=self._log)

    def request(self, message: Message) -> None:
        self.requests += 1
        self._report(message)

    def note(self, thread: Thread) -> None:
        with self._noting:
            self._report(thread)
            self._heard.get()

    def settle(self, outcome: Outcome) -> None:
        self._report(tasks.Settled(outcome))

    def _listen(self) -> None:
        try:
            while head := self._orders.read(tasks.LENGTH.size):
                self._heard.put(self._orders.read(tasks.LENGTH.unpack(head)[0]))
        finally:
            # The daemon is gone, so nobody would record what the task goes on to do.
            os.killpg(0, signal.SIGKILL)

    def _perform(self, order: bytes) -> Outcome:
        self.requests = 0
        try:
            task: tasks.Task = pickle.loads(order)
            return task.perform(self)
        except Exception as error:
            traceback.print_exc(file=self._log)
            return Outcome(State.UNKNOWN, f"an internal error ({type(error).__name__})", is_final=True, is_cut_off=True)

    def _report(self, report: object) -> None:
        self._reports.write(tasks.framed(report))
        self._reports.flush()


if __name__ == "__main__":
    Worker().serve()
