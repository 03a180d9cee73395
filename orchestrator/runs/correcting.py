"""Changes the fields of a run that is about to be retried."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sqlalchemy import select, update

from orchestrator.actions.paths import Absent, Path, leaves, parse_path, show_path
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields, as_text, from_json, to_json
from orchestrator.model.messages import JobRequest
from orchestrator.model.problems import KnownNames, Refusal, quoted
from orchestrator.model.runs import UNSUCCESSFUL_STATES, WAITING_STEPS, Origin, Step, ThreadState
from orchestrator.runs.attempts import archive_attempts
from orchestrator.runs.concurrency_keys import key_of
from orchestrator.runs.records import fields_of
from orchestrator.runs.run import Run
from orchestrator.runs.search_index import index_values
from orchestrator.runs.tables import attempts, runs, threads
from orchestrator.store.transaction import Transaction

_MOST_DESCRIBED = 20
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?")


@dataclass(frozen=True)
class Correction:
    patch: Fields = field(default_factory=dict)
    """A JSON merge patch, in which null removes a field and a list replaces the whole list."""
    values: Sequence[tuple[str, str | None]] = ()
    """Single values by their paths, as in `Lines[2]/Amount`. None removes one. They apply after the patch."""

    def __bool__(self) -> bool:
        return bool(self.patch or self.values)


def why_not_corrected(tx: Transaction, revision: Revision, run: Run) -> str | None:
    if run.state not in UNSUCCESSFUL_STATES or run.in_doubt:
        return f"it is {run.state}, and only a run that has certainly not done its work can have other fields"
    if run.workflow_id or (run.is_workflow and run.attempts):
        return "a workflow goes on with the values that it began with; start it anew instead"
    if run.step in WAITING_STEPS or run.step is Step.AFTER:
        return f"a run of the step {run.step} takes its fields from elsewhere"
    if run.is_in_a_slice and not run.depth:
        return "a slice has no fields"
    if run.step is Step.ACTION and run.parent_id and revision.action(run.identifier, Step.BEFORE):
        return "its <before> would not see them; start it anew instead"
    has_committed = threads.c.run_id == run.id, threads.c.state.in_([ThreadState.COMMITTING, ThreadState.DONE])
    if tx.first(select(threads.c.number).where(*has_committed).limit(1)):
        return "a part of its work is committed with the fields that it has"
    return None


def correct_fields(tx: Transaction, revision: Revision, run: Run, changes: Correction) -> str | None:
    """Returns what has changed, in words. The new fields are checked as those of a new Request are."""
    if why := why_not_corrected(tx, revision, run):
        raise Refusal(f"run {run.id} cannot be retried with other fields: {why}")
    old: Fields = from_json(fields_of(tx, [run.id])[run.id])
    new: Fields = _patched(from_json(to_json(old)), changes.patch)
    compiled = revision.find(run.identifier)
    for path, value in changes.values:
        _assign(new, path, value, {step for binding in compiled.fields_of_request for step in binding.field or ()})
    fixed = ("", "Identifier", *(["JobName"] if run.origin is Origin.SCHEDULED else []))
    for name in (each for each in fixed if old.get(each) != new.get(each)):
        raise Refusal(f"the field {quoted(name)} cannot be corrected, since the run would then be another job's")
    read = {str(binding.field[0]) for binding in compiled.fields_of_request if binding.field}
    known = KnownNames(old.keys() | read)
    for name in new.keys() - old.keys() - read if run.step is Step.ACTION else ():
        if meant := known.nearest(name):
            raise Refusal(f'no parameter reads the field {quoted(name)}; did you mean "{meant}"?')
    if schema := compiled.request_schema:
        is_a_request = run.origin in (Origin.MESSAGE, Origin.ONLINE) and not run.parent_id
        schema.validate(JobRequest(run.identifier, new if is_a_request else schema.declared_among(new)))
    key_of(revision, run.identifier, run.step, document := to_json(new).decode())
    # A late answer may yet show that the last attempt has worked, and then it is its fields that count.
    archive_attempts(tx, [run])
    last = attempts.c.run_id == run.id, attempts.c.number == run.attempts, attempts.c.fields.is_(None)
    tx.change(update(attempts).where(*last), fields=to_json(old).decode())
    tx.change(update(runs).where(runs.c.id == run.id), fields=document)
    index_values(tx, [(run.id, new)])
    return f"with {described}" if (described := describe_changes(old, new)) else None


def _assign(fields: Fields, written: str, value: str | None, read: Set[str | int]) -> None:
    try:
        *way, last = parse_path(written)
    except ValueError:
        raise Refusal(f"{quoted(written)} cannot be the FIELD of FIELD=VALUE, as in Lines[2]/Amount=80") from None
    holder: Any = fields
    for depth, step in enumerate([*way, last]):
        is_item = isinstance(step, int)
        if not _has_room(holder, step):
            kind = f"a list of {len(holder):,}" if isinstance(holder, list) else "no list" if is_item else "one value"
            raise Refusal(
                f"{quoted(written)} does not fit the run's fields, where {show_path(tuple(way[:depth]))} is {kind}"
            )
        key = step - 1 if isinstance(step, int) else step
        is_new_within = depth and value is not None and not is_item and key not in holder and key not in read
        if is_new_within and (meant := KnownNames(holder).nearest(str(key))):
            raise Refusal(f'the run has no field {quoted(written)}; did you mean "{meant}"? To add one, give JSON')
        if depth < len(way):
            holder = holder[key] if is_item else holder.setdefault(key, {})
    old = holder[key] if is_item else holder.get(key)
    if value is not None and isinstance(old, dict | list):
        raise Refusal(
            f"{quoted(written)} holds several values; name one, as in {written}[1] or {written}/Name, or give JSON"
        )
    if value is not None:
        holder[key] = _patched(old, value)
    elif is_item or key in holder:
        del holder[key]


def _has_room(holder: Any, step: str | int) -> bool:
    """A record can gain a field, but a list has only the items that it has."""
    return isinstance(holder, list) and step <= len(holder) if isinstance(step, int) else isinstance(holder, dict)


def _patched(old: Any, patch: Any) -> Any:
    """A number stays one if the text that replaces it is a number too, since people can type only text."""
    if isinstance(patch, dict):
        kept = old if isinstance(old, dict) else {}
        changed = {name: _patched(kept.get(name), value) for name, value in patch.items()}
        return {name: value for name, value in (kept | changed).items() if patch.get(name, Absent) is not None}
    if isinstance(old, bool):
        return {"true": True, "false": False}.get(patch, patch) if isinstance(patch, str) else patch
    if isinstance(old, int | Decimal) and isinstance(patch, str) and _NUMBER.fullmatch(patch):
        return from_json(patch)
    return patch


def describe_changes(old: Fields, new: Fields) -> str:
    def shown(values: dict[Path, Any], path: Path) -> str:
        return quoted(str(as_text(values[path]))) if path in values else "nothing"

    before, after = dict(leaves((), old)), dict(leaves((), new))
    changed = [path for path in after | before if repr(before.get(path, Absent)) != repr(after.get(path, Absent))]
    said = [
        f"{show_path(path)[:120]} = {shown(after, path)}{f' (was {shown(before, path)})' if path in before else ''}"
        for path in changed[:_MOST_DESCRIBED]
    ]
    return ", ".join(said) + (f" and {len(changed) - len(said):,} more" if changed[len(said) :] else "")
