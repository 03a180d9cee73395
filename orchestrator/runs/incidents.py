"""Notes what has gone wrong in the commit in which it does, so that no crash can lose its alert."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, insert

from orchestrator.model.alarms import Alarm
from orchestrator.model.runs import State
from orchestrator.store.tables import incidents
from orchestrator.store.transaction import Topic, Transaction

ALARMING = (State.FAILED, State.UNKNOWN, State.SKIPPED)
OF_AN_ALERT = {"alert": "yes"}
"""The context of an alert's run, which its children inherit."""
_INSERT = insert(incidents)
_TAKE = delete(incidents).returning(incidents)


@dataclass(frozen=True)
class Incident:
    event: str
    subject: str
    reason: str
    page: str = ""
    """Of the console."""


def is_an_alert(context: Mapping[str, str] | None) -> bool:
    return bool(context and "alert" in context)


def about_run(run: Any, event: str, reason: str) -> Incident | None:
    return None if is_an_alert(run.context) else Incident(Alarm(event), run.identifier, reason, f"runs/{run.id}")


def report(tx: Transaction, found: Iterable[Incident | None]) -> None:
    if rows := [vars(each) for each in found if each]:
        tx.change_each(_INSERT, rows)
        tx.topics.add(Topic.PROGRESS)


def take_incidents(tx: Transaction) -> list[Incident]:
    return [Incident(*row) for row in tx.rows(_TAKE)]
