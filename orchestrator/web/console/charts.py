"""The geometry of the console's charts. The templates draw them as SVG."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter
from itertools import accumulate, islice
from statistics import fmean
from typing import Generic, TypeVar

from rich.cells import cell_len

from orchestrator.batches.operations.jobs import JobView, predecessors
from orchestrator.batches.states import JobStatus
from orchestrator.model.runs import State
from orchestrator.monitoring.schedules import Past
from orchestrator.timers.coming import Coming

_NARROWEST_BOX, _LETTER_WIDTH = 190, 8
_ONE_LINE, _TWO_LINES = 28, 44
_BETWEEN_COLUMNS, _BETWEEN_ROWS = 50, 10
_MOST_EDGES = 4000
_MARK_PERCENT = 2
T = TypeVar("T")
Mark = TypeVar("Mark", Past, Coming)


@dataclass(frozen=True)
class Arc:
    status: JobStatus
    count: int
    share: float
    start: float


def ring(jobs: Sequence[JobView]) -> list[Arc]:
    """One arc for each job status, measured in hundredths of the circle."""
    counts = Counter(job.status for job in jobs)
    shares = {status: counts[status] * 100 / len(jobs) for status in JobStatus if counts[status]}
    starts = accumulate(shares.values(), initial=0.0)
    return [
        Arc(status, counts[status], share, start)
        for (status, share), start in zip(shares.items(), starts, strict=False)
    ]


def percent(moment: datetime, start: datetime, end: datetime) -> float:
    return round(min(max((moment - start) / (end - start), 0), 1) * 100, 2) if end > start else 0


def marks(items: Sequence[Mark], start: datetime, end: datetime) -> list[tuple[float, Mark]]:
    """Places marks on a timeline. Where they overlap, what is out of the ordinary wins, or else the nearest to now."""

    def is_ordinary(item: Mark) -> bool:
        return not item.change if isinstance(item, Coming) else item.state not in (State.FAILED, State.UNKNOWN)

    shown: dict[int, tuple[float, Mark]] = {}
    for item in sorted(items, key=is_ordinary):
        if start <= item.expected_at <= end:
            shown.setdefault(int((x := percent(item.expected_at, start, end)) // _MARK_PERCENT), (x, item))
    return list(shown.values())[::-1]


def around(jobs: Sequence[JobView], name: str) -> list[JobView]:
    """The job, all that it waits for, and all that waits for it."""
    before = {job_id: [each.id for each in earlier] for job_id, earlier in predecessors(jobs).items()}
    after: dict[int, list[int]] = {job.id: [] for job in jobs}
    for job_id, earlier in before.items():
        for each in earlier:
            after[each].append(job_id)
    kept: set[int] = set()
    for edges in (before, after):
        edge = {job.id for job in jobs if job.name == name}
        reached = set(edge)
        while edge := {other for each in edge for other in edges[each]} - reached:
            reached |= edge
        kept |= reached
    return [job for job in jobs if job.id in kept]


@dataclass(frozen=True)
class Box(Generic[T]):
    subject: T
    """The job or the step that it stands for."""
    key: Hashable
    name: str
    after: Sequence[Hashable]
    """The keys of other boxes."""
    state: str | None
    detail: str = ""
    """A second line."""


@dataclass(frozen=True)
class Graph(Generic[T]):
    boxes: list[tuple[Box[T], int, int]]
    edges: str
    """One SVG path for all edges, which a browser draws much faster than thousands of paths."""
    has_all_edges: bool
    box_width: int
    box_height: int
    width: int
    height: int


def boxes_of(jobs: Sequence[JobView]) -> list[Box[JobView]]:
    before = predecessors(jobs)
    return [Box(job, job.id, job.name, [each.id for each in before[job.id]], job.status) for job in jobs]


def graph(boxes: Sequence[Box[T]]) -> Graph[T]:
    """Lays boxes out in columns by dependency depth. Within a column, a box is placed near its predecessors."""
    before, depths = {box.key: box.after for box in boxes}, dict[Hashable, int]()
    for key in TopologicalSorter(before).static_order():
        depths[key] = max((depths[each] + 1 for each in before[key]), default=0)
    columns: dict[int, list[Box[T]]] = {}
    for box in boxes:
        columns.setdefault(depths[box.key], []).append(box)
    height = _TWO_LINES if any(box.detail for box in boxes) else _ONE_LINE
    # No name is cut, or two jobs could look alike.
    width = max([_NARROWEST_BOX, *((cell_len(box.name) + 4) * _LETTER_WIDTH for box in boxes)])
    places, row_height = dict[Hashable, tuple[int, int]](), height + _BETWEEN_ROWS
    for depth, column in sorted(columns.items()):
        column.sort(key=lambda box: fmean([places[each][1] for each in box.after] or [0]))
        places |= {
            box.key: (depth * (width + _BETWEEN_COLUMNS) + 2, row * row_height + 2) for row, box in enumerate(column)
        }
    pairs = ((places[each], places[box.key]) for box in boxes for each in box.after)
    curves = [_curve(*pair, width, height) for pair in islice(pairs, _MOST_EDGES + 1)]
    placed = [(box, *places[box.key]) for _, column in sorted(columns.items()) for box in column]
    size = len(columns) * (width + _BETWEEN_COLUMNS) - 44, max(map(len, columns.values()), default=0) * row_height
    return Graph(placed, "".join(curves), len(curves) <= _MOST_EDGES, width, height, *size)


def _curve(start: tuple[int, int], end: tuple[int, int], width: int, height: int) -> str:
    x, y, to_x, to_y = start[0] + width, start[1] + height // 2, end[0], end[1] + height // 2
    if to_x - x == (gap := _BETWEEN_COLUMNS):
        return f"M{x} {y}{_bend(x, y, to_x, to_y)}"
    # A long edge runs between two rows, or it would seem to end at each box that it passes behind.
    between_rows = y + (height + _BETWEEN_ROWS) // 2
    return f"M{x} {y}{_bend(x, y, x + gap, between_rows)}H{to_x - gap}{_bend(to_x - gap, between_rows, to_x, to_y)}"


def _bend(x: int, y: int, to_x: int, to_y: int) -> str:
    return f"C{x + 30} {y} {to_x - 30} {to_y} {to_x} {to_y}"
