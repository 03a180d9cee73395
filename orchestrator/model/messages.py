"""What travels on a queue, and what it turns out to be once read."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime, time

from orchestrator.model.fields import Fields
from orchestrator.model.values import Value

XML = "application/xml"
JSON = "application/json"
GROUP_BYTES = 512 * 1024
"""A commit takes no further message past this size. They are parsed and checked while heartbeats and timers wait."""
BODY_LIMIT = 4 * 1024 * 1024
LARGEST_CARRIED = 16 * 1024 * 1024
"""RabbitMQ 4 refuses a larger one by default."""

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_IN_HEX = re.compile(r"\\x((?:[0-9a-f]{2})+)")


def traceparent_in(header: object) -> str | None:
    """Accepts only a W3C Trace Context value. Anything else is dropped, since it goes on into a header."""
    text = header.decode("latin-1") if isinstance(header, bytes) else header
    return text.strip() if isinstance(text, str) and _TRACEPARENT.fullmatch(text.strip()) else None


def id_as_text(value: str | bytes) -> str:
    """An AMQP id may be any bytes. One that the store could not keep as text is written in hexadecimal."""
    if isinstance(value, str) and "\0" not in value and not _IN_HEX.fullmatch(value):
        return value
    return f"\\x{(value.encode() if isinstance(value, str) else value).hex()}"


def id_as_bytes(text: str) -> bytes:
    return bytes.fromhex(found[1]) if (found := _IN_HEX.fullmatch(text)) else text.encode()


class Message(Value, frozen=True):
    queue: str
    body: bytes
    content_type: str | None = None
    message_id: str | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    user: str | None = None
    redelivered: bool = False
    is_result: bool = False
    """A result goes to the publisher's own queue, which is never declared for it."""
    traceparent: str | None = None
    has_bad_headers: bool = False
    """Its headers could not be decoded, so all its properties are missing."""
    place_in_stream: str | None = None
    """Stands in for a missing `message_id`, should the store go back and the stream be read again."""

    @property
    def is_json(self) -> bool:
        return (self.content_type or "").lower().startswith(JSON)


class JobRequest(Value, frozen=True):
    identifier: str
    fields: Fields


class Signal(Value, frozen=True):
    """News for a `<wait>` of a workflow that is under way."""

    identifier: str
    name: str
    fields: Fields
    run_id: int | None = None
    """It chooses among several runs that the Signal fits."""


@dataclass(frozen=True, slots=True)
class TimerControl:
    """A TimeoutRequest that is no firing. A missing date is today, and a missing time is now."""

    identifier: str
    is_cancel: bool
    start_date: date | None = None
    start_time: time | None = None
    interval: int = 0
    count: int = 1
    ignore_missed: bool = True
    allow_overwrite: bool = True
    fields: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Firing:
    identifier: str
    due_at: datetime


def apparent_type(body: bytes) -> str:
    """Guesses the content type of a body that a person gives without one."""
    return JSON if body.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") else XML


class Delivery(Value, frozen=True):
    """A message with what it turned out to be."""

    message: Message
    content: JobRequest | Signal | Firing | TimerControl
    parent_id: int | None = None
    """The run that yielded it, if it is the replay of a rejected Request."""
    suspected_copy_of: str | None = None
    """What an equal message without an id was kept as. This one was redelivered, and may be the same."""
