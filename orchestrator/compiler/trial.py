"""Compiles an edit in a child process first, so that a crash in a library cannot end the daemon.

A revision cannot be passed between processes. So the daemon compiles the same bytes again, once the child has survived.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from orchestrator.compiler.compiler import Compilation, compile_file, compile_snapshot
from orchestrator.config.memo import Memo
from orchestrator.config.sources import Question, Snapshot, Source
from orchestrator.model.problems import Position, Problem

_LONGEST_SECONDS = 300
# The child stays for a while, since edits come in series and it remembers what it has compiled.
_IDLE_SECONDS = 120


class TrialCompiler:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._idle: threading.Timer | None = None
        self._lock = threading.Lock()

    def compile(self, path: str, after: Memo | None = None) -> Compilation:
        """Blocks. Any thread may call it."""
        with self._lock:
            tried = self._try(path, is_afresh=after is None)
        if tried.error_text:
            return tried
        compilation = compile_snapshot(tried.snapshot, after)
        return replace(compilation, problems=tried.problems) if compilation.revision else compilation

    def close(self) -> None:
        if child := self._child:
            child.kill()
        self._retire()

    def _retire(self) -> None:
        with self._lock:
            self._end_child()

    def _end_child(self) -> None:
        if self._idle:
            self._idle.cancel()
        if child := self._child:
            self._child = None
            with suppress(BrokenPipeError), child:
                child.kill()

    def _try(self, path: str, *, is_afresh: bool) -> Compilation:
        if self._child and self._child.poll() is not None:
            self._end_child()
        if self._idle:
            self._idle.cancel()
        # In a session of its own, Ctrl-C does not reach it.
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert child.stdin
        assert child.stdout
        read: list[Question] = [(Source.FILE, path)]
        try:
            child.stdin.write(pickle.dumps((path, is_afresh)))
            child.stdin.flush()
            while isinstance(report := pickle.load(child.stdout), tuple):
                read.append(report)
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            report = _ending(child.wait())
        if not isinstance(report, Compilation):
            self._end_child()
            return _crashed(path, read, report)
        self._idle = threading.Timer(_IDLE_SECONDS, self._retire)
        self._idle.daemon = True
        self._idle.start()
        return report


def _ending(status: int) -> str:
    if status == -signal.SIGALRM:
        return f"it took more than {_LONGEST_SECONDS} s"
    return (
        f"its process ended with {f'the signal {signal.Signals(-status).name}' if status < 0 else f'status {status}'}"
    )


def _crashed(path: str, read: list[Question], cause: str) -> Compilation:
    last = os.path.normpath(next(name for source, name in reversed(read) if source is Source.FILE))
    problem = Problem(
        Position(path, 1), f"this could not be compiled: {cause}; the last file that it had read is {last}"
    )
    return Compilation(Snapshot(path, dict.fromkeys(read, "")).reread(), (problem,), None)


def _serve() -> None:
    """The child's program. It ends with the daemon, whose end closes its input."""
    reports, memo = open(os.dup(1), "wb"), None  # noqa: SIM115
    os.dup2(2, 1)

    def report(value: object) -> None:
        try:
            reports.write(pickle.dumps(value))
            reports.flush()
        except BrokenPipeError:
            os._exit(1)  # The daemon is gone.

    while True:
        try:
            path, is_afresh = pickle.load(sys.stdin.buffer)
        except EOFError:
            return None
        signal.alarm(_LONGEST_SECONDS)
        try:
            compilation = compile_file(path, after=None if is_afresh else memo, on_read=report)
        except Exception as error:
            return report(f"an internal error, {error!r:.300}")
        signal.alarm(0)
        memo = compilation.memo or memo
        report(Compilation(compilation.snapshot, compilation.problems, None))


if __name__ == "__main__":
    _serve()
