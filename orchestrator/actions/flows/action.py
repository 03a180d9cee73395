"""`<flow>`: a Python function as the work of a run."""

import ast
import symtable
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.util import decode_source
from zoneinfo import ZoneInfo

from orchestrator.actions.action import Lane, Tools
from orchestrator.actions.flows.orders import Order
from orchestrator.actions.keeping import fit_to_keep
from orchestrator.actions.parameters import Binding, Parameters, Place, Unmappable, compile_parameters
from orchestrator.actions.paths import nest
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute, text
from orchestrator.config.sources import beside
from orchestrator.config.values import DURATION, TRUTH, Kind, whole_number
from orchestrator.model.fields import as_text
from orchestrator.model.host import system_user
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Position, Refusal, hint
from orchestrator.model.runs import Job, State
from orchestrator.secrets.vault import Keeper, Reference, Unreadable

_SECRET_WAIT_SECONDS = 5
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
    timeout: timedelta = attribute(
        DURATION, "Then it is killed, and its run is `unknown`, or `failed` if it is idempotent.", timedelta(hours=1)
    )
    idempotent: bool = attribute(TRUTH, "It is safe to repeat, so it is run again if it was interrupted.", False)
    concurrency: int = attribute(whole_number(1, 64), "How many of its runs may be under way at once.", 4)


@dataclass(frozen=True, eq=False)
class Module:
    """A flow's file as one revision has it. Workers are never shared between two of these."""

    path: str
    sources: Mapping[str, str]
    """By path: its own text, and that of the modules beside it that it imports."""
    names: frozenset[str] | None
    """None if a `*` import hides some."""


@dataclass(frozen=True)
class FlowAction:
    lane: Lane
    bindings: tuple[Binding, ...]
    module: Module
    function: str
    zone: ZoneInfo
    is_idempotent: bool
    inherited_secrets: tuple[Reference, ...]
    """Those in the environment, which its process sees whether it asks for them or not."""

    @property
    def longest_run(self) -> timedelta:
        return self.lane.timeout

    @property
    def can_settle_doubt(self) -> bool:
        return self.is_idempotent

    def try_value(self, binding: Binding, text: str) -> None:
        """A flow's parameters have no types beyond those of `<as>`."""

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        scrubber = tools.workers.scrubber
        for secret in self.inherited_secrets:
            with suppress(Unreadable):
                scrubber.learn(tools.vault.read(secret))
        try:
            secrets = {each.name: tools.vault.read(each) for binding in self.bindings for each in binding.secrets}
            for value in secrets.values():
                scrubber.learn(value)
            outcome = await tools.workers.run(
                self.module, self._order(replace(job, secrets=secrets)), self.lane.timeout
            )
        except Unreadable as refusal:
            outcome = Outcome(State.QUEUED, str(refusal), again_in=_SECRET_WAIT_SECONDS)
        except Unmappable as refusal:
            outcome = Outcome(State.FAILED, str(refusal), is_final=True)
        if outcome.state is State.UNKNOWN and outcome.is_final and self.is_idempotent:
            # It would only run into its timeout again, unless a retry policy thinks otherwise.
            outcome = replace(outcome, state=State.FAILED, is_final=False)
        texts = (f"{request.message_id} {request.body.decode()}" for request in outcome.requests)
        if any(map(scrubber.finds_in, texts)):
            leak = "the flow put a secret in a Request, where it would be stored; give the action a secret parameter"
            outcome = Outcome(State.FAILED, leak, log=outcome.log, is_final=True)
        return fit_to_keep(outcome, scrubber)

    def _order(self, job: Job) -> Order:
        parameters = nest([(binding.path, binding.read(job)) for binding in self.bindings])
        about = job.identifier, job.run_id, job.due_at.astimezone(self.zone)
        return Order(self.module.path, self.module.sources, self.function, *about, parameters, as_text(job.fields))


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
        at = Position(getattr(error, "filename", None) or path, getattr(error, "lineno", None) or 1)
        scope.problems.error(at, f"not valid Python: {getattr(error, 'msg', error)}")
        return None
    if module.names is not None and function not in module.names:
        scope.problems.error(flow.at, f'{file} has no function "{function}"{hint(function, sorted(module.names))}')
    inherited = tuple(each for each in scope.secrets.values() if each.keeper is Keeper.ENVIRONMENT)
    lane = Lane(LANE_PREFIX + scope.identifier, flow.concurrency, flow.timeout, account=system_user())
    return FlowAction(lane, bindings, module, function, scope.zone, flow.idempotent, inherited)


def _read_module(path: str, scope: Scope) -> Module:
    """The file is parsed but not run: a check must have no effects."""
    sources: dict[str, str] = {}
    has_star = _read_with_siblings(path, scope.sources.file(path), sources, scope)
    symbols = symtable.symtable(sources[path], path, "exec").get_symbols()
    return Module(
        path, sources, None if has_star else frozenset(each.get_name() for each in symbols if each.is_local())
    )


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
