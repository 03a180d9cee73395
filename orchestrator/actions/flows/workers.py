"""Starts worker processes on demand, keeps idle ones for a while, and kills those that overstay."""

import asyncio
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from datetime import timedelta

from orchestrator.actions.flows import orders
from orchestrator.actions.flows.orders import Order
from orchestrator.model.messages import JSON, Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import counted
from orchestrator.model.runs import State

_IDLE_LIMIT = 8
_IDLE_SECONDS = 60
_LOG_HALF = 500

Process = asyncio.subprocess.Process


class _Transcript:
    """The first and the last lines of a log, since those explain a run."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_LOG_HALF)
        self._count = 0

    def add(self, line: str) -> None:
        self._count += 1
        (self._first if self._count <= _LOG_HALF else self._last).append(line)

    def text(self) -> str | None:
        left_out = self._count - 2 * _LOG_HALF
        gap = [f"[{counted(left_out, 'line')} left out]"] if left_out > 0 else []
        return "\n".join([*self._first, *gap, *self._last]) or None


class Workers:
    def __init__(self) -> None:
        self._idle: dict[Process, tuple[Hashable, asyncio.TimerHandle]] = {}
        self._busy: dict[int, Process] = {}
        self._stopped: dict[int, Outcome] = {}
        self._exits: set[asyncio.Task[object]] = set()

    async def run(self, module: Hashable, order: Order, timeout: timedelta) -> Outcome:
        try:
            process = self._take_idle(module) or await _start()
        except OSError as error:
            return Outcome(State.QUEUED, f"no worker process could be started: {error.strerror}", retry_after=5)
        self._busy[order.run_id] = process
        log = _Transcript()
        is_reusable = False
        try:
            async with asyncio.timeout(timeout.total_seconds()):
                outcome = await _converse(process, order, log)
            is_reusable = order.run_id not in self._stopped
            return outcome
        except TimeoutError:
            reason = f"the flow was killed at its timeout of {timeout.total_seconds():g} s; it may be partly done"
            return Outcome(State.UNKNOWN, reason, log=log.text())
        except (asyncio.IncompleteReadError, ConnectionError):
            _kill(process)
            if stopped := self._stopped.get(order.run_id):
                return Outcome(stopped.state, stopped.reason, log=log.text())
            reason = f"the flow's process ended with status {await process.wait()}; it may be partly done"
            return Outcome(State.UNKNOWN, reason, log=log.text())
        finally:
            del self._busy[order.run_id]
            self._stopped.pop(order.run_id, None)
            self._keep_idle(module, process) if is_reusable else self._retire(process)

    def stop(self, run_id: int, outcome: Outcome) -> None:
        """Kills the run's flow, if it is at work here. Its attempt ends with this outcome."""
        if process := self._busy.get(run_id):
            self._stopped[run_id] = outcome
            _kill(process)

    async def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)
        if self._exits:
            await asyncio.wait(self._exits, timeout=2)

    def _take_idle(self, module: Hashable) -> Process | None:
        for process, (loaded, expiry) in reversed(self._idle.items()):
            if loaded == module and process.returncode is None:
                expiry.cancel()
                del self._idle[process]
                return process
        return None

    def _keep_idle(self, module: Hashable, process: Process) -> None:
        self._idle[process] = module, asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, process)
        if len(self._idle) > _IDLE_LIMIT:
            self._retire(next(iter(self._idle)))

    def _retire(self, process: Process) -> None:
        if idle := self._idle.pop(process, None):
            idle[1].cancel()
        _kill(process)
        exit_ = asyncio.create_task(process.communicate())
        self._exits.add(exit_)
        exit_.add_done_callback(self._exits.discard)


async def _start() -> Process:
    # In a session of its own, Ctrl-C does not reach it during a drain, and its children can be killed with it.
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "orchestrator.actions.flows.worker"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )


def _kill(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _converse(process: Process, order: Order, log: _Transcript) -> Outcome:
    assert process.stdin
    assert process.stdout
    process.stdin.write(orders.framed(order))
    requests: list[Message] = []
    while True:
        (length,) = orders.LENGTH.unpack(await process.stdout.readexactly(orders.LENGTH.size))
        match pickle.loads(await process.stdout.readexactly(length)):
            case (orders.LOG, line):
                log.add(line)
            case (orders.REQUEST, body, message_id):
                requests.append(Message("", body, JSON, message_id))
            case (orders.FAILED, error):
                return Outcome(State.FAILED, f"the flow raised {error}", log=log.text())
            case (orders.SUCCEEDED,):
                reason = f"the flow yielded {counted(len(requests), 'Request')}" if requests else "the flow finished"
                return Outcome(State.SUCCEEDED, reason, log=log.text(), requests=tuple(requests))
