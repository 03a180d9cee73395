"""The one place that reads the time, so that tests can move it."""

import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Seconds that no setting of the wall clock disturbs. Leases and back-offs count in these."""
        return time.monotonic()
