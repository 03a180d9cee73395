"""Writes an `<Orchestration>` for an operation, with each of its paths and types."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from lxml import etree
from zeep import xsd
from zeep.xsd.elements.indicators import Indicator

from orchestrator.actions.paths import Path, show_path
from orchestrator.actions.soap.arguments import XSI_TYPE
from orchestrator.actions.soap.particles import TEXT, array_item, children_of, lacking
from orchestrator.actions.soap.wsdl import Wsdl
from orchestrator.model.problems import Refusal
from orchestrator.model.xml_text import escape_text

_DEEPEST_OPTIONAL = 4
_MOST_PATHS = 50_000
_MOST_OPTIONAL = 300


@dataclass(frozen=True)
class Entry:
    path: Path
    about: str
    is_required: bool
    value: str | None = None
    """A static value, where the entry only picks a type or asks for an empty element."""


class _Walk:
    def __init__(self, wsdl: Wsdl, key: tuple[str, str, str]) -> None:
        self._types = wsdl.types
        self._arguments = wsdl.operation(key).arguments()

    def element(self, element: Any, path: Path, is_required: bool, within: Set[int]) -> Iterator[Entry]:
        if isinstance(element, Indicator):
            yield from self.children(element, (*path, 1), is_required, within)
            return
        kind = element.restrict if isinstance(element, xsd.Any) else element.type
        if item := array_item(kind):
            yield from self.element(item, path, is_required, within)
        elif isinstance(kind, xsd.ComplexType):
            yield from self._structure(kind, (*path, 1) if element.accepts_multiple else path, is_required, within)
        elif kind is not None:
            yield Entry(path, self._about(kind) + (", repeats" if element.accepts_multiple else ""), is_required)

    def children(self, holder: Any, path: Path, is_required: bool, within: Set[int]) -> Iterator[Entry]:
        elements, attributes = children_of(holder)
        needed: set[str] = set()
        while more := {names[0] for names in lacking(holder, needed, {})}:
            needed |= more
        for label, (_, attribute) in attributes.items():
            if not attribute.qname.namespace or attribute.required:
                yield Entry((*path, label), self._about(attribute.type), is_required and attribute.required)
        for name, element in elements.items():
            step = "#text" if name == TEXT and isinstance(element, xsd.Element) else name
            yield from self.element(element, (*path, step), is_required and name in needed, within)

    def _structure(self, kind: Any, path: Path, is_required: bool, within: Set[int]) -> Iterator[Entry]:
        if id(kind) in within or (not is_required and len(within) >= _DEEPEST_OPTIONAL):
            return
        entries = []
        if str(kind.qname) in self._types.abstract and (subtypes := list(self._arguments.subtypes_of(kind))):
            names = [each.qname.localname for each in subtypes]
            entries.append(Entry((*path, XSI_TYPE), _one_of(names), is_required, names[0]))
            within, kind = within | {id(kind)}, subtypes[0]
        entries += self.children(kind, path, is_required, within | {id(kind)})
        if not entries or (is_required and not any(entry.is_required for entry in entries)):
            yield Entry(path, "empty; remove this once you give one of its parts", is_required, "")
        yield from entries

    def _about(self, kind: Any) -> str:
        kind = getattr(kind, "original", kind)
        choices = self._types.choices_of(kind)
        return _one_of(choices) if choices else etree.QName(getattr(kind, "_default_qname", "anyType")).localname


def entries_of(wsdl: Wsdl, key: tuple[str, str, str]) -> tuple[list[Entry], list[Entry]]:
    """Those of the body, and those of the SOAP headers."""
    walk, message = _Walk(wsdl, key), wsdl.operation(key).described.input
    headers = _listed(walk.children(message.header.type, (), False, set()))
    if message.body is None:
        return [], headers
    if isinstance(message.body.type, xsd.ComplexType):
        return _listed(walk.children(message.body.type, (), True, set())), headers
    return _listed(walk.element(message.body, (), True, set())), headers


def _listed(entries: Iterator[Entry]) -> list[Entry]:
    if len(found := list(islice(entries, _MOST_PATHS + 1))) > _MOST_PATHS:
        raise Refusal(f"the operation has more than {_MOST_PATHS:,} paths; write those that you need by hand")
    return found


def scaffold(wsdl: Wsdl, location: str, key: tuple[str, str, str], url: str | None) -> str:
    service, port, operation = key
    body, headers = entries_of(wsdl, key)
    lines, fields, optional = [], {"Identifier"}, 0
    for entry, place in [*((each, "") for each in body), *((each, "<in>soap_header</in>") for each in headers)]:
        optional += not entry.is_required
        if entry.is_required or optional <= _MOST_OPTIONAL:
            lines.append(_line(entry, place, fields))
    if optional > _MOST_OPTIONAL:
        lines.append(f"<!-- {optional - _MOST_OPTIONAL:,} more optional paths are left out. -->")
    address = url or wsdl.ports[service, port].binding_options.get("address") or ""
    note = "" if url else " <!-- The WSDL's own address, which is often wrong. -->"
    parameters = "".join(f"      {line}\n" for line in lines)
    return (
        f"<Orchestration>\n  <Identifier>{re.sub('(?<=[a-z0-9])(?=[A-Z])', '_', operation).upper()}</Identifier>\n"
        f"  <webservice>\n    <url>{escape_text(address)}</url>{note}\n    <wsdl>{escape_text(location)}</wsdl>\n"
        f"    <service>{service}</service>\n    <port>{port}</port>\n    <operation>{operation}</operation>\n"
        f"    <parameters>\n{parameters}    </parameters>\n  </webservice>\n</Orchestration>"
    )


def _line(entry: Entry, place: str, fields: set[str]) -> str:
    if entry.value is None:
        entry = replace(entry, value=_field_for(entry.path, fields))
        place = f"<type>dynamic</type>{place}"
    parameter = f"<parameter><name>{show_path(entry.path)}</name><value>{entry.value}</value>{place}</parameter>"
    if entry.is_required:
        return f"{parameter} <!-- {_in_comment(entry.about)} -->"
    return f"<!-- {_in_comment(f'{parameter} optional: {entry.about}')} -->"


def _field_for(path: Path, taken: set[str]) -> str:
    """The shortest ending of the path that no other field has."""
    names = [step.lstrip("@") for step in path if isinstance(step, str) and step != "#text"] or ["value"]
    endings = ["".join(name[:1].upper() + name[1:] for name in names[-length:]) for length in range(1, len(names) + 1)]
    field = next((ending for ending in endings if ending not in taken), f"{endings[0]}{len(taken)}")
    taken.add(field)
    return field


def _one_of(choices: list[str]) -> str:
    return f"one of {', '.join(choices[:12])}{', ...' if len(choices) > 12 else ''}"


def _in_comment(text: str) -> str:
    return re.sub("-(?=-)", "- ", text)
