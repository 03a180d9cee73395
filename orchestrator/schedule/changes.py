"""The firings that one plan has and another has not."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from orchestrator.schedule.plans import Plan

_MOST_EXAMPLES = 10


@dataclass(frozen=True)
class Shift:
    """One changed firing: it is gained if `was` is None, lost if `due` is None, and otherwise moved."""

    was: int | None
    due: int | None


@dataclass(frozen=True)
class FiringChanges:
    gained: int
    lost: int
    moved: int
    first: tuple[Shift, ...]


@lru_cache(maxsize=1024)
def compare_plans(old: Plan | None, new: Plan | None, now: int, through: int) -> FiringChanges:
    """A firing counts as moved if another replaces it on the same day, or if just one is lost and one is gained."""
    before, after = _days(old, now, through), _days(new, now, through)
    gained = lost = moved = 0
    first: list[Shift] = []
    for day in sorted(before.keys() | after.keys()):
        gone, come = before.get(day, ()), after.get(day, ())
        if gone and come:
            gone, come = sorted(set(gone) - set(come)), sorted(set(come) - set(gone))
        pairs = min(len(gone), len(come))
        moved, lost, gained = moved + pairs, lost + len(gone) - pairs, gained + len(come) - pairs
        for number in range(min(max(len(gone), len(come)), _MOST_EXAMPLES - len(first))):
            first.append(
                Shift(gone[number] if number < len(gone) else None, come[number] if number < len(come) else None)
            )
    if (gained, lost, moved) == (1, 1, 0):
        return FiringChanges(0, 0, 1, (Shift(first[0].was or first[1].was, first[0].due or first[1].due),))
    return FiringChanges(gained, lost, moved, tuple(first))


def _days(plan: Plan | None, now: int, through: int) -> dict[date, Sequence[int]]:
    if plan is None or plan.next_due is None:
        return {}
    return dict(plan.unspent.by_day(max(now, plan.next_due - 1), through))
