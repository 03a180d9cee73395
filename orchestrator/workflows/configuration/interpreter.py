"""JMESPath that gives the same answer for a Request in XML as for one in JSON.

XML has only text, and cannot tell one value from a list of one. So text counts as a number or a truth value where one
is needed, and a single value counts as a list where one is needed. Arithmetic is decimal.
"""

import operator
import re
from collections.abc import Callable, Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

from jmespath.functions import Functions
from jmespath.visitor import Options, TreeInterpreter

from orchestrator.model.fields import as_text, to_json
from orchestrator.model.lists import as_list
from orchestrator.model.problems import quoted

_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,100}(\.[0-9]{1,100})?\s*")
_ORDERS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


class Values(dict[str, Any]):
    """What an expression starts from."""


def _check_may_lack(operand: Any, value: Any) -> None:
    """Were a missing amount simply not above its limit, an approval or an invoice would be skipped unseen."""
    states = value.get("states", {}) if isinstance(value, Values) else {}
    if not any(states.get(name) in ("skipped", "failed") for name in _first_names(operand)):
        if path := ".".join(names_in(operand)):
            raise ValueError(f"there is no {path} to compare; if it may be missing, begin with {path} &&")
        raise ValueError("one side of the comparison is null; if it may be, give it a value with ||")


def _first_names(node: Any) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    children = node["children"][:1] if node["type"] in ("subexpression", "projection") else node["children"]
    for child in (each for each in children if isinstance(each, dict)):
        yield from _first_names(child)


def holds(value: Any) -> bool:
    if (value := _text_of(value)) == "0" or (value == 0 and value is not False):
        # It is false in XML Schema, and true in JMESPath.
        raise ValueError("0 may mean true or false; compare it, as in == `true` or > `0`")
    return not is_false(value)


def for_every_item(node: Any) -> Any:
    """JMESPath leaves an item that lacks the value out of a list. This makes that an error in the list's own place."""
    if node["type"] == "or_expression":
        return node | {"children": [for_every_item(each) for each in node["children"]]}
    if node["type"] not in ("projection", "filter_projection"):
        return node
    source, value, *condition = node["children"]
    return node | {"children": [source, {"type": "required", "children": [value]}, *condition]}


def names_in(node: Any) -> list[str]:
    """Returns the names of a plain path such as `fields.Order.Total`, and none for anything else."""
    parts = node["children"] if node["type"] == "subexpression" else [node]
    return [each["value"] for each in parts] if all(each["type"] == "field" for each in parts) else []


def _is_number(value: Any) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def _text_of(value: Any) -> Any:
    """An element with attributes, such as an amount with its currency, stands for its text."""
    return value.get("#text", value) if isinstance(value, dict) else value


def _number_or_none(value: Any) -> int | Decimal | None:
    value = _text_of(value)
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value)):
        return Decimal(value) if match[1] else int(value)
    return value if _is_number(value) else None


def _number(value: Any) -> int | Decimal:
    if (number := _number_or_none(value)) is None:
        raise ValueError(f"{_shown(value)} is not a number")
    return number


def _truth(value: Any) -> bool | None:
    return {"true": True, "false": False}.get(value.strip().lower()) if isinstance(value, str) else None


def is_false(value: Any) -> bool:
    value = _text_of(value)
    return value is None or value is False or value in ("", [], {}) or _truth(value) is False


