"""`<extract>`, `<import>` and `<on_file>`."""

import codecs
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.actions.parameters import strftime_layout
from orchestrator.actions.sql.settings import OnDatabase
from orchestrator.config.elements import Element, attribute, child, children, text
from orchestrator.config.values import NAME, SIZE, TRUTH, WORDS, ValueKind, one_of, whole_number
from orchestrator.data.layouts import Align, FileFormat, LineEnd


def _encoding(name: str) -> str:
    try:
        "".encode(name.strip())
        return codecs.lookup(name.strip()).name
    except LookupError:
        raise ValueError("is no encoding; write one such as utf-8, utf-16 or windows-1252") from None


def _delimiter(written: str) -> str:
    sign = "\t" if written.lower() in ("tab", "\\t") else written
    if len(sign) != 1 or not sign.isascii() or sign.isalnum() or sign in '"\\.\r\n':
        raise ValueError("is no delimiter; write one sign such as ; or |, or the word tab")
    return sign


def _decimal(written: str) -> str:
    if written not in (".", ","):
        raise ValueError("is neither . nor ,")
    return written


class Quote(StrEnum):
    DOUBLE = '"'
    NONE = "none"


class Escape(StrEnum):
    BACKSLASH = "backslash"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Column(Element):
    """One column of a file. Fixed width, and CSV without a header, list them all in order."""

    name: str = attribute(WORDS, "Its name in the query or the table.")
    header: str | None = attribute(WORDS, "Its name in the file, if that differs.", None)
    width: int | None = attribute(whole_number(1, 1_000_000), "For fixed width, in characters.", None)
    align: Align = attribute(one_of(Align), "For fixed width.", Align.LEFT)
    format: str | None = attribute(
        ValueKind("strftime format", strftime_layout), "For dates and times that are not in ISO 8601.", None
    )
    ignore: bool = attribute(TRUTH, "An import leaves it out.", False)


@dataclass(frozen=True, kw_only=True)
class WithFile(OnDatabase):
    file: str = child(WORDS, "`file-storage://alias/bucket/name`, or a path. `.gz` and `.zip` mean compression.")
    format: FileFormat | None = child(one_of(FileFormat), "By default as the name's suffix says.", None)
    encoding: str = child(
        ValueKind("encoding", _encoding), "An XML file that declares its own is read in that.", "utf-8"
    )
    delimiter: str | None = child(
        ValueKind("one sign, or `tab`", _delimiter), "For CSV. An import finds the usual ones.", None
    )
    header: bool = child(TRUTH, "Whether a CSV file or a sheet has a row that names the columns.", True)
    quote: Quote | None = child(one_of(Quote), "For CSV. With `none`, a quote is text like any other.", None)
    decimal: str | None = child(
        ValueKind("`.`, `,`", _decimal),
        "The sign before a fraction. By default a point, or what the file proves.",
        None,
    )
    nulls: tuple[str, ...] = children(
        ValueKind("text", str.strip), "A word that stands for null, such as `\\N`.", "null"
    )
    sheet: str | None = child(WORDS, "For a workbook. By default an import takes the one with its columns.", None)
    columns: tuple[Column, ...] = children(Column, "", "column")


@dataclass(frozen=True, kw_only=True)
class Threads(Element):
    """Splits an extract. With `{threadNumber}` in its name each thread has a file; else they are concatenated."""

    count: int = text(whole_number(1, 64), "")
    by: str = attribute(WORDS, "The column whose ranges they share out, and by which the rows are then ordered.")


@dataclass(frozen=True, kw_only=True)
class Extract(WithFile):
    """Streams a query to a file. See [Files](files.md#extracts)."""

    query: str = child(WORDS, "")
    threads: Threads | None = child(Threads, "", None)
    batch_code: str | None = child(NAME, "For `{batchCode}`. By default the Identifier.", None, "batchCode")
    root_name: str = child(WORDS, "`suppress` leaves it out. A Request's field overrides it.", "rows", "xmlRootName")
    row_name: str = child(WORDS, "", "row", "xmlRowName")
    manifest: bool = child(TRUTH, "`Y` writes a manifest. A Request's field overrides it.", False, "manifestOption")
    line_end: LineEnd = child(one_of(LineEnd), "", LineEnd.LF)
    for_spreadsheet: bool = child(
        TRUTH, "CSV gets a BOM, and an apostrophe before text that looks like a formula.", False
    )
    overwrite: bool = child(TRUTH, "`false` fails the run if a file of that name is there.", True)


@dataclass(frozen=True, kw_only=True)
class Import(WithFile):
    """Loads files into a table, each once. Its `<file>` may be a pattern. See [Files](files.md#imports)."""

    table: str = child(WORDS, "It must exist. It may be written `schema.table`.")
    skip_lines: int = child(whole_number(0, 1_000_000), "Lines of a title, above the header or the first row.", 0)
    skip_last_lines: int = child(whole_number(0, 1000), "Lines of a footer, not counting blank ones.", 0)
    escape: Escape = child(one_of(Escape), "For CSV. `backslash` reads `\\t`, `\\n` and `\\N`.", Escape.NONE)
    row_name: str | None = child(
        WORDS, "The records' element. By default the one with the columns.", None, "xmlRowName"
    )
    move_to: str | None = child(WORDS, "A folder of the same storage, to which each loaded file is moved.", None)
    delete: bool = child(TRUTH, "`true` deletes each file once it is loaded.", False)
    manifest: bool = child(TRUTH, "`Y` refuses a file that no manifest lists.", False, "manifestOption")
    max_size: int | None = child(
        SIZE, "What an archive may unpack to. By default 4 GiB, and 500 times its own size.", None
    )
    ledger: str = child(WORDS, "The table in which the database remembers the files.", "orchestrator_imports")
    same_content: bool = child(
        TRUTH, "`true` loads a file that equals an earlier one of another name.", False, "load_copies"
    )
