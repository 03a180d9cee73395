"""Checks a file's batches against a table's columns, and hands them to its database."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any
from zoneinfo import ZoneInfo

from orchestrator.data.backends.base import DataBackend, Table, TableColumn
from orchestrator.data.column_names import ColumnNames
from orchestrator.data.columns.base import ColumnType, NeedsSurvey, Notation, Point
from orchestrator.data.columns.dates import day_orders_in
from orchestrator.data.columns.numbers import NumberType
from orchestrator.data.columns.numerals import decimal_signs_in
from orchestrator.data.columns.texts import Labels, Text
from orchestrator.data.columns.times import DateType, TimeAsText
from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import PlainCsv, RowBatch
from orchestrator.data.layouts import Layout
from orchestrator.model.problems import hint

_MOST_REMARKS = 40
_Plan = list[tuple[int, TableColumn]]


class Filler:
    """Converts and inserts the rows of one file."""

    def __init__(self, backend: DataBackend, table: Table, names: ColumnNames, layout: Layout) -> None:
        self._backend, self._table, self._names, self._layout = backend, table, names, layout
        self._types: dict[TableColumn, ColumnType] = {
            each: TimeAsText(each.type) if each in names.formats and each.type.is_text else each.type
            for each in table.columns
        }
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._notations: dict[tuple[str, TableColumn], Notation] = {}
        self.member = ""
        """The label of the member being read, since each file of an archive may have its own notation."""
        self.converting: list[str] = []
        """The column whose values are being checked, if any. For some types the database takes part in that."""
        self.remarks: dict[str, None] = {}

    def is_known(self, name: str) -> bool:
        return self._names.is_known(name)

    def is_ignored(self, name: str) -> bool:
        return self._names.is_known(name) and not self._names.column(name)

    def is_text(self, name: str) -> bool:
        kind = (column := self._names.column(name)) and self._types[column]
        return bool(kind and (kind.is_text or isinstance(kind, Labels)))

    def holds_json(self, name: str) -> bool:
        return bool((column := self._names.column(name)) and column.type.holds_json)

    def fits(self, name: str, text: str) -> bool | None:
        column = self._names.column(name)
        if not column or not isinstance(column.type, NumberType | DateType):
            return None
        try:
            column.type.convert(text, self._new_notation(column, Point.UNKNOWN))
        except NeedsSurvey:
            pass
        except ValueError:
            return False
        return True

    def null_if_left_out(self, names: Collection[str]) -> dict[str, None]:
        columns = {name: column for name in names if (column := self._names.column(name))}
        if len(set(columns.values())) < len(columns):
            return {}
        return dict.fromkeys(name for name, column in columns.items() if column.is_nullable and not column.has_default)

    def left_out(self, what: str) -> None:
        self.remark(f"left out {what}")

    def remark(self, text: str) -> None:
        if len(self.remarks) < _MOST_REMARKS:
            self.remarks[text] = None

    def plain_line(self, names: tuple[str, ...], delimiter: str, point: Point) -> str | None:
        columns = [column for _, column in self._plan(RowBatch(names, [], lambda _: 1))]
        if not self._backend.takes_csv or len(columns) < max(len(names), 2) or delimiter in "+-: ":
            return None
        sign, cells = re.escape(delimiter), []
        for column in columns:
            kind = self._types[column]
            plain = kind.plain(self._notation(column, point))
            if isinstance(kind, Text) and kind.length:
                plain = rf'[^"{sign}\r\n\0]{{1,{kind.length}}}+|"(?:[^"\r\n\0]|""){{1,{kind.length}}}+"'
            elif isinstance(kind, Text):
                plain = rf'[^"{sign}\r\n\0]++|"(?:[^"\r\n\0]++|"")++"'
            if not plain:
                return None
            cells.append(f"(?:{plain}){'?+' * column.is_nullable}")
        return rf'(?![{sign}" \t\x1a]*+\r?\n){sign.join(cells)}'

    def take(self, batch: RowBatch | PlainCsv) -> None:
        if isinstance(batch, PlainCsv):
            columns = [column for _, column in self._plan(RowBatch(batch.names, [], lambda _: 1))]
            self._backend.copy_csv(self._table, columns, batch.delimiter, batch.text)
            return
        plan = self._plan(batch)
        self._check_unnamed(batch)
        if batch.cells and not plan:
            raise BadLine(batch.line_of(0), "every value of this row is ignored")
        if batch.cells:
            values = [self._values(batch, position, column) for position, column in plan]
            self.converting = []
            self._backend.insert(self._table, [column for _, column in plan], values)

    def _is_unnamed(self, name: str) -> bool:
        """Whether a column has no header. pandas writes "Unnamed: 0" for such a column when it saves a file again."""
        return not name.strip() or (name == "Unnamed: 0" and not self.is_known(name))

    def _check_unnamed(self, batch: RowBatch) -> None:
        for position in (position for position, name in enumerate(batch.names) if self._is_unnamed(name)):
            filled = {row: cell for row, cell in enumerate(batch.column(position)) if cell and cell.strip()}
            if filled and position == 0 and len(filled) == batch.count and self._is_index(batch, list(filled.values())):
                self.left_out("the first column, which has no header and holds row numbers")
            elif filled:
                raise BadLine(
                    batch.line_of(min(filled)),
                    f"value {position + 1} stands in a column that has no header; give it one",
                )

    def _is_index(self, batch: RowBatch, texts: list[str]) -> bool:
        """Whether an unnamed column is a row index: it counts the rows, or the file fills all columns without it."""
        if not all(text.isdecimal() and len(text) < 20 for text in texts):
            return False
        first = int(texts[0])
        is_count = first < batch.line_of(0) and list(map(int, texts)) == list(range(first, first + len(texts)))
        return is_count or len(self._plan(batch)) == len(self._table.columns)

    def _plan(self, batch: RowBatch) -> _Plan:
        if batch.names in self._plans:
            return self._plans[batch.names]
        plan: dict[TableColumn, int] = {}
        for position, name in enumerate(batch.names):
            if not self._is_unnamed(name) and not self.is_known(name):
                fix = f'; map it with <column name="..." header="{name[:60]}"/>, or give that ignore="true"'
                known = hint(name, [each.name for each in self._table.columns])
                raise BadLine(batch.line_of(0), f"the table {self._table.name} has no such column{known}{fix}", name)
            if (column := self._names.column(name)) and plan.setdefault(column, position) != position:
                raise BadLine(batch.line_of(0), "this column is there twice", name)
        self._plans = {batch.names: [(position, column) for column, position in plan.items()]}
        return self._plans[batch.names]

    def _new_notation(self, column: TableColumn, point: Point) -> Notation:
        return Notation(
            ZoneInfo(self._backend.address.zone), point, self._layout.decimal, self._names.formats.get(column)
        )

    def _notation(self, column: TableColumn, point: Point) -> Notation:
        if (self.member, column) not in self._notations:
            self._notations[self.member, column] = self._new_notation(column, point)
        return self._notations[self.member, column]

    def _values(self, batch: RowBatch, position: int, column: TableColumn) -> list[Any]:
        kind, notation, cells = self._types[column], self._notation(column, batch.point), batch.column(position)
        self.converting = [column.name]
        texts = cells if (is_full := all(cells)) else [each or "" for each in cells]
        try:
            values = kind.convert_all(texts, notation)
        except ValueError:
            values = None
        if values is None:
            values, is_full = self._converted(batch, position, kind, notation, texts), False
        if is_full:
            return values
        if column.type.is_text and (batch.has_nulls or not column.is_nullable):
            return [None if cell is None else value for cell, value in zip(cells, values, strict=True)]
        return [None if each == "" else each for each in values]

    @staticmethod
    def _converted(batch: RowBatch, position: int, kind: ColumnType, notation: Notation, texts: list[str]) -> list[Any]:
        """Converts each distinct value once. The class counts too, since a JSON number differs from the same text."""
        keys = list(zip(texts, map(type, texts), strict=True))
        converted = dict.fromkeys(keys, "")
        for key in converted:
            if (text := key[0]) and (kind.is_text or text.strip()):
                try:
                    converted[key] = kind.convert(text, notation)
                except ValueError as error:
                    raise BadLine(batch.line_of(keys.index(key)), str(error), batch.names[position]) from None
        return list(map(converted.__getitem__, keys))

    def survey(self, batches: Iterable[RowBatch | PlainCsv]) -> None:
        """Finds the decimal signs, and the order of day and month, that the member's unambiguous values prove."""
        proofs: dict[TableColumn, set[tuple[str, bool]]] = defaultdict(set)
        orders: dict[TableColumn, set[bool]] = defaultdict(set)
        point = Point.DECIMAL
        for batch in batches:
            assert isinstance(batch, RowBatch)
            point = batch.point
            for position, column in self._plan(batch):
                if isinstance(column.type, NumberType) and not self._layout.decimal:
                    proofs[column] |= decimal_signs_in(batch.column(position))
                elif isinstance(column.type, DateType) and column not in self._names.formats:
                    orders[column] |= day_orders_in(filter(None, set(batch.column(position))))
        of_file = {proof for some in proofs.values() for proof in some}
        for column in self._table.columns:
            notation = self._notation(column, point)
            notation.is_surveyed, notation.has_own_proof = True, bool(proofs[column])
            notation.decimal_signs = {sign for sign, _ in proofs[column] or of_file}
            notation.groups_thousands = any((sign, True) in of_file for sign in notation.decimal_signs)
            if notation.has_own_proof and notation.decimal_signs == {","}:
                self.remark(f'read "{column.name}" with a decimal comma')
            if len(orders[column]) == 1:
                [notation.is_day_first] = orders[column]
                self.remark(f'read "{column.name}" with the {"day" if notation.is_day_first else "month"} first')
