"""`threads`: the threads of data actions."""

import click

from orchestrator.cli.history import limit_option
from orchestrator.cli.options import RUN_ID, Site, json_option, with_site
from orchestrator.cli.output import print_rows


@click.command()
@click.argument("run_id", metavar="[RUN]", type=RUN_ID, required=False)
@click.option("--identifier", metavar="ID", help="Only those of this orchestration.")
@click.option("--in-progress", is_flag=True, help="Only those that are still running.")
@limit_option
@json_option
@with_site
def threads(
    site: Site, run_id: int | None, identifier: str | None, in_progress: bool, limit: int, as_json: bool
) -> None:
    """List the threads of extracts, imports and SQL steps, with their states and counts."""
    from orchestrator.runs.thread_history import list_threads

    found = list_threads(site.store, run_id, identifier, in_progress=in_progress, limit=limit)
    columns = {"identifier": "identifier", "run": "run_id"} | {
        name: name for name in ("rerun", "thread", "state", "records", "name")
    }
    print_rows(found, columns, site.zone, as_json, "No threads match.")


COMMANDS = (threads,)
