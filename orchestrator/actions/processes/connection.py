"""The daemon's end of one worker and its supervisor."""

import asyncio
import os
import pickle
import secrets
import socket
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.actions.processes.tree import ProcessTree
from orchestrator.model import tasks
from orchestrator.model.tasks import Instruction
from orchestrator.secrets.wallet import PASSWORD, PASSWORD_FILE

_ANSWER_SECONDS = 10


@dataclass(eq=False)
class WorkerConnection:
    grace: float
    mark: str
    log: asyncio.StreamReader
    ended: "asyncio.Task[tasks.Ended | None]"
    """The supervisor's report, which also comes if the worker dies. None if the supervisor itself has died."""
    _supervisor: asyncio.subprocess.Process
    _reports: asyncio.StreamReader
    _orders: asyncio.StreamWriter
    _control: asyncio.StreamWriter
    _log_pipe: asyncio.ReadTransport

    @classmethod
    async def start(cls, grace: float) -> "WorkerConnection":
        mark = secrets.token_hex(8)
        with ExitStack() as theirs, ExitStack() as ours:
            reports, orders, for_worker = await _socket_pair(ours, theirs)
            answers, control, for_supervisor = await _socket_pair(ours, theirs)
            # The log is a pipe, since a socket cannot be opened as /dev/stderr, and a file would be truncated.
            reading, writing = os.pipe()
            theirs.callback(os.close, writing)
            log, file = asyncio.StreamReader(), os.fdopen(reading, "rb", 0)
            with suppress(OSError):
                os.fchmod(writing, 0o622)  # The log must stay writable after `su` or `sudo`.
            loop = asyncio.get_running_loop()
            log_pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(log), file)
            ours.callback(log_pipe.close)
            # The supervisor gets its own session, so that Ctrl-C does not reach it during a drain.
            supervisor = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "orchestrator.actions.processes.supervisor"),
                *(str(reading), str(grace), mark),
                stdin=for_worker,
                stdout=for_supervisor,
                stderr=writing,
                pass_fds=[reading],
                start_new_session=True,
                env={name: value for name, value in os.environ.items() if name not in (PASSWORD, PASSWORD_FILE)},
            )
            ours.pop_all()
        return cls(
            grace, mark, log, asyncio.create_task(_receive(answers)), supervisor, reports, orders, control, log_pipe
        )

    @property
    def is_alive(self) -> bool:
        return not self.ended.done() and not self._reports.at_eof()

    def send(self, value: object) -> None:
        if not self._orders.is_closing():
            self._orders.write(tasks.framed(value))

    async def receive(self) -> Any:
        """The worker's next report, or None once the worker is gone."""
        return await _receive(self._reports)

    async def stop(self) -> tasks.Ended:
        """Returns once the worker and all that it has started are gone, or are known to have survived."""
        self._instruct(Instruction.STOP)
        await asyncio.wait([self.ended], timeout=self.grace + tasks.KILL_SECONDS + _ANSWER_SECONDS)
        if self.ended.done() and (ended := self.ended.result()):
            return ended
        await asyncio.to_thread(ProcessTree(self._supervisor.pid).kill_all)
        with suppress(ProcessLookupError):
            self._supervisor.kill()
        return tasks.Ended(None, True, "any process that left its session, since its supervisor was lost")

    async def close(self, instruction: Instruction) -> None:
        self._instruct(instruction)
        self.ended.cancel()
        for each in (self._control, self._orders, self._log_pipe):
            each.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._supervisor.wait(), _ANSWER_SECONDS)

    def _instruct(self, instruction: Instruction) -> None:
        if not self.ended.done() and not self._control.is_closing():
            self._control.write(instruction.value)


async def _socket_pair(ours: ExitStack, theirs: ExitStack) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, int]:
    near, far = socket.socketpair()
    theirs.enter_context(far)
    reader, writer = await asyncio.open_unix_connection(sock=near)
    ours.callback(writer.close)
    return reader, writer, far.fileno()


async def _receive(stream: asyncio.StreamReader) -> Any:
    try:
        (length,) = tasks.LENGTH.unpack(await stream.readexactly(tasks.LENGTH.size))
        return pickle.loads(await stream.readexactly(length))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
