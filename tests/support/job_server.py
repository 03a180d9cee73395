"""A job server that does as a test tells it, and keeps the log that judges the product."""

import asyncio
import inspect
import json
import socket
import threading
from dataclasses import dataclass

from aiohttp import web
from lxml import etree

from tests.support.waiting import free_port


def envelope(content):
    return f'<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>{content}</e:Body></e:Envelope>'


def xml_response(content, status=200):
    return web.Response(status=status, text=envelope(f"<reply>{content}</reply>"), content_type="text/xml")


def fault(text):
    content = f"<e:Fault><faultcode>e:Server</faultcode><faultstring>{text}</faultstring></e:Fault>"
    return web.Response(status=500, text=envelope(content), content_type="text/xml")


@dataclass
class Received:
    method: str
    path: str
    """As it was on the wire, with the query."""
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def xml(self):
        return etree.fromstring(self.body)

    @property
    def spss_parameters(self):
        entries = self.xml.iter("{*}jobParameterValue")
        return {entry.findtext("{*}name"): entry.findtext("{*}value") for entry in entries}


DROP = object()
HANG = object()


class JobServer:
    """`answer` takes what was received, and gives a response, a status, something for JSON, DROP, HANG or None."""

    def __init__(self, tls=None):
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.received = []
        self.probes = []
        self.answer = self.answer_probe = lambda received: None
        self._tls = tls
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._runner = None
        self._released = asyncio.Event()

    def __enter__(self):
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start(self):
        async def start():
            app = web.Application(client_max_size=2**26)
            app.router.add_route("*", r"/{any:[\s\S]*}", self._handle)
            self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
            await self._runner.setup()
            self._listener = socket.create_server(("127.0.0.1", self.port))
            await web.SockSite(self._runner, self._listener, ssl_context=self._tls, backlog=1024).start()

        asyncio.run_coroutine_threadsafe(start(), self._loop).result()

    def stop(self):
        async def stop():
            # asyncio leaves a connection open and unread if it was accepted just as the server closed.
            self._loop.remove_reader(self._listener)
            await asyncio.sleep(0.01)
            await runner.cleanup()
            # A connection that is still in its TLS handshake is not yet the runner's.
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await asyncio.sleep(0.01)

        if runner := self._runner:
            self._runner = None
            asyncio.run_coroutine_threadsafe(stop(), self._loop).result()

    def release(self):
        """Answers what hangs."""
        self._loop.call_soon_threadsafe(self._released.set)

    def answer_in_turn(self, *answers):
        waiting = list(answers)
        self.answer = lambda received: waiting.pop(0) if waiting else None

    async def _handle(self, request):
        received = Received(request.method, request.raw_path, request.query, request.headers, await request.read())
        is_probe = request.method == "OPTIONS"
        (self.probes if is_probe else self.received).append(received)
        number = len(self.received)
        answer = (self.answer_probe if is_probe else self.answer)(received)
        answer = await answer if inspect.iscoroutine(answer) else answer
        if answer is HANG:
            await self._released.wait()
        elif answer is DROP:
            request.transport.abort()
        elif isinstance(answer, int):
            return web.Response(status=answer, text=f"status {answer}")
        elif isinstance(answer, dict | list):
            return web.json_response(answer)
        elif answer is not None:
            return answer
        return _usual_answer(received, number)


def _usual_answer(received, number):
    if b"getExecutionDetails" in received.body:
        return xml_response("<executionState>ENDED</executionState><executionSuccess>true</executionSuccess>")
    if b"Envelope" in received.body:
        return xml_response(f"<executionID>E{number}</executionID>")
    return web.json_response({"jobId": f"J{number}"})
