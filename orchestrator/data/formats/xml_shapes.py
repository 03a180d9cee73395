"""Tells an XML file's records from the elements around them."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from lxml import etree

from orchestrator.data.formats.batches import TargetColumns
from orchestrator.model.markup import local_name, own_attributes

Element = etree._Element
_SEARCHED_ELEMENTS = 5000
_ABOUT_THE_FILE = re.compile("(?i)(head|header|hdr|meta|metadata|trailer|footer)$")


def is_filled(text: str | None) -> bool:
    return bool(text and text.strip(" \t\r\n"))


def name_of(element: Element) -> str:
    return local_name(element.tag)


def is_column(name: str, target: TargetColumns) -> bool:
    return target.is_known(name) and not target.is_ignored(name)


def is_named_like_a_header(element: Element) -> bool:
    return bool(_ABOUT_THE_FILE.search(name_of(element)))


def is_empty(element: Element) -> bool:
    """Whether the element holds no data. An attribute may still say that it has 0 records."""
    return not any(is_filled(each.text) or set(own_attributes(each).values()) - {"0"} for each in element.iter())


def ignored_around(record: Element, target: TargetColumns) -> Element | None:
    """The ignored element at or around a record, except the root and any named like one of the record's values."""
    own = {name.casefold() for name in (*map(name_of, record), *own_attributes(record))}
    around = [record, *record.iterancestors()][:-2]
    return next(
        (each for each in around if target.is_ignored(name_of(each)) and name_of(each).casefold() not in own), None
    )


def _names_in(element: Element, target: TargetColumns) -> set[str]:
    """The names of the values that the element would have as a record."""
    leaves = [each for each in element if not len(each)]
    names = {
        name_of(each)
        for each in leaves
        if is_filled(each.text) or (target.is_known(name_of(each)) and not own_attributes(each))
    }
    joined = (f"{name_of(each)}_{key}" for each in element for key in own_attributes(each))
    names.update(name for name in joined if is_column(name, target))
    parent = element.getparent()
    is_outermost = parent is not None and parent.getparent() is None and element.getprevious() is None
    has_only_attributes = not names and (is_outermost or is_empty(element))
    return names | {key for key in own_attributes(element) if not has_only_attributes or target.is_known(key)}


def record_tag(elements: Iterable[Element], target: TargetColumns) -> str | None:
    """Guesses the records' tag: that of the elements near the file's start that hold the most columns."""
    known, in_ignored, unknown, seen = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    in_headers: set[str] = set()
    for element in islice(elements, _SEARCHED_ELEMENTS):
        if element.getparent() is None or is_filled(element.text):
            continue
        seen[tag := str(element.tag)] += 1
        if any(map(is_named_like_a_header, [element, *element.iterancestors()][:-2])):
            in_headers.add(tag)
        is_ignored = ignored_around(element, target) is not None
        for name in _names_in(element, target):
            if is_column(name, target):
                (in_ignored if is_ignored else known)[tag] += 1
            elif not is_ignored and not target.is_ignored(name):
                unknown[tag] += 1
    # Where nothing else holds columns, the reader refuses the best of the rest, so that no file passes for empty.
    for counts in (known, in_ignored, unknown):
        if tags := [tag for tag in counts if tag not in in_headers or seen[tag] > 1]:
            return max(tags, key=lambda tag: (counts[tag], -unknown[tag]))
    return None
