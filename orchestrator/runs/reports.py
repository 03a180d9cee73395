"""How each orchestration has fared over a period. A failure that a person has repaired still counts."""

import csv
import io
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import accumulate
from math import ceil
from typing import Any

from sqlalchemy import BigInteger, Select, and_, bindparam, case, cast, func, not_, or_, select, type_coerce, union_all

from orchestrator.model.problems import NotFound, Refusal, quoted
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.conditions import OUT_OF_TIME
from orchestrator.runs.history import check_identifier
from orchestrator.runs.tables import attempts, runs
from orchestrator.schedule.local_time import DAY, instant_of
from orchestrator.store.columns import Instant
from orchestrator.store.database import Store
from orchestrator.store.queries import fixed, listed
from orchestrator.store.records import live_record

USUAL_PERIOD, LONGEST_PERIOD = timedelta(days=30), timedelta(days=400)
# The run of an exit or a flow is no measure of the job that it leads up to.
_BY_WEIGHT = (Step.ACTION, Step.CYCLE, Step.FLOW, Step.CATCH_UP)


def _has_been(state: State) -> Any:
    return or_(runs.c.state == fixed(state), runs.c.repaired_from.contains(state.value))


def _milliseconds(later: Any, earlier: Any) -> Any:
    return (type_coerce(later, BigInteger) - type_coerce(earlier, BigInteger) + 500) // 1000


_FAILED, _UNKNOWN = _has_been(State.FAILED), _has_been(State.UNKNOWN)
_SUCCEEDED = runs.c.state == fixed(State.SUCCEEDED)
_COUNTED = {
    "succeeded": _SUCCEEDED,
    "failed": _FAILED,
    "unknown": _UNKNOWN,
    "cancelled": runs.c.state == fixed(State.CANCELLED),
    "skipped": runs.c.state == fixed(State.SKIPPED),
    "retried": runs.c.attempts > 1,
    "needed_person": or_(_FAILED, _UNKNOWN, runs.c.repaired_from.is_not(None)),
    "missed_deadline": runs.c.missed_deadline_at.is_not(None),
}
# Each run has one outcome, which is the worst that has happened to it.
_OUTCOME = case((_FAILED, fixed(State.FAILED)), (_UNKNOWN, fixed(State.UNKNOWN)), else_=runs.c.state)
_FIRST_ATTEMPT = select(attempts.c.started_at).where(attempts.c.run_id == runs.c.id, attempts.c.number == 1)
_FIRST_START = case(
    (and_(runs.c.attempts == 1, runs.c.started_at.is_not(None)), runs.c.started_at),
    else_=_FIRST_ATTEMPT.scalar_subquery(),
)
# A slice is timed too, but is due at its own end, however long ago that was.
_IS_A_FIRING = and_(runs.c.origin == fixed(Origin.TIMED), or_(runs.c.timer.is_not(None), runs.c.tree.is_(None)))
_EXPECTED_START = case((_IS_A_FIRING, runs.c.due_at), else_=runs.c.created_at)
IS_MEASURED = func.substr(func.coalesce(runs.c.reason, ""), 1, 12) != "resolved as "
"""When a person says that a job has succeeded, that is not when it ended."""
_FACTS = (
    select(runs.c.step, _OUTCOME.label("outcome"))
    .add_columns(func.coalesce(runs.c.missed - case((_COUNTED["skipped"], 0), else_=1), 0).label("missed_firings"))
    .add_columns(_milliseconds(_FIRST_START, _EXPECTED_START).label("lateness"))
    .add_columns(
        case((and_(_SUCCEEDED, IS_MEASURED), _milliseconds(runs.c.ended_at, runs.c.started_at))).label("duration")
    )
    .add_columns(*(case((condition, 1), else_=0).label(name) for name, condition in _COUNTED.items()))
)
_since, _until = (bindparam(name, type_=Instant) for name in ("since", "until"))
# A backfill, an old slice and a firing that was brought forward count when they were created.
_WAS_SKIPPED = (func.coalesce(runs.c.repaired_from, "") + runs.c.state).contains(State.SKIPPED.value)
_IS_OUT_OF_TIME = and_(OUT_OF_TIME, not_(_WAS_SKIPPED))
_IN_THE_PERIOD = (
    and_(runs.c.due_at >= _since, runs.c.due_at < _until, not_(_IS_OUT_OF_TIME)),
    and_(runs.c.created_at >= _since, runs.c.created_at < _until, _IS_OUT_OF_TIME),
)
_SUMMED = (*_COUNTED, "missed_firings")


