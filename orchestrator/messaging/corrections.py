"""Keeps a corrected Request and its publisher's own resends, of the original or a corrected one, to one run."""

from collections.abc import Mapping

from sqlalchemy import bindparam, select

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.model.messages import JobRequest, Message
from orchestrator.model.problems import Refusal
from orchestrator.runs.idempotency import INSERT_KEY, digest_of, find_keys, message_key
from orchestrator.runs.records import runs
from orchestrator.store.transaction import Row, Transaction

_CREATED_AT = select(runs.c.created_at).where(runs.c.id == bindparam("run"))


def earlier_run_of(tx: Transaction, original: Message) -> int | None:
    """The run that a correction of this very message has become."""
    return earlier_runs_of(tx, {0: original}).get(0)


def earlier_runs_of(tx: Transaction, originals: Mapping[int, Message]) -> dict[int, int]:
    keys = {number: _key_of_original(each) for number, each in originals.items() if each.message_id}
    found = find_keys(tx, keys.values())
    return {number: found[key].run_id for number, key in keys.items() if key in found}


def remember_original(tx: Transaction, revision: Revision, original: Message, run_id: int) -> None:
    if not original.message_id:
        return
    # The correction may name another orchestration, and the one that the original names may exist later.
    wanted = {_key_of_original(original), *filter(None, [_key_of_request(revision, original)])}
    rows = [
        {"key": key, "run_id": run_id, "digest": digest_of(original.body)}
        for key in wanted - find_keys(tx, wanted).keys()
    ]
    tx.change_each(INSERT_KEY, rows)


def check_correction(
    tx: Transaction, revision: Revision, rejection: Row, corrected: Message, earlier: int | None
) -> None:
    """`earlier` is the run that a correction of another copy has become."""
    way_out = f"discard rejection {rejection.id}, or publish the correction with a new message_id to run both"
    if earlier:
        raise Refusal(f"a copy of this message was already corrected, and became run {earlier}; {way_out}")
    for key in find_keys(tx, list(filter(None, [_key_of_request(revision, corrected)]))).values():
        created_at = tx.scalar(_CREATED_AT, run=key.run_id)
        if key.digest != digest_of(corrected.body) and created_at and created_at > rejection.received_at:
            raise Refusal(f"a Request with the same message_id has since become run {key.run_id}; {way_out}")


def _key_of_original(message: Message) -> str:
    """It names no orchestration, since the original may not be readable."""
    return f"{message_key(message, '', 'corrected')} {digest_of(message.body).hex()}"


def _key_of_request(revision: Revision, message: Message) -> str | None:
    try:
        request = read_message(message)
    except Refusal:
        return None
    if not message.message_id or not isinstance(request, JobRequest):
        return None
    return message_key(message, revision.current_name(request.identifier))
