"""What a type in zeep's model holds, and which of it a message must have."""

from collections.abc import Iterator, Set
from typing import Any

from zeep import xsd
from zeep.xsd.elements.indicators import Group, Indicator

TEXT = "_value_1"
"""zeep's name for the text of an element that has attributes."""


def children_of(holder: Any) -> tuple[dict[str, Any], dict[str, tuple[str, Any]]]:
    """The elements by name, and the attributes by `@name`, each with the name that zeep knows it by."""
    attributes = {f"@{each.name}": (key, each) for key, each in getattr(holder, "attributes", ()) if each.name}
    return dict(holder.elements), attributes


def array_item(kind: Any) -> Any:
    """The repeated child, if the type is a SOAP-encoded array."""
    is_array = isinstance(kind, xsd.ComplexType) and kind._array_type and len(kind.elements) == 1
    return kind.elements[0][1] if is_array else None


def lacking(holder: Any, given: Set[str], values: dict[str, Any]) -> Iterator[list[str]]:
    """For each requirement that is not met, the names that would meet it.

    zeep accepts a missing choice, and insists on the members of an optional group that is left out.
    Those members are marked in `values`, so that it passes them over.
    """
    if isinstance(holder, Indicator):
        yield from _in_group(holder, given, values, is_needed=True)
        return
    for name, particle in holder.elements_nested:
        is_named = isinstance(particle, xsd.Element) or particle.accepts_multiple
        yield from _in_particle(name if is_named else None, particle, given, values)


def _in_particle(name: str | None, particle: Any, given: Set[str], values: dict[str, Any]) -> Iterator[list[str]]:
    if name is None:
        yield from _in_group(particle, given, values, is_needed=bool(particle.min_occurs))
    elif name in given:
        return
    elif isinstance(particle, xsd.Element):
        # Like zeep, a missing element is sent as nil where it may be, or with the WSDL's default.
        has_stand_in = not particle.accepts_multiple and (particle.nillable or particle.default is not None)
        if particle.min_occurs and not has_stand_in:
            yield [name]
    elif (
        isinstance(particle, Indicator) and particle.min_occurs and any(_in_group(particle, set(), {}, is_needed=True))
    ):
        yield [name]
    else:
        values[name] = xsd.SkipValue


def _in_group(group: Any, given: Set[str], values: dict[str, Any], *, is_needed: bool) -> Iterator[list[str]]:
    if isinstance(group, Group):
        group = group.child
    members = group.elements_nested
    used = [(name, each) for name, each in members if given & ({name} if name else dict(each.elements).keys())]
    if isinstance(group, xsd.Choice):
        for name, member in used:
            yield from _in_particle(name, member, given, values)
        if is_needed and not used:
            needs = [
                [name] if isinstance(each, xsd.Element) else next(_in_particle(name, each, set(), {}), None)
                for name, each in members
            ]
            if needs and all(needs):
                yield [name for names in needs for name in names or ()]
    elif used or is_needed:
        for name, member in members:
            yield from _in_particle(name, member, given, values)
    else:
        values.update({name: xsd.SkipValue for name, member in _outside_choices(group) if not member.is_optional})


def _outside_choices(group: Any) -> Iterator[tuple[str, Any]]:
    for name, member in (group.child if isinstance(group, Group) else group).elements_nested:
        if name:
            yield name, member
        elif not isinstance(member, xsd.Choice):
            yield from _outside_choices(member)
