"""What a person can do to one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from orchestrator.batches.admission import AdmissionCheck
from orchestrator.batches.cycles import ready_for_use
from orchestrator.batches.days import open_day_of
from orchestrator.batches.executions import execution_of, is_gone, is_over_for_now, signals_needed_by, subject_of
from orchestrator.batches.jobs import Jobs, consider
from orchestrator.batches.operations.board import Board, check_date
from orchestrator.batches.operations.jobs import Explanation, JobView, explanation_of
from orchestrator.batches.reopening import Reopening, withdraw
from orchestrator.batches.retry_guard import why_out_of_reach
from orchestrator.batches.states import JobAction, JobStatus, Phase
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Refusal
from orchestrator.runs.advancing import advance
from orchestrator.runs.cancelling import cancel_trees
from orchestrator.runs.enqueue import retry_runs
from orchestrator.runs.repairs import RETRY
from orchestrator.runs.run import Run
from orchestrator.runs.trees import members_in
from orchestrator.store.audit import Actor, BulkEntry, Subject
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.engine import CHANGE_STEPS, launch, missing_events, signals_given

ACTIONS_ON: dict[JobStatus, tuple[JobAction, ...]] = {
    JobStatus.PENDING: (JobAction.HOLD, JobAction.SKIP, JobAction.RUN),
    JobStatus.HOLD: (JobAction.RELEASE, JobAction.SKIP),
    JobStatus.RUNNING: (JobAction.KILL,),
    JobStatus.FAILED: (JobAction.RETRY, JobAction.SKIP),
    JobStatus.SYSTEM_HELD: (JobAction.RETRY,),
    JobStatus.SKIPPED: (JobAction.RELEASE_SKIP,),
    JobStatus.COMPLETED: (),
    JobStatus.DISABLED: (),
}


def act_on_jobs(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    batch: str,
    names: Sequence[str],
    action: JobAction,
    *,
    force: bool = False,
    on: date | None = None,
) -> list[Explanation]:
    """All of them or none. Returns each as it then stands. With `on`, they must be of that business date."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        board = Board(tx)
        found = board.find(batch, names)
        for job in found:
            check_date(job.business_date, on)
        done = _in_their_next_passes(tx, revision, board, found, action)
        for job in done:
            if action is JobAction.RELEASE_SKIP:
                job = (board := Board(tx)).job(job.execution_id, job.id)  # Each changes what the next will find.
            _Steering(tx, revision, board, job, actor, force).do(action)
        subjects = [Subject(subject_of(job), job.run_id) for job in done]
        BulkEntry(actor, f"{action}{' by force' if force else ''}", "job").add(tx, subjects)
        # Only now, or skipping one job could start another that is to be skipped too.
        consider(tx, revision, [job.id for job in done])
        advance(tx, revision)
        board = Board(tx)
        return [explanation_of(tx, board, board.job(job.execution_id, job.id)) for job in done]


@dataclass(frozen=True)
class Offer:
    """What can be done to a job as things stand, without force."""

    actions: list[JobAction]
    events: list[str]
    is_for_next_pass: bool = False


def offers_for(store: Store, catalog: Catalog, jobs: Sequence[JobView]) -> dict[int, Offer]:
    with store.read() as tx:
        board, revision, batches = Board(tx), catalog.live(tx), {job.batch for job in jobs}
        present = {each.id: each for batch in batches for each in board.executions(batch)}
        open_days = {(batch, day.business_date) for batch in batches if (day := open_day_of(tx, batch))}

        def offer(view: JobView) -> Offer:
            if not (execution := present.get(view.pass_id)):
                return Offer([], [])
            job, is_open = board.job(view.pass_id, view.id), (view.batch, view.business_date) in open_days
            steering = _Steering(tx, revision, board, job, Actor("", ""), force=False)
            # A job that still has a predecessor to wait for is refused anyway, and there may be thousands.
            wanted = [each for each in ACTIONS_ON[view.status] if not (each is JobAction.RUN and job.blockers)]
            if is_over_for_now(execution) and view.status is not JobStatus.RUNNING:
                goes_on = is_open and not (is_gone(execution) or job.disabled)
                following = [JobAction.SKIP] if job.held_by else [JobAction.HOLD, JobAction.SKIP]
                return Offer(following if goes_on else [], [], is_for_next_pass=True)
            if view.status is JobStatus.RUNNING and (tree := board.tree(job)) and tree.run.cancelled_by:
                wanted = []
            events = view.awaited_events if is_open and not is_gone(execution) else []
            return Offer([each for each in wanted if steering.allows(each)], events)

        return {job.id: offer(job) for job in jobs}


def _in_their_next_passes(
    tx: Transaction, revision: Revision, board: Board, jobs: list[Row], action: JobAction
) -> list[Row]:
    """Once an hourly or ad hoc flow is over, an action for Pending jobs applies to the next time that it runs."""
    concerned = {job.execution_id: job for job in jobs if action in ACTIONS_ON[JobStatus.PENDING]}
    following = {}
    for execution in (execution_of(tx, job) for job in concerned.values()):
        if is_gone(execution):
            raise Refusal(
                f"the flow {execution.cycle}/{execution.flow} was removed from the day, and will not run again"
            )
        following[execution.id] = ready_for_use(tx, revision, execution).id
    firsts = (following.get(job.execution_id, job.execution_id) for job in jobs)
    return [board.job(first, first + job.id - job.execution_id) for job, first in zip(jobs, firsts, strict=True)]


