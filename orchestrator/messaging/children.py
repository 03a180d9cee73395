"""The Requests that a run's success brings: those that its flow yielded, and those of `<then>`."""

from collections.abc import Sequence

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.rejections import reject
from orchestrator.messaging.requests import Arrival, admit_requests
from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, JobRequest, Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Step
from orchestrator.store.transaction import Row, Transaction

_PORTION = 1000


def start_children(tx: Transaction, revision: Revision, parent: Row, outcome: Outcome) -> str:
    """Returns what the parent's reason should add."""
    messages = list(outcome.requests)
    compiled = revision.orchestrations.get(parent.identifier)
    followers = outcome.followers
    if followers is None:
        followers = compiled.followers_of(Step(parent.step)) if compiled else ()
    if not messages and not followers:
        return ""
    messages += [Message("", to_json({"Identifier": name} | (outcome.outputs or {})), JSON) for name in followers]
    rejected = sum(
        _admit(tx, revision, parent, messages[at : at + _PORTION]) for at in range(0, len(messages), _PORTION)
    )
    return f"; {rejected:,} rejected, as `orchestrator rejected list` shows" if rejected else ""


def _admit(tx: Transaction, revision: Revision, parent: Row, messages: Sequence[Message]) -> int:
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
