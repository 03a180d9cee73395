"""The program of a worker process: it runs flows from one file, one at a time."""

import inspect
import linecache
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any
from uuid import UUID

from orchestrator.actions.flows import orders
from orchestrator.actions.flows.orders import Order
from orchestrator.model.fields import to_json
from orchestrator.model.flows import Context, Log, Request

_REQUEST_LIMIT = 100_000
_BYTES_LIMIT = 256 * 1024 * 1024


class _PinnedModules(MetaPathFinder, Loader):
    """Imports the revision's text of a file, whatever is on the disk by now."""

    def __init__(self, order: Order) -> None:
        self._sources = order.sources
        self._paths = {_stem(path): path for path in order.sources if path != order.path}
        self.flow_name = f"flow_{_stem(order.path)}".replace(".", "_")
        self._paths[self.flow_name] = order.path
        for path, source in order.sources.items():
            linecache.cache[path] = (len(source), None, source.splitlines(True), path)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return spec_from_file_location(name, self._paths[name], loader=self) if name in self._paths else None

    def exec_module(self, module: ModuleType) -> None:
        path = self._paths[module.__name__]
        exec(compile(self._sources[path], path, "exec"), vars(module))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


class Worker:
    """All that a flow or its children print goes to descriptor 2, which the daemon keeps as the run's log."""

    def __init__(self) -> None:
        # The pipes move to private descriptors, where nothing that a flow runs can read or write them.
        self._orders = open(os.dup(0), "rb")  # noqa: SIM115
        self._reports = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._log = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        self._waiting: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._modules: _PinnedModules | None = None

    def serve(self) -> None:
        sys.stdout = sys.stderr = self._log
        logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
        threading.Thread(target=self._listen, daemon=True).start()
        folder = os.getcwd()
        while True:
            ending = self._run(self._waiting.get())
            os.chdir(folder)
            self._log.flush()
            os.write(2, orders.END_OF_LOG)
            self._report(*ending)

    def _listen(self) -> None:
        try:
            while head := self._orders.read(orders.LENGTH.size):
                self._waiting.put(pickle.loads(self._orders.read(orders.LENGTH.unpack(head)[0])))
        finally:
            # The daemon is gone, so nobody would record what the flow goes on to do.
            os.killpg(0, signal.SIGKILL)

    def _run(self, order: Order) -> tuple[str, ...]:
        log = Log(lambda line: print(line, file=self._log))
        context = Context(order.identifier, order.run_id, order.due_at, order.parameters, order.fields, log)
        try:
            self._send_requests(_items(getattr(self._load(order), order.function)(context)))
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                return (orders.SUCCEEDED,)
            frames = error.__traceback__
            while frames and frames.tb_next and frames.tb_frame.f_code.co_filename not in order.sources:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames, file=self._log)
            return orders.FAILED, traceback.format_exception_only(error)[-1].strip()
        return (orders.SUCCEEDED,)

    def _load(self, order: Order) -> ModuleType:
        if self._modules is None:
            self._modules = _PinnedModules(order)
            sys.meta_path.insert(0, self._modules)
            sys.path.append(os.path.dirname(order.path))
        return import_module(self._modules.flow_name)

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

    def _report(self, *report: object) -> None:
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
