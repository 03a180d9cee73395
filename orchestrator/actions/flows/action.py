"""`<flow>`: a Python function as the work of a run."""

import ast
import os
import symtable
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from importlib.util import decode_source
from zoneinfo import ZoneInfo

from orchestrator.actions.action import Lane, Tools
from orchestrator.actions.flows.orders import Order
from orchestrator.actions.parameters import Binding, Parameters, Place, compile_parameters
from orchestrator.actions.paths import nest
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute, text
from orchestrator.config.sources import beside
from orchestrator.config.values import DURATION, Kind, whole_number
from orchestrator.model.fields import as_text
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Position, Refusal, hint
from orchestrator.model.runs import Job

LANE_PREFIX = "flow "
WORKER_LIMIT = 64
"""How many flows one node runs at once."""


def _reference(written: str) -> tuple[str, str]:
    file, _, function = (part.strip() for part in written.rpartition(":"))
    if not file or not function.isidentifier():
        raise ValueError("must name a file and a function, as in flows/warranty.py:prepare")
    return file, function


@dataclass(frozen=True, kw_only=True)
class Flow(Element):
    """A Python function that prepares data or does the work itself. See [Python flows](flows.md)."""

    reference: tuple[str, str] = text(Kind("file:function", _reference), "As in `../flows/warranty.py:prepare`.")
    timeout: timedelta = attribute(DURATION, "Then it is killed, and its run is `unknown`.", timedelta(hours=1))
    concurrency: int = attribute(whole_number(1, 64), "How many of its runs may be under way at once.", 4)


@dataclass(frozen=True)
class Module:
    """A flow's file as one revision has it. Workers are never shared between two of these."""

    path: str
    source: str
    names: frozenset[str] | None
    """None if a `*` import hides some."""
    revision: object


@dataclass(frozen=True)
class FlowAction:
    lane: Lane
    bindings: tuple[Binding, ...]
    module: Module
    function: str
    zone: ZoneInfo

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        parameters = nest([(binding.path, binding.read(job)) for binding in self.bindings])
        due_at = job.due_at.astimezone(self.zone)
        order = Order(
            self.module.path,
            self.module.source,
            self.function,
            job.identifier,
            job.run_id,
            due_at,
            parameters,
            as_text(job.fields),
        )
        return await tools.workers.run(self.module, order, self.lane.timeout)


def compile_flow(flow: Flow, parameters: Sequence[Parameters], scope: Scope) -> FlowAction | None:
    bindings = compile_parameters(parameters, scope, [Place.BODY])
    file, function = flow.reference
    path = beside(flow.at.file, file)
    try:
        module = scope.once((Module, path), lambda: _read_module(path, scope))
    except Refusal as refusal:
        scope.problems.error(flow.at, str(refusal))
        return None
    except (SyntaxError, ValueError) as error:
        at = Position(path, getattr(error, "lineno", None) or 1)
        scope.problems.error(at, f"not valid Python: {getattr(error, 'msg', error)}")
        return None
    if module.names is not None and function not in module.names:
        scope.problems.error(flow.at, f'{file} has no function "{function}"{hint(function, sorted(module.names))}')
    lane = Lane(LANE_PREFIX + scope.identifier, flow.concurrency, flow.timeout)
    return FlowAction(lane, bindings, module, function, scope.zone)


def _read_module(path: str, scope: Scope) -> Module:
    """The file is parsed but not run: a check must have no effects."""
    source = decode_source(scope.sources.file(path))
    tree = ast.parse(source, path)
    compile(tree, path, "exec")
    has_star = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    names = frozenset(
        each.get_name() for each in symtable.symtable(source, path, "exec").get_symbols() if each.is_local()
    )
    return Module(os.path.normpath(path), source, None if has_star else names, object())
