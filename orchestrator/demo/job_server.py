"""A simulated job server: SPSS over SOAP, and any REST job. It says what it receives."""

import asyncio
import re
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count

from aiohttp import web
from lxml import etree

from orchestrator.model.markup import BadXml, local_name, parse_xml

_ENVELOPE = '<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>{}</e:Body></e:Envelope>'
_SPSS = 'xmlns="http://xml.spss.com/prms/remote"'


class JobServer:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._numbers = count(1001)
        self._endings: dict[str, tuple[float, dict[str, str]]] = {}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Yields its URL, on a free port of the loopback address."""
        app = web.Application()
        app.router.add_post("/process/services/ProcessManagement", self._soap)
        app.router.add_post("/batch/jobs", self._batch_job)
        app.router.add_get("/batch/jobs/{number}", self._batch_status)
        app.router.add_post("/warehouse/loads", self._load)
        app.router.add_post("/plant/datasets", self._prepare_data)
        app.router.add_get("/plant/datasets/{dataset}/evaluation", self._evaluation)
        app.router.add_delete("/plant/datasets/{dataset}", self._rest)
        app.router.add_post("/{path:.*}", self._rest)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _soap(self, request: web.Request) -> web.Response:
        try:
            call = parse_xml(await request.read()).find("{*}Body/*")
        except BadXml:
            call = None
        operation = None if call is None else local_name(call.tag)
        if call is not None and operation == "submitJobWithOptions":
            answer = f"<executionID>{self._start_spss_job(call)}</executionID>"
        elif operation == "getExecutionDetails":
            answer = "<executionState>ENDED</executionState><executionSuccess>true</executionSuccess>"
        else:
            fault = "<e:Fault><faultcode>e:Client</faultcode><faultstring>unknown operation</faultstring></e:Fault>"
            return web.Response(status=500, text=_ENVELOPE.format(fault), content_type="text/xml")
        content = f"<{operation}Response {_SPSS}>{answer}</{operation}Response>"
        return web.Response(text=_ENVELOPE.format(content), content_type="text/xml")

    def _start_spss_job(self, call: etree._Element) -> int:
        number = next(self._numbers)
        entries = call.iter("{*}jobParameterValue")
        values = " ".join(f"{each.findtext('{*}name')}={each.findtext('{*}value')}" for each in entries)
        self._say(f"job server: SOAP job {number}: {call.findtext('{*}jobLocationURI')} {values}")
        return number

    async def _batch_job(self, request: web.Request) -> web.Response:
        """Each takes a few seconds. LOAD_PRICES fails until it is retried."""
        job, number = await request.json(), str(next(self._numbers))
        is_broken = (job["job"], job["rerun"]) == ("LOAD_PRICES", "0")
        ending = {"state": "ERROR", "message": "tablespace PRICES is full"} if is_broken else {"state": "DONE"}
        self._endings[number] = time.monotonic() + 2 + zlib.crc32(job["job"].encode()) % 9, ending
        return web.json_response({"id": number}, status=202)

    async def _batch_status(self, request: web.Request) -> web.Response:
        ends_at, ending = self._endings.get(request.match_info["number"], (0, {"state": "DONE"}))
        return web.json_response(ending if ends_at <= time.monotonic() else {"state": "RUNNING"})

    async def _load(self, request: web.Request) -> web.Response:
        await asyncio.sleep(1)
        return web.json_response({"rows": zlib.crc32(await request.read()) % 5000})

    async def _prepare_data(self, request: web.Request) -> web.Response:
        """The id names the line, so that a demo that is started again can still evaluate it."""
        line = re.sub(r"\W+", "-", str((await request.json())["line"]))
        dataset = f"{line}-{next(self._numbers)}"
        self._say(f"job server: prepared the data set {dataset}")
        return web.json_response({"id": dataset}, status=201)

    async def _evaluation(self, request: web.Request) -> web.Response:
        """Only the paint shop's new model is worse than its last."""
        dataset = request.match_info["dataset"]
        accuracy = 0.87 if dataset.startswith("paint-shop-") else 0.93
        return web.json_response({"model": f"health-{dataset}", "accuracy": accuracy, "lastAccuracy": 0.91})

    async def _rest(self, request: web.Request) -> web.Response:
        number = next(self._numbers)
        self._say(f"job server: REST job {number}: {request.method} {request.path_qs} {await request.text()}")
        return web.json_response({"jobId": str(number)}, status=202)
