"""Finds and signals all the processes that a worker has started, wherever they have moved.

psutil takes longer to import than a command takes to start, so it is imported only when there is something to find.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_PR_SET_CHILD_SUBREAPER = 36
_MARK = "ORCHESTRATOR_SUPERVISOR"


class ProcessTree:
    """The descendants of a supervisor, which leads a session of its own.

    Linux gives orphans to the supervisor, as their subreaper, so none can leave the tree. Without a subreaper, an
    orphan is recognised by its session, by a mark in its environment, or by having been seen before.
    """

    def __init__(self, root: int, *, has_subreaper: bool = False) -> None:
        self._root = root
        self._has_subreaper = has_subreaper
        self._mark = f"{root}-{os.urandom(8).hex()}"
        self._seen: set[psutil.Process] = set()

    @classmethod
    def of_this_process(cls) -> "ProcessTree":
        arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
        has_subreaper = sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments) == 0
        tree = cls(os.getpid(), has_subreaper=has_subreaper)
        if not has_subreaper:
            os.environ[_MARK] = tree._mark
        return tree

    def has_others(self) -> bool:
        """Whether the tree has any process besides the calling worker."""
        if children := self._children_of_root():
            return _has_children() or children != [os.getpid()]
        return bool(self.others())

    def others(self) -> "list[psutil.Process]":
        return [each for each in self._members() if each.pid != os.getpid()]

    def is_empty(self) -> bool:
        """Whether the supervisor has no descendants. Unlike a search, the kernel cannot miss a process that forks."""
        return not (_has_children() if self._has_subreaper else self._members())

    def terminate(self) -> None:
        """Sends TERM to parents first, or a script could start its next step when the current one dies."""
        import psutil

        members = self._members()
        for number in (signal.SIGTERM, signal.SIGCONT):
            for each in members:
                with suppress(psutil.Error):
                    each.send_signal(number)

    def kill_children(self) -> None:
        """Kills the root's children, fast enough to catch one that keeps forking. Repeated calls empty the tree."""
        for pid in self._children_of_root():
            self._kill(pid)

    def kill_all(self) -> None:
        for each in self._members():
            self._kill(each.pid)

    def describe(self) -> str:
        import psutil

        names = []
        for each in self._members()[:5]:
            with suppress(psutil.Error):
                names.append(f"process {each.pid} ({each.name()}, of user {each.username()})")
        return ", ".join(names) or "a process that it started"

    def _kill(self, pid: int) -> None:
        # A signal to a group also reaches a child that is being forked. No group here has a member outside the tree.
        with suppress(ProcessLookupError, PermissionError):
            group = os.getpgid(pid)
            os.kill(pid if group == self._root else -group, signal.SIGKILL)

    def _children_of_root(self) -> list[int]:
        """The root's children from /proc. Empty unless the root is a subreaper and the kernel keeps this list."""
        with suppress(OSError), open(f"/proc/{self._root}/task/{self._root}/children", "rb") as file:
            return [int(pid) for pid in file.read().split()] if self._has_subreaper else []
        return []

    def _members(self) -> "list[psutil.Process]":
        import psutil

        if self._has_subreaper:
            return psutil.Process(self._root).children(recursive=True)
        found = {}
        for each in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if each.pid != self._root and each not in found and self._is_member(each):
                    found.update({member: member.create_time() for member in (each, *each.children(recursive=True))})
        self._seen.update(found)
        return sorted(filter(_is_alive, found), key=found.__getitem__)

    def _is_member(self, process: "psutil.Process") -> bool:
        if process in self._seen or os.getsid(process.pid) == self._root:
            return True
        return process.environ().get(_MARK) == self._mark


def has_living_children() -> bool:
    import psutil

    return any(map(_is_alive, psutil.Process().children()))


def _is_alive(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False
