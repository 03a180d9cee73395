"""The Requests that a run's success brings: those that its flow has yielded, and those of `<then>`."""

from collections.abc import Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.rejections import reject
from orchestrator.messaging.requests import Arrival, admit_requests
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import JSON, JobRequest, Message
from orchestrator.model.problems import Refusal
from orchestrator.runs.run import Run
from orchestrator.store.transaction import Transaction

_PORTION = 1000


def start_children(tx: Transaction, revision: Revision, parent: Run, messages: Sequence[Message]) -> str:
    """Returns what the parent's reason should add."""
    rejected = sum(
        _admit(tx, revision, parent, messages[at : at + _PORTION]) for at in range(0, len(messages), _PORTION)
    )
    return f"; {rejected:,} rejected, as `orchestrator rejected list` shows" if rejected else ""


def start_followers(
    tx: Transaction, revision: Revision, leader: Run, followers: Sequence[str], outputs: Fields | None
) -> str:
    """Returns what the leader's reason should add."""
    messages = [Message("", to_json({"Identifier": name} | (outputs or {})), JSON) for name in followers]
    return start_children(tx, revision, leader, messages)


def _admit(tx: Transaction, revision: Revision, parent: Run, messages: Sequence[Message]) -> int:
    arrivals, refused = [], []
    for yielded in messages:
        message = yielded.but(queue=revision.request_queue)
        try:
            request = read_message(message)
            assert isinstance(request, JobRequest)
            arrivals.append(Arrival(message, request, parent))
        except Refusal as refusal:
            refused.append((message, refusal))
    for arrival, result in zip(arrivals, admit_requests(tx, revision, arrivals), strict=True):
        if isinstance(result, Refusal):
            refused.append((arrival.message, result))
    for message, why in refused:
        reject(tx, message, str(why), parent)
    return len(refused)
