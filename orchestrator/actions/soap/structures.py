"""What each complex type of zeep's model holds, with all that it inherits."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from zeep import xsd
from zeep.xsd.elements.indicators import Indicator
from zeep.xsd.types.builtins import default_types

from orchestrator.actions.soap.particles import Child, Group
from orchestrator.actions.soap.preparing import BASE_ATTRIBUTES
from orchestrator.model.problems import Refusal

_ARRAY_TYPE = "{http://schemas.xmlsoap.org/soap/encoding/}arrayType"
_ANY_TYPE = xsd.AnyType()


@dataclass(frozen=True)
class ContentModel:
    group: Group
    attributes: dict[str, Any] = field(default_factory=dict)
    """The attributes, keyed by `@name`."""
    text: Any = None
    """The simple type of the element's text, if the element has text."""
    item: Child | None = None
    """The repeated child, if the type is a SOAP-encoded array."""


class Structures:
    def __init__(self, schema: Any, abstract: Set[str]) -> None:
        self._schema = schema
        self._abstract = abstract
        self._contents: dict[Any, ContentModel] = {}

    def content_of(self, kind: Any) -> ContentModel:
        if (kind := _resolved(kind)) not in self._contents:
            self._contents[kind] = _content_of(kind)
        return self._contents[kind]

    def is_abstract(self, kind: Any) -> bool:
        return str(kind.qname) in self._abstract

    def subtypes_of(self, declared: Any) -> list[Any]:
        """The types that `xsi:type` may name in place of the declared type."""
        if is_any_type(declared):
            return [*(each for each in default_types.values() if each.qname), *self._concrete]
        return self._subtypes.get(_resolved(declared), []) if isinstance(declared, xsd.ComplexType) else []

    @cached_property
    def _concrete(self) -> list[Any]:
        named = (each for each in self._schema.types if isinstance(each, xsd.ComplexType) and each.qname)
        return [each for each in named if not self.is_abstract(each)]

    @cached_property
    def _subtypes(self) -> dict[Any, list[Any]]:
        subtypes: dict[Any, list[Any]] = {}
        for kind in self._concrete:
            for ancestor in _ancestry(kind):
                subtypes.setdefault(ancestor, []).append(kind)
        return subtypes


def is_any_type(kind: Any) -> bool:
    return type(kind) is xsd.AnyType


def child_for(element: Any) -> Child:
    kind = _ANY_TYPE if element.type is None else _resolved(element.type)
    occurs = element.min_occurs, _max_occurs(element)
    return Child(element.attr_name, *occurs, element.qname.text, kind, element.nillable, element.default)


def _resolved(kind: Any) -> Any:
    """The final copy of a type. Where types refer to each other, zeep leaves some references on an earlier copy."""
    return getattr(kind, "_resolved", None) or kind


def _max_occurs(particle: Any) -> int | None:
    return None if particle.max_occurs == "unbounded" else int(particle.max_occurs)


def _base_of(kind: Any) -> Any:
    """The made-up attribute that names the type's base, if it has one."""
    return next((each for each in kind._attributes_unwrapped if each.name in BASE_ATTRIBUTES.values()), None)


def _ancestry(kind: Any) -> list[Any]:
    """The type and its complex bases, nearest first."""
    ancestors: list[Any] = []
    while isinstance(kind := _resolved(kind), xsd.ComplexType) and kind not in ancestors:
        ancestors.append(kind)
        kind = getattr(_base_of(kind), "type", None)
    return ancestors


