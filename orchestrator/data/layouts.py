"""How the rows of a file are laid out."""

import re
from dataclasses import dataclass
from enum import StrEnum


class FileFormat(StrEnum):
    CSV = "csv"
    XML = "xml"
    JSONL = "jsonl"
    FIXED = "fixed"


class Align(StrEnum):
    LEFT = "left"
    RIGHT = "right"
    ZEROS = "zeros"


class LineEnd(StrEnum):
    LF = "lf"
    CRLF = "crlf"


_BY_SUFFIX = {"csv": FileFormat.CSV, "tsv": FileFormat.CSV, "xml": FileFormat.XML} | dict.fromkeys(
    ("jsonl", "ndjson"), FileFormat.JSONL
)


@dataclass(frozen=True)
class ColumnLayout:
    name: str
    header: str
    width: int | None
    align: Align
    format: str | None
    is_ignored: bool


@dataclass(frozen=True)
class Layout:
    format: FileFormat | None
    encoding: str
    delimiter: str | None
    has_header: bool
    columns: tuple[ColumnLayout, ...]
    root_name: str | None = None
    row_name: str = "row"
    line_end: LineEnd = LineEnd.LF
    for_spreadsheet: bool = False
    skip_lines: int = 0
    decimal: str = "."


def unpacked_name(name: str) -> str:
    return re.sub(r"(?i)\.(gz|zip)$", "", name)


def format_of(name: str) -> FileFormat | None:
    return _BY_SUFFIX.get(unpacked_name(name).rpartition(".")[2].lower())


def is_xml_name(name: str) -> bool:
    return bool(
        re.fullmatch(r"[A-Za-z_\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02ff\u0370-\u1fff\u3001-\ud7ff][\w.-]*", name)
    )
