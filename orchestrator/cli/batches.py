"""`batch`: its cycles, its day and its switches."""

import time
from datetime import date
from typing import TYPE_CHECKING

import click

from orchestrator.batches.states import LARGEST_THROTTLE, JobStatus
from orchestrator.cli import batch_jobs
from orchestrator.cli.batch_jobs import batch_argument, open_day_option
from orchestrator.cli.history import limit_option
from orchestrator.cli.inputs import fields_from
from orchestrator.cli.options import Command, Site, acting, actor, date_option, json_option, with_site
from orchestrator.cli.output import (
    local,
    print_facts,
    print_further_tables,
    print_json,
    print_rows,
    print_table,
    report,
)
from orchestrator.model.lengths import length_in_words
from orchestrator.model.problems import Refusal

if TYPE_CHECKING:
    from orchestrator.batches.operations.cycles import CycleProgress
    from orchestrator.batches.operations.overview import Flow, Overview

_FLOW_HEAD = ("cycle", "flow", "status", "request", "pass", "started", "ended", "took", "jobs")


@click.group()
def batch() -> None:
    """See and steer batch schedules."""


@batch.command()
@click.argument("name", metavar="[BATCH]", required=False)
@date_option("An earlier business date.")
@json_option
@with_site
def status(site: Site, name: str | None, on: date | None, as_json: bool) -> None:
    """Show the day, the flows and the applications of a batch, or of all."""
    from orchestrator.batches.operations.forecast import forecasts
    from orchestrator.batches.operations.overview import overviews

    found = overviews(site.store, site.catalog, name, on)
    for each in found:
        expected = [] if on else forecasts(site.store, each.name)
        if as_json:
            print_json(vars(each) | {"forecasts": expected}, site.zone)
        else:
            _print_overview(site, each, "\n".join(forecast.in_words(site.zone) for forecast in expected))
    if not found:
        click.echo("The live revision has no <Batch>.", err=True)


def _counts(jobs: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in jobs.items())


def _flow_row(site: Site, flow: "Flow") -> tuple[object, ...]:
    took = flow.ended_at - flow.started_at if flow.started_at and flow.ended_at else None
    times = local(flow.started_at, site.zone), local(flow.ended_at, site.zone), length_in_words(took)
    return flow.cycle, flow.flow, flow.status, flow.request_id, flow.pass_id, *times, _counts(flow.jobs)


def _print_overview(site: Site, found: "Overview", forecast: str) -> None:
    day = found.day
    print_facts(
        {
            "batch": found.name,
            "day": f"{day.business_date}, {f'closed by {day.closed_by}' if day.closed_at else 'open'}",
            "ad hoc mode": "on" if found.adhoc_mode else "off",
            "to do": found.advice,
            "forecast": forecast,
            "disabled": ", ".join(found.disabled_jobs),
            "from the next day": ", ".join(found.waiting_switches),
        }
    )
    applications = [
        (each.name, "yes" if each.enabled else "no", each.throttle or "none") for each in found.applications
    ]
    print_further_tables(
        (_FLOW_HEAD, [_flow_row(site, each) for each in found.flows]),
        (("request", "for", "waiting"), [(each.request_id, each.cycle, each.reason) for each in found.waiting]),
        (("application", "enabled", "throttle"), applications),
    )
    click.echo()


@batch.command()
@batch_argument
@limit_option
@json_option
@with_site
def days(site: Site, name: str, limit: int, as_json: bool) -> None:
    """List the scheduler days, newest first."""
    from orchestrator.batches.operations.overview import days_of

    columns = {"date": "business_date", "opened": "opened_at", "closed": "closed_at", "closed by": "closed_by"}
    print_rows(days_of(site.store, name, limit), columns, site.zone, as_json)


@batch.command()
@batch_argument
@date_option("An earlier business date.")
@limit_option
@json_option
@with_site
def passes(site: Site, name: str, on: date | None, limit: int, as_json: bool) -> None:
    """List every pass through a flow that the day has had, with its result, newest first."""
    from orchestrator.batches.operations.overview import passes_of

    found = passes_of(site.store, name, on, limit)
    if as_json:
        for each in found:
            print_json(each, site.zone)
    else:
        print_table(_FLOW_HEAD, [_flow_row(site, each) for each in found], "No flow has begun on that day.")


@batch.command()
@batch_argument
@click.argument("cycle", required=False)
@click.argument("flow", required=False)
@click.option("--parameters", metavar="KEY=VALUE,...", help="Such as `callerId=ops,jobParams.LOAD=-f Y`.")
@click.option("--field", "assignments", metavar="FIELD=VALUE", multiple=True, help="A field for its jobs. Repeatable.")
@open_day_option
@click.option("--wait", is_flag=True, help="Wait for its end, or exit 1 once it cannot go on without a repair.")
@acting
def start(
    site: Site,
    name: str,
    cycle: str | None,
    flow: str | None,
    parameters: str | None,
    assignments: tuple[str, ...],
    on: date | None,
    wait: bool,
    comment: str | None,
    as_json: bool,
) -> None:
    """Start a cycle, by default the nightly one, or one flow or process of it."""
    from orchestrator.batches.cycle_request import CycleRequest
    from orchestrator.batches.operations.cycles import cycle_request, start_cycle

    requested = CycleRequest(flow, parameters, on.isoformat() if on else None, fields_from(assignments))
    request_id = start_cycle(site.store, site.catalog, actor(comment), name, cycle, requested)
    site.warn_if_idle()
    pause = 0.05
    while _goes_on(request := cycle_request(site.store, site.catalog, name, request_id)) and wait:
        time.sleep(pause := min(pause * 1.2, 2))
    report(as_json, vars(request), f"Request {request.id} is {request.status}: {request.reason}")
    if wait and request.status != "COMPLETED":
        raise Refusal(f"Its jobs: {_counts(request.jobs) or 'none began'}")


