"""The records of an XML file. Whatever else holds data is refused, unless it is a header block or is to be ignored."""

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


def read_xml(member: Member, layout: Layout, target: Target) -> Iterator[Batch]:
    return batches_of_records(_Reading(member, layout, target).records(), target)


def _is_filled(text: str | None) -> bool:
    return bool(text and text.strip(" \t\r\n"))


def _name(element: Element) -> str:
    return local_name(element.tag)


class _Reading:
    def __init__(self, member: Member, layout: Layout, target: Target) -> None:
        self._member, self._layout, self._target = member, layout, target
        self._tag = ""
        self._names: dict[object, str] = {}

    def records(self) -> Iterator[Record]:
        try:
            self._tag = f"{{*}}{self._layout.row_name}" if self._layout.row_name else self._record_tag()
            yield from self._records()
        except BadXml as error:
            raise BadLine(error.line, str(error)) from None

    def _is_ignored(self, element: Element) -> bool:
        return any(self._target.is_ignored(_name(each)) for each in (element, *element.iterancestors()))

    def _record_tag(self) -> str:
        """That of the elements near the file's start which hold the most columns."""
        known, unknown = Counter[str](), Counter[str]()
        for element in islice(elements_in(self._member, self._layout.encoding, None), _SEARCHED_ELEMENTS):
            if (parent := element.getparent()) is None or _is_filled(element.text) or self._is_ignored(element):
                continue
            values = {_name(each) for each in element if not len(each) and self._is_value(each)}
            is_inner = parent.getparent() is not None or element.getprevious() is not None
            for name in values | own_attributes(element).keys():
                if (is_known := self._target.is_known(name)) or values or is_inner:
                    (known if is_known else unknown)[str(element.tag)] += 1
        if known:
            return max(known, key=lambda tag: (known[tag], -unknown[tag]))
        return max(unknown, key=unknown.__getitem__, default="no-record")

    def _is_value(self, leaf: Element) -> bool:
        return _is_filled(leaf.text) or (self._target.is_known(_name(leaf)) and not own_attributes(leaf))

    def _records(self) -> Iterator[Record]:
        is_first, container = True, None
        for element in elements_in(self._member, self._layout.encoding, self._tag):
            if (parent := element.getparent()) is None:
                self._check_holds_nothing(element, is_header=is_first and bool(self._layout.row_name))
                return
            if parent is not container and (
                next(element.iterancestors(self._tag), None) is not None or self._is_ignored(parent)
            ):
                continue
            values = self._values_of(element)
            for each in [element] if parent is container else [element, *element.iterancestors()]:
                self._remove_what_precedes(each, values if is_first else None)
            yield element.sourceline or 1, values
            element.clear(keep_tail=True)
            is_first, container = False, parent

    def _remove_what_precedes(self, element: Element, first_record: dict[str, str | None] | None) -> None:
        if (parent := element.getparent()) is None:
            return
        preceding = list(element.itersiblings(preceding=True))
        for each in reversed(preceding):
            if first_record is not None and sum(other.tag == each.tag for other in preceding[:100]) == 1:
                self._pass_over_header(each, first_record)
            if each.tag != element.tag or len(each) or _is_filled(each.tail) or each.attrib:
                self._check_holds_nothing(each)
            parent.remove(each)

    def _pass_over_header(self, block: Element, first_record: dict[str, str | None]) -> None:
        """Not if it may be a record of another name, or holds a column that the records lack."""
        names = [_name(each) for each in block.iter() if _is_filled(each.text) and not self._is_ignored(each)]
        names += [name for each in block.iter() if not self._is_ignored(each) for name in own_attributes(each)]
        known = [name for name in names if self._target.is_known(name)]
        if names and 2 * len(known) <= len(names) and first_record.keys() >= set(known):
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
                continue
            found = {name: each.text or (None if is_nil(each) else "")} | self._attributes_of_value(each)
            if len(each) or values.keys() & found.keys():
                cause = "it has elements of its own" if len(each) else "this value is there twice"
                raise BadLine(line, f'{cause}; to leave it out, add <column name="{name[:60]}" ignore="true"/>', name)
            values |= found
        return values

    def _attributes_of_value(self, element: Element) -> dict[str, str]:
        """`<amount currency="EUR">` fills a column amount_currency, or else currency."""
        values, name = dict[str, str](), _name(element)
        for key, value in own_attributes(element).items() if element.attrib else ():
            if column := next(filter(self._target.is_known, (f"{name}_{key}", key)), None):
                values |= {} if self._target.is_ignored(column) else {column: value}
            elif _is_filled(element.text) or is_nil(element) or len(element):
                self._target.left_out(f'the attribute "{key}" of <{name}>, for which the table has no column')
            else:
                way_out = f'map it with <column name="..." header="{name}_{key}"/>, or give that ignore="true"'
                raise BadLine(element.sourceline or 1, f'its only data is the attribute "{key}"; {way_out}', name)
        return values

    def _check_holds_nothing(self, top: Element, *, is_header: bool = False) -> None:
        """What is around the records may have attributes, such as a count, unless they are columns."""
        for each in [block for root in top for block in root] * is_header:
            if sum(other.tag == each.tag for other in islice(each.itersiblings(), 100)) == 0:
                self._pass_over_header(each, {})
        for each in top.iter():
            parent = each.getparent()
            if _is_filled(each.tail) or (parent is None and _is_filled(each.text)):
                raise BadLine(each.sourceline or 1, "there is text outside the records; is the file XML?")
            is_stray = not len(each) and parent is not None and parent.getparent() is not None
            is_data = _is_filled(each.text) or any(is_stray or self._is_column(key) for key in own_attributes(each))
            if is_data and not self._is_ignored(each):
                above = (
                    one
                    for one in each.iterancestors()
                    if one.getparent() is not None and one.find(f".//{self._tag}") is None
                )
                name = _name(outer := [each, *above][-1])
                place = "in no record" if self._tag == "no-record" else f"among the records <{local_name(self._tag)}>"
                ways_out = f'add <column name="{name[:60]}" ignore="true"/>, or name the records in <xmlRowName>'
                raise BadLine(outer.sourceline or 1, f"<{name}> stands {place}; {ways_out}")

    def _is_column(self, name: str) -> bool:
        return self._target.is_known(name) and not self._target.is_ignored(name)
