"""Why a job is waiting, down to the jobs at which the waiting ends."""

from collections import deque

from orchestrator.batches.operations.board import Board, Obstacles
from orchestrator.batches.states import JobStatus, Phase
from orchestrator.store.transaction import Row

# What needs a person comes before what only needs time.
_URGENCY = [JobStatus.FAILED, JobStatus.SYSTEM_HELD, JobStatus.HOLD, JobStatus.PENDING, JobStatus.RUNNING]


class Causes:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._worst: dict[int, tuple[int, Row] | None] = {}

    def _urgency(self, job: Row, obstacles: Obstacles) -> int | None:
        """Returns None unless the job is a root cause, which means that something other than a job holds it up."""
        status = self._board.status(job)
        is_behind_others = obstacles.jobs and (job.run_id or job.phase != Phase.RUNNING) and not job.held_by
        return _URGENCY.index(status) if obstacles.own and status in _URGENCY and not is_behind_others else None

    def chains(self, job: Row, most: int) -> list[list[Row]]:
        """Returns the shortest chain of jobs to each root cause, the most urgent first."""
        reached_from: dict[int, Row | None] = {job.id: None}
        waiting, roots = deque([job]), []
        while waiting:
            obstacles = self._board.obstacles(current := waiting.popleft())
            if (urgency := self._urgency(current, obstacles)) is not None:
                roots.append((urgency, current))
            for other in obstacles.jobs:
                if other.id not in reached_from:
                    reached_from[other.id] = current
                    waiting.append(other)
        chains = [[root] for _, root in sorted(roots, key=lambda each: each[0])[:most]]
        for chain in chains:
            while previous := reached_from[chain[-1].id]:
                chain.append(previous)
        return [chain[::-1] for chain in chains]

    def worst(self, job: Row) -> "Row | None":
        """The most urgent root cause. Asked of every job of a flow, it visits each only once."""
        stack: list[tuple[Row, Obstacles | None]] = [(job, None)]
        while stack:
            current, obstacles = stack.pop()
            if obstacles:
                urgency = self._urgency(current, obstacles)
                own = None if urgency is None else (urgency, current)
                found = filter(None, [own, *(self._worst[other.id] for other in obstacles.jobs)])
                self._worst[current.id] = min(found, key=lambda each: each[0], default=None)
            elif current.id not in self._worst:
                self._worst[current.id] = None
                stack.append((current, obstacles := self._board.obstacles(current)))
                stack += [(other, None) for other in obstacles.jobs if other.id not in self._worst]
        worst = self._worst[job.id]
        return worst[1] if worst else None
