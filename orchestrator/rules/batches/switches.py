"""What people set over a batch's configuration. A later edit of the same setting in the file wins."""

from enum import StrEnum

from sqlalchemy import bindparam, delete, insert, select

from orchestrator.model.batches import pool_of
from orchestrator.revision.batch_plans import BatchPlan
from orchestrator.revision.revision import Revision
from orchestrator.store.tables import batch_switches, revisions
from orchestrator.store.transaction import Row, Transaction


class Switch(StrEnum):
    JOB = "job"
    APPLICATION = "application"
    THROTTLE = "throttle"
    ADHOC_MODE = "adhoc_mode"


Key = tuple[Switch, str]
ADHOC_MODE: Key = Switch.ADHOC_MODE, ""
_ALL = select(batch_switches)
_CONFIGURED = select(revisions.c.throttles).where(revisions.c.id == bindparam("live"))
_THROTTLES = _ALL.where(batch_switches.c.switch == Switch.THROTTLE)


def configured(batch: BatchPlan) -> dict[Key, int]:
    """A throttle of 0 is none."""
    values: dict[Key, int] = {(Switch.JOB, job.path): job.settings.enabled for job in batch.jobs()}
    for name, application in batch.applications.items():
        values[Switch.APPLICATION, name] = application.enabled
        values[Switch.THROTTLE, name] = application.throttle or 0
    return values | {ADHOC_MODE: False}


def switches_of(tx: Transaction, batch: str) -> dict[Key, Row]:
    return {(Switch(row.switch), row.subject): row for row in tx.rows(_ALL.where(batch_switches.c.batch == batch))}


def adhoc_mode_by(tx: Transaction, batch: str) -> str | None:
    switch = tx.first(_ALL.filter_by(batch=batch, switch=Switch.ADHOC_MODE))
    return switch.set_by if switch else None


def set_switch(tx: Transaction, batch: BatchPlan, key: Key, value: int, by: str) -> None:
    which = {"batch": batch.name, "switch": key[0], "subject": key[1]}
    tx.change(delete(batch_switches).filter_by(**which))
    if value != (usual := configured(batch)[key]):
        tx.change(insert(batch_switches), **which, value=int(value), configured=int(usual), set_by=by)


def throttles(tx: Transaction) -> dict[str, int]:
    """By pool."""
    limits = tx.scalar(_CONFIGURED, live=tx.revision_id) or {}
    limits |= {pool_of(row.batch, row.subject): row.value for row in tx.rows(_THROTTLES)}
    return {pool: limit for pool, limit in limits.items() if limit}


def end_edited_switches(tx: Transaction, revision: Revision) -> None:
    rows = [row for row in tx.rows(_ALL) if row.batch in revision.batches]
    values = {name: configured(revision.batches[name]) for name in {row.batch for row in rows}}
    for row in rows:
        if values[row.batch].get((Switch(row.switch), row.subject), row.configured) != row.configured:
            tx.change(delete(batch_switches).filter_by(batch=row.batch, switch=row.switch, subject=row.subject))
