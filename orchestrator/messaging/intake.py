"""Every message ends as a run or as a rejection, whichever transport brought it."""

from collections.abc import Collection, Mapping, Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.messaging import outbox
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.rejections import reject
from orchestrator.messaging.requests import Arrival, admit_requests
from orchestrator.model.messages import Firing, Message, TimerControl
from orchestrator.model.problems import Refusal
from orchestrator.store.transaction import Transaction
from orchestrator.timers.firings import admit_firings
from orchestrator.timers.message_timers import control_timer


def accept(
    tx: Transaction, revision: Revision, messages: Sequence[Message], originals: Mapping[int, str] | None = None
) -> list[str]:
    """Returns what each was kept as. `originals` has, by position, what an equal message was kept as before."""
    originals = originals or {}
    results: dict[int, int | str | Refusal] = {}
    arrivals: dict[int, Arrival] = {}
    firings: dict[int, Firing] = {}
    for position, message in enumerate(messages):
        try:
            content = read_message(message)
        except Refusal as refusal:
            results[position] = refusal
            continue
        if isinstance(content, Firing):
            firings[position] = current_firing(revision, content)
        elif isinstance(content, TimerControl):
            results[position] = _control(tx, revision, message, content, originals.get(position))
        else:
            arrivals[position] = Arrival(message, content, suspected_copy_of=originals.get(position))
    if firings:
        admitted = admit_firings(tx, revision, list(firings.values()))
        results |= {position: admitted[firing] for position, firing in firings.items()}
    results.update(zip(arrivals, admit_requests(tx, revision, list(arrivals.values())), strict=True))
    return [
        _kept_as(tx, message, results[position], originals.get(position)) for position, message in enumerate(messages)
    ]


def accept_from_outbox(
    tx: Transaction, revision: Revision, queues: Collection[str], most: int = outbox.PORTION
) -> bool:
    """With no broker in between. Returns whether there were any."""
    messages = outbox.oldest(tx, queues.__contains__, most)
    if messages:
        accept(tx, revision, list(messages.values()))
        outbox.remove(tx, messages)
    return bool(messages)


def current_firing(revision: Revision, firing: Firing) -> Firing:
    return Firing(revision.renamed.get(firing.identifier, firing.identifier), firing.due_at)


def _control(
    tx: Transaction, revision: Revision, message: Message, control: TimerControl, suspected_copy_of: str | None
) -> str | Refusal:
    try:
        if suspected_copy_of:
            raise Refusal("not applied, since it has no message_id; replay it if it was a separate TimeoutRequest")
        return control_timer(tx, revision, message, control)
    except Refusal as refusal:
        return refusal


def _kept_as(tx: Transaction, message: Message, result: int | str | Refusal, suspected_copy_of: str | None) -> str:
    if not isinstance(result, Refusal):
        return f"run {result}" if isinstance(result, int) else result
    reason = (
        f"{result} (it was redelivered, and may be a copy of {suspected_copy_of})" if suspected_copy_of else str(result)
    )
    return f"rejection {reject(tx, message, reason)}"
