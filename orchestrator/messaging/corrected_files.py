"""Reads the file in which a person has corrected a message. An editor saves without regard to `<?xml encoding?>`."""

import re

from orchestrator.model.message_text import text_of
from orchestrator.model.problems import Refusal, quoted

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
# The UTF-8 of the Latin letters and of the usual punctuation, when it is read as ISO-8859-1 or windows-1252.
_TRAILING = re.escape("".join(bytes(range(0x80, 0xC0)).decode(each, "ignore") for each in ("latin-1", "cp1252")))
_GARBLED = re.compile(f"[ÂÃ][{_TRAILING}]|â[€\x80][{_TRAILING}]|[\x80-\x9f\ufffd]")


def text_of_correction(saved: bytes, original: bytes) -> str:
    before = text_of(original) or ""
    text = _decoded(saved, before)
    if text is None:
        raise Refusal("nothing was done: the file is not in the encoding that it declares; save it as UTF-8")
    if garbled := next((each for each in _GARBLED.findall(text) if each not in before), None):
        raise Refusal(
            f"nothing was done: the file has {quoted(garbled)}, so it was probably opened in the wrong encoding; "
            "type that letter again and save the file as UTF-8 or, if it is meant, write an escape such as &#195;"
        )
    return text


def _decoded(saved: bytes, before: str) -> str | None:
    """Text in an encoding of one byte to a letter is hardly ever valid UTF-8, but a short one in GBK may be."""
    as_declared = text_of(saved)
    try:
        as_utf_8 = saved.decode("utf-8-sig")
    except UnicodeDecodeError:
        return as_declared
    if not as_declared or len(as_declared) == len(saved):
        return as_utf_8
    if saved.isascii() or as_declared == as_utf_8:
        return as_declared
    for text in (as_declared, as_utf_8):
        if not set("".join(_NOT_ASCII.findall(text))).isdisjoint(before):
            return text
    raise Refusal(
        "nothing was done: the file can be read both as UTF-8 and in the encoding that it declares; "
        "save it as UTF-8, and declare that"
    )
