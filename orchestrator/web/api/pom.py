"""The three calls of Oracle's Process Orchestration and Monitoring, so that scripts written for it work here."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

from orchestrator.batches.configuration.plans import BatchPlan, find_batch
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations import cycles, events
from orchestrator.batches.states import CycleKind
from orchestrator.model.problems import Refusal
from orchestrator.web.api.calls import Call, Operator, Viewer, router_for
from orchestrator.web.api.shapes import IdInPath

router = router_for("Oracle POM", "/ProcessServices/services/private")
_ALL = "ALL"
_ADHOC = "Adhoc"


class Execution(BaseModel):
    model_config = ConfigDict(strict=True)

    cycleName: str
    flowName: str | None = None
    processName: str | None = None
    requestType: str | None = None
    requestParameters: str | None = None


class ExecutionStarted(Execution):
    value: str
    executionEngineInfo: Literal["STARTED"] = "STARTED"


@dataclass(frozen=True)
class ExecutionStatus:
    executionId: str
    scheduleName: str
    cycleName: str
    flowName: str
    processName: str
    requestParameters: str | None
    status: str


@dataclass(frozen=True)
class Acknowledgement:
    value: Literal["true", "false"]


@router.post("/executionEngine/schedules/{schedule}/execution")
def pom_start(call: Operator, schedule: str, body: Execution) -> ExecutionStarted:
    cycle, flow, process = ((each or "").strip() for each in (body.cycleName, body.flowName, body.processName))
    plan = _batch(call, schedule).cycles.get(cycle)
    is_adhoc = plan is not None and plan.kind is CycleKind.ADHOC
    if plan and is_adhoc == (process in ("", _ALL)):
        raise Refusal("an ad hoc cycle needs a processName, and no other cycle takes one")
    requested = CycleRequest((process if is_adhoc else flow) or None, body.requestParameters)
    return ExecutionStarted(**dict(body), value=str(call.act(None, cycles.start_cycle, schedule, cycle, requested)))


@router.get("/executionEngine/schedules/{schedule}/requests/{request_id}")
def pom_status(call: Viewer, schedule: str, request_id: IdInPath) -> ExecutionStatus:
    """`ERROR` is not final: once the job is retried or skipped, the same request goes on."""
    found = cycles.cycle_request(call.store, call.catalog, schedule, request_id)
    name = found.flows[0] if len(found.flows) == 1 else _ALL
    flow, process = (_ADHOC, name) if found.kind is CycleKind.ADHOC else (name, _ALL)
    return ExecutionStatus(str(found.id), schedule, found.cycle, flow, process, found.parameters, found.status)


@router.post("/schedules/{schedule}/external/jobs/{name}/status/COMPLETED")
def pom_event(call: Operator, schedule: str, name: str) -> Acknowledgement:
    """Reports an event. `false` means that no job has that `external`, no day is open, or the event is a repeat."""
    _batch(call, schedule)
    try:
        call.act(None, events.tell_of_event, schedule, name.strip(), is_new=bool(call.key))
    except Refusal:
        return Acknowledgement("false")
    return Acknowledgement("true")


def _batch(call: Call, schedule: str) -> BatchPlan:
    with call.store.read() as tx:
        return find_batch(call.catalog.live(tx), schedule)
