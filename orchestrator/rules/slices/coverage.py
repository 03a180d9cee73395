"""How far a sliced load has come. All of it is read from its slices, so nothing can disagree with them."""

from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import bindparam, delete, insert, select, update

from orchestrator.revision.slicing import Slicing
from orchestrator.store.columns import Instant
from orchestrator.store.queries import among
from orchestrator.store.tables import loads, slices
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
