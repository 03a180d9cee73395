"""Finds in an .xlsx file's own XML the cells that its library would read as other values."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from datetime import date, time
from typing import Any

from python_calamine import CalamineSheet

from orchestrator.model.markup import BadXml, parse_xml
from orchestrator.model.problems import Refusal

_CELL = rb'<c r="(?P<column>[A-Z]+)(?P<row>[0-9]+)"(?P<rest>[^>]*+)>'
_FORMULA = rb"<f\b[^>]*+>(?:[^<]*+</f>)?"
_CALCULATED = re.compile(_CELL + _FORMULA + rb"(?:<v>(?P<result>[^<]*+)</v>|<v ?/>)?</c>")
_NEGATIVE = re.compile(_CELL + rb"(?:" + _FORMULA + rb")?<v>-")


def check_cells(archive: zipfile.ZipFile, sheet: CalamineSheet, label: str) -> None:
    try:
        book, links = (parse_xml(archive.read(name)) for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
    except (KeyError, BadXml):
        return
    first_formula, has_results, negatives = 0, False, dict[bytes, tuple[int, int]]()
    for text in _blocks(archive, _part_of(sheet.name, book, links)):
        for found in _CALCULATED.finditer(text) if b"<f" in text else ():
            if not found["result"] and b't="str"' not in found["rest"]:
                raise _not_calculated(label, int(found["row"]))
            first_formula, has_results = first_formula or int(found["row"]), has_results or found["result"] != b"0"
        for found in _NEGATIVE.finditer(text) if b"<v>-" in text else ():
            negatives.setdefault(found["rest"], (int(found["row"]), _column_number(found["column"])))
    # A program that cannot calculate stores 0 for every formula, and asks the spreadsheet to.
    if first_formula and not has_results and any(each.get("fullCalcOnLoad") for each in book.iter("{*}calcPr")):
        raise _not_calculated(label, first_formula)
    _check_negatives(sheet, set(negatives.values()), label)


def _not_calculated(label: str, row: int) -> Refusal:
    return Refusal(f"{label}, line {row}: a formula has no result; recalculate the file in a spreadsheet, and save it")


def _check_negatives(sheet: CalamineSheet, cells: set[tuple[int, int]], label: str) -> None:
    """One of each style. Under a format such as hh:mm, minus six hours would be read as 18:00."""
    rows: Iterator[Any] = sheet.iter_rows() if cells else iter(())
    for number, values in zip(range(1, max(cells, default=(0, 0))[0] + 1), rows, strict=False):
        if any(
            isinstance(values[column - (sheet.start or (0, 0))[1]], date | time)
            for row, column in cells
            if row == number
        ):
            raise Refusal(f"{label}, line {number}: a date or time is negative; give a duration the format [h]:mm")


def _column_number(letters: bytes) -> int:
    """From 0."""
    return int(sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))) - 1


def _part_of(sheet: str, book: Any, links: Any) -> str:
    own = (each for each in book.iter("{*}sheet") if each.get("name") == sheet)
    ids = {value for each in own for key, value in each.items() if key.endswith("}id")}
    return next((posixpath.join("/xl", each.get("Target", ""))[1:] for each in links if each.get("Id") in ids), "")


def _blocks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """They overlap, so that no cell is cut in all of them."""
    if part in archive.namelist():
        with archive.open(part) as file:
            text = b""
            while block := file.read(1 << 20):
                yield (text := text[-10_000:] + block)
