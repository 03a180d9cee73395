"""What a person can do to one job."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.model.batches import JobAction, JobStatus, Phase
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import UNDER_WAY, State
from orchestrator.operations.audit import Actor, record
from orchestrator.operations.batches.board import Board
from orchestrator.operations.batches.jobs import Explanation, explanation_of
from orchestrator.operations.repairs import RETRY
from orchestrator.revision.revision import Revision
from orchestrator.rules.advancing import advance
from orchestrator.rules.attempts import retry_runs
from orchestrator.rules.batches.admission import Doorway
from orchestrator.rules.batches.cycles import ready_for_use
from orchestrator.rules.batches.executions import CHANGE_JOBS, EXECUTIONS, JOBS, is_over_for_now, path_of, subject_of
from orchestrator.rules.batches.jobs import consider, missing_events, signals_given, signals_needed_by, take_back_passes
from orchestrator.rules.batches.launching import launch
from orchestrator.rules.cancelling import cancel_runs
from orchestrator.rules.catalog import Catalog
from orchestrator.rules.endings import end_runs
from orchestrator.rules.families import members_in
from orchestrator.rules.reach import why_out_of_reach
from orchestrator.store.database import Store
from orchestrator.store.tables import batch_executions, batch_jobs
from orchestrator.store.transaction import Row, Transaction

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
) -> list[Explanation]:
    """All of them or none. Returns each as it then stands."""
    with catalog.writing(store) as (tx, revision):
        advance(tx, revision)
        board = Board(tx)
        done = _in_their_next_passes(tx, revision, board, board.find(batch, names), action)
        for job in done:
            if action is JobAction.RELEASE_SKIP:
                job = (board := Board(tx)).job(job.execution_id, job.id)  # Each changes what the next will find.
            _Steering(tx, revision, board, job, actor, force).do(action)
            record(tx, actor, f"{action}{' by force' if force else ''}", subject_of(job))
        # Only now, or skipping one job could start another that is to be skipped too.
        consider(tx, revision, [job.id for job in done])
        advance(tx, revision)
        board = Board(tx)
        return [explanation_of(tx, board, board.job(job.execution_id, job.id)) for job in done]


def check_day(store: Store, batch: str, name: str, seen: str) -> None:
    """A page may have been left open while the day turned."""
    with store.read() as tx:
        if (on := Board(tx).find(batch, [name])[0].business_date) != seen:
            raise Refusal(f"that was the job of {seen}, and the day is now {on}; look at it again")


def _in_their_next_passes(
    tx: Transaction, revision: Revision, board: Board, jobs: list[Row], action: JobAction
) -> list[Row]:
    """Once an hourly or ad hoc flow is over, an action for Pending jobs applies to the next time that it runs."""
    over = {job.execution_id for job in jobs if is_over_for_now(job) and action in ACTIONS_ON[JobStatus.PENDING]}
    following = {each: ready_for_use(tx, revision, tx.rows(EXECUTIONS.filter_by(id=each))[0]).id for each in over}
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

    def do(self, action: JobAction) -> None:
        job, status = self.job, self.board.status(self.job)
        if action not in ACTIONS_ON[status]:
            possible = " or ".join(ACTIONS_ON[status]) or "nothing"
            raise Refusal(f"{job.name} is {status} ({self.board.reason(job)}); {possible} can be done to it")
        if action is not JobAction.KILL and (why := why_out_of_reach(self.tx, job)):
            raise Refusal(f"nothing can be done to {job.name}: {why}")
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
                self._retry(status)
            case JobAction.KILL:
                cancel_runs(self.tx, self.revision, members_in(self.tx, [job.run_id], UNDER_WAY), str(self.actor))
            case JobAction.RUN:
                self._run()

    def _change(self, **values: object) -> None:
        self.tx.change_among(CHANGE_JOBS, [self.job.id], **values)

    def _withdraw_own(self, why: str) -> None:
        family = self.board.family(self.job)
        if not self._withdraw(self.job, why) and family and family.is_unsent:
            cause = f"run {family.run.id} is queued to finish what an earlier attempt may have committed in part"
            raise Refusal(f"{self.job.name} cannot be {why}: {cause}; cancel that run, and the job is Failed")

    def _withdraw(self, job: Row, why: str) -> bool:
        """A run that is only queued is cancelled, and the job gets another when it is due again."""
        family = self.board.family(job)
        if not family or not family.can_be_withdrawn:
            return False
        outcome = Outcome(State.CANCELLED, f"withdrawn while it was queued: {self.actor} {why} {self.job.name}")
        end_runs(self.tx, self.revision, [(family.run, outcome)])
        self.tx.change_among(CHANGE_JOBS, [job.id], run_id=None)
        return True

    def _retry(self, status: JobStatus) -> None:
        if status is JobStatus.SYSTEM_HELD and not self.force:
            raise Refusal(f"{self.job.name} may have run: {self.board.reason(self.job)}, or retry it by force")
        if not (members := members_in(self.tx, [self.job.run_id], RETRY.states)):
            raise Refusal(f"{self.job.name} has no run to retry: {self.board.reason(self.job)}")
        retry_runs(self.tx, self.revision, members, str(self.actor))

    def _run(self) -> None:
        job, tx = self.job, self.tx
        if job.run_id:
            raise Refusal(f"{job.name} already has run {job.run_id}: {self.board.reason(job)}")
        if job.phase != Phase.RUNNING:
            doorway, execution = Doorway(tx, job.batch), tx.rows(EXECUTIONS.filter_by(id=job.execution_id))[0]
            doorway.check_mode(execution)
            if why := doorway.why_held_up(execution):
                raise Refusal(f"{job.name} cannot run now: {why}")
        before = (self.board.job(job.execution_id, job.execution_id + position) for position in job.after)
        lacks = [other.name for other in before if not other.passed_at]
        given = signals_given(tx, signals_needed_by(job))
        lacks += [each.split()[1] for each in signals_needed_by(job) if each not in given]
        lacks += [f"the outside event {name}" for name in missing_events(job)]
        if lacks and not self.force:
            raise Refusal(f"{job.name} still waits for {', '.join(lacks[:10])}; only force runs it out of order")
        launch(tx, self.revision, [job], self.actor.user)

    def _release_skip(self) -> None:
        """It is refused once anything has gone ahead on the strength of the skip, which would then be out of order."""
        passed = {self.job.id: self.job} if self.job.passed_at else {}
        waiting, dependants = list(passed.values()), {}
        while waiting:
            job = waiting.pop()
            if job.then and job.announced_at:
                raise Refusal(f"the skip cannot be released: {job.name} has started {job.then[0]}")
            for follower in (self.board.job(job.execution_id, job.execution_id + each) for each in job.followers):
                dependants[follower.id] = follower
                if follower.passed_at and follower.id not in passed:
                    passed[follower.id] = follower
                    waiting += [] if follower.run_id else [follower]
        dependants |= {job.id: job for job in self._outside_dependants({path_of(job) for job in passed.values()})}
        for job in dependants.values():
            if job.run_id and not self._withdraw(job, "released the skip of"):
                raise Refusal(f"the skip cannot be released: {self.board.name_from(self.job, job)} has gone ahead")
        take_back_passes(self.tx, list(passed.values()))
        self._change(skipped_by=None)
        consider(self.tx, self.revision, [job.id for job in dependants.values() if job.run_id])

    def _outside_dependants(self, paths: set[str]) -> list[Row]:
        has_started = batch_jobs.c.run_id.is_not(None), batch_jobs.c.needs.is_not(None)
        found = self.tx.rows(JOBS.where(batch_executions.c.business_date == self.job.business_date, *has_started))
        return [self.board.job(job.execution_id, job.id) for job in found if paths.intersection(job.needs)]
