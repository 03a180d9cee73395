"""The records of an XML file. Whatever else holds data is refused, unless it is a header block or is to be ignored."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import Record, RowBatch, TargetColumns, batches_of_records
from orchestrator.data.formats.members import Member
from orchestrator.data.formats.xml_elements import elements_in
from orchestrator.data.formats.xml_shapes import (
    Element,
    ignored_around,
    is_column,
    is_empty,
    is_filled,
    is_named_like_a_header,
    name_of,
    record_tag,
)
from orchestrator.data.layouts import Layout
from orchestrator.model.markup import BadXml, is_nil, local_name, own_attributes

_NO_TAG = "no-record"
# As attributes, these describe their own element, and not the record.
_OF_THEIR_ELEMENT = "id", "name", "type", "code", "key", "ref"


def read_xml(member: Member, layout: Layout, target: TargetColumns) -> Iterator[RowBatch]:
    return batches_of_records(_RecordReading(member, layout, target).records(), target)


class _RecordReading:
    def __init__(self, member: Member, layout: Layout, target: TargetColumns) -> None:
        self._member, self._layout, self._target = member, layout, target
        self._tag, self._is_column = "", partial(is_column, target=target)
        self._names: dict[object, str] = {}
        self._containers: set[object] = set()
        self._first_names: set[str] = set()

    def records(self) -> Iterator[Record]:
        try:
            self._tag = f"{{*}}{self._layout.row_name}" if self._layout.row_name else self._found_tag()
            yield from self._records()
        except BadXml as error:
            raise BadLine(error.line, str(error)) from None

    def _is_ignored(self, element: Element) -> bool:
        """An ignored column may share its name with an element that holds the records."""
        around = (element, *element.iterancestors())
        return any(self._target.is_ignored(name_of(each)) and each.tag not in self._containers for each in around)

    def _found_tag(self) -> str:
        return record_tag(elements_in(self._member, self._layout.encoding, None), self._target) or _NO_TAG

    def _is_empty_list(self, element: Element) -> bool:
        return (
            is_empty(element) and not is_named_like_a_header(element) and not self._target.is_ignored(name_of(element))
        )

    def _records(self) -> Iterator[Record]:
        count, container, is_beside_empty_list = 0, None, False
        for element in elements_in(self._member, self._layout.encoding, self._tag):
            if (parent := element.getparent()) is None:
                break
            if parent is not container and next(element.iterancestors(self._tag), None) is not None:
                continue
            values, around = self._values_of(element), [] if parent is container else list(element.iterancestors())
            if parent.tag not in self._containers and (ignored := ignored_around(element, self._target)) is not None:
                cause = f"<{name_of(ignored)}> is to be ignored, but it has records <{name_of(element)}>"
                raise BadLine(ignored.sourceline or 1, f"{cause}; remove it from the file, or do not ignore it")
            if not count:
                self._first_names = set(values)
                is_beside_empty_list = any(map(self._is_empty_list, element.itersiblings(preceding=True)))
            self._containers.update(each.tag for each in (element, *around))
            for each in (element, *around):
                self._remove_what_precedes(each, may_be_header=not count)
            yield element.sourceline or 1, values
            element.clear(keep_tail=True)
            count, container, last = count + 1, parent, element
        if (
            count == 1
            and not self._layout.row_name
            and (is_beside_empty_list or any(map(self._is_empty_list, last.itersiblings())))
        ):
            cause = f"<{name_of(last)}> may be the only record, or describe the empty list beside it"
            raise BadLine(last.sourceline or 1, f"{cause}; name the records in <xmlRowName>")
        # In a file without records, only an element's name tells a header from a record of another name.
        headers = [] if count else [each for each in element.iterfind("*//*") if is_named_like_a_header(each)]
        tags = Counter(each.tag for each in headers)
        for block in (each for each in headers if tags[each.tag] == 1):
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
            if each.tag != element.tag or len(each) or is_filled(each.tail) or each.attrib:
                self._check_holds_nothing(each)
            parent.remove(each)

    def _pass_over_header(self, block: Element) -> None:
        """Skips a header block, unless it may be a record or a list of them, or has a column that records lack."""
        kept = [each for each in block.iter() if not self._is_ignored(each)]
        values = [(name_of(each), each.getparent()) for each in kept if is_filled(each.text)]
        values += [(name, each) for each in kept for name in own_attributes(each)]
        known = [(name, owner) for name, owner in values if self._is_column(name)]
        groups = [(each.getparent(), each.tag) for each in kept if len(each) or each.attrib]
        is_header = 2 * len(known) <= len(values) and len(set(groups)) == len(groups)
        if (
            values
            and is_header
            and all(owner is block and (name in self._first_names or not self._containers) for name, owner in known)
        ):
            self._target.left_out(f"<{name_of(block)}> in line {block.sourceline}, above the records")
            block.clear(keep_tail=True)

    def _values_of(self, record: Element) -> dict[str, str | None]:
        line, names = record.sourceline or 1, self._names
        try:
            values = {names[each.tag]: each.text for each in record if not len(each) and not each.attrib}
        except KeyError:
            self._names, values = (
                {each.tag: name_of(each) for each in record} | (names if len(names) < 5000 else {}),
                {},
            )
        if len(values) < len(record) or None in values.values():
            values = self._unusual_values(record)
        if is_filled("".join([record.text or "", *(each.tail or "" for each in record)])):
            raise BadLine(line, f"<{name_of(record)}> holds text that is in no element of its own")
        if not record.attrib:
            return values
        attributes = own_attributes(record)
        if twice := attributes.keys() & values.keys():
            raise BadLine(line, "this value is there twice, as an attribute and as an element", min(twice))
        return {**attributes, **values}

    def _unusual_values(self, record: Element) -> dict[str, str | None]:
        values: dict[str, str | None] = {}
        for each in record:
            name, line = name_of(each), each.sourceline or 1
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
        values, name = dict[str, str](), name_of(element)
        for key, value in own_attributes(element).items() if element.attrib else ():
            columns = [f"{name}_{key}", *[key] * (key.lower() not in _OF_THEIR_ELEMENT)]
            if column := next(filter(self._target.is_known, columns), None):
                values |= {} if self._target.is_ignored(column) else {column: value}
            elif is_filled(element.text) or is_nil(element) or len(element):
                self._target.left_out(f'the attribute "{key}" of <{name}>, since there is no column {name}_{key}')
            else:
                way_out = f'map it with <column name="..." header="{name}_{key}"/>, or give that ignore="true"'
                raise BadLine(element.sourceline or 1, f'its only data is the attribute "{key}"; {way_out}', name)
        return values

    def _check_holds_nothing(self, top: Element) -> None:
        """Refuses data outside the records. A container may have attributes, but no column that the records lack."""
        for each in top.iter():
            parent = each.getparent()
            if is_filled(each.tail) or (parent is None and is_filled(each.text)):
                raise BadLine(each.sourceline or 1, "there is text outside the records; is the file XML?")
            is_container, keys = each.tag in self._containers, own_attributes(each).keys()
            is_stray = (
                not len(each)
                and not is_container
                and not is_empty(each)
                and parent is not None
                and parent.getparent() is not None
            )
            columns = set(filter(self._is_column, keys - self._first_names if is_container else keys))
            if (is_filled(each.text) or columns or (is_stray and keys)) and not self._is_ignored(each):
                raise self._stray(each, min(columns) if is_container and columns else None)

    def _stray(self, element: Element, column: str | None) -> BadLine:
        # Neither the file's root nor our own is ever the one to ignore.
        above = [each for each in list(element.iterancestors())[:-2] if each.tag not in self._containers]
        name = name_of(outer := element if column else [element, *above][-1])
        place = "in no record" if self._tag == _NO_TAG else f"among the records <{local_name(self._tag)}>"
        way_out = f'add <column name="{(column or name)[:60]}" ignore="true"/> to leave it out'
        if column:
            place += f', and has the column "{column}"'
        elif not self._containers:
            way_out = f"no record was found, so check <xmlRowName>, or else {way_out}"
        return BadLine(outer.sourceline or 1, f"<{name}> stands {place}; {way_out}")
