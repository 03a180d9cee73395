"""Which nodes are alive, and what each reports of itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import bindparam, insert, select, update

from orchestrator.model.clock import Timing
from orchestrator.model.problems import Refusal
from orchestrator.store.queries import fixed
from orchestrator.store.tables import nodes
from orchestrator.store.transaction import Transaction

LEASE = timedelta(seconds=Timing().lease_seconds)
EMBEDDED = "embedded"


class Role(StrEnum):
    AUTOTRIGGER = "autotrigger"
    FLOWS = "flows"


class Life(StrEnum):
    ALIVE = "alive"
    STOPPED = "stopped"
    DEAD = "dead"


@dataclass(frozen=True)
class Report:
    is_ready: bool = False
    config_error: str | None = None
    fingerprint: str | None = None
    """The fingerprint of the node's own files, as they last loaded."""
    digest: str | None = None
    """The digest of the same files, with their paths."""
    endpoints: dict[str, str] = field(default_factory=dict)
    """The endpoints that back off, and why."""
    polling: dict[str, str] = field(default_factory=dict)
    """The endpoints whose polls back off, and why."""
    unanswered: dict[str, str] = field(default_factory=dict)
    """The orchestrations, each after its endpoint's name, whose polls keep getting no answer, and why."""
    unreachable: dict[str, str] = field(default_factory=dict)
    """Data actions and mails whose servers cannot be used, and why."""
    troubles: dict[str, str] = field(default_factory=dict)
    unread: dict[str, int] = field(default_factory=dict)
    """Queues in RabbitMQ that hold messages for another program, and have no consumer."""
    url: str | None = None
    """The address at which the node serves HTTP."""
    has_left_broker: bool = False
    """It reads no queue of RabbitMQ just now, since it is stopping or has lost its connection."""


@dataclass(frozen=True)
class LivingNode:
    id: str
    roles: tuple[Role, ...]
    transport: str
    started_at: datetime
    heartbeat_at: datetime
    report: Report


_IS_ALIVE = nodes.c.state == fixed(Life.ALIVE)
_ALIVE = select(nodes).where(_IS_ALIVE).order_by(nodes.c.started_at, nodes.c.id)
_ONE_ALIVE = select(nodes.c.id).where(_IS_ALIVE, nodes.c.id == bindparam("node"))
_CHANGE = update(nodes).where(_IS_ALIVE, nodes.c.id == bindparam("node"))
_BEAT = _CHANGE.values(beats=nodes.c.beats + 1)


def living_nodes(tx: Transaction) -> list[LivingNode]:
    """Judges by the wall clock, which is good enough to show. A rescue never relies on it."""
    return [
        LivingNode(
            row.id, tuple(map(Role, row.roles)), row.transport, row.started_at, row.heartbeat_at, Report(**row.report)
        )
        for row in tx.rows(_ALIVE)
        if abs(tx.now - row.heartbeat_at) < LEASE
    ]


def join(tx: Transaction, node: str, roles: Sequence[Role], transport: str) -> None:
    for other in living_nodes(tx):
        if _identity(other.transport) != _identity(transport):
            raise Refusal(
                f"node {other.id} uses this store with the transport {other.transport}, and this one would use "
                f"{transport}; give both the same --broker, or stop the other first"
            )
    values = {"roles": roles, "transport": transport, "report": asdict(Report())}
    tx.change(insert(nodes), id=node, state=Life.ALIVE, started_at=tx.now, heartbeat_at=tx.now, beats=0, **values)


def _identity(transport: str) -> tuple[bool, str]:
    """Nodes may reach one RabbitMQ cluster by different hosts, so only the virtual host is compared."""
    return transport == EMBEDDED, "".join(transport.split("/", 3)[3:])


def beat(tx: Transaction, node: str, report: Report) -> dict[str, int] | None:
    """The others' counts of beats, or None if this node has been declared dead."""
    had_changes = tx.has_changes
    if not tx.count_changed(_BEAT, node=node, heartbeat_at=tx.now, report=asdict(report)):
        return None
    tx.has_changes = had_changes  # A heartbeat gives the other nodes nothing to do, so it does not wake them.
    return {row.id: row.beats for row in tx.rows(_ALIVE) if row.id != node}


def is_alive(tx: Transaction, node: str) -> bool:
    if (fact := (Life.ALIVE, node)) not in tx.known and tx.first(_ONE_ALIVE, node=node):
        tx.known.add(fact)
    return fact in tx.known


def end_all_lives(tx: Transaction) -> None:
    """Marks all nodes as stopped in a copy of the store, where none will beat again."""
    tx.change(update(nodes).where(_IS_ALIVE), state=Life.STOPPED)


def end_life(tx: Transaction, node: str, life: Life, beats: int | None = None) -> bool:
    """Marks a node as stopped or dead. With `beats`, it does so only if the node has not beaten since."""
    tx.known.discard((Life.ALIVE, node))
    change = _CHANGE if beats is None else _CHANGE.where(nodes.c.beats == beats)
    return tx.count_changed(change, node=node, state=life) > 0
