"""One SOAP operation. Each shape of message is rendered once; runs fill in that rendering."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from lxml import etree
from zeep import ns, xsd
from zeep.wsdl.bindings.soap import Soap12Binding

from orchestrator.actions.conversions import As
from orchestrator.actions.parameters import Binding, Place, Unmappable
from orchestrator.actions.paths import Path, leaves, nest
from orchestrator.actions.soap.preparing import Declarations
from orchestrator.actions.soap.rendering import XSI_TYPE, Renderer
from orchestrator.actions.soap.structures import Structures, child_for
from orchestrator.actions.soap.template import EnvelopeTemplate, Filling, Hole
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Position, Refusal
from orchestrator.model.xml_text import escape_text

Shape = tuple[tuple[Place, Path, Filling | str], ...]
"""Which values a message has, regardless of their content."""

Leaf = tuple[Binding, Path, Any]

_LARGEST_KEPT_SHAPE = 500


class Misfit(Exception):
    """The operation does not accept this shape of message. A mistake without a number concerns the whole message."""

    def __init__(self, mistakes: Sequence[tuple[int | None, str]]) -> None:
        self.mistakes = mistakes


class Operation:
    def __init__(self, described: Any, structures: Structures, declarations: Declarations) -> None:
        self.described = described
        self.name: str = described.name
        self.is_addressed = bool(described.abstract.wsa_action)
        self.header_names = structures.content_of(described.input.header.type).group.children.keys()
        self.known_names = declarations.names
        self._structures = structures
        self._types = declarations.simple_types
        self._kept_template = lru_cache(maxsize=256)(self._template)
        action = described.soapaction or ""
        self.headers = {"SOAPAction": f'"{action}"', "Content-Type": "text/xml; charset=utf-8"}
        if isinstance(described.binding, Soap12Binding):
            named = f'; action="{action}"' if action else ""
            self.headers["Content-Type"] = f"application/soap+xml; charset=utf-8{named}"

    def template_for(self, values: Sequence[Leaf], *, has_more_headers: bool) -> EnvelopeTemplate:
        shape = tuple([(binding.place, path, _filling(path, value)) for binding, path, value in values])
        try:
            return (self._kept_template if len(shape) <= _LARGEST_KEPT_SHAPE else self._template)(
                shape, has_more_headers
            )
        except Misfit as misfit:
            raise Unmappable(_explain(*misfit.mistakes[0], values)) from None

    def problems_of(self, bindings: Sequence[Binding]) -> Iterator[tuple[Position | None, str]]:
        """The problems of the bindings that can be found before a Request arrives."""
        values = [
            (each, *leaf) for each in bindings for leaf in leaves(each.path, "" if each.source else each.constant)
        ]
        shape = tuple((leaf[0].place, leaf[1], _foreseen_filling(leaf)) for leaf in values)
        holes = [Hole(number, entry[2], bool(values[number][0].source)) for number, entry in enumerate(shape)]
        try:
            self._fill(shape, holes, has_more_headers=False)
        except Misfit as misfit:
            for number, text in misfit.mistakes:
                yield None if number is None else values[number][0].at, _explain(number, text, values)
        for hole, leaf in zip(holes, values, strict=True):
            binding, _, value = leaf
            if binding.source:
                # A structure takes no text at all, so any sample text reveals that mistake.
                value = binding.sample if hole.is_written else "text"
            try:
                if hole.filling is Filling.VALUE and value is not None:
                    escape_text(hole.write(as_text(value)))
            except ValueError as error:
                yield binding.at, str(binding.refusal(str(error)))

    def _template(self, shape: Shape, has_more_headers: bool) -> EnvelopeTemplate:
        return self._fill(
            shape, [Hole(number, filling) for number, (_, _, filling) in enumerate(shape)], has_more_headers
        )

    def _fill(self, shape: Shape, holes: Sequence[Hole], has_more_headers: bool) -> EnvelopeTemplate:
        body, headers = (
            nest((entry[1], hole) for entry, hole in zip(shape, holes, strict=True) if entry[0] is place)
            for place in (Place.BODY, Place.SOAP_HEADER)
        )
        envelope = self._envelope(body, headers, has_more_headers)
        return EnvelopeTemplate(etree.tostring(envelope, xml_declaration=True, encoding="utf-8").decode(), holes)

    def _envelope(self, body: Any, headers: Any, has_more_headers: bool) -> etree._Element:
        message, renderer = self.described.input, Renderer(self._structures, self._types, self.name)
        soap = message.nsmap["soap-env"]
        envelope = etree.Element(f"{{{soap}}}Envelope", nsmap={"soap-env": soap})
        header = etree.SubElement(envelope, f"{{{soap}}}Header")
        # A message of several parts, or of none, has the Body itself as its root.
        root = child_for(message.body or xsd.Element(f"{{{soap}}}Body", xsd.ComplexType()))
        parent = envelope if root.tag == f"{{{soap}}}Body" else etree.SubElement(envelope, f"{{{soap}}}Body")
        try:
            renderer.headers(header, message.header.type, headers)
            renderer.body(parent, root, body)
        except Refusal as refusal:
            raise Misfit([(None, str(refusal))]) from None
        except RecursionError:
            raise Misfit([(None, f"the message of {self.name} is nested too deeply, or without end")]) from None
        if renderer.mistakes:
            raise Misfit(renderer.mistakes)
        if self.is_addressed:
            self._address(header)
        if has_more_headers:
            header.text = "\ue000headers\ue001"
        elif not len(header):
            envelope.remove(header)
        return envelope

    def _address(self, header: etree._Element) -> None:
        action = self.described.abstract.wsa_action
        for name, text in ("Action", action), ("MessageID", "urn:uuid:\ue000uuid\ue001"), ("To", "\ue000address\ue001"):
            etree.SubElement(header, f"{{{ns.WSA}}}{name}", nsmap={"wsa": ns.WSA}).text = text


def _filling(path: Path, value: Any) -> Filling | str:
    if value is None:
        return Filling.NIL
    if value == []:
        return Filling.NO_ITEMS
    return str(value) if path and path[-1] == XSI_TYPE else Filling.VALUE


def _foreseen_filling(leaf: Leaf) -> Filling | str:
    binding, path, value = leaf
    if binding.source and (binding.wanted is As.JSON or path[-1:] == (XSI_TYPE,)):
        return Filling.UNSEEN
    return _filling(path, value)


def _explain(number: int | None, text: str, values: Sequence[Leaf]) -> str:
    if number is None:
        return text
    name = values[number][0].name
    return f'parameter "{name}" {text}'.replace(f'has "{name}", which is not', "is not")
