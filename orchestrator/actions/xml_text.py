"""Escapes text so that an XML parser reads back the very same text."""

import re

_FORBIDDEN = r"\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff"
_IN_TEXT = re.compile(f"[&<>\r{_FORBIDDEN}]")
_IN_ATTRIBUTE = re.compile(f'[&<>\r"\n\t{_FORBIDDEN}]')
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\r": "&#13;", "\n": "&#10;", "\t": "&#9;"}


def escape_text(text: str) -> str:
    return _IN_TEXT.sub(_entity, text)


def escape_attribute(text: str) -> str:
    return _IN_ATTRIBUTE.sub(_entity, text)


def _entity(match: re.Match[str]) -> str:
    try:
        return _ENTITIES[match[0]]
    except KeyError:
        raise ValueError(f"the character U+{ord(match[0]):04X} cannot be carried in XML") from None
