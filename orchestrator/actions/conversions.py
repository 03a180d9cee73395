"""`<as>`: from text to the type that a JSON body or a flow expects."""

import re
from decimal import Decimal
from enum import StrEnum
from typing import Any

from orchestrator.config.values import truth
from orchestrator.model.fields import JSON_DEPTH_LIMIT, as_text, from_json, is_too_deep
from orchestrator.model.problems import quoted


class As(StrEnum):
    STRING = "string"
    INTEGER = "integer"
    NUMBER = "number"
    BOOLEAN = "boolean"
    JSON = "json"


_INTEGER = re.compile(r"([-+]?[0-9]{1,1000})(\.0*)?")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,4})?")


def convert(value: Any, wanted: As) -> Any:
    """Nil stays nil, and a repeated field is converted item by item. The ValueError shows the value."""
    if wanted is As.JSON:
        return _json(value) if isinstance(value, str) else value
    if value is None:
        return None
    if isinstance(value, list):
        return [convert(item, wanted) for item in value]
    if isinstance(value, dict):
        if "#text" in value:
            return convert(value["#text"], wanted)
        raise ValueError("the field has fields of its own; name one of them, or send them all with <as>json</as>")
    text = as_text(value)
    try:
        return text if wanted is As.STRING else _PARSERS[wanted](text.strip())
    except ValueError as error:
        raise ValueError(f"{quoted(text)} {error}") from None


def _json(text: str) -> Any:
    try:
        if not is_too_deep(text, value := from_json(text)):
            return value
    except ValueError:
        raise ValueError(f"{quoted(text)} is not JSON") from None
    except RecursionError:
        pass
    raise ValueError(f"{quoted(text)} is nested more than {JSON_DEPTH_LIMIT} deep")


def _integer(text: str) -> int:
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    raise ValueError("is not an integer; write digits alone, with no separators")


def _number(text: str) -> Decimal:
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    raise ValueError("is not a number; write it with a decimal point and no separators, as in 1234.5")


_PARSERS = {As.INTEGER: _integer, As.NUMBER: _number, As.BOOLEAN: truth}
