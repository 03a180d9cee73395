"""Writes the XSD and the reference tables from the declared elements."""

from collections.abc import Iterator
from datetime import timedelta
from inspect import cleandoc
from typing import Any

import isodate
from lxml import etree
from lxml.builder import ElementMaker

from orchestrator.config.elements import Element, Form, Slot, slots_of
from orchestrator.config.values import Kind

_XS = "http://www.w3.org/2001/XMLSchema"
xs = ElementMaker(namespace=_XS, nsmap={"xs": _XS})


def as_xsd(name: str, root: type[Element]) -> str:
    """For completion in editors. It is loose about order, counts and values, which only `check` can judge."""
    types = [_complex_type(element) for element in _reachable(name, root)]
    schema = xs.schema(xs.element(name=name, type=root.__name__), *types)
    return etree.tostring(schema, pretty_print=True, xml_declaration=True, encoding="UTF-8").decode()


def as_markdown(name: str, root: type[Element]) -> str:
    sections = []
    elements = _reachable(name, root)
    for element, tag in elements.items():
        rows = "\n".join(_row(slot, elements) for slot in _all_slots(element))
        head = "| Setting | Value | Default | Meaning |\n|---|---|---|---|"
        sections.append(f"## {tag}\n\n{cleandoc(element.__doc__ or '')}\n\n{head}\n{rows}\n")
    return "\n".join(sections)


def _all_slots(element: Any) -> tuple[Slot, ...]:
    return (*slots_of(element), *element.prepared_slots())


def _reachable(name: str, root: type[Element]) -> dict[type[Element], str]:
    found: dict[type[Element], str] = {}

    def visit(element: type[Element], tag: str, parent: str) -> None:
        if element not in found:
            tag = vars(element).get("title", tag)
            found[element] = f"{tag} in {parent}" if tag in found.values() else tag
            for slot in _all_slots(element):
                if not isinstance(slot.kind, Kind):
                    visit(slot.kind, slot.name, tag)

    visit(root, name, "")
    return found


def _complex_type(element: type[Element]) -> etree._Element:
    def declared(form: Form, tag: str) -> Iterator[etree._Element]:
        return (_declaration(tag, slot) for slot in _all_slots(element) if slot.form is form)

    attributes = declared(Form.ATTRIBUTE, "attribute")
    if any(slot.form is Form.TEXT for slot in _all_slots(element)):
        return xs.complexType(xs.simpleContent(xs.extension(*attributes, base="xs:string")), name=element.__name__)
    content = xs.choice(*declared(Form.CHILD, "element"), minOccurs="0", maxOccurs="unbounded")
    return xs.complexType(*([content] if len(content) else []), *attributes, name=element.__name__)


def _declaration(tag: str, slot: Slot) -> etree._Element:
    declaration = xs(tag, xs.annotation(xs.documentation(slot.doc)), name=slot.name)
    if not isinstance(slot.kind, Kind):
        declaration.set("type", slot.kind.__name__)
    elif slot.kind.choices:
        choices = xs.restriction(*(xs.enumeration(value=each) for each in slot.kind.choices), base="xs:string")
        any_text = xs.restriction(base="xs:string")
        declaration.append(xs.simpleType(xs.union(xs.simpleType(choices), xs.simpleType(any_text))))
    else:
        declaration.set("type", "xs:string")
    return declaration


def _row(slot: Slot, elements: dict[type[Element], str]) -> str:
    name = {Form.ATTRIBUTE: f"`{slot.name}=`", Form.CHILD: f"`<{slot.name}>`", Form.TEXT: "its text"}[slot.form]
    if isinstance(slot.kind, Kind):
        value = slot.kind.label
    else:
        value = f"[{elements[slot.kind]}](#{elements[slot.kind].lower().replace(' ', '-')})"
    return f"| {name} | {value}{', repeats' if slot.repeats else ''} | {_default(slot)} | {slot.doc} |"


def _default(slot: Slot) -> str:
    match slot.default:
        case _ if slot.is_required:
            return "required"
        case None | () | "":
            return ""
        case bool():
            return f"`{str(slot.default).lower()}`"
        case timedelta():
            return f"`{isodate.duration_isoformat(slot.default)}`"
    return f"`{slot.default}`"
