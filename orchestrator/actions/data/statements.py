"""SQL with `:name` in it. Values are always bound, and never become a part of the text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from typing import Any

from orchestrator.actions import context_values
from orchestrator.actions.parameters import Binding, Type, implied
from orchestrator.actions.scope import Scope
from orchestrator.data.addresses import Statement
from orchestrator.model.problems import Position, hint
from orchestrator.model.runs import Job

WORK_TABLE = "{work_table}"
_COMMENTS = {"mysql": r"(?:--(?=\s|$)|\#)[^\n]*|/\*(?!M?!).*?\*/"}
_QUOTED = {
    "mysql": r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/""",
    "postgresql": r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$""",
}
_ENDS_THE_TRANSACTION = re.compile(
    r"(^|;)\s*(COMMIT|ABORT|ROLLBACK(?!\s+TO)|START\s+TRANSACTION|BEGIN\s*(;|$|TRAN|WORK|IMMEDIATE))"
    r"|^(?!.*\b(BEGIN|IF|LOOP|WHILE|FOR|REPEAT|CASE)\b)(.*;)?\s*END\b",
    re.IGNORECASE | re.DOTALL,
)
_IS_BLOCK = re.compile(
    r"(?is)\s*(CREATE\b.*\b(TRIGGER|PROCEDURE|FUNCTION|EVENT)\b|BEGIN|IF|FOR|WHILE|LOOP|REPEAT|CASE)\b"
)
# Others, such as SQL Server, take a batch whose statements share their variables.
_TAKE_ONE_STATEMENT = "sqlite", "postgresql", "mysql"


@cache
def _tokens(kind: str) -> re.Pattern[str]:
    comment = _COMMENTS.get(kind, r"--[^\n]*|/\*.*?\*/")
    in_quotes = _QUOTED.get(kind, r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$""")
    colons = r"\\?::|\\:|(?<![\w\]]):(?P<name>[A-Za-z_]\w*)|:"
    return re.compile(rf"(?P<inert>(?P<comment>{comment})|{in_quotes})|{colons}|\{{(?P<brace>\w+)\}}", re.DOTALL)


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


def _bare(written: str, kind: str) -> str:
    """With spaces for its comments and underscores for what is in quotes, so that all else stays in its place."""
    return _tokens(kind).sub(
        lambda token: (" " if token["comment"] else "_") * len(token[0]) if token["inert"] else token[0], written
    )


def _has_several(bare: str) -> bool:
    """A semicolon in brackets, or in the body of a trigger or a routine, ends no statement."""
    if _IS_BLOCK.match(bare):
        bare = re.sub(r"(?is)\b(BEGIN|IF|FOR|WHILE|LOOP|REPEAT|CASE)\b.*\bEND\b", "", bare)
    depth = 0
    for sign in re.findall("[();]", bare):
        if sign == ";" and not depth:
            return True
        depth += (sign == "(") - (sign == ")")
    return False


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
            scope.problems.error(at, f":{name} is no parameter{hint(name, known) or '; add it to <parameters>'}")
        return token[0]

    whole = _bare(written, kind)
    bare = whole.rstrip("; \t\r\n")
    # Oracle wants the semicolon after a block's END, and SQL Server that after a MERGE.
    needs_semicolon = kind not in _TAKE_ONE_STATEMENT and re.search(r"(?i)\b(END|MERGE)\b.*$", bare, re.DOTALL)
    text = written if needs_semicolon and not re.match(r"(?i)[\s(]*(SELECT|WITH)\b", bare) else written[: len(bare)]
    has_several = kind in _TAKE_ONE_STATEMENT and _has_several(bare)
    verb = re.match(r"[\s(]*(\w*)", bare)[1].upper()  # type: ignore[index]
    if _ENDS_THE_TRANSACTION.search(bare) and not (verb == "CREATE" and _IS_BLOCK.match(bare) and not has_several):
        scope.problems.error(at, "the action begins and commits the transaction itself; remove this statement")
    elif has_several:
        scope.problems.error_unless_stored(at, "this holds several statements; give each an element of its own")
    elif not bare:
        scope.problems.error_unless_stored(at, "this holds only a comment; write that as <!-- ... -->")
    return CompiledStatement(_tokens(kind).sub(rewritten, text), tuple(bindings.values()), verb, has_several)
