"""JMESPath, with guards against the mistakes that would silently give a wrong answer."""

from collections.abc import Callable, Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult
from jmespath.visitor import TreeInterpreter

from orchestrator.model.problems import hint

_DEPTH_LIMIT = 128
_TOO_DEEP = f"is nested or chained more than {_DEPTH_LIMIT} deep"
_CHAINS = ("subexpression", "index_expression", "pipe")
_PROJECTIONS = ("projection", "filter_projection", "flatten")


def parse_query(expression: str, examples: str) -> Any:
    """Returns the expression's tree, or raises a ValueError that completes a sentence about it."""
    try:
        tree = jmespath.compile(expression).parsed
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except JMESPathError:
        raise ValueError(f"is not a JMESPath expression such as {examples}") from None
    for node in _nodes(tree):
        _check(node)
    return tree


def compile_query(expression: str) -> Callable[[Any], Any]:
    tree, interpreter = parse_query(expression, "job.id, state == 'DONE' or code == `8`"), TreeInterpreter()

    def search(document: Any) -> Any:
        try:
            return None if document is None else interpreter.visit(tree, document)
        except (JMESPathError, TypeError):
            return None

    return search


def _nodes(node: Any, depth: int = 0) -> Iterator[Any]:
    if depth > _DEPTH_LIMIT:
        raise ValueError(_TOO_DEEP)
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child, depth + 1)


def _check(node: Any) -> None:
    known = Functions.FUNCTION_TABLE
    if node["type"] == "function_expression" and node["value"] not in known:
        raise ValueError(f"calls {node['value']}, which JMESPath does not have{hint(node['value'], known)}")
    if (
        node["type"] == "comparator"
        and node["children"][1]["type"] == "field"
        and node["children"][0]["type"] != "literal"
    ):
        # Both state == "DONE" and ok == true compare with a field, and hold whenever neither field is there.
        name = node["children"][1]["value"]
        meant = f"`{name}`" if name in ("true", "false", "null") else f"'{name}'"
        raise ValueError(f"compares with a field named {name}; write {meant} for the value, or @.{name} for the field")


def ends_in_nothing(expression: str, document: Any) -> bool:
    """Whether the expression leads to an empty list or ends in a null, without meeting a missing name."""
    for step in _steps(jmespath.compile(expression).parsed):
        if document == []:
            return True
        wanted = dict if step["type"] == "field" else list
        if not isinstance(document, wanted) or (wanted is dict and step["value"] not in document):
            return False
        if step["type"] in ("projection", "filter_projection") and _drops_items(step, document):
            return False
        document = _apply(step, document)
    return document in (None, [])


def _steps(node: Any) -> Iterator[Any]:
    if node["type"] in _CHAINS:
        for child in node["children"]:
            yield from _steps(child)
    elif node["type"] in _PROJECTIONS:
        yield from _steps(node["children"][0])
        yield node | {"children": [{"type": "identity", "children": []}, *node["children"][1:]]}
    elif node["type"] not in ("identity", "current"):
        yield node


def _drops_items(projection: Any, items: Any) -> bool:
    identity, _, *condition = projection["children"]
    whole_items = _apply(projection | {"children": [identity, identity, *condition]}, items)
    return bool(whole_items) and not _apply(projection, items)


def _apply(step: Any, document: Any) -> Any:
    try:
        return ParsedResult("", step).search(document)
    except (JMESPathError, TypeError):
        return False
