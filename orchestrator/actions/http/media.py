"""What a reply's Content-Type says about its body: the encoding, and the part that holds the document."""

import codecs
import json
from email.message import Message
from email.parser import BytesParser
from email.utils import collapse_rfc2231_value
from functools import lru_cache

_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE)


def encoding_of(body: bytes, content_type: str) -> str | None:
    """A BOM outranks the charset (RFC 7303), and JSON has no charset (RFC 8259). None if nothing names an encoding."""
    is_json, charset = _label(content_type)
    return json.detect_encoding(body) if is_json or body.startswith(_BOMS) else charset


@lru_cache(maxsize=256)
def _label(content_type: str) -> tuple[bool, str | None]:
    """Whether the type is JSON, and its charset if Python knows that."""
    headers = Message()
    headers["Content-Type"] = content_type
    is_json = headers.get_content_subtype().rpartition("+")[2] == "json"
    try:
        b"x".decode(charset := headers.get_content_charset(""), "replace")
    except (LookupError, ValueError):
        return is_json, None
    return is_json, charset


def root_part(body: bytes, content_type: str) -> tuple[bytes, str]:
    """The document and its own Content-Type. A server with MTOM switched on wraps every envelope in a MIME message.

    The root is the part that `start` names, or else the first (RFC 2387).
    """
    if not content_type.lower().startswith("multipart/"):
        return body, content_type
    message = BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace") + body)
    start = _bare(collapse_rfc2231_value(message.get_param("start", "")))
    for part in message.walk():
        is_root = not start or _bare(str(part.get("Content-ID", ""))) == start
        if is_root and isinstance(content := part.get_payload(decode=True), bytes):
            return content, str(part.get("Content-Type", ""))
    return b"", ""


def _bare(content_id: str) -> str:
    return content_id.strip().strip("<>")