@dataclass(frozen=True)
class Spread:
    """In seconds. Each is the value of a real run: the first at or above that share of all."""

    median: float
    p95: float
    worst: float


@dataclass(frozen=True)
class DayFigures:
    day: date
    outcomes: dict[str, int]
    """How many runs have each state. One that was repaired counts as failed or unknown."""
    duration: Spread | None


@dataclass(frozen=True)
class Figures:
    identifier: str
    runs: int
    succeeded: int
    failed: int
    """Those that have ended as failed, even if a person has since repaired them."""
    unknown: int
    cancelled: int
    skipped: int
    missed_firings: int
    """How many firings its skipped runs stand for that never had a run of their own."""
    retried: int
    """Those with more than one attempt."""
    needed_person: int
    """Those that have ended as failed or unknown, or that a person has retried."""
    missed_deadline: int
    lateness: Spread | None
    """Until the first attempt began: from the due time for a firing, and from its arrival for any other run."""
    duration: Spread | None
    """Of the attempts that have succeeded."""
    days: list[DayFigures]

    def flat(self) -> dict[str, object]:
        """Returns one row of a table."""
        row = {name: value for name, value in vars(self).items() if isinstance(value, str | int)}
        spreads = {"lateness": self.lateness, "duration": self.duration}
        return row | {
            f"{name}_{part}": spread and getattr(spread, part)
            for name, spread in spreads.items()
            for part in ("median", "p95", "worst")
        }


@dataclass(frozen=True)
class Report:
    since: datetime
    until: datetime
    orchestrations: list[Figures]

    def as_csv(self) -> str:
        """An Identifier begins with a letter, a digit or `_`, so no spreadsheet takes one for a formula."""
        names = Figures("", 0, **dict.fromkeys(_SUMMED, 0), lateness=None, duration=None, days=[]).flat()
        writer = csv.DictWriter(text := io.StringIO(), list(names), lineterminator="\n")
        writer.writeheader()
        writer.writerows(each.flat() for each in self.orchestrations)
        return text.getvalue()


