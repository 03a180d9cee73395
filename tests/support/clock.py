from datetime import UTC, datetime, timedelta

from orchestrator.model.clock import Clock


def at(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class StillClock(Clock):
    def __init__(self, text):
        self.instant = at(text)

    def now(self):
        return self.instant


class MovableClock(Clock):
    """Runs like the real one, from wherever it is put."""

    def __init__(self):
        self._shift = timedelta()
        self._skipped = 0

    def now(self):
        return super().now() + self._shift

    def monotonic(self):
        return super().monotonic() + self._skipped

    def skip(self, seconds):
        """As if that time had passed. Unlike `jump`, this also ends back-offs and leases."""
        self._skipped += seconds
        self.jump(seconds=seconds)

    def set(self, text):
        self._shift = at(text) - super().now()

    def jump(self, **length):
        self._shift += timedelta(**length)