def _content_of(kind: Any) -> ContentModel:
    particles: list[Any] = []
    attributes: dict[str, Any] = {}
    text = None
    for ancestor in reversed(_ancestry(kind)):
        base, own = _base_of(ancestor), _particles_of(ancestor._element)
        is_extension = base is not None and base.name == BASE_ATTRIBUTES["extension"]
        particles = particles + own if is_extension else own or particles
        if base is not None and not isinstance(base.type, xsd.ComplexType):
            text = base.type if is_extension or not is_any_type(base.type) else None
        declared = (each for each in ancestor._attributes_unwrapped if each.name and each is not base)
        attributes |= {f"@{each.name}": each for each in declared}
    if len(particles) == 1 and any(particles[0] is each._element for each in _ancestry(kind)):
        particles = [_without_needless_group(particles[0])]
    try:
        group = _Naming().group(particles, set())
    except RecursionError:
        raise Refusal(f"a group in the WSDL's type {kind.name} contains itself; correct the WSDL") from None
    if (array := attributes.get("@arrayType")) and array.qname.text == _ARRAY_TYPE:
        return ContentModel(Group(), item=_array_item(group, array.array_type))
    return ContentModel(group, attributes, None if particles else text)


def _particles_of(top: Any) -> list[Any]:
    if top is None:
        return []
    is_plain = isinstance(top, xsd.Sequence | xsd.All) and (top.min_occurs, top.max_occurs) == (1, 1)
    return list(top) if is_plain else [top]


def _without_needless_group(top: Any) -> Any:
    """A type that only repeats a group of one element is a list of that element."""
    repeats_one = isinstance(top, xsd.Sequence | xsd.Choice) and top.max_occurs != 1 and len(top) == 1
    if not repeats_one or not isinstance(only := top[0], xsd.Element):
        return top
    least = top.min_occurs * (1 if isinstance(top, xsd.Choice) else only.min_occurs)
    return only.clone(None, least, top.max_occurs if only.max_occurs == 1 else "unbounded")


def _array_item(declared: Group, item_type: Any) -> Child:
    if len(elements := [each for each in declared.children.values() if each.tag]) == 1:
        return replace(elements[0], min_occurs=0, max_occurs=elements[0].max_occurs if elements[0].repeats else None)
    kind = _ANY_TYPE if item_type is None else _resolved(item_type)
    return Child("", 0, None, kind.name if isinstance(kind, xsd.ComplexType) else "item", kind, is_nillable=True)


class _Naming:
    """Turns zeep's particles into ours. A second `a` is `a__1`; what has no name is `_value_1` and so on."""

    def __init__(self) -> None:
        self._tags: dict[str, str | None] = {}

    def group(self, particles: Iterable[Any], taken: set[str], *, is_choice: bool = False) -> Group:
        """Builds a group. `taken` has the names that can precede it in a message, and gains the group's own names."""
        unnamed, before, members = (f"_value_{number}" for number in count(1)), frozenset(taken), []
        for particle in particles:
            if getattr(particle, "max_occurs", 1) != 0:
                seen = set(before) if is_choice else taken
                members.append(self._member(particle, seen, unnamed))
                taken |= seen
        return Group(tuple(members), is_choice)

    def _member(self, particle: Any, taken: set[str], unnamed: Iterator[str]) -> Child | Group:
        # .NET's data sets refer to xs:schema itself, which is no element to zeep.
        if not isinstance(particle, xsd.Element | Indicator):
            return Child(next(unnamed))
        if isinstance(particle, xsd.Element):
            return self._named(child_for(particle), taken)
        inner: Any = [particle.child] if isinstance(particle, xsd.Group) else particle
        is_choice = isinstance(particle, xsd.Choice)
        if particle.max_occurs == 1:
            return replace(self.group(inner, taken, is_choice=is_choice), is_optional=not particle.min_occurs)
        group = _Naming().group(inner, set(), is_choice=is_choice)
        return self._named(Child(next(unnamed), particle.min_occurs, _max_occurs(particle), group=group), taken)

    def _named(self, child: Child, taken: set[str]) -> Child:
        name, number = child.name, 0
        # Two branches of a choice share a name only for the same element.
        while name in taken or (name in self._tags and (child.group or self._tags[name] != child.tag)):
            number += 1
            name = f"{child.name}__{number}"
        taken.add(name)
        self._tags[name] = child.tag
        return replace(child, name=name)
