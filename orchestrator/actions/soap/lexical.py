"""Writes a value as its XSD type demands. zeep would send `no` as true, and `abc` as an int."""

from collections.abc import Callable
from functools import cache
from typing import Any

from lxml import etree
from zeep.xsd.types import builtins

from orchestrator.config.values import truth
from orchestrator.model.problems import quoted

_EXAMPLES = {"date": "2027-01-31", "dateTime": "2027-01-31T02:30:00Z", "time": "02:30:00", "decimal": "1234.5"}
_FREE_TEXT = ("string", "normalizedString", "token", "anySimpleType", "QName", "NOTATION", "IDREF", "ENTITY")


def builtin_name(zeep_type: Any) -> str:
    """The built-in type that this one is derived from."""
    if isinstance(zeep_type, builtins.BuiltinType):
        return etree.QName(zeep_type._default_qname).localname
    return "string"


@cache
def writer_for(builtin: str) -> Callable[[str], str]:
    """The function raises a ValueError that shows the value."""
    if builtin in _FREE_TEXT:
        return str
    if builtin == "boolean":
        return _boolean
    schema = etree.XMLSchema(
        etree.XML(f'<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="v" type="{builtin}"/></schema>')
    )
    example = f", such as {_EXAMPLES[builtin]}" if builtin in _EXAMPLES else ""

    def write(text: str) -> str:
        element = etree.Element("v")
        element.text = text.strip()
        if not schema.validate(element):
            raise ValueError(f"{quoted(text)} is not a valid {builtin}{example}")
        return text.strip()

    return write


def _boolean(text: str) -> str:
    try:
        return "true" if truth(text) else "false"
    except ValueError as error:
        raise ValueError(f"{quoted(text)} {error}") from None
