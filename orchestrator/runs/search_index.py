"""Keeps the index by which runs are found by their values.

An index of the database would change one page for each value of each run. Here a commit appends one row to a log. The
log is later sorted into a segment of 256 buckets, and a search reads the log and one bucket of each segment.
"""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, select

from orchestrator.model.fields import from_json
from orchestrator.model.portions import in_portions
from orchestrator.runs.tables import attempts, runs
from orchestrator.runs.tables import search_buckets as buckets
from orchestrator.runs.tables import search_log as log
from orchestrator.runs.tables import search_segments as segments
from orchestrator.store.queries import among
from orchestrator.store.search_entries import ID_BITS, JOB_ID, MESSAGE_ID, USER, bucket_of, entries_for, in_buckets
from orchestrator.store.transaction import Transaction

_MOST_LOG_ROWS, _MOST_LOG_BYTES = 2000, 256 * 1024
_FEW = 500
_RUNS_AT_ONCE = 64

_APPEND = insert(log)
_LOG = select(log.c.entries)
_LOG_SIZES = select(log.c.id, func.length(log.c.entries)).order_by(log.c.id).limit(_MOST_LOG_ROWS)
_LOG_TOTALS = select(func.count(), func.coalesce(func.sum(func.length(log.c.entries)), 0))
_LOG_THROUGH = _LOG.where(log.c.id <= bindparam("through"))
_SEGMENTS = select(segments).order_by(segments.c.segment)
_BUCKET = select(buckets.c.segment, buckets.c.entries).where(buckets.c.bucket == bindparam("wanted"))
_OF_SEGMENT = select(buckets.c.entries).where(among(buckets.c.bucket), buckets.c.segment == bindparam("oldest"))
_VALUES = select(runs.c.id, runs.c.fields, runs.c.outputs, runs.c.job_id, runs.c.message_id, runs.c.user).where(
    among(runs.c.id)
)
_EARLIER_JOB_IDS = select(attempts.c.run_id, attempts.c.job_id).where(among(attempts.c.run_id))


def index_values(tx: Transaction, documents: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
    """Whatever gives a run fields, outputs or an id calls this. Each document comes after the id of its run."""
    if entries := entries_for(documents):
        tx.change(_APPEND, entries=entries.tobytes())


def indexed_values(tx: Transaction, run_ids: Collection[int]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yields the documents by which these runs can be found now, each after the id of its run."""
    for some in in_portions(run_ids, _RUNS_AT_ONCE):
        tx.prefetch_among(_EARLIER_JOB_IDS, some)
        for row in tx.rows_among(_VALUES, some):
            yield row.id, {JOB_ID: row.job_id, MESSAGE_ID: row.message_id, USER: row.user}
            yield from ((row.id, from_json(each)) for each in (row.fields, row.outputs) if each)
        yield from ((run_id, {JOB_ID: job_id}) for run_id, job_id in tx.rows_among(_EARLIER_JOB_IDS, some))


def sort_log(tx: Transaction) -> bool:
    """Makes a segment of the start of the log, if that has grown enough. Returns whether it has."""
    rows, size = tx.rows(_LOG_TOTALS)[0]
    if rows < _MOST_LOG_ROWS and size < _MOST_LOG_BYTES:
        return False
    tx.require_lock()
    through = size = 0
    for number, length in tx.rows(_LOG_SIZES):
        if size < _MOST_LOG_BYTES:
            through, size = number, size + length
    entries = array("Q", b"".join(row.entries for row in tx.take(_LOG_THROUGH, through=through)))
    segment = (tx.scalar(select(func.max(segments.c.segment))) or 0) + 1
    tx.change(insert(segments), segment=segment, last_run_id=tx.last_run_id, created_at=tx.now)
    tx.change_each(
        insert(buckets),
        [{"bucket": bucket, "segment": segment, "entries": some} for bucket, some in in_buckets(entries)],
    )
    return True


def prune_a_segment(tx: Transaction, cutoff: datetime) -> bool:
    """The few of its runs that are still kept are entered again. Returns whether there may be more."""
    oldest = tx.first(_SEGMENTS.limit(1))
    if not oldest or oldest.created_at >= cutoff:
        return False
    rows = tx.rows_among(_OF_SEGMENT, range(256), oldest=oldest.segment)
    run_ids = _run_ids(array("Q", b"".join(row.entries for row in rows)), oldest.last_run_id)
    kept = [row.id for row in tx.rows_among(select(runs.c.id).where(among(runs.c.id)), run_ids)]
    index_values(tx, indexed_values(tx, kept))
    tx.change_among(delete(buckets).where(among(buckets.c.bucket), buckets.c.segment == oldest.segment), range(256))
    tx.change(delete(segments).where(segments.c.segment == oldest.segment))
    return True


def _run_ids(entries: Iterable[int], last_run_id: int) -> set[int]:
    """An entry has only the low bits of an id. It stands for the latest run that has those."""
    return {last_run_id - (last_run_id - entry & ID_BITS) for entry in entries}


class Candidates:
    """The runs that may have a value in each of some ranges of entries."""

    def __init__(self, tx: Transaction, wanted: Sequence[range]) -> None:
        for each in wanted:
            tx.prefetch(_BUCKET, wanted=bucket_of(each.start))
        tx.prefetch(_LOG)
        ends = {row.segment: row.last_run_id for row in tx.rows(_SEGMENTS)}
        unsorted = sorted(array("Q", b"".join(row.entries for row in tx.rows(_LOG))))
        self._ends = [*ends.values(), tx.last_run_id]
        self._found: list[list[Sequence[int]]] = []
        """For each range, its entries in each segment and then in the log."""
        for each in wanted:
            stored = {row[0]: memoryview(row[1]).cast("Q") for row in tx.rows(_BUCKET, wanted=bucket_of(each.start))}
            parts: list[Sequence[int]] = [*(stored.get(segment, ()) for segment in ends), unsorted]
            self._found.append([part[bisect_left(part, each.start) : bisect_left(part, each.stop)] for part in parts])
        # Checking a few runs costs less than going through the entries of a common value.
        self._found = [each for each in self._found if sum(map(len, each)) <= _FEW][:1] or self._found
        self._waiting: list[set[int]] = [set() for _ in self._found]
        self._ready: list[int] = []

    def take(self, most: int, below: int) -> list[int]:
        """Returns the next ones, newest first. It passes over those that are not below that id."""
        del self._ready[bisect_left(self._ready, below) :]
        while len(self._ready) < most and self._ends:
            self._ready[:0] = sorted(self._read_a_segment(below))
        taken, self._ready = self._ready[-most:], self._ready[:-most]
        return taken[::-1]

    def _read_a_segment(self, below: int) -> set[int]:
        """Reads the newest that is left. Returns the candidates for which no older segment can have an entry."""
        end = self._ends.pop()
        older_end = self._ends[-1] if self._ends else 0
        parts = [found.pop() for found in self._found]
        complete = []
        for part, waiting in zip(parts, self._waiting, strict=True):
            waiting |= _run_ids(part, end)
            complete.append(newer := {each for each in waiting if each > older_end})
            waiting -= newer
        return {each for each in set.intersection(*complete) if each < below}
