"""Searches an .xlsx file's own XML for the cells that the workbook library would misread."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestrator.model.markup import BadXml, parse_xml

_TAG = rb"(?:\w+:)?"
_CELL = rb'<%bc r="(?P<column>[A-Z]+)(?P<row>[0-9]+)"(?P<rest>[^>]*+)>\s*+' % _TAG
_FORMULA = rb"<%bf\b[^>]*+>(?:[^<]*+</%bf>)?\s*+" % (_TAG, _TAG)
_CALCULATED = re.compile(_CELL + _FORMULA + rb"(?P<value><%b(?:v|is)\b[^>]*+>(?P<result>[^<\s]*+))?" % _TAG)
_NEGATIVE = re.compile(rb"%b(?:%b)?<%bv>-" % (_CELL, _FORMULA, _TAG))


@dataclass
class DoubtfulCells:
    """Cells that may be misread. Each field maps a row (counted from 1) to its columns (counted from 0)."""

    without_result: dict[int, set[int]] = field(default_factory=dict)
    negative: dict[int, set[int]] = field(default_factory=dict)
    """Cells with negative values. Under a format such as hh:mm, minus six hours is read as 18:00."""


def doubtful_cells(archive: zipfile.ZipFile, sheet: str) -> DoubtfulCells:
    cells, zeros, has_results = DoubtfulCells(), dict[int, set[int]](), False
    try:
        book, links = (parse_xml(archive.read(name)) for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
    except (KeyError, BadXml):
        return cells
    for text in _blocks(archive, _part_of(sheet, book, links)):
        for found in _CALCULATED.finditer(text) if re.search(rb"[<:]f[ >]", text) else ():
            if found["result"] == b"0":
                _add(zeros, found)
            elif found["result"] or (found["value"] and re.search(rb't="(str|inlineStr)"', found["rest"])):
                has_results = True
            else:
                _add(cells.without_result, found)
        for found in _NEGATIVE.finditer(text) if b"v>-" in text else ():
            _add(cells.negative, found)
    # A program that cannot calculate stores 0 for every formula, and asks the spreadsheet to recalculate.
    if not has_results and any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iter("{*}calcPr")):
        for row, columns in zeros.items():
            cells.without_result.setdefault(row, set()).update(columns)
    return cells


def _add(cells: dict[int, set[int]], found: re.Match[bytes]) -> None:
    cells.setdefault(int(found["row"]), set()).add(_column_number(found["column"]))


def _column_number(letters: bytes) -> int:
    """The number of a column from its letters, counted from 0."""
    return int(sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))) - 1


def _part_of(sheet: str, book: Any, links: Any) -> str:
    own = (each for each in book.iter("{*}sheet") if each.get("name") == sheet)
    ids = {value for each in own for key, value in each.items() if key.endswith("}id")}
    return next((posixpath.join("/xl", each.get("Target", ""))[1:] for each in links if each.get("Id") in ids), "")


def _blocks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Yields the sheet's XML in blocks that end with a row, so that no cell is cut."""
    if part in archive.namelist():
        with archive.open(part) as file:
            rest = b""
            while block := file.read(1 << 20):
                rows, _, rest = (rest + block).rpartition(b"row>")
                yield rows
