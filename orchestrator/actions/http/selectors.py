"""Reads a value out of a reply, or tests a condition on it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from lxml import etree

from orchestrator.actions.http import json_queries
from orchestrator.actions.http.exchange import Reply
from orchestrator.actions.http.media import fits
from orchestrator.config.elements import Element, attribute, text
from orchestrator.config.values import TEXT, ValueKind, one_of
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Problems, quoted

Finder = Callable[[Reply], Any]
_GARBLED = object()
"""What a Finder gives for a value that has bytes which are not in the reply's encoding."""


class ReplyPart(StrEnum):
    JSON = "json"
    XML = "xml"
    HEADER = "header"
    TEXT = "text"
    STATUS = "status"


def _pattern(written: str) -> re.Pattern[str]:
    try:
        return re.compile(written)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None


def statuses(written: str) -> frozenset[int]:
    words = written.replace(",", " ").split()
    if not words or not all(word.isdecimal() and 200 <= int(word) <= 599 for word in words):
        raise ValueError("is not a list of HTTP statuses")
    return frozenset(map(int, words))


@dataclass(frozen=True, kw_only=True)
class ReplySelection(Element):
    """A place in a reply. See [Reading replies](mapping.md#reading-replies)."""

    title = "A selection"

    expression: str = text(TEXT, "JMESPath for JSON; XPath, without prefixes, for XML; a header; some statuses.", "")
    part: ReplyPart | None = attribute(
        one_of(ReplyPart),
        "By default `xml` for SOAP and for an expression that starts with `/`, else `json`.",
        None,
        "from",
    )
    pattern: re.Pattern[str] | None = attribute(
        ValueKind("regular expression", _pattern), "Keeps only its first group, or its match, of what was found.", None
    )


@dataclass(frozen=True, kw_only=True)
class Condition(ReplySelection):
    """A test on a reply. It holds if it finds something other than `false`."""

    title = "A condition"


@dataclass(frozen=True)
class Selector:
    expression: str
    part: ReplyPart
    finder: Finder

    def find(self, reply: Reply) -> Any:
        """The selected value, or None if the reply lacks it or it cannot be decoded."""
        found = self.finder(reply)
        return None if found is _GARBLED else found

    def text_in(self, reply: Reply) -> str | None:
        found = self.find(reply)
        return None if found is None or isinstance(found, dict | list | bool) else str(as_text(found)).strip() or None

    def can_read(self, reply: Reply) -> bool:
        return self._is_of_its_kind(reply) and self.finder(reply) is not _GARBLED

    def _is_of_its_kind(self, reply: Reply) -> bool:
        if self.part is ReplyPart.XML:
            return reply.xml is not None and reply.xml.tag != "html"
        return self.part is not ReplyPart.JSON or reply.json is not None

    def is_plainly_absent(self, reply: Reply) -> bool:
        """Whether the reply has the expected shape but no value, unlike with a misspelt name or an error page."""
        is_json = self.part is ReplyPart.JSON and self.can_read(reply)
        return is_json and json_queries.ends_in_nothing(self.expression, reply.json_to_compare)


class Test(Selector):
    def can_read(self, reply: Reply) -> bool:
        return self._is_of_its_kind(reply)

    def holds(self, reply: Reply) -> bool:
        """Whether the condition holds. It never does for a reply of another kind, such as a sign-in page."""
        return self.can_read(reply) and self.matches(reply)

    def matches(self, reply: Reply) -> bool:
        found = self.find(reply)
        if isinstance(found, str):
            return found.lower() not in ("false", "")
        return bool(found)

    def holds_of_error(self, reply: Reply) -> bool:
        """Whether the condition holds for an error reply. Only a test of the status or of a Fault can."""
        return (
            self.part is ReplyPart.STATUS or (self.part is ReplyPart.XML and "fault" in self.expression.lower())
        ) and self.holds(reply)


def compile_selector(selection: ReplySelection | None, usual: ReplyPart, problems: Problems) -> Selector | None:
    parts = _compile(selection, usual, problems)
    return Selector(*parts) if parts else None


def compile_test(condition: Condition | None, usual: ReplyPart, problems: Problems) -> Test | None:
    parts = _compile(condition, usual, problems)
    return Test(*parts) if parts else None


