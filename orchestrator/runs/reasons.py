"""Why a run stands where it does. This is worked out when it is read, or an outage would rewrite the whole backlog."""

from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import select

from orchestrator.model.runs import ACTIVE_STATES, WAITING_STEPS, ActionKind, Hold, State
from orchestrator.runs.handlers import all_handlers
from orchestrator.runs.key_turns import why_held_for_key
from orchestrator.runs.limits import Limits
from orchestrator.runs.overlap import an_active_run
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.nodes import LivingNode, Role, living_nodes
from orchestrator.store.records import live_record
from orchestrator.store.transaction import Row, Transaction

_ANY_SENDING = select(runs.c.id).where(runs.c.state == State.SENDING).limit(1)


class Reasons:
    """Explains runs as one transaction sees them."""

    def __init__(self, tx: Transaction, coming: Sequence[Run] = ()) -> None:
        """`coming` are runs that it will be asked about. Their workflows are then read together."""
        self._tx = tx
        self._of_workflows = _explain_workflows(tx, coming)

    def reason_of(self, run: Run) -> str:
        if run.state is State.QUEUED:
            return self._why_queued(run)
        if run.is_workflow and run.state is State.RUNNING:
            return self._of_workflows.get(run.id) or _explain_workflows(self._tx, [run])[run.id]
        is_remote = run.action_kind in (ActionKind.REMOTE, None)
        reason = run.reason or ("waiting for the server's answer" if is_remote else f"the {run.group} is running")
        if run.state is State.UNKNOWN and run.poll_at:
            return f"{reason}; it may yet settle by itself"
        is_stopping = run.cancelled_by and run.state in ACTIVE_STATES
        return f"{reason}; {run.cancelled_by} has asked to cancel it" if is_stopping else reason

    def is_throttled(self, run: Run) -> bool:
        needs_room = run.pool and not run.has_permit and run.step not in WAITING_STEPS
        limit = self._limits.throttle(run.pool) if run.pool and needs_room else None
        return limit is not None and limit.room <= 0

    def _why_queued(self, run: Run) -> str:
        if not (run.group and run.ready_queue) or run.hold is Hold.DELAY:
            return run.reason or f"waiting until {run.wake_at:%Y-%m-%d %H:%M:%S} UTC for its next attempt"
        if run.hold is Hold.OVERLAP:
            blocker = an_active_run(self._tx, run.timer)
            return f"overlap: waiting for {f'run {blocker}, of ' if blocker else ''}an earlier firing"
        if run.hold is Hold.KEY:
            return why_held_for_key(self._tx, run)
        if run.hold is Hold.NEWER_FIRING:
            return "waiting a moment, since another firing of its timer is on its way"
        if run.step in WAITING_STEPS and (run.reason or self._nodes):
            return run.reason or "waiting for its turn"
        if not self._nodes and not self.is_throttled(run):
            return "waiting: no node that runs flows is alive" + (f" ({run.reason})" if run.reason else "")
        limits = [self._limits.outage(run.group, run.identifier)]
        if not run.has_permit:
            limits += self._limits.on(run.identifier, run.step, self._live.limits.get(run.identifier), run.pool)
        if reached := next((limit for limit in limits if limit and limit.room <= 0), None):
            return f"waiting for {reached.reason}"
        if run.is_workflow:
            return "about to start"
        group = f"endpoint {run.group}" if run.group in self._live.endpoints else run.group
        if rate := self._live.rates.get(run.group):
            return f"waiting for a free slot of the {group}, or for its rate of {rate}"
        return f"waiting for a free slot of the {group}" if self._is_any_sending else "about to start"

    @cached_property
    def _limits(self) -> Limits:
        return Limits(self._tx, {name: why for node in self._nodes for name, why in node.report.endpoints.items()})

    @cached_property
    def _live(self) -> Row:
        record = live_record(self._tx)
        assert record
        return record

    @cached_property
    def _nodes(self) -> list[LivingNode]:
        return [node for node in living_nodes(self._tx) if Role.FLOWS in node.roles]

    @cached_property
    def _is_any_sending(self) -> bool:
        return bool(self._tx.first(_ANY_SENDING))


def _explain_workflows(tx: Transaction, found: Sequence[Run]) -> dict[int, str]:
    running = [run for run in found if run.is_workflow and run.state is State.RUNNING]
    features = all_handlers() if running else ()
    return {run_id: why for handlers in features for run_id, why in handlers.explain(tx, running).items()}