@dataclass
class _Totals:
    """Of one orchestration. Times are counted by value, which takes far less room than a list of them."""

    counts: Counter[str] = field(default_factory=Counter)
    outcomes: defaultdict[date, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    lateness: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    duration: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    daily: dict[tuple[str, date], Spread | None] = field(default_factory=dict)

    def add(self, day: date, row: Any) -> None:
        self.counts.update({name: getattr(row, name) for name in ("runs", *_SUMMED)})
        self.outcomes[day][row.outcome] += row.runs
        self.lateness[row.step].update(map(int, (row.lateness or "").split()))

    def add_durations(self, day: date, step: str, durations: Counter[int]) -> None:
        self.duration[step].update(durations)
        self.daily[step, day] = _spread(durations)

    def figures(self, identifier: str) -> Figures:
        step = next((each for each in _BY_WEIGHT if each in self.lateness), Step.ACTION)
        # An exit or a flow is the first to begin.
        first = next((each for each in (Step.BEFORE, Step.FLOW) if self.lateness.get(each)), step)
        days = [DayFigures(day, dict(counts), self.daily.get((step, day))) for day, counts in self.outcomes.items()]
        lateness, duration = _spread(self.lateness[first]), _spread(self.duration[step])
        return Figures(identifier, **self.counts, lateness=lateness, duration=duration, days=days)


@dataclass(frozen=True)
class ReportFilter:
    since: datetime | None = None
    until: datetime | None = None
    identifiers: Sequence[str] = ()
    tagged: Sequence[str] | None = None
    """The orchestrations that have the wanted tag."""
    batch: str | None = None
    """With it, there is a row for each job of that batch instead of each orchestration."""


def _query(chosen: ReportFilter) -> Select[Any]:
    name = runs.c.cause if chosen.batch else runs.c.identifier
    wanted = _FACTS.add_columns(name.label("name"))
    wanted = wanted.where(*(runs.c.identifier.in_(names) for names in (chosen.identifiers, chosen.tagged) if names))
    if chosen.batch:
        is_its_own = runs.c.cause.contains(f"{chosen.batch}/", autoescape=True), runs.c.tree + "" != ""
        wanted = wanted.where(*is_its_own, runs.c.depth == 0, runs.c.workflow_id.is_(None))
    facts = union_all(*map(wanted.where, _IN_THE_PERIOD)).subquery()
    groups = facts.c.name, facts.c.step, facts.c.outcome
    sums = (cast(func.sum(facts.c[each]), BigInteger).label(each) for each in _SUMMED)
    times = (listed(facts.c[each]).label(each) for each in ("lateness", "duration"))
    return select(*groups, func.count().label("runs"), *sums, *times).group_by(*groups)


def _job_in(cause: str, batch: str) -> str | None:
    """The cause of a batch job's run has the job's path, with its date or its pass."""
    return next((each for each in cause.split() if each.startswith(f"{batch}/")), None)


def report(store: Store, zone: tzinfo, chosen: ReportFilter) -> Report:
    """Days are those of the zone."""
    until = chosen.until or store.clock.now() + timedelta(microseconds=1)
    since = chosen.since or until - USUAL_PERIOD
    if since >= until or (until - since).days > LONGEST_PERIOD.days:
        raise Refusal(f"the period must start before it ends, and may be up to {LONGEST_PERIOD.days} days long")
    for identifier in chosen.identifiers:
        check_identifier(store, identifier)
    query = _query(chosen)
    totals: defaultdict[str, _Totals] = defaultdict(_Totals)
    for day, start, end in _days(since, until, zone):
        durations: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        with store.read() as tx:
            rows = tx.rows(query, since=start, until=end)
        for row in rows:
            if name := _job_in(row.name, chosen.batch) if chosen.batch else row.name:
                totals[name].add(day, row)
                durations[name, row.step].update(map(int, (row.duration or "").split()))
        for (identifier, step), counts in durations.items():
            totals[identifier].add_durations(day, step, counts)
    if chosen.batch and not totals:
        _check_batch(store, chosen.batch)
    return Report(since, until, [totals[name].figures(name) for name in sorted(totals)])


def _check_batch(store: Store, batch: str) -> None:
    """The identifiers of a batch's cycles begin with its name."""
    with store.read() as tx:
        live = live_record(tx)
    if live and not any(name.startswith(f"{batch}.") for name in live.limits):
        raise NotFound(f"no batch has the name {quoted(batch)}")


def _days(since: datetime, until: datetime, zone: tzinfo) -> Iterator[tuple[date, datetime, datetime]]:
    day = since.astimezone(zone).date()
    while since < until:
        yield day, since, (since := min(instant_of(day + DAY, time(), zone), until))
        day += DAY


def _spread(milliseconds: Counter[int]) -> Spread | None:
    if not (values := sorted(milliseconds)):
        return None
    ranks = list(accumulate(map(milliseconds.__getitem__, values)))
    return Spread(
        *(max(values[bisect_left(ranks, ceil(ranks[-1] * share / 100))], 0) / 1000 for share in (50, 95, 100))
    )
