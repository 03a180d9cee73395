"""What a reply's Content-Type says about its body: the encoding, and the part that holds the document."""

import codecs
import json
import re
from email.message import Message
from email.parser import BytesParser
from email.utils import collapse_rfc2231_value
from functools import lru_cache
from urllib.parse import unquote

_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE)
_DECLARATION = re.compile(rb"""\s*<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([A-Za-z][\w.-]{0,40})""")
# Servers name these encodings by default, and any bytes fit them. Real text in them is hardly ever valid UTF-8.
_WESTERN = ("iso8859-1", "cp1252")


def encoding_of(body: bytes, content_type: str) -> str | None:
    """A BOM outranks the charset (RFC 7303), and JSON has no charset (RFC 8259). None if nothing names an encoding.

    Where the bytes contradict the encoding that ranks first, the next that they fit is taken.
    """
    if body.startswith(_BOMS):
        return json.detect_encoding(body)
    is_json, charset = _label(content_type)
    declared = _known(match[1].decode()) if (match := _DECLARATION.match(body)) else None
    if declared and declared.startswith(("utf-16", "utf-32")):
        declared = "utf-8"  # The declaration was readable as ASCII, so it is wrong.
    if is_json:
        ranked = [json.detect_encoding(body), charset]
    elif declared == "utf-8" and charset in _WESTERN:
        ranked = [declared, charset]
    else:
        ranked = [charset, declared]
    if not (named := [each for each in ranked if each]):
        return None
    return next((each for each in (*named, "utf-8") if fits(body, each)), named[0])


def fits(body: bytes, encoding: str) -> bool:
    try:
        body.decode(encoding)
    except UnicodeError:
        return False
    return True


@lru_cache(maxsize=256)
def _label(content_type: str) -> tuple[bool, str | None]:
    """Whether the type is JSON, and its charset if Python knows that."""
    headers = Message()
    headers["Content-Type"] = content_type
    return headers.get_content_subtype().rpartition("+")[2] == "json", _known(headers.get_content_charset(""))


def _known(charset: str) -> str | None:
    """Python's name for the charset, or None if it is not a known text encoding."""
    try:
        b"x".decode(charset, "replace")
    except (LookupError, ValueError):
        return None
    return codecs.lookup(charset).name


def root_part(body: bytes, content_type: str) -> tuple[bytes, str]:
    """The document and its own Content-Type. A server with MTOM switched on wraps every envelope in a MIME message.

    The root is the part that `start` names, or else the first (RFC 2387). Some servers give every part but
    the root a Content-ID, whatever their `start` says.
    """
    if not content_type.lower().startswith("multipart/"):
        return body, content_type
    message = BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace") + body)
    start = _bare(collapse_rfc2231_value(message.get_param("start", "")))
    parts = [part for part in message.walk() if not part.is_multipart()]
    named = next((part for part in message.walk() if _bare(str(part.get("Content-ID", ""))) == start), None)
    if start and named is not None:
        parts = [part for part in named.walk() if not part.is_multipart()]
    elif start and [part for part in parts if "Content-ID" not in part] != parts[:1]:
        return b"", ""
    if parts and isinstance(content := parts[0].get_payload(decode=True), bytes):
        return content, str(parts[0].get("Content-Type", ""))
    return b"", ""


def _bare(content_id: str) -> str:
    """A Content-ID without its angle brackets, and without the `cid:` of its URL form (RFC 2392)."""
    return unquote(re.sub(r"(?i)^cid:", "", content_id.strip().strip("<>"))).strip("<>")
