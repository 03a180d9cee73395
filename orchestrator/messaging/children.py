"""The Requests that a run's success brings: those that its flow has yielded, and those of `<then>`."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.messaging.rejections import reject
from orchestrator.messaging.requests import Arrival, admit_requests
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.messages import JSON, JobRequest, Message
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import Refusal
from orchestrator.runs.run import Run
from orchestrator.store.transaction import Transaction

_PORTION = 1000


class Children(NamedTuple):
    run_ids: list[int]
    """The runs that answer for the Requests. For a duplicate, that is an earlier run."""
    remark: str
    """What the parent's reason should add."""


def start_children(tx: Transaction, revision: Revision, parent: Run, messages: Sequence[Message]) -> Children:
    portions = in_portions(messages, _PORTION)
    run_ids = [run_id for portion in portions for run_id in _admit(tx, revision, parent, portion)]
    rejected = len(messages) - len(run_ids)
    return Children(run_ids, f"; {rejected:,} rejected, as `orchestrator rejected list` shows" if rejected else "")


def start_followers(
    tx: Transaction, revision: Revision, leader: Run, followers: Sequence[str], outputs: Fields | None
) -> Children:
    messages = [Message("", to_json({"Identifier": name} | (outputs or {})), JSON) for name in followers]
    return start_children(tx, revision, leader, messages)


def _admit(tx: Transaction, revision: Revision, parent: Run, messages: Sequence[Message]) -> list[int]:
    arrivals, refused = [], []
    for yielded in messages:
        message = yielded.but(queue=revision.request_queue)
        try:
            request = read_message(message)
            assert isinstance(request, JobRequest)
            arrivals.append(Arrival(message, request, parent))
        except Refusal as refusal:
            refused.append((message, refusal))
    results = admit_requests(tx, revision, arrivals)
    refused += [(each.message, why) for each, why in zip(arrivals, results, strict=True) if isinstance(why, Refusal)]
    for message, why in refused:
        reject(tx, message, str(why), parent)
    return [each for each in results if isinstance(each, int)]
