"""How the rows of a file are laid out."""

import re
from dataclasses import dataclass
from enum import StrEnum


class FileFormat(StrEnum):
    CSV = "csv"
    XML = "xml"
    JSONL = "jsonl"
    FIXED = "fixed"
    JSON = "json"
    XLSX = "xlsx"
    XLS = "xls"
    ODS = "ods"


WORKBOOKS = FileFormat.XLSX, FileFormat.XLS, FileFormat.ODS


class Align(StrEnum):
    LEFT = "left"
    RIGHT = "right"
    ZEROS = "zeros"


class LineEnd(StrEnum):
    LF = "lf"
    CRLF = "crlf"


_BY_SUFFIX = {each.value: each for each in FileFormat if each is not FileFormat.FIXED} | {
    "tsv": FileFormat.CSV,
    "ndjson": FileFormat.JSONL,
    "xlsm": FileFormat.XLSX,
    "xlsb": FileFormat.XLSX,
}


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
    row_name: str | None = None
    line_end: LineEnd = LineEnd.LF
    for_spreadsheet: bool = False
    skip_lines: int = 0
    skip_last_lines: int = 0
    decimal: str | None = None
    nulls: tuple[str, ...] = ()
    is_quoted: bool | None = None
    """Whether values are quoted. None means that this is detected from the file."""
    has_escapes: bool = False
    sheet: str | None = None


def unpacked_name(name: str) -> str:
    return re.sub(r"(?i)\.(gz|zip)$", "", name)


def format_of(name: str) -> FileFormat | None:
    return _BY_SUFFIX.get(unpacked_name(name).rpartition(".")[2].lower())


def is_tsv(name: str) -> bool:
    return unpacked_name(name).lower().endswith(".tsv")


def is_xml_name(name: str) -> bool:
    return bool(
        re.fullmatch(r"[A-Za-z_\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02ff\u0370-\u1fff\u3001-\ud7ff][\w.-]*", name)
    )
