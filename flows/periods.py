"""One flow for several orchestrations, each with its own parameters."""

from collections.abc import Iterator
from datetime import timedelta

from orchestrator import Context, Request


def look_back(context: Context) -> Iterator[Request]:
    last = context.due_at.date() - timedelta(days=1)
    first = last - timedelta(days=context.parameters["Days"] - 1)
    context.log.info("period", first=first, last=last)
    yield Request(context.identifier, From=first, To=last)
