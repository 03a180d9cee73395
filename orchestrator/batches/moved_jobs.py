"""Follows a job that an edit has moved, or whose flow or cycle it has renamed. It is known by its own name."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.batches.configuration.plans import BatchPlan
from orchestrator.batches.executions import former_paths_of, jobs_in, path_of
from orchestrator.store.transaction import Row, Transaction


def moved_jobs(earlier: Iterable[str], batch: BatchPlan) -> list[tuple[str, str]]:
    """Pairs of an earlier path and a new one. Jobs of one name are told apart by their flows, or else their order."""
    before, now = dict.fromkeys(earlier), dict.fromkeys(job.path for job in batch.jobs())
    gone, new = [each for each in before if each not in now], [each for each in now if each not in before]
    pairs: list[tuple[str, str]] = []
    for parts in (2, 1):
        sources, targets = _by_ending(gone, parts), _by_ending(new, parts)
        for ending in sources.keys() & targets.keys():
            old, moved = sources[ending], targets[ending]
            # One job may also have been split into several, or the reverse.
            pairs += zip(old, moved, strict=True) if len(old) == len(moved) else [(a, b) for a in old for b in moved]
        paired = {path for pair in pairs for path in pair}
        gone, new = ([each for each in paths if each not in paired] for paths in (gone, new))
    return pairs


def _by_ending(paths: Iterable[str], parts: int) -> dict[tuple[str, ...], list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[tuple(path.split("/")[-parts:])].append(path)
    return groups


def former_jobs(tx: Transaction, execution: Row, others: Sequence[Row]) -> list[Row]:
    """The jobs of the other executions that have since become this one's."""
    if not (paths := set(former_paths_of(execution))):
        return []
    return [job for job in jobs_in(tx, [each.id for each in others]) if path_of(job) in paths]
