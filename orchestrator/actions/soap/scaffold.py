"""Writes an `<Orchestration>` for an operation, with each of its paths and types."""

import re
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lxml import etree
from zeep import xsd

from orchestrator.actions.paths import Path, show_path
from orchestrator.actions.soap.particles import Child, lay_out
from orchestrator.actions.soap.rendering import TEXT, XSI_TYPE
from orchestrator.actions.soap.structures import ContentModel, child_for
from orchestrator.actions.soap.wsdl import Wsdl
from orchestrator.model.problems import Refusal
from orchestrator.model.xml_text import escape_text

_DEEPEST_OPTIONAL = 4
_MOST_STEPS = 50_000
_MOST_OPTIONAL = 300
_NO_ITEMS = "[]"


@dataclass(frozen=True)
class ScaffoldEntry:
    path: Path
    about: str
    is_required: bool
    value: str | None = None
    """A static value, for an entry that only picks a type or asks for an empty element or list."""


class _Unfillable(Refusal):
    """No message can contain this part. Another branch or subtype may still work."""


class _Walk:
    """Collects an operation's paths. In each method, `within` is the set of types that enclose the path."""

    def __init__(self, wsdl: Wsdl) -> None:
        self.is_cut_short = False
        self._types = wsdl.declarations.simple_types
        self._structures = wsdl.structures
        self._steps = self._optional = 0

    def child(self, child: Child, path: Path, is_required: bool, within: Set[Any]) -> list[ScaffoldEntry]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Refusal(f"the operation has more than {_MOST_STEPS:,} paths; write those that you need by hand")
        if child.is_wildcard:
            return []
        if child.group is None and not isinstance(child.kind, xsd.ComplexType):
            about = self._about(child.kind) + (", repeats" if child.repeats else "")
            if child.min_occurs < 2:
                return self._entry(path, about, is_required)
        if not child.repeats:
            return self._item(child, path, is_required, within)
        numbers = range(1, max(child.min_occurs if is_required else 1, 1) + 1)
        once = replace(child, min_occurs=1, max_occurs=1)
        return [entry for number in numbers for entry in self.child(once, (*path, number), is_required, within)]

    def content(self, content: ContentModel, path: Path, is_required: bool, within: Set[Any]) -> list[ScaffoldEntry]:
        entries = []
        for label, attribute in content.attributes.items():
            if not attribute.qname.namespace or attribute.required:
                entries += self._entry((*path, label), self._about(attribute.type), is_required and attribute.required)
        if content.text is not None:
            entries += self._entry((*path, TEXT), self._about(content.text), is_required)
        children, needed = content.group.children, dict[str, list[ScaffoldEntry]]()

        def require(name: str) -> list[ScaffoldEntry]:
            return needed.setdefault(name, self.child(children[name], (*path, name), True, within))

        while is_required and (lacking := lay_out(content.group, needed.keys()).lacking):
            _first_fillable(partial(require, name) for name in lacking[0])
        for name, child in children.items():
            entries += needed[name] if name in needed else self._optional_child(child, (*path, name), within)
        return entries

    def _optional_child(self, child: Child, path: Path, within: Set[Any]) -> list[ScaffoldEntry]:
        if self._has_room():
            with suppress(_Unfillable):
                return self.child(child, path, False, within)
        return []

    def _item(self, child: Child, path: Path, is_required: bool, within: Set[Any]) -> list[ScaffoldEntry]:
        if child.group is not None:
            return self.content(ContentModel(child.group), path, is_required, within)
        if not is_required and len(within) >= _DEEPEST_OPTIONAL:
            return []
        if not self._structures.is_abstract(child.kind):
            return self._structure(child.kind, path, is_required, within)
        subtypes = self._structures.subtypes_of(child.kind)
        if not subtypes:
            if not path:
                return self._structure(child.kind, path, is_required, within)
            raise _Unfillable(f'"{show_path(path)}" is of the abstract type {child.kind.name}, which has no subtype')
        about = _one_of([each.qname.localname for each in subtypes])

        def as_subtype(kind: Any) -> list[ScaffoldEntry]:
            inner = self._structure(kind, path, is_required, within, is_named=True)
            return self._entry((*path, XSI_TYPE), about, is_required, kind.qname.localname) + inner

        return _first_fillable(partial(as_subtype, kind) for kind in subtypes)

    def _structure(
        self, kind: Any, path: Path, is_required: bool, within: Set[Any], *, is_named: bool = False
    ) -> list[ScaffoldEntry]:
        if kind in within:
            raise _Unfillable(f'"{show_path(path)}" is required inside itself, so no message could ever end')
        content = self._structures.content_of(kind)
        if content.item:
            try:
                return self.child(content.item, path, is_required, within | {kind})
            except _Unfillable:
                return self._entry(path, "an empty list", is_required, _NO_ITEMS)
        entries = self.content(content, path, is_required, within | {kind})
        is_implied = is_named or not path or any(entry.is_required == is_required for entry in entries)
        if is_implied or not content.group.may_be_empty:
            return entries
        about = "empty; remove this once you give one of its parts" if entries else "empty"
        return self._entry(path, about, is_required, "") + entries

    def _entry(self, path: Path, about: str, is_required: bool, value: str | None = None) -> list[ScaffoldEntry]:
        if not is_required and not self._has_room():
            return []
        self._optional += not is_required
        return [ScaffoldEntry(path, about, is_required, value)]

    def _has_room(self) -> bool:
        """Whether there is room for one more optional path."""
        self.is_cut_short |= self._optional >= _MOST_OPTIONAL or self._steps > _MOST_STEPS // 2
        return not self.is_cut_short

    def _about(self, kind: Any) -> str:
        choices = self._types.choices_of(kind)
        return _one_of(choices) if choices else etree.QName(getattr(kind, "_default_qname", "anyType")).localname


