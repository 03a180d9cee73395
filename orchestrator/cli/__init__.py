"""The command line: a thin layer over `operations`. Each command's libraries are imported only when it runs."""

import os
import sys
from typing import Any

import click

from orchestrator.cli import (
    backfill,
    configuring,
    graphs,
    history,
    imports,
    planning,
    rejected,
    repairs,
    reports,
    secrets,
    serving,
    starting,
    store,
    threads,
)
from orchestrator.features import faces_in
from orchestrator.model.problems import Refusal


def _fill_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, or the next file, perhaps the store, would take its place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, stream := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        _fill_closed_streams()
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            click.echo(refusal, err=True)
            raise click.exceptions.Exit(refusal.exit_status) from None
        except UnicodeEncodeError as error:
            click.echo(f"an argument is not UTF-8 text: {error.object!a:.200}", err=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            if not (cause := getattr(error, "orig", None)):
                raise
            click.echo(f"the store refused: {cause}", err=True)
        raise click.exceptions.Exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="orchestrator")
def main() -> None:
    """Starts jobs on other people's servers, on time and once."""


_CORE = configuring, serving, starting, history, repairs, rejected, backfill, imports, threads, planning, secrets, store
for _module in (*_CORE, reports, graphs, *faces_in("orchestrator.cli")):
    for _command in _module.COMMANDS:
        main.add_command(_command)
