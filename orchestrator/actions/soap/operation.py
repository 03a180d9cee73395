"""One SOAP operation. zeep renders each shape of message once; runs fill in that rendering."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lxml import etree
from zeep import ns, xsd
from zeep.exceptions import Error as ZeepError
from zeep.wsa import WsAddressingPlugin
from zeep.wsdl.bindings.soap import Soap12Binding

from orchestrator.actions.conversions import As
from orchestrator.actions.parameters import Binding, Place, Unmappable
from orchestrator.actions.paths import Path, leaves, nest
from orchestrator.actions.soap.arguments import Arguments, Filling, Hole
from orchestrator.actions.soap.lexical import writer_for
from orchestrator.actions.xml_text import escape_attribute, escape_text
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Position, Problems

Shape = tuple[tuple[Place, Path, Filling], ...]
"""Which values a message has, whatever they are."""

Leaf = tuple[Binding, Path, Any]

_MARKER = re.compile("\ue000(\\w+)\ue001")
_LARGEST_KEPT_SHAPE = 500


class Misfit(Exception):
    """The shape is not one that the operation takes. A mistake without a number concerns the whole message."""

    def __init__(self, mistakes: Sequence[tuple[int | None, str]]) -> None:
        self.mistakes = mistakes


@dataclass(frozen=True)
class Template:
    pieces: list[str]
    """Literal text and the names of holes, in turn."""
    writers: Mapping[int, tuple[Callable[[str], str], Callable[[str], str]]]
    """For each value, how it is written in its type and how it is escaped."""


class Operation:
    def __init__(self, described: Any) -> None:
        self._described = described
        self._kept_template = lru_cache(maxsize=256)(self._template)
        self.name: str = described.name
        self.is_addressed = bool(described.abstract.wsa_action)
        action = described.soapaction or ""
        self.headers = {"SOAPAction": f'"{action}"', "Content-Type": "text/xml; charset=utf-8"}
        if isinstance(described.binding, Soap12Binding):
            named = f'; action="{action}"' if action else ""
            self.headers["Content-Type"] = f"application/soap+xml; charset=utf-8{named}"

    def render(self, values: Sequence[Leaf], extras: dict[str, str]) -> bytes:
        """`extras` fills the holes that are not parameters, and is XML already."""
        shape = tuple(
            [(each.place, path, Filling.NIL if value is None else Filling.VALUE) for each, path, value in values]
        )
        try:
            template = self._kept_template(shape) if len(shape) <= _LARGEST_KEPT_SHAPE else self._template(shape)
        except Misfit as misfit:
            raise Unmappable(_explain(*misfit.mistakes[0], values)) from None
        filled = extras | {str(number): _written(values[number], *how) for number, how in template.writers.items()}
        pieces = template.pieces.copy()
        pieces[1::2] = [filled[name] for name in pieces[1::2]]
        return "".join(pieces).encode()

    def check(self, bindings: Sequence[Binding], at: Position, problems: Problems) -> None:
        values = [leaf for each in in_envelope(bindings) for leaf in _as_far_as_known(each)]
        try:
            template = self._kept_template(tuple((leaf[0].place, leaf[1], _filling(leaf)) for leaf in values))
        except Misfit as misfit:
            for number, text in misfit.mistakes:
                problems.error(at if number is None else values[number][0].at, _explain(number, text, values))
            return
        for number, how in template.writers.items():
            try:
                if values[number][0].source is None:
                    _written(values[number], *how)
            except Unmappable as refusal:
                problems.error(values[number][0].at, str(refusal))

    def _template(self, shape: Shape) -> Template:
        holes = [Hole(number, filling) for number, (_, _, filling) in enumerate(shape)]
        trees = {
            place: nest((entry[1], hole) for entry, hole in zip(shape, holes, strict=True) if entry[0] is place)
            for place in (Place.BODY, Place.SOAP_HEADER)
        }
        envelope = self._envelope(trees[Place.BODY], trees[Place.SOAP_HEADER])
        pieces = _MARKER.split(etree.tostring(envelope, xml_declaration=True, encoding="utf-8").decode())
        values = [hole for hole in holes if hole.filling is Filling.VALUE]
        rendered = set(pieces[1::2])
        if dropped := [hole.number for hole in values if str(hole.number) not in rendered]:
            raise Misfit(
                [(number, "is excluded by another parameter: the WSDL allows one of them") for number in dropped]
            )
        writers = {
            hole.number: (writer_for(hole.builtin), escape_attribute if hole.is_attribute else escape_text)
            for hole in values
        }
        return Template(pieces, writers)

    def _envelope(self, body: Any, headers: Any) -> etree._Element:
        message = self._described.input
        arguments = Arguments()
        header_values = arguments.of_children(message.header.type, f"the headers of {self.name}", headers)
        positional, named = self._body_arguments(arguments, body)
        if arguments.mistakes:
            raise Misfit(arguments.mistakes)
        try:
            envelope: etree._Element = message.serialize(*positional, _soapheaders=header_values, **named).content
        except ZeepError as error:
            raise Misfit([(None, f"{self.name} lacks a parameter that the WSDL requires: {error}")]) from None
        except (TypeError, ValueError, AttributeError) as error:
            raise Misfit([(None, f"the parameters do not fit {self.name}: {error}")]) from None
        if self.is_addressed:
            WsAddressingPlugin("\ue000address\ue001").egress(envelope, {}, self._described, {})
            for message_id in envelope.iter(f"{{{ns.WSA}}}MessageID"):
                message_id.text = "urn:uuid:\ue000uuid\ue001"
        return envelope

    def _body_arguments(self, arguments: Arguments, tree: Any) -> tuple[list[Any], dict[str, Any]]:
        body = self._described.input.body
        if body is None:
            return [], arguments.of_children(
                xsd.Sequence([]), self.name, tree if isinstance(tree, dict) else {".": tree}
            )
        if isinstance(body.type, xsd.ComplexType):
            if not isinstance(tree, dict):
                names = [name for name, _ in body.type.elements]
                tree = {names[0] if len(names) == 1 else ".": tree}
            return [], arguments.of_children(body.type, self.name, tree)
        if tree == {}:
            raise Misfit([(None, f'{self.name} takes one simple value; add a parameter named "."')])
        return [arguments.of_element(body, tree)], {}


def in_envelope(bindings: Sequence[Binding]) -> list[Binding]:
    return [binding for binding in bindings if binding.place in (Place.BODY, Place.SOAP_HEADER)]


def _as_far_as_known(binding: Binding) -> Iterator[Leaf]:
    for path, value in leaves(binding.path, "" if binding.source else binding.constant):
        yield binding, path, value


def _filling(leaf: Leaf) -> Filling:
    binding, _, value = leaf
    if binding.source and binding.wanted is As.JSON:
        return Filling.UNSEEN_TREE
    return Filling.NIL if value is None else Filling.VALUE


def _written(leaf: Leaf, write: Callable[[str], str], escape: Callable[[str], str]) -> str:
    binding, _, value = leaf
    try:
        return escape(write(as_text(value)))
    except ValueError as error:
        raise binding.refusal(str(error)) from None


def _explain(number: int | None, text: str, values: Sequence[Leaf]) -> str:
    if number is None:
        return text
    name = values[number][0].name
    return f'parameter "{name}" {text}'.replace(f'has "{name}", which is not', "is not")
