"""The forms that steer a batch. Those that name a date are refused once that day is over."""

from orchestrator.model.access import AccountRole
from orchestrator.model.batches import JobAction
from orchestrator.model.problems import Refusal
from orchestrator.operations.batches import cycles, days, jobs, overview, steering, switching
from orchestrator.rules.batches.asks import Ask
from orchestrator.rules.batches.switches import Switch
from orchestrator.web.console.forms import Done, Forms, required
from orchestrator.web.console.visits import Visit

form = Forms()


@form()
def job(v: Visit) -> Done:
    action = required(v.read("action", JobAction), "what to do")
    steering.check_day(v.store, v.text("batch"), v.text("job"), v.text("date"))
    # Once an hourly or ad hoc flow is through, a stale Run would repeat its job, and a stale Skip drop the next.
    found = jobs.explain(v.store, v.text("batch"), v.text("job"))
    if (found.id, found.status, found.rerun or 0) != (v.number("job_id"), v.text("was"), v.number("rerun")):
        raise Refusal(f"{found.name} has moved on since that page was shown, and is {found.status}; look at it again")
    [now] = steering.act_on_jobs(v.store, v.catalog, v.actor, v.text("batch"), [v.text("job")], action)
    return Done(f"{now.name} is now {now.status}")


@form()
def start_cycle(v: Visit) -> Done:
    [batch] = overview.overviews(v.store, v.catalog, v.text("batch"))
    flows = {flow.flow: flow for flow in batch.flows if flow.cycle == v.text("cycle")}
    if (flow := flows.get(v.text("flow"))) and (flow.request_id or 0) != v.number("last_request"):
        raise Refusal(f"{flow.flow} has moved on since that page was shown; look at it again")
    for each in batch.waiting:
        if each.cycle == v.text("cycle") and each.request_id not in v.each("waiting", int):
            raise Refusal(f"{each.cycle} has been asked for already, as run {each.request_id}; look at it again")
    ask = Ask(None if list(flows) == [v.text("flow")] else v.text("flow"), business_date=v.text("date"))
    request = cycles.start_cycle(v.store, v.catalog, v.actor, v.text("batch"), v.text("cycle"), ask)
    return Done(f"Asked for {v.text('flow')}, as run {request}")


@form()
def event(v: Visit) -> Done:
    steering.check_day(v.store, v.text("batch"), v.text("job"), v.text("date"))
    told = days.tell_of_event(v.store, v.catalog, v.actor, v.text("batch"), v.text("event"))
    return Done(f"{v.text('event')} has happened, for {told.business_date}")


@form()
def close_day(v: Visit) -> Done:
    return Done(f"Closed {days.close_day(v.store, v.catalog, v.actor, v.text('batch'), on=v.day('date'))}")


@form()
def open_day(v: Visit) -> Done:
    return Done(f"Opened {days.open_day(v.store, v.catalog, v.actor, v.text('batch'))}")


@form()
def refresh_day(v: Visit) -> Done:
    return Done(f"Applied to {days.refresh_day(v.store, v.catalog, v.actor, v.text('batch'))}")


@form()
def adhoc_mode(v: Visit) -> Done:
    switching.set_adhoc_mode(v.store, v.catalog, v.actor, v.text("batch"), is_on := bool(v.text("on")))
    return Done(f"Ad hoc mode is {'on' if is_on else 'off'}")


@form()
def throttle(v: Visit) -> Done:
    application = v.text("application")
    limit = switching.set_throttle(v.store, v.catalog, v.actor, v.text("batch"), application, v.number("limit"))
    return Done(f"The throttle of {application} is {limit or 'lifted'}")


@form(AccountRole.ADMIN)
def enable(v: Visit) -> Done:
    what, is_on = Switch.JOB if v.text("job") else Switch.APPLICATION, bool(v.text("on"))
    switching.set_enabled(v.store, v.catalog, v.actor, v.text("batch"), what, v.text(what), is_on)
    return Done(f"{v.text(what)} is {'enabled' if is_on else 'disabled'} from the next day")
