"""The records of an XML file. Whatever else holds data is refused, rather than left out."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

from lxml import etree

from orchestrator.data.archives import LINE_LIMIT
from orchestrator.data.failures import BadLine
from orchestrator.model.markup import BadXml, cause_of, is_nil, local_name, own_attributes

Record = tuple[int, dict[str, Any]]
"""A line, and the values by name."""
_Opener = Callable[[], AbstractContextManager[IO[str]]]
_IsKnown = Callable[[str], bool]
_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>")
_MOST_TAGS = 100_000
_ROOT = "whole-file"


def records_in(opener: _Opener, is_known: _IsKnown) -> Iterator[Record]:
    try:
        if tag := _record_tag(opener, is_known):
            yield from _records(opener, tag, is_known)
    except etree.XMLSyntaxError as error:
        cause = cause_of(error).replace(_ROOT, "the end of the file")
        raise BadLine(error.lineno or 1, f"not well-formed XML, or it has a DOCTYPE: {cause}") from None
    except BadXml as error:
        raise BadLine(error.line, str(error)) from None


def _elements(opener: _Opener, tag: str | None) -> Iterator[etree._Element]:
    """Inside a root of our own, so that a file without one reads the same."""
    parser = etree.XMLPullParser(
        ("end",), tag=tag, resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    with opener() as file:
        block = f"<{_ROOT}>" + _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), file.read(1 << 16))
        line, tags, size = 1, 0, 0
        while block:
            parser.feed(block)
            tags, size = tags + block.count("<"), size + len(block)
            for _, element in parser.read_events():
                yield element
                if tag:
                    line, tags, size = element.sourceline or line, 0, 0
            if tags > _MOST_TAGS or size > LINE_LIMIT:
                raise BadLine(line, f"no record ends within the next {_MOST_TAGS:,} tags and {LINE_LIMIT >> 20} MiB")
            block = file.read(1 << 16)
    parser.feed(f"</{_ROOT}>")
    parser.close()
    yield from (element for _, element in parser.read_events())


def _is_filled(text: str | None) -> bool:
    return bool(text and text.strip(" \t\r\n\x1a"))


def _record_tag(opener: _Opener, is_known: _IsKnown) -> str | None:
    """The first element to end is a value, or a record with only attributes, or an empty root."""
    for element in _elements(opener, None):
        if (parent := element.getparent()) is None:
            _check_holds_nothing(element, "", is_known)
            break
        is_inner, attributes = parent.getparent() is not None, own_attributes(element)
        is_value = is_known(local_name(element.tag)) or _is_filled(element.text)
        if is_inner and is_value:
            return str(parent.tag)
        if any(map(is_known, attributes)) or (attributes and (is_inner or element.getprevious() is not None)):
            return str(element.tag)
        if is_value:
            raise BadLine(element.sourceline or 1, f"<{local_name(element.tag)}> stands in no record")
    return None


def _records(opener: _Opener, tag: str, is_known: _IsKnown) -> Iterator[Record]:
    for element in _elements(opener, tag):
        yield element.sourceline or 1, _values_of(element)
        element.clear(keep_tail=True)
        if (previous := element.getprevious()) is not None:
            if previous.tag != tag or _is_filled(previous.tail):
                _check_holds_nothing(previous, tag, is_known)
            parent = element.getparent()
            assert parent is not None
            parent.remove(previous)
    _check_holds_nothing(element.getroottree().getroot(), tag, is_known)


def _values_of(record: etree._Element) -> dict[str, Any]:
    line = record.sourceline or 1
    values: dict[Any, Any] = {each.tag: each.text for each in record if not len(each)}
    if len(values) < len(record):
        raise BadLine(line, "a value of this record is there twice, or has elements of its own")
    if _is_filled("".join([record.text or "", *(each.tail or "" for each in record)])):
        raise BadLine(line, f"<{local_name(record.tag)}> holds text that is in no element of its own")
    if None in values.values() or any(map(etree._Element.keys, record)):
        for each in filter(own_attributes, record):
            raise BadLine(line, "a value cannot have attributes", local_name(each.tag))
        values = {str(each.tag): each.text or (None if is_nil(each) else "") for each in record}
    if not record.attrib:
        return values
    attributes = own_attributes(record)
    if twice := attributes.keys() & values.keys():
        raise BadLine(line, "this value is there twice, as an attribute and as an element", min(twice))
    return attributes | values


def _check_holds_nothing(top: etree._Element, tag: str, is_known: _IsKnown) -> None:
    """What is around the records may have attributes, such as a count, unless they are columns."""
    for each in top.iter():
        parent = each.getparent()
        if _is_filled(each.tail) or (parent is None and _is_filled(each.text)):
            raise BadLine(each.sourceline or 1, "there is text outside the records; is the file XML?")
        is_stray = not len(each) and parent is not None and parent.getparent() is not None
        if _is_filled(each.text) or any(is_stray or is_known(key) for key in own_attributes(each)):
            outer = [each, *(above for above in each.iterancestors() if above.find(f".//{tag}") is None)][-1]
            raise BadLine(
                outer.sourceline or 1, f"<{local_name(outer.tag)}> stands among the records <{local_name(tag)}>"
            )