def _compile(
    selection: ReplySelection | None, usual: ReplyPart, problems: Problems
) -> tuple[str, ReplyPart, Finder] | None:
    if selection is None:
        return None
    expression = selection.expression
    part = selection.part or (ReplyPart.XML if re.match(r"[\w-]*\(*/", expression) else usual)
    try:
        if part is ReplyPart.JSON:
            find = _in_json(expression, is_test=isinstance(selection, Condition))
        elif part is ReplyPart.XML:
            find = _in_xml(expression, is_test=isinstance(selection, Condition) and not selection.pattern)
        else:
            find = _FINDERS[part](expression)
        if part is ReplyPart.TEXT and isinstance(selection, Condition) and not selection.pattern:
            raise ValueError('would hold for any text; write a regular expression in pattern="..."')
    except ValueError as error:
        problems.error(selection.at, f"{quoted(expression)} {error}")
        return None
    if selection.pattern:
        texts_in = _headers_named(expression) if part is ReplyPart.HEADER else _as_texts(find)
        return expression or selection.pattern.pattern, part, _narrowed(texts_in, selection.pattern, selection)
    return expression, part, find if isinstance(selection, Condition) else _unless_garbled(find)


def _as_texts(find: Finder) -> Callable[[Reply], list[str]]:
    return lambda reply: [] if (found := find(reply)) is None else [str(as_text(found))]


def _narrowed(texts_in: Callable[[Reply], list[str]], pattern: re.Pattern[str], selection: ReplySelection) -> Finder:
    def narrowed(reply: Reply) -> Any:
        match = next(filter(None, map(pattern.search, texts_in(reply))), None)
        if isinstance(selection, Condition):
            return bool(match)
        if not match:
            return None
        # A garbled letter next to the match may have cut it short.
        start, end = match.span(group := min(1, pattern.groups))
        return _GARBLED if _is_garbled(match.string[max(start - 1, 0) : end + 1], reply) else match[group]

    return narrowed


def _unless_garbled(find: Finder) -> Finder:
    return lambda reply: _GARBLED if _is_garbled(found := find(reply), reply) else found


def _is_garbled(found: Any, reply: Reply) -> bool:
    return "\ufffd" in str(found) and reply.has_undecodable_bytes


def _in_json(expression: str, *, is_test: bool) -> Finder:
    search = json_queries.compile_query(expression)
    return (lambda reply: search(reply.json_to_compare)) if is_test else (lambda reply: search(reply.json))


def _in_xml(expression: str, *, is_test: bool) -> Finder:
    try:
        compiled = etree.XPath(expression, smart_strings=False)
        compiled(etree.Element("trial"))
    except etree.XPathError:
        raise ValueError("is not an XPath expression such as //jobId or //code = 8; leave out any prefixes") from None
    if bare := re.search(
        r"=\s*([A-Za-z_][\w.-]*)\s*(?:$|\)|\]|\s(?:and|or)\s)", re.sub(r"'[^']*'|\"[^\"]*\"", "''", expression)
    ):
        raise ValueError(f"compares with an element named {bare[1]}; to mean the text, write '{bare[1]}'")

    def find(reply: Reply) -> Any:
        try:
            found = None if reply.xml is None else compiled(reply.xml)
        except etree.XPathError:
            return None
        if isinstance(found, list):
            found = [each for each in found if isinstance(each, str) or each.get("nil") not in ("true", "1")]
            if is_test:
                return any(map(_says_yes, found))
            texts = [_text_of(each).strip() for each in found]
            return texts if len(texts) > 1 else next(iter(texts), None)
        if isinstance(found, float):
            return int(found) if found.is_integer() else None if found != found else str(found)
        return found if found != "" else None

    return find


def _text_of(node: Any) -> str:
    return node if isinstance(node, str) else "".join(node.itertext()) if len(node) else node.text or ""


def _says_yes(node: Any) -> bool:
    text = node if isinstance(node, str) else (node.text or "").strip()
    if text:
        return text.strip().lower() not in ("false", "0")
    return not isinstance(node, str) and bool(len(node) or set(node.keys()) - {"type", "nil"})


def _in_header(name: str) -> Finder:
    if not name:
        raise ValueError("names no header; write one, such as Location")
    values_in = _headers_named(name)
    return lambda reply: next(iter(values_in(reply)), None)


def _headers_named(name: str) -> Callable[[Reply], list[str]]:
    """Finds a header's values. One that is not UTF-8 is ISO-8859-1 (RFC 9110), and arrives as surrogates."""

    def values_in(reply: Reply) -> list[str]:
        values = (each.encode(errors="surrogateescape") for each in reply.header_values(name))
        return [each.decode("utf-8" if fits(each, "utf-8") else "latin-1") for each in values]

    return values_in


def _in_text(expression: str) -> Finder:
    if expression:
        raise ValueError('has no meaning for plain text; write a regular expression in pattern="..."')
    return lambda reply: reply.text.strip()


def _in_status(expression: str) -> Finder:
    wanted = statuses(expression)
    return lambda reply: reply.status if reply.status in wanted else None


_FINDERS = {ReplyPart.HEADER: _in_header, ReplyPart.TEXT: _in_text, ReplyPart.STATUS: _in_status}
