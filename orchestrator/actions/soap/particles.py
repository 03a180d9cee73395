"""The children that a type allows, and which of them a message with certain names has or lacks."""

from collections.abc import Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Child:
    """What one step of a path names: an element, a group that repeats, or a wildcard (`xs:any`)."""

    name: str
    min_occurs: int = 1
    max_occurs: int | None = 1
    """None means unbounded."""
    tag: str | None = None
    kind: Any = None
    """An element's type, in zeep's model."""
    is_nillable: bool = False
    default: str | None = None
    group: "Group | None" = None

    @property
    def repeats(self) -> bool:
        return self.max_occurs != 1

    @property
    def is_wildcard(self) -> bool:
        return self.tag is None and self.group is None


@dataclass(frozen=True)
class Group:
    """A sequence or a choice. Children that can appear in the same message have different names."""

    members: tuple["Child | Group", ...] = ()
    is_choice: bool = False
    is_optional: bool = False

    @cached_property
    def children(self) -> dict[str, Child]:
        found: dict[str, Child] = {}
        for member in self.members:
            for name, child in member.children.items() if isinstance(member, Group) else [(member.name, member)]:
                if name not in found or found[name].is_wildcard:
                    found[name] = child
        return found

    @cached_property
    def may_be_empty(self) -> bool:
        return not lay_out(self, frozenset()).lacking


@dataclass
class Arrangement:
    children: list[Child] = field(default_factory=list)
    """The children in message order. A required child that was not given is sent with its default, or as nil."""
    lacking: list[list[str]] = field(default_factory=list)
    """For each requirement that is not met, the names that would meet it."""

    @property
    def names(self) -> set[str]:
        return {child.name for child in self.children}


def lay_out(particle: Child | Group, given: Set[str]) -> Arrangement:
    """Arranges the given names. A name that is missing from the result belongs to another branch of a choice."""
    if isinstance(particle, Child):
        return _of_child(particle, given)
    if particle.is_optional and given.isdisjoint(particle.children):
        return Arrangement()
    if particle.is_choice:
        return _of_choice(particle, given)
    layout = Arrangement()
    for member in particle.members:
        inner = lay_out(member, given)
        layout.children += inner.children
        layout.lacking += inner.lacking
    return layout


def _of_child(child: Child, given: Set[str]) -> Arrangement:
    if child.is_wildcard:
        return Arrangement()
    if child.name in given:
        return Arrangement([child])
    if not child.min_occurs or (child.group and child.group.may_be_empty):
        return Arrangement()
    has_stand_in = not child.repeats and (child.is_nillable or child.default is not None)
    return Arrangement([child]) if has_stand_in else Arrangement(lacking=[[child.name]])


def _of_choice(choice: Group, given: Set[str]) -> Arrangement:
    def rank(layout: Arrangement) -> tuple[int, int, int]:
        return -len(layout.names.intersection(given)), len(layout.lacking), len(layout.children)

    # A branch is never chosen just because its element has a default or may be nil.
    layouts = [
        Arrangement(lacking=[[each.name]])
        if isinstance(each, Child) and each.tag and each.name not in given
        else lay_out(each, given)
        for each in choice.members
    ]
    best = min(layouts, key=rank, default=Arrangement())
    if best.lacking and given.isdisjoint(choice.children):
        return Arrangement(lacking=[list(dict.fromkeys(name for layout in layouts for name in layout.lacking[0]))])
    return best
