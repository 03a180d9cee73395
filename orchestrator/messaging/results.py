"""A Request with `reply_to` is told how it ended."""

import logging
import uuid
from collections.abc import Sequence
from typing import Any

from orchestrator.messaging.posting import outgoing, post
from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, XML, Message, id_as_bytes
from orchestrator.model.xml_text import UNWRITABLE, xml_of
from orchestrator.runs.run import Ending
from orchestrator.store.transaction import Transaction

_LONGEST_PROPERTY = 255


def send_results(tx: Transaction, endings: Sequence[Ending]) -> None:
    messages = []
    for run, outcome in ((each.run, each.outcome) for each in endings if each.run.reply_to):
        result = {
            "Identifier": run.identifier,
            "RunId": run.id,
            "State": outcome.state.value,
            "Reason": outcome.reason,
            "JobId": outcome.job_id or run.job_id,
            "Outputs": outcome.outputs,
        }
        messages.append(
            _message(run.reply_to or "", run.correlation_id or run.message_id, result, run.result_type or XML)
        )
    _post(tx, messages)


def send_rejection(tx: Transaction, message: Message, number: int, reason: str) -> None:
    if message.reply_to:
        result = {"State": "rejected", "Reason": reason, "RejectionId": number}
        correlation_id = message.correlation_id or message.message_id
        _post(tx, [_message(message.reply_to, correlation_id, result, JSON if message.is_json else XML)])


def _message(queue: str, correlation_id: str | None, result: dict[str, Any], content_type: str) -> Message:
    present = _writable({name: value for name, value in result.items() if value is not None})
    body = to_json(present) if content_type == JSON else _xml(present)
    return Message(queue, body, content_type, str(uuid.uuid4()), correlation_id, is_result=True)


def _xml(result: dict[str, Any]) -> bytes:
    try:
        return xml_of({"Result": result}).encode()
    except ValueError:
        # An output has names that XML cannot carry, so each goes as JSON text.
        outputs = {
            name: each if isinstance(each, str) else to_json(each).decode() for name, each in result["Outputs"].items()
        }
        return xml_of({"Result": result | {"Outputs": outputs}}).encode()


def _writable(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _writable(value) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_writable(value) for value in tree]
    return UNWRITABLE.sub("\ufffd", tree) if isinstance(tree, str) else tree


def _post(tx: Transaction, messages: Sequence[Message]) -> None:
    sendable = []
    for message in messages:
        texts = [text.replace("\0", "\\x00") for text in (message.queue, message.correlation_id or "")]
        if max(len(id_as_bytes(text)) for text in texts) <= _LONGEST_PROPERTY:
            sendable.append(outgoing(message))
        else:
            tx.note("result.dropped", logging.WARNING, queue=message.queue, cause="its address is not plain text")
    post(tx, sendable)
