"""`runs`, `show` and `audit`."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.options import RUN_ID, Command, Site, json_option, with_site
from orchestrator.cli.output import local, print_facts, print_json, print_rows, print_table
from orchestrator.cli.step_trees import print_steps
from orchestrator.model.lengths import length_in_words
from orchestrator.model.runs import State, state_in_words

if TYPE_CHECKING:
    from orchestrator.runs.filters import RunFilter
    from orchestrator.runs.history import Attempt, RunView
    from orchestrator.workflows.views import StepView

_MOST_CHILDREN_SHOWN = 50
_AUDIT_COLUMNS = {name: name for name in ("at", "user", "via", "origin", "action", "subject", "detail", "comment")}
_STATES = click.Choice([state.value for state in State], case_sensitive=False)

limit_option = click.option("--limit", type=click.IntRange(0, 10**9), default=50, show_default=True, help="0 for all.")


def _field(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    for each in (each for each in given if not each.partition("=")[1] or not each.partition("=")[0].strip()):
        raise click.BadParameter(f'"{each}" is not NAME=VALUE, as in Customer=4711')
    return given


def period_options(what: str) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        command = click.option("--until", metavar="WHEN", help=f"Only {what} before this.")(command)
        about = f"Only {what} at or after this instant, or within this duration, such as P30D."
        return click.option("--since", metavar="WHEN", help=about)(command)

    return add


tag_option = click.option("--tag", metavar="TAG", help="Only orchestrations with this tag.")


def filter_options(command: Command) -> Command:
    about_fields = "Only runs with this whole value in a field or an output. It may be repeated."
    for option in (
        click.option("--overdue", is_flag=True, help="Only runs that have missed their deadlines."),
        click.option("--user", metavar="NAME", help="Only runs that this person has started."),
        tag_option,
        click.option("--message-id", metavar="ID", help="Only runs of the message with this id."),
        click.option("--job-id", metavar="ID", help="Only runs whose job has had this id on its server."),
        click.option("--field", "fields", metavar="NAME=VALUE", multiple=True, callback=_field, help=about_fields),
        period_options("runs due"),
        click.option("--state", "states", type=_STATES, multiple=True, help="It may be repeated."),
    ):
        command = option(command)
    return command


def run_filter(
    site: Site,
    identifier: str | None,
    states: Iterable[str],
    since: str | None,
    until: str | None,
    fields: Iterable[str],
    tag: str | None,
    overdue: bool,
    **ids: Any,
) -> "RunFilter":
    from orchestrator.runs.filters import RunFilter, field_wanted

    return RunFilter(
        identifier,
        [State(state) for state in states],
        *site.period(since, until),
        tagged=None if tag is None else site.live.tagged(tag),
        is_overdue=overdue,
        fields=list(map(field_wanted, fields)),
        **ids,
    )


def print_runs(site: Site, found: Iterable["RunView"], as_json: bool, if_empty: str = "No runs match.") -> None:
    if as_json:
        from orchestrator.runs.history import made_whole

        for run in found:
            print_json(made_whole(site.store, run), site.zone)
        return
    rows = [
        (
            *(run.id, f"+ {run.identifier}" if run.match_id else run.identifier, run.label, run.state_in_words),
            *(local(run.due_at, site.zone), local(run.ended_at, site.zone), length_in_words(run.took)),
            *(run.origin, run.job_id, _reason(run)),
        )
        for run in found
    ]
    head = "run", "identifier", "label", "state", "due", "ended", "took", "origin", "job", "reason"
    print_table(head, rows, if_empty)


def _reason(run: "RunView") -> str | None:
    return f"dismissed by {run.dismissed_by}: {run.reason}" if run.dismissed_by else run.reason


@click.command()
@click.argument("identifier", required=False)
@filter_options
@limit_option
@json_option
@with_site
def runs(site: Site, /, limit: int, as_json: bool, **chosen: Any) -> None:
    """List runs, newest first; with --since or --until alone, latest due first.

    With --field, --job-id, --message-id or --user, each match is followed by the runs that it has started.
    """
    from orchestrator.runs.history import list_runs

    wanted, if_empty = run_filter(site, **chosen), "No runs match."
    if wanted.is_search and wanted.conditions():
        if_empty += " To see the runs that others with those values have started, give the values alone."
    print_runs(site, list_runs(site.store, wanted, limit), as_json, if_empty)


@click.command()
@click.argument("run_id", metavar="RUN", type=RUN_ID)
@json_option
@with_site
def show(site: Site, run_id: int, as_json: bool) -> None:
    """Show one run: its attempts, requests, replies, log, steps and children."""
    from orchestrator.runs.history import children_of, story_of
    from orchestrator.store.audit import AuditFilter, latest_entries

    story = story_of(site.store, run_id, 0 if as_json else _MOST_CHILDREN_SHOWN)
    run, steps = story.run, _steps_of(site, run_id) if story.is_workflow else []
    if as_json:
        more = {"history": story.attempts, "children": children_of(site.store, run_id), "steps": steps}
        print_json(vars(story.latest) | vars(run) | more, site.zone)
        return
    print_facts(
        {
            "run": f"{run.id}, the {run.step} of {run.identifier}",
            "label": run.label,
            "state": run.state_in_words,
            "reason": run.reason,
            "dismissed by": run.dismissed_by,
            "origin": f"{run.origin}, by {run.user}" if run.user else run.origin,
            "ran as": run.account,
            "business date": run.business_date,
            "slice": run.slice_start and f"{run.slice_start} to {run.slice_end}",
            "parent": run.parent_id,
            "message id": run.message_id,
            "due": local(run.due_at, site.zone),
            "missed its deadline": local(run.missed_deadline_at, site.zone),
            "fields": json.dumps(run.fields, ensure_ascii=False) if run.fields else None,
            "outputs": json.dumps(run.outputs, ensure_ascii=False) if run.outputs else None,
        }
    )
    if steps:
        print_steps(steps, site.zone)
    for attempt in story.attempts:
        _print_attempt(
            site, f"Attempt {attempt.number}", replace(attempt, state=state_in_words(attempt.state, run.action_kind))
        )
    if run.state is State.QUEUED and story.latest.status:
        _print_attempt(site, "The last try, which started nothing", story.latest)
    if story.children:
        click.echo(f"\nChildren: {story.child_count:,}")
        print_runs(site, story.children, as_json=False)
    if entries := latest_entries(site.store, _MOST_CHILDREN_SHOWN, chosen=AuditFilter(run_id=run_id)):
        click.echo("\nWhat people did")
        print_rows(entries, _AUDIT_COLUMNS, site.zone, as_json=False)


def _steps_of(site: Site, run_id: int) -> list["StepView"]:
    from orchestrator.workflows.views import steps_of

    return steps_of(site.store, run_id)


def _print_attempt(site: Site, title: str, attempt: "Attempt") -> None:
    click.echo(f"\n{title}")
    took = attempt.ended_at - attempt.started_at if attempt.ended_at and attempt.started_at else None
    facts: dict[str, object] = {
        "state": attempt.state,
        "reason": attempt.reason,
        "started": local(attempt.started_at, site.zone),
        "took": None if took is None else f"{took.total_seconds():.3f} s",
        "node": attempt.owner,
        "ran as": attempt.account,
        "revision": attempt.revision_id,
        "key": attempt.submission_key,
        "job id": attempt.job_id,
        "request": attempt.request,
        "status": attempt.status,
        "reply": attempt.reply,
        "last poll": attempt.last_reply,
        "log": attempt.log,
    }
    print_facts(facts, indent="  ")


@click.command()
@click.option("--user", metavar="NAME", help="Only what this person has done.")
@click.option("--run", "run_id", metavar="RUN", type=RUN_ID, help="Only what was done to this run, in bulk too.")
@click.option("--action", metavar="ACTION", help="Only this action, such as retry.")
@period_options("what was done")
@limit_option
@json_option
@with_site
def audit(site: Site, /, since: str | None, until: str | None, limit: int, as_json: bool, **wanted: Any) -> None:
    """List what people have done, newest first."""
    from orchestrator.store.audit import AuditFilter, latest_entries

    first, last = site.period(since, until)
    chosen = AuditFilter(**wanted, since=first, until=last)
    if_empty = "Nobody has done anything yet." if chosen == AuditFilter() else "No entry matches."
    print_rows(latest_entries(site.store, limit, chosen=chosen), _AUDIT_COLUMNS, site.zone, as_json, if_empty)


COMMANDS = (runs, show, audit)
