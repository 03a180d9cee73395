"""One request, and its reply."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from email.parser import BytesParser
from functools import cached_property
from typing import Any

from lxml import etree

from orchestrator.model.markup import BadXml, local_name, parse_xml

KEPT_LIMIT = 64 * 1024


class NotSent(Exception):
    """No byte of the request left."""


class NoAnswer(Exception):
    """The request may have arrived."""


@dataclass(slots=True)
class HttpRequest:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None

    def kept(self) -> str:
        return f"{self.method} {self.url}\n\n{_kept(self.body or b'', 'utf-8')}".rstrip()


@dataclass
class Reply:
    status: int
    phrase: str
    headers: Mapping[str, str]
    body: bytes
    charset: str = "utf-8"

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.phrase[:80]}".rstrip()

    @property
    def text(self) -> str:
        return self.body.decode(self.charset, "replace")

    def kept(self) -> str:
        return _kept(self.body, self.charset)

    @cached_property
    def json(self) -> Any:
        """None if it is not JSON."""
        try:
            return json.loads(self.text.removeprefix("\ufeff"), parse_float=Decimal)
        except (ValueError, ArithmeticError, RecursionError):
            return None

    @cached_property
    def xml(self) -> etree._Element | None:
        """The document without its namespaces, so that an XPath needs no prefixes. None if it is not XML."""
        try:
            root = parse_xml(self._main_part().lstrip())
        except BadXml:
            return None
        for element in root.iter(etree.Element):
            element.tag = local_name(element.tag)
            for name, value in element.items():
                if name.startswith("{"):
                    element.attrib.pop(name)
                    element.set(local_name(name), element.get(local_name(name), value))
        return root

    def _main_part(self) -> bytes:
        """A server with MTOM switched on wraps every envelope in a MIME message."""
        content_type = self.headers.get("Content-Type", "")
        if not content_type.lower().startswith("multipart/"):
            return self.body
        head = f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace")
        parts = (part.get_payload(decode=True) for part in BytesParser().parsebytes(head + self.body).walk())
        return next((part for part in parts if isinstance(part, bytes)), b"")


def _kept(body: bytes, charset: str) -> str:
    text = body[:KEPT_LIMIT].decode(charset, "replace")
    return text if len(body) <= KEPT_LIMIT else f"{text}\n[cut: {len(body):,} bytes in all]"
