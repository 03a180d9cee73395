"""The program of a worker process: it runs flows from one file, one at a time."""

import inspect
import io
import linecache
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from types import ModuleType
from typing import Any
from uuid import UUID

from orchestrator.actions.flows import orders
from orchestrator.actions.flows.orders import Order
from orchestrator.model.fields import to_json
from orchestrator.model.flows import Context, Log, Request

_REQUEST_LIMIT = 100_000
_BYTES_LIMIT = 256 * 1024 * 1024
_LINE_LIMIT = 4000


class _Printed(io.TextIOBase):
    """Makes `print` and `logging` write to the run's log."""

    def __init__(self, keep: Callable[[str], None]) -> None:
        self._keep = keep
        self._line = ""

    def write(self, text: str) -> int:
        *lines, rest = (self._line + text).split("\n")
        self._line = rest[:_LINE_LIMIT]
        for line in lines:
            self._keep(line)
        return len(text)

    def fileno(self) -> int:
        return 2

    def end_line(self) -> None:
        if self._line:
            self.write("\n")


class Worker:
    def __init__(self) -> None:
        # The pipes move to private descriptors, where nothing that a flow runs can read or write them.
        self._orders = open(os.dup(0), "rb")  # noqa: SIM115
        self._reports = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._lock = threading.RLock()
        self._waiting: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._module: ModuleType | None = None
        self._printed = _Printed(self._log)

    def serve(self) -> None:
        sys.stdout = sys.stderr = self._printed
        logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
        threading.Thread(target=self._listen, daemon=True).start()
        folder = os.getcwd()
        while True:
            ending = self._run(self._waiting.get())
            os.chdir(folder)
            self._printed.end_line()
            self._report(*ending)

    def _listen(self) -> None:
        try:
            while head := self._orders.read(orders.LENGTH.size):
                self._waiting.put(pickle.loads(self._orders.read(orders.LENGTH.unpack(head)[0])))
        finally:
            # The daemon is gone, so nobody would record what the flow goes on to do.
            os.killpg(0, signal.SIGKILL)

    def _run(self, order: Order) -> tuple[str, ...]:
        context = Context(order.identifier, order.run_id, order.due_at, order.parameters, order.fields, Log(self._log))
        try:
            result = getattr(self._load(order), order.function)(context)
            self._send_requests(_items(result))
        except BaseException as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename == __file__:
                frames = frames.tb_next
            self._printed.end_line()
            self._printed.write("".join(traceback.format_exception(type(error), error, frames)))
            return orders.FAILED, traceback.format_exception_only(error)[-1].strip()[:500]
        return (orders.SUCCEEDED,)

    def _load(self, order: Order) -> ModuleType:
        """Runs the revision's text of the file, whatever is on the disk by now."""
        if self._module is None:
            module = ModuleType(f"flow_{os.path.splitext(os.path.basename(order.path))[0]}")
            module.__file__ = order.path
            sys.modules[module.__name__] = module
            sys.path.append(os.path.dirname(order.path))
            linecache.cache[order.path] = (len(order.source), None, order.source.splitlines(True), order.path)
            exec(compile(order.source, order.path, "exec"), vars(module))
            self._module = module
        return self._module

    def _send_requests(self, items: Iterable[Any]) -> None:
        size = 0
        for count, request in enumerate(items, 1):
            if not isinstance(request, Request):
                raise TypeError(f"a flow may yield only Requests, not {type(request).__name__}")
            if "Identifier" in request.fields:
                raise TypeError("give the Identifier as the first argument of Request, not as a field")
            body = to_json(_plain({"Identifier": request.identifier, **request.fields}))
            if count > _REQUEST_LIMIT or (size := size + len(body)) > _BYTES_LIMIT:
                raise ValueError(f"a flow may yield {_REQUEST_LIMIT:,} Requests, of {_BYTES_LIMIT >> 20} MiB in all")
            self._report(orders.REQUEST, body, None if request.message_id is None else str(request.message_id))

    def _log(self, line: str) -> None:
        self._report(orders.LOG, line[:_LINE_LIMIT])

    def _report(self, *report: object) -> None:
        with self._lock:
            self._reports.write(orders.framed(report))
            self._reports.flush()


def _items(result: Any) -> Iterable[Any]:
    """A flow may be a function or a generator, plain or async, and may return its Requests instead."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio

        async def finish() -> Any:
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        return _items(asyncio.run(finish()))
    if isinstance(result, Request):
        return [result]
    return result if isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping) else ()


def _plain(value: Any) -> Any:
    match value:
        case float() | Decimal() if not Decimal(value).is_finite():
            raise ValueError(f"{value} cannot be the value of a field")
        case float():
            return float(value)
        case str() | int() | Decimal() | None:
            return value
        case date() | time():
            return value.isoformat()
        case UUID() | os.PathLike():
            return str(value)
        case Mapping():
            return {str(name): _plain(each) for name, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    raise TypeError(f"a field cannot hold a {type(value).__name__}; give text, a number, a date, a list or a dict")


if __name__ == "__main__":
    Worker().serve()
