"""Turns the settings of an extract or an import into its file's layout, and refuses those that would have no effect."""

import re
from dataclasses import replace

from orchestrator.actions.files.settings import Column, Escape, Extract, Import, Quote, WithFile
from orchestrator.config.elements import Element, by_name, slots_of
from orchestrator.config.ignored import refuse_ignored, warn_of_ignored
from orchestrator.data.layouts import WORKBOOKS, ColumnLayout, FileFormat, Layout, format_of, is_xml_name, unpacked_name
from orchestrator.data.time_formats import flaw_in
from orchestrator.model.problems import Problems, quoted

CSV, FIXED, XML, JSON, JSONL = FileFormat.CSV, FileFormat.FIXED, FileFormat.XML, FileFormat.JSON, FileFormat.JSONL
_TEXT = CSV, FIXED, XML, JSON, JSONL
_FORMATS_OF: dict[str, tuple[FileFormat, ...]] = {
    "encoding": _TEXT,
    "line_end": _TEXT,
    "header": (CSV, *WORKBOOKS),
    "nulls": (CSV, FIXED, *WORKBOOKS),
    "sheet": WORKBOOKS,
    **dict.fromkeys(("delimiter", "quote", "escape", "for_spreadsheet"), (CSV,)),
    **dict.fromkeys(("skip_lines", "skip_last_lines"), (CSV, FIXED, JSONL, *WORKBOOKS)),
    **dict.fromkeys(("root_name", "row_name"), (XML,)),
}


def _report(element: Element, setting: str, because: str, problems: Problems) -> None:
    """A setting that only repeats its default does no harm."""
    declared: type = type(element)
    defaults = {slot.setting: slot.default for slot in slots_of(declared)}
    report = warn_of_ignored if getattr(element, setting, None) == defaults.get(setting) else refuse_ignored
    report(element, [setting], because, "", problems)


def _layout(settings: WithFile, problems: Problems) -> Layout:
    columns = tuple(
        ColumnLayout(each.name, each.header or each.name, each.width, each.align, each.format, each.ignore)
        for each in by_name(settings.columns, "column", problems).values()
    )
    chosen = settings.format or (FIXED if any(each.width for each in columns) else None)
    if chosen is FIXED and not (columns and all(each.width for each in columns)):
        problems.error(settings.at, 'fixed width needs every column in order, as <column name="id" width="8"/>')
    # A zip's files may have other formats than its name says.
    known = chosen or (
        None if isinstance(settings, Import) and settings.file.lower().endswith(".zip") else format_of(settings.file)
    )
    for setting, formats in _FORMATS_OF.items():
        if known and known not in formats and (setting != "header" or settings.header):
            _report(settings, setting, f"the format is {known}", problems)
    if known in (XML, JSON, JSONL) and not settings.header:
        _report(settings, "header", f"the format is {known}", problems)
    for column in settings.columns if chosen is not FIXED else ():
        for setting in ("width", "align"):
            _report(column, setting, "the format is not fixed", problems)
    return Layout(
        chosen,
        settings.encoding,
        settings.delimiter,
        settings.header,
        columns,
        decimal=settings.decimal,
        nulls=settings.nulls,
        is_quoted=None if settings.quote is None else settings.quote is Quote.DOUBLE,
        sheet=settings.sheet,
    )


def extract_layout(settings: Extract, problems: Problems) -> Layout:
    layout = _layout(settings, problems)
    chosen = layout.format or format_of(settings.file)
    is_only_read = chosen in (FileFormat.XLS, FileFormat.ODS) or (
        not layout.format and re.search(r"(?i)\.xls[mb]$", unpacked_name(settings.file))
    )
    if not chosen or is_only_read or re.search(r"[*?]", settings.file):
        way_out = "name one file that ends in .csv, .xml, .jsonl, .json or .xlsx, or add <format>"
        problems.error(settings.position("file"), way_out)
    for setting in ("root_name", "row_name"):
        if not is_xml_name(getattr(settings, setting)):
            problems.error(settings.position(setting), f"{quoted(getattr(settings, setting))} cannot be a name in XML")
    if settings.sheet and (len(settings.sheet) > 31 or re.search(r"[][:*?/\\]|^'|'$", settings.sheet)):
        problems.error(settings.position("sheet"), "a sheet's name has up to 31 characters, and none of [ ] : * ? / \\")
    if len(settings.nulls) > 1:
        problems.error(settings.position("nulls"), "an extract writes one word for null; keep one <null>")
    if chosen not in (CSV, FIXED):
        _report(settings, "decimal", f"the format is {chosen}", problems)
    for column in settings.columns:
        if column.ignore:
            _report(column, "ignore", "an extract writes every column of its query", problems)
        if chosen is FIXED or not settings.header:
            _report(column, "header", "the file has no header", problems)
    return replace(
        layout,
        format=chosen,
        row_name=settings.row_name,
        line_end=settings.line_end,
        for_spreadsheet=settings.for_spreadsheet,
    )


def import_layout(settings: Import, problems: Problems) -> Layout:
    layout = _layout(settings, problems)
    if not settings.header and not settings.columns:
        problems.error(settings.position("header"), "without a header, each <column> has to be listed in order")
    if settings.row_name and not is_xml_name(settings.row_name):
        problems.error(settings.position("row_name"), f"{quoted(settings.row_name)} cannot be a name in XML")
    if (
        format_of(settings.file) in _TEXT
        and unpacked_name(settings.file) == settings.file
        and layout.format not in WORKBOOKS
    ):
        warn_of_ignored(settings, ["max_size"], "the file is not compressed", "", problems)
    warn_of_ignored(settings, ["idempotent"], "an import is always safe to repeat", "", problems)
    headers: dict[str, Column] = {}
    for column in settings.columns:
        if (first := headers.setdefault(column.header or column.name, column)).name != column.name:
            problems.error_unless_stored(column.at, f'the column "{first.name}" has this header already; keep one')
        if layout.format is FIXED or not settings.header:
            warn_of_ignored(column, ["header"], "the file has no header", "", problems)
        if column.ignore:
            _report(column, "format", "the column is ignored", problems)
        elif column.format and (flaw := flaw_in(column.format)):
            problems.error_unless_stored(
                column.at, f"the format {column.format} {flaw}, so wrong times would be loaded"
            )
    return replace(
        layout,
        skip_lines=settings.skip_lines,
        skip_last_lines=settings.skip_last_lines,
        has_escapes=settings.escape is Escape.BACKSLASH,
        row_name=settings.row_name,
    )
