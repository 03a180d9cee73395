"""Reads Requests, Signals and TimeoutRequests, and writes firings."""

import json
import re
import zlib
from datetime import UTC, datetime
from typing import Any, NoReturn
from xml.sax.saxutils import escape
from zoneinfo import ZoneInfo

from lxml import etree

from orchestrator.messaging.timer_control import read_control
from orchestrator.model.fields import Fields, exact_integer, exact_number, is_deeper_than, to_json
from orchestrator.model.markup import BadXml, is_nil, local_name, own_attributes, parse_xml, value_of
from orchestrator.model.messages import BODY_LIMIT, JSON, XML, Firing, JobRequest, Message, Signal, TimerControl
from orchestrator.model.problems import Refusal, nearest, quoted

DEPTH_LIMIT = 64
_TOO_DEEP = f"the fields are nested more than {DEPTH_LIMIT} deep"
_FIRING_ID = re.compile(r"(.+)@([12]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")


def read_message(message: Message) -> JobRequest | Signal | Firing | TimerControl:
    if message.has_bad_headers:
        raise Refusal("its AMQP headers are nested more than 32 deep, so none of its properties could be read")
    if len(message.body) > BODY_LIMIT:
        raise Refusal(f"the body has {len(message.body):,} bytes; the limit is {BODY_LIMIT >> 20} MiB")
    kind, fields = _json_message(message.body) if message.is_json else _xml_fields(message.body)
    identifier = _take_text(kind, fields, "Identifier")
    if kind == "Signal":
        return _signal(identifier, fields)
    return JobRequest(identifier, fields) if kind == "Request" else _firing(identifier, fields, message.message_id)


def firing_id(firing: Firing) -> str:
    return f"{firing.identifier}@{firing.due_at.astimezone(UTC).isoformat()[:19]}Z"


def firing_named_by(message_id: str | None) -> Firing | None:
    if not (marked := _FIRING_ID.fullmatch(message_id or "")):
        return None
    try:
        return Firing(marked[1], datetime.fromisoformat(marked[2]))
    except ValueError:
        return None


def firing_message(firing: Firing, queue: str, zone: ZoneInfo, stored_fields: str | None = None) -> Message:
    """`stored_fields` is the XML of a timer that a TimeoutRequest has set, whose ids differ from a scheduler's."""
    local = firing.due_at.astimezone(zone).isoformat()
    body = (
        f"<TimeoutRequest><Action>SET</Action><Identifier>{escape(firing.identifier)}</Identifier>"
        f"<StartDate>{local[:10]}</StartDate><StartTime>{local[11:19]}</StartTime><Interval>0</Interval><Count>1</Count>"
        f"<IgnoreMissed>TRUE</IgnoreMissed><AllowOverwrite>TRUE</AllowOverwrite>{stored_fields or ''}</TimeoutRequest>"
    )
    mark = "" if stored_fields is None else f"/{zlib.crc32(stored_fields.encode()):08x}"
    return Message(queue, body.encode(), XML, firing_id(firing) + mark)


def _firing(identifier: str, fields: Fields, message_id: str | None) -> Firing | TimerControl:
    marked = _FIRING_ID.fullmatch(message_id or "")
    if not marked or marked[1] != identifier or str(fields.get("Action")).upper() != "SET":
        return read_control(identifier, fields)
    try:
        return Firing(identifier, datetime.fromisoformat(marked[2]))
    except ValueError:
        raise Refusal(f"the message_id ends in {marked[2]}, which is no instant") from None


def _signal(identifier: str, fields: Fields) -> Signal:
    name, run = _take_text("Signal", fields, "Name"), fields.pop("RunId", None)
    if run is not None and not re.fullmatch(r"[1-9][0-9]{0,14}", str(run).strip()):
        raise Refusal(f"the Signal has {quoted(str(run))} as its RunId; it must be the number of a run")
    return Signal(identifier, name, fields, run and int(run))


def _take_text(kind: str, fields: Fields, name: str) -> str:
    value = fields.pop(name, None)
    if isinstance(value, list):
        raise Refusal(f"the {kind} has more than one {name}")
    if isinstance(value, dict):
        value = value.get("#text")
    if not isinstance(value, str | int) or not str(value).strip():
        close = nearest(name, fields)
        raise Refusal(f"the {kind} has no {name}{f'; it has {quoted(close)}, a misspelling?' if close else ''}")
    return str(value).strip()


def _json_message(body: bytes) -> tuple[str, Fields]:
    """JSON has no root element, so a Signal is wrapped in one: `{"Signal": {...}}`. No Request looks like that."""
    fields = json_fields(body)
    if len(fields) == 1:
        [(name, inner)] = fields.items()
        if name.lower() == "signal" and isinstance(inner, dict):
            return "Signal", inner
    return "Request", fields


def _xml_fields(body: bytes) -> tuple[str, Fields]:
    try:
        root = parse_xml(body)
    except BadXml as error:
        if body.lstrip().startswith(b"{"):
            raise Refusal(f"the body looks like JSON; send it with the content type {JSON}") from None
        raise Refusal(f"line {error.line}: {error}") from None
    kind = local_name(root.tag)
    if kind not in ("Request", "Signal", "TimeoutRequest"):
        raise Refusal(f"the root element is {quoted(kind)}; it must be Request, Signal or TimeoutRequest")
    return kind, _children(root, 1)


def _children(parent: etree._Element, depth: int) -> Fields:
    if depth > DEPTH_LIMIT:
        raise Refusal(_TOO_DEEP)
    fields: Fields = {f"@{name}": value for name, value in own_attributes(parent).items()} if parent.keys() else {}
    if text := value_of(parent):
        fields["#text"] = text
    for element in parent:
        if (stray := text or element.tail) and stray.strip():
            raise Refusal(f"line {element.sourceline}: the text {quoted(stray.strip())} is mixed with elements")
        name = local_name(element.tag)
        value = _value(element, depth)
        if name not in fields:
            fields[name] = value
        elif isinstance(fields[name], list):
            fields[name].append(value)
        else:
            fields[name] = [fields[name], value]
    return fields


def _value(element: etree._Element, depth: int) -> Any:
    if element.keys():
        if is_nil(element):
            return None
        if own_attributes(element):
            return _children(element, depth + 1)
    return _children(element, depth + 1) if len(element) else value_of(element)


def json_fields(body: bytes) -> Fields:
    try:
        fields = _DECODER.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
        if is_deeper_than(DEPTH_LIMIT, fields):
            raise Refusal(_TOO_DEEP)
        to_json(fields)  # Half a surrogate pair is legal JSON, but no text.
    except RecursionError:
        raise Refusal(_TOO_DEEP) from None
    except (ValueError, ArithmeticError) as error:
        raise Refusal(f"not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Refusal('a JSON Request is an object, such as {"Identifier": "WTIMER"}')
    return fields


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _no_repeats(pairs: list[tuple[str, Any]]) -> Fields:
    fields = {}
    for name, value in pairs:
        if name in fields:
            raise Refusal(f"the JSON name {quoted(name)} occurs twice; use a list for several values")
        fields[name] = value
    return fields


_DECODER = json.JSONDecoder(
    parse_float=exact_number, parse_int=exact_integer, parse_constant=_no_constant, object_pairs_hook=_no_repeats
)
