"""`imports`: the ledger of the files that an import has loaded."""

import click

from orchestrator.cli.history import limit_option
from orchestrator.cli.options import RUN_ID, Site, acting, actor, json_option, with_site
from orchestrator.cli.output import print_rows, report


@click.group()
def imports() -> None:
    """See which files an import has loaded, and let it load one again."""


@imports.command("list")
@click.argument("identifier")
@limit_option
@json_option
@with_site
def list_all(site: Site, identifier: str, limit: int, as_json: bool) -> None:
    """List the files in an import's ledger, newest first. One with 0 records was empty, or a copy of another."""
    from orchestrator.operations.imports import list_imported

    found = list_imported(site.store, site.catalog, identifier, limit)
    columns = {"file": "file", "loaded": "loaded_at", "run": "run_id", "records": "records"}
    print_rows(found, columns, site.zone_of(identifier), as_json, "No file has been loaded into its table.")


@imports.command()
@click.argument("identifier")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--run", "run_id", type=RUN_ID, metavar="RUN", help="Of several files of one name, the one that it loaded."
)
@click.option("--all", "every_load", is_flag=True, help="All files of that name.")
@acting
def forget(
    site: Site,
    identifier: str,
    files: tuple[str, ...],
    run_id: int | None,
    every_load: bool,
    comment: str | None,
    as_json: bool,
) -> None:
    """Remove files from an import's ledger, so that its next run loads them again. Delete their rows first."""
    from orchestrator.operations.imports import forget_imported

    names = forget_imported(site.store, site.catalog, actor(comment), identifier, files, run_id, every_load=every_load)
    for name in names:
        said = f"Forgot {name}. Its rows are still in the table unless you have deleted them."
        report(as_json, {"identifier": identifier, "file": name}, said)


COMMANDS = (imports,)
