"""How far a sliced load has come. All of it is read from its slices, so nothing can disagree with them."""

from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import bindparam, delete, func, insert, select, update

from orchestrator.loads.slicing import Slicing
from orchestrator.loads.tables import loads, slices
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Topic, Transaction

# What ends before a start that has been moved on is no longer wanted.
OWN_SLICES = select(slices).where(
    slices.c.identifier == bindparam("name"), slices.c.ends_at > bindparam("since", type_=Instant)
)
_LAST = (
    select(slices.c.ends_at)
    .where(slices.c.identifier == bindparam("name"))
    .order_by(slices.c.starts_at.desc())
    .limit(1)
)
_FIRST = select(func.min(slices.c.starts_at)).where(slices.c.identifier == bindparam("name"))
_UNLOADED = OWN_SLICES.where(slices.c.loaded_at.is_(None)).order_by(slices.c.starts_at).limit(bindparam("most"))
_FORGET_WAKING = delete(loads).where(among(loads.c.identifier))


def unloaded_slices(tx: Transaction, name: str, slicing: Slicing, most: int) -> list[Row]:
    return list(tx.rows(_UNLOADED, name=name, since=slicing.start, most=most))


def planned_through(tx: Transaction, name: str, slicing: Slicing) -> datetime:
    return max(tx.scalar(_LAST, name=name) or slicing.start, slicing.start)


def last_sync(tx: Transaction, name: str, slicing: Slicing) -> datetime | None:
    """The end of the unbroken row of successes from its start, if there is one."""
    unloaded = unloaded_slices(tx, name, slicing, 1)
    through: datetime = unloaded[0].starts_at if unloaded else planned_through(tx, name, slicing)
    return through if through > slicing.start else None


def is_gap(row: Row) -> bool:
    """One row stands for all the slices that were passed over, and they are cut from it as their turn comes."""
    return not row.run_id and not row.asked_by and not row.loaded_at


def note_gap(tx: Transaction, name: str, starts_at: datetime | None, ends_at: datetime | None) -> None:
    if starts_at and ends_at and starts_at < ends_at:
        tx.change(insert(slices), identifier=name, starts_at=starts_at, ends_at=ends_at)


def note_later_start(tx: Transaction, name: str, slicing: Slicing) -> None:
    note_gap(tx, name, tx.scalar(_LAST, name=name), slicing.start)


def follow_edited_loads(tx: Transaction, slicings: Mapping[str, Slicing]) -> None:
    for name, slicing in slicings.items():
        note_gap(tx, name, slicing.start, tx.scalar(_FIRST, name=name))
    wake_loads(tx, slicings)


def wake_at(tx: Transaction, seconds: Mapping[str, int]) -> None:
    if seconds:
        tx.change_among(_FORGET_WAKING, seconds)
        tx.change_each(insert(loads), [{"identifier": name, "wake_at": at} for name, at in seconds.items()])
        tx.topics.add(Topic.TIMERS)


def wake_loads(tx: Transaction, names: Collection[str]) -> None:
    wake_at(tx, dict.fromkeys(names, 0))


def forget_slices_after(tx: Transaction, instant: datetime) -> None:
    """A clock that was far ahead has had them loaded before their data existed."""
    names = {
        row.identifier
        for row in tx.rows(delete(slices).where(slices.c.ends_at > instant).returning(slices.c.identifier))
    }
    tx.change(update(loads).values(wake_at=0))
    wake_loads(tx, names)
    for name in names:
        tx.note("slices.rewound", identifier=name)
