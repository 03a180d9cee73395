"""The first incident alerts at once. Those that follow within the alert's period become one alert with a count."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, insert, select

from orchestrator.alerts.settings import ALERTS, Alert
from orchestrator.alerts.tables import alerts, incidents
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.alarms import ALERT_FIELDS, Alarm, Incident
from orchestrator.model.fields import to_json
from orchestrator.model.runs import Origin
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.new_run import NewRun
from orchestrator.store.nodes import living_nodes
from orchestrator.store.transaction import Row, Transaction

_MOST_SUBJECTS = 5
_LONGEST_REASON = 1000
_STATES = select(alerts)
_INCIDENTS = select(incidents)
_WORDS: dict[str, str] = {
    Alarm.FAILED: "failed",
    Alarm.UNKNOWN: "may or may not have run",
    Alarm.OVERDUE: "is overdue",
    Alarm.SKIPPED: "was skipped",
    Alarm.REJECTED: "was rejected",
    Alarm.CONFIG_ERROR: "was refused",
    Alarm.ENDPOINT_DOWN: "is down",
    Alarm.NODE_DEAD: "is dead",
    Alarm.UNHEALTHY: "holds up work",
    Alarm.APPROVAL: "waits for an approval",
}
Gathered = dict[str, Any]


def raise_alerts(tx: Transaction, revision: Revision) -> None:
    found = [Incident(*row) for row in tx.take(_INCIDENTS)]
    if not ALERTS.of(revision.root):
        return
    states = {row.name: row for row in tx.rows(_STATES)}
    for alert in ALERTS.of(revision.root):
        _raise(
            tx, revision, alert, states.get(alert.name), [each for each in found if _concerns(alert, each, revision)]
        )


def follow_edited_alerts(tx: Transaction, revision: Revision) -> None:
    """What an alert has gathered is sent at once if the alert is changed, so that the edit loses none of it."""
    declared = {alert.name for alert in ALERTS.of(revision.root)}
    states = {row.name: row for row in tx.rows(_STATES)}
    # One that has a state has been told of the same incidents.
    fresh = [alert for alert in ALERTS.of(revision.root) if alert.name not in states]
    for row in (each for each in states.values() if each.name not in declared):
        tx.change(delete(alerts).filter_by(name=row.name))
        if row.gathered and (alert := _successor(row.name, revision, fresh)):
            _send(tx, revision, alert, row.gathered)


def _successor(name: str, revision: Revision, fresh: Sequence[Alert]) -> Alert | None:
    starts, _, concern = name.rpartition(" ")
    same_work = [each for each in ALERTS.of(revision.root) if each.starts == revision.current_name(starts)]
    return next(iter(same_work or [each for each in fresh if each.concern == concern]), None)


def _concerns(alert: Alert, incident: Incident, revision: Revision) -> bool:
    if incident.event not in alert.on or incident.subject == alert.starts:
        return False
    return not alert.about or not _names_in(incident, revision).isdisjoint(alert.about)


def _names_in(incident: Incident, revision: Revision) -> set[str]:
    """An orchestration's trouble is also its endpoint's, and the reverse."""
    if incident.event == Alarm.ENDPOINT_DOWN:
        users = [each for each in revision.orchestrations.values() if incident.subject in _groups_of(each)]
        return {incident.subject, *(name for each in users for name in (each.identifier, *each.tags))}
    compiled = revision.orchestrations.get(incident.subject)
    return {incident.subject, *compiled.tags, *_groups_of(compiled)} if compiled else {incident.subject}


def _groups_of(compiled: Compiled) -> set[str]:
    return {action.group.name for action in compiled.steps.values()}


def _raise(tx: Transaction, revision: Revision, alert: Alert, state: "Row | None", found: Sequence[Incident]) -> None:
    sent_at, gathered = (state.sent_at, state.gathered) if state else (None, None)
    # A time in the future was read from a wrong clock.
    is_due = sent_at is None or abs(tx.now - sent_at) >= alert.at_most_every
    if not found and not (gathered and is_due):
        return
    if is_due:
        now, found = (found, ()) if gathered else (found[:1], found[1:])
        _send(tx, revision, alert, _with(gathered, now))
        sent_at, gathered = tx.now, None
    tx.change(delete(alerts).filter_by(name=alert.name))
    tx.change(insert(alerts), name=alert.name, sent_at=sent_at, gathered=_with(gathered, found) if found else None)


def _with(gathered: Gathered | None, found: Sequence[Incident]) -> Gathered:
    before = gathered or {"counts": {}, "subjects": []}
    subjects = list(dict.fromkeys([*before["subjects"], *(each.subject for each in found)]))
    counts = Counter(before["counts"]) + Counter(each.event for each in found)
    return {
        "counts": counts,
        "subjects": subjects[: _MOST_SUBJECTS + 1],
        "latest": vars(found[-1]) if found else before["latest"],
    }


def _send(tx: Transaction, revision: Revision, alert: Alert, gathered: Gathered) -> None:
    counts, subjects, latest = gathered["counts"], gathered["subjects"], Incident(**gathered["latest"])
    count, reason = sum(counts.values()), f"{latest.subject} {_WORDS[latest.event]}: {latest.reason[:_LONGEST_REASON]}"
    if count > 1:
        reason = (
            f"{count:,} more ({', '.join(f'{number:,} {event}' for event, number in counts.items())}). "
            f"The latest: {reason}"
        )
    console = revision.root.console_url or next((node.report.url for node in living_nodes(tx) if node.report.url), "")
    link = console and f"{console.rstrip('/')}/{latest.page if count == 1 else ''}"
    subject = ", ".join(subjects[:_MOST_SUBJECTS]) + (" and more" if subjects[_MOST_SUBJECTS:] else "")
    fields = to_json(dict(zip(ALERT_FIELDS, (" ".join(counts), subject, reason, count, link), strict=True))).decode()
    run = NewRun(alert.starts, revision.step_of_request(alert.starts), Origin.GENERATED, tx.now, fields, is_alert=True)
    enqueue_or_fail(tx, revision, [run], skip=Check.ENABLED | Check.UNDECLARED_FIELDS)
