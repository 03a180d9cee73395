"""Changes the fields of a run that is about to be retried."""

import re
from decimal import Decimal
from typing import Any

from sqlalchemy import select, update

from orchestrator.actions.paths import Absent, Path, leaves, show_path
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields, as_text, from_json, to_json
from orchestrator.model.messages import JobRequest
from orchestrator.model.problems import KnownNames, Refusal, quoted
from orchestrator.model.runs import UNSUCCESSFUL_STATES, WAITING_STEPS, Origin, Step, ThreadState
from orchestrator.runs.concurrency_keys import key_of
from orchestrator.runs.records import fields_of
from orchestrator.runs.run import Run
from orchestrator.runs.search_index import index_values
from orchestrator.runs.tables import runs, threads
from orchestrator.store.transaction import Transaction

_MOST_DESCRIBED = 20
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?")


def why_not_corrected(tx: Transaction, run: Run) -> str | None:
    if run.state not in UNSUCCESSFUL_STATES or run.in_doubt:
        return f"it is {run.state}, and only a run that has certainly not done its work can have other fields"
    if run.workflow_id or (run.is_workflow and run.attempts):
        return "a workflow goes on with the values that it began with; start it anew instead"
    if run.step in WAITING_STEPS or run.step is Step.AFTER:
        return f"a run of the step {run.step} takes its fields from elsewhere"
    has_committed = threads.c.run_id == run.id, threads.c.state.in_([ThreadState.COMMITTING, ThreadState.DONE])
    if tx.first(select(threads.c.number).where(*has_committed).limit(1)):
        return "a part of its work is committed with the fields that it has"
    return None


def correct_fields(tx: Transaction, revision: Revision, run: Run, changes: Fields) -> str | None:
    """Returns what has changed, in words. The new fields are checked as those of a new Request are."""
    if why := why_not_corrected(tx, run):
        raise Refusal(f"run {run.id} cannot be retried with other fields: {why}")
    old: Fields = from_json(fields_of(tx, [run.id])[run.id])
    new: Fields = _patched(old, changes)
    compiled = revision.find(run.identifier)
    read = {str(binding.field[0]) for binding in compiled.fields_of_request if binding.field}
    known = KnownNames(old.keys() | read)
    for name in new.keys() - old.keys() - read if run.step is Step.ACTION else ():
        if meant := known.nearest(name):
            raise Refusal(f'no parameter reads the field {quoted(name)}; did you mean "{meant}"?')
    if schema := compiled.request_schema:
        is_a_request = run.origin in (Origin.MESSAGE, Origin.ONLINE) and not run.parent_id
        schema.validate(JobRequest(run.identifier, new if is_a_request else schema.declared_among(new)))
    key_of(revision, run.identifier, run.step, document := to_json(new).decode())
    tx.change(update(runs).where(runs.c.id == run.id), fields=document)
    index_values(tx, [(run.id, new)])
    return f"with {described}" if (described := describe_changes(old, new)) else None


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
    changed = [path for path in after | before if before.get(path, Absent) != after.get(path, Absent)]
    said = [
        f"{show_path(path)[:120]} = {shown(after, path)}{f' (was {shown(before, path)})' if path in before else ''}"
        for path in changed[:_MOST_DESCRIBED]
    ]
    return ", ".join(said) + (f" and {len(changed) - len(said):,} more" if changed[len(said) :] else "")
