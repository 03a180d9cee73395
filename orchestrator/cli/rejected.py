"""`rejected`: messages that could not be used."""

from collections.abc import Sequence
from pathlib import Path

import click

from orchestrator.cli.inputs import MESSAGE_FILE, message_from
from orchestrator.cli.options import RUN_ID, Site, actor, comment_option, json_option, with_site
from orchestrator.cli.output import local, print_json, print_table
from orchestrator.model.problems import Refusal

_numbers = click.argument("numbers", metavar="[ID]...", nargs=-1, type=RUN_ID)
_all = click.option("--all", "everything", is_flag=True, help="Every one that is listed.")


@click.group()
def rejected() -> None:
    """List, replay or discard messages that could not be used."""


@rejected.command("list")
@json_option
@with_site
def list_rejected(site: Site, as_json: bool) -> None:
    """List the rejected messages that are neither replayed nor discarded, oldest first."""
    from orchestrator.messaging.rejected import open_rejections, whole_rejection

    found = open_rejections(site.store)
    if as_json:
        for rejection in found:
            whole = vars(whole_rejection(site.store, rejection.id))
            print_json({name: value for name, value in whole.items() if value or name != "body_base64"}, site.zone)
        return
    rows = [(each.id, local(each.received_at, site.zone), each.queue, each.reason) for each in found]
    print_table(("id", "received", "queue", "reason"), rows, "No message is rejected.")


@rejected.command()
@click.argument("number", metavar="ID", type=RUN_ID)
@with_site
def body(site: Site, number: int) -> None:
    """Print a rejected message's body, byte for byte."""
    from orchestrator.messaging.rejected import body_of

    click.echo(body_of(site.store, number), nl=False)


@rejected.command()
@_numbers
@_all
@click.option("--with", "file", type=MESSAGE_FILE, help="For one message: a corrected body.")
@comment_option
@json_option
@with_site
def replay(
    site: Site, numbers: tuple[int, ...], everything: bool, file: Path | None, comment: str | None, as_json: bool
) -> None:
    """Try rejected messages again under the live revision. Those that still cannot be used stay rejected."""
    from orchestrator.messaging import rejected as rejections

    if file and len(numbers) != 1:
        raise click.UsageError("--with goes with one ID")
    failures, chosen = [], _chosen(site, numbers, everything)
    correction = rejections.correction_from_file(site.store, numbers[0], message_from(file)) if file else None
    for number, result in rejections.replay_all(site.store, site.catalog, actor(comment), chosen, correction):
        if isinstance(result, Refusal):
            failures.append(str(result))
        elif as_json:
            print_json({"id": number, "run_id": result if isinstance(result, int) else None})
        else:
            click.echo(f"Rejection {number} is now {f'run {result}' if isinstance(result, int) else result}.")
    site.warn_if_idle()
    if failures:
        raise Refusal("\n".join(failures))


@rejected.command()
@_numbers
@_all
@comment_option
@with_site
def discard(site: Site, numbers: tuple[int, ...], everything: bool, comment: str | None) -> None:
    """Take rejected messages off the list. Their bodies stay in the store."""
    from orchestrator.messaging import rejected as rejections

    rejections.discard(site.store, site.catalog, actor(comment), chosen := _chosen(site, numbers, everything))
    for number in chosen:
        click.echo(f"Rejection {number} is discarded.")


def _chosen(site: Site, numbers: tuple[int, ...], everything: bool) -> Sequence[int]:
    from orchestrator.messaging.rejected import open_rejections

    if bool(numbers) == everything:
        raise click.UsageError("give either IDs or --all")
    return numbers or [rejection.id for rejection in open_rejections(site.store)]


COMMANDS = (rejected,)
