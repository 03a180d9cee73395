"""Streams the elements of an XML file inside an added root, so that a file without a root reads the same."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from lxml import etree

from orchestrator.data.failures import BadLine
from orchestrator.data.formats.lines import text_of, without_bom
from orchestrator.data.formats.members import LINE_LIMIT, Member
from orchestrator.model.markup import as_meant, cause_of

_DECLARATION = re.compile(r"\A\ufeff?\s*<\?xml\s[^>]*>|\A\ufeff?")
_UTF_16 = {b"\xff\xfe": "utf-16-le", b"<\0": "utf-16-le", b"\xfe\xff": "utf-16-be", b"\0<": "utf-16-be"}
_MOST_TAGS = 100_000
_BLOCK = 1 << 16
_ROOT = "whole-file"


def elements_in(member: Member, encoding: str, tag: str | None) -> Iterator[etree._Element]:
    """Yields each element when it ends: those with the tag or, without a tag, only those near the file's start."""
    parser = etree.XMLPullParser(
        ("end",), tag=tag, resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    line, tags, size = 1, 0, 0
    try:
        for block in _blocks(member, encoding):
            parser.feed(block)
            tags, size = tags + block.count(b"<" if isinstance(block, bytes) else "<"), size + len(block)
            for _, element in parser.read_events():
                yield element
                if tag:
                    line, tags, size = element.sourceline or line, 0, 0
            if tags > _MOST_TAGS or size > LINE_LIMIT:
                if not tag:
                    return
                raise BadLine(line, f"no record ends within the next {_MOST_TAGS:,} tags and {LINE_LIMIT >> 20} MiB")
        root = parser.close()
    except etree.XMLSyntaxError as error:
        cause = cause_of(error).replace(_ROOT, "the end of the file")
        if "encoding" in cause.lower():
            raise BadLine(
                error.lineno or 1, f"{cause}; declare the true one in the file, or declare none and set <encoding>"
            ) from None
        raise BadLine(error.lineno or 1, f"not well-formed XML, or it has a DOCTYPE: {cause}") from None
    yield from (element for _, element in parser.read_events() if element is not root)
    yield root


def _blocks(member: Member, encoding: str) -> Iterator[Any]:
    """Yields the file in blocks. `<encoding>` applies only if the file does not declare an encoding itself."""
    with member.open() as file:
        first = as_meant(file.read(_BLOCK))
        markup = _UTF_16.get(first[:2], "utf-8")
        declaration = _DECLARATION.match(first[:1000].decode(markup, "replace"))[0]  # type: ignore[index]
        # Windows programs write cp1252, but declare it as ISO-8859-1, which it extends.
        is_declared = "encoding" in declaration and not (encoding == "cp1252" and re.search(r"8859-1\b", declaration))
        if encoding == "utf-8" or is_declared or first.startswith((codecs.BOM_UTF8, b"\xff\xfe", b"\xfe\xff")):
            end = len(declaration.encode(markup))
            yield first[:end] + f"<{_ROOT}>".encode(markup)
            yield from _without_end_mark(first[end:], iter(partial(file.read, _BLOCK), b""), "\x1a".encode(markup))
            yield f"</{_ROOT}>".encode(markup)
            return
    with text_of(member, encoding) as text:
        start = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), without_bom(text.read(_BLOCK)), count=1)
        yield f"<{_ROOT}>"
        yield from _without_end_mark(start, iter(partial(text.read, _BLOCK), ""), "\x1a")
        yield f"</{_ROOT}>"


def _without_end_mark(block: Any, following: Iterator[Any], ctrl_z: Any) -> Iterator[Any]:
    for later in following:
        yield block
        block = later
    text, found, rest = block.rpartition(ctrl_z)
    yield text if found and not rest.strip() else block
