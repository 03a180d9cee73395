"""Turns Requests into runs, once each."""

from collections.abc import Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.corrections import earlier_run_of
from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, XML, JobRequest, Message
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import Origin, State, Step
from orchestrator.model.values import Value
from orchestrator.runs.enqueue import create_runs
from orchestrator.runs.idempotency import INSERT_KEY, digest_of, find_keys, message_key
from orchestrator.runs.incidents import about_run, report
from orchestrator.runs.new_run import NewRun
from orchestrator.store.transaction import Row, Transaction

DEPTH_LIMIT = 1000


class Arrival(Value, frozen=True):
    message: Message
    request: JobRequest
    parent: "Row | None" = None
    suspected_copy_of: str | None = None
    """What an equal message, which this one may be a copy of, was kept as."""


def admit_requests(
    tx: Transaction, revision: Revision, arrivals: Sequence[Arrival], *, is_replay: bool = False
) -> list[int | Refusal]:
    """For each, the run that answers for it, new or old, or else why there is none."""
    names = revision.renamed
    keys = [
        message_key(each.message, names.get(each.request.identifier, each.request.identifier))
        if each.message.message_id or each.message.place_in_stream
        else ""
        for each in arrivals
    ]
    digests = [digest_of(each.message.body) if key else b"" for each, key in zip(arrivals, keys, strict=True)]
    # A person who replays a message that clashed with another's id wants it to run, though only once.
    spare_keys = [f"{key} {digest.hex()}" for key, digest in zip(keys, digests, strict=True) if key and is_replay]
    seen = {key: (row.run_id, row.digest) for key, row in find_keys(tx, [*filter(None, keys), *spare_keys]).items()}
    results: list[int | Refusal] = []
    new_runs, new_keys = [], []
    for arrival, key, digest in zip(arrivals, keys, digests, strict=True):
        if is_replay and key in seen and seen[key][1] != digest:
            key = f"{key} {digest.hex()}"
        if key in seen:
            results.append(_repeat(tx, arrival, seen[key][0], is_same=seen[key][1] in (digest, None)))
            continue
        try:
            run = _new_run(tx, revision, arrival)
        except Refusal as refusal:
            results.append(refusal)
            continue
        results.append(run.id)
        new_runs.append(run)
        if key:
            # A flow may yield the same id for years, so that key is not pruned with its run.
            run.key, seen[key] = None if arrival.parent else key, (run.id, digest)
            new_keys.append((key, run, digest))
    create_runs(tx, revision, new_runs)
    tx.change_each(INSERT_KEY, [{"key": key, "run_id": run.id, "digest": digest} for key, run, digest in new_keys])
    return results


def _repeat(tx: Transaction, arrival: Arrival, run_id: int, *, is_same: bool) -> int | Refusal:
    message_id = arrival.message.message_id or ""
    if not (original := run_id if is_same else earlier_run_of(tx, arrival.message)):
        return Refusal(f"run {run_id} has the message_id {quoted(message_id)} with another body; replay it to run both")
    tx.note("message.repeated", run=original, message_id=message_id)
    return original


def _new_run(tx: Transaction, revision: Revision, arrival: Arrival) -> NewRun:
    message, request, parent = arrival.message, arrival.request, arrival.parent
    compiled = revision.find_enabled(request.identifier)
    step = compiled.step_of_request
    is_in_a_slice = bool(parent and "slice_start" in (parent.context or ()))
    if parent and is_in_a_slice and parent.identifier == compiled.identifier:
        step = compiled.work_of_request  # The flow of a slice asks for its action.
    if compiled.request_schema:
        compiled.request_schema.validate(request, message)
    if parent and parent.depth >= DEPTH_LIMIT:
        raise Refusal(f"runs have started one another {DEPTH_LIMIT:,} deep; this looks like an endless loop")
    run = NewRun(
        tx.next_run_id(),
        compiled.identifier,
        step,
        Origin.MESSAGE,
        tx.now,
        to_json(request.fields).decode(),
        user=message.user,
        message_id=message.message_id,
        correlation_id=message.correlation_id,
        reply_to=message.reply_to,
        result_type=(JSON if message.is_json else XML) if message.reply_to else None,
    )
    if message.traceparent:
        run.context = {"traceparent": message.traceparent}
    if parent:
        run.origin, run.parent_id, run.depth = Origin.GENERATED, parent.id, parent.depth + 1
        run.due_at, run.timer, run.user = parent.due_at, parent.timer, parent.user
        run.context, run.tree, run.pool = parent.context, parent.tree, parent.pool
        run.share_deadline_of(parent)
        if is_in_a_slice and step is Step.CATCH_UP:
            run.tree = run.context = None  # It may be waiting for that very slice.
    if arrival.suspected_copy_of:
        run.state = State.UNKNOWN
        run.reason = (
            f"not sent: it has no message_id, was redelivered, and equals {arrival.suspected_copy_of}, "
            "so it may be a copy; retry it only if it was a separate request"
        )
        tx.note_run(run.id, run.identifier, run.state, run.reason)
        report(tx, [about_run(run, run.state, run.reason)])
    return run
