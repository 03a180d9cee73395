"""Takes in Signals, each once, from a queue or from a person."""

from collections.abc import Mapping, Sequence

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import JSON, Delivery, Message, Signal
from orchestrator.model.problems import Refusal, quoted
from orchestrator.runs.idempotency import KeyLedger, digest_of, message_key
from orchestrator.store.audit import Actor, Subject, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.running.progress import changing
from orchestrator.workflows.signal_matching import Matcher


def admit_signals(
    tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
) -> dict[int, int | Refusal]:
    """Returns for each Signal its run, or why it has none."""
    signals = {
        position: each.content.but(identifier=revision.current_name(each.content.identifier))
        for position, each in deliveries.items()
        if isinstance(each.content, Signal)
    }
    if not signals:
        return {}
    keys = {position: _keys_of(deliveries[position].message, signal) for position, signal in signals.items()}
    ledger, results = KeyLedger(tx, [key for some in keys.values() for key in some]), dict[int, int | Refusal]()
    with changing(tx, revision) as changes:
        matcher = Matcher(changes, list(signals.values()))
        for position, signal in signals.items():
            message = deliveries[position].message
            try:
                earlier, key = _look_up(ledger, keys[position], message, is_replay)
                if earlier:
                    tx.note("message.repeated", run=earlier, message_id=message.message_id)
                elif deliveries[position].suspected_copy_of:
                    raise Refusal("this Signal has no message_id; replay it only if it was a separate one")
                results[position] = run_id = earlier or matcher.deliver(signal)
            except Refusal as refusal:
                results[position] = refusal
            else:
                if key:
                    ledger.remember(
                        key, digest_of(message.body), run_id, answer=b""
                    )  # An answer's key is pruned by age.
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
        record(tx, actor, "signal", Subject.of_run(result, f"step {name}"))
        return result


def _keys_of(message: Message, signal: Signal) -> tuple[str, ...]:
    """The second is for a message that clashed with another's id. A person who replays that wants it to count, once."""
    if not (message.message_id or message.place_in_stream):
        return ()
    key = message_key(message, signal.identifier, "signal")
    return key, f"{key} {digest_of(message.body).hex()}"


def _look_up(
    ledger: KeyLedger, keys: Sequence[str], message: Message, is_replay: bool
) -> tuple[int | None, str | None]:
    """Returns the run that has taken this very message before, or else the key under which to remember it."""
    known = [seen for key in keys if (seen := ledger.find(key, digest_of(message.body)))]
    if same := next((each for each in known if each.has_same_body), None):
        return same.run_id, None
    if known and not is_replay:
        clash = f"a Signal for run {known[0].run_id} had the message_id {quoted(message.message_id or '')}"
        raise Refusal(f"{clash} with another body; replay this one if both count")
    return None, keys[bool(known)] if keys else None
