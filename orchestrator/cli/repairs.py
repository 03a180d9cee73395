"""`retry`, `cancel`, `resolve` and `dismiss`, on runs by number or on a filter."""

import sys
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.history import filter_options, print_runs, run_filter
from orchestrator.cli.inputs import pairs_from, typed_fields_from
from orchestrator.cli.options import RUN_ID, Command, Site, actor, comment_option, json_option, with_site
from orchestrator.cli.output import harmless
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State

if TYPE_CHECKING:
    from orchestrator.runs.correcting import Correction
    from orchestrator.runs.repairs import Repair


def _choosing_runs(command: Command) -> Command:
    for option in (
        with_site,
        json_option,
        comment_option,
        click.option("--yes", "-y", is_flag=True, help="With a filter: do not ask first."),
        filter_options,
        click.option("--identifier", metavar="ID", help="Only runs of this orchestration."),
        click.argument("run_ids", metavar="[RUN]...", nargs=-1, type=RUN_ID),
    ):
        command = option(command)
    return command


def output_options(command: Command) -> Command:
    about = 'Outputs with numbers or lists, as in {"Kwh": 12}.'
    command = click.option("--outputs-json", metavar="OBJECT", help=about)(command)
    about = "An output, as text. It may be repeated."
    return click.option("--output", "outputs", metavar="NAME=VALUE", multiple=True, help=about)(command)


def _repair(
    site: Site,
    repair: "Repair",
    run_ids: tuple[int, ...],
    yes: bool,
    comment: str | None,
    as_json: bool,
    changes: "Correction | None" = None,
    **chosen: Any,
) -> None:
    from orchestrator.runs import history, repairs

    if bool(run_ids) == any(value not in (None, (), False) for value in chosen.values()):
        raise click.UsageError("give either the numbers of runs, or a filter such as --identifier, --state or --field")
    if changes and len(run_ids) != 1:
        raise click.UsageError("--set and --set-json go with the number of one run")
    if changes:
        done = repairs.retry_with_changes(site.store, site.catalog, actor(comment), run_ids[0], changes)
    elif run_ids:
        done = repairs.apply_to_runs(site.store, site.catalog, actor(comment), repair, run_ids)
    else:
        seen = repairs.matching(site.store, repair, wanted := run_filter(site, **chosen))
        if dismissed := repairs.count_dismissed(site.store, repair, wanted):
            click.echo(f"Leaving out {counted(dismissed, 'dismissed run')}; to retry one, give its number.", err=True)
        if barred := repairs.left_out(site.store, repair, wanted, seen):
            run_id, why = next(iter(barred.items()))
            click.echo(harmless(f"Leaving out {counted(len(barred), 'run')}, such as run {run_id}: {why}."), err=True)
        if wanted.is_search:
            click.echo("This takes the runs that have those values, and not the runs that they have started.", err=True)
        question = f"{repair.name.capitalize()} {counted(len(seen), 'run')}?"
        if seen and not yes and sys.stdin.isatty() and not click.confirm(question, err=True):
            raise Refusal("Nothing was changed.")
        repaired = repairs.apply_to_matching(site.store, site.catalog, actor(comment), repair, seen)
        if others := repaired.about_the_barred():
            click.echo(harmless(f"warning: {others}"), err=True)
        done = repaired.run_ids
    changed = history.runs_numbered(site.store, done)
    if repair is repairs.RETRY:
        # The retry of a step is its workflow's to make.
        of_steps = {run.workflow_id for run in changed if run.workflow_id and run.state is not State.QUEUED}
        changed += history.runs_numbered(site.store, sorted(of_steps - set(done)))
    print_runs(site, changed, as_json)
    if any(run.state in (State.QUEUED, State.SENDING, State.RUNNING) for run in changed):
        site.warn_if_idle()


@click.command()
@click.option("--set", "assignments", metavar="FIELD=VALUE", multiple=True, help="For one run: corrects a field first.")
@click.option("--set-json", metavar="OBJECT", help="The same with numbers or lists. null removes a field.")
@_choosing_runs
def retry(site: Site, /, assignments: tuple[str, ...], set_json: str | None, **options: Any) -> None:
    """Give runs another attempt, under the live revision.

    A filter takes failed runs, unless --state names others, and never a dismissed run.
    Retrying an unknown run may start its job twice.
    """
    from orchestrator.runs.correcting import Correction
    from orchestrator.runs.repairs import RETRY

    _repair(site, RETRY, changes=Correction(typed_fields_from((), set_json), pairs_from(assignments)), **options)


@click.command()
@_choosing_runs
def cancel(site: Site, /, **options: Any) -> None:
    """Cancel runs that have not ended.

    A command or a flow is stopped, and a tracked job is cancelled on its server.
    A request that is already on its way cannot be called back, and its answer stands.
    """
    from orchestrator.runs.repairs import CANCEL

    _repair(site, CANCEL, **options)


@click.command()
@click.option(
    "--as",
    "state",
    required=True,
    type=click.Choice(["succeeded", "failed", "cancelled", "running"], case_sensitive=False),
    help="What you found on the job server. `running` tracks the job again.",
)
@output_options
@_choosing_runs
def resolve(site: Site, /, state: str, outputs: tuple[str, ...], outputs_json: str | None, **options: Any) -> None:
    """Settle unknown runs, once you know what became of their jobs.

    With --as succeeded, give the outputs that whatever follows the run needs.
    """
    from orchestrator.runs.repairs import resolution

    _repair(site, resolution(State(state), typed_fields_from(outputs, outputs_json)), **options)


@click.command()
@_choosing_runs
def dismiss(site: Site, /, **options: Any) -> None:
    """Take failed runs off the console's list of what needs a person.

    They stay failed, and only a retry by number takes them.
    """
    from orchestrator.runs.repairs import DISMISS

    _repair(site, DISMISS, **options)


COMMANDS = (retry, cancel, resolve, dismiss)
