"""Sliced loads as a person sees them, the proof of their coverage, and reloading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

from sqlalchemy import func, insert, select, update

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.loads.coverage import OWN_SLICES, last_sync, planned_through, unloaded_slices, wake_loads
from orchestrator.loads.loading import Load
from orchestrator.loads.slicing import Slicing, sliced
from orchestrator.loads.tables import slices
from orchestrator.model.problems import NotFound, Refusal, counted, hint
from orchestrator.model.runs import State
from orchestrator.runs.advancing import advance
from orchestrator.runs.firing_keys import last_firing_by
from orchestrator.runs.pauses import why_work_is_paused
from orchestrator.runs.trees import trees_of
from orchestrator.schedule.local_time import instant_at, wall_time
from orchestrator.store.audit import Actor, record
from orchestrator.store.columns import Instant
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction

RELOAD_LIMIT = 100_000
_MOST_NAMED = 20
_UNBEGUN = "to be loaded"


@dataclass(frozen=True)
class Span:
    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{self.start:%Y-%m-%d %H:%M:%S %Z} to {self.end:%Y-%m-%d %H:%M:%S %Z}"


@dataclass(frozen=True)
class Slice(Span):
    state: State
    run_id: int | None
    reason: str | None


@dataclass(frozen=True)
class SlicedLoad:
    identifier: str
    start: datetime
    last_sync: datetime | None
    lag_seconds: int
    reason: str
    failed: list[Slice]
    """The slices that are failed, unknown or cancelled."""
    under_way: list[Slice]


@dataclass(frozen=True)
class Proof:
    identifier: str
    is_sound: bool
    slices: int
    covered: Span | None
    gaps: list[Span]
    overlaps: list[Span]
    not_loaded: list[Slice]
    """The slices that are due, and have not succeeded. Neighbours that have no run yet are joined into one."""

    def in_words(self) -> str:
        faults = [f"a gap from {each}" for each in self.gaps] + [f"an overlap from {each}" for each in self.overlaps]
        faults += [
            f"not loaded from {each} ({f'run {each.run_id} is {each.state}' if each.run_id else each.reason})"
            for each in self.not_loaded[:_MOST_NAMED]
        ]
        faults += [f"and {len(self.not_loaded) - _MOST_NAMED:,} more"] if self.not_loaded[_MOST_NAMED:] else []
        covered = f" from {self.covered}" if self.covered else ""
        verdict = "; ".join(faults) or ("all loaded, no gap, no overlap" if self.slices else "none is due yet")
        return f"{self.identifier}: {counted(self.slices, 'slice')}{covered}: {verdict}"


def sliced_loads(store: Store, catalog: Catalog, identifiers: Sequence[str] = ()) -> list[SlicedLoad]:
    with store.read() as tx:
        revision = catalog.live(tx)
        return [_described(tx, revision, name) for name in _names(revision, identifiers)]


def _names(revision: Revision, identifiers: Sequence[str]) -> list[str]:
    names = [revision.current_name(name) for name in identifiers]
    for name in (each for each in names if each not in sliced(revision)):
        raise NotFound(f'no orchestration "{name[:200]}" has <slices>{hint(name, sliced(revision))}')
    return names or list(sliced(revision))


def _described(tx: Transaction, revision: Revision, name: str) -> SlicedLoad:
    slicing, load = sliced(revision)[name], Load(tx, revision, name)
    synced, begun = (
        last_sync(tx, name, slicing),
        _seen(tx, slicing, [each for each in load.open_slices() if each.run_id]),
    )
    under_way = [each for each in begun if each.state in (State.QUEUED, State.SENDING, State.RUNNING)]
    is_enabled = revision.orchestrations[name].settings.enabled
    reason = why_work_is_paused(tx, revision, name) or load.why_behind()[0] if is_enabled else "disabled"
    lag = max(int((min(tx.now, slicing.end or tx.now) - (synced or slicing.start)).total_seconds()), 0)
    local = slicing.start.astimezone(slicing.zone), synced and synced.astimezone(slicing.zone)
    return SlicedLoad(name, *local, lag, reason, [each for each in begun if each not in under_way], under_way)


def _seen(tx: Transaction, slicing: Slicing, rows: Sequence[Row]) -> list[Slice]:
    trees = trees_of(tx, [row.run_id for row in rows if row.run_id and not row.loaded_at])

    def seen(row: Row) -> Slice:
        span = row.starts_at.astimezone(slicing.zone), row.ends_at.astimezone(slicing.zone)
        if tree := trees.get(row.run_id):
            return Slice(*span, tree.state, tree.run.id, tree.run.reason)
        return (
            Slice(*span, State.SUCCEEDED, row.run_id, None)
            if row.loaded_at
            else Slice(*span, State.QUEUED, None, "to be reloaded" if row.asked_by else _UNBEGUN)
        )

    return [seen(row) for row in rows]


def list_slices(
    store: Store, catalog: Catalog, identifier: str, limit: int, before: datetime | None = None
) -> list[Slice]:
    """Lists a load's slices, the newest first."""
    with store.read() as tx:
        [name] = _names(revision := catalog.live(tx), [identifier])
        query = select(slices).filter_by(identifier=name).where(*([slices.c.starts_at < before] if before else []))
        return _seen(
            tx, sliced(revision)[name], tx.rows(query.order_by(slices.c.starts_at.desc()).limit(limit or None))
        )


