"""Joins a configuration file and all that it includes into one tree, with its variables expanded."""

import glob
import os

from orchestrator.config.nodes import Node, parse_nodes
from orchestrator.config.sources import Sources, beside
from orchestrator.config.variables import Variables
from orchestrator.model.problems import Position, Problems, Refusal

ROOT = "BatchOrchestration"


def load_document(sources: Sources, problems: Problems) -> Node | None:
    root = _read(sources.root, Position(sources.root, 1), sources, problems)
    if root is None:
        return None
    if root.name != ROOT:
        problems.error(root.at, f"the root element is <{root.name}>; it must be <{ROOT}>")
        return None
    seen = {os.path.normpath(sources.root)}
    # The list grows as files are read, so the includes of included files are reached too.
    for node in root.children:
        if node.name != "Include":
            continue
        for path in _included_paths(node, root, sources, problems):
            if os.path.normpath(path) not in seen:
                seen.add(os.path.normpath(path))
                if included := _read(path, node.at, sources, problems):
                    root.children.extend(_contents(included, root, problems))
    Variables.declared_in(root.named("Variable"), sources, problems).expand_tree(root, problems)
    return root


def _read(path: str, asked_at: Position, sources: Sources, problems: Problems) -> Node | None:
    try:
        return parse_nodes(path, sources.file(path), problems)
    except Refusal as refusal:
        problems.error(asked_at, str(refusal))
        return None


def _included_paths(include: Node, root: Node, sources: Sources, problems: Problems) -> list[str]:
    try:
        path = include.text
        if "${" in path:
            path = Variables.declared_in(root.named("Variable"), sources, problems).expand(path)
    except Refusal as refusal:
        problems.error(include.at, str(refusal))
        return []
    if not glob.has_magic(path):
        return [beside(include.at.file, path)] if path else []
    paths = sources.matches(beside(glob.escape(include.at.file), path))
    if not paths:
        problems.warn(include.at, f'no file matches "{path}"')
    return paths


def _contents(included: Node, root: Node, problems: Problems) -> list[Node]:
    if included.name != ROOT:
        return [included]
    for name, value in included.attributes.items():
        if root.attributes.get(name) != value:
            problems.error(included.at, f"{name} differs from the main file's, which holds for all; set it there alone")
    return included.children
