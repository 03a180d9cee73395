"""`<Batch>`."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from zoneinfo import ZoneInfo

from orchestrator.actions.parameters import Parameters
from orchestrator.batches.states import LARGEST_THROTTLE, CycleKind
from orchestrator.compiler.retry_settings import Retry
from orchestrator.compiler.schedule_settings import Scheduler
from orchestrator.config.elements import Element, attribute, child, children
from orchestrator.config.values import DATE, NAME, NAMES, TEXT, TRUTH, WEEKDAYS, ZONE, one_of, whole_number


class ForDay(StrEnum):
    PREVIOUS = "previous"
    SAME = "same"
    NEXT = "next"


class CallbackMode(StrEnum):
    ALL = "ALL"
    FAILED = "FAILED"
    NONE = "NONE"


@dataclass(frozen=True, kw_only=True)
class BatchJob(Element):
    """One job of a flow. Its fields are `JobName`, `Arguments`, its predecessors' outputs, and its request's fields."""

    name: str = attribute(NAME, "Unique in its flow.")
    starts: str = attribute(NAME, "The orchestration that does the work, as for a Request.")
    application: str | None = attribute(NAME, "", None)
    after: tuple[str, ...] = attribute(NAMES, "Jobs that come first. `RMS/POST` is one of the batch RMS.", ())
    external: tuple[str, ...] = attribute(NAMES, "Outside events that it waits for.", ())
    then: tuple[str, ...] = attribute(NAMES, "What its end starts: `RMS` for a nightly cycle, or `RMS/CYCLE/FLOW`.", ())
    arguments: str | None = attribute(TEXT, "`jobParams.NAME` in a request replaces them.", None)
    days: tuple[int, ...] | None = attribute(WEEKDAYS, "On other business dates it is Disabled.", None)
    skip_on_error: bool = attribute(TRUTH, "If it fails, it is skipped and its dependants go on.", False)
    enabled: bool = attribute(TRUTH, "", True)


@dataclass(frozen=True, kw_only=True)
class JobFlow(Element):
    """Jobs that are started together. In an ad hoc cycle it is written `<process>`."""

    name: str = attribute(NAME, "")
    exclusive: bool | None = attribute(TRUTH, "For a process. By default as its cycle says.", None)
    jobs: tuple[BatchJob, ...] = children(BatchJob, "", "job")


@dataclass(frozen=True, kw_only=True)
class Cycle(Element):
    """Flows of one kind. Timers, Requests and the history call it `BATCH.CYCLE`."""

    name: str = attribute(NAME, "")
    kind: CycleKind = attribute(one_of(CycleKind), "A batch has at most one nightly cycle.")
    exclusive: bool = attribute(TRUTH, "For an ad hoc cycle: its processes run only in ad hoc mode.", True)
    for_day: ForDay | None = attribute(one_of(ForDay), "The business date that a nightly firing stands for.", None)
    scheduler: Scheduler | None = child(Scheduler, "Starts all its flows.", None)
    flows: tuple[JobFlow, ...] = children(JobFlow, "", "job_flow")
    processes: tuple[JobFlow, ...] = children(JobFlow, "", "process")


@dataclass(frozen=True, kw_only=True)
class Application(Element):
    """A group of jobs that is throttled, enabled and disabled as one."""

    name: str = attribute(NAME, "")
    throttle: int | None = attribute(whole_number(1, LARGEST_THROTTLE), "How many of its jobs may run at once.", None)
    enabled: bool = attribute(TRUTH, "", True)


@dataclass(frozen=True, kw_only=True)
class Callback(Element):
    """Posts the ends of jobs as JSON. Each is a run of `BATCH.callback`."""

    mode: CallbackMode = attribute(one_of(CallbackMode), "Which ends.", CallbackMode.ALL)
    endpoint: str | None = attribute(NAME, "The `<Endpoint>` to send to, for its credentials.", None)
    url: str | None = child(TEXT, "The whole URL, or what follows the endpoint's.", None)
    parameters: tuple[Parameters, ...] = children(Parameters, "Further values, such as headers.")
    retry: Retry | None = child(Retry, "", None)


@dataclass(frozen=True, kw_only=True)
class Batch(Element):
    """A schedule of jobs that depend on each other. See [Batches](batches.md)."""

    name: str = attribute(NAME, "")
    timezone: ZoneInfo | None = attribute(ZONE, "For its schedulers and its first day. By default the root's.", None)
    first_day: date | None = attribute(DATE, "The first business date. By default the day of deployment.", None)
    advance_once_repaired: bool = attribute(TRUTH, "A nightly cycle opens the next day even after a failure.", False)
    applications: tuple[Application, ...] = children(Application, "", "application")
    callback: Callback | None = child(Callback, "", None)
    cycles: tuple[Cycle, ...] = children(Cycle, "", "cycle")
