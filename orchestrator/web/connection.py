"""A client's connection to the node's HTTP server."""

import asyncio

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CONNECTION_LIMIT = 256
HEAD_SECONDS = 20
_LARGEST_HEAD = 128 * 1024


class Connection(HttpToolsProtocol):
    """It is closed when idle or slow, so that clients cannot use up the jobs' file descriptors."""

    _deadline: asyncio.TimerHandle | None = None
    _idle_since = 0.0
    _unanswered = 0
    _refusal: str | None = None
    _head_bytes = 0
    """How much has come since the parser last passed on a whole head or a part of a body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > CONNECTION_LIMIT:
            idle = (each for each in self.connections if isinstance(each, Connection) and each._is_idle())
            next((each for each in idle if each is not self), self).transport.abort()
        self._idle_since = self.loop.time()
        self._end_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._deadline:
            self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        if self._refusal:
            return
        super().data_received(b"")  # That only stops the timer of an idle connection.
        self._head_bytes += len(data)
        try:
            while data:
                try:
                    self.parser.feed_data(data)
                    break
                except HttpParserUpgrade as upgrade:
                    data = self._without_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self._refusal = "Invalid HTTP request received."
        if self._head_bytes > _LARGEST_HEAD:
            self._refusal = "The request's head is too large."
        self._refuse_in_turn()

    def _refuse_in_turn(self) -> None:
        """Earlier requests get their own answers first. A caller that took the 400 for one would send it again."""
        if self._refusal and self._unanswered <= 0 and not self.transport.is_closing():
            self.send_400_response(self._refusal)

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Java's client offers HTTP/2 in its first request, whose body the parser would then leave out."""
        if (method := self.parser.get_method()) == b"CONNECT":
            raise HttpParserError
        headers = [b"%b: %b" % each for each in self.headers if each[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"\r\n".join([b"%b %b HTTP/1.1" % (method, self.url), *headers, b"", rest])

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._unanswered += 1
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        self._refuse_in_turn()
        super().on_response_complete()
        self._idle_since = self.loop.time()

    def _is_idle(self) -> bool:
        return not self.transport.is_closing() and (self.cycle is None or self.cycle.response_complete)

    def _end_if_idle(self) -> None:
        left = self._idle_since + HEAD_SECONDS - self.loop.time() if self._is_idle() else HEAD_SECONDS
        if left > 0:
            self._deadline = self.loop.call_later(left, self._end_if_idle)
        else:
            self.transport.abort()
