"""The records of an XML file. Whatever else holds data is refused, unless it is a header block or is to be ignored."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from lxml import etree

from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import Batch, Record, Target, batches_of_records
from orchestrator.data.formats.members import Member
from orchestrator.data.formats.xml_elements import elements_in
from orchestrator.data.layouts import Layout
from orchestrator.model.markup import BadXml, is_nil, local_name, own_attributes

Element = etree._Element
_SEARCHED_ELEMENTS = 5000
_NO_TAG = "no-record"
# As attributes, these describe their own element, and not the record.
_OF_THEIR_ELEMENT = "id", "name", "type", "code", "key", "ref"


def read_xml(member: Member, layout: Layout, target: Target) -> Iterator[Batch]:
    return batches_of_records(_Reading(member, layout, target).records(), target)


def _is_filled(text: str | None) -> bool:
    return bool(text and text.strip(" \t\r\n"))


def _name(element: Element) -> str:
    return local_name(element.tag)


def _is_empty_list(element: Element) -> bool:
    return not len(element) and not _is_filled(element.text) and set(own_attributes(element).values()) <= {"0"}


def _header_blocks(top: Element) -> list[Element]:
    """In a file without records only its name tells a header from a record whose names are all unknown."""
    blocks = list(top[0]) if len(top) == 1 else []
    tags = Counter(each.tag for each in blocks)
    return [each for each in blocks if tags[each.tag] == 1 and re.search("(?i)head|hdr", _name(each))]


class _Reading:
    def __init__(self, member: Member, layout: Layout, target: Target) -> None:
        self._member, self._layout, self._target = member, layout, target
        self._tag = ""
        self._names: dict[object, str] = {}
        self._containers: set[object] = set()
        self._first_names: set[str] = set()

    def records(self) -> Iterator[Record]:
        try:
            self._tag = f"{{*}}{self._layout.row_name}" if self._layout.row_name else self._record_tag()
            yield from self._records()
        except BadXml as error:
            raise BadLine(error.line, str(error)) from None

    def _is_ignored(self, element: Element) -> bool:
        """An ignored column may share its name with an element that holds the records."""
        around = (element, *element.iterancestors())
        return any(self._target.is_ignored(_name(each)) and each.tag not in self._containers for each in around)

    def _ignored_around(self, record: Element) -> Element | None:
        """Not the file's root, nor one that only shares its name with a value of the record."""
        own = {name.casefold() for name in (*map(_name, record), *own_attributes(record))}
        around = [record, *record.iterancestors()][:-2]
        return next(
            (each for each in around if self._target.is_ignored(_name(each)) and _name(each).casefold() not in own),
            None,
        )

    def _record_tag(self) -> str:
        """That of the elements near the file's start which hold the most columns."""
        known, unknown = Counter[str](), Counter[str]()
        for element in islice(elements_in(self._member, self._layout.encoding, None), _SEARCHED_ELEMENTS):
            if (parent := element.getparent()) is None:
                for each in (inner for block in _header_blocks(element) for inner in block.iter() if not known):
                    unknown.pop(str(each.tag), None)
            elif not _is_filled(element.text) and self._ignored_around(element) is None:
                values = {_name(each) for each in element if not len(each) and self._is_value(each)}
                values.update(
                    filter(
                        self._is_column, (f"{_name(each)}_{key}" for each in element for key in own_attributes(each))
                    )
                )
                is_inner = parent.getparent() is not None or element.getprevious() is not None
                for name in values | own_attributes(element).keys():
                    if self._is_column(name):
                        known[str(element.tag)] += 1
                    elif (values or (is_inner and not _is_empty_list(element))) and not self._target.is_ignored(name):
                        unknown[str(element.tag)] += 1
        found = known or unknown
        return max(found, key=lambda tag: (found[tag], -unknown[tag]), default=_NO_TAG)

    def _is_value(self, leaf: Element) -> bool:
        return _is_filled(leaf.text) or (self._target.is_known(_name(leaf)) and not own_attributes(leaf))

    def _records(self) -> Iterator[Record]:
        count, container, is_beside_empty_list = 0, None, False
        for element in elements_in(self._member, self._layout.encoding, self._tag):
            if (parent := element.getparent()) is None:
                break
            if parent is not container and next(element.iterancestors(self._tag), None) is not None:
                continue
            values, around = self._values_of(element), [] if parent is container else list(element.iterancestors())
            if parent.tag not in self._containers and (ignored := self._ignored_around(element)) is not None:
                cause = f"<{_name(ignored)}> is to be ignored, but it has records <{_name(element)}>"
                raise BadLine(ignored.sourceline or 1, f"{cause}; remove it from the file, or do not ignore it")
            if not count:
                self._first_names = set(values)
                is_beside_empty_list = any(map(_is_empty_list, element.itersiblings(preceding=True)))
            self._containers.update(each.tag for each in (element, *around))
            for each in (element, *around):
                self._remove_what_precedes(each, may_be_header=not count)
            yield element.sourceline or 1, values
            element.clear(keep_tail=True)
            count, container, last = count + 1, parent, element
        if (
            count == 1
            and not self._layout.row_name
            and (is_beside_empty_list or any(map(_is_empty_list, last.itersiblings())))
        ):
            cause = f"<{_name(last)}> may be the only record, or describe the empty list beside it"
            raise BadLine(last.sourceline or 1, f"{cause}; name the records in <xmlRowName>")
        for block in () if count else _header_blocks(element):
            self._pass_over_header(block)
        self._check_holds_nothing(element)

    def _remove_what_precedes(self, element: Element, *, may_be_header: bool) -> None:
        if (parent := element.getparent()) is None:
            return
        preceding = list(element.itersiblings(preceding=True))
        tags = Counter(each.tag for each in preceding) if may_be_header else {}
        for each in reversed(preceding):
            if tags.get(each.tag) == 1:
                self._pass_over_header(each)
            if each.tag != element.tag or len(each) or _is_filled(each.tail) or each.attrib:
                self._check_holds_nothing(each)
            parent.remove(each)

    def _pass_over_header(self, block: Element) -> None:
        """Not if it may be a record or a list of them, or holds a column that the records lack."""
        kept = [each for each in block.iter() if not self._is_ignored(each)]
        values = [(_name(each), each.getparent()) for each in kept if _is_filled(each.text)]
        values += [(name, each) for each in kept for name in own_attributes(each)]
        known = [(name, owner) for name, owner in values if self._is_column(name)]
        groups = [(each.getparent(), each.tag) for each in kept if len(each) or each.attrib]
        is_header = 2 * len(known) <= len(values) and len(set(groups)) == len(groups)
        if values and is_header and all(owner is block and name in self._first_names for name, owner in known):
            self._target.left_out(f"<{_name(block)}> in line {block.sourceline}, above the records")
            block.clear(keep_tail=True)

    def _values_of(self, record: Element) -> dict[str, str | None]:
        line, names = record.sourceline or 1, self._names
        try:
            values = {names[each.tag]: each.text for each in record if not len(each) and not each.attrib}
        except KeyError:
            self._names, values = {each.tag: _name(each) for each in record} | (names if len(names) < 5000 else {}), {}
        if len(values) < len(record) or None in values.values():
            values = self._unusual_values(record)
        if _is_filled("".join([record.text or "", *(each.tail or "" for each in record)])):
            raise BadLine(line, f"<{_name(record)}> holds text that is in no element of its own")
        if not record.attrib:
            return values
        attributes = own_attributes(record)
        if twice := attributes.keys() & values.keys():
            raise BadLine(line, "this value is there twice, as an attribute and as an element", min(twice))
        return {**attributes, **values}

    def _unusual_values(self, record: Element) -> dict[str, str | None]:
        values: dict[str, str | None] = {}
        for each in record:
            name, line = _name(each), each.sourceline or 1
            if self._target.is_ignored(name):
                attributes = {f"{name}_{key}": value for key, value in own_attributes(each).items()}
                values |= {key: value for key, value in attributes.items() if self._is_column(key)}
                continue
            found = {name: each.text or (None if is_nil(each) else "")} | self._attributes_of_value(each)
            if len(each) or (twice := values.keys() & found.keys()):
                cause, name = (
                    ("it has elements of its own", name) if len(each) else ("this value is there twice", min(twice))
                )
                raise BadLine(line, f'{cause}; to leave it out, add <column name="{name[:60]}" ignore="true"/>', name)
            values |= found
        return values

    def _attributes_of_value(self, element: Element) -> dict[str, str]:
        """`<amount currency="EUR">` fills a column amount_currency, or else currency."""
        values, name = dict[str, str](), _name(element)
        for key, value in own_attributes(element).items() if element.attrib else ():
            columns = [f"{name}_{key}", *[key] * (key.lower() not in _OF_THEIR_ELEMENT)]
            if column := next(filter(self._target.is_known, columns), None):
                values |= {} if self._target.is_ignored(column) else {column: value}
            elif _is_filled(element.text) or is_nil(element) or len(element):
                self._target.left_out(f'the attribute "{key}" of <{name}>, since there is no column {name}_{key}')
            else:
                way_out = f'map it with <column name="..." header="{name}_{key}"/>, or give that ignore="true"'
                raise BadLine(element.sourceline or 1, f'its only data is the attribute "{key}"; {way_out}', name)
        return values

    def _check_holds_nothing(self, top: Element) -> None:
        """What is around the records may have attributes, such as a count, unless they are columns that those lack."""
        for each in top.iter():
            parent = each.getparent()
            if _is_filled(each.tail) or (parent is None and _is_filled(each.text)):
                raise BadLine(each.sourceline or 1, "there is text outside the records; is the file XML?")
            is_container, keys = each.tag in self._containers, own_attributes(each).keys()
            is_stray = (
                not len(each)
                and not is_container
                and not _is_empty_list(each)
                and parent is not None
                and parent.getparent() is not None
            )
            columns = set(filter(self._is_column, keys - self._first_names if is_container else keys))
            if (_is_filled(each.text) or columns or (is_stray and keys)) and not self._is_ignored(each):
                raise self._stray(each, min(columns) if is_container and columns else None)

    def _stray(self, element: Element, column: str | None) -> BadLine:
        # Neither the file's root nor our own is ever the one to ignore.
        above = [each for each in list(element.iterancestors())[:-2] if each.tag not in self._containers]
        name = _name(outer := element if column else [element, *above][-1])
        place = "in no record" if self._tag == _NO_TAG else f"among the records <{local_name(self._tag)}>"
        way_out = f'add <column name="{(column or name)[:60]}" ignore="true"/> to leave it out'
        if column:
            place += f', and has the column "{column}"'
        elif not self._containers:
            way_out = f"no record was found, so check <xmlRowName>, or else {way_out}"
        return BadLine(outer.sourceline or 1, f"<{name}> stands {place}; {way_out}")

    def _is_column(self, name: str) -> bool:
        return self._target.is_known(name) and not self._target.is_ignored(name)
