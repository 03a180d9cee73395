"""`<flow>`: a Python function as the work of a run."""

import ast
import symtable
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from zoneinfo import ZoneInfo

from orchestrator.actions.local import LocalAction, Stoppable, worker_group
from orchestrator.actions.parameters import Binding, Parameters, Place, compile_parameters
from orchestrator.actions.paths import nest
from orchestrator.actions.python.task import FlowTask
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import text
from orchestrator.config.sources import beside
from orchestrator.config.values import ValueKind
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Position, Refusal
from orchestrator.model.runs import ActionKind, Job


def _reference(written: str) -> tuple[str, str]:
    file, _, function = (part.strip() for part in written.rpartition(":"))
    if not file or not function.isidentifier():
        raise ValueError("must name a file and a function, as in flows/warranty.py:prepare")
    return file, function


@dataclass(frozen=True, kw_only=True)
class FlowSettings(Stoppable):
    """A Python function that prepares data or does the work itself. See [Python flows](flows.md)."""

    reference: tuple[str, str] = text(ValueKind("file:function", _reference), "As in `../flows/warranty.py:prepare`.")


@dataclass(frozen=True, eq=False)
class Module:
    """A flow's file as one revision has it. Workers are never shared between two of these."""

    path: str
    sources: Mapping[str, str]
    """The text of the file and of the modules beside it that it imports, by path."""
    names: Collection[str] | None
    """The names that the file defines, sorted, or None if a `*` import hides some."""
    returning_nothing: frozenset[str]
    """The functions that are sure to return no outputs."""


@dataclass(frozen=True)
class _FlowWork:
    module: Module
    function: str
    bindings: tuple[Binding, ...]
    zone: ZoneInfo

    def task(self, job: Job) -> FlowTask:
        parameters = nest([(binding.path, binding.read(job)) for binding in self.bindings])
        about = job.identifier, job.run_id, job.due_at.astimezone(self.zone)
        return FlowTask(self.module.path, self.module.sources, self.function, *about, parameters, as_text(job.fields))


def compile_flow(
    flow: FlowSettings, parameters: Sequence[Parameters], scope: Scope, suffix: str = ""
) -> LocalAction | None:
    bindings = compile_parameters(parameters, scope, [Place.BODY])
    file, function = flow.reference
    path = beside(flow.at.file, file)
    try:
        module = scope.once((Module, path), lambda: _read_module(path, scope))
    except Refusal as refusal:
        scope.problems.error(flow.at, str(refusal))
        return None
    except (SyntaxError, ValueError) as error:
        at = Position(getattr(error, "filename", None) or path, getattr(error, "lineno", None) or 1)
        scope.problems.error(at, f"not valid Python: {getattr(error, 'msg', error)}")
        return None
    if module.names is not None and function not in module.names:
        fix = scope.problems.hint(function, module.names)
        scope.problems.error(flow.at, f'{file} has no function "{function}"{fix}')
    return LocalAction(
        noun="flow",
        settings=flow,
        group=worker_group(f"flow {scope.identifier}{suffix}", ActionKind.PROCESS, flow, scope),
        bindings=bindings,
        task=_FlowWork(module, function, bindings, scope.zone).task,
        inherited_secrets=scope.inherited_secrets,
        reuse_key=module,
        has_undeclared_outputs=function not in module.returning_nothing,
    )


def _read_module(path: str, scope: Scope) -> Module:
    """The file is parsed but not run: a check must have no effects."""
    sources: dict[str, str] = {}
    has_star = _read_with_siblings(path, scope.sources.file(path), sources, scope)
    symbols = symtable.symtable(sources[path], path, "exec").get_symbols()
    names = None if has_star else dict.fromkeys(sorted(each.get_name() for each in symbols if each.is_local()))
    statements = ast.parse(sources[path]).body
    functions = {each.name: each for each in statements if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}
    return Module(path, sources, names, frozenset(name for name, each in functions.items() if not _may_return(each)))


def _may_return(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    returns = (node for node in ast.walk(function) if isinstance(node, ast.Return))
    return bool(function.decorator_list) or any(each.value for each in returns)


def _read_with_siblings(path: str, content: bytes, sources: dict[str, str], scope: Scope) -> bool:
    """Returns whether the file has a `*` import."""
    sources[path] = decode_source(content)
    tree = ast.parse(sources[path], path)
    compile(tree, path, "exec")
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    for node in imports:
        for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]:
            sibling = beside(path, f"{name}.py")
            if (
                name.isidentifier()
                and name not in (*sys.stdlib_module_names, "orchestrator")
                and sibling not in sources
            ):
                with suppress(Refusal):
                    _read_with_siblings(sibling, scope.sources.file(sibling), sources, scope)
    return any(each.name == "*" for node in imports for each in node.names)
