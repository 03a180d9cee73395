"""Starts worker processes on demand, keeps idle ones for a while, and kills those that overstay."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.model import tasks
from orchestrator.model.messages import Message
from orchestrator.model.outcomes import OUT_OF_TOUCH, Outcome
from orchestrator.model.runs import State, Thread
from orchestrator.secrets.scrubber import Scrubber
from orchestrator.secrets.wallet import PASSWORD, PASSWORD_FILE

_IDLE_LIMIT = 8
_IDLE_SECONDS = 60
_LOG_HALF = 64 * 1024

Process = asyncio.subprocess.Process


@dataclass(frozen=True)
class Order:
    task: tasks.Task
    timeout: timedelta
    noun: str
    kinship: Hashable
    """Orders with the same may share a worker, one after another. With None, its process group ends with it."""
    run_id: int | None = None
    note: Callable[[Thread], Awaitable[bool]] | None = None
    """False means that the attempt is no longer this node's, and must go no further."""
    may_send: Callable[[], bool] = lambda: True


class _Transcript:
    """The first and the last lines of a log, since those explain a run. It is cut only between lines."""

    def __init__(self) -> None:
        self._first = self._last = b""
        self._left_out = 0

    async def read(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(_LOG_HALF):
            self._last, is_over, _ = (self._last + chunk).partition(tasks.END_OF_LOG)
            if len(self._last) > (_LOG_HALF if self._first else 2 * _LOG_HALF):
                self._shorten()
            if is_over:
                return

    def _shorten(self) -> None:
        self._first = self._first or self._last[:_LOG_HALF].rpartition(b"\n")[0] + b"\n"
        kept = self._last[-_LOG_HALF:].partition(b"\n")[2] or self._last[-len(tasks.END_OF_LOG) :]
        self._left_out += len(self._last) - len(kept)
        self._last = kept

    def text(self) -> str | None:
        gap = f"[{self._left_out - len(self._first):,} bytes left out]\n".encode() if self._first else b""
        return (self._first + gap + self._last).decode(errors="replace").rstrip() or None


class Workers:
    def __init__(self) -> None:
        self.scrubber = Scrubber()
        self.resting: dict[Hashable, tuple[float, str]] = {}
        """Until when a database or a storage is left alone, and why."""
        self._idle: dict[Process, tuple[Hashable, asyncio.TimerHandle]] = {}
        self._busy: dict[Process, int | None] = {}
        self._stopped: dict[Process, Outcome] = {}
        self._exits: set[asyncio.Task[None]] = set()

    async def run(self, order: Order) -> Outcome:
        try:
            process = self._take_idle(order.kinship) or await _start()
        except OSError as error:
            return Outcome(State.QUEUED, f"no worker process could be started: {error.strerror}", again_in=5)
        if not order.may_send():
            self._retire(process)
            return OUT_OF_TOUCH
        self._busy[process] = order.run_id
        log = _Transcript()
        assert process.stderr
        logging = asyncio.create_task(log.read(process.stderr))
        is_reusable = False
        try:
            outcome = await self._attend(process, order)
            await asyncio.wait([logging], timeout=1)
            is_reusable = bool(order.kinship) and logging.done() and process not in self._stopped
            return outcome.but(log=log.text())
        finally:
            logging.cancel()
            del self._busy[process]
            self._stopped.pop(process, None)
            self._keep_idle(order.kinship, process) if is_reusable else self._retire(process)

    async def _attend(self, process: Process, order: Order) -> Outcome:
        settled: list[Outcome] = []
        try:
            async with asyncio.timeout(order.timeout.total_seconds()):
                return await _converse(process, order, settled)
        except TimeoutError:
            what = f"the {order.noun} was killed at its timeout of {order.timeout.total_seconds():g} s"
        except (asyncio.IncompleteReadError, ConnectionError):
            what = None
        _kill(process)
        await asyncio.wait([exit_ := asyncio.ensure_future(process.wait())], timeout=1)
        exit_.cancel()
        has_timed_out = what is not None
        what = what or f"the {order.noun}'s process ended with status {process.returncode}"
        cut = self._stopped.setdefault(process, Outcome(State.UNKNOWN, what, is_final=has_timed_out, is_cut_off=True))
        return settled[0] if settled else cut

    def cancel(self, run_id: int, by: str) -> None:
        """Kills the run's worker, if it is at work here."""
        for process in [process for process, its_run in self._busy.items() if its_run == run_id]:
            self._stopped[process] = Outcome(State.CANCELLED, f"cancelled by {by}", is_cut_off=True)
            _kill(process)

    async def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)
        if self._exits:
            await asyncio.wait(self._exits, timeout=2)

    def _take_idle(self, kinship: Hashable) -> Process | None:
        for process, (loaded, expiry) in reversed(self._idle.items()):
            if loaded == kinship and process.returncode is None:
                expiry.cancel()
                del self._idle[process]
                return process
        return None

    def _keep_idle(self, kinship: Hashable, process: Process) -> None:
        self._idle[process] = kinship, asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, process)
        if len(self._idle) > _IDLE_LIMIT:
            self._retire(next(iter(self._idle)))

    def _retire(self, process: Process) -> None:
        if idle := self._idle.pop(process, None):
            idle[1].cancel()
        _kill(process)
        exit_ = asyncio.create_task(_reap(process))
        self._exits.add(exit_)
        exit_.add_done_callback(self._exits.discard)


async def _start() -> Process:
    # In a session of its own, Ctrl-C does not reach it during a drain, and its children can be killed with it.
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "orchestrator.actions.processes.worker"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
        env={name: value for name, value in os.environ.items() if name not in (PASSWORD, PASSWORD_FILE)},
    )


def _kill(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _reap(process: Process) -> None:
    await asyncio.sleep(0)  # Lets the reader of its log go first.
    await process.communicate()


async def _converse(process: Process, order: Order, settled: list[Outcome]) -> Outcome:
    assert process.stdin
    assert process.stdout
    process.stdin.write(tasks.framed(order.task))
    requests: list[Message] = []
    while True:
        (length,) = tasks.LENGTH.unpack(await process.stdout.readexactly(tasks.LENGTH.size))
        match pickle.loads(await process.stdout.readexactly(length)):
            case Message() as request:
                requests.append(request)
            case Thread() as thread:
                if not order.note or not await order.note(thread):
                    raise ConnectionAbortedError
                process.stdin.write(tasks.framed(tasks.NOTED))
            case tasks.Settled(outcome):
                settled.append(outcome)
            case Outcome() as outcome:
                return outcome.but(requests=tuple(requests)) if outcome.state is State.SUCCEEDED else outcome
