"""Files whose columns have fixed widths."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from orchestrator.data.columns.base import Point
from orchestrator.data.failures import BadLine
from orchestrator.data.formats.batches import RowBatch, TargetColumns, with_nulls
from orchestrator.data.formats.lines import filled_lines
from orchestrator.data.formats.members import Member
from orchestrator.data.layouts import Align, Layout


def read_fixed_width(member: Member, layout: Layout, target: TargetColumns) -> Iterator[RowBatch]:
    edges = [0, *accumulate(column.width or 0 for column in layout.columns)]
    names = tuple(column.header for column in layout.columns)
    # Editors drop spaces at the end of a line. A right-aligned column has none, so no line may end inside one.
    spans = zip(layout.columns, pairwise(edges), strict=True)
    cuts = {at for column, (start, end) in spans if column.align is not Align.LEFT for at in range(start + 1, end)}
    for numbers, lines in filled_lines(member, layout, target):
        if set(map(len, lines)) != {edges[-1]}:
            for number, line in zip(numbers, lines, strict=True):
                if line[edges[-1] :].strip() or (len(line) < edges[-1] and len(line.rstrip()) in cuts):
                    raise BadLine(number, f"it has {len(line)} characters, and the widths add up to {edges[-1]}")
        cells: list[Any] = [None] * (len(lines) * len(names))
        for position, (start, end) in enumerate(pairwise(edges)):
            trim = str.rstrip if layout.columns[position].align is Align.LEFT else str.strip
            cells[position :: len(names)] = [trim(line[start:end], " ") for line in lines]
        yield with_nulls(RowBatch(names, cells, numbers.__getitem__, Point.LIKELY_DECIMAL), layout.nulls)
