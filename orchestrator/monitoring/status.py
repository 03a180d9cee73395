"""The state of the whole: nodes, revision, backlog and endpoints."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from sqlalchemy import func, select

from orchestrator.messaging.tables import outbox, retired_queues
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import ACTIVE_STATES, State
from orchestrator.monitoring.health import HealthProblem, Kind, endpoint_problems, health_problems, problems_of
from orchestrator.runs.records import runs
from orchestrator.schedule.local_time import instant_at
from orchestrator.store.database import Store
from orchestrator.store.nodes import LivingNode, living_nodes
from orchestrator.store.records import live_record
from orchestrator.store.tables import rejections


@dataclass(frozen=True)
class EndpointStatus:
    name: str
    concurrency: int
    queued: int
    sending: int
    running: int
    trouble: str | None


@dataclass(frozen=True)
class QueueStatus:
    """Messages that are still in the store."""

    name: str
    waiting: int
    is_consumed: bool


@dataclass(frozen=True)
class NodeStatus(LivingNode):
    has_live_file: bool


@dataclass(frozen=True)
class Pause:
    subject: str
    by: str
    since: datetime
    until: datetime | None
    also: list[str]
    """What it has held since an edit renamed or moved it."""


@dataclass(frozen=True)
class Status:
    ready: bool
    """A node is ready and reaches its broker, no role is missing, and the store is not on hold."""
    problems: list[HealthProblem]
    revision: int | None
    loaded_at: datetime | None
    file: str | None
    """The file from which the live revision came. Its programs and secret files are found from there."""
    config_error: str | None
    nodes: list[NodeStatus]
    backlog: dict[str, int]
    endpoints: list[EndpointStatus]
    queues: list[QueueStatus]
    former_queues: list[str]
    """The queues that only an earlier revision names. They are still read."""
    pauses: list[Pause]


def status(store: Store) -> Status:
    with store.read() as tx:
        if tx.moved_to:
            raise Refusal(store.why_closed(tx.moved_to))
        nodes, live = living_nodes(tx), live_record(tx)
        by_group = select(runs.c.state, runs.c.group, func.count()).group_by(runs.c.state, runs.c.group)
        counts = Counter(
            {
                (s, group): n
                for s, group, n in tx.rows(by_group.where(runs.c.state.in_([*ACTIVE_STATES, State.UNKNOWN])))
            }
        )
        rejected = tx.scalar(select(func.count()).where(rejections.c.settled_at.is_(None)))
        waiting = tx.rows(select(outbox.c.queue, func.count()).group_by(outbox.c.queue).order_by(outbox.c.queue))
        problems, former_queues = health_problems(tx, nodes), [row.name for row in tx.rows(select(retired_queues))]
    backlog = {
        state.value: sum(n for (s, _), n in counts.items() if s == state) for state in (*ACTIVE_STATES, State.UNKNOWN)
    }
    troubles = endpoint_problems(nodes)
    return Status(
        ready=any(map(_can_work, nodes)) and all(each.kind not in (Kind.STORE, Kind.ROLE) for each in problems),
        problems=problems,
        revision=live.id if live else None,
        loaded_at=live.loaded_at if live else None,
        file=live.root if live else None,
        config_error=next((node.report.config_error for node in nodes if node.report.config_error), None),
        nodes=[
            NodeStatus(**vars(node), has_live_file=bool(live and node.report.fingerprint == live.fingerprint))
            for node in nodes
        ],
        backlog=backlog | {"rejected": rejected},
        endpoints=[
            EndpointStatus(
                name,
                concurrency,
                counts[State.QUEUED, name],
                counts[State.SENDING, name],
                counts[State.RUNNING, name],
                troubles.get(name),
            )
            for name, concurrency in (live.endpoints if live else {}).items()
        ],
        pauses=[
            Pause(
                name,
                each["by"],
                instant_at(each["since"]),
                each["until"] and instant_at(each["until"]),
                list(each.get("also", ())),
            )
            for name, each in tx.pauses.items()
        ],
        queues=[
            QueueStatus(name, count, bool(live and name in (*live.queues, *former_queues))) for name, count in waiting
        ],
        former_queues=former_queues,
    )


def _can_work(node: LivingNode) -> bool:
    return node.report.is_ready and all(each.kind is not Kind.BROKER for each in problems_of(node.report))


def home_zone(store: Store) -> tzinfo:
    """The zone in which times are shown, and in which a time without one is meant."""
    with store.read() as tx:
        live = live_record(tx)
    return ZoneInfo(live.zone) if live else UTC


def nodes_alive(store: Store) -> list[LivingNode]:
    with store.read() as tx:
        return living_nodes(tx)
