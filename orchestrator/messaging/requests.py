"""Turns Requests into runs, once each."""

from collections.abc import Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.corrections import earlier_run_of
from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, XML, JobRequest, Message
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import Origin, State, Step
from orchestrator.model.values import Value
from orchestrator.runs.enqueue import Duplicate, enqueue
from orchestrator.runs.idempotency import digest_of, find_keys, message_key
from orchestrator.runs.incidents import about_run, report
from orchestrator.runs.new_run import NewRun, Relation, inherit, trace_of
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Run
from orchestrator.store.transaction import Transaction


class Arrival(Value, frozen=True):
    message: Message
    request: JobRequest
    parent: Run | None = None
    suspected_copy_of: str | None = None
    """What an equal message, which this one may be a copy of, was kept as."""


def admit_requests(
    tx: Transaction, revision: Revision, arrivals: Sequence[Arrival], *, is_replay: bool = False
) -> list[int | Refusal]:
    """Returns for each the run that answers for it, new or old, or else why there is none."""
    new = [_new_run(tx, revision, arrival) for arrival in arrivals]
    if is_replay:
        _give_clashing_ones_their_own_keys(tx, new)
    results: list[int | Refusal] = []
    for arrival, result in zip(arrivals, enqueue(tx, revision, new), strict=True):
        results.append(_repeat(tx, arrival, result) if isinstance(result, Duplicate) else result)
        if arrival.suspected_copy_of and isinstance(result, int):
            _report_suspected_copy(tx, result)
    return results


def _new_run(tx: Transaction, revision: Revision, arrival: Arrival) -> NewRun:
    message, request, parent = arrival.message, arrival.request, arrival.parent
    name = revision.current_name(request.identifier)
    run = NewRun(
        name,
        revision.step_of_request(name),
        Origin.GENERATED if parent else Origin.MESSAGE,
        tx.now,
        to_json(request.fields).decode(),
        user=message.user,
        context={"traceparent": message.traceparent} if message.traceparent else None,
        message=message,
        key=message_key(message, name) if message.message_id or message.place_in_stream else None,
        message_id=message.message_id,
        correlation_id=message.correlation_id,
        reply_to=message.reply_to,
        result_type=(JSON if message.is_json else XML) if message.reply_to else None,
    )
    if parent:
        if parent.is_in_a_slice and parent.identifier == name and run.step is Step.CATCH_UP:
            run.step = revision.orchestrations[name].work_of_request  # The flow of a slice asks for its action.
        inherit(run, parent, Relation.CHILD, tx.now)
        if parent.is_in_a_slice and run.step is Step.CATCH_UP:
            # That load may be waiting for this very slice.
            run.tree, run.workflow_id, run.context = None, None, trace_of(parent)
    if arrival.suspected_copy_of:
        run.state = State.UNKNOWN
        run.reason = (
            f"not sent: it has no message_id, was redelivered, and equals {arrival.suspected_copy_of}, "
            "so it may be a copy; retry it only if it was a separate request"
        )
    return run


def _give_clashing_ones_their_own_keys(tx: Transaction, new: Sequence[NewRun]) -> None:
    """A person who replays a message that clashed with another's id wants it to run, though only once."""
    known = find_keys(tx, [run.key for run in new if run.key])
    for run in new:
        if run.message and run.key in known and known[run.key].digest != (digest := digest_of(run.message.body)):
            run.key = f"{run.key} {digest.hex()}"


def _repeat(tx: Transaction, arrival: Arrival, earlier: Duplicate) -> int | Refusal:
    message_id = arrival.message.message_id or ""
    if not (original := earlier.run_id if earlier.has_same_body else earlier_run_of(tx, arrival.message)):
        clash = f"run {earlier.run_id} has the message_id {quoted(message_id)} with another body"
        return Refusal(f"{clash}; replay it to run both")
    tx.note("message.repeated", run=original, message_id=message_id)
    return original


def _report_suspected_copy(tx: Transaction, run_id: int) -> None:
    [run] = runs_by_id(tx, [run_id])
    tx.note_run(run.id, run.identifier, run.state, run.reason or "")
    report(tx, [about_run(run, run.state, run.reason or "")])