def _shown(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else to_json(value).decode()[:120]


def _items(value: Any) -> list[Any]:
    if value is None:
        raise ValueError("a list is needed where there is nothing")
    return as_list(value)


def _sort_keys(values: list[Any]) -> list[Any]:
    """Numbers if all of them are, or else texts."""
    values = [_text_of(each) for each in values]
    if all(isinstance(each, str) for each in values) and None in map(_number_or_none, values):
        return values
    return [_number(each) for each in values]


def _sorted(value: Any, by: Any = None) -> list[Any]:
    items = _items(value)
    keys = _sort_keys([by.visit(by.expression, each) for each in items] if by else items)
    return [item for _, item in sorted(zip(keys, items, strict=True), key=operator.itemgetter(0))]


def _total(value: Any) -> int | Decimal:
    return sum(map(_number, _items(value)))


def _equal(left: Any, right: Any) -> bool:
    left, right = _text_of(left), _text_of(right)
    if isinstance(left, str) != isinstance(right, str):
        text, other = (left, right) if isinstance(left, str) else (right, left)
        if isinstance(other, bool):
            return _truth(text) is other or text.strip() == str(int(other))
        return _is_number(other) and _number_or_none(text) == other
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _contains(subject: Any, sought: Any) -> bool:
    if isinstance(subject := _text_of(subject), str):
        return as_text(sought) in subject
    if isinstance(subject, dict):
        raise ValueError(f"contains needs a list or a text, and not {_shown(subject)}")
    return any(_equal(each, sought) for each in _items(subject))


_OWN_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _total,
    "avg": lambda value: Decimal(_total(value)) / len(_items(value)) if _items(value) else None,
    "abs": lambda value: abs(_number(value)),
    "ceil": lambda value: Decimal(_number(value)).to_integral_value(ROUND_CEILING),
    "floor": lambda value: Decimal(_number(value)).to_integral_value(ROUND_FLOOR),
    "contains": _contains,
    "to_number": _number_or_none,
    "to_string": lambda value: as_text(value) if isinstance(value, str | Decimal) else to_json(value).decode(),
    "sort": _sorted,
    "sort_by": _sorted,
    **dict.fromkeys(("min", "min_by"), lambda *given: next(iter(_sorted(*given)), None)),
    **dict.fromkeys(("max", "max_by"), lambda *given: next(reversed(_sorted(*given)), None)),
}


class _Functions(Functions):
    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        if own := _OWN_FUNCTIONS.get(function_name):
            return own(*resolved_args)
        if function_name == "type" and _is_number(resolved_args[0]):
            return "number"
        return super().call_function(function_name, resolved_args)


class _Interpreter(TreeInterpreter):
    def visit_literal(self, node: Any, value: Any) -> Any:
        return _exact(node["value"])

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        if node["value"] in ("sum", "avg", "min", "max"):
            node = node | {"children": [for_every_item(each) for each in node["children"]]}
        return super().visit_function_expression(node, value)

    def visit_required(self, node: Any, value: Any) -> Any:
        """An item that is itself null has failed or was skipped, and is meant to be left out."""
        if (found := self.visit(node["children"][0], value)) is None and value is not None:
            path = ".".join(names_in(node["children"][0])) or "value"
            raise ValueError(f"the item {_shown(value)} has no {path}; to leave such items out, write [?{path}]")
        return found

    def visit_once(self, node: Any, value: Any) -> Any:
        """A part that is the same for every item of a step."""
        if not (known := node["value"]):
            known.append(self.visit(node["children"][0], value))
        return known[0]

    def visit_comparator(self, node: Any, value: Any) -> Any:
        left, right = (self.visit(child, value) for child in node["children"])
        if node["value"] not in _ORDERS:
            return _equal(left, right) == (node["value"] == "eq")
        if left is not None and right is not None:
            return _ORDERS[node["value"]](*_sort_keys([left, right]))
        if value is not None:  # An item that is itself null has failed or was skipped.
            _check_may_lack(node["children"][left is not None], value)
        return None

    def _is_false(self, value: Any) -> bool:
        return is_false(value)

    def visit_not_expression(self, node: Any, value: Any) -> Any:
        return not holds(self.visit(node["children"][0], value))

    def visit_flatten(self, node: Any, value: Any) -> Any:
        return self._on_a_list(super().visit_flatten, node, value)

    def visit_projection(self, node: Any, value: Any) -> Any:
        return self._on_a_list(super().visit_projection, node, value)

    def visit_filter_projection(self, node: Any, value: Any) -> Any:
        return self._on_a_list(super().visit_filter_projection, node, value)

    def visit_index(self, node: Any, value: Any) -> Any:
        return None if value is None else super().visit_index(node, as_list(value))

    def visit_slice(self, node: Any, value: Any) -> Any:
        return None if value is None else super().visit_slice(node, as_list(value))

    def _on_a_list(self, visit: Callable[[Any, Any], Any], node: Any, value: Any) -> Any:
        source, *others = node["children"]
        found = self.visit(source, value)
        itself = {"type": "identity", "children": []}
        return None if found is None else visit(node | {"children": [itself, *others]}, as_list(found))


def _exact(literal: Any) -> Any:
    if isinstance(literal, dict):
        return {name: _exact(each) for name, each in literal.items()}
    if isinstance(literal, list):
        return [_exact(each) for each in literal]
    return Decimal(repr(literal)) if isinstance(literal, float) else literal


INTERPRETER = _Interpreter(Options(custom_functions=_Functions()))
