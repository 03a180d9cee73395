"""Keeps each incident until the alerts have been told of it."""

from collections.abc import Sequence

from sqlalchemy import exists, insert, select

from orchestrator.alerts.sending import follow_edited_alerts, raise_alerts
from orchestrator.alerts.tables import alerts, incidents
from orchestrator.compiler.revision import Revision
from orchestrator.model.alarms import Incident
from orchestrator.runs.handlers import Handlers
from orchestrator.store.transaction import Topic, Transaction

_INSERT = insert(incidents)
_HAS_GATHERED = select(exists().where(alerts.c.gathered.is_not(None)))


class _Alerts(Handlers):
    def incidents_happened(self, tx: Transaction, incidents: Sequence[Incident]) -> None:
        tx.change_each(_INSERT, [vars(each) for each in incidents])
        tx.topics.add(Topic.PROGRESS)

    def advance(self, tx: Transaction, revision: Revision) -> None:
        raise_alerts(tx, revision)

    def has_work(self, tx: Transaction) -> bool:
        return bool(tx.scalar(_HAS_GATHERED))

    def revision_went_live(self, tx: Transaction, previous: Revision | None, revision: Revision) -> None:
        follow_edited_alerts(tx, revision)


HANDLERS = _Alerts()
