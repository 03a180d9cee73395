"""One firing, many jobs. The Requests are committed together with the flow's success: all or none."""

from collections.abc import AsyncIterator

from orchestrator import Context, Request


async def each_line(context: Context) -> AsyncIterator[Request]:
    for line in context.parameters["Lines"]:
        yield Request(context.identifier, Line=line)
