"""What people set over a batch's configuration. A later edit of the same setting in the file wins."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import date
from enum import StrEnum

from sqlalchemy import delete, insert, select

from orchestrator.batches.configuration.plans import BatchPlan, JobPlan, batch_plans
from orchestrator.batches.moved_jobs import moved_jobs
from orchestrator.batches.states import pool_of
from orchestrator.batches.tables import batch_switches
from orchestrator.compiler.revision import Revision
from orchestrator.config.values import WEEKDAY_NAMES
from orchestrator.runs.limits import set_throttles
from orchestrator.store.transaction import Row, Transaction


class Switch(StrEnum):
    JOB = "job"
    APPLICATION = "application"
    THROTTLE = "throttle"
    ADHOC_MODE = "adhoc_mode"


Key = tuple[Switch, str]
ADHOC_MODE: Key = Switch.ADHOC_MODE, ""
SWITCHED_OFF = "switched off"
"""Where an execution's parameters list the jobs and applications that are off for it, as in `job STOCK`.

An `enabled` may have to wait with the rest of its edit, so the live revision cannot say this.
"""
_ONLY_ON = "it runs only on "
_ALL = select(batch_switches)


def configured(batch: BatchPlan) -> dict[Key, int]:
    """A throttle of 0 is none."""
    values: dict[Key, int] = {(Switch.JOB, job.path): job.settings.enabled for job in batch.jobs()}
    for name, application in batch.applications.items():
        values[Switch.APPLICATION, name] = application.enabled
        values[Switch.THROTTLE, name] = application.throttle or 0
    return values | {ADHOC_MODE: False}


def switches_of(tx: Transaction, batch: str) -> dict[Key, Row]:
    return {(Switch(row.switch), row.subject): row for row in tx.rows(_ALL.where(batch_switches.c.batch == batch))}


class Switches:
    """Says why a batch's jobs are Disabled, by its switches and its file."""

    def __init__(self, tx: Transaction, batch: BatchPlan) -> None:
        self._set = switches_of(tx, batch.name)
        self._configured = configured(batch)
        self._by_path = {job.path: job for job in batch.jobs()}
        counts = Counter(job.settings.name for job in batch.jobs())
        self._by_name = {job.settings.name: job for job in batch.jobs() if counts[job.settings.name] == 1}

    def is_on(self, key: Key) -> bool:
        """Returns whether the switch is on for a flow that is loaded now."""
        return bool(self._set[key].value if key in self._set else self._configured.get(key, True))

    def switched_off(self, jobs: Iterable[JobPlan]) -> list[str]:
        found = (_labelled(job.path, job.settings.name, job.settings.application) for job in jobs)
        return sorted({label for keys in found for label, key in keys.items() if not self.is_on(key)})

    def why_disabled(self, job: JobPlan, business_date: str) -> str | None:
        keys = _labelled(job.path, job.settings.name, job.settings.application).values()
        return self._why_off([key for key in keys if not self.is_on(key)]) or _why_not_on(job, business_date)

    def why_disabled_now(self, path: str, job: Row, switched_off: Collection[str]) -> str | None:
        """Returns why a job that a day has loaded is disabled. An edit of its `days` waits for the next day."""
        planned = self.plan_of(path, job)
        keys = _labelled(planned.path if planned else path, job.name, job.application)
        is_on = {key: label not in switched_off for label, key in keys.items()}
        if planned and planned.settings.application:
            is_on.setdefault((Switch.APPLICATION, planned.settings.application), True)
        why = self._why_off([key for key in is_on if not (self.is_on(key) if key in self._set else is_on[key])])
        if planned is None:
            return job.disabled or why
        if job.disabled and not is_switched_off(job.disabled):
            return str(job.disabled)
        return why or (_why_not_on(planned, job.business_date) if job.disabled else None)

    def keys_of(self, path: str, job: Row) -> dict[str, Key]:
        """The switches that the file has for a loaded job, by their names in `SWITCHED_OFF`."""
        planned = self.plan_of(path, job)
        keys = _labelled(planned.path if planned else path, job.name, job.application)
        return {label: key for label, key in keys.items() if key in self._configured}

    def plan_of(self, path: str, job: Row) -> JobPlan | None:
        """An edit may have renamed its flow since the day was loaded."""
        return self._by_path.get(path) or self._by_name.get(job.name)

    def _why_off(self, off: list[Key]) -> str | None:
        if not off:
            return None
        (kind, name), switch = off[0], self._set.get(off[0])
        what = f"its application {name} is " if kind is Switch.APPLICATION else ""
        return f"{what}disabled {f'by {switch.set_by}' if switch else 'in the configuration'}"


