"""Turns a tree of paths into the objects that zeep renders, with a marker in the place of each value."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from zeep import xsd
from zeep.xsd.elements.indicators import Indicator

from orchestrator.actions.soap.lexical import builtin_name
from orchestrator.model.problems import hint

_TEXT = "_value_1"


class Filling(Enum):
    VALUE = auto()
    NIL = auto()
    UNSEEN_TREE = auto()
    """A structure that only a Request will show, so that a check can say nothing of its inside."""


@dataclass(slots=True)
class Hole:
    number: int
    filling: Filling
    builtin: str = "string"
    is_attribute: bool = False

    @property
    def marker(self) -> str:
        return f"\ue000{self.number}\ue001"


class _Verbatim(xsd.AnySimpleType):
    """Takes the place of a simple type in our own copy of the WSDL, so that zeep writes a marker as it is."""

    def __init__(self, original: Any) -> None:
        super().__init__(original.qname)  # type: ignore[no-untyped-call]
        self.builtin = builtin_name(original)

    @property
    def accepted_types(self) -> list[type]:
        return [str]

    def xmlvalue(self, value: str) -> str:
        return value


class Arguments:
    """Builds what it can. `mistakes` has the rest, each with the number of a hole that it concerns."""

    def __init__(self) -> None:
        self.mistakes: list[tuple[int, str]] = []

    def of_element(self, element: Any, tree: Any) -> Any:
        if element.accepts_multiple:
            items = tree if isinstance(tree, list) else [tree]
            if element.max_occurs != "unbounded" and len(items) > element.max_occurs:
                return self._mistake(items[-1], f"passes the {element.max_occurs} that {element.name} may have")
            built = [self._of_item(element, item) for item in items]
            return xsd.SkipValue if any(item is xsd.SkipValue for item in built) else built
        if isinstance(tree, list) and not _item_of(element):
            if len(tree) > 1:
                return self._mistake(tree[1], f"has several values, but {element.name} takes one")
            tree = tree[0]
        return self._of_item(element, tree)

    def of_children(self, holder: Any, name: str, tree: dict[str, Any]) -> dict[str, Any]:
        elements = dict(holder.elements)
        attributes = {f"@{each.name}": (key, each) for key, each in getattr(holder, "attributes", ()) if each.name}
        values = {}
        for written, subtree in tree.items():
            key = _TEXT if written == "#text" else written
            if key in elements:
                values[key] = self.of_element(elements[key], subtree)
            elif found := attributes.get(key) or attributes.get(f"@{key}"):
                values[found[0]] = self._of_attribute(found[1], subtree)
            else:
                self._mistake(subtree, f'has "{key}", which is not in {name}{hint(key, [*elements, *attributes])}')
        return values

    def _of_item(self, element: Any, tree: Any) -> Any:
        if isinstance(tree, Hole) and tree.filling is Filling.UNSEEN_TREE:
            return xsd.SkipValue
        if isinstance(element, Indicator):
            if not isinstance(tree, dict):
                return self._mistake(tree, f"is a group; name one of {', '.join(dict(element.elements))}")
            return self.of_children(element, "this group", tree)
        is_wildcard = isinstance(element, xsd.Any)
        if is_wildcard and element.restrict is None:
            return self._mistake(tree, "goes where the WSDL allows any element, and so describes none")
        if isinstance(tree, Hole) and tree.filling is Filling.NIL:
            if is_wildcard or not element.nillable:
                return self._mistake(tree, f"is nil, which {element.name or 'this list'} may not be")
            return xsd.Nil
        slot = "restrict" if is_wildcard else "type"
        kind = getattr(element, slot)
        if isinstance(kind, xsd.ComplexType):
            return self._of_structure(kind, str(element.name or kind.name), tree)
        return self._of_simple(element, slot, tree)

    def _of_structure(self, kind: Any, name: str, tree: Any) -> Any:
        if kind._array_type and (item := _only_child(kind)):
            items = self.of_element(item, tree)
            return items if items is xsd.SkipValue else kind(items)
        if not isinstance(tree, dict):
            if not isinstance(dict(kind.elements).get(_TEXT), xsd.Element):
                names = ", ".join(list(dict(kind.elements))[:12])
                return self._mistake(tree, f"gives {name} a value, but it is a structure; name its parts: {names}")
            tree = {_TEXT: tree}
        values = self.of_children(kind, name, tree)
        try:
            return kind(**values)
        except TypeError:
            return self._mistake(tree, f"is one of several in {name} that exclude each other: {', '.join(values)}")

    def _of_attribute(self, attribute: Any, tree: Any) -> Any:
        if isinstance(tree, Hole):
            if tree.filling is Filling.NIL:
                return None
            tree.is_attribute = True
        return self._of_simple(attribute, "type", tree)

    def _of_simple(self, holder: Any, slot: str, tree: Any) -> Any:
        if not isinstance(tree, Hole):
            return self._mistake(tree, f"goes inside {holder.name or 'an item'}, which takes one simple value")
        if not isinstance(getattr(holder, slot), _Verbatim):
            setattr(holder, slot, _Verbatim(getattr(holder, slot)))
        tree.builtin = getattr(holder, slot).builtin
        return tree.marker

    def _mistake(self, tree: Any, text: str) -> Any:
        while not isinstance(tree, Hole):
            tree = next(iter(tree.values())) if isinstance(tree, dict) else tree[0]
        self.mistakes.append((tree.number, text))
        return xsd.SkipValue


def _item_of(element: Any) -> Any:
    """The repeated child, if the element is a SOAP-encoded array."""
    kind = getattr(element, "type", None)
    return _only_child(kind) if isinstance(kind, xsd.ComplexType) and kind._array_type else None


def _only_child(kind: Any) -> Any:
    return kind.elements[0][1] if len(kind.elements) == 1 else None
