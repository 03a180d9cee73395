"""`plan`, `apply`, `reschedule` and `revisions`: an edit's effect, before it is made and after."""

from pathlib import Path

import click

from orchestrator.cli.history import limit_option
from orchestrator.cli.options import RUN_ID, Site, acting, actor, comment_option, duration, json_option, with_site
from orchestrator.cli.output import harmless, local, print_json, print_rows, print_table

_HEAD = ("identifier", "change", "detail")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--period", default="P7D", show_default=True, help="How far ahead firings are compared, up to P366D.")
@json_option
@with_site
def plan(site: Site, file: Path, period: str, as_json: bool) -> None:
    """Show what FILE would change if it replaced the live revision now. It changes nothing."""
    from orchestrator.compiler.compiler import compile_file
    from orchestrator.reloading import operations as planning

    if (length := duration(period, "--period")) > planning.LONGEST_PERIOD:
        raise click.BadParameter("it may be at most P366D", param_hint="--period")
    compilation = compile_file(file)
    revision = compilation.require()
    for warning in compilation.problems:
        click.echo(warning, err=True)
    changes = planning.plan(site.store, site.catalog, revision, length)
    print_rows(changes, {name: name for name in _HEAD}, None, as_json, "Nothing would change.")


@click.command()
@click.argument("number", metavar="[REVISION]", type=RUN_ID, required=False)
@limit_option
@json_option
@with_site
def revisions(site: Site, number: int | None, limit: int, as_json: bool) -> None:
    """List the reloads, newest first, or show what one changed."""
    from orchestrator.reloading.operations import reload_numbered, reloads

    found = [reload_numbered(site.store, number)] if number else reloads(site.store, limit)
    if as_json:
        for reload in found:
            print_json(reload, site.zone)
    elif number:
        print_table(
            _HEAD, [[change[name] for name in _HEAD] for change in found[0].changes], "It changed no orchestration."
        )
    else:
        rows = [(each.revision, local(each.loaded_at, site.zone), each.node, each.summary) for each in found]
        print_table(("revision", "loaded", "by node", "summary"), rows, "No configuration has been loaded yet.")


@click.command()
@click.option("--replace", is_flag=True, help="Even if this environment's variables differ from the live revision's.")
@comment_option
@with_site
def apply(site: Site, replace: bool, comment: str | None) -> None:
    """Make the --config file the live revision, even if it was superseded. Every node follows it."""
    from orchestrator.reloading import operations as planning

    number = planning.apply(site.store, site.catalog, actor(comment), site.compile().require(), replace)
    click.echo(f"{site.config} is {f'now revision {number}' if number else 'the live revision already'}.")
    site.warn_if_idle()


@click.command()
@click.argument("identifier")
@click.argument("assignments", metavar="[SETTING=VALUE]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Only show the firings that would change, and the change to the file.")
@acting
def reschedule(
    site: Site, identifier: str, assignments: tuple[str, ...], dry_run: bool, comment: str | None, as_json: bool
) -> None:
    """Change a schedule in the configuration file, as in scheduled_time=23:30, and make that the live revision.

    An empty value removes a setting. Without any, it lists the settings. Comments and layout are kept.
    """
    from orchestrator.reloading import rescheduling

    if not assignments:
        written = rescheduling.written_schedule(site.store, site.catalog, identifier)
        print_rows(written.settings, {"setting": "name", "value": "written", "meaning": "about"}, None, as_json)
        return
    if not all("=" in each for each in assignments):
        raise click.UsageError("give each setting as SETTING=VALUE, as in scheduled_time=23:30")
    settings = dict(each.partition("=")[::2] for each in assignments)
    proposal = rescheduling.propose(site.store, site.catalog, site.compile().snapshot, identifier, settings)
    done = proposal.preview if dry_run else rescheduling.save(site.store, site.catalog, actor(comment), proposal)
    if as_json:
        print_json(done)
    else:
        print_rows(done.changes, {name: name for name in _HEAD}, None, False, "Nothing would change.")
        click.echo(harmless(f"\n{done.difference}"))
        click.echo("Nothing was saved." if dry_run else f"It is now revision {done.revision}.", err=True)
    if warning := done.warning or proposal.obstacle:
        click.echo(f"warning: {warning}", err=True)


COMMANDS = (plan, apply, reschedule, revisions)
