"""What is paused. Pauses live in the store's control row, so that every transaction has them without asking."""

import math
from collections.abc import Iterator

from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.runs import Step
from orchestrator.schedule.local_time import instant_at, wall_time
from orchestrator.store.transaction import Transaction

RESTORED = "store backup"
_ON_HOLD = (
    "paused: this store was restored from a backup or lost its last commits, so this job may already have run. "
    "If it has, cancel this run. `orchestrator resume backup` lets the rest go"
)


def pause_covering(tx: Transaction, subject: str) -> str | None:
    """A pause also covers what it held before an edit renamed or moved that."""
    if subject in tx.pauses:
        return subject
    return next((name for name, each in tx.pauses.items() if subject in each.get("also", ())), None)


def why_paused(
    tx: Transaction, revision: Revision, identifier: str, group: str | None = None, *, is_alert: bool = False
) -> str | None:
    """An alert passes the hold on a restored store, since it is how a person hears of it."""
    if not tx.pauses:
        return None
    if RESTORED in tx.pauses and not is_alert:
        return _ON_HOLD
    compiled = revision.orchestrations.get(identifier)
    for subject in _subjects(revision, identifier, group):
        if name := pause_covering(tx, subject):
            pause = tx.pauses[name]
            until = (
                f" until {wall_time(instant_at(pause['until']), (compiled or revision).zone)}" if pause["until"] else ""
            )
            kept = "" if name == subject else f", which since an edit also holds the {subject}"
            return f"paused: {pause['by']} paused the {name}{until}{kept}"
    return None


def why_work_is_paused(tx: Transaction, revision: Revision, identifier: str) -> str | None:
    """Like `why_paused`, but it also looks at the endpoint to which the orchestration's runs would go."""
    return why_paused(tx, revision, identifier, _endpoint_of(revision, identifier))


def paused_until(tx: Transaction, revision: Revision, identifier: str) -> float:
    """Returns the second at which the last pause of its work ends. That is infinite for a pause without an end."""
    subjects = RESTORED, *_subjects(revision, identifier, _endpoint_of(revision, identifier))
    pauses = (tx.pauses[name] for subject in subjects if (name := pause_covering(tx, subject)))
    return max((each["until"] or math.inf for each in pauses), default=0)


def _endpoint_of(revision: Revision, identifier: str) -> str | None:
    return action.group.name if (action := revision.action(identifier, Step.ACTION)) else None


def _subjects(revision: Revision, identifier: str, group: str | None) -> list[str]:
    tags = compiled.tags if (compiled := revision.orchestrations.get(identifier)) else ()
    return [f"orchestration {identifier}", *(f"tag {tag}" for tag in tags), f"endpoint {group}"]


def subjects_of(compiled: Compiled) -> set[str]:
    """Returns every name under which the orchestration can be paused."""
    endpoints = (f"endpoint {action.group.name}" for action in compiled.steps.values())
    return {f"orchestration {compiled.identifier}", *(f"tag {tag}" for tag in compiled.tags), *endpoints}


def all_subjects(revision: Revision) -> set[str]:
    tags = {tag for each in revision.orchestrations.values() for tag in each.tags}
    named = {"orchestration": revision.orchestrations, "tag": tags, "endpoint": revision.endpoints}
    return {f"{kind} {name}" for kind, names in named.items() for name in names}


def kept_on_hold(tx: Transaction, live: Revision, revision: Revision) -> Iterator[tuple[str, str, str]]:
    """What an edit would release by itself: the orchestration, its pause, and what that pause now has to cover too."""
    if not tx.pauses:
        return
    before, after = all_subjects(live), all_subjects(revision)
    for name, pause in tx.pauses.items():
        if name.startswith("orchestration "):
            continue  # It follows `was`, and without that the orchestration is another one.
        covered = {name, *pause.get("also", ())}
        for old in live.orchestrations.values():
            identifier = revision.current_name(old.identifier)
            new = revision.orchestrations.get(identifier)
            now = subjects_of(new) if new else {f"orchestration {identifier}"}
            if (held_by := covered & subjects_of(old)) and not covered & now:
                kind = name.partition(" ")[0]
                new_names = [each for each in (now & after) - before if each.startswith(f"{kind} ")]
                is_renamed = len(new_names) == 1 and not held_by & after
                yield identifier, name, new_names[0] if is_renamed else f"orchestration {identifier}"