@dataclass(frozen=True)
class _Steering:
    tx: Transaction
    revision: Revision
    board: Board
    job: Row
    actor: Actor
    force: bool

    def allows(self, action: JobAction) -> bool:
        try:
            self.check(action)
        except Refusal:
            return False
        return True

    def check(self, action: JobAction) -> None:
        """Raises the refusal, if there is one. It changes nothing."""
        job, status, tree = self.job, self.board.status(self.job), self.board.tree(self.job)
        if action not in ACTIONS_ON[status]:
            possible = " or ".join(ACTIONS_ON[status]) or "nothing"
            raise Refusal(f"{job.name} is {status} ({self.board.reason(job)}); {possible} can be done to it")
        if action is not JobAction.KILL and (why := why_out_of_reach(self.tx, job)):
            raise Refusal(f"nothing can be done to {job.name}: {why}")
        match action:
            case JobAction.HOLD | JobAction.SKIP if tree and tree.is_unsent and not tree.can_be_withdrawn:
                cause = f"run {tree.run.id} is queued to finish what an earlier attempt may have committed in part"
                done = "held" if action is JobAction.HOLD else "skipped"
                raise Refusal(f"{job.name} cannot be {done}: {cause}; cancel that run, and the job is Failed")
            case JobAction.RELEASE_SKIP if why := Reopening(self.tx, [job]).too_late.get(job.id):
                raise Refusal(f"the skip cannot be released: {why}")
            case JobAction.RETRY:
                self._runs_to_retry()
            case JobAction.RUN:
                self._check_run()

    def do(self, action: JobAction) -> None:
        self.check(action)
        job = self.job
        match action:
            case JobAction.HOLD:
                self._withdraw_own("held")
                self._change(held_by=str(self.actor))
            case JobAction.RELEASE:
                self._change(held_by=None)
            case JobAction.SKIP:
                self._withdraw_own("skipped")
                self._change(skipped_by=str(self.actor))
            case JobAction.RELEASE_SKIP:
                self._release_skip()
            case JobAction.RETRY:
                retry_runs(self.tx, self.revision, self._runs_to_retry(), str(self.actor))
            case JobAction.KILL:
                cancel_trees(self.tx, self.revision, [job.run_id], str(self.actor))
            case JobAction.RUN:
                launch(Jobs(self.tx, self.revision, self.actor.user), [job])

    def _change(self, **values: object) -> None:
        self.tx.change_among(CHANGE_STEPS, [self.job.id], **values)

    def _withdraw_own(self, why: str) -> None:
        tree = self.board.tree(self.job)
        if tree and tree.can_be_withdrawn:
            withdraw(self.tx, self.revision, [(self.job, tree)], f"{self.actor} {why} {self.job.name}")

    def _runs_to_retry(self) -> list[Run]:
        if self.board.status(self.job) is JobStatus.SYSTEM_HELD and not self.force:
            raise Refusal(f"{self.job.name} may have run: {self.board.reason(self.job)}, or retry it by force")
        if not (members := members_in(self.tx, [self.job.run_id], RETRY.states)):
            raise Refusal(f"{self.job.name} has no run to retry: {self.board.reason(self.job)}")
        # Naming the job names its own run, but none of those that its run has started.
        if not (wanted := [run for run in members if run.id == self.job.run_id or not run.dismissed_by]):
            dismissed = f"run {members[0].id} was dismissed by {members[0].dismissed_by}"
            raise Refusal(
                f"{self.job.name} was not retried: {dismissed}; `retry` that run by its number, or skip the job"
            )
        for run in (each for each in wanted if each.identifier not in self.revision.orchestrations):
            lack = f'its orchestration "{run.identifier}" is removed'
            raise Refusal(f"{self.job.name} cannot be retried: {lack}; put that back, or skip the job")
        return wanted

    def _check_run(self) -> None:
        job, tx = self.job, self.tx
        if job.run_id:
            raise Refusal(f"{job.name} already has run {job.run_id}: {self.board.reason(job)}")
        if job.phase != Phase.RUNNING:
            admission, execution = AdmissionCheck(tx, job.batch), execution_of(tx, job)
            admission.check_mode(execution)
            if why := admission.why_held_up(execution):
                raise Refusal(f"{job.name} cannot run now: {why}")
        before = (self.board.job(job.execution_id, job.execution_id + position) for position in job.after)
        lacks = [other.name for other in before if not other.passed_at]
        given = signals_given(tx, signals_needed_by(job))
        lacks += [each.split()[1] for each in signals_needed_by(job) if each not in given]
        lacks += [f"the outside event {name}" for name in missing_events(job)]
        if lacks and not self.force:
            raise Refusal(f"{job.name} still waits for {', '.join(lacks[:10])}; only force runs it out of order")

    def _release_skip(self) -> None:
        why = f"{self.actor} released the skip of {self.job.name}"
        affected = Reopening(self.tx, [self.job]).put_back(self.revision, [self.job.id], why)
        self._change(skipped_by=None)
        consider(self.tx, self.revision, set(affected) - {self.job.id})
