"""Reads XML that someone else wrote: configurations, messages and replies."""

import re
import threading

from lxml import etree

NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_BEGINS_WITH_ITS_ROOT = re.compile(rb"""(?:<\?xml [\w\s"'=.-]*\?>)?\s*<[A-Za-z]""")

ATTRIBUTE_LIMIT = 1000
"""lxml takes quadratic time to list an element's attributes."""
_CROWDED = etree.XPath(f"//*[@*[{ATTRIBUTE_LIMIT + 1}]]")
_DECLARATION = re.compile(rb"\A(?:\xef\xbb\xbf)?(\s*)(<\?xml\s[^>]*>)")

_FIXES = {
    "ERR_INVALID_ENCODING": 'save it as UTF-8, or name its encoding: <?xml version="1.0" encoding="ISO-8859-1"?>',
    "ERR_ENTITYREF_SEMICOL_MISSING": "write & as &amp;",
    "ERR_NAME_REQUIRED": "in text, write & as &amp; and < as &lt;",
    "ERR_UNDECLARED_ENTITY": "write the character itself; XML knows only &amp; &lt; &gt; &quot; and &apos;",
    "ERR_TAG_NAME_MISMATCH": "spell the two tags alike, and close each element that you open",
    "ERR_TAG_NOT_FINISHED": "the text stops before its closing tags",
    "ERR_RESERVED_XML_NAME": "remove whatever stands before <?xml",
    "ERR_ATTRIBUTE_NOT_STARTED": 'put the value in straight quotes, as in name="value"',
    "ERR_DOCUMENT_END": "remove whatever follows the closing tag of the root element",
}


class BadXml(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


class _Parsers(threading.local):
    """Threads that share a parser wait for each other."""

    def __init__(self) -> None:
        self.own = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)


_PARSERS = _Parsers()


def parse_xml(document: bytes, encoding: str | None = None, *, allow_doctype: bool = False) -> etree._Element:
    """`encoding` is what its carrier says. Entities are never expanded, and nothing is fetched."""
    if encoding:
        document = _DECLARATION.sub(rb"\1", document.decode(encoding, "replace").encode(), count=1)
    try:
        root = etree.fromstring(as_meant(document), _PARSERS.own)
    except etree.XMLSyntaxError as error:
        fix = next((fix for name, fix in _FIXES.items() if getattr(etree.ErrorTypes, name) == error.code), None)
        cause = cause_of(error)
        raise BadXml(error.lineno or 1, f"not well-formed XML: {cause}{f'; {fix}' if fix else ''}") from None
    if not (allow_doctype or _BEGINS_WITH_ITS_ROOT.match(document)) and root.getroottree().docinfo.doctype:
        line = document.partition(b"<!DOCTYPE")[0].count(b"\n") + 1
        raise BadXml(min(line, root.sourceline or 1), "a DOCTYPE is not allowed; remove it")
    if len(document) > ATTRIBUTE_LIMIT and document.count(b"=") > ATTRIBUTE_LIMIT:
        for element in _CROWDED(root):
            _check_attributes(element)
    return root


def cause_of(error: etree.XMLSyntaxError) -> str:
    """Returns the error's text without its place, and without libxml2's advice to programmers."""
    return re.split(r",? (?:use|try) XML_PARSE_HUGE|, line \d+", error.msg)[0].strip()


def _check_attributes(element: etree._Element) -> None:
    if len(element.attrib) > ATTRIBUTE_LIMIT:
        raise BadXml(element.sourceline or 1, f"an element has more than {ATTRIBUTE_LIMIT:,} attributes")


def as_meant(document: bytes) -> bytes:
    """Pasted text often has a blank line above `<?xml`, and .NET writes "utf-16" on text that it sends as UTF-8."""
    match = _DECLARATION.match(document)
    if not match or not (match[1] or b"utf-16" in match[2].lower()):
        return document
    return re.sub(rb"(?i)utf-16", b"UTF-8", match[2]) + match[1] + document[match.end() :]


def local_name(tag: object) -> str:
    return str(tag).rpartition("}")[2]


def value_of(element: etree._Element) -> str:
    """The element's text, without the white space around it unless it says xml:space="preserve"."""
    text = element.text or ""
    trimmed = text.strip(" \t\r\n")
    return text if trimmed != text and element.get(_SPACE) == "preserve" else trimmed


def is_nil(element: etree._Element) -> bool:
    return element.get(NIL, "").strip().lower() in ("true", "1")


def own_attributes(element: etree._Element) -> dict[str, str]:
    """The attributes that carry data, which leaves out xsi: and xml: ones."""
    _check_attributes(element)
    return {local_name(name): value for name, value in element.items() if not name.startswith("{http://www.w3.org/")}
