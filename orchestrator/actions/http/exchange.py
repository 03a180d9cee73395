"""One request, and its reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from json import JSONDecoder
from typing import Any, cast

from lxml import etree

from orchestrator.actions.http.media import encoding_of, fits, root_part
from orchestrator.actions.redaction import KEPT_LIMIT
from orchestrator.model.fields import exact_integer, exact_number, is_too_deep
from orchestrator.model.markup import BadXml, local_name, parse_xml
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.secrets.scrubber import MASK

REPLY_LIMIT = 16 * 1024 * 1024
# Enough bytes for all that `redact` looks at.
_SHOWN_BYTES = 8 * KEPT_LIMIT
_EXACT, _WITH_FLOATS = JSONDecoder(parse_float=exact_number, parse_int=exact_integer), JSONDecoder()
_ENVELOPES = (
    "{http://schemas.xmlsoap.org/soap/envelope/}Envelope",
    "{http://www.w3.org/2003/05/soap-envelope}Envelope",
)


class NotSent(Exception):
    """The server has read no byte of the request."""

    def __init__(self, text: str, is_unauthorised: bool = False) -> None:
        super().__init__(text)
        self.is_unauthorised = is_unauthorised


class Withheld(Exception):
    """The sender lost its right to send while it was connecting."""


class NoAnswer(Exception):
    """No complete reply came, but the request may have arrived."""


@dataclass(slots=True)
class HttpRequest:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None

    def shown(self, leaving_out: str) -> str:
        body = (self.body or b"")[:_SHOWN_BYTES].decode("utf-8", "replace")
        return f"{self.method} {self.url}\n\n{body.replace(leaving_out, '', 1)}".rstrip()


@dataclass(slots=True)
class Reply:
    status: int
    phrase: str
    headers: Mapping[str, str]
    body: bytes
    _named_encoding: str | None = None
    """The encoding that the reply names: None until it is looked up, and empty if the reply names none."""
    _root_tag: str | None = None
    """The root element's tag, with the namespace that `xml` removes."""
    _soap_body: etree._Element | None = None
    _parsed: dict[JSONDecoder | None, Any] = field(default_factory=dict)
    """Parsed bodies. `cached_property` has one lock for all replies, so a large reply would block the event loop."""

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.phrase}".rstrip()

    @property
    def is_redirect(self) -> bool:
        return 300 <= self.status < 400

    @property
    def is_empty(self) -> bool:
        return not self.body.strip()

    @property
    def is_envelope(self) -> bool:
        """Whether the reply is a whole SOAP 1.1 or 1.2 message."""
        return self.soap_body is not None and self._root_tag in _ENVELOPES

    @property
    def soap_body(self) -> etree._Element | None:
        return None if self.xml is None else self._soap_body

    @property
    def charset(self) -> str:
        return self._encoding or "utf-8"

    @property
    def _encoding(self) -> str | None:
        if self._named_encoding is None:
            self._named_encoding = encoding_of(self.body, self.headers.get("Content-Type", "")) or ""
        return self._named_encoding or None

    @property
    def text(self) -> str:
        return self.body.decode(self.charset, "replace")

    @property
    def has_undecodable_bytes(self) -> bool:
        """Whether the body has bytes that its encoding cannot decode. `text` has U+FFFD in their place."""
        document, content_type = root_part(self.body, self.headers.get("Content-Type", ""))
        return not fits(document, encoding_of(document, content_type) or "utf-8")

    def header_values(self, name: str) -> list[str]:
        return [value for each, value in self.headers.items() if each.lower() == name.lower()]

    @property
    def json(self) -> Any:
        """The body as JSON, with every digit of its numbers. None if the body is not JSON."""
        return self._json(_EXACT)

    @property
    def json_to_compare(self) -> Any:
        """The body as JSON with floats, which can be compared with JMESPath's literals."""
        return self._json(_WITH_FLOATS)

    @property
    def xml(self) -> etree._Element | None:
        """The document without its namespaces, so that an XPath needs no prefixes. None if it is not XML."""
        if None not in self._parsed:
            self._parsed[None] = self._xml()
        root: etree._Element | None = self._parsed[None]
        return root

    def parse(self) -> None:
        """Parses the body now, so that the first queries do not have to."""
        is_json = self.body[:100].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{["
        _ = (self.json, self.json_to_compare) if is_json else self.xml

    def _json(self, decoder: JSONDecoder) -> Any:
        if decoder not in self._parsed:
            document = self.text
            try:
                found = decoder.decode(document)
            except (ValueError, ArithmeticError, RecursionError):
                found = None
            self._parsed[decoder] = None if is_too_deep(document, found) else found
        return self._parsed[decoder]

    def _xml(self) -> etree._Element | None:
        document, content_type = root_part(self.body, self.headers.get("Content-Type", ""))
        try:
            root = parse_xml(document, self._encoding if document is self.body else encoding_of(document, content_type))
        except BadXml:
            return None
        self._root_tag = str(root.tag)
        for element in root.iter(etree.Element):
            if (tag := cast(str, element.tag))[0] == "{":
                element.tag = tag.rpartition("}")[2]
            for name, value in element.items():
                if name.startswith("{"):
                    element.attrib.pop(name)
                    element.set(local_name(name), element.get(local_name(name), value))
        # Every reply to SOAP comes here, and `find` is several times slower.
        self._soap_body = next((each for each in root if each.tag == "Body"), None)
        may_refer = b"href=" in document or b"\0" in document
        return root if not may_refer or _follow_references(root) else None


def _follow_references(root: etree._Element) -> bool:
    """Resolves SOAP encoding's `href` references to values elsewhere in the body. A structure moves to its first use.

    Returns False if the copies would be larger than a reply may be.
    """
    room = REPLY_LIMIT
    targets = {f"#{each.get('id')}": each for each in root.iterfind("Body/*[@id]")}
    for element in root.findall(".//*[@href]"):
        target = targets.get(element.get("href", ""))
        if target is not None and target is not element and target not in element.iterancestors():
            if (room := room - len(text := target.text or "")) < 0:
                return False
            element.text = text or None
            element.extend(list(target))
    return True


@dataclass(slots=True)
class Exchange:
    """One call's request and reply. If there is no objection, the server accepted the call."""

    request: str | None = None
    reply: Reply | None = None
    objection: Outcome | None = None
    passing_secrets: Sequence[str] = ()
    """Secrets that may differ in every call, and would fill the scrubber: a password's digest, and cookies."""

    @property
    def is_unauthorised(self) -> bool:
        """Whether the server refused the credentials. A proxy's refusal says nothing about the login."""
        return self.status not in (None, 407) and bool(
            self.objection and self.objection.fault is EndpointFault.UNAUTHORISED
        )

    @property
    def status(self) -> int | None:
        return self.reply.status if self.reply else None

    @property
    def reply_text(self) -> str | None:
        return self.masked(self.reply.body[:_SHOWN_BYTES].decode(self.reply.charset, "replace")) if self.reply else None

    def masked(self, text: str) -> str:
        for secret in self.passing_secrets:
            text = text.replace(secret, MASK)
        return text
