"""What a run knows about itself, for parameters of the type `context` and for `{name}` in a URL."""

from collections.abc import Callable
from zoneinfo import ZoneInfo

from orchestrator.model.runs import Job
from orchestrator.schedule.offsets import Offset

_PLAIN: dict[str, Callable[[Job], str]] = {
    "run_id": lambda job: str(job.run_id),
    "submission_key": lambda job: job.submission_key,
    "identifier": lambda job: job.identifier,
}
TIMES = ("due_at", "due_date", "business_date")
NAMES = (*_PLAIN, *TIMES)


def context_reader(
    name: str, zone: ZoneInfo, offset: Offset | None = None, layout: str | None = None
) -> Callable[[Job], str]:
    if name in _PLAIN:
        return _PLAIN[name]

    def read(job: Job) -> str:
        moment = (offset or Offset()).shift(job.due_at, zone)
        if name == "due_at":
            return moment.strftime(layout) if layout else moment.isoformat(timespec="seconds")
        return moment.date().strftime(layout) if layout else moment.date().isoformat()

    return read