def prove(store: Store, catalog: Catalog, identifiers: Sequence[str] = ()) -> list[Proof]:
    """Reads every slice, and checks that each is loaded and starts exactly where the one before it ended."""
    previous = func.lag(slices.c.ends_at, type_=Instant).over(order_by=slices.c.starts_at).label("previous")
    chained = OWN_SLICES.add_columns(previous).subquery()
    breaks = select(chained.c.previous, chained.c.starts_at).where(
        chained.c.previous.is_distinct_from(chained.c.starts_at)
    )
    proofs = []
    with store.read() as tx:
        revision = catalog.live(tx)
        for name in _names(revision, identifiers):
            slicing = sliced(revision)[name]
            own = {"name": name, "since": slicing.start}
            found = tx.rows(breaks.order_by(chained.c.starts_at), **own)
            zone = slicing.zone
            gaps = [_span(end or slicing.start, start, zone) for end, start in found if (end or slicing.start) < start]
            overlaps = [_span(start, end, zone) for end, start in found if end and end > start]
            count = tx.scalar(select(func.count()).select_from(OWN_SLICES.subquery()), **own)
            covered = _span(found[0].starts_at, planned_through(tx, name, slicing), zone) if found else None
            lacking = _not_loaded(tx, name, slicing)
            proofs.append(Proof(name, not (gaps or overlaps or lacking), count, covered, gaps, overlaps, lacking))
    return proofs


def _span(start: datetime, end: datetime, zone: tzinfo) -> Span:
    return Span(start.astimezone(zone), end.astimezone(zone))


def _not_loaded(tx: Transaction, name: str, slicing: Slicing) -> list[Slice]:
    found = _seen(tx, slicing, unloaded_slices(tx, name, slicing, RELOAD_LIMIT))
    begun, due = planned_through(tx, name, slicing), _due_through(tx, name, slicing)
    if begun < due:
        found.append(Slice(begun.astimezone(slicing.zone), due.astimezone(slicing.zone), State.QUEUED, None, _UNBEGUN))
    joined: list[Slice] = []
    for each in (each for each in found if each.state is not State.SUCCEEDED):
        last = joined[-1] if joined else None
        if last and not (last.run_id or each.run_id) and last.end.timestamp() == each.start.timestamp():
            joined[-1] = replace(last, end=each.end)
        else:
            joined.append(each)
    return joined


def _due_through(tx: Transaction, name: str, slicing: Slicing) -> datetime:
    """A load that waits to be asked is due only as far as it was last asked, once it has loaded anything."""
    horizon = tx.now
    if not slicing.keeps_pace and last_sync(tx, name, slicing):
        fired = last_firing_by(tx, name, tx.second)
        horizon = instant_at(fired) if fired else slicing.start
    return slicing.last_end_by(horizon - slicing.settings.lag)


def reload_slices(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    identifier: str,
    start: datetime,
    end: datetime | None,
    *,
    dry_run: bool = False,
) -> list[Span]:
    """Every slice that the range touches, whole. It also fills a gap that `prove` has found."""
    with catalog.writing(store) as (tx, revision):
        [name] = _names(revision, [identifier])
        slicing, end = sliced(revision)[name], end or tx.now
        if start >= end:
            given = " to ".join(wall_time(each, slicing.zone) for each in (start, end))
            raise Refusal(f"the range {given} does not start before it ends; nothing was changed")
        touched = slices.c.identifier == name, slices.c.ends_at > max(start, slicing.start), slices.c.starts_at < end
        rows = tx.rows(select(slices).where(*touched).order_by(slices.c.starts_at).limit(RELOAD_LIMIT + 1))
        missing = _missing(tx, name, slicing, start, end)
        if len(rows) + len(missing) > RELOAD_LIMIT:
            raise Refusal(f"that range has more than {RELOAD_LIMIT:,} slices; reload it in parts")
        for tree in trees_of(tx, [row.run_id for row in rows if row.run_id and not row.loaded_at]).values():
            if tree.is_active or tree.state is State.UNKNOWN:
                raise Refusal(
                    f"run {tree.run.id} of that range is {tree.state}; let it end, cancel or resolve it first"
                )
        spans = sorted([*missing, *((row.starts_at, row.ends_at) for row in rows)])
        if not spans:
            raise Refusal(f"{name} has no slice in that range")
        if not dry_run:
            tx.change(
                update(slices).where(*touched, slices.c.run_id.is_not(None)),
                run_id=None,
                loaded_at=None,
                asked_by=actor.user,
            )
            new = {"identifier": name, "asked_by": actor.user}
            tx.change_each(insert(slices), [new | {"starts_at": low, "ends_at": high} for low, high in missing])
            reloaded = " to ".join(wall_time(each, slicing.zone) for each in (spans[0][0], spans[-1][1]))
            record(tx, actor, "reload", f"slices of {name}, {reloaded}")
            wake_loads(tx, [name])
            advance(tx, revision)
        return [Span(*(each.astimezone(slicing.zone) for each in span)) for span in spans]


def _missing(
    tx: Transaction, name: str, slicing: Slicing, start: datetime, end: datetime
) -> list[tuple[datetime, datetime]]:
    """The slices of the range that lie before a later one, and have never had a row."""
    later = select(slices.c.starts_at, slices.c.ends_at).filter_by(identifier=name).order_by(slices.c.starts_at)
    position, missing = slicing.last_end_by(start), list[tuple[datetime, datetime]]()
    for starts_at, ends_at in tx.rows(later.where(slices.c.ends_at > position).limit(RELOAD_LIMIT + 1)):
        while position < min(starts_at, end) and len(missing) <= RELOAD_LIMIT:
            missing.append((position, min(slicing.around(position)[1], starts_at)))
            position = missing[-1][1]
        position = ends_at
    return missing
