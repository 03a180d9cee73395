"""A flow as its worker process runs it."""

import linecache
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

from orchestrator.actions.python.results import Results
from orchestrator.actions.python.stopping import Stopped, stopper_of
from orchestrator.model.flows import Context, Log
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.model.tasks import Link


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
        results = Results()
        try:
            with stopper_of(link).watching():
                results.take(getattr(self._load(), self.function)(context))
        except Stopped:
            return Outcome(State.UNKNOWN, "the flow was ended by TERM", is_cut_off=True)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                frames = error.__traceback__
                while frames and frames.tb_next and frames.tb_frame.f_code.co_filename not in self.sources:
                    frames = frames.tb_next
                link.log("".join(traceback.format_exception(type(error), error, frames)).rstrip())
                return Outcome(State.FAILED, f"the flow raised {traceback.format_exception_only(error)[-1].strip()}")
        for request in results.requests:
            link.request(request)
        return results.outcome()

    def _load(self) -> ModuleType:
        """A worker serves one file of one revision, so the first task's modules are those of all."""
        modules = next((each for each in sys.meta_path if isinstance(each, _PinnedModules)), None)
        if modules is None:
            sys.meta_path.insert(0, modules := _PinnedModules(self))
            sys.path.append(os.path.dirname(self.path))
            # `multiprocessing` relies on TERM ending its forks at once, even in the middle of C code.
            os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        return import_module(modules.flow_name)
