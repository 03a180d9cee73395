"""Turns a tree of paths into the objects that zeep renders, with a marker in the place of each value."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from zeep import xsd
from zeep.xsd.elements.indicators import Indicator
from zeep.xsd.types.builtins import default_types

from orchestrator.actions.paths import Path, show_path
from orchestrator.actions.soap.particles import TEXT, array_item, children_of, lacking
from orchestrator.actions.soap.simple_types import SimpleTypes, Writer
from orchestrator.model.problems import hint, nearest

XSI_TYPE = "@xsi:type"


class Filling(Enum):
    VALUE = auto()
    NIL = auto()
    UNSEEN = auto()
    """A structure or a type that only a Request will show, so that a check can say nothing of it."""


@dataclass(slots=True)
class Hole:
    number: int
    filling: Filling | str
    """Text is the name of a type, for `@xsi:type`."""
    write: Writer = str
    is_attribute: bool = False
    is_written: bool = True

    @property
    def marker(self) -> str:
        return f"\ue000{self.number}\ue001"


class Verbatim(xsd.AnySimpleType):
    """Takes the place of a simple type in our own copy of the WSDL, so that zeep writes a marker as it is."""

    def __init__(self, original: Any) -> None:
        super().__init__(original.qname)  # type: ignore[no-untyped-call]
        self.original = original

    @property
    def accepted_types(self) -> list[type]:
        return [str]

    def xmlvalue(self, value: str) -> str:
        return value


class Arguments:
    """Builds what it can. `mistakes` has the rest, each with the number of the hole that it concerns, if any."""

    def __init__(self, schema: Any, types: SimpleTypes) -> None:
        self.mistakes: list[tuple[int | None, str]] = []
        self._schema = schema
        self._types = types

    def of_element(self, element: Any, tree: Any, path: Path) -> Any:
        if element.accepts_multiple:
            items = tree if isinstance(tree, list) else [tree]
            if element.max_occurs != "unbounded" and len(items) > element.max_occurs:
                return self._mistake(items[-1], f"passes the {element.max_occurs} that {show_path(path)} may have")
            built = [self._of_item(element, item, (*path, number)) for number, item in enumerate(items, 1)]
            return xsd.SkipValue if any(item is xsd.SkipValue for item in built) else built
        if isinstance(tree, list) and not array_item(getattr(element, "type", None)):
            if len(tree) > 1:
                return self._mistake(tree[1], f"has several values, but {show_path(path)} takes one")
            tree = tree[0]
        return self._of_item(element, tree, path)

    def of_children(
        self, holder: Any, name: str, tree: dict[str, Any], path: Path, *, all_optional: bool = False
    ) -> Any:
        elements, attributes = children_of(holder)
        values, meant = {}, set()
        for written, subtree in tree.items():
            key = TEXT if written == "#text" else written
            if key in elements:
                values[key] = self.of_element(elements[key], subtree, (*path, written))
            elif found := attributes.get(key) or attributes.get(f"@{key}"):
                values[found[0]] = self._of_attribute(found[1], subtree, (*path, written))
            else:
                meant.add(nearest(key, elements) or "")
                self._mistake(subtree, f'has "{key}", which is not in {name}{hint(key, [*elements, *attributes])}')
        if not all_optional:
            given = values.keys() | meant
            required = [[label] for label, (key, each) in attributes.items() if each.required and key not in given]
            for names in [*lacking(holder, given, values), *required]:
                wanted = " or ".join(f'"{show_path((*path, each))}"' for each in names)
                self.mistakes.append((None, f"the WSDL requires {wanted}; add a parameter of that name"))
        return values

    def _of_item(self, element: Any, tree: Any, path: Path) -> Any:
        if isinstance(tree, Hole) and tree.filling is Filling.UNSEEN:
            return xsd.SkipValue
        if isinstance(element, Indicator):
            if not isinstance(tree, dict):
                return self._mistake(tree, f"is a group; name one of {', '.join(dict(element.elements))}")
            return self.of_children(element, "this group", tree, path)
        is_wildcard = isinstance(element, xsd.Any)
        if is_wildcard and element.restrict is None:
            return self._mistake(tree, "goes where the WSDL allows any element, and so describes none")
        if isinstance(tree, Hole) and tree.filling is Filling.NIL:
            if is_wildcard or not element.nillable:
                return self._mistake(tree, f"is nil, which {show_path(path)} may not be")
            return xsd.Nil
        slot = "restrict" if is_wildcard else "type"
        kind = getattr(element, slot)
        if isinstance(tree, dict) and XSI_TYPE in tree:
            return self._of_named_type(kind, tree, path)
        if isinstance(kind, xsd.ComplexType):
            return self._of_structure(kind, tree, path)
        if isinstance(tree, dict) and tree.keys() == {"#text"}:
            tree = tree["#text"]
        # An element of xsd:anyType keeps its type, since it may take a structure in another message.
        return self._of_simple(element, slot, tree, path, replaces=type(kind) is not xsd.AnyType)

    def _of_named_type(self, declared: Any, tree: dict[str, Any], path: Path) -> Any:
        hole, rest = tree[XSI_TYPE], {name: each for name, each in tree.items() if name != XSI_TYPE}
        if not isinstance(hole, Hole) or not isinstance(hole.filling, str):
            return self._skip(tree)
        known = {each.qname.localname: each for each in self.subtypes_of(declared)}
        if (kind := known.get(hole.filling.rpartition("}")[2].rpartition(":")[2])) is None:
            return self._mistake(hole, f"names a type that {show_path(path)} cannot have{hint(hole.filling, known)}")
        if isinstance(kind, xsd.ComplexType):
            value = self._of_structure(kind, rest, path)
        elif isinstance(inner := rest.get("#text"), Hole):
            inner.write, value, kind = self._types.writer_for(kind), inner.marker, Verbatim(kind)
        else:
            return self._mistake(hole, f'needs its value; add a parameter named "{show_path((*path, "#text"))}"')
        return xsd.AnyObject(kind, value) if type(declared) is xsd.AnyType and value is not xsd.SkipValue else value

    def subtypes_of(self, declared: Any) -> Iterator[Any]:
        if type(declared) is xsd.AnyType:
            yield from (each for each in default_types.values() if each.qname)
        for kind in self._schema.types:
            if isinstance(kind, xsd.ComplexType) and kind.qname and str(kind.qname) not in self._types.abstract:
                bases = {getattr(getattr(each, "_xsd_type", None), "qname", None) for each in kind.accepted_types}
                if type(declared) is xsd.AnyType or (declared.qname and declared.qname in bases):
                    yield kind

    def _of_structure(self, kind: Any, tree: Any, path: Path) -> Any:
        name = str(next((step for step in reversed(path) if isinstance(step, str)), "the message"))
        if item := array_item(kind):
            items = self.of_element(item, tree, path)
            return items if items is xsd.SkipValue else kind(items)
        if str(kind.qname) in self._types.abstract:
            choices = ", ".join(each.qname.localname for each in self.subtypes_of(kind))
            return self._mistake(tree, f'needs "{show_path((*path, XSI_TYPE))}" beside it, with one of: {choices}')
        if isinstance(tree, Hole) and not isinstance(dict(kind.elements).get(TEXT), xsd.Element):
            # An empty value asks for the element with nothing in it.
            tree.write, tree.is_written = _only_empty(name, kind), False
            tree = {}
        values = self.of_children(kind, name, tree if isinstance(tree, dict) else {TEXT: tree}, path)
        try:
            return kind(**values)
        except TypeError:
            return self._mistake(tree, f"is one of several in {name} that exclude each other: {', '.join(values)}")

    def _of_attribute(self, attribute: Any, tree: Any, path: Path) -> Any:
        if isinstance(tree, Hole):
            if tree.filling is Filling.NIL:
                return None
            tree.is_attribute = True
        return self._of_simple(attribute, "type", tree, path)

    def _of_simple(self, holder: Any, slot: str, tree: Any, path: Path, *, replaces: bool = True) -> Any:
        if not isinstance(tree, Hole):
            return self._mistake(tree, f"goes inside {show_path(path)}, which takes one simple value")
        kind = getattr(holder, slot)
        if replaces and not isinstance(kind, Verbatim):
            setattr(holder, slot, Verbatim(kind))
        tree.write = self._types.writer_for(getattr(kind, "original", kind))
        return tree.marker

    def _skip(self, tree: Any) -> Any:
        for hole in _holes(tree):
            hole.is_written = False
        return xsd.SkipValue

    def _mistake(self, tree: Any, text: str) -> Any:
        self.mistakes.append((next((hole.number for hole in _holes(tree)), None), text))
        return xsd.SkipValue


def _holes(tree: Any) -> Iterator[Hole]:
    if isinstance(tree, Hole):
        yield tree
    else:
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _holes(each)


def _only_empty(name: str, kind: Any) -> Writer:
    def write(text: str) -> str:
        if text:
            raise ValueError(
                f"{name} is a structure and takes no value; name its parts: {', '.join(dict(kind.elements))}"
            )
        return text

    return write
