"""`<slices>`, and where their boundaries lie."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from isodate import Duration

from orchestrator.compiler.revision import Revision, Trigger
from orchestrator.compiler.schedule_settings import END, MOMENT
from orchestrator.config.elements import Element, attribute
from orchestrator.config.values import DURATION, NAMES, TRUTH, ValueKind, offset, whole_number
from orchestrator.model.problems import Problems
from orchestrator.model.runs import Step
from orchestrator.schedule.local_time import DAY, instant_of
from orchestrator.schedule.offsets import Offset


def _length(text: str) -> Offset:
    length = offset(text)
    on_calendar, seconds = bool(length.months or length.days), length.elapsed.total_seconds()
    if text.strip().startswith("-") or on_calendar == bool(seconds) or seconds % 1:
        raise ValueError("must be whole days or months, such as P1D or P1M, or whole seconds, such as PT15M")
    return length


def _lag(text: str) -> timedelta:
    return timedelta() if offset(text) == Offset() else DURATION.parse(text)


@dataclass(frozen=True, kw_only=True)
class Slices(Element):
    """Runs the work once for each consecutive span of time. See [Sliced loads](loads.md)."""

    start: datetime = attribute(MOMENT, "Where the first slice starts.")
    duration: Offset = attribute(
        ValueKind("duration", _length), "Days and months follow the calendar; the rest, real time."
    )
    lag: timedelta = attribute(ValueKind("duration", _lag), "How long after its end a slice is due.", timedelta())
    parallel: int = attribute(whole_number(1, 1000), "How many may be open at once. A failed one stays open.", 1)
    after: tuple[str, ...] = attribute(NAMES, "Sliced loads whose last sync it never passes.", ())
    end: datetime | None = attribute(END, "Where the last slice ends.", None)
    keep_pace: bool | None = attribute(TRUTH, "Whether it loads unasked. By default, unless it has a scheduler.", None)


@dataclass(frozen=True)
class Slicing(Trigger):
    """The compiled `<slices>`. Its instants are in UTC."""

    waiting_step = Step.CATCH_UP

    settings: Slices
    zone: ZoneInfo
    start: datetime
    end: datetime | None
    keeps_pace: bool

    def _boundary(self, number: int) -> datetime:
        """Counts from the start, so that a short month or a change of the clocks shifts no later boundary."""
        length, written = self.settings.duration, self.settings.start
        if length.elapsed or not number:
            return self.start + length.elapsed * number
        local = written.astimezone(self.zone) if written.tzinfo else written
        day = local.date() + Duration(months=length.months * number, days=length.days * number)
        return instant_of(day, local.time(), self.zone)

    def around(self, instant: datetime) -> tuple[datetime, datetime]:
        """The last boundary that is not after it, and the next."""
        length = self.settings.duration
        number = (instant - self.start) // (length.elapsed + DAY * (length.days + length.months * 30.436875))
        while self._boundary(number) > instant:
            number -= 1
        while self._boundary(number + 1) <= instant:
            number += 1
        return self._boundary(number), self._boundary(number + 1)

    def end_of(self, starts_at: datetime) -> datetime | None:
        """Returns the end of the slice that starts there. After an edit, that may be between two boundaries."""
        following = self.around(starts_at)[1]
        return following if self.end is None else min(following, self.end) if starts_at < self.end else None

    def last_end_by(self, instant: datetime) -> datetime:
        return self.end if self.end and instant >= self.end else max(self.around(instant)[0], self.start)

    def in_words(self) -> str | None:
        return "as each slice falls due" if self.keeps_pace else None

    def sample_context(self, due_at: datetime) -> Mapping[str, str]:
        return self.context_of(*self.around(due_at))

    def context_of(self, starts_at: datetime, ends_at: datetime) -> dict[str, str]:
        local = (each.astimezone(self.zone).isoformat() for each in (starts_at, ends_at))
        return dict(zip(("slice_start", "slice_end"), local, strict=True))


def sliced(revision: Revision) -> Mapping[str, Slicing]:
    return revision.triggers(Slicing)


def compile_slicing(settings: Slices, zone: ZoneInfo, has_scheduler: bool, problems: Problems) -> Slicing:
    def in_utc(moment: datetime) -> datetime:
        return moment.astimezone(UTC) if moment.tzinfo else instant_of(moment.date(), moment.time(), zone)

    start, end = in_utc(settings.start), settings.end and in_utc(settings.end)
    if end and end <= start:
        problems.error(settings.at, "end is not after start, so there would be no slice")
    return Slicing(settings, zone, start, end, not has_scheduler if settings.keep_pace is None else settings.keep_pace)
