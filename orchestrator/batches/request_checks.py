"""Refuses a cycle's request whose parameters or fields would silently be lost, or would make a job fail."""

from collections.abc import Collection, Sequence

from sqlalchemy import select

from orchestrator.batches.configuration.fields import fields_read_in, may_read_any_field
from orchestrator.batches.configuration.plans import CyclePlan
from orchestrator.batches.cycle_request import OWN_FIELDS, CycleRequest
from orchestrator.batches.executions import ARGUMENTS_OF, REQUEST_FIELDS, is_over_for_now, jobs_in, path_of
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import KnownNames, Refusal, hint, nearest, quoted
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.tables import steps

_NAMES = select(steps.c.name).where(among(steps.c.execution_id))


def check_parameters(tx: Transaction, parameters: Collection[str], wanted: Sequence[Row]) -> None:
    """A job that is misspelt, or is in another flow, would silently run with its usual arguments."""
    given = [key for key in parameters if "." in key and nearest(f"{key.partition('.')[0]}.", [ARGUMENTS_OF])]
    known = {ARGUMENTS_OF + row.name for row in tx.rows_among(_NAMES, [each.id for each in wanted] if given else [])}
    for key in (each for each in given if each not in known):
        flows = " or ".join(f"{each.cycle}/{each.flow}" for each in wanted)
        raise Refusal(f"{quoted(key)} names no job of {flows}{hint(key, known)}")


def check_fields(
    tx: Transaction,
    revision: Revision,
    cycle: CyclePlan,
    request: CycleRequest,
    wanted: Sequence[Row],
    *,
    is_typed: bool,
) -> None:
    """`is_typed` says that a person gave the fields, and may have misspelt one that a job reads."""
    flows = [cycle.flows[each.flow] for each in wanted if each.flow in cycle.flows]
    reads = list(fields_read_in(revision, flows))
    names = {each.name for each in reads}
    unread = [name for name in request.fields if name not in names]
    is_open_ended = bool(unread) and may_read_any_field(revision, flows)
    not_given = KnownNames([*OWN_FIELDS, *(names - request.fields.keys() if is_typed else ())])
    for name in unread:
        meant = not_given.nearest(name)
        if meant and (not is_open_ended or _is_a_slip(name, meant)):
            raise Refusal(f'no job of the cycle reads the field {quoted(name)}; did you mean "{meant}"?')
    # A nightly flow that goes on after a cancellation still has the fields of its earlier request.
    kept = (each.parameters or {} for each in wanted if not is_over_for_now(each))
    given = {*request.fields, *(name for parameters in kept for name in parameters.get(REQUEST_FIELDS, ()))}
    lacking = [each for each in reads if each.is_required_of_request and each.name not in given]
    if lacking:
        to_run = {path_of(job) for job in jobs_in(tx, [each.id for each in wanted]) if _is_to_run(job)}
        for each in (each for each in lacking if each.job.path in to_run):
            raise Refusal(f'the job {each.job.settings.name} needs the field "{each.name}"; give it with the request')


def _is_to_run(job: Row) -> bool:
    return not job.disabled and (is_over_for_now(job) or not (job.skipped_by or job.run_id))


def _is_a_slip(name: str, meant: str) -> bool:
    from rapidfuzz.distance import OSA

    return OSA.distance(name.casefold(), meant.casefold()) <= 1
