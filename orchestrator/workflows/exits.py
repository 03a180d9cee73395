"""User exits: the one before, the action and the one after are each a run, which hands its request on to the next."""

from dataclasses import replace

from sqlalchemy import bindparam, select

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import from_json, to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Origin, Step
from orchestrator.runs.enqueue import create_runs
from orchestrator.runs.new_run import NewRun
from orchestrator.store.tables import runs
from orchestrator.store.transaction import Row, Transaction

_FIELDS = select(runs.c.fields).where(runs.c.id == bindparam("run"))
_HANDED_ON = ("user", "depth", "timer", "tree", "pool", "message_id", "correlation_id", "reply_to", "result_type")


def hand_on(tx: Transaction, revision: Revision, run: Row, outcome: Outcome) -> bool:
    """Returns whether there is a next step. So a failed exit is retried without its action, and the reverse."""
    compiled = revision.orchestrations.get(run.identifier)
    step = Step.ACTION if run.step == Step.BEFORE else compiled.next_steps.get(run.step) if compiled else None
    if step is None:
        return False
    fields = to_json(from_json(tx.scalar(_FIELDS, run=run.id)) | (outcome.outputs or {})).decode()
    following = NewRun(tx.next_run_id(), run.identifier, step, Origin.GENERATED, run.due_at, fields, parent_id=run.id)
    following.context = (run.context or {}) | {"outputs": " ".join(outcome.outputs or ())}
    following.share_deadline_of(run)
    create_runs(tx, revision, [replace(following, **{name: getattr(run, name) for name in _HANDED_ON})])
    return True


def with_the_actions_outputs(tx: Transaction, run: Row, outcome: Outcome) -> Outcome:
    """The exit after it has had them among its fields, and passes them on with its own."""
    fields = from_json(tx.scalar(_FIELDS, run=run.id))
    outputs = {name: fields[name] for name in run.context["outputs"].split()}
    return outcome.but(outputs=outputs | (outcome.outputs or {}) or None)
