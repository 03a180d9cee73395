"""The HTTP client on the wire, against servers that answer byte for byte as a test tells them."""

import asyncio
import gzip
import socket
import zlib
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import pytest
import uvloop

from orchestrator.actions.http.client import HttpClient
from orchestrator.actions.http.connecting import Route
from orchestrator.actions.http.exchange import REPLY_LIMIT, HttpRequest, NoAnswer, NotSent, Withheld

OK = b"HTTP/1.1 200 Fine\r\nContent-Length: 2\r\n\r\nok"
LARGE = bytes(32 * 1024 * 1024)


class Wire:
    """A server that reads the head of each request and answers at once."""

    def __init__(self, answer, hangs_up):
        self.heads, self.connections, self.bytes_read = [], [], 0
        self.client = HttpClient()
        self._answer, self._hangs_up = answer, hangs_up

    async def handle(self, reader, writer):
        self.connections.append(asyncio.current_task())
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                self.bytes_read += len(data)
                if b" HTTP/1.1\r\n" not in data:
                    continue
                self.heads.append(data.partition(b"\r\n\r\n")[0].decode().split("\r\n"))
                writer.write(self._answer)
                self.writer = writer
                if self._hangs_up:
                    break
        writer.close()

    def send(self, method="POST", path="/", headers=None, body=None, seconds=30, may_send=lambda: True):
        request = HttpRequest(method, self.url + path, headers or {}, body)
        return self.client.send(request, Route(timedelta(seconds=seconds)), may_send)


@asynccontextmanager
async def wire(answer=OK, hangs_up=False):
    found = Wire(answer, hangs_up)
    async with await asyncio.start_server(found.handle, "127.0.0.1", 0) as server:
        found.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield found
        finally:
            await found.client.close()
            await asyncio.sleep(0.01)
            await asyncio.gather(*found.connections)


def exchange(answer=OK, hangs_up=False, times=1, **request):
    async def talk():
        async with wire(answer, hangs_up) as server:
            return server, [await server.send(**request) for _ in range(times)][-1]

    return uvloop.run(talk())


def zipped(body):
    return b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


@pytest.mark.parametrize(
    ("answer", "hangs_up"),
    [
        (OK, False),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + OK, False),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n", False),
        (zipped(gzip.compress(b"ok", mtime=0)), False),
        (OK.replace(b"\r\n", b"\r\nSet-Cookie: " + b"x" * 20_000 + b"\r\n", 1), False),
        (zipped(gzip.compress(b"ok", mtime=0)[:-8]), False),
        (zipped(gzip.compress(b"o", mtime=0) + gzip.compress(b"k", mtime=0)), False),
        (zipped(zlib.compress(b"ok", wbits=-15)).replace(b"gzip", b"deflate"), False),
        (b"HTTP/1.0 200 OK\r\n\r\nok", True),
        (b"HTTP/1.1 200\nConnection: close\nContent-Length: 2\n\nok", True),
    ],
    ids=[
        "counted",
        "after interim answers",
        "chunked",
        "gzip",
        "a large cookie",
        "gzip with no end",
        "two members",
        "bare deflate",
        "until the close",
        "bare line feeds",
    ],
)
def test_every_framing_gives_the_same_reply_and_only_a_connection_that_stays_open_is_used_again(answer, hangs_up):
    server, reply = exchange(answer, hangs_up, times=2)
    assert (reply.status, reply.body, len(server.heads), len(server.connections)) == (200, b"ok", 2, 1 + hangs_up)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"", "connection was lost"),
        (OK[:-1], "connection was lost"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n", "connection was lost"),
        (OK[:-1].replace(b"Length:", b"Length :"), "connection was lost"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n", "was lost"),
        (zipped(b"ok").replace(b"gzip", b"br"), "compressed with br"),
        (zipped(b"not gzip"), "cannot be unpacked"),
        (b"SSH-2.0 SSLV3_ALERT_BAD_CERTIFICATE\r\n", "not HTTP"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 100_000 + b"\r\n\r\n", "one over 64 KiB"),
        (zipped(gzip.compress(bytes(REPLY_LIMIT + 1), mtime=0)), "cut off at 16 MiB"),
    ],
    ids=[
        "nothing",
        "short",
        "no last chunk",
        "a space in a name",
        "two codings",
        "brotli",
        "bad gzip",
        "another protocol",
        "a long header",
        "too much inflated",
    ],
)
def test_a_part_of_an_answer_is_no_answer(answer, said):
    with pytest.raises(NoAnswer, match=said):
        exchange(answer, hangs_up=True, method="PUT")


