"""A Request's fields: a tree as in JSON, whose numbers keep every digit."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any
from unicodedata import normalize

import msgspec

Fields = dict[str, Any]

JSON_DEPTH_LIMIT = 128
"""Whatever shows or sends a value recurses through it."""

_LONGEST_NUMBER = 4000
_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=str.__str__)
_DECODER = msgspec.json.Decoder(float_hook=Decimal)


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value)


def from_json(document: str | bytes) -> Any:
    return _DECODER.decode(document)


def exact_number(text: str) -> Decimal:
    return Decimal(_within_limit(text))


def exact_integer(text: str) -> int:
    return int(_within_limit(text))


def _within_limit(number: str) -> str:
    """A longer one might be stored as an integer that could not be read back."""
    if len(number) > _LONGEST_NUMBER:
        raise ValueError(f"a number has more than {_LONGEST_NUMBER:,} digits")
    return number


def is_deeper_than(limit: int, tree: Any) -> bool:
    level = [tree]
    for _ in range(limit):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := list(chain.from_iterable(inner))):
            return False
    return any(isinstance(each, dict | list) for each in level)


def is_too_deep(document: str, tree: Any) -> bool:
    """Counting the brackets of the JSON spares nearly every tree the walk."""
    return document.count("[") + document.count("{") > JSON_DEPTH_LIMIT and is_deeper_than(JSON_DEPTH_LIMIT, tree)


def as_text(value: Any) -> Any:
    """The same tree with each number and truth value written out. Nil stays None."""
    match value:
        case str() | None:
            return value
        case bool():
            return "true" if value else "false"
        case dict():
            return {name: as_text(each) for name, each in value.items()}
        case list():
            return [as_text(each) for each in value]
        case Decimal() if abs(value.adjusted()) < 100:
            return f"{value:f}"
    return str(value)


def single_text(value: Any) -> str:
    """Returns a value as the text by which it is matched, or nothing if it is a list or a structure."""
    value = value.get("#text") if isinstance(value, dict) else value
    return "" if isinstance(value, dict | list) else normalize("NFC", as_text(value) or "").strip()


def named_values(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields each single value as text, after the names that lead to it. The items of a list share its name."""
    if isinstance(tree, dict):
        for name, value in tree.items():
            yield from named_values(value, path if name == "#text" and path else (*path, name))
    elif isinstance(tree, list):
        for value in tree:
            yield from named_values(value, path)
    elif tree is not None:
        yield path, as_text(tree)


@dataclass(frozen=True)
class FormField:
    """A field that a form offers for a Request."""

    name: str
    is_required: bool
    default: str | None


def can_name_an_output(name: str) -> bool:
    """An output becomes a field of a Request, and an element of a result."""
    return name != "Identifier" and name.replace("-", "_").replace(".", "_").isidentifier()