def _goes_on(request: "CycleProgress") -> bool:
    return request.status in ("QUEUED", "RUNNING") or JobStatus.RUNNING in request.jobs


@batch.command()
@batch_argument
@click.argument("event_name", metavar="EVENT")
@date_option("The business date that it is for. It then counts for no other.")
@click.option("--id", "event_id", metavar="TEXT", help="Names this occurrence, which then counts exactly once.")
@acting
def event(
    site: Site, name: str, event_name: str, on: date | None, event_id: str | None, comment: str | None, as_json: bool
) -> None:
    """Say that an outside event, a job's `external`, has happened."""
    from orchestrator.batches.operations.events import tell_of_event

    told = tell_of_event(site.store, site.catalog, actor(comment), name, event_name, on=on, event_id=event_id)
    said = f"told {', '.join(told.jobs)}" if told.jobs else "it was known already"
    report(as_json, vars(told), f"It counts for {told.business_date}; {said}.")
    if told.not_counted_for:
        repeat = f"it was taken as a repeat, and did not count for {', '.join(told.not_counted_for)}"
        click.echo(f"warning: {repeat}; if it is a new one, send it with an --id of its own", err=True)


@batch.command()
@batch_argument
@click.option("--force", is_flag=True, help="Give up what is left of the nightly cycle, and kill its jobs.")
@open_day_option
@acting
def close(site: Site, name: str, force: bool, on: date | None, comment: str | None, as_json: bool) -> None:
    """Close the scheduler day."""
    from orchestrator.batches.operations.days import close_day

    day = close_day(site.store, site.catalog, actor(comment), name, force=force, on=on)
    report(as_json, {"batch": name, "business_date": day}, f"{day} is closed; `batch open {name}` opens the next day.")


@batch.command("open")
@batch_argument
@date_option("By default the day after the last.")
@acting
def open_next(site: Site, name: str, on: date | None, comment: str | None, as_json: bool) -> None:
    """Open the next scheduler day. A firing that has been waiting for it then starts."""
    from orchestrator.batches.operations.days import open_day

    opened = open_day(site.store, site.catalog, actor(comment), name, on)
    report(as_json, {"batch": name, "business_date": opened}, f"{opened} is open.")


@batch.command()
@batch_argument
@acting
def refresh(site: Site, name: str, comment: str | None, as_json: bool) -> None:
    """Apply edits today, to the flows that have not begun."""
    from orchestrator.batches.operations.days import refresh_day

    done = refresh_day(site.store, site.catalog, actor(comment), name)
    report(as_json, {"batch": name} | vars(done), f"{done.in_words()}.")


@batch.command()
@batch_argument
@click.argument("mode", type=click.Choice(["on", "off"], case_sensitive=False))
@acting
def adhoc(site: Site, name: str, mode: str, comment: str | None, as_json: bool) -> None:
    """Set ad hoc mode. While it is on, ad hoc processes may run and the nightly cycle refuses to start."""
    from orchestrator.batches.operations.switching import set_adhoc_mode

    set_adhoc_mode(site.store, site.catalog, actor(comment), name, mode == "on")
    report(as_json, {"batch": name, "adhoc_mode": mode == "on"}, f"Ad hoc mode is {mode}.")


def _switching(verb: str) -> Command:
    @batch.command(
        verb, help=f"{verb.capitalize()} a job or an application. It applies at once to jobs that have not begun."
    )
    @batch_argument
    @click.argument("subject", metavar="NAME")
    @click.option("--application", is_flag=True, help="NAME is that of an application.")
    @acting
    def switch(site: Site, name: str, subject: str, application: bool, comment: str | None, as_json: bool) -> None:
        from orchestrator.batches.operations.switching import set_enabled
        from orchestrator.batches.switches import Switch

        what = Switch.APPLICATION if application else Switch.JOB
        done = set_enabled(site.store, site.catalog, actor(comment), name, what, subject, is_on := verb == "enable")
        values = {"batch": name, what: subject, "enabled": is_on} | vars(done)
        report(as_json, values, f"{done.in_words(f'The {what} {subject}', is_on)}.")

    return switch


_switching("enable")
_switching("disable")


@batch.command()
@batch_argument
@click.argument("application")
@click.argument("limit", type=click.IntRange(1, LARGEST_THROTTLE), required=False)
@click.option("--none", "lifted", is_flag=True, help="No limit.")
@click.option("--reset", is_flag=True, help="That of the configuration.")
@acting
def throttle(
    site: Site,
    name: str,
    application: str,
    limit: int | None,
    lifted: bool,
    reset: bool,
    comment: str | None,
    as_json: bool,
) -> None:
    """Set how many jobs of an application may run at a time. It applies at once."""
    from orchestrator.batches.operations.switching import set_throttle

    if bool(limit) + lifted + reset != 1:
        raise click.UsageError("give one of LIMIT, --none and --reset")
    now = set_throttle(site.store, site.catalog, actor(comment), name, application, 0 if lifted else limit) or None
    values = {"batch": name, "application": application, "throttle": now}
    report(as_json, values, f"The throttle of {application} is {now or 'lifted'}.")


for _command in batch_jobs.COMMANDS:
    batch.add_command(_command)

COMMANDS = (batch,)
