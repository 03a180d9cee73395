"""Tells code from comments and quoted text in SQL, and finds where a statement ends."""

import re
from functools import cache

_BLOCK_COMMENT = r"/\*.*?\*/"
_DOLLARS = r"(?<![\w$])\$(?P<tag>\w*)\$.*?\$(?P=tag)\$"
_COMMENTS = {
    "mysql": r"(?:--(?=\s|$)|\#)[^\n]*|/\*(?!M?!).*?\*/",
    "postgresql": rf"--[^\n]*|/\*(?:(?>{_BLOCK_COMMENT})|(?!\*/).)*+\*/",
}
_QUOTED = {
    "mysql": rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|{_BLOCK_COMMENT}""",
    "postgresql": rf"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|{_DOLLARS}""",
}
_ROUTINE = re.compile(
    r"(?is)\s*(CREATE|ALTER)\s+((OR\s+REPLACE|TEMP\w*|CONSTRAINT|AGGREGATE|DEFINER\s*=\s*\S+)\s+)*"
    r"(TRIGGER|PROC|PROCEDURE|FUNCTION|EVENT|PACKAGE)\b"
)
_COMPOUND = re.compile(r"(?i)\s*(\w+\s*:\s*)?(BEGIN|IF|FOR|WHILE|LOOP|REPEAT|CASE)\b")
_LOOPS = "IF|LOOP|WHILE|REPEAT|FOR|CASE"
_NESTING = re.compile(rf"(?i)(?P<opens>\(|(?<!\.)\bBEGIN\b(?!\s+END\b))|(?P<closes>\)|;\s*END\b(?!\s+({_LOOPS})\b))|;")
_ENDS_THE_TRANSACTION = re.compile(
    r"(?is)(^|;)\s*(COMMIT|ABORT|ROLLBACK(?!\s+TO)|START\s+TRANSACTION|BEGIN\s*(;|$|TRAN|WORK|IMMEDIATE))"
    rf"|^(?!.*\bBEGIN\b)(.*;)?\s*END\b(?!\s+({_LOOPS})\b)"
)


@cache
def _tokens(kind: str) -> re.Pattern[str]:
    comment = _COMMENTS.get(kind, rf"--[^\n]*|{_BLOCK_COMMENT}")
    in_quotes = _QUOTED.get(kind, rf"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|{_DOLLARS}""")
    colons = r"\\?::|\\:|(?<![\w\]]):(?P<name>[A-Za-z_]\w*)|:"
    return re.compile(rf"(?P<inert>(?P<comment>{comment})|{in_quotes})|{colons}|\{{(?P<brace>\w+)\}}", re.DOTALL)


def tokens_for(written: str, kind: str) -> re.Pattern[str]:
    """MySQL can be set to take a backslash as text, which shows in a quote that would else stay open."""
    return _tokens("") if kind == "mysql" and "'" in code_of(written, _tokens(kind)) else _tokens(kind)


def code_of(written: str, tokens: re.Pattern[str]) -> str:
    """The SQL with spaces for comments and underscores for quoted text, so that all else stays in its place."""

    def blanked(token: re.Match[str]) -> str:
        return (" " if token["comment"] else "_") * len(token[0]) if token["inert"] else token[0]

    return tokens.sub(blanked, written)


def has_several(code: str) -> bool:
    """A semicolon in brackets, or in the body of a trigger or a routine, ends no statement."""
    if not (found := _ROUTINE.match(code) or _COMPOUND.match(code)):
        code = re.sub(r"(?i)\b(BEGIN|END)\b", "", code)
    elif found[0].upper().endswith("PACKAGE"):
        return False
    elif not re.search(r"(?i)\bBEGIN\b", code) or found.re is _COMPOUND:
        code = re.sub(r"(?is)^.*;\s*(UNTIL\b[^;]*)?END\b", "", code)
    depth = 0
    for token in _NESTING.finditer(code):
        if token[0] == ";" and depth <= 0:
            return True
        depth += bool(token["opens"]) - bool(token["closes"])
    return False


def ends_the_transaction(code: str) -> bool:
    """What a routine does is done when it is called, and not when it is created."""
    return bool(_ENDS_THE_TRANSACTION.search(code)) and not (_ROUTINE.match(code) and not has_several(code))
