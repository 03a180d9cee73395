"""`approvals`, `approve`, `refuse`, `signal` and `skip-step`."""

import click

from orchestrator.cli.history import limit_option, print_runs
from orchestrator.cli.inputs import typed_fields_from
from orchestrator.cli.options import RUN_ID, Command, Site, actor, comment_option, json_option, with_site
from orchestrator.cli.output import print_rows
from orchestrator.cli.repairs import output_options


def _about_a_step(command: Command) -> Command:
    for option in (
        with_site,
        json_option,
        comment_option,
        click.argument("step"),
        click.argument("run_id", metavar="RUN", type=RUN_ID),
    ):
        command = option(command)
    return command


def _print_run(site: Site, run_id: int, as_json: bool) -> None:
    from orchestrator.runs.history import runs_numbered

    print_runs(site, runs_numbered(site.store, [run_id]), as_json)
    site.warn_if_idle()


@click.command()
@limit_option
@json_option
@with_site
def approvals(site: Site, limit: int, as_json: bool) -> None:
    """List the approvals that wait for a person, oldest run first."""
    from orchestrator.workflows.views import waiting_approvals

    columns = {"run": "run_id", "identifier": "identifier", "step": "step", "asked": "asked_at"}
    columns |= {"until": "waits_until", "question": "question"}
    print_rows(waiting_approvals(site.store, limit or 10**9), columns, site.zone, as_json, "No approval is waiting.")


@click.command()
@_about_a_step
def approve(site: Site, run_id: int, step: str, comment: str | None, as_json: bool) -> None:
    """Approve a workflow's step, so that the workflow goes on."""
    from orchestrator.workflows.steering import answer

    answer(site.store, site.catalog, actor(comment), run_id, step, is_approved=True)
    _print_run(site, run_id, as_json)


@click.command()
@_about_a_step
def refuse(site: Site, run_id: int, step: str, comment: str | None, as_json: bool) -> None:
    """Refuse a workflow's approval, which fails that step."""
    from orchestrator.workflows.steering import answer

    answer(site.store, site.catalog, actor(comment), run_id, step, is_approved=False)
    _print_run(site, run_id, as_json)


@click.command("skip-step")
@output_options
@click.option("--item", type=click.IntRange(1, 10**9), metavar="N", help="Only this item. By default all that failed.")
@_about_a_step
def skip_step(
    site: Site,
    run_id: int,
    step: str,
    outputs: tuple[str, ...],
    outputs_json: str | None,
    item: int | None,
    comment: str | None,
    as_json: bool,
) -> None:
    """Count a workflow's failed step, or its failed undo, as done.

    The workflow then goes on, unless something else has failed too.
    """
    from orchestrator.workflows import steering

    given = typed_fields_from(outputs, outputs_json)
    if not steering.skip_step(site.store, site.catalog, actor(comment), run_id, step, given, item).goes_on:
        click.echo(f"More has failed in or around run {run_id}; skip that too, or retry the outermost run.", err=True)
    _print_run(site, run_id, as_json)


@click.command()
@click.argument("identifier")
@click.argument("name")
@click.argument("assignments", metavar="[FIELD=VALUE]...", nargs=-1)
@click.option("--fields-json", metavar="OBJECT", help='Fields with numbers or lists, as in {"Amount": 80}.')
@click.option("--run", "run_id", type=RUN_ID, metavar="RUN", help="Chooses among several runs that it fits.")
@click.option("--message-id", metavar="ID", help="Sent again with the same id, it does not count twice.")
@comment_option
@json_option
@with_site
def signal(
    site: Site,
    identifier: str,
    name: str,
    assignments: tuple[str, ...],
    fields_json: str | None,
    run_id: int | None,
    message_id: str | None,
    comment: str | None,
    as_json: bool,
) -> None:
    """Send a Signal to the run of a workflow whose <wait> it matches."""
    from orchestrator.workflows.signals import send_signal

    fields = typed_fields_from(assignments, fields_json)
    _print_run(
        site,
        send_signal(site.store, site.catalog, actor(comment), identifier, name, fields, run_id, message_id),
        as_json,
    )


COMMANDS = (approvals, approve, refuse, skip_step, signal)
