"""`backfill`: running a timer's past firings."""

import time
from datetime import timedelta

import click

from orchestrator.cli.history import print_runs
from orchestrator.cli.options import Site, actor, comment_option, instant, json_option, with_site
from orchestrator.cli.output import local, print_json
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import ACTIVE_STATES, State


@click.command()
@click.argument("identifier")
@click.option("--from", "first", metavar="INSTANT", required=True, help="The start of the range.")
@click.option(
    "--to", "last", metavar="INSTANT", help="Its end, included; a date means all of that day. By default now."
)
@click.option("--dry-run", is_flag=True, help="Only list the firings that would run.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option(
    "--wait/--no-wait", default=True, help="Show progress until all have ended. Ctrl-C stops only the showing."
)
@comment_option
@json_option
@with_site
def backfill(
    site: Site,
    identifier: str,
    first: str,
    last: str | None,
    dry_run: bool,
    yes: bool,
    wait: bool,
    comment: str | None,
    as_json: bool,
) -> None:
    """Run a timer's past firings, except those that succeeded, are running, are unknown or were dismissed."""
    from orchestrator.runs.history import runs_numbered
    from orchestrator.timers import backfill as backfilling

    zone = site.zone_of(identifier)
    start, end = instant(first, zone, "--from"), instant(last, zone, "--to") or site.clock.now()
    if last and len(last.strip()) <= 10:
        end = end.astimezone(zone) + timedelta(days=1, seconds=-1)
    if not start or start > end:
        raise click.UsageError("--from must not be after --to, nor in the future")
    found = backfilling.survey(site.store, site.catalog, identifier, start, end)
    left_out = ", ".join(f"{count:,} {why}" for why, count in found.left_out.items())
    click.echo(
        f"{counted(len(found.instants), 'firing')} to run{f'; left out: {left_out}' if left_out else ''}.", err=True
    )
    for due_at in found.instants if dry_run else ():
        print_json({"identifier": found.identifier, "due_at": due_at}, zone) if as_json else click.echo(
            local(due_at, zone)
        )
    if dry_run or not found.instants:
        return
    if not yes and not _is_confirmed():
        raise Refusal("Nothing was started; --yes starts them without asking.")
    run_ids = backfilling.backfill(site.store, site.catalog, actor(comment), found)
    if found.is_external:
        click.echo("Their TimeoutRequests are on their way to the program that reads the timer's queue.", err=True)
    has_failures = wait and not _watch(site, run_ids)
    site.warn_if_idle()
    if as_json:
        print_runs(site, runs_numbered(site.store, run_ids), as_json)
    if has_failures:
        raise Refusal(f"Not all succeeded; `orchestrator runs {found.identifier}` says why.")


def _is_confirmed() -> bool:
    try:
        return click.confirm("Start them?", err=True)
    except click.Abort:
        return False


def _watch(site: Site, run_ids: list[int]) -> bool:
    """Shows progress until all runs have ended or no node can run them. Returns whether none has gone wrong."""
    from orchestrator.monitoring.status import nodes_alive
    from orchestrator.timers.backfill import progress

    shown = None
    while True:
        counts = progress(site.store, run_ids)
        left = sum(counts[state] for state in ACTIVE_STATES)
        if counts != shown and run_ids:
            states = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
            click.echo(f"{len(run_ids) - left:,} of {len(run_ids):,} ended: {states}", err=True)
        shown = counts
        if not left or not any("flows" in node.roles for node in nodes_alive(site.store)):
            return counts[State.SUCCEEDED] + left == len(run_ids)
        time.sleep(0.5)


COMMANDS = (backfill,)
