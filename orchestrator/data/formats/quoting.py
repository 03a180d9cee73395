"""Finds out whether a file with tabs or bars quotes its values. Spreadsheets do, and most programs do not."""

import csv
import re
from collections.abc import Iterator
from itertools import chain

from orchestrator.data.failures import BadLine
from orchestrator.data.formats.lines import Lines

_WAYS_OUT = 'set <quote>none</quote> if quotes are a part of the text, or else <quote>"</quote>'


def is_quoted(lines: Lines, delimiter: str, width: int, *, has_escapes: bool) -> bool:
    sign, escape = re.escape(delimiter), r"|\\." if has_escapes else ""
    special = '"\\r\\n' + "\\\\" * has_escapes
    in_quotes = rf' *+"(?:[^{special}]++|""{escape})*+"'
    value = rf"(?:{in_quotes}|(?:[^{special}{sign}]++{escape})*+)"
    is_well_formed = re.compile(rf"(?:{value}(?:{sign}|\r\n?|\n))*+{value}").fullmatch
    has_quoted_value = re.compile(rf"(?:^|[{sign}\r\n]){in_quotes}(?![^{sign}\r\n])").search
    quoted_at = stray_at = scanned_to = 0
    while block := lines.block():
        if '"' not in (text := "".join(block)) or (quoted_at and is_well_formed(text)):
            continue
        end = lines.next_number
        lines.put_back(block)
        while (number := lines.next_number) < end:
            if '"' not in (line := next(lines)):
                continue
            if has_quoted_value(line):
                quoted_at = quoted_at or number
            if is_well_formed(line):
                continue
            record, end_of_scan = ([], 0) if number < scanned_to else _record_from(line, lines, delimiter, has_escapes)
            scanned_to = max(scanned_to, end_of_scan)
            if len(record) > 1 and "".join(record).count(delimiter) >= 2 * (width - 1):
                cause = f"a quote here may join {len(record):,} lines into one row, or be text"
                raise BadLine(number, f"{cause}; {_WAYS_OUT}")
            if len(record) > 1 or re.fullmatch('"[^"\r\n]*', line.rpartition(delimiter)[2]):
                # The second case is a file that was cut off inside a quoted value.
                quoted_at = quoted_at or number
            else:
                stray_at = stray_at or number
            if quoted_at and stray_at:
                break
        if quoted_at and stray_at:
            cause = f"a quote here is a part of the text, but line {quoted_at} has a value in quotes"
            raise BadLine(stray_at, f"{cause}; {_WAYS_OUT}")
    return not stray_at


def _record_from(first: str, lines: Lines, delimiter: str, has_escapes: bool) -> tuple[list[str], int]:
    """The lines of the quoted row that starts with `first`. If it does not parse: no lines, and where it fails."""
    record = [first]

    def taken() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    try:
        next(
            csv.reader(
                chain([first], taken()), delimiter=delimiter, strict=True, escapechar="\\" if has_escapes else None
            )
        )
    except csv.Error:
        lines.put_back(record[1:])
        return [], lines.next_number + len(record) - 2
    return record, 0
