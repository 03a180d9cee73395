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

    def now(self):
        return super().now() + self._shift

    def set(self, text):
        self._shift = at(text) - super().now()

    def jump(self, **length):
        self._shift += timedelta(**length)
