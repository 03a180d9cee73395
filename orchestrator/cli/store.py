"""`store`: backing it up, restoring it, and moving it."""

from pathlib import Path

import click

from orchestrator.cli.options import Site, actor, comment_option, with_site

_ON_HOLD = "The store is on hold. Settle the runs that are unknown or may have run, then `orchestrator resume backup`."


@click.group()
def store() -> None:
    """Back up or restore the store, or move it to PostgreSQL."""


@store.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@comment_option
@with_site
def backup(site: Site, file: Path, comment: str | None) -> None:
    """Copy the store to FILE while nodes run.

    The copy is paused, since what is queued in it may have run by the time it is restored. `resume backup` lifts that.
    """
    from orchestrator.operations.backups import back_up

    back_up(site.store, actor(comment), file)
    click.echo(f"Wrote {file}", err=True)


@store.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@comment_option
@with_site
def restore(site: Site, file: Path, comment: str | None) -> None:
    """Replace the SQLite store with the backup FILE. Stop every node first.

    The store is then on hold until `resume backup`. The store that it replaces is kept beside it.
    """
    from orchestrator.operations import backups

    kept = backups.restore(site.store_location, site.clock, actor(comment), file)
    click.echo(f"Restored {site.store_location}{f'; the old store is kept as {kept}' if kept else ''}.", err=True)
    click.echo(_ON_HOLD, err=True)


@store.command()
@comment_option
@with_site
def hold(site: Site, comment: str | None) -> None:
    """Put a store on hold that was restored by other means, such as pg_restore. Do it before a node starts."""
    from orchestrator.operations import backups

    backups.hold(site.store, site.catalog, actor(comment))
    click.echo(_ON_HOLD, err=True)


@store.command()
@click.argument("url")
@comment_option
@with_site
def move(site: Site, url: str, comment: str | None) -> None:
    """Move the store to an empty PostgreSQL database. Stop every node first."""
    from orchestrator.operations import moving

    name = moving.move(site.store, actor(comment), url, lambda line: click.echo(line, err=True))
    click.echo(f"Created the store {name}; start the nodes with that as --db.", err=True)


COMMANDS = (store,)
