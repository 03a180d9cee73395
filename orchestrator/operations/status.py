"""The state of the whole: nodes, revision, backlog and endpoints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from sqlalchemy import func, select

from orchestrator.model.problems import Refusal
from orchestrator.model.runs import UNDER_WAY, State
from orchestrator.rules.nodes import LivingNode, living_nodes
from orchestrator.schedule.local_time import instant_at
from orchestrator.store.database import Store
from orchestrator.store.records import live_record
from orchestrator.store.tables import outbox, rejections, runs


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


@dataclass(frozen=True)
class Status:
    ready: bool
    revision: int | None
    loaded_at: datetime | None
    config_error: str | None
    nodes: list[NodeStatus]
    backlog: dict[str, int]
    endpoints: list[EndpointStatus]
    queues: list[QueueStatus]
    pauses: list[Pause]


def status(store: Store) -> Status:
    with store.read() as tx:
        if tx.moved_to:
            raise Refusal(store.why_closed(tx.moved_to))
        nodes, live = living_nodes(tx), live_record(tx)
        by_lane = select(runs.c.state, runs.c.lane, func.count()).group_by(runs.c.state, runs.c.lane)
        counts = Counter(
            {(s, lane): n for s, lane, n in tx.rows(by_lane.where(runs.c.state.in_([*UNDER_WAY, State.UNKNOWN])))}
        )
        rejected = tx.scalar(select(func.count()).where(rejections.c.settled_at.is_(None)))
        waiting = tx.rows(select(outbox.c.queue, func.count()).group_by(outbox.c.queue).order_by(outbox.c.queue))
    backlog = {
        state.value: sum(n for (s, _), n in counts.items() if s == state) for state in (*UNDER_WAY, State.UNKNOWN)
    }
    troubles = endpoint_troubles(nodes)
    return Status(
        ready=any(node.report.is_ready for node in nodes),
        revision=live.id if live else None,
        loaded_at=live.loaded_at if live else None,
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
            Pause(name, each["by"], instant_at(each["since"]), each["until"] and instant_at(each["until"]))
            for name, each in tx.pauses.items()
        ],
        queues=[QueueStatus(name, count, bool(live and name in live.queues)) for name, count in waiting],
    )


def endpoint_troubles(nodes: Sequence[LivingNode]) -> dict[str, str]:
    troubles = {}
    for node in nodes:
        for subject, trouble in (node.report.polling | node.report.endpoints).items():
            name, _, identifier = subject.partition(" ")
            troubles[name] = f"for {identifier}: {trouble}" if identifier else trouble
    return troubles


def home_zone(store: Store) -> tzinfo:
    """The zone in which times are shown, and in which a time without one is meant."""
    with store.read() as tx:
        live = live_record(tx)
    return ZoneInfo(live.zone) if live else UTC


def nodes_alive(store: Store) -> list[LivingNode]:
    with store.read() as tx:
        return living_nodes(tx)
