"""Writes the XSD and the reference tables from the declared elements."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from inspect import cleandoc

import isodate
from lxml import etree
from lxml.builder import ElementMaker

from orchestrator.config.elements import Element, Slot, SlotForm, slots_of
from orchestrator.config.values import ValueKind

_XS = "http://www.w3.org/2001/XMLSchema"
xs = ElementMaker(namespace=_XS, nsmap={"xs": _XS})


SlotsOf = Callable[[type[Element]], Sequence[Slot]]


def own_slots(element: type[Element]) -> Sequence[Slot]:
    """Without those of plugins, so that the generated files are the same on every host."""
    return (*slots_of(element, with_plugins=False), *(each for each in element.prepared_slots() if not each.plugin))


def as_xsd(name: str, root: type[Element], slots: SlotsOf = own_slots) -> str:
    """For completion in editors. It is loose about order, counts and values, which only `check` can judge."""
    names: dict[type[Element], str] = {}
    for number, element in enumerate(_reachable(name, root, slots)):
        # A plugin's class may be called like another.
        names[element] = element.__name__ + (f"_{number}" if element.__name__ in names.values() else "")
    types = [_complex_type(element, slots(element), names) for element in names]
    schema = xs.schema(xs.element(name=name, type=names[root]), *types)
    return etree.tostring(schema, pretty_print=True, xml_declaration=True, encoding="UTF-8").decode()


def as_markdown(name: str, root: type[Element]) -> str:
    sections = []
    elements = _reachable(name, root, own_slots)
    for element, tag in elements.items():
        rows = "\n".join(_row(slot, elements) for slot in own_slots(element))
        head = "| Setting | Value | Default | Meaning |\n|---|---|---|---|"
        sections.append(f"## {tag}\n\n{cleandoc(element.__doc__ or '')}\n\n{head}\n{rows}\n")
    return "\n".join(sections)


def _reachable(name: str, root: type[Element], slots: SlotsOf) -> dict[type[Element], str]:
    found: dict[type[Element], str] = {}

    def visit(element: type[Element], tag: str, parent: str) -> None:
        if element not in found:
            tag = vars(element).get("title", tag)
            found[element] = f"{tag} in {parent}" if tag in found.values() else tag
            for slot in slots(element):
                if not isinstance(slot.kind, ValueKind):
                    visit(slot.kind, slot.name, tag)

    visit(root, name, "")
    return found


def _complex_type(element: type[Element], slots: Sequence[Slot], names: dict[type[Element], str]) -> etree._Element:
    def declared(form: SlotForm, tag: str) -> Iterator[etree._Element]:
        return (_declaration(tag, slot, names) for slot in slots if slot.form is form)

    attributes, children = declared(SlotForm.ATTRIBUTE, "attribute"), list(declared(SlotForm.CHILD, "element"))
    has_text = any(slot.form is SlotForm.TEXT for slot in slots)
    if has_text and not children:
        return xs.complexType(xs.simpleContent(xs.extension(*attributes, base="xs:string")), name=names[element])
    content = [xs.choice(*children, minOccurs="0", maxOccurs="unbounded")] if children else []
    return xs.complexType(*content, *attributes, {"mixed": "true"} if has_text else {}, name=names[element])


def _declaration(tag: str, slot: Slot, names: dict[type[Element], str]) -> etree._Element:
    declaration = xs(tag, xs.annotation(xs.documentation(slot.doc)), name=slot.name)
    if not isinstance(slot.kind, ValueKind):
        declaration.set("type", names[slot.kind])
    elif slot.kind.choices:
        choices = xs.restriction(*(xs.enumeration(value=each) for each in slot.kind.choices), base="xs:string")
        any_text = xs.restriction(base="xs:string")
        declaration.append(xs.simpleType(xs.union(xs.simpleType(choices), xs.simpleType(any_text))))
    else:
        declaration.set("type", "xs:string")
    return declaration


def _row(slot: Slot, elements: dict[type[Element], str]) -> str:
    name = {SlotForm.ATTRIBUTE: f"`{slot.name}=`", SlotForm.CHILD: f"`<{slot.name}>`", SlotForm.TEXT: "its text"}[
        slot.form
    ]
    if isinstance(slot.kind, ValueKind):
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
