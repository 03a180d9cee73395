"""Data preparation: work out a value, and hand it to the orchestration's job."""

from collections.abc import Iterator

from orchestrator import Context, Request


def prepare(context: Context) -> Iterator[Request]:
    # The due day, not today: a run that is late or retried still covers the right day.
    yield Request("WTIMER", StartDate=context.due_at.date())
