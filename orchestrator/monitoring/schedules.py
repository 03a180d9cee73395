"""Orchestrations with their past and coming firings."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from orchestrator.actions.paths import show_path
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.fields import FormField
from orchestrator.model.runs import State, Step
from orchestrator.runs.pauses import pause_covering, why_paused
from orchestrator.runs.records import last_successes, runs
from orchestrator.schedule.words import describe
from orchestrator.store.database import Store
from orchestrator.timers.operations import Coming, coming_firings

MOST_MARKS = 60
"""How many firings each timeline shows on either side of now."""


@dataclass(frozen=True)
class Past:
    run_id: int
    due_at: datetime
    state: State


@dataclass(frozen=True)
class FiringHistory:
    identifier: str
    description: str
    schedule: str
    is_enabled: bool
    paused: str | None
    is_paused_itself: bool
    last_success: datetime | None
    past: list[Past]
    coming: list[Coming]
    """The first is there even if it is beyond the span."""


def matching_names(revision: Revision, words: str) -> list[str]:
    """Searches identifiers, tags, queues and descriptions. Orchestrations with timers come first."""

    def fits(each: Compiled) -> bool:
        texts = each.identifier, each.settings.description, *each.tags, each.timer.queue if each.timer else ""
        return words.casefold() in "\n".join(texts).casefold()

    found = [each for each in revision.orchestrations.values() if not words or fits(each)]
    return [each.identifier for each in sorted(found, key=lambda each: (not each.timer, each.identifier))]


def timelines(store: Store, revision: Revision, names: list[str], span: timedelta) -> list[FiringHistory]:
    now, coming = store.clock.now(), dict[str, list[Coming]]()
    if timed := [name for name in names if name in revision.timers]:
        for firing in coming_firings(revision, store, timed, now, MOST_MARKS, through=now + span):
            coming.setdefault(firing.identifier, []).append(firing)
    past = select(runs.c.id, runs.c.due_at, runs.c.state).where(runs.c.due_at.between(now - span, now))
    past = past.order_by(runs.c.due_at.desc(), runs.c.id.desc()).limit(MOST_MARKS)
    with store.read() as tx:
        last = last_successes(tx, names)
        return [
            FiringHistory(
                name,
                compiled.settings.description,
                _what_starts(compiled),
                compiled.settings.enabled,
                why_paused(tx, revision, name),
                bool(pause_covering(tx, f"orchestration {name}")),
                last.get(name),
                [Past(row.id, row.due_at, State(row.state)) for row in tx.rows(past.where(runs.c.identifier == name))],
                coming.get(name, []),
            )
            for name, compiled in ((name, revision.orchestrations[name]) for name in names)
        ]


def _what_starts(compiled: Compiled) -> str:
    if compiled.timer:
        return describe(compiled.timer.schedule)
    return (compiled.trigger and compiled.trigger.in_words()) or "on request"


def form_fields(compiled: Compiled) -> list[FormField]:
    """Returns the fields that a Request for the orchestration may give."""
    if compiled.waiting_step is Step.CYCLE:
        return [FormField(name, False, None) for name in ("Flow", "Parameters")]
    fields: dict[str, FormField] = {}
    for binding in () if compiled.waiting_step else compiled.fields_of_request:
        if binding.field and (name := show_path(binding.field)) != "Identifier":
            is_required = not binding.has_default or (name in fields and fields[name].is_required)
            fields[name] = FormField(name, is_required, binding.sample)
    return list(fields.values())
