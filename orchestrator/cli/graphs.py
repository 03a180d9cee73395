"""`graph`."""

import click

from orchestrator.cli.options import Site, with_site


@click.command()
@click.argument("identifier")
@with_site
def graph(site: Site, identifier: str) -> None:
    """Print a workflow, a cycle (BATCH.CYCLE) or a whole batch as a Mermaid flowchart, offline."""
    from orchestrator.operations.mermaid import flowchart

    click.echo(flowchart(site.compile().require(), identifier).encode())


COMMANDS = (graph,)
