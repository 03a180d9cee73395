"""One SOAP operation. zeep renders each shape of message once; runs fill in that rendering."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from lxml import etree
from zeep import ns, xsd
from zeep.exceptions import Error as ZeepError
from zeep.wsa import WsAddressingPlugin
from zeep.wsdl.bindings.soap import Soap12Binding
from zeep.wsdl.utils import get_or_create_header

from orchestrator.actions.conversions import As
from orchestrator.actions.parameters import Binding, Place, Unmappable
from orchestrator.actions.paths import Path, leaves, nest
from orchestrator.actions.soap.arguments import XSI_TYPE, Arguments, Filling, Hole
from orchestrator.actions.soap.simple_types import SimpleTypes
from orchestrator.actions.soap.template import Template
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Position
from orchestrator.model.xml_text import escape_text

Shape = tuple[tuple[Place, Path, Filling | str], ...]
"""Which values a message has, whatever they are."""

Leaf = tuple[Binding, Path, Any]

_LARGEST_KEPT_SHAPE = 500


class Misfit(Exception):
    """The shape is not one that the operation takes. A mistake without a number concerns the whole message."""

    def __init__(self, mistakes: Sequence[tuple[int | None, str]]) -> None:
        self.mistakes = mistakes


class Operation:
    def __init__(self, described: Any, schema: Any, types: SimpleTypes) -> None:
        self.described = described
        self.name: str = described.name
        self.is_addressed = bool(described.abstract.wsa_action)
        self.header_names = dict(described.input.header.type.elements).keys()
        self.known_names = types.names
        self._schema = schema
        self._types = types
        self._kept_template = lru_cache(maxsize=256)(self._template)
        action = described.soapaction or ""
        self.headers = {"SOAPAction": f'"{action}"', "Content-Type": "text/xml; charset=utf-8"}
        if isinstance(described.binding, Soap12Binding):
            named = f'; action="{action}"' if action else ""
            self.headers["Content-Type"] = f"application/soap+xml; charset=utf-8{named}"

    def arguments(self) -> Arguments:
        return Arguments(self._schema, self._types)

    def template_for(self, values: Sequence[Leaf], *, has_more_headers: bool) -> Template:
        shape = tuple([(binding.place, path, _filling(path, value)) for binding, path, value in values])
        try:
            return (self._kept_template if len(shape) <= _LARGEST_KEPT_SHAPE else self._template)(
                shape, has_more_headers
            )
        except Misfit as misfit:
            raise Unmappable(_explain(*misfit.mistakes[0], values)) from None

    def problems_of(self, bindings: Sequence[Binding]) -> Iterator[tuple[Position | None, str]]:
        """All that can be known before a Request arrives."""
        values = [
            (each, *leaf) for each in bindings for leaf in leaves(each.path, "" if each.source else each.constant)
        ]
        shape = tuple((leaf[0].place, leaf[1], _foreseen_filling(leaf)) for leaf in values)
        holes = [Hole(number, filling) for number, (_, _, filling) in enumerate(shape)]
        try:
            self._fill(shape, holes, has_more_headers=False)
        except Misfit as misfit:
            for number, text in misfit.mistakes:
                yield None if number is None else values[number][0].at, _explain(number, text, values)
        for hole, leaf in zip(holes, values, strict=True):
            binding, _, value = leaf
            if binding.source:
                # A structure takes no text at all, so any will show that mistake.
                value = binding.sample if hole.is_written else "text"
            try:
                if hole.filling is Filling.VALUE and value is not None:
                    escape_text(hole.write(as_text(value)))
            except ValueError as error:
                yield binding.at, str(binding.refusal(str(error)))

    def _template(self, shape: Shape, has_more_headers: bool) -> Template:
        return self._fill(
            shape, [Hole(number, filling) for number, (_, _, filling) in enumerate(shape)], has_more_headers
        )

    def _fill(self, shape: Shape, holes: Sequence[Hole], has_more_headers: bool) -> Template:
        body, headers = (
            nest((entry[1], hole) for entry, hole in zip(shape, holes, strict=True) if entry[0] is place)
            for place in (Place.BODY, Place.SOAP_HEADER)
        )
        envelope = self._envelope(body, headers)
        if has_more_headers:
            get_or_create_header(envelope).text = "\ue000headers\ue001"
        template = Template(etree.tostring(envelope, xml_declaration=True, encoding="utf-8").decode(), holes)
        if template.dropped and all(hole.filling is not Filling.UNSEEN for hole in holes):
            excluded = "is excluded by another parameter: the WSDL allows one of them"
            raise Misfit([(number, excluded) for number in template.dropped])
        return template

    def _envelope(self, body: Any, headers: Any) -> etree._Element:
        message, arguments = self.described.input, self.arguments()
        header_values = arguments.of_children(
            message.header.type, f"the headers of {self.name}", headers, (), all_optional=True
        )
        positional, named = self._body_arguments(arguments, body)
        if arguments.mistakes:
            raise Misfit(arguments.mistakes)
        try:
            envelope: etree._Element = message.serialize(*positional, **named).content
            for name, element in message.header.type.elements:
                if header_values.get(name, xsd.SkipValue) is not xsd.SkipValue:
                    element.render(get_or_create_header(envelope), header_values[name])
        except TypeError:
            raise Misfit([(None, f"some parameters of {self.name} exclude each other: {', '.join(named)}")]) from None
        except (ZeepError, ValueError, AttributeError) as error:
            raise Misfit([(None, f"the parameters do not fit {self.name}: {error}")]) from None
        if self.is_addressed:
            WsAddressingPlugin("\ue000address\ue001").egress(envelope, {}, self.described, {})
            for message_id in envelope.iter(f"{{{ns.WSA}}}MessageID"):
                message_id.text = "urn:uuid:\ue000uuid\ue001"
        return envelope

    def _body_arguments(self, arguments: Arguments, tree: Any) -> tuple[list[Any], dict[str, Any]]:
        body = self.described.input.body
        if body is not None and not isinstance(body.type, xsd.ComplexType):
            if tree == {}:
                raise Misfit([(None, f'{self.name} takes one simple value; add a parameter named "."')])
            value = arguments.of_element(body, tree, ())
            return ["" if value is xsd.SkipValue else value], {}
        holder = xsd.Sequence([]) if body is None else body.type
        if isinstance(tree, Hole) and tree.filling is Filling.UNSEEN:
            return [], {name: xsd.SkipValue for name, element in holder.elements if not element.is_optional}
        if not isinstance(tree, dict):
            names = [name for name, _ in holder.elements]
            tree = {names[0] if len(names) == 1 else ".": tree}
        return [], arguments.of_children(holder, self.name, tree, ())


def _filling(path: Path, value: Any) -> Filling | str:
    if value is None:
        return Filling.NIL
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
