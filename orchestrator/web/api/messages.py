"""Publishing messages, and dealing with rejected ones."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Response
from pydantic import Field

from orchestrator.compiler.catalog import Catalog
from orchestrator.config.values import queue_name
from orchestrator.messaging import publishing, rejected
from orchestrator.model.message_text import body_for
from orchestrator.model.messages import Message
from orchestrator.model.problems import Refusal
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from orchestrator.web.api.calls import Operator, Viewer, router_for
from orchestrator.web.api.shapes import Commented, Cursor, IdInPath, Limit, Name, Page, number_in, page_of

router = router_for("messages")
ContentType = Literal["application/xml", "application/json"]


class Outgoing(Commented):
    body: Annotated[str, Field(description="The message as text: a Request, a TimeoutRequest or a Signal.")]
    content_type: ContentType = "application/xml"
    queue: Annotated[Name | None, Field(description="By default the configuration's request_queue.")] = None
    message_id: Name | None = None


class Correction(Commented):
    body: Annotated[str | None, Field(description="Replaces the message's own.")] = None
    content_type: ContentType = "application/xml"


@dataclass(frozen=True)
class Settled:
    id: int
    run_id: int | None = None


@router.post("/messages", status_code=202, response_model=publishing.Published)
async def publish_message(call: Operator, body: Outgoing) -> Response:
    """Sends a message. One that cannot be used becomes a rejection."""
    try:
        queue = queue_name(body.queue) if body.queue else ""
    except ValueError as error:
        raise Refusal(f"the queue {error}") from None
    [message] = publishing.with_ids(
        [Message(queue, body_for(body.body), body.content_type, body.message_id, traceparent=call.traceparent)]
    )
    answer = await call.services.messages.perform(publishing.Publication(call.actor(body), message), call.call_key)
    return Response(answer, 202, media_type="application/json")


@router.get("/rejections")
def list_rejections(call: Viewer, limit: Limit = 50, cursor: Cursor = "") -> Page[rejected.Rejection]:
    """Lists the rejections that are neither replayed nor discarded, oldest first, without their bodies."""
    return page_of(rejected.open_rejections(call.store, number_in(cursor)), limit, lambda each: each.id)


@router.get("/rejections/{number}")
def get_rejection(call: Viewer, number: IdInPath) -> rejected.WholeRejection:
    return rejected.whole_rejection(call.store, number)


@router.post("/rejections/{number}/replay")
def replay_rejection(call: Operator, number: IdInPath, body: Correction | None = None) -> Settled:
    """Tries a rejected message again under the live revision. If it still cannot be used, it stays rejected."""
    correction = None
    if body and body.body is not None:
        correction = rejected.correction_from(call.store, number, body.body, body.content_type)
    result = call.act(body, rejected.replay, number, correction)
    return Settled(number, result if isinstance(result, int) else None)


@router.post("/rejections/{number}/discard")
def discard_rejection(call: Operator, number: IdInPath, body: Commented | None = None) -> Settled:
    def work(store: Store, catalog: Catalog, actor: Actor) -> Settled:
        rejected.discard(store, catalog, actor, [number])
        return Settled(number)

    return call.act(body, work)
