"""`runs`, `show` and `audit`."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import RUN_ID, Command, Site, instant, json_option, with_site
from orchestrator.cli.output import local, print_facts, print_json, print_rows, print_table
from orchestrator.cli.step_trees import print_steps
from orchestrator.model.runs import State

if TYPE_CHECKING:
    from orchestrator.runs.history import Attempt, RunFilter, RunView
    from orchestrator.workflows.views import StepView

_MOST_CHILDREN_SHOWN = 50
_STATES = click.Choice([state.value for state in State], case_sensitive=False)

limit_option = click.option("--limit", type=click.IntRange(0, 10**9), default=50, show_default=True, help="0 for all.")


def filter_options(command: Command) -> Command:
    command = click.option("--until", metavar="INSTANT", help="Only runs due before this.")(command)
    command = click.option("--since", metavar="INSTANT", help="Only runs due at or after this.")(command)
    return click.option("--state", "states", type=_STATES, multiple=True, help="It may be repeated.")(command)


def run_filter(
    site: Site, identifier: str | None, states: Iterable[str], since: str | None, until: str | None
) -> "RunFilter":
    from orchestrator.runs.history import RunFilter

    period = instant(since, site.zone, "--since"), instant(until, site.zone, "--until")
    return RunFilter(identifier, [State(state) for state in states], *period)


def print_runs(site: Site, found: Iterable["RunView"], as_json: bool) -> None:
    if as_json:
        from orchestrator.runs.history import made_whole

        for run in found:
            print_json(made_whole(site.store, run), site.zone)
        return
    rows = [
        (run.id, run.identifier, run.state, local(run.due_at, site.zone), run.origin, run.job_id, _reason(run))
        for run in found
    ]
    print_table(("run", "identifier", "state", "due", "origin", "job", "reason"), rows, "No runs match.")


def _reason(run: "RunView") -> str | None:
    return f"dismissed by {run.dismissed_by}: {run.reason}" if run.dismissed_by else run.reason


@click.command()
@click.argument("identifier", required=False)
@filter_options
@limit_option
@json_option
@with_site
def runs(
    site: Site,
    identifier: str | None,
    states: tuple[str, ...],
    since: str | None,
    until: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List runs, newest first; with --since or --until, latest due first."""
    from orchestrator.runs.history import list_runs

    print_runs(site, list_runs(site.store, run_filter(site, identifier, states, since, until), limit), as_json)


@click.command()
@click.argument("run_id", metavar="RUN", type=RUN_ID)
@json_option
@with_site
def show(site: Site, run_id: int, as_json: bool) -> None:
    """Show one run: its attempts, requests, replies, log, steps and children."""
    from orchestrator.runs.history import children_of, story_of

    story = story_of(site.store, run_id, 0 if as_json else _MOST_CHILDREN_SHOWN)
    run, steps = story.run, _steps_of(site, run_id) if story.is_workflow else []
    if as_json:
        more = {"history": story.attempts, "children": children_of(site.store, run_id), "steps": steps}
        print_json(vars(story.latest) | vars(run) | more, site.zone)
        return
    print_facts(
        {
            "run": f"{run.id}, the {run.step} of {run.identifier}",
            "state": run.state,
            "reason": run.reason,
            "dismissed by": run.dismissed_by,
            "origin": f"{run.origin}, by {run.user}" if run.user else run.origin,
            "ran as": run.account,
            "business date": run.business_date,
            "slice": run.slice_start and f"{run.slice_start} to {run.slice_end}",
            "parent": run.parent_id,
            "message id": run.message_id,
            "due": local(run.due_at, site.zone),
            "fields": json.dumps(run.fields, ensure_ascii=False) if run.fields else None,
            "outputs": json.dumps(run.outputs, ensure_ascii=False) if run.outputs else None,
        }
    )
    if steps:
        print_steps(steps, site.zone)
    for attempt in story.attempts:
        _print_attempt(site, f"Attempt {attempt.number}", attempt)
    if run.state is State.QUEUED and story.latest.status:
        _print_attempt(site, "The last try, which started nothing", story.latest)
    if story.children:
        click.echo(f"\nChildren: {story.child_count:,}")
        print_runs(site, story.children, as_json=False)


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
@limit_option
@json_option
@with_site
def audit(site: Site, limit: int, as_json: bool) -> None:
    """List what people have done, newest first."""
    from orchestrator.store.audit import latest_entries

    columns = {name: name for name in ("at", "user", "via", "origin", "action", "subject", "comment")}
    print_rows(latest_entries(site.store, limit), columns, site.zone, as_json, "Nobody has done anything yet.")


COMMANDS = (runs, show, audit)
