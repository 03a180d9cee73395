"""The forms that steer a batch. Each is refused if what its page showed has changed."""

from orchestrator.accounts.roles import AccountRole
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations import cycles, days, events, jobs, overview, steering, switching
from orchestrator.batches.operations.board import check_date
from orchestrator.batches.states import CycleKind, JobAction, JobStatus
from orchestrator.batches.switches import Switch
from orchestrator.model.problems import Refusal
from orchestrator.web.console.forms import Done, Forms, required
from orchestrator.web.console.visits import Visit

form = Forms()
_DONE = {
    JobAction.HOLD: "Held {}",
    JobAction.RELEASE: "Released {}",
    JobAction.SKIP: "Skipped {}",
    JobAction.RELEASE_SKIP: "Took back the skip of {}",
    JobAction.RETRY: "Retried {}",
    JobAction.KILL: "Asked to kill {}",
    JobAction.RUN: "Started {}",
}


@form()
def job(v: Visit) -> Done:
    action = required(v.read("action", JobAction), "what to do")
    found = _job_as_shown(v)
    subject = f"batch {found.batch}, {found.business_date}, job {found.cycle}/{found.flow}/{found.name}"
    v.check_untouched(subject, *JobAction, "dismiss")
    [now] = steering.act_on_jobs(v.store, v.catalog, v.actor, v.text("batch"), [v.text("job")], action)
    which = f"{now.name} in its next pass" if now.pass_id != found.pass_id else now.name
    return Done(
        "Killed " + which
        if action is JobAction.KILL and now.status is JobStatus.FAILED
        else _DONE[action].format(which)
    )


def _job_as_shown(v: Visit) -> jobs.Explanation:
    found = jobs.explain(v.store, v.text("batch"), v.text("job"))
    check_date(found.business_date, v.day("date"))
    # Once an hourly or ad hoc flow has ended, a stale Run would repeat its job, and a stale Skip would drop the next.
    if (found.id, found.status, found.rerun or 0) != (v.number("job_id"), v.text("was"), v.number("rerun")):
        raise Refusal(f"{found.name} has moved on since that page was shown, and is {found.status}; look at it again")
    return found


@form()
def start_cycle(v: Visit) -> Done:
    [batch] = overview.overviews(v.store, v.catalog, v.text("batch"))
    check_date(batch.business_date, v.day("date"))
    flows = {flow.flow: flow for flow in batch.flows if flow.cycle == v.text("cycle")}
    if (flow := flows.get(v.text("flow"))) and (flow.request_id or 0) != v.number("last_request"):
        raise Refusal(f"{flow.flow} has moved on since that page was shown; look at it again")
    for each in batch.waiting:
        if each.cycle == v.text("cycle") and each.request_id not in v.each("waiting", int):
            raise Refusal(f"{each.cycle} has been asked for already, as run {each.request_id}; look at it again")
    # Only a nightly flow is tied to the date. Any other may wait for the nightly cycle, and then run on the next day.
    on = batch.business_date if flow and flow.kind is CycleKind.NIGHTLY else None
    requested = CycleRequest(None if list(flows) == [v.text("flow")] else v.text("flow"), business_date=on)
    request_id = cycles.start_cycle(v.store, v.catalog, v.actor, batch.name, v.text("cycle"), requested)
    request = cycles.cycle_request(v.store, v.catalog, batch.name, request_id)
    waiting = f"; it could not begin yet ({request.reason})" if request.status is overview.Progress.QUEUED else ""
    return Done(f"Asked for {v.text('flow')}, as run {request.id}{waiting}")


@form()
def event(v: Visit) -> Done:
    found, name = _job_as_shown(v), v.text("event")
    if name not in found.awaited_events:
        raise Refusal(f"{found.name} has been told of {name} since that page was shown")
    told = events.tell_of_event(v.store, v.catalog, v.actor, found.batch, name, on=v.day("date"), job_id=found.id)
    repeat = f"; it was taken as a repeat for {', '.join(told.not_counted_for)}" if told.not_counted_for else ""
    return Done(f"Reported {name}, for {told.business_date}{repeat}")


@form()
def close_day(v: Visit) -> Done:
    days.check_day(v.store, v.text("batch"), v.day("date"))
    v.check_untouched(f"batch {v.text('batch')}", "open")
    return Done(f"Closed {days.close_day(v.store, v.catalog, v.actor, v.text('batch'), on=v.day('date'))}")


@form()
def open_day(v: Visit) -> Done:
    v.check_untouched(f"batch {v.text('batch')}", "open")
    return Done(f"Opened {days.open_day(v.store, v.catalog, v.actor, v.text('batch'))}")


@form()
def refresh_day(v: Visit) -> Done:
    v.check_untouched(f"batch {v.text('batch')}", "refresh", "open")
    return Done(days.refresh_day(v.store, v.catalog, v.actor, v.text("batch"), on=v.day("date")).in_words())


@form()
def adhoc_mode(v: Visit) -> Done:
    v.check_untouched(f"batch {v.text('batch')}", "ad hoc mode on", "ad hoc mode off")
    switching.set_adhoc_mode(v.store, v.catalog, v.actor, v.text("batch"), is_on := bool(v.text("on")))
    return Done(f"Turned ad hoc mode {'on' if is_on else 'off'}")


@form()
def throttle(v: Visit) -> Done:
    application = v.text("application")
    [batch] = overview.overviews(v.store, v.catalog, v.text("batch"))
    for each in batch.applications:
        if each.name == application and (each.throttle or 0) != v.number("was"):
            raise Refusal(f"the throttle of {application} is now {each.throttle or 'lifted'}; look at it again")
    limit = switching.set_throttle(v.store, v.catalog, v.actor, v.text("batch"), application, v.number("limit"))
    return Done(f"Set the throttle of {application} to {limit}" if limit else f"Lifted the throttle of {application}")


@form(AccountRole.ADMIN)
def enable(v: Visit) -> Done:
    what, is_on = Switch.JOB if v.text("job") else Switch.APPLICATION, bool(v.text("on"))
    v.check_untouched(f"batch {v.text('batch')}, {what} {v.text(what)}", "enable", "disable")
    done = switching.set_enabled(v.store, v.catalog, v.actor, v.text("batch"), what, v.text(what), is_on)
    return Done(done.in_words(v.text(what), is_on))
