"""One HTTP/1.1 connection, which carries one request at a time."""

import asyncio
import socket
import struct
import zlib
from contextlib import suppress
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict

from orchestrator.actions.http.exchange import REPLY_LIMIT, NoAnswer, Reply

_HEADER_LIMIT, _MOST_HEADERS = 64 * 1024, 1000
_MOST_MEMBERS = 1000
_FLUSH_SECONDS = 30
_NOT_HTTP = f"the answer was not HTTP, or had over {_MOST_HEADERS:,} headers, or one over {_HEADER_LIMIT >> 10} KiB"


class Connection(asyncio.Protocol):
    """The methods whose names begin with `on_` are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.error: Exception | None = None
        """Why it can carry no further request."""
        self.idle_since = 0.0
        self._parser: HttpResponseParser | None = None
        self._reply: asyncio.Future[Reply] | None = None
        self._wants_body = True
        self._unparsed = 0
        self._begin_reply()

    def ask(self, request: bytes, *, wants_body: bool = True) -> "asyncio.Future[Reply]":
        """A server may answer before it has read all of a large request, so the write is not waited for."""
        if not self._parser:
            self._parser = HttpResponseParser(self)
            self._parser.set_dangerous_leniencies(
                lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
            )
        self._reply, self._wants_body = asyncio.get_running_loop().create_future(), wants_body
        self.transport.write(request)
        return self._reply

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)
        self._reply = None

    @property
    def is_writing(self) -> bool:
        return not self.transport.is_closing() and bool(self.transport.get_write_buffer_size())

    def close(self) -> None:
        """What has been written still goes out."""
        self.error = self.error or ConnectionResetError()
        if self.is_writing:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.transport.abort)
        self.transport.close()

    def abort(self, *, discards_unsent: bool = False) -> None:
        """Bytes that stay with the kernel could deliver a request after a lookup has found that it never arrived."""
        if discards_unsent and not self.transport.is_closing() and (own := self.transport.get_extra_info("socket")):
            with suppress(OSError):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.error = self.error or ConnectionResetError()
        self.transport.abort()

    def become_tunnel(self, transport: asyncio.Transport) -> None:
        self.transport, self._parser, self.error = transport, None, None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reply and self._status and not self._is_framed():
            self._end_reply()
        self.fail(exc or ConnectionResetError())
        self._parser = None

    def eof_received(self) -> bool:
        """Stays open while a server that has answered may still read the request. TLS has no such half."""
        self.error = self.error or ConnectionResetError()
        return not self._reply and self.is_writing and not self.transport.get_extra_info("sslcontext")

    def data_received(self, data: bytes) -> None:
        if not (self._reply and self._parser):
            # What a server says unasked would be mistaken for the next reply.
            self.error = self.error or ConnectionResetError()
            return
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.fail(NoAnswer(_NOT_HTTP))
        if self._unparsed > 2 * _HEADER_LIMIT:
            self.fail(NoAnswer(_NOT_HTTP))

    def on_message_begin(self) -> None:
        if not self._reply:
            self.error = ConnectionResetError()

    def on_status(self, phrase: bytes) -> None:
        self._phrase += phrase

    def on_header(self, name: bytes, value: bytes) -> None:
        self._unparsed = 0
        if len(name) + len(value) > _HEADER_LIMIT or len(self._headers) >= _MOST_HEADERS:
            self.fail(NoAnswer(_NOT_HTTP))
        elif not self._status:
            self._headers.add(
                name.strip().decode("utf-8", "surrogateescape"), value.strip().decode("utf-8", "surrogateescape")
            )

    def on_headers_complete(self) -> None:
        assert self._parser
        self._status = self._parser.get_status_code()
        if not self._wants_body and self._status >= 200:
            self.error = ConnectionResetError()  # The parser expects a body, and cannot be told otherwise.
            self._end_reply()

    def on_body(self, chunk: bytes) -> None:
        self._unparsed = 0
        self._body += chunk
        if len(self._body) > REPLY_LIMIT:
            self.fail(self._cut_off())

    def on_message_complete(self) -> None:
        if 100 <= self._status < 200 and self._status != 101:
            self._begin_reply()
            return
        if not (self._parser and self._parser.should_keep_alive()):
            self.error = ConnectionResetError()
        self._end_reply()

    def _codings(self, header: str) -> list[str]:
        return ",".join(self._headers.getall(header, ())).lower().replace(" ", "").split(",")

    def _is_framed(self) -> bool:
        """Whether the reply says where it ends. Otherwise the end of the connection does."""
        return "Content-Length" in self._headers or self._codings("Transfer-Encoding")[-1] == "chunked"

    def _begin_reply(self) -> None:
        self._status, self._phrase, self._body = 0, b"", bytearray()
        self._headers: CIMultiDict[str] = CIMultiDict()

    def _end_reply(self) -> None:
        body = bytes(self._body)
        if body and "Content-Encoding" in self._headers:
            body = self._decoded(body)
        if self._reply and not self._reply.done():
            phrase = self._phrase.decode("utf-8", "surrogateescape")
            self._reply.set_result(Reply(self._status, phrase, self._headers, body))
        self._reply, self._unparsed = None, 0
        self._begin_reply()

    def _decoded(self, body: bytes) -> bytes:
        codings = set(self._codings("Content-Encoding"))
        if unasked := codings & {"br", "zstd"}:
            self.fail(
                NoAnswer(
                    f"the answer (HTTP {self._status}) is compressed with {unasked.pop()}, which was not asked for"
                )
            )
        try:
            body = _unpacked(body, is_whole=self._is_framed()) if codings & {"gzip", "deflate"} else body
        except zlib.error:
            self.fail(NoAnswer(f"the answer (HTTP {self._status}) cannot be unpacked"))
        if len(body) > REPLY_LIMIT:
            self.fail(self._cut_off())
        return body

    def _cut_off(self) -> NoAnswer:
        return NoAnswer(f"the answer (HTTP {self._status}) was cut off at {REPLY_LIMIT >> 20} MiB")


def _unpacked(packed: bytes, *, is_whole: bool) -> bytes:
    """Stops just past the limit. Some servers leave out the header or the end, or send several members."""
    has_header = packed[:2] == b"\x1f\x8b" or packed[0] & 0x0F == zlib.DEFLATED
    body = bytearray()
    for _ in range(_MOST_MEMBERS):
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        body += inflater.decompress(packed, REPLY_LIMIT + 1 - len(body))
        if len(body) > REPLY_LIMIT or (inflater.eof and not (packed := inflater.unused_data).strip(b"\0")):
            return bytes(body)
        if not inflater.eof:
            if is_whole and body:
                return bytes(body)
            break
    raise zlib.error
