"""Takes in Signals, each once, from a queue or from a person."""

from collections.abc import Mapping

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import JSON, Delivery, Message, Signal
from orchestrator.model.problems import Refusal, quoted
from orchestrator.runs.idempotency import KeyLedger, digest_of, message_key
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.running.progress import changing
from orchestrator.workflows.signal_matching import Matcher


def admit_signals(
    tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
) -> dict[int, int | Refusal]:
    """Returns for each Signal its run, or why it has none."""
    found = {
        position: (each, each.content) for position, each in deliveries.items() if isinstance(each.content, Signal)
    }
    if not found:
        return {}
    found = {
        at: (each, signal.but(identifier=revision.renamed.get(signal.identifier, signal.identifier)))
        for at, (each, signal) in found.items()
    }
    keys = {at: _key_of(each.message, signal) for at, (each, signal) in found.items()}
    digests = {at: digest_of(each.message.body) for at, (each, _) in found.items()}
    # A person who replays a message that clashed with another's id wants it to count, though only once.
    own_keys = {at: f"{key} {digests[at].hex()}" for at, key in keys.items() if key}
    ledger = KeyLedger(tx, [*filter(None, keys.values()), *own_keys.values()])
    results: dict[int, int | Refusal] = {}
    with changing(tx, revision) as changes:
        matcher = Matcher(changes, [signal for _, signal in found.values()])
        for at, (delivery, signal) in found.items():
            key = keys[at]
            seen = ledger.find(key, digests[at]) if key else None
            if seen and not seen.has_same_body and (is_replay or ledger.find(own_keys[at], None)):
                seen = ledger.find(key := own_keys[at], digests[at])
            try:
                if seen and seen.run_id and seen.has_same_body:
                    tx.note("message.repeated", run=seen.run_id, message_id=delivery.message.message_id)
                    results[at] = seen.run_id
                    continue
                if seen:
                    clash = (
                        f"a Signal for run {seen.run_id} had the message_id {quoted(delivery.message.message_id or '')}"
                    )
                    raise Refusal(f"{clash} with another body; replay this one if both count")
                if delivery.suspected_copy_of:
                    raise Refusal("this Signal has no message_id; replay it only if it was a separate one")
                results[at] = run_id = matcher.deliver(signal)
            except Refusal as refusal:
                results[at] = refusal
            else:
                if key:
                    ledger.remember(key, digests[at], run_id, answer=b"")
    ledger.save()
    return results


def send_signal(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    identifier: str,
    name: str,
    fields: Fields,
    run_id: int | None = None,
    message_id: str | None = None,
) -> int:
    """Returns the run that has taken it. One that fits no run is refused, since there is a person to tell."""
    if clash := next((each for each in ("Identifier", "Name", "RunId") if each in fields), None):
        raise Refusal(f'a Signal has a "{clash}" of its own, so that cannot be one of its fields')
    body = to_json({"Signal": {"Identifier": identifier, "Name": name, "RunId": run_id, **fields}})
    with catalog.writing(store) as (tx, revision):
        message = Message(revision.request_queue, body, JSON, message_id, user=actor.user)
        [result] = admit_signals(tx, revision, {0: Delivery(message, read_message(message))}, False).values()
        if isinstance(result, Refusal):
            raise result
        record(tx, actor, "signal", f"run {result}, step {name}")
        return result


def _key_of(message: Message, signal: Signal) -> str | None:
    return message_key(message, signal.identifier, "signal") if message.message_id or message.place_in_stream else None
