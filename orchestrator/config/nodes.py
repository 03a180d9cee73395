"""A configuration file as a plain tree that remembers where each element stood."""

from collections.abc import Container
from dataclasses import dataclass, field

from lxml import etree

from orchestrator.model.markup import is_nil, local_name, own_attributes, value_of
from orchestrator.model.problems import Position, Problems, quoted


@dataclass(slots=True)
class XmlNode:
    name: str
    at: Position
    text: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["XmlNode"] = field(default_factory=list)
    is_nil: bool = False
    is_broken: bool = False
    """A problem with its text or attributes is already reported, so their values mean nothing."""
    supplied: frozenset[str] = frozenset()
    """The names of the attributes and children that a preset has added."""

    def named(self, name: str) -> list["XmlNode"]:
        return [child for child in self.children if child.name == name]


def node_of(element: etree._Element, file: str, problems: Problems, leaving_out: Container[object] = ()) -> XmlNode:
    attributes = {name: value.strip() for name, value in own_attributes(element).items()}
    node = XmlNode(local_name(element.tag), Position(file, element.sourceline or 1), value_of(element), attributes)
    node.is_nil = is_nil(element)
    for child in element:
        if child in leaving_out:
            continue
        node.children.append(node_of(child, file, problems))
        if stray := (child.tail or "").strip():
            problems.error(node.children[-1].at, f"stray text {quoted(stray)} after this element; remove it")
    return node
