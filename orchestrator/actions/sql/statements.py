"""SQL with `:name` in it. Values are always bound, and never become a part of the text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from orchestrator.actions import context_values
from orchestrator.actions.parameters import Binding, Type, implied
from orchestrator.actions.scope import Scope
from orchestrator.actions.sql import sql_text
from orchestrator.data.addresses import Statement
from orchestrator.model.problems import Position
from orchestrator.model.runs import Job

WORK_TABLE = "{work_table}"
# Others, such as SQL Server, take a batch whose statements share their variables.
_TAKE_ONE_STATEMENT = "sqlite", "postgresql", "mysql"


@dataclass(frozen=True)
class CompiledStatement:
    text: str
    bindings: tuple[Binding, ...]
    verb: str
    has_several: bool

    def for_job(self, job: Job) -> Statement:
        text = self.text.replace(WORK_TABLE, f"work_{job.mark}")
        values = {binding.name: _value(binding, job) for binding in self.bindings}
        return Statement(text, values, self.verb, self.has_several)


def _value(binding: Binding, job: Job) -> Any:
    value = binding.read(job)
    return (datetime if "T" in value else date).fromisoformat(value) if binding.is_iso_time else value


def compile_statement(
    written: str, at: Position, known: Mapping[str, Binding], scope: Scope, kind: str
) -> CompiledStatement:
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
            fix = scope.problems.hint(name, known) or "; add it to <parameters>"
            scope.problems.error(at, f":{name} is no parameter{fix}")
        return token[0]

    tokens = sql_text.tokens_for(written, kind)
    code = sql_text.code_of(written, tokens).rstrip("; \t\r\n")
    verb = "".join(re.findall(r"^[\s(]*(\w*)", code)).upper()
    # Oracle wants the semicolon after a block's END, and SQL Server that after a MERGE.
    needs_semicolon = (
        kind not in _TAKE_ONE_STATEMENT and verb != "SELECT" and re.search(r"(?i)\bMERGE\b|;\s*END\b", code)
    )
    has_several = kind in _TAKE_ONE_STATEMENT and sql_text.has_several(code)
    if sql_text.ends_the_transaction(code):
        scope.problems.error(at, "the action begins and commits the transaction itself; remove this statement")
    elif has_several:
        scope.problems.error_unless_stored(at, "this holds several statements; give each an element of its own")
    elif not code:
        scope.problems.error_unless_stored(at, "this holds only a comment; write that as <!-- ... -->")
    text = tokens.sub(rewritten, written if needs_semicolon else written[: len(code)])
    return CompiledStatement(text, tuple(bindings.values()), verb, has_several)
