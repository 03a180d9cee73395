"""Everything that keeps work from going. `status`, the console, the metrics and the alerts all read this one list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import func, select

from orchestrator.messaging.tables import outbox, retired_queues
from orchestrator.runs.conditions import READY
from orchestrator.runs.handlers import next_waking
from orchestrator.runs.records import runs
from orchestrator.store.nodes import EMBEDDED, LivingNode, Report, Role
from orchestrator.store.queries import distinct_values
from orchestrator.store.records import live_record
from orchestrator.store.transaction import Transaction

_MOST_SHOWN = 20
_SET_ASIDE = (
    select(runs.c.identifier, runs.c.group, runs.c.reason).where(READY, runs.c.ready_queue.is_(None)).limit(1000)
)


class Kind(StrEnum):
    BROKER = "broker"
    QUEUE = "queue"
    UNREAD_QUEUE = "unread_queue"
    BACKLOG = "backlog"
    STORE = "store"
    ROLE = "role"
    ENDPOINT = "endpoint"
    ORCHESTRATION = "orchestration"
    FILES = "files"
    NODE = "node"


_BY_FIRST_WORD = {"publishing": Kind.QUEUE} | {
    kind.value: kind for kind in (Kind.BROKER, Kind.QUEUE, Kind.BACKLOG, Kind.STORE, Kind.FILES)
}


@dataclass(frozen=True)
class HealthProblem:
    kind: Kind
    subject: str
    reason: str


def health_problems(tx: Transaction, alive: Sequence[LivingNode]) -> list[HealthProblem]:
    of_nodes = [problem for node in alive for problem in problems_of(node.report)]
    of_endpoints = [HealthProblem(Kind.ENDPOINT, *each) for each in endpoint_problems(alive).items()]
    return list(dict.fromkeys([*shared_problems(tx, alive), *of_nodes, *of_endpoints]))


def problems_of(report: Report) -> list[HealthProblem]:
    return [
        HealthProblem(_BY_FIRST_WORD.get(subject.partition(" ")[0], Kind.NODE), subject, cause)
        for subject, cause in report.troubles.items()
    ]


def shared_problems(tx: Transaction, alive: Sequence[LivingNode]) -> Iterator[HealthProblem]:
    """Yields the problems that are no single node's."""
    for name, pause in tx.pauses.items():
        if name.startswith("store "):
            cause = pause.get("cause", "it was restored from a backup")
            way_out = "Settle the runs that are unknown or may have run, then `orchestrator resume backup`"
            yield HealthProblem(Kind.STORE, "the store", f"it is on hold, since {cause}. {way_out}")
    for role in Role:
        if not any(role in node.roles for node in alive) and (role is Role.FLOWS or _needs_autotrigger(tx)):
            way_out = f"start `orchestrator serve`, or one with --only {role}"
            yield HealthProblem(Kind.ROLE, f"no node runs {role}", way_out)
    for queue, count in _unread_queues(tx, alive).items():
        waiting = f"{count:,} {'is' if count == 1 else 'are'} waiting"
        yield HealthProblem(Kind.UNREAD_QUEUE, queue, f"nobody reads it, and {waiting}")
    stranded = {row.identifier: row.reason for row in tx.rows(_SET_ASIDE) if row.group is None}
    for name, reason in list(stranded.items())[:_MOST_SHOWN]:
        yield HealthProblem(Kind.ORCHESTRATION, name, f"its queued runs are {reason}; bring it back, or cancel them")


def endpoint_problems(nodes: Sequence[LivingNode]) -> dict[str, str]:
    troubles: dict[str, str] = {}
    for node in nodes:
        troubles |= node.report.unreachable
        for subject, trouble in (node.report.unanswered | node.report.polling | node.report.endpoints).items():
            name, _, identifier = subject.partition(" ")
            troubles[name] = f"for {identifier}: {trouble}" if identifier else trouble
    return troubles


def _needs_autotrigger(tx: Transaction) -> bool:
    live = live_record(tx)
    # A revision that was stored in format 0005 does not say whether it watches files.
    return live is None or live.watches_files is not False or next_waking(tx) is not None


def _unread_queues(tx: Transaction, alive: Sequence[LivingNode]) -> dict[str, int]:
    waiting = {queue: count for node in alive for queue, count in node.report.unread.items()}
    if any(node.transport == EMBEDDED for node in alive) and (live := live_record(tx)):
        read = {*live.queues, *(row.name for row in tx.rows(select(retired_queues)))}
        for queue in sorted({row.value for row in tx.rows(distinct_values(outbox.c.queue))} - read)[:_MOST_SHOWN]:
            waiting[queue] = tx.scalar(select(func.count()).where(outbox.c.queue == queue))
    return waiting