@pytest.mark.parametrize(
    ("request_", "line", "length"),
    [
        ({"method": "GET", "path": ""}, "GET / HTTP/1.1", None),
        ({"method": "GET", "path": "?a=%2F"}, "GET /?a=%2F HTTP/1.1", None),
        ({"path": "//a/%2E%2E/http://b/"}, "POST //a/%2E%2E/http://b/ HTTP/1.1", "0"),
        ({"method": "DELETE", "body": "é".encode()}, "DELETE / HTTP/1.1", "2"),
    ],
)
def test_the_target_and_the_length_are_sent_as_given(request_, line, length):
    first, *headers = exchange(**request_)[0].heads[0]
    assert (first, dict(each.split(": ") for each in headers).get("Content-Length")) == (line, length)


def test_a_header_replaces_the_usual_one_of_its_name():
    head = exchange(headers={"host": "jobs.example.com", "ACCEPT": "text/xml"})[0].heads[0]
    found = [each.lower() for each in head if each.lower().startswith(("host:", "accept:"))]
    assert found == ["host: jobs.example.com", "accept: text/xml"]


def test_a_line_break_in_a_header_is_never_sent():
    with pytest.raises(ValueError, match=r"(?i)header"):
        exchange(headers={"X": "a\r\nY: b"})


@pytest.mark.parametrize("size", [30_000, len(LARGE)])
def test_an_answer_that_comes_before_the_whole_request_counts_and_ends_its_connection(size):
    server, reply = exchange(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n", times=2, body=LARGE[:size])
    assert (reply.status, len(server.connections)) == (413, 2)


def test_a_server_that_agrees_before_it_has_read_the_request_gets_all_of_it():
    assert exchange(body=LARGE)[0].bytes_read > len(LARGE)


@pytest.mark.parametrize("size", [30_000, len(LARGE)])
def test_a_request_that_has_timed_out_is_not_completed_later(size):
    async def give_up(port):
        client, request = HttpClient(), HttpRequest("POST", f"http://127.0.0.1:{port}/", {}, LARGE[:size])
        with pytest.raises(NoAnswer, match="within 1 s"):
            await client.send(request, Route(timedelta(seconds=1)))
        await client.close()

    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        uvloop.run(give_up(listener.getsockname()[1]))
        received = 0
        with listener.accept()[0] as connection, suppress(ConnectionResetError):
            while data := connection.recv(1 << 16):
                received += len(data)
    assert received < 30_000


def test_what_a_server_says_unasked_is_not_taken_for_the_next_answer():
    async def talk():
        async with wire() as server:
            await server.send()
            server.writer.write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
            await asyncio.sleep(0.05)
            with suppress(NotSent):
                return (await server.send()).status, len(server.heads)
            return None, len(server.heads)

    # The second is for a machine so slow that the connection has become too old to use.
    assert uvloop.run(talk()) in [(None, 1), (200, 2)]


def test_the_right_to_send_is_checked_once_the_connection_stands():
    async def talk():
        async with wire() as server:
            with pytest.raises(Withheld):
                await server.send(may_send=lambda: False)
        return len(server.connections), server.heads

    assert uvloop.run(talk()) == (1, [])


def test_a_connection_that_got_421_is_not_used_again():
    server, reply = exchange(b"HTTP/1.1 421 Misdirected Request\r\nContent-Length: 0\r\n\r\n", times=2, method="GET")
    assert (reply.status, len(server.connections)) == (421, 2)


def test_a_server_that_agrees_and_stops_writing_before_it_has_read_the_request_gets_all_of_it():
    async def talk():
        read = asyncio.get_running_loop().create_future()

        async def handle(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(OK)
            writer.write_eof()
            await asyncio.sleep(0.2)
            read.set_result(len(await reader.read()))
            writer.close()

        async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
            request = HttpRequest("POST", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", {}, LARGE)
            await (client := HttpClient()).send(request, Route(timedelta(seconds=30)))
            await client.close()
            return await asyncio.wait_for(read, 30)

    assert uvloop.run(talk()) == len(LARGE)


@pytest.mark.parametrize("pause", [0, 0.05])
def test_a_connection_that_is_opened_early_sends_nothing_and_carries_the_next_request(pause):
    async def talk():
        async with wire() as server:
            for _ in range(2):
                server.client.connect_early(server.url, Route(timedelta(seconds=30)))
            await asyncio.sleep(pause)
            assert server.bytes_read == 0
            return (await server.send()).body, len(server.connections)

    assert uvloop.run(talk()) == (b"ok", 1)


def test_an_early_answer_does_not_count_if_the_server_never_reads_the_request():
    async def talk():
        async def handle(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(OK)
            writer.write_eof()
            await done.wait()
            writer.close()

        done = asyncio.Event()
        async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
            request = HttpRequest("POST", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", {}, LARGE)
            with pytest.raises(NoAnswer, match="within 1 s"):
                await (client := HttpClient()).send(request, Route(timedelta(seconds=1)))
            done.set()
            await client.close()

    uvloop.run(talk())
