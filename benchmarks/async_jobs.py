"""The jobs on FastStream or on bare aio-pika, with aiohttp and uvloop, in one process for each core."""

import asyncio
import multiprocessing
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from types import SimpleNamespace

import aiohttp
import uvloop
import zeep
from lxml import etree

from benchmarks.by_hand import BINDING, arguments_of, parameters_of
from orchestrator.bundled import SCHEMAS

_PREFETCH = 128
_OPERATION = "submitJobWithOptions"
Job = Callable[[bytes], Awaitable[None]]


def _job(session: aiohttp.ClientSession) -> Job:
    server, client = os.environ["JOB_SERVER"], zeep.Client(str(SCHEMAS / "spss.wsdl"))
    service, binding = client.create_service(BINDING, f"{server}/soap"), client.wsdl.bindings[BINDING]

    async def perform(body: bytes) -> None:
        if b">rest<" in body:
            async with session.post(f"{server}/jobs", json=parameters_of(body)) as reply:
                assert (await reply.json())["jobId"]
            return
        envelope = etree.tostring(client.create_message(service, _OPERATION, *arguments_of(body)))
        async with session.post(f"{server}/soap", data=envelope, headers={"Content-Type": "text/xml"}) as reply:
            answer = SimpleNamespace(status_code=reply.status, content=await reply.read(), headers=reply.headers)
        assert binding.process_reply(client, binding.get(_OPERATION), answer)

    return perform


async def _on_faststream(perform: Job) -> None:
    from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

    broker = RabbitBroker(os.environ["BROKER"], default_channel=Channel(prefetch_count=_PREFETCH), logger=None)
    broker.subscriber(RabbitQueue("jobs", durable=True))(perform)
    await broker.start()
    await asyncio.Future()


async def _on_aio_pika(perform: Job) -> None:
    import aio_pika

    async def on_message(message: aio_pika.IncomingMessage) -> None:
        await perform(message.body)
        await message.ack()

    channel = await (await aio_pika.connect(os.environ["BROKER"])).channel()
    await channel.set_qos(_PREFETCH)
    await (await channel.get_queue("jobs")).consume(on_message)
    await asyncio.Future()


async def _work(library: str) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as session:
        await {"FastStream": _on_faststream, "aio-pika": _on_aio_pika}[library](_job(session))


if __name__ == "__main__":
    for _ in range(2):
        multiprocessing.get_context("fork").Process(target=lambda: uvloop.run(_work(sys.argv[1])), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()
