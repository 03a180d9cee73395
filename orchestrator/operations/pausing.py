"""Pausing and resuming an orchestration, a tag or an endpoint."""

from datetime import datetime

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.problems import NotFound, Refusal, hint
from orchestrator.runs.pauses import all_subjects
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.timers import pausing


def pause(store: Store, catalog: Catalog, actor: Actor, name: str, kind: str | None, until: datetime | None) -> str:
    """Returns what was paused, as in `endpoint billing`."""
    with catalog.writing(store) as (tx, revision):
        if until and until <= tx.now:
            raise Refusal("that pause would already be over; nothing was changed")
        subject = _subject(all_subjects(revision), revision.current_name(name), kind, "in the live revision")
        pausing.pause(tx, revision, subject, str(actor), seconds_of(until) if until else None)
        record(tx, actor, "pause", subject)
        return subject


def resume(store: Store, catalog: Catalog, actor: Actor, name: str, kind: str | None) -> str:
    with catalog.writing(store) as (tx, revision):
        paused = {subject for name, each in tx.pauses.items() for subject in (name, *each.get("also", ()))}
        subject = _subject(paused, revision.current_name(name), kind, "paused")
        pausing.resume(tx, revision, subject)
        record(tx, actor, "resume", subject)
        return subject


def _subject(subjects: set[str], name: str, kind: str | None, where: str) -> str:
    of_kind = sorted(each for each in subjects if kind in (None, each.partition(" ")[0]))
    found = [each for each in of_kind if each.partition(" ")[2] == name.rstrip("/")]
    if len(found) > 1:
        options = " or ".join(f"--{each.partition(' ')[0]}" for each in found)
        raise Refusal(f'"{name}" names several things; say which with {options}')
    if not found:
        known = [each.partition(" ")[2] for each in of_kind]
        raise NotFound(f'no {kind or "orchestration, tag or endpoint"} "{name}" is {where}{hint(name, known)}')
    return found[0]
