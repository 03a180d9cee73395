"""`batch jobs`, `batch why`, and the actions on a batch's jobs."""

from datetime import date

import click

from orchestrator.batches.states import JobAction, JobStatus
from orchestrator.cli.options import RUN_ID, Site, acting, actor, date_option, json_option, with_site
from orchestrator.cli.output import local, print_facts, print_json, print_table

batch_argument = click.argument("name", metavar="BATCH")
open_day_option = date_option("Refuse unless this is the open day.")

_STATUSES = {status.lower().replace(" ", "-"): status for status in JobStatus}
_HELP = {
    JobAction.HOLD: "Keep Pending jobs from starting.",
    JobAction.RELEASE: "End the holds of jobs.",
    JobAction.SKIP: "Skip Pending, held or Failed jobs, which frees their dependants.",
    JobAction.RELEASE_SKIP: "Take back the skips of jobs, unless their dependants have gone ahead.",
    JobAction.RETRY: "Run Failed jobs again, under the next rerun number.",
    JobAction.KILL: "Cancel Running jobs, which are then Failed.",
    JobAction.RUN: "Run single jobs without starting their cycle, which will not run them again.",
}
_FORCES = {JobAction.RETRY: "Even one that is System Held, and may have run.", JobAction.RUN: "Even out of order."}


@click.command()
@batch_argument
@click.argument("cycle", required=False)
@click.option("--status", "statuses", type=click.Choice(list(_STATUSES), case_sensitive=False), multiple=True)
@date_option("An earlier business date.")
@click.option("--pass", "pass_id", metavar="PASS", type=RUN_ID, help="An earlier pass, as `batch passes` lists it.")
@json_option
@with_site
def jobs(
    site: Site,
    name: str,
    cycle: str | None,
    statuses: tuple[str, ...],
    on: date | None,
    pass_id: int | None,
    as_json: bool,
) -> None:
    """List the day's jobs, each with its status and the reason."""
    from orchestrator.batches.operations.jobs import list_jobs

    found = list_jobs(site.store, name, on, cycle, [_STATUSES[each] for each in statuses], pass_id)
    if as_json:
        for job in found:
            print_json(job, site.zone)
        return
    rows = [
        (
            job.cycle if job.flow == job.cycle else f"{job.cycle}/{job.flow}",
            *(job.name, job.status, job.run_id, job.rerun or None),
            "; ".join(filter(None, [job.reason, job.root_cause])),
        )
        for job in found
    ]
    print_table(("flow", "job", "status", "run", "rerun", "reason"), rows, "No jobs match.")


@click.command()
@batch_argument
@click.argument("job_name", metavar="JOB")
@date_option("An earlier business date.")
@json_option
@with_site
def why(site: Site, name: str, job_name: str, on: date | None, as_json: bool) -> None:
    """Say why a job waits, down to the root causes, or why it failed, with the reply."""
    from orchestrator.batches.operations.jobs import explain

    job = explain(site.store, name, job_name, on)
    if as_json:
        print_json(job, site.zone)
        return
    print_facts(
        {
            "job": f"{job.name}, in {job.cycle}/{job.flow} of {job.business_date}",
            "status": job.status,
            "reason": job.reason,
            "run": job.run_id,
            "rerun": job.rerun or None,
            "started": local(job.started_at, site.zone),
            "HTTP status": job.http_status,
            "reply": job.reply,
            "log": job.log,
        }
    )
    if causes := [cause for cause in job.causes if cause.chain[1:]]:
        click.echo()
        rows = [(each.chain[-1], each.status, _through(each.chain[1:-1]), each.reason) for each in causes]
        print_table(("root cause", "status", "through", "reason"), rows)


def _through(names: list[str]) -> str:
    return " < ".join(names if len(names) <= 4 else [*names[:2], f"({len(names) - 3:,} more)", names[-1]])


def _action(action: JobAction) -> click.Command:
    @batch_argument
    @click.argument("job_names", metavar="JOB...", nargs=-1, required=True)
    @open_day_option
    @acting
    def act(
        site: Site,
        name: str,
        job_names: tuple[str, ...],
        on: date | None,
        comment: str | None,
        as_json: bool,
        force: bool = False,
    ) -> None:
        from orchestrator.batches.operations.steering import act_on_jobs

        for job in act_on_jobs(site.store, site.catalog, actor(comment), name, job_names, action, force=force, on=on):
            if as_json:
                print_json(job, site.zone)
            else:
                print_facts({job.name: f"{job.status}: {job.reason}"})
        site.warn_if_idle()

    if action in _FORCES:
        act = click.option("--force", is_flag=True, help=_FORCES[action])(act)
    return click.command(action.value, help=_HELP[action])(act)


COMMANDS = (jobs, why, *map(_action, JobAction))
