"""Reads a value out of a reply."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from lxml import etree

from orchestrator.actions.http.exchange import Reply
from orchestrator.config.elements import Element, attribute, text
from orchestrator.config.values import TEXT, Kind, one_of
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Problems, quoted


class Part(StrEnum):
    JSON = "json"
    XML = "xml"
    HEADER = "header"
    TEXT = "text"


def _pattern(written: str) -> re.Pattern[str]:
    try:
        return re.compile(written)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Selection(Element):
    """A place in a reply. See [Reading replies](mapping.md#reading-replies)."""

    expression: str = text(TEXT, "JMESPath for JSON; XPath, without prefixes, for XML; the name of a header.", "")
    part: Part | None = attribute(
        one_of(Part), "By default `xml` for SOAP and for an expression that starts with `/`, else `json`.", None, "from"
    )
    pattern: re.Pattern[str] | None = attribute(
        Kind("regular expression", _pattern), "Keeps only its first group, or its match, of what was found.", None
    )


@dataclass(frozen=True)
class Selector:
    expression: str
    find: Callable[[Reply], Any]
    """None where the reply has no such thing."""

    def text_in(self, reply: Reply) -> str | None:
        found = self.find(reply)
        return None if found is None or isinstance(found, dict | list) else str(as_text(found)).strip() or None


def compile_selector(selection: Selection, usual: Part, problems: Problems) -> Selector | None:
    expression = selection.expression
    part = selection.part or (Part.XML if expression.startswith("/") else usual)
    try:
        find = _FINDERS[part](expression)
    except ValueError as error:
        problems.error(selection.at, f"{quoted(expression)} {error}")
        return None
    return Selector(expression, _narrowed(find, selection.pattern) if selection.pattern else find)


def _narrowed(find: Callable[[Reply], Any], pattern: re.Pattern[str]) -> Callable[[Reply], Any]:
    def narrowed(reply: Reply) -> Any:
        found = find(reply)
        match = None if found is None else pattern.search(str(as_text(found)))
        return match[min(1, pattern.groups)] if match else None

    return narrowed


def _in_json(expression: str) -> Callable[[Reply], Any]:
    try:
        compiled = jmespath.compile(expression)
    except JMESPathError:
        raise ValueError("is not a JMESPath expression such as job.id or jobs[0].id") from None

    def find(reply: Reply) -> Any:
        try:
            return None if reply.json is None else compiled.search(reply.json)
        except (JMESPathError, TypeError):
            return None

    return find


def _in_xml(expression: str) -> Callable[[Reply], Any]:
    try:
        compiled = etree.XPath(expression, smart_strings=False)
        compiled(etree.Element("trial"))
    except etree.XPathError:
        raise ValueError("is not an XPath expression such as //jobId; leave out any prefixes") from None

    def find(reply: Reply) -> Any:
        try:
            found = None if reply.xml is None else compiled(reply.xml)
        except etree.XPathError:
            return None
        if isinstance(found, list):
            texts = [(each if isinstance(each, str) else "".join(each.itertext())).strip() for each in found]
            return texts if len(set(texts)) > 1 else next(iter(texts), None)
        return int(found) if isinstance(found, float) and found.is_integer() else found

    return find


def _in_header(name: str) -> Callable[[Reply], Any]:
    if not name:
        raise ValueError("names no header; write one, such as Location")
    return lambda reply: reply.headers.get(name)


def _in_text(expression: str) -> Callable[[Reply], Any]:
    if expression:
        raise ValueError('has no meaning for plain text; write a regular expression in pattern="..."')
    return lambda reply: reply.text.strip()


_FINDERS = {Part.JSON: _in_json, Part.XML: _in_xml, Part.HEADER: _in_header, Part.TEXT: _in_text}
