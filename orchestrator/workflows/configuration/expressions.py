"""A workflow's expressions, and what each of them reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from orchestrator.actions.http.json_queries import parse_query
from orchestrator.model.fields import Fields
from orchestrator.model.problems import Refusal, counted, quoted
from orchestrator.workflows.configuration.interpreter import INTERPRETER, Values, is_false, names_in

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
        try:
            return INTERPRETER.visit(self.tree, Values(values))
        except (JMESPathError, AttributeError, TypeError, ValueError, ArithmeticError) as error:
            raise Refusal(f"{quoted(self.text)} has no value: {str(error)[:300]}") from None

    def holds_in(self, values: Fields) -> bool:
        return not is_false(self.value_in(values))


@lru_cache(maxsize=4096)
def compile_expression(text: str) -> Expression:
    """Raises a ValueError whose text completes a sentence that starts with the expression."""
    tree, reads = parse_query(text, "fields.Customer, read.Total > `2000` or states.paid == 'failed'"), set[Read]()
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


def fields_measured(tree: Any) -> Iterator[str]:
    """Yields each field whose `length` is taken without first making it a list."""
    for child in (each for each in tree["children"] if isinstance(each, dict)):
        if tree.get("value") == "length" and (names := names_in(child))[:1] == [FIELDS] and names[1:]:
            yield ".".join(names)
        yield from fields_measured(child)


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


def _check_arguments(function: str, count: int) -> None:
    wanted = Functions.FUNCTION_TABLE[function]["signature"]
    if count < len(wanted) or (count > len(wanted) and not wanted[-1].get("variadic")):
        raise ValueError(f"gives {function} {counted(count, 'argument')}, but it takes {len(wanted)}")
