"""What is paused. Pauses live in the store's control row, so that every transaction has them without asking."""

from orchestrator.revision.revision import Revision
from orchestrator.schedule.local_time import instant_at, wall_time
from orchestrator.store.transaction import Transaction

RESTORED = "store backup"


def why_paused(tx: Transaction, revision: Revision, identifier: str, lane: str | None = None) -> str | None:
    if not tx.pauses:
        return None
    compiled = revision.orchestrations.get(identifier)
    tags = compiled.tags if compiled else ()
    if RESTORED in tx.pauses:
        return "paused: this store is a backup, so this may have run since; cancel what has, then `resume backup`"
    for subject in (f"orchestration {identifier}", *(f"tag {tag}" for tag in tags), f"endpoint {lane}"):
        if pause := tx.pauses.get(subject):
            until = f" until {wall_time(instant_at(pause['until']), revision.zone)}" if pause["until"] else ""
            return f"paused: {pause['by']} paused the {subject}{until}"
    return None
