"""A workflow's expressions, and what each of them reads."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from orchestrator.actions.http.json_queries import parse_query
from orchestrator.model.fields import Fields
from orchestrator.model.problems import Refusal, counted, quoted
from orchestrator.workflows.configuration.interpreter import INTERPRETER, Values, for_every_item, holds, names_in

FIELDS, STATES, ITEM = OWN_NAMES = ("fields", "states", "item")

Read = tuple[str, ...]
"""The names along which an expression reads, as in `("read", "Kwh")` for `read[].Kwh`."""

_CHAINS = ("subexpression", "index_expression", "pipe", "flatten", "projection")
_TRANSPARENT = ("current", "identity", "index", "slice")


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Any
    reads: frozenset[Read]

    @property
    def roots(self) -> set[str]:
        return {read[0] for read in self.reads}

    def value_in(self, values: Fields) -> Any:
        """Raises a Refusal if the values do not suit it."""
        with self._refusing():
            return INTERPRETER.visit(self.tree, Values(values))

    def holds_in(self, values: Fields) -> bool:
        value = self.value_in(values)
        with self._refusing():
            return holds(value)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (JMESPathError, AttributeError, TypeError, ValueError, ArithmeticError) as error:
            raise Refusal(f"{quoted(self.text)} has no value: {str(error)[:300]}") from None

    def of_every_item(self) -> "Expression":
        """The same list, but one from which no item is left out for lack of a value."""
        return replace(self, tree=for_every_item(self.tree))

    def for_one_step(self) -> "Expression":
        """A copy for the items of one step, which works out only once whatever does not read `item`."""
        return replace(self, tree=_sharing(self.tree))


@lru_cache(maxsize=4096)
def compile_expression(text: str) -> Expression:
    """Raises a ValueError whose text completes a sentence that starts with the expression."""
    examples = "fields.Customer, read.Total > `2000` or states.paid == 'failed'"
    if bare := re.search(r"[<>=]\s*(-?\d[\d.]*)", text):
        examples = f"a > `{bare[1]}`, with the number in backticks"
    tree, reads = parse_query(text, examples), set[Read]()
    _check_literals(tree)
    if (last := _follow(tree, (), reads)) is not None:
        reads.add(last)
    if () in reads:
        raise ValueError(f"reads everything at once; begin with the name of a step, or with {FIELDS} or {STATES}")
    return Expression(text, tree, frozenset(reads))


def literals_compared(tree: Any) -> Iterator[tuple[Read, Any]]:
    """Yields what is compared with a literal, as in `states.paid == 'failed'`, with that literal."""
    if tree["type"] == "comparator":
        for one, other in (tree["children"], tree["children"][::-1]):
            if other["type"] == "literal" and (read := _follow(one, (), set())):
                yield read, other["value"]
    elif tree["type"] in ("and_expression", "or_expression", "not_expression"):
        for child in tree["children"]:
            yield from literals_compared(child)


def fields_taken_for_lists(tree: Any) -> Iterator[tuple[str, str]]:
    """Yields `length` and `contains`, each with a field that it is given without first making that a list."""
    is_either = tree["type"] == "function_expression" and tree["value"] in ("length", "contains")
    if is_either and (names := names_in(tree["children"][0]))[:1] == [FIELDS] and names[1:]:
        yield tree["value"], ".".join(names)
    for child in (each for each in tree["children"] if isinstance(each, dict)):
        yield from fields_taken_for_lists(child)


def _follow(node: Any, start: Read | None, reads: set[Read]) -> Read | None:
    """Returns where the node's value lies, if names alone tell that. What else it reads goes into `reads`."""
    kind, children = node["type"], node["children"]
    if kind == "field":
        return None if start is None else (*start, node["value"])
    if kind in _TRANSPARENT:
        return start
    if kind in _CHAINS:
        if kind != "pipe" and children[0]["type"] == "not_expression":
            raise ValueError("negates only the first name, and so is always null; write it as !(step.Name)")
        for child in children:
            start = _follow(child, start, reads)
        return start
    if kind == "filter_projection":
        start = _follow(children[0], start, reads)
        reads.update(each for each in [_follow(children[2], start, reads)] if each is not None)
        return _follow(children[1], start, reads)
    if kind == "function_expression":
        _check_arguments(node["value"], len(children))
    of_this_value = {"value_projection": children[:1], "expref": []}.get(kind, children)
    reads.update(each for child in of_this_value if (each := _follow(child, start, reads)) is not None)
    return None


def _sharing(node: Any) -> Any:
    kind, reads = node["type"], set[Read]()
    if kind == "expref" or kind in _TRANSPARENT or names_in(node):
        return node
    reads.add(_follow(node, (), reads) or ("",))
    if all(read and read[0] != ITEM for read in reads) and kind != "key_val_pair":
        return {"type": "once", "children": [node], "value": []}
    # In a chain or a projection, the later parts are given the value of the first, and not the step's values.
    own = 1 if kind in (*_CHAINS, "filter_projection", "value_projection") else len(node["children"])
    return node | {"children": [*map(_sharing, node["children"][:own]), *node["children"][own:]]}


def _check_literals(node: Any) -> None:
    if node["type"] == "literal":
        try:
            json.dumps(node["value"], allow_nan=False, ensure_ascii=False).encode()
        except ValueError:
            raise ValueError("has a literal that JSON cannot carry") from None
    for child in (each for each in node["children"] if isinstance(each, dict)):
        _check_literals(child)


def _check_arguments(function: str, count: int) -> None:
    wanted = Functions.FUNCTION_TABLE[function]["signature"]
    if count < len(wanted) or (count > len(wanted) and not wanted[-1].get("variadic")):
        raise ValueError(f"gives {function} {counted(count, 'argument')}, but it takes {len(wanted)}")
