"""Whether the run of a cycle may begin now, has to wait, or never will."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.batches.business_dates import latest_date_for
from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.days import open_day_of
from orchestrator.batches.executions import (
    flow_path,
    is_removed,
    jobs_of_trees,
    latest_executions,
    resting_executions,
    running_executions,
    with_running_jobs,
)
from orchestrator.batches.moved_jobs import former_jobs
from orchestrator.batches.request_checks import check_fields, check_parameters
from orchestrator.batches.states import CycleKind, Phase
from orchestrator.batches.switches import adhoc_mode_by
from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.runs import Origin, State
from orchestrator.runs.records import find_run
from orchestrator.runs.run import Run, RunWithFields
from orchestrator.store.transaction import Row, Transaction


@dataclass(frozen=True)
class Admitted:
    executions: list[Row]
    parameters: dict[str, str]
    fields: Fields


class AdmissionCheck:
    """One batch as it stands. It is made anew whenever something has begun."""

    def __init__(self, tx: Transaction, batch: str) -> None:
        self._tx = tx
        self._batch = batch
        self._asked_for: dict[int, int] = {}
        self.day = open_day_of(tx, batch)

    @cached_property
    def latest(self) -> list[Row]:
        return latest_executions(self._tx, self.day) if self.day else []

    @cached_property
    def active(self) -> list[Row]:
        resting = resting_executions(self._tx, self.day) if self.day else []
        return running_executions(self._tx, self._batch) + with_running_jobs(self._tx, resting)

    @cached_property
    def _adhoc_mode_by(self) -> str | None:
        return adhoc_mode_by(self._tx, self._batch)

    def judge(self, run: RunWithFields, revision: Revision) -> Admitted | Outcome:
        try:
            return self._judge(run, revision, CycleRequest.from_json(run.fields))
        except Refusal as refusal:
            return Outcome(State.FAILED, f"not started: {refusal}", is_final=True)

    def _judge(self, run: RunWithFields, revision: Revision, request: CycleRequest) -> Admitted | Outcome:
        compiled = revision.orchestrations[run.identifier]
        cycle = cycle_of(compiled)
        assert cycle
        # These stand for a coming day, so they wait for it. A second request by a person is more likely a slip.
        is_patient = run.origin == Origin.TIMED or (
            run.origin == Origin.GENERATED and request.business_date is not None
        )
        is_nightly = cycle.kind is CycleKind.NIGHTLY
        was_accepted = bool(run.reason)
        if not self.day:
            is_for_any_day = was_accepted and not is_nightly and not request.business_date
            lack = f"{self._batch} has no open day; `orchestrator batch open` opens the next"
            return _not_now(lack, is_patient or is_for_any_day)
        on = self.day.business_date
        if (
            is_nightly
            and (latest := request.business_date or latest_date_for(self._tx, run, compiled, on))
            and on > latest
        ):
            return Outcome(State.SKIPPED, f"not started: it was meant for {latest}, and the open day is already {on}")
        if request.business_date not in (None, on) and (is_nightly or not is_patient):
            return _not_now(f"it is for {request.business_date}, and the open day of {self._batch} is {on}", is_patient)
        wanted = self._wanted(run, cycle.name, request, is_nightly)
        check_parameters(self._tx, parameters := request.pairs(), wanted)
        if not was_accepted or (is_patient and request.fields):
            check_fields(self._tx, revision, cycle, request, wanted, is_typed=run.origin == Origin.ONLINE)
        for each in wanted:
            self.check_mode(each)
        if is_nightly:
            if not (loaded := [each for each in wanted if each.phase == Phase.LOADED]):
                return _not_now(_why_used(wanted), is_patient)
            if first := next((self._asked_for[each.id] for each in loaded if each.id in self._asked_for), None):
                return _not_now(f"run {first} has already asked for the nightly cycle of {on}", is_patient)
            wanted = loaded
            self._asked_for |= dict.fromkeys((each.id for each in loaded), run.id)
        if why := next(filter(None, map(self.why_held_up, wanted)), None):
            self._check_not_awaited(run, wanted)
            if request.business_date and not (is_nightly or is_patient or was_accepted) and self._is_night_coming:
                way_out = "the day may turn before it can begin, so ask without a date to have it wait"
                raise Refusal(f"it is for {on}, but {why}; {way_out}")
            return Outcome(State.QUEUED, f"waiting: {why}")
        return Admitted(wanted, parameters, request.fields)

    def _check_not_awaited(self, run: Run, wanted: Sequence[Row]) -> None:
        """A flow may yield a Request for a cycle, which `check` cannot foresee."""
        # If it is in a slice, then what waits for it is whatever waits for the run that catches up.
        root = find_run(self._tx, run.root_id) if run.is_in_a_slice else None
        awaited = (root and find_run(self._tx, root.parent_id)) or run
        job = jobs_of_trees(self._tx, [awaited]).get(awaited.id)
        if job and any(other.id == job.execution_id for each in wanted for other in self.in_the_way_of(each)):
            way_out = 'to start it once the job has ended, give the job then="..."'
            raise Refusal(
                f"this cycle and the job {job.name}, which asked for it, would wait for each other; {way_out}"
            )

    @property
    def _is_night_coming(self) -> bool:
        return bool(self._asked_for) or any(each.kind == CycleKind.NIGHTLY for each in self.active)

    def _wanted(self, run: RunWithFields, cycle: str, request: CycleRequest, is_nightly: bool) -> list[Row]:
        # The nightly cycle is known by its kind: were a rename to wait for the next day, that would never come.
        own = (each for each in self.latest if (each.kind == CycleKind.NIGHTLY if is_nightly else each.cycle == cycle))
        flows = {each.flow: each for each in own if not is_removed(each)}
        if not flows or (request.flow and request.flow not in flows):
            what = f"flow {quoted(request.flow)} in the cycle {cycle}" if flows and request.flow else f"cycle {cycle}"
            later = "an edit applies from the next day, or after `orchestrator batch refresh`"
            raise Refusal(f"the open day has no {what} ({later}){hint(request.flow or '', flows)}")
        wanted = [flows[request.flow]] if request.flow else list(flows.values())
        if len(wanted) > 1 and wanted[0].kind == CycleKind.ADHOC and run.origin not in (Origin.TIMED, Origin.GENERATED):
            raise Refusal(f"say which process of {cycle} to start{hint('', flows)}")
        return wanted

    def check_mode(self, execution: Row) -> None:
        command = f"`orchestrator batch adhoc {self._batch}"
        if execution.kind == CycleKind.NIGHTLY and self._adhoc_mode_by:
            raise Refusal(f"ad hoc mode is on, set by {self._adhoc_mode_by}; {command} off` lets the nightly cycle run")
        if execution.is_exclusive and not self._adhoc_mode_by:
            raise Refusal(f"{execution.flow} runs only in ad hoc mode, which is off; {command} on` sets it")

    def in_the_way_of(self, execution: Row) -> list[Row]:
        renamed = {job.execution_id for job in former_jobs(self._tx, execution, self.active)}
        return [
            other
            for other in self.active
            if (flow_path(other) == flow_path(execution) or other.id in renamed or _excludes(other, execution))
            and not (other.id == execution.id and other.phase == Phase.LOADED)
        ]

    def why_held_up(self, execution: Row) -> str | None:
        for other in self.in_the_way_of(execution):
            request = f", run {other.request_id}," if other.request_id else ""
            return f"the {other.kind} flow {other.cycle}/{other.flow}{request} is still running"
        return None


def _excludes(active: Row, wanted: Row) -> bool:
    if wanted.kind == CycleKind.NIGHTLY:
        return bool(active.kind == CycleKind.HOURLY or active.is_exclusive)
    is_hourly = wanted.kind == CycleKind.HOURLY and not wanted.serves_nightly
    return bool(is_hourly and active.kind == CycleKind.NIGHTLY)


def _not_now(why: str, is_patient: bool) -> Outcome:
    if not is_patient:
        raise Refusal(why)
    return Outcome(State.QUEUED, f"waiting: {why}")


def _why_used(nightly: list[Row]) -> str:
    on = nightly[0].business_date
    if running := [each for each in nightly if each.phase == Phase.RUNNING]:
        return f"the nightly cycle of {on} is already running, as run {running[0].request_id}"
    return (
        f"the nightly cycle of {on} has already run; `orchestrator batch close` and `batch open` lead to the next day"
    )
