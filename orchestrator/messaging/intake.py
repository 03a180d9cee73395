"""Every message ends as a run or as a rejection, whichever transport brought it."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from orchestrator.compiler.revision import Revision
from orchestrator.messaging import outbox
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.rejections import reject_each
from orchestrator.messaging.requests import Arrival, admit_requests
from orchestrator.model.fields import single_text
from orchestrator.model.messages import Delivery, Firing, JobRequest, Message, Signal, TimerControl
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Step
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.records import find_run
from orchestrator.store.transaction import Transaction

Reader = Callable[[Message], JobRequest | Signal | Firing | TimerControl]


def accept(
    tx: Transaction,
    revision: Revision,
    messages: Sequence[Message],
    originals: Mapping[int, str] | None = None,
    read: Reader = read_message,
) -> list[str]:
    """Returns what each was kept as. `originals` says, by position, what an equal message was kept as before."""
    originals = originals or {}
    results: dict[int, int | str | Refusal] = {}
    deliveries: dict[int, Delivery] = {}
    for position, message in enumerate(messages):
        try:
            deliveries[position] = Delivery(message, read(message), None, originals.get(position))
        except Refusal as refusal:
            results[position] = refusal
    results |= admit(tx, revision, deliveries)
    refused = {
        at: _reason(result, originals.get(at)) for at, result in sorted(results.items()) if isinstance(result, Refusal)
    }
    numbers = reject_each(tx, [(messages[at], reason) for at, reason in refused.items()])
    results.update((at, f"rejection {number}") for at, number in zip(refused, numbers, strict=True))
    return [f"run {each}" if isinstance(each := results[at], int) else str(each) for at in range(len(messages))]


def admit(
    tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], *, is_replay: bool = False
) -> dict[int, int | str | Refusal]:
    """Returns for each its run, what else became of it, or the refusal. Features admit all that is not a Request."""
    arrivals, signals, others = {}, {}, {}
    results: dict[int, int | str | Refusal] = {}
    for position, each in deliveries.items():
        if isinstance(each.content, JobRequest) and (why := _objection(revision, each.content)):
            results[position] = why
        elif isinstance(each.content, JobRequest):
            # A person who replays a Request wants it to run, even if its parent was cancelled.
            parent = find_run(tx, each.parent_id) if each.parent_id else None
            parent = parent and parent.but(cancelled_by=None, is_cancel_refused=None)
            arrivals[position] = Arrival(each.message, each.content, parent, each.suspected_copy_of)
        elif isinstance(each.content, Signal):
            signals[position] = each
        else:
            others[position] = each
    results |= _admit_by_features(tx, revision, others, is_replay)
    mixed = {at: each for at, each in deliveries.items() if at in arrivals or at in signals}
    for part in _split_after_signals(revision, mixed) if signals else [list(arrivals)]:
        requests = {at: arrivals[at] for at in part if at in arrivals}
        admitted = admit_requests(tx, revision, list(requests.values()), is_replay=is_replay)
        results.update(zip(requests, admitted, strict=True))
        # A Signal may be for a Request that has come just before it.
        results |= _admit_by_features(tx, revision, {at: signals[at] for at in part if at in signals}, is_replay)
    return results


def _split_after_signals(revision: Revision, deliveries: Mapping[int, Delivery]) -> list[list[int]]:
    """Splits before each Request whose run an earlier Signal would fit. That Signal is not meant for it."""
    parts: list[list[int]] = [[]]
    signalled: set[tuple[str, str, str | None]] = set()
    for position, each in deliveries.items():
        content = cast(JobRequest | Signal, each.content)
        action = revision.action(identifier := revision.current_name(content.identifier), Step.ACTION)
        names = action.match_fields & content.fields.keys() if action else ()
        values = {(identifier, name, single_text(content.fields[name])) for name in names}
        if isinstance(content, Signal):
            signalled |= values
        elif not signalled.isdisjoint(values):
            parts.append([])
            signalled = set()
        parts[-1].append(position)
    return parts


def _objection(revision: Revision, request: JobRequest) -> Refusal | None:
    action = revision.action(revision.current_name(request.identifier), Step.ACTION)
    return action.objection_to(request.fields) if action else None


def _admit_by_features(
    tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
) -> dict[int, int | str | Refusal]:
    results: dict[int, int | str | Refusal] = {}
    for handlers in all_handlers() if deliveries else ():
        results |= handlers.admit_messages(tx, revision, deliveries, is_replay)
    return results


def accept_from_outbox(tx: Transaction, revision: Revision, messages: Mapping[int, Message]) -> None:
    """Accepts messages to our own queues straight from the outbox, with no broker in between."""
    accept(tx, revision, list(messages.values()))
    outbox.remove(tx, messages)


def _reason(refusal: Refusal, original: str | None) -> str:
    return f"{refusal} (it was redelivered, and may be a copy of {original})" if original else str(refusal)
