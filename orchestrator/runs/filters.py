"""Which runs a list shows, or a repair takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from unicodedata import normalize

from sqlalchemy import ColumnElement, and_, case, literal_column, select, true, type_coerce

from orchestrator.model.fields import named_values
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import State
from orchestrator.runs.conditions import MISSED_DEADLINE
from orchestrator.runs.search_index import Candidates, indexed_values
from orchestrator.runs.tables import runs
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among
from orchestrator.store.search_entries import JOB_ID, MESSAGE_ID, USER, folded, range_of
from orchestrator.store.transaction import Transaction

MOST_FIELDS = 20
_PORTION, _CHECKED_AT_ONCE = 512, 64


@dataclass(frozen=True)
class _Term:
    """A value that a run must have. Without a path it may stand anywhere, and its case does not count."""

    path: tuple[str, ...]
    text: str

    def fits(self, path: tuple[str, ...], text: str) -> bool:
        if not self.path:
            return folded(text) == folded(self.text)
        is_same = normalize("NFC", text).strip() == normalize("NFC", self.text).strip()
        return is_same and _names(path[-len(self.path) :]) == _names(self.path)


def _names(path: Sequence[str]) -> list[str]:
    return [folded(name).lstrip("@") for name in path]


def field_wanted(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not (equals and name.strip()):
        raise Refusal(f"{quoted(assignment)} is not NAME=VALUE, as in Customer=4711")
    return name.strip(), value


@dataclass(frozen=True)
class RunFilter:
    identifier: str | None = None
    states: Sequence[State] = ()
    since: datetime | None = None
    until: datetime | None = None
    parent_id: int | None = None
    last_id: int | None = None
    """The newest run to take, so that a repair takes no more than a person was shown."""
    is_unseen: bool = False
    """Whether to take only the runs that nobody has dismissed."""
    tagged: Sequence[str] | None = None
    """The orchestrations that have the wanted tag."""
    is_overdue: bool = False
    """Whether to take only the runs that have missed their deadlines, even if they have ended since."""
    fields: Sequence[tuple[str, str]] = ()
    """Fields or outputs, each with its whole value. A name may be the end of a path, as in `Order/Customer`."""
    job_id: str | None = None
    message_id: str | None = None
    user: str | None = None
    value: str | None = None
    """The whole value of any field or output, a job id, a message id or a user."""

    def __post_init__(self) -> None:
        if len(self.fields) > MOST_FIELDS:
            raise Refusal(f"a search may name up to {MOST_FIELDS} fields")

    @property
    def is_search(self) -> bool:
        """Whether it asks for values, which only `search` can look for."""
        return bool(self.terms())

    def terms(self) -> list[_Term]:
        given = [((JOB_ID,), self.job_id), ((MESSAGE_ID,), self.message_id), ((USER,), self.user), ((), self.value)]
        of_fields = [_Term(tuple(name.split("/")), text) for name, text in self.fields]
        return of_fields + [_Term(path, text) for path, text in given if text is not None]

    def conditions(self) -> list[Any]:
        """All but the terms."""
        identifier, state, due_at = self._columns()
        return [
            *([identifier == self.identifier] if self.identifier is not None else []),
            *([identifier.in_(self.tagged)] if self.tagged is not None else []),
            # Without this, SQLite takes the index by due time, and has to sort all the runs with the tag.
            *([runs.c.id > 0] if self.tagged and not (self.since or self.until) else []),
            *([runs.c.id <= self.last_id] if self.last_id else []),
            *([runs.c.dismissed_by.is_(None)] if self.is_unseen else []),
            *([MISSED_DEADLINE] if self.is_overdue else []),
            *([runs.c.parent_id == self.parent_id] if self.parent_id else []),
            *([state.in_(self.states)] if self.states else []),
            *([due_at >= self.since] if self.since else []),
            *([due_at < self.until] if self.until else []),
        ]

    def order(self) -> list[ColumnElement[Any]]:
        return [self._columns()[-1], runs.c.id] if self.since or self.until else [runs.c.id]

    def _columns(self) -> tuple[ColumnElement[Any], ...]:
        """Nearly all runs succeed, so any other state narrows most. Adding nothing to a column keeps its index out."""
        is_rare_state = self.states and State.SUCCEEDED not in self.states
        if is_rare_state or self.is_overdue:
            due_at = type_coerce(runs.c.due_at + literal_column("0"), Instant)
            return runs.c.identifier + "", runs.c.state + "" if self.is_overdue else runs.c.state, due_at
        return runs.c.identifier, runs.c.state + "", runs.c.due_at


def search(tx: Transaction, chosen: RunFilter, below: int | None = None) -> Iterator[int]:
    """Yields the ids of the runs that pass the filter, newest first."""
    for portion in _likely(tx, chosen, below or tx.last_run_id + 1):
        for some in in_portions(portion, _CHECKED_AT_ONCE):
            yield from _with_terms(tx, chosen, some)


def passing(tx: Transaction, chosen: RunFilter, run_ids: Sequence[int]) -> list[int]:
    """Returns those of these runs that pass the filter."""
    return _with_terms(tx, chosen, _meeting_conditions(tx, chosen, run_ids))


def _likely(tx: Transaction, chosen: RunFilter, below: int) -> Iterator[list[int]]:
    """Either the terms or the conditions may be what narrows the search, so the two indexes take turns."""
    ranges = [range_of(term.path[-1] if term.path else None, term.text) for term in chosen.terms()]
    candidates = Candidates(tx, ranges)
    # With a period, the index of due times is the better one, even though its runs then have to be sorted.
    number = runs.c.id + literal_column("0") if chosen.since or chosen.until else runs.c.id
    while portion := candidates.take(_PORTION, below):
        yield (met := _meeting_conditions(tx, chosen, portion))
        below = portion[-1]
        if len(portion) == _PORTION and len(met) < _PORTION // 4:
            query = select(runs.c.id).where(*chosen.conditions(), number < below).order_by(number.desc())
            yield (met := [row.id for row in tx.rows(query.limit(_PORTION))])
            if len(met) < _PORTION:
                return
            below = met[-1]


def _meeting_conditions(tx: Transaction, chosen: RunFilter, run_ids: Sequence[int]) -> list[int]:
    # As a column, the conditions cannot lead the planner away from the ids.
    query = select(runs.c.id, case((and_(true(), *chosen.conditions()), 1), else_=0)).where(among(runs.c.id))
    return sorted((run_id for run_id, is_met in tx.rows_among(query, run_ids) if is_met), reverse=True)


def _with_terms(tx: Transaction, chosen: RunFilter, run_ids: Sequence[int]) -> list[int]:
    terms = chosen.terms()
    lacking = dict.fromkeys(run_ids, terms)
    for run_id, document in indexed_values(tx, run_ids):
        for path, text in named_values(document):
            if not lacking[run_id]:
                break
            lacking[run_id] = [term for term in lacking[run_id] if not term.fits(path, text)]
    return [run_id for run_id in run_ids if not lacking[run_id]]
