"""Writes XML that a parser reads back as the very same text."""

import re
from typing import Any

from orchestrator.model.fields import as_text
from orchestrator.model.problems import quoted

_FORBIDDEN = r"\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff"
UNWRITABLE = re.compile(f"[{_FORBIDDEN}]")
NEEDS_ESCAPING = re.compile(f'[&<>\r"\n\t{_FORBIDDEN}]').search
_NAME = re.compile(r"([^\W\d][\w.-]*:)?[^\W\d][\w.-]*")
NIL = ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:nil="true"'


def escape_text(text: str) -> str:
    _check_characters(text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")


def escape_attribute(text: str) -> str:
    return escape_text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;")


def xml_of(tree: dict[str, Any]) -> str:
    """An element for each name, repeated for a list. `@name` is an attribute, and `#text` the text beside them."""
    return "".join(
        _element(name, item) for name, value in tree.items() for item in (value if isinstance(value, list) else [value])
    )


def _element(name: str, value: Any) -> str:
    if name == "#text":
        return escape_text(_single(name, value))
    if value is None:
        return f"<{_checked(name)}{NIL}/>"
    if not isinstance(value, dict):
        return f"<{_checked(name)}>{escape_text(_single(name, value))}</{name}>"
    attributes = "".join(
        f' {_checked(key[1:])}="{escape_attribute(_single(key, each))}"'
        for key, each in value.items()
        if key.startswith("@") and each is not None
    )
    content = xml_of({key: each for key, each in value.items() if not key.startswith("@")})
    return f"<{_checked(name)}{attributes}>{content}</{name}>"


def _single(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"{quoted(name)} takes one value in XML, but has several")
    return as_text(value) or ""


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{quoted(name)} cannot be a name in XML")
    return name


def _check_characters(text: str) -> None:
    if not text.isprintable() and (found := UNWRITABLE.search(text)):
        raise ValueError(f"the character U+{ord(found[0]):04X} cannot be carried in XML")
