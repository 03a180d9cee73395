"""Changes single elements of an XML text, and leaves every other character as it is.

lxml would write the whole document again, with its own quotes, line ends and empty tags.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from xml.parsers import expat
from xml.sax.saxutils import escape

_ATTRIBUTE = re.compile(rb"""\s+([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_START_TAG = re.compile(rb"<[^\s/>]+(?:%s)*(?P<close>\s*/?>)" % _ATTRIBUTE.pattern)
_DECLARATION = re.compile(rb"\A\s*<\?xml\s[^>]*>")
_CONTENT = re.compile(rb"(?P<remark><!--.*?-->|<\?.*?\?>)|(?:<!\[CDATA\[.*?\]\]>|[^<])+|<", re.DOTALL)
_INDENTATION = re.compile(rb"(\r\n|\n|\r)([ \t]*)\Z")
_REST_OF_LINE = re.compile(rb"[ \t]*(?=[\r\n])")
_NEAR = 400


@dataclass(slots=True)
class Span:
    """Where an element stands, in bytes of UTF-8."""

    tag: str
    attributes: dict[str, str]
    start: int
    content_start: int
    content_end: int = 0
    end: int = 0
    text: str = ""
    children: list["Span"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]

    def find(self, *path: str) -> "Span | None":
        found = next((each for each in self.children if each.name == path[0]), None) if path else self
        return found.find(*path[1:]) if found and path else found


def parse_spans(document: bytes) -> Span:
    """The document has passed `parse_xml`, so it is well-formed and has no DOCTYPE."""
    parser, stack = expat.ParserCreate("utf-8"), [Span("", {}, 0, 0)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        opening = _START_TAG.match(document, parser.CurrentByteIndex)
        assert opening
        stack[-1].children.append(span := Span(tag, attributes, opening.start(), opening.end()))
        stack.append(span)

    def end(_tag: str) -> None:
        span = stack.pop()
        is_one_tag = document[span.content_start - 2 : span.content_start] == b"/>"
        span.content_end = span.content_start if is_one_tag else parser.CurrentByteIndex
        span.end = span.content_start if is_one_tag else document.index(b">", span.content_end) + 1

    def characters(text: str) -> None:
        if not stack[-1].children:
            stack[-1].text += text

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, characters
    parser.Parse(_DECLARATION.sub(lambda found: b" " * len(found[0]), document), True)
    return stack[0].children[0]


class ElementEditor:
    """Edits what lies below one element. A path has the names that lead down from it. What it lacks is made."""

    def __init__(self, document: bytes, element: Span) -> None:
        self._before, self._after = document[: element.start], document[element.end :]
        self._own = document[element.start : element.end]

    @property
    def document(self) -> bytes:
        return self._before + self._own + self._after

    def find(self, path: Sequence[str]) -> Span | None:
        return parse_spans(self._own).find(*path)

    def set_text(self, path: Sequence[str], text: str) -> None:
        span, pieces = self._opened(path), []
        new: bytes | None = escape(text).encode()
        for piece in _CONTENT.finditer(self._own, span.content_start, span.content_end):
            old = b"" if piece["remark"] else piece[0].strip()
            pieces.append(piece[0].replace(old, new or b"", 1) if old else piece[0])
            new = None if old else new
        self._replace(span.content_start, span.content_end, b"".join(pieces) + (new or b""))

    def set_attribute(self, path: Sequence[str], name: str, value: str | None) -> None:
        span = self._made(path)
        opening = _START_TAG.match(self._own, span.start)
        assert opening
        quoted = escape(value or "", {'"': "&quot;", "'": "&apos;"}).encode()
        for old in _ATTRIBUTE.finditer(self._own, span.start, span.content_start):
            if old[1] == name.encode():
                start, end = old.span() if value is None else (old.start(2) + 1, old.end(2) - 1)
                self._replace(start, end, quoted)
                return
        if value is not None:
            self._replace(opening.start("close"), opening.start("close"), b' %s="%s"' % (name.encode(), quoted))

    def remove(self, path: Sequence[str]) -> None:
        """Its comments stay. So does its line, unless that is then empty."""
        if not (span := self.find(path)):
            return
        pieces = _CONTENT.finditer(self._own, span.content_start, span.content_end)
        remarks = b"".join(piece["remark"] or b"" for piece in pieces)
        indentation, rest = self._indentation_at(span.start), _REST_OF_LINE.match(self._own, span.end)
        if indentation and rest and not remarks:
            self._replace(span.start - len(indentation), rest.end(), b"")
        else:
            self._replace(span.start, span.end, remarks)

    def _made(self, path: Sequence[str]) -> Span:
        if span := self.find(path):
            return span
        parent = self._opened(path[:-1])
        tag = (parent.tag.removesuffix(parent.name) + path[-1]).encode()
        content = self._own[parent.content_start : parent.content_end]
        at, own_line = parent.content_start + len(content.rstrip()), self._indentation_at(parent.start)
        if parent.children:
            self._replace(at, at, b"%s<%s/>" % (self._indentation_at(parent.children[-1].start), tag))
        elif own_line:
            closing = b"" if self._indentation_at(parent.content_end) else own_line
            self._replace(at, at, b"%s%s<%s/>%s" % (own_line, b"\t" if b"\t" in own_line else b"  ", tag, closing))
        else:
            self._replace(at, at, b"<%s/>" % tag)
        return self._made(path)

    def _opened(self, path: Sequence[str]) -> Span:
        """Returns the element, with an end tag of its own."""
        span = self._made(path)
        if span.end != span.content_start:
            return span
        opening = self._own[span.start : span.end - 2].rstrip()
        self._replace(span.start, span.end, b"%s></%s>" % (opening, span.tag.encode()))
        return self._made(path)

    def _indentation_at(self, position: int) -> bytes:
        """Returns the line end and the spaces before the position, or nothing if its line has more than that."""
        found = _INDENTATION.search((self._before[-_NEAR:] + self._own[:position])[-_NEAR:])
        return found[0] if found else b""

    def _replace(self, start: int, end: int, new: bytes) -> None:
        self._own = self._own[:start] + new + self._own[end:]
