"""`report`: how each orchestration has fared."""

import click

from orchestrator.cli.history import period_options, tag_option
from orchestrator.cli.options import Site, json_option, with_site
from orchestrator.cli.output import local, print_json, print_table
from orchestrator.model.lengths import length_in_words

_COUNTS = (
    "runs",
    "succeeded",
    "failed",
    "unknown",
    "skipped",
    "missed_firings",
    "retried",
    "needed_person",
    "missed_deadline",
)


@click.command()
@click.argument("identifiers", metavar="[ID]...", nargs=-1)
@period_options("runs due")
@tag_option
@click.option("--batch", metavar="BATCH", help="A row for each job of this batch instead.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with times in seconds.")
@json_option
@with_site
def report(
    site: Site,
    identifiers: tuple[str, ...],
    since: str | None,
    until: str | None,
    tag: str | None,
    batch: str | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Count each orchestration's outcomes, lateness and duration, by default over 30 days.

    A failure that was repaired still counts.
    """
    from orchestrator.runs import reports

    if as_csv and as_json:
        raise click.UsageError("give either --csv or --json")
    tagged = None if tag is None else site.live.tagged(tag)
    found = reports.report(
        site.store, site.zone, reports.ReportFilter(*site.period(since, until), identifiers, tagged, batch)
    )
    if as_csv:
        click.echo(found.as_csv(), nl=False)
    elif as_json:
        for each in found.orchestrations:
            print_json(each)
    else:
        click.echo(f"Runs due from {local(found.since, site.zone)} to {local(found.until, site.zone)}", err=True)
        rows = [
            (
                each.identifier,
                *(f"{getattr(each, name):,}" for name in _COUNTS),
                *(
                    spread and " / ".join(map(length_in_words, vars(spread).values()))
                    for spread in (each.lateness, each.duration)
                ),
            )
            for each in found.orchestrations
        ]
        times = (f"{name} (median / p95 / worst)" for name in ("lateness", "duration"))
        print_table(("identifier", *(name.replace("_", " ") for name in _COUNTS), *times), rows, "No run was due then.")


COMMANDS = (report,)
