"""`next` and `replan`."""

from datetime import UTC
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import Site, actor, comment_option, instant, json_option, with_site
from orchestrator.cli.output import local, print_json, print_table

if TYPE_CHECKING:
    from orchestrator.revision.revision import Revision


@click.command("next")
@click.argument("identifiers", metavar="[ID]...", nargs=-1)
@click.option("--from", "after", metavar="INSTANT", help="Strictly after this. By default now.")
@click.option("--count", type=click.IntRange(1, 10_000), default=1, show_default=True, help="How many of each.")
@json_option
@with_site
def next_firings(site: Site, identifiers: tuple[str, ...], after: str | None, count: int, as_json: bool) -> None:
    """Show the coming firings: by the store's phases, or without a store as if deployed then."""
    from orchestrator.operations.timers import coming_firings

    revision = _file_or_live(site)
    start = instant(after, revision.zone, "--from") or site.clock.now()
    coming = coming_firings(revision, site.store_if_any, identifiers, start, count)
    if as_json:
        for firing in coming:
            print_json(firing)
        return
    rows = [
        (each.identifier, f"{each.due_at:%a} {local(each.due_at, each.due_at.tzinfo)}", local(each.due_at, UTC))
        for each in coming
    ]
    print_table(("identifier", "due", "in UTC"), rows, "No orchestration has a timer that is enabled.")


def _file_or_live(site: Site) -> "Revision":
    compilation = site.compile()
    if compilation.revision is None and site.store_if_any:
        with site.store.read() as tx:
            live = site.catalog.live_if_it_compiles(tx)
        if live:
            click.echo(f"{compilation.error_text}\nwarning: this is by the live revision, not by that file", err=True)
            return live
    return compilation.require()


@click.command()
@click.argument("identifier")
@comment_option
@json_option
@with_site
def replan(site: Site, identifier: str, comment: str | None, as_json: bool) -> None:
    """Plan a timer afresh, as on deployment."""
    from orchestrator.operations import timers

    was, due_at = timers.replan(site.store, site.catalog, actor(comment), identifier)
    if as_json:
        print_json({"identifier": identifier, "due_at": due_at, "was": was})
    else:
        click.echo(f"{identifier} next fires at {local(due_at, due_at.tzinfo)}; it was {local(was, was.tzinfo)}.")
    site.warn_if_idle("autotrigger")


COMMANDS = (next_firings, replan)
