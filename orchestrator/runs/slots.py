"""The room in each concurrency group, over all nodes and on one."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.actions.groups import WORKER_LIMIT, ConcurrencyGroup
from orchestrator.model.runs import ActionKind
from orchestrator.runs.ready import slots_taken
from orchestrator.store.transaction import Transaction

_WORKERS = "worker processes"


@dataclass(frozen=True)
class Allowance:
    """What a node's own experience of a concurrency group permits just now."""

    limit: int
    avoided: Collection[str] = ()
    """Orchestrations whose runs the server keeps refusing."""
    on_trial: Sequence[Collection[str]] = ()
    """Sets of those. The first set that has a run waiting may send one, if the others leave room."""


def share_of_files(free: int, own: int) -> int:
    """An endpoint never has more calls open than it leaves files free, so one that hangs starves no other."""
    return (free - own + 1) // 2


def resource_of(group: str, kind: str) -> str:
    """On one node, all groups that need a worker share the workers, and each endpoint has its share of the files."""
    return group if kind in (ActionKind.REMOTE, ActionKind.WORKFLOW) else _WORKERS


class Slots:
    def __init__(self, tx: Transaction, node: str, allowances: Mapping[str, Allowance], files: int) -> None:
        self.allowances = allowances
        self._sending: Counter[str] = Counter()
        self._own: Counter[str] = Counter()
        for group, kind, owner, number in slots_taken(tx):
            self._sending[group] += number
            self._own[resource_of(group, kind)] += number if owner == node else 0
        self._free_files = files - self._own.total() + self._own[_WORKERS]

    def room_in(self, group: ConcurrencyGroup) -> int:
        if group.kind is ActionKind.WORKFLOW:
            return group.concurrency
        return min(self._on_all_nodes(group), self._on_this_node(group))

    @property
    def is_out_of_workers(self) -> bool:
        return self._own[_WORKERS] >= WORKER_LIMIT

    def lacks_files(self, group: ConcurrencyGroup) -> bool:
        return group.kind is ActionKind.REMOTE and self._on_this_node(group) <= 0 < self._on_all_nodes(group)

    def take(self, group: ConcurrencyGroup, count: int) -> None:
        self._sending[group.name] += count
        self._own[resource_of(group.name, group.kind)] += count
        self._free_files -= count if group.kind is ActionKind.REMOTE else 0

    def _on_all_nodes(self, group: ConcurrencyGroup) -> int:
        return self.allowances[group.name].limit - self._sending[group.name]

    def _on_this_node(self, group: ConcurrencyGroup) -> int:
        own = self._own[resource_of(group.name, group.kind)]
        return share_of_files(self._free_files, own) if group.kind is ActionKind.REMOTE else WORKER_LIMIT - own
