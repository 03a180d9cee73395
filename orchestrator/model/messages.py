"""What travels on a queue, and what it turns out to be once read."""

from dataclasses import dataclass
from datetime import datetime

from orchestrator.model.fields import Fields

XML = "application/xml"
JSON = "application/json"
BODY_LIMIT = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Message:
    queue: str
    body: bytes
    content_type: str | None = None
    message_id: str | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    user: str | None = None
    redelivered: bool = False
    is_result: bool = False
    """Its queue is the asker's own, which is never declared for it."""

    @property
    def is_json(self) -> bool:
        return (self.content_type or "").lower().startswith(JSON)


@dataclass(frozen=True, slots=True)
class JobRequest:
    identifier: str
    fields: Fields


@dataclass(frozen=True, slots=True)
class Firing:
    identifier: str
    due_at: datetime
