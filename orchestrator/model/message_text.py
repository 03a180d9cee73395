"""A message's body as text for a person to edit, and that text as a body again."""

import codecs
import json
import re
from contextlib import suppress

_BOM = "\ufeff"
_DECLARED = re.compile(r"""\A(\s*<\?xml\s[^>]*?encoding\s*=\s*["'])([A-Za-z][\w.-]*)""", re.ASCII)
_LINE_END = re.compile(r"\r\n?")


def text_of(body: bytes) -> str | None:
    """Returns None if the body is not text in the encoding that its first bytes or its XML declaration name."""
    try:
        return body.decode(_encoding_of(body)).removeprefix(_BOM)
    except (UnicodeError, LookupError):
        return None


def with_plain_line_ends(text: str) -> str:
    return _LINE_END.sub("\n", text)


def body_for(text: str, original: bytes = b"", errors: str = "strict") -> bytes:
    """The bytes that a reader takes for this text, written as the original was wherever the text allows that.

    Duplicates are known by their bytes, so text that was not edited gives the very same ones.
    """
    text, before = text.removeprefix(_BOM), text_of(original) or ""
    if before and with_plain_line_ends(text) == with_plain_line_ends(before):
        return original
    if "\r\n" in before and "\r" not in text:
        text = text.replace("\n", "\r\n")
    is_like_it = bool(before) and _declared_in(text) == _declared_in(before)
    encoding = _encoding_of(original if is_like_it else text.encode())
    mark = _BOM if is_like_it and original.decode(encoding).startswith(_BOM) else ""
    with suppress(UnicodeError, LookupError):
        return (mark + text).encode(encoding, errors)
    return _DECLARED.sub(r"\1UTF-8", text).encode()


def _declared_in(text: str) -> str:
    return match[2].lower() if (match := _DECLARED.match(text)) else "utf-8"


def _encoding_of(body: bytes) -> str:
    """One that leaves a byte order mark in the text. XML and JSON show UTF-16 and UTF-32 by the same first bytes."""
    found = json.detect_encoding(body)
    if found in ("utf-16", "utf-32"):
        return f"{found}-{'le' if body.startswith(codecs.BOM_LE) else 'be'}"
    if found != "utf-8":
        return found.removesuffix("-sig")
    # A declaration of UTF-16 that can be read as ASCII is wrong, and the reader of messages ignores it too.
    declared = _declared_in(body[:1000].decode("latin-1"))
    return found if declared.startswith("utf-16") else declared