def _labelled(path: str, name: str, application: str | None) -> dict[str, Key]:
    own: dict[str, Key] = {f"job {name}": (Switch.JOB, path)}
    return own | {f"application {application}": (Switch.APPLICATION, application)} if application else own


def switched_off_in(execution: Row, jobs: Iterable[Row]) -> set[str]:
    """An execution that version 0.2.0 has loaded has no such list, so the reasons of its jobs are read."""
    if SWITCHED_OFF in (execution.parameters or {}):
        return set(execution.parameters[SWITCHED_OFF])
    return {
        f"job {job.name}" if job.disabled.startswith("disabled") else f"application {job.application}"
        for job in jobs
        if job.disabled and job.disabled.startswith(("disabled", "its application"))
    }


def _why_not_on(job: JobPlan, business_date: str) -> str | None:
    days = job.settings.days
    if days and date.fromisoformat(business_date).weekday() not in days:
        return _ONLY_ON + ", ".join(WEEKDAY_NAMES[day].capitalize() for day in days)
    return None


def is_switched_off(why_disabled: str | None) -> bool:
    """Whether a job is Disabled by a switch or the file's `enabled`, and not by its `days`."""
    return bool(why_disabled and not why_disabled.startswith(_ONLY_ON))


def adhoc_mode_by(tx: Transaction, batch: str) -> str | None:
    switch = tx.first(_ALL.filter_by(batch=batch, switch=Switch.ADHOC_MODE))
    return switch.set_by if switch else None


def set_switch(tx: Transaction, batch: BatchPlan, key: Key, value: int, by: str) -> None:
    which = {"batch": batch.name, "switch": key[0], "subject": key[1]}
    tx.change(delete(batch_switches).filter_by(**which))
    if value != (usual := configured(batch)[key]):
        tx.change(insert(batch_switches), **which, value=int(value), configured=int(usual), set_by=by)


def apply_throttles(tx: Transaction, batch: BatchPlan) -> None:
    """Hands the throttles that are in force to the core, which counts them."""
    values = configured(batch) | {key: row.value for key, row in switches_of(tx, batch.name).items()}
    set_throttles(
        tx, {pool_of(batch.name, name): size for (kind, name), size in values.items() if kind is Switch.THROTTLE}
    )


def move_switches(tx: Transaction, before: Revision | None, revision: Revision) -> None:
    for name, batch in batch_plans(revision).items():
        switches = {path: row for (kind, path), row in switches_of(tx, name).items() if kind is Switch.JOB}
        if not (switches and before and name in batch_plans(before)):
            continue
        # A switch outlasts its job, which one edit may cut and the next paste elsewhere.
        for old, new in moved_jobs([*(job.path for job in batch_plans(before)[name].jobs()), *switches], batch):
            if old in switches:
                for path in (old, new):
                    tx.change(delete(batch_switches).filter_by(batch=name, switch=Switch.JOB, subject=path))
                tx.change(insert(batch_switches), **switches[old]._asdict() | {"subject": new})


def end_edited_switches(tx: Transaction, revision: Revision) -> None:
    rows = [row for row in tx.rows(_ALL) if row.batch in batch_plans(revision)]
    values = {name: configured(batch_plans(revision)[name]) for name in {row.batch for row in rows}}
    for row in rows:
        if values[row.batch].get((Switch(row.switch), row.subject), row.configured) != row.configured:
            tx.change(delete(batch_switches).filter_by(batch=row.batch, switch=row.switch, subject=row.subject))
