"""The one place that reads the time, so that tests can move it, and the waits that tests can shorten."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Seconds that no setting of the wall clock disturbs. Leases and back-offs count in these."""
        return time.monotonic()


@dataclass(frozen=True)
class Timing:
    """How long a node waits before it draws a conclusion. Only tests give other values."""

    lease_seconds: float = 10.0
    """A node whose heartbeat has been silent for this long is declared dead."""
    heartbeat_seconds: float = 2.0
    health_check_seconds: float = 1.0
    lasting_problem_seconds: float = 5.0
    """A health problem raises an alert once it has lasted for this long."""
    recovery_seconds: float = 5.0
    """A loop that has failed counts as healthy again after this long without another failure."""
