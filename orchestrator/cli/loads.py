"""`slices`: showing, verifying and reloading sliced loads."""

from datetime import timedelta

import click

from orchestrator.cli.history import limit_option
from orchestrator.cli.options import Site, acting, actor, instant, json_option, with_site
from orchestrator.cli.output import in_own_zone, print_json, print_rows, print_table, report
from orchestrator.model.problems import Refusal, counted

_identifiers = click.argument("identifiers", metavar="[ID]...", nargs=-1)


class _StatusByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_named = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["status", *args])


@click.group(cls=_StatusByDefault)
def slices() -> None:
    """See, prove and reload sliced loads. Without a command it shows their status."""


@slices.command()
@_identifiers
@json_option
@with_site
def status(site: Site, identifiers: tuple[str, ...], as_json: bool) -> None:
    """Show each load's last sync, its lag and its failed slices."""
    from orchestrator.loads.operations import sliced_loads

    found = sliced_loads(site.store, site.catalog, identifiers)
    if as_json:
        for each in found:
            print_json(each)
        return
    rows = [
        (each.identifier, in_own_zone(each.last_sync), timedelta(seconds=each.lag_seconds), each.reason)
        for each in found
    ]
    print_table(("identifier", "last sync", "lag", "state"), rows, "The live revision has no <slices>.")
    if failed := [
        (load.identifier, str(each), each.state, each.run_id, each.reason) for load in found for each in load.failed
    ]:
        click.echo()
        print_table(("identifier", "slice", "state", "run", "reason"), failed)


@slices.command("list")
@click.argument("identifier")
@limit_option
@json_option
@with_site
def list_all(site: Site, identifier: str, limit: int, as_json: bool) -> None:
    """List a load's slices, newest first."""
    from orchestrator.loads.operations import list_slices

    found = list_slices(site.store, site.catalog, identifier, limit)
    columns = {"from": "start", "to": "end", "state": "state", "run": "run_id", "reason": "reason"}
    print_rows(found, columns, site.zone_of(identifier), as_json, "No slice has been due yet.")


@slices.command()
@_identifiers
@json_option
@with_site
def verify(site: Site, identifiers: tuple[str, ...], as_json: bool) -> None:
    """Prove that every due slice is loaded, with no gap and no overlap, or exit 1."""
    from orchestrator.loads.operations import prove

    proofs = prove(site.store, site.catalog, identifiers)
    for proof in proofs:
        report(as_json, vars(proof), proof.in_words())
    if not all(proof.is_sound for proof in proofs):
        raise Refusal(
            "Not all is loaded. `orchestrator retry` repeats a failed slice, and `slices reload` fills a gap."
        )


@slices.command()
@click.argument("identifier")
@click.option("--from", "first", metavar="INSTANT", required=True, help="The start of the range.")
@click.option("--to", "last", metavar="INSTANT", help="Its end, which is not a part of it. By default now.")
@click.option("--dry-run", is_flag=True, help="Only say which slices it would reload.")
@acting
def reload(
    site: Site, identifier: str, first: str, last: str | None, dry_run: bool, comment: str | None, as_json: bool
) -> None:
    """Load again every slice that a range touches. The last sync goes back until they have succeeded."""
    from orchestrator.loads.operations import reload_slices

    zone = site.zone_of(identifier)
    start, end = instant(first, zone, "--from"), instant(last, zone, "--to")
    assert start
    spans = reload_slices(site.store, site.catalog, actor(comment), identifier, start, end, dry_run=dry_run)
    whole = f"{counted(len(spans), 'slice')}, from {in_own_zone(spans[0].start)} to {in_own_zone(spans[-1].end)}"
    values = {"identifier": identifier, "slices": len(spans), "start": spans[0].start, "end": spans[-1].end}
    report(as_json, values, f"{'It would reload' if dry_run else 'Reloading'} {whole}.")
    site.warn_if_idle()


COMMANDS = (slices,)
