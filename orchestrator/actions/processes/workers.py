"""Starts worker processes on demand, keeps idle ones for a while, and stops those that time out."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from orchestrator.actions.processes.connection import WorkerConnection
from orchestrator.actions.processes.streams import StreamsChanged
from orchestrator.actions.processes.transcript import Transcript
from orchestrator.model import tasks
from orchestrator.model.messages import Message
from orchestrator.model.outcomes import OUT_OF_TOUCH, Outcome
from orchestrator.model.runs import State, Thread, ThreadState
from orchestrator.model.tasks import Instruction
from orchestrator.secrets.scrubber import Scrubber

_IDLE_LIMIT = 8
_IDLE_SECONDS = 60
# Runs that end together are followed by as many, which should find their workers still there.
_SPARE_SECONDS = 1
_NODE_STOPPED = "its node was stopped"

T = TypeVar("T")


@dataclass(frozen=True)
class Order:
    task: tasks.Task
    timeout: timedelta
    noun: str
    reuse_key: Hashable
    """Orders with the same key may share a worker, one after another. With None, the worker ends with the order."""
    grace: timedelta = timedelta()
    """The time between TERM and KILL. If it is zero, the worker is killed at once."""
    run_id: int | None = None
    note: Callable[[Thread], Awaitable[bool]] | None = None
    """Stores a thread's progress. It returns False if the attempt is no longer this node's, and must stop."""
    may_send: Callable[[], bool] = lambda: True


class _Attempt:
    """One order on one worker."""

    def __init__(self, order: Order, worker: WorkerConnection, *, is_reused: bool) -> None:
        self.order = order
        self.worker = worker
        self.is_reusable = False
        self.reuse_key = order.reuse_key
        self.last_instruction = Instruction.STOP
        self._verb = "stopped" if order.grace else "killed"
        self._interruption: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._settled: Outcome | None = None
        self._has_left_processes = False
        self._may_have_begun = not is_reused
        """A worker may have been killed while it was idle. A new one that dies at once would do so again."""

    def interrupt(self, state: State, reason: str, *, is_timed_out: bool = False) -> None:
        """Asks for the attempt to be stopped. Only the first interruption's reason is kept."""
        if not self._interruption.done():
            said = reason if is_timed_out else f"{reason}; the {self.order.noun} was {self._verb}"
            cut = Outcome(state, said, is_cut_off=True, is_timed_out=is_timed_out, is_final=is_timed_out)
            self._interruption.set_result(cut)

    async def attend(self) -> Outcome:
        log, seconds = Transcript(self.worker.mark), self.order.timeout.total_seconds()
        reading, talk = asyncio.create_task(log.read(self.worker.log)), asyncio.create_task(self._converse())
        try:
            events: list[asyncio.Future[Any]] = [talk, self._interruption, self.worker.ended]
            if not (await asyncio.wait(events, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0]:
                reason = f"the {self.order.noun} was {self._verb} at its timeout of {seconds:g} s"
                self.interrupt(State.UNKNOWN, reason, is_timed_out=True)
            outcome = talk.result() if talk.done() else None
            if outcome and not outcome.is_cut_off:
                self.last_instruction = Instruction.RELEASE if self._has_left_processes else Instruction.KILL
            else:
                outcome = await self._stop(talk)
            await asyncio.wait([reading], timeout=1)
            self.is_reusable = bool(self.reuse_key) and reading.done() and self.last_instruction is Instruction.KILL
            return outcome.but(log=log.text())
        finally:
            reading.cancel()
            talk.cancel()

    async def _stop(self, talk: "asyncio.Task[Outcome | None]") -> Outcome:
        cause = self._interruption.result() if self._interruption.done() else None
        ended = await self.worker.stop()
        await asyncio.wait([talk], timeout=1)
        own = talk.result() if talk.done() else None
        if own and not own.is_cut_off:
            return own  # The task had ended before any signal was sent.
        if self._settled:
            return self._settled
        if not (cause or self._may_have_begun or ended.survivors) and talk.done():
            return Outcome(State.QUEUED, "its worker process had ended before the run began")
        if cause:
            outcome = cause.but(status=own.status, request=own.request) if own else cause
        elif own and own.state is State.UNKNOWN:
            outcome = own
        else:
            how = "was stopped from outside" if own or ended.status is None else f"ended with status {ended.status}"
            outcome = Outcome(State.UNKNOWN, f"the {self.order.noun}'s process {how}", is_cut_off=True)
        if ended.survivors:
            reason = f"{outcome.reason}, but this could not be killed and may still be running: {ended.survivors}"
            return outcome.but(state=State.UNKNOWN, reason=reason, is_cut_off=False, is_final=True)
        if ended.was_killed and self.order.grace:
            return outcome.but(reason=f"{outcome.reason}, with KILL after its grace of {self.worker.grace:g} s")
        return outcome

    async def _converse(self) -> Outcome | None:
        self.worker.send(self.order.task)
        requests: list[Message] = []
        while True:
            match await self.worker.receive():
                case tasks.BEGUN:
                    self._may_have_begun = True
                case Message() as request:
                    requests.append(request)
                case Thread() as thread:
                    is_too_late = self._interruption.done() and thread.state is ThreadState.COMMITTING
                    if is_too_late or not self.order.note or not await self.order.note(thread):
                        return None
                    self.worker.send(tasks.NOTED)
                case tasks.EarlyOutcome(outcome):
                    self._settled = outcome
                case StreamsChanged():
                    # No later order may reuse this worker. The flow's leftover threads still get the idle time.
                    self.reuse_key = self.reuse_key and object()
                case tasks.Finished(result, is_cut_off, has_left_processes):
                    self._has_left_processes = has_left_processes
                    outcome = result if isinstance(result, Outcome) else _outcome_of(result)
                    kept = tuple(requests) if outcome.state is State.SUCCEEDED else ()
                    return outcome.but(requests=kept, is_cut_off=is_cut_off)
                case _:
                    return None


def _outcome_of(end: tasks.Exit) -> Outcome:
    if end.status is None:
        return Outcome(State.FAILED, f"cannot run it: {end.fault}", request=end.command_line)
    if end.is_cut_off:
        return Outcome(State.UNKNOWN, f"the command was ended by signal {-end.status}", end.status, end.command_line)
    state, reason = State.SUCCEEDED if end.is_success else State.FAILED, f"the command exited with status {end.status}"
    return Outcome(state, reason, end.status, end.command_line, outputs={"ExitStatus": end.status})


class Workers:
    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        """The limit on workers, idle ones included, if the node is short of open files."""
        self.scrubber = Scrubber()
        self.resting: dict[Hashable, tuple[float, str]] = {}
        """For each database or storage that is in backoff: until when, and why."""
        self._idle: dict[WorkerConnection, tuple[Hashable, asyncio.TimerHandle]] = {}
        self._busy: set[_Attempt] = set()
        self._pending: set[asyncio.Task[Any]] = set()
        self._orders = 0
        self._trimming: asyncio.TimerHandle | None = None

    @property
    def is_full(self) -> bool:
        return self.limit is not None and self._orders >= self.limit

    async def run(self, order: Order) -> Outcome:
        """Runs the order. Cancelling this stops the worker; an order with a grace period still returns its outcome."""
        if self.is_full:
            return Outcome(State.QUEUED, "its node has too few open files for another worker process")
        self._orders += 1
        try:
            return await self._run(order)
        finally:
            self._orders -= 1

    def cancel(self, run_id: int, by: str) -> None:
        """Stops the run's worker, if it is running here."""
        for attempt in self._busy:
            if attempt.order.run_id == run_id:
                attempt.interrupt(State.CANCELLED, f"cancelled by {by}")

    async def close(self) -> None:
        """Waits for stopping workers to end, so that no other node repeats a run that is still running."""
        while self._idle or self._pending:
            for worker in list(self._idle):
                self._retire(worker)
            await asyncio.wait(self._pending)

    async def _run(self, order: Order) -> Outcome:
        try:
            worker = (idle := self._take_idle(order)) or await self._start(order)
        except OSError as error:
            return Outcome(State.QUEUED, f"no worker process could be started: {error.strerror}", again_in=5)
        except asyncio.CancelledError:
            if not order.grace:
                raise
            return Outcome(State.QUEUED, _NODE_STOPPED)
        if not order.may_send():
            self._retire(worker)
            return OUT_OF_TOUCH
        attempt = _Attempt(order, worker, is_reused=bool(idle))
        self._busy.add(attempt)
        attending = self._in_background(self._attend(attempt))
        try:
            return await asyncio.shield(attending)
        except asyncio.CancelledError:
            attempt.interrupt(State.UNKNOWN, _NODE_STOPPED)
            if not order.grace:
                raise  # `close` waits for the kill, and the store knows whether a data action is rolled back.
        # The drain is over. The node must wait for the grace period anyway, so it records the outcome.
        return await asyncio.shield(attending)

    async def _attend(self, attempt: _Attempt) -> Outcome:
        try:
            return await attempt.attend()
        finally:
            self._busy.remove(attempt)
            if attempt.is_reusable:
                self._keep_idle(attempt.reuse_key, attempt.worker)
            else:
                self._retire(attempt.worker, attempt.last_instruction)

    async def _start(self, order: Order) -> WorkerConnection:
        while self._idle and self.limit is not None and self._orders + len(self._idle) > self.limit:
            self._retire(next(iter(self._idle)))
        return await WorkerConnection.start(order.grace.total_seconds())

    def _take_idle(self, order: Order) -> WorkerConnection | None:
        for worker, (loaded, expiry) in reversed(self._idle.items()):
            if loaded == order.reuse_key and worker.grace == order.grace.total_seconds() and worker.is_alive:
                expiry.cancel()
                del self._idle[worker]
                return worker
        return None

    def _keep_idle(self, reuse_key: Hashable, worker: WorkerConnection) -> None:
        loop = asyncio.get_running_loop()
        self._idle[worker] = reuse_key, loop.call_later(_IDLE_SECONDS, self._retire, worker)
        if len(self._idle) > _IDLE_LIMIT and not self._trimming:
            self._trimming = loop.call_later(_SPARE_SECONDS, self._trim)

    def _trim(self) -> None:
        self._trimming = None
        while len(self._idle) > _IDLE_LIMIT:
            self._retire(next(iter(self._idle)))

    def _retire(self, worker: WorkerConnection, instruction: Instruction = Instruction.KILL) -> None:
        if idle := self._idle.pop(worker, None):
            idle[1].cancel()
        self._in_background(worker.close(instruction))

    def _in_background(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        return task
