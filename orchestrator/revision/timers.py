"""Compiles a `<scheduler>`, and checks that its firings can be used."""

from datetime import timedelta

from orchestrator.actions.parameters import fields_read_by
from orchestrator.actions.paths import show_path
from orchestrator.actions.scope import Scope
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step
from orchestrator.revision.revision import Compiled, Revision, Timer
from orchestrator.revision.settings import TIMER_QUEUE, Consumer, Orchestration, Scheduler
from orchestrator.schedule.plans import Schedule


def compile_timer(settings: Orchestration, scope: Scope) -> Timer | None:
    scheduler = settings.scheduler
    if not scheduler or not (schedule := _schedule(scheduler, scope)):
        return None
    queue = scheduler.queue_name
    has_work = bool(settings.written.keys() & {"flow", "rest", "webservice"})
    is_external = not has_work or bool(queue and queue.consumer is Consumer.EXTERNAL)
    return Timer(schedule, queue.name if queue else TIMER_QUEUE, is_external, scheduler.missed, scheduler.overlap)


def _schedule(scheduler: Scheduler, scope: Scope) -> Schedule | None:
    written = scheduler.written
    if "every" in written and written.keys() & {"scheduled_time", "duration_in_days"}:
        scope.problems.error(
            written["every"], "<every> excludes <scheduled_time> and <duration_in_days>; keep one kind"
        )
    elif not written.keys() & {"every", "scheduled_time"}:
        scope.problems.error(scheduler.at, "<scheduler> does not say when; add <scheduled_time> or <every>")
    elif scheduler.scheduled_time is not None:
        return Schedule(timedelta(days=scheduler.duration_in_days), scheduler.scheduled_time, scope.zone)
    elif scheduler.every and scheduler.every.microseconds:
        scope.problems.error(written["every"], "<every> counts whole seconds; the shortest is PT1S")
    elif scheduler.every:
        return Schedule(scheduler.every, None, scope.zone)
    return None


def check_supply(compiled: Compiled, problems: Problems) -> None:
    """A firing has no fields, so what it starts must need none."""
    has_flow = "flow" in compiled.settings.written
    started = compiled.steps.get(Step.FLOW if has_flow else Step.ACTION)
    if not compiled.timer or compiled.timer.is_external or not started:
        return
    others = "" if has_flow else ', a <flow> that yields the Request, or consumer="external" on <queue_name>'
    for binding in fields_read_by(started.bindings):
        if binding.field is not None and not binding.has_default:
            lack = f'parameter "{binding.name}" needs the field "{show_path(binding.field)}", which the timer lacks'
            problems.error(binding.at, f"{lack}; add a <default>{others}")


def check_queues(revision: Revision, problems: Problems) -> None:
    for each in revision.orchestrations.values():
        timer, scheduler = each.timer, each.settings.scheduler
        if timer and scheduler and timer.is_external and timer.queue in revision.consumed_queues:
            clash = f'the firings of "{each.identifier}" are for another program, but the daemon reads "{timer.queue}"'
            problems.error(scheduler.position("queue_name"), f"{clash}; give them a <queue_name> of their own")
