"""SQL with `:name` in it. Values are always bound, and never become a part of the text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from orchestrator.actions import context_values
from orchestrator.actions.parameters import Binding, Type, implied
from orchestrator.actions.scope import Scope
from orchestrator.data.addresses import Statement
from orchestrator.model.problems import Position, hint
from orchestrator.model.runs import Job

WORK_TABLE = "{work_table}"
_TOKENS = re.compile(
    r"""(?P<inert>(?<!\w)[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$)
    |\\?::|\\:|(?<![\w\]]):(?P<name>[A-Za-z_]\w*)|:|\{(?P<brace>\w+)\}""",
    re.DOTALL | re.VERBOSE,
)
_ENDS_THE_TRANSACTION = re.compile(
    r"(^|;)\s*(COMMIT|ABORT|ROLLBACK(?!\s+TO)|START\s+TRANSACTION|BEGIN\s*(;|$|TRAN|WORK|IMMEDIATE))"
    r"|^(?!.*\bBEGIN\b)(.*;)?\s*END\b",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class CompiledStatement:
    text: str
    bindings: tuple[Binding, ...]

    def for_job(self, job: Job) -> Statement:
        text = self.text.replace(WORK_TABLE, f"work_{job.mark}")
        return Statement(text, {binding.name: _value(binding, job) for binding in self.bindings})


def _value(binding: Binding, job: Job) -> Any:
    value = binding.read(job)
    return datetime.fromisoformat(value) if binding.is_instant else value


def compile_statement(written: str, at: Position, known: Mapping[str, Binding], scope: Scope) -> CompiledStatement:
    bindings: dict[str, Binding] = {}

    def rewritten(token: re.Match[str]) -> str:
        """SQLAlchemy would take a colon in a literal or a comment for a parameter too."""
        if token["brace"] and token[0] != WORK_TABLE:
            scope.problems.error(at, f"nothing is pasted into SQL but {WORK_TABLE}; bind it, as :{token['brace']}")
        if not (name := token["name"]):
            return token[0].replace(":", "\\:") if token["inert"] else re.sub(r"\\?:", r"\\:", token[0])
        if name in known or name in context_values.NAMES:
            bindings[name] = known.get(name) or implied(name, name, Type.CONTEXT, at, scope)
        else:
            scope.problems.error(at, f":{name} is no parameter{hint(name, known) or '; add it to <parameters>'}")
        return token[0]

    if _ENDS_THE_TRANSACTION.search(_TOKENS.sub(" ", written)):
        scope.problems.error(at, "the action begins and commits the transaction itself; remove this statement")
    return CompiledStatement(_TOKENS.sub(rewritten, written), tuple(bindings.values()))
