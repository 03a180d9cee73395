"""What a run knows about itself, for parameters of the type `context` and for `{name}` in a URL."""

from collections.abc import Callable
from datetime import date, datetime, time

from orchestrator.actions.scope import Scope
from orchestrator.model.runs import Job
from orchestrator.schedule.local_time import instant_of, never_going_back
from orchestrator.schedule.offsets import Offset

_PLAIN: dict[str, Callable[[Job], str]] = {
    "run_id": lambda job: str(job.run_id),
    "submission_key": lambda job: job.submission_key,
    "rerun_number": lambda job: str(job.rerun),
    "identifier": lambda job: job.identifier,
    "job_id": lambda job: job.job_id or "",
    "token": lambda job: job.token or "",
    "file_name": lambda job: _given(job, "file_name"),
    "file_path": lambda job: _given(job, "file_path"),
}
OF_SLICE = ("slice_start", "slice_end")
TIMES = ("due_at", "due_date", "business_date", *OF_SLICE)
NAMES = (*_PLAIN, *TIMES)


def _given(job: Job, name: str) -> str:
    if name not in job.context:
        raise ValueError(f"this run has no {name}, which comes with {'<slices>' if name in OF_SLICE else '<on_file>'}")
    return job.context[name]


def context_reader(
    name: str, scope: Scope, offset: Offset | None = None, layout: str | None = None
) -> Callable[[Job], str]:
    """Raises a ValueError if there is no such value in this place."""
    if name == "job_id" and not scope.has_job_id:
        raise ValueError("job_id is known only in <track> and <cancel>, once the action's <job_id> says where it is")
    if name == "token" and not scope.has_token:
        raise ValueError('token is known only on an endpoint with <auth type="login"> and a <token>, or with OAuth2')
    if name in _PLAIN:
        return _PLAIN[name]
    zone = scope.zone

    def read(job: Job) -> str:
        moment = job.due_at
        if name == "business_date" and (day := job.context.get(name)):
            moment = instant_of(date.fromisoformat(day), time(), zone)
        elif name in OF_SLICE:
            moment = datetime.fromisoformat(_given(job, name))
        moment = (offset or Offset()).shift(moment, zone)
        moment = never_going_back(moment) if name in OF_SLICE else moment
        if not name.endswith("_date"):
            return moment.strftime(layout) if layout else moment.isoformat(timespec="seconds")
        return moment.date().strftime(layout) if layout else moment.date().isoformat()

    return read