def _first_fillable(alternatives: Iterable[Callable[[], list[ScaffoldEntry]]]) -> list[ScaffoldEntry]:
    refusals = []
    for alternative in alternatives:
        try:
            return alternative()
        except _Unfillable as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _lines_of(wsdl: Wsdl, key: tuple[str, str, str]) -> list[str]:
    message, in_body, in_headers = wsdl.operation(key).described.input, _Walk(wsdl), _Walk(wsdl)
    try:
        body = in_body.child(child_for(message.body), (), True, set()) if message.body else []
    except RecursionError:
        raise Refusal("the operation's required paths are nested too deeply; write them by hand") from None
    headers = in_headers.content(wsdl.structures.content_of(message.header.type), (), False, set())
    fields = {"Identifier"}
    lines = [_line(each, "", fields) for each in body] + [
        _line(each, "<in>soap_header</in>", fields) for each in headers
    ]
    if in_body.is_cut_short or in_headers.is_cut_short:
        lines.append("<!-- More optional paths are left out. -->")
    return lines


def scaffold(wsdl: Wsdl, location: str, key: tuple[str, str, str], url: str | None) -> str:
    service, port, operation = (escape_text(name) for name in key)
    lines = _lines_of(wsdl, key)
    address = url or wsdl.ports[key[:2]].address
    note = "" if url else " <!-- The WSDL's own address, which is often wrong. -->"
    parameters = "".join(f"      {line}\n" for line in lines)
    return (
        f"<Orchestration>\n  <Identifier>{re.sub('(?<=[a-z0-9])(?=[A-Z])', '_', operation).upper()}</Identifier>\n"
        f"  <webservice>\n    <url>{escape_text(address)}</url>{note}\n    <wsdl>{escape_text(location)}</wsdl>\n"
        f"    <service>{service}</service>\n    <port>{port}</port>\n    <operation>{operation}</operation>\n"
        f"    <parameters>\n{parameters}    </parameters>\n  </webservice>\n</Orchestration>"
    )


def _line(entry: ScaffoldEntry, place: str, fields: set[str]) -> str:
    if entry.value is None:
        entry = replace(entry, value=_field_for(entry.path, fields))
        place = f"<type>dynamic</type>{place}"
    elif entry.value == _NO_ITEMS:
        place = f"<as>json</as>{place}"
    parameter = f"<parameter><name>{show_path(entry.path)}</name><value>{entry.value}</value>{place}</parameter>"
    if entry.is_required:
        return f"{parameter} <!-- {_in_comment(entry.about)} -->"
    return f"<!-- {_in_comment(f'{parameter} optional: {entry.about}')} -->"


def _field_for(path: Path, taken: set[str]) -> str:
    """The shortest ending of the path that no other field has."""
    names = [step.lstrip("@") for step in path if isinstance(step, str) and step != TEXT] or ["value"]
    endings = ["".join(name[:1].upper() + name[1:] for name in names[-length:]) for length in range(1, len(names) + 1)]
    field = next((ending for ending in endings if ending not in taken), f"{endings[0]}{len(taken)}")
    taken.add(field)
    return field


def _one_of(choices: list[str]) -> str:
    return f"one of {', '.join(choices[:12])}{', ...' if len(choices) > 12 else ''}"


def _in_comment(text: str) -> str:
    return re.sub("-(?=-)", "- ", text)
