"""The words of batch schedules."""

from collections.abc import Iterable
from enum import StrEnum

LARGEST_THROTTLE = 1_000_000


class CycleKind(StrEnum):
    NIGHTLY = "nightly"
    HOURLY = "hourly"
    ADHOC = "adhoc"


class Phase(StrEnum):
    """Where one pass through a flow stands."""

    LOADED = "loaded"
    RUNNING = "running"
    COMPLETED = "completed"
    ABANDONED = "abandoned"


class JobStatus(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    COMPLETED = "Completed"
    FAILED = "Failed"
    HOLD = "Hold"
    SYSTEM_HELD = "System Held"
    SKIPPED = "Skipped"
    DISABLED = "Disabled"


class JobAction(StrEnum):
    HOLD = "hold"
    RELEASE = "release"
    SKIP = "skip"
    RELEASE_SKIP = "release-skip"
    RETRY = "retry"
    KILL = "kill"
    RUN = "run"


def cycle_identifier(batch: str, cycle: str) -> str:
    """What timers, Requests and the history call a cycle."""
    return f"{batch}.{cycle}"


def pool_of(batch: str, application: str) -> str:
    """Returns the name that the runs under one throttle share."""
    return f"{batch}/{application}"


def paths_named(written: str, paths: Iterable[str]) -> list[str]:
    """A path is `batch/cycle/flow/job`. It may be written without any of the parts before its last."""
    *wanted, name = (part.strip() for part in written.split("/"))

    def fits(path: str) -> bool:
        *before, last = path.split("/")
        remaining = iter(before)
        return last == name and all(part in remaining for part in wanted)

    return [path for path in paths if path.endswith(name) and fits(path)]
