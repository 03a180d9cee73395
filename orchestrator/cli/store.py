"""`store`: backing it up, and moving it."""

from pathlib import Path

import click

from orchestrator.cli.options import Site, actor, comment_option, with_site


@click.group()
def store() -> None:
    """Back up a SQLite store, or move it to PostgreSQL."""


@store.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@comment_option
@with_site
def backup(site: Site, file: Path, comment: str | None) -> None:
    """Copy the store to FILE while nodes run.

    The copy is paused, since what is queued in it may have run by the time it is restored. `resume backup` lifts that.
    """
    from orchestrator.operations.copies import back_up

    back_up(site.store, actor(comment), file)
    click.echo(f"Wrote {file}", err=True)


@store.command()
@click.argument("url")
@comment_option
@with_site
def move(site: Site, url: str, comment: str | None) -> None:
    """Move the store to an empty PostgreSQL database. Stop every node first."""
    from orchestrator.operations import copies

    name = copies.move(site.store, actor(comment), url, lambda line: click.echo(line, err=True))
    click.echo(f"Created the store {name}; start the nodes with that as --db.", err=True)


COMMANDS = (store,)
