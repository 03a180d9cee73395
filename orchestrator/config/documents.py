"""Joins a configuration file and all that it includes into one tree, with its variables expanded."""

import glob
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from lxml import etree

from orchestrator.config.nodes import XmlNode, node_of
from orchestrator.config.sources import Sources, beside
from orchestrator.config.variables import Variables
from orchestrator.model.markup import BadXml, local_name, parse_xml
from orchestrator.model.problems import Position, Problems, Refusal, quoted

ROOT = "BatchOrchestration"
_PART = "Orchestration"


@dataclass(frozen=True, slots=True)
class Part:
    """An orchestration, left unread until it is known to have changed."""

    file: str
    line: int
    text: bytes
    element: etree._Element


@dataclass(frozen=True)
class ConfigDocument:
    root: XmlNode
    """The root element without its orchestrations."""
    parts: list[Part]
    variables: Variables
    variables_text: str


def load_document(sources: Sources, problems: Problems) -> ConfigDocument | None:
    parts: list[Part] = []
    root = _read(sources.root, Position(sources.root, 1), sources, parts, problems)
    if root is None:
        return None
    if root.name != ROOT:
        problems.error(root.at, f"the root element is <{root.name}>; it must be <{ROOT}>")
        return None
    seen = {os.path.normpath(sources.root)}
    variables_among = lru_cache(1)(lambda _count: Variables.declared_in(root.named("Variable"), sources, problems))
    # The list grows as files are read, so the includes of included files are reached too.
    for node in root.children:
        if node.name != "Include":
            continue
        for path in _included_paths(node, partial(variables_among, len(root.children)), sources, problems):
            if os.path.normpath(path) not in seen:
                seen.add(os.path.normpath(path))
                if included := _read(path, node.at, sources, parts, problems):
                    root.children.extend(_contents(included, root, problems))
    variables = Variables.declared_in(root.named("Variable"), sources, problems)
    text = repr(variables)
    variables.expand_tree(root, problems)
    return ConfigDocument(root, parts, variables, text)


def _read(path: str, asked_at: Position, sources: Sources, parts: list[Part], problems: Problems) -> XmlNode | None:
    try:
        top = parse_xml(sources.file(path))
    except Refusal as refusal:
        problems.error(asked_at, str(refusal))
        return None
    except BadXml as error:
        problems.error(Position(path, error.line), str(error))
        return None
    if local_name(top.tag) == _PART and path != sources.root:
        parts.append(_part(top, path))
        return None
    own = list(top.iterchildren(f"{{*}}{_PART}")) if local_name(top.tag) == ROOT else []
    for element in own:
        parts.append(_part(element, path))
        if stray := (element.tail or "").strip():
            problems.error(Position(path, parts[-1].line), f"stray text {quoted(stray)} after this element; remove it")
    return node_of(top, path, problems, leaving_out=set(own))


def _part(element: etree._Element, file: str) -> Part:
    return Part(file, element.sourceline or 1, etree.tostring(element, with_tail=False), element)


def _included_paths(
    include: XmlNode, variables: Callable[[], Variables], sources: Sources, problems: Problems
) -> list[str]:
    try:
        path = include.text
        if "${" in path:
            path = variables().expand(path)
    except Refusal as refusal:
        problems.error(include.at, str(refusal))
        return []
    if not glob.has_magic(path):
        return [beside(include.at.file, path)] if path else []
    paths = sources.matches(beside(glob.escape(include.at.file), path))
    if not paths:
        problems.warn(include.at, f'no file matches "{path}"')
    return paths


def _contents(included: XmlNode, root: XmlNode, problems: Problems) -> list[XmlNode]:
    if included.name != ROOT:
        return [included]
    for name, value in included.attributes.items():
        if root.attributes.get(name) != value:
            problems.error(included.at, f"{name} differs from the main file's, which holds for all; set it there alone")
    return included.children
