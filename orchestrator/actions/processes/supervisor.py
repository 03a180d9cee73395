"""The program that the daemon starts: it forks a worker, and stops the worker and all its descendants.

It runs none of the users' code, so it still acts when the worker hangs or crashes, or the daemon dies.
Descriptor 0 is the worker's socket, 1 is the supervisor's, and 2 is the log. The arguments are the descriptor of the
log's reading end, the seconds of grace, and the mark that ends each task's log.
"""

import mmap
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress

from orchestrator.actions.processes.tree import ProcessTree
from orchestrator.actions.processes.worker import Worker
from orchestrator.model import tasks
from orchestrator.model.tasks import Instruction

_CONTROL = 1
# Another node may repeat a run once it has seen 10 s of silence, of which 2 s may have passed before the death.
_GRACE_WITHOUT_DAEMON = 8
_POLL_SECONDS = 0.05


class Supervisor:
    def __init__(self, worker: int, tree: ProcessTree, log: int, grace: float, stopping: mmap.mmap) -> None:
        self._worker = worker
        self._tree = tree
        self._log = log
        self._grace = grace
        self._stopping = stopping
        self._status: int | None = None
        self._instruction: Instruction | None = None
        self._daemon_left_at: float | None = None
        self._is_log_open = True
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._instruct(Instruction.STOP))

    def supervise(self) -> None:
        self._wait(0)
        while self._instruction is None and self._status is None:
            self._wait(None)
        if self._instruction != Instruction.RELEASE:
            ended = self._stop(0 if self._instruction == Instruction.KILL else self._grace)
            with suppress(OSError):
                os.write(_CONTROL, tasks.framed(ended))
        os.close(2)
        while self._daemon_left_at is None:
            self._wait(None)
        self._wait(0)
        # Leftover processes would die of SIGPIPE if nobody read the log. A fork reads it, so the daemon need not wait.
        if self._is_log_open and os.fork() == 0:
            os.chdir("/")
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            while self._is_log_open:
                self._wait(None)

    def _stop(self, grace: float) -> tasks.Ended:
        self._stopping[0] = True
        if grace and not self._tree.is_empty():
            self._tree.terminate()
            deadline = time.monotonic() + grace
            while not self._tree.is_empty() and (left := deadline - time.monotonic()) > 0:
                self._wait(min(left, _POLL_SECONDS))
                if self._daemon_left_at is not None:
                    deadline = min(deadline, self._daemon_left_at + _GRACE_WITHOUT_DAEMON)
        was_killed = not self._tree.is_empty()
        survivors = None if not was_killed or self._kill() else self._tree.describe()
        self._wait(0)
        return tasks.Ended(self._status, was_killed, survivors)

    def _kill(self) -> bool:
        """Kills the whole process tree, and returns whether all its processes are gone."""
        if self._status is None:
            os.kill(self._worker, signal.SIGKILL)
        began = searched = time.monotonic()
        while not self._tree.is_empty():
            if time.monotonic() - began > tasks.KILL_SECONDS:
                return False
            self._tree.kill_children()
            if time.monotonic() - searched > _POLL_SECONDS:
                self._tree.kill_all()
                searched = time.monotonic()
            self._wait(_POLL_SECONDS)
        return True

    def _instruct(self, instruction: Instruction) -> None:
        self._instruction = self._instruction or instruction

    def _wait(self, seconds: float | None) -> None:
        """Waits for a signal or the daemon, and reaps. Once the daemon has left, the log is read and discarded."""
        watched = [_CONTROL] if self._daemon_left_at is None else [self._log] * self._is_log_open
        for ready in select.select([self._signals, *watched], [], [], seconds)[0]:
            try:
                content = os.read(ready, 65536)
            except BlockingIOError:
                continue
            except ConnectionError:
                content = b""
            if ready == _CONTROL:
                self._instruct(Instruction(content[:1]) if content else Instruction.STOP)
                self._daemon_left_at = None if content else time.monotonic()
            elif ready == self._log:
                self._is_log_open = bool(content)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._worker and self._status is None:
                    self._status = os.waitstatus_to_exitcode(child[1])


def _keep_only(inherited: int) -> int:
    """Moves the descriptor to 3, for select(), and closes those that uvloop leaked, which would keep the log open."""
    kept = os.dup2(inherited, 3)
    with suppress(OSError):
        os.closerange(kept + 1, max(map(int, os.listdir("/dev/fd"))) + 1)
    return kept


def _restore_limit_on_open_files() -> None:
    """Undoes the daemon's raised limit, since programs that use select() break with descriptors above 1023."""
    if original := os.environ.pop("ORCHESTRATOR_OPEN_FILES", None):
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (int(original), resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def main() -> None:
    log, grace, mark = _keep_only(int(sys.argv[1])), float(sys.argv[2]), sys.argv[3]
    del sys.argv[1:]
    _restore_limit_on_open_files()
    tree, stopping = ProcessTree.of_this_process(), mmap.mmap(-1, 1)
    if worker := os.fork():
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        Supervisor(worker, tree, log, grace, stopping).supervise()
        os._exit(0)
    os.close(log)
    os.setpgid(0, 0)
    Worker(tree, grace, stopping, mark).serve()


if __name__ == "__main__":
    main()
