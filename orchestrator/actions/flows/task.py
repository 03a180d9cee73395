"""A flow as its worker process runs it."""

import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any
from uuid import UUID

from orchestrator.model.fields import to_json
from orchestrator.model.flows import Context, Log, Request
from orchestrator.model.messages import JSON, Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import counted
from orchestrator.model.runs import State
from orchestrator.model.tasks import Link

_LONGEST_ID = 10_000
_REQUEST_LIMIT = 100_000
_BYTES_LIMIT = 256 * 1024 * 1024


class _PinnedModules(MetaPathFinder, Loader):
    """Imports the revision's text of a file, whatever is on the disk by now."""

    def __init__(self, task: "FlowTask") -> None:
        self._sources = task.sources
        self._paths = {_stem(path): path for path in task.sources if path != task.path}
        self.flow_name = f"flow_{_stem(task.path)}".replace(".", "_")
        self._paths[self.flow_name] = task.path
        for path, source in task.sources.items():
            linecache.cache[path] = (len(source), None, source.splitlines(True), path)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return spec_from_file_location(name, self._paths[name], loader=self) if name in self._paths else None

    def exec_module(self, module: ModuleType) -> None:
        path = self._paths[module.__name__]
        exec(compile(self._sources[path], path, "exec"), vars(module))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


@dataclass(frozen=True)
class FlowTask:
    path: str
    sources: Mapping[str, str]
    function: str
    identifier: str
    run_id: int
    due_at: datetime
    parameters: dict[str, Any]
    fields: dict[str, Any]

    def perform(self, link: Link) -> Outcome:
        context = Context(self.identifier, self.run_id, self.due_at, self.parameters, self.fields, Log(link.log))
        try:
            for request in _messages(_items(getattr(self._load(), self.function)(context))):
                link.request(request)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                frames = error.__traceback__
                while frames and frames.tb_next and frames.tb_frame.f_code.co_filename not in self.sources:
                    frames = frames.tb_next
                link.log("".join(traceback.format_exception(type(error), error, frames)).rstrip())
                return Outcome(State.FAILED, f"the flow raised {traceback.format_exception_only(error)[-1].strip()}")
        yielded = f"the flow yielded {counted(link.requests, 'Request')}"
        return Outcome(State.SUCCEEDED, yielded if link.requests else "the flow finished")

    def _load(self) -> ModuleType:
        """A worker serves one file of one revision, so the first task's modules are those of all."""
        modules = next((each for each in sys.meta_path if isinstance(each, _PinnedModules)), None)
        if modules is None:
            sys.meta_path.insert(0, modules := _PinnedModules(self))
            sys.path.append(os.path.dirname(self.path))
        return import_module(modules.flow_name)


def _messages(items: Iterable[Any]) -> Iterator[Message]:
    size = 0
    for count, request in enumerate(items, 1):
        if not isinstance(request, Request):
            raise TypeError(f"a flow may yield only Requests, not {type(request).__name__}")
        if "Identifier" in request.fields:
            raise TypeError("give the Identifier as the first argument of Request, not as a field")
        body = to_json(_plain({"Identifier": request.identifier, **request.fields}))
        if count > _REQUEST_LIMIT or (size := size + len(body)) > _BYTES_LIMIT:
            raise ValueError(f"a flow may yield {_REQUEST_LIMIT:,} Requests, of {_BYTES_LIMIT >> 20} MiB in all")
        message_id = None if request.message_id is None else str(request.message_id)
        if len(message_id or "") > _LONGEST_ID:
            raise ValueError(f"a Request's message_id may have {_LONGEST_ID:,} characters")
        yield Message("", body, JSON, message_id)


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
