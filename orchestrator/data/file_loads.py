"""Loads one file's rows in one transaction, and traces a refusal of the database to its row."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

from orchestrator.data.addresses import mentions
from orchestrator.data.backends.base import DataBackend, Table
from orchestrator.data.columns.base import NeedsSurvey
from orchestrator.data.content import Content
from orchestrator.data.failures import BadLine, LostConnection, said_by
from orchestrator.data.filling import Filler
from orchestrator.data.formats.batches import RowBatch
from orchestrator.model.problems import Refusal, counted

T = TypeVar("T")


class FileLoad:
    """Loads a file in one fast pass. If the database objects, a second pass finds the batch, and a third the row."""

    def __init__(self, backend: DataBackend, table: Table, filler: Filler, content: Content) -> None:
        self._backend, self._table, self._filler, self._content = backend, table, filler, content
        self._member = content.members[0]
        self._is_first_pass, self._doubted, self._position = True, 0, 0

    def run(self, transaction: Callable[[], T]) -> T:
        """`transaction` calls `fill` and commits. It is rolled back and repeated for each pass."""
        while True:
            try:
                return transaction()
            except NeedsSurvey:
                self._backend.roll_back()
                if self._backend.has_kept_changes:
                    raise Refusal(f"{self._member.label} had to be read again, and could not be rolled back") from None
                self._survey()
            except self._backend.errors as error:
                if self._backend.is_lost(error):
                    raise LostConnection(said_by(error)) from None
                self._backend.roll_back()
                if self._doubted or self._backend.has_kept_changes:
                    raise Refusal(f"{self._member.label}: the database refused it: {said_by(error)}") from None
                self._is_first_pass, self._doubted = False, 0 if self._is_first_pass else self._position or -1

    def _survey(self) -> None:
        try:
            self._filler.survey(self._content.batches(self._member))
        except BadLine as error:
            raise Refusal(f"{self._member.label}, {error}") from None

    def fill(self, report: Callable[[int], None]) -> int:
        records = blank = self._position = self._backend.rows_not_stored = 0
        try:
            with self._backend.as_a_whole() if self._is_first_pass else nullcontext():
                for member in self._content.members:
                    self._member, self._filler.member = member, member.label
                    for batch in self._content.batches(member):
                        self._position += 1
                        if self._position == self._doubted and isinstance(batch, RowBatch):
                            self._take_row_by_row(batch)
                        else:
                            self._filler.take(batch)
                        blank += batch.blank_rows if isinstance(batch, RowBatch) else 0
                        report(records := records + batch.count)
        except BadLine as error:
            raise Refusal(f"{self._member.label}, {error}") from None
        self._position = 0
        if missing := self._backend.rows_not_stored:
            self._filler.remark(f"the table's own triggers or conflict rules took {missing:,} of its {records:,} rows")
        if blank:
            self._filler.left_out(f"{counted(blank, 'row')} with no value at all")
        return records

    def _take_row_by_row(self, batch: RowBatch) -> None:
        for row in range(batch.count):
            try:
                self._filler.take(batch.row(row))
            except self._backend.errors as error:
                if self._backend.is_lost(error):
                    raise
                said, _, context = said_by(error).partition(" CONTEXT: ")
                about = f"{said.partition('DETAIL: Failing')[0]} {' '.join(re.findall(r'column [^:]+', context))}"
                named = (
                    self._filler.converting
                    or self._backend.columns_at_fault(self._table, error)
                    or [each.name for each in self._table.columns if mentions(about, each.name)]
                )
                cause = f"the database refused it: {said}; correct the row, or change the table"
                raise BadLine(batch.line_of(row), cause, ", ".join(named)) from None
